//! Element types, block formats, tensors and their storage.

mod error;

pub use error::{Error, ErrorKind, Result};
