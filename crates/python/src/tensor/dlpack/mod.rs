//! DLPack, versioned and legacy.

mod abi;
mod export;
mod import;

pub use abi::code_of;
pub use export::{Request, export};
pub use import::{import, import_capsule};
