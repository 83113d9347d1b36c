//! Weight files behind one parameter index.
//!
//! Each reader checks its file's header once, with checked arithmetic, and lends views of the data without touching it.

#![deny(unsafe_code)]

mod entry;
mod file;
mod folder;
mod format;
mod gguf;
mod handle;
mod index;
mod irpa;
mod load;
#[allow(unsafe_code)]
mod mapping;
mod metadata;
mod npy;
mod npz;
mod provider;
mod safetensors;
mod save;
mod stamp;
mod text;
mod write;

pub use entry::{Entry, OpaqueType};
pub use file::read_file;
pub use format::Format;
pub use handle::{Access, FileHandle};
pub use index::ParameterIndex;
pub use load::{FileReading, LoadOptions};
pub use mapping::ResidentMapping;
pub use metadata::{Metadata, MetadataArray, MetadataValue};
pub use npy::load_npy;
pub use provider::{Provider, SharedIndex, Span};
pub use save::SaveOptions;
pub use stamp::FileStamp;
pub use text::{read_bytes, read_json, read_text};
