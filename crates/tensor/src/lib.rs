//! Element types, block formats, tensors and their storage.

#![deny(unsafe_code)]

pub mod blocks;
mod dtype;
mod error;
#[allow(unsafe_code)]
mod storage;
mod tensor;
mod view;

pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use storage::{Backing, Storage};
pub use tensor::Tensor;
pub use view::{TensorView, TensorViewMut};
