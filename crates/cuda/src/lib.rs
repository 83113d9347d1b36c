//! Tensors in CUDA memory: allocation, copies, casts and exchange with other libraries.
//!
//! The driver is loaded on first use, so nothing of CUDA is needed to build. Each device has one stream, and every
//! operation waits for it before it returns, even when it fails. No memory is therefore in use by us between calls.

mod cast;
mod context;
mod copy;
mod driver;
mod memory;
mod staging;
mod streams;

pub use cast::cast;
pub use copy::copy;
pub use driver::devices;
pub use memory::{borrow, device_of};
pub use streams::{hand_over, stream, wait_for};

/// Called now and then during long work, which its error ends.
type Interrupt<'a> = &'a dyn Fn() -> hotshoe_tensor::Result<()>;
