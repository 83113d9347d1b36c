//! Element types, block formats, tensors and their storage.

#![deny(unsafe_code)]

pub mod blocks;
mod contain;
pub mod convert;
mod device;
mod dtype;
mod error;
mod lock;
mod setters;
#[allow(unsafe_code)]
mod storage;
pub mod strides;
mod tensor;
mod view;

pub use contain::without_panic;
pub use device::{Device, DeviceMemory};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use lock::lock;
pub use storage::{Backing, FreshStorage, Storage};
pub use tensor::{Memory, Tensor};
pub use view::{TensorView, TensorViewMut};
