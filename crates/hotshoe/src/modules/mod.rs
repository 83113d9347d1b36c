//! Modules, the contexts that run their functions, and invocations.

mod buffer;
mod context;
mod explain;
mod instance;
#[allow(unsafe_code)]
mod invoke;
mod language;
mod module;
mod open;

pub use buffer::Buffer;
pub use context::Context;
pub use explain::{ExplainedGraph, ExplainedOp, Explanation};
pub use instance::Instance;
pub use invoke::InvokeOptions;
pub(crate) use language::LanguageDefinition;
pub use module::{Module, ModuleOptions, create_io_parameters_module};
pub(crate) use open::{onnx_files, open_files};
