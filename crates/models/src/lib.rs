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
mod draft;
mod encoder_model;
mod export;
mod generation;
mod header;
mod kind;
mod language_model;
mod name;
mod quantization;
mod recipe;
mod scope;
mod sentence;

pub use adapter::{AdapterTargets, Lora};
pub use blocks::has_row_per_token;
pub use encoder_model::{Classifier, EncoderModel, Reader, Squash};
pub use export::{GgufExport, GgufTensor};
pub use generation::{GenerationDefaults, TargetDefaults};
pub use kind::{ModelKind, check_folder};
pub use language_model::{Common, LanguageModel, SourceGraphs};
pub use recipe::Recipe;
pub use sentence::{Pooling, Sentences};
