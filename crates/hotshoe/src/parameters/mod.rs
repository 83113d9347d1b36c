//! Weights by name, over every file format.

mod entry;
mod index;
#[allow(unsafe_code)]
mod provider;

pub use entry::{FileHandle, ParameterEntry};
pub use hotshoe_params::{Access, Format, LoadOptions, Metadata, MetadataArray, MetadataValue, Span};
pub use index::{ParameterIndex, SaveOptions};
pub use provider::ParameterProvider;

use crate::{BufferUsage, Result, Tensor};

/// A buffer that is to hold parameters, which the host then views and providers copy.
fn lent(buffer: &Tensor) -> Result<&hotshoe_tensor::Tensor> {
    buffer.used_for(BufferUsage::TRANSFER | BufferUsage::MAPPING)
}
