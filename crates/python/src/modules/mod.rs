//! Instances, contexts, modules, functions, invocations and buffers.

mod binding;
mod buffer;
#[allow(unsafe_code)]
mod context;
mod function;
mod instance;
mod invocation;
mod module;
mod results;
mod short_way;

pub use buffer::Buffer;
pub use context::{Context, check_policy};
pub use function::Function;
pub use instance::{Instance, create_io_parameters_module};
pub use invocation::Invocation;
pub use module::Module;
use pyo3::{PyClass, prelude::*};
pub use results::Results;

use crate::arguments::{Argument, Optional};

/// An argument that must be of one of our classes.
fn instance_of<'a, 'py, T: PyClass>(argument: Argument<'a, 'py>) -> PyResult<&'a Bound<'py, T>> {
    argument.value.cast().map_err(|_| argument.is_not(&format!("an hs.{}", <T as PyClass>::NAME)))
}
