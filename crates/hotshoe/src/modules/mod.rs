//! Modules, the contexts that run their functions, and invocations.

mod buffer;
mod context;
mod instance;
#[allow(unsafe_code)]
mod invoke;
mod module;
mod open;

pub use buffer::Buffer;
pub use context::Context;
pub use instance::Instance;
pub use invoke::InvokeOptions;
pub use module::{Module, ModuleOptions, create_io_parameters_module};
