//! Model architectures as graphs.
//!
//! An architecture is one file under `architectures`, made of shared `blocks`. It reads its sizes from a `Config` and
//! finds its weights through a `Scope`. Both take a `Name`, which holds the spelling of a Hugging Face folder and that
//! of GGUF, so one definition serves both. Where a checkpoint stores a weight in another shape or encoding, a `Recipe`
//! makes it. No architecture knows a device or how a weight is encoded.
//! The same names export a folder as a GGUF, with the sizes written to a `Header`, and tell which matrix each
//! tensor of a LoRA `adapter` changes.

#![forbid(unsafe_code)]

mod adapter;
mod architectures;
mod blocks;
mod config;
mod export;
mod generation;
mod header;
mod language_model;
mod name;
mod quantization;
mod recipe;
mod scope;

pub use adapter::{AdapterTargets, Lora};
pub use blocks::has_row_per_token;
pub use export::{GgufExport, GgufTensor};
pub use generation::GenerationDefaults;
pub use language_model::{LanguageModel, check_folder};
pub use recipe::Recipe;
