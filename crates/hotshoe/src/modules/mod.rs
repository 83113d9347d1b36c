//! Modules, the contexts that run their functions, and invocations.

mod buffer;
mod context;
mod encoder;
mod explain;
mod instance;
#[allow(unsafe_code)]
mod invoke;
mod language;
mod module;
mod open;
mod stored;

pub use buffer::Buffer;
pub use context::Context;
pub(crate) use encoder::EncoderDefinition;
pub use explain::{ExplainedGraph, ExplainedOp, Explanation};
pub use instance::Instance;
pub use invoke::InvokeOptions;
pub(crate) use language::LanguageDefinition;
pub use module::{Module, ModuleOptions, create_io_parameters_module};
pub(crate) use open::{onnx_files, open_files};
pub(crate) use stored::Stored;
