//! Weight files behind one parameter index.
//!
//! Each reader checks its file's header once, with checked arithmetic, and lends views of the data without touching it.

#![deny(unsafe_code)]

mod file;
mod folder;
mod gguf;
mod index;
#[allow(unsafe_code)]
mod mapping;
mod metadata;
mod safetensors;
mod text;

pub use index::{Entry, LoadOptions, ParameterIndex};
pub use metadata::{Metadata, MetadataArray, MetadataValue};
pub use text::{read_json, read_text};
