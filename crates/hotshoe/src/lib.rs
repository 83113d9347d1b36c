//! An inference runtime for the model files you already have.
//!
//! A [`Generator`] opens a language model from a hub id, a Hugging Face folder or a GGUF file, with no conversion step.
//!
//! ```no_run
//! use hotshoe::{GenerateOptions, Generator, Message, Settings, Weights};
//!
//! let settings = Settings::default().weights(Weights::Q8_0);
//! let generator = Generator::load("HuggingFaceTB/SmolLM2-135M-Instruct", &settings)?;
//! let options = GenerateOptions::default().max_tokens(64);
//!
//! let reply = generator.chat(&[Message::user("What is the capital of France?")], &options)?;
//! println!("{}", reply.text);
//!
//! for chunk in generator.stream("Once upon a time", &options)? {
//!     print!("{}", chunk?.text);
//! }
//! # Ok::<(), hotshoe::Error>(())
//! ```
//!
//! An [`Encoder`] embeds, ranks and classifies text, and a `Transcriber` turns speech into text. An ONNX file, or any of
//! those models, also opens as a [`Module`], whose functions a [`Context`] runs.
//!
//! The features `audio`, `cuda`, `gpu`, `hub` and `onnx` are on by default. What these pages do not show is there for
//! Hotshoe's own command line and Python package, and may change. The one dependency that shows is `half` 2, whose
//! `f16` and `bf16` are each an [`Element`].

#![deny(unsafe_code)]

mod convert;
#[allow(unsafe_code)]
pub mod cuda;
mod devices;
mod encoder;
mod generator;
mod gpu;
#[cfg(feature = "hub")]
mod hub;
mod info;
mod link;
mod load;
#[cfg(doctest)]
mod manual;
mod model;
mod modules;
mod npy;
mod parameters;
mod progress;
mod prompt;
mod resolve;
mod tensor;
mod tokenizer;
#[cfg(feature = "audio")]
mod transcriber;

pub use convert::{Conversion, ConvertOptions, convert};
pub use devices::{DeviceInfo, devices};
pub use encoder::{Classification, EmbedOptions, Embeddings, Encoder, Passage, ScoreOptions};
pub use generator::{Generator, Session};
#[cfg(feature = "audio")]
pub use hotshoe_audio::Audio;
pub use hotshoe_engine::{
    Chunk, Completion, FinishReason, GenerateOptions, Prefix, Stats, Stream, TokenLogprobs, Usage,
};
#[doc(hidden)]
pub use hotshoe_models::ModelKind;
pub use hotshoe_runtime::{
    Activations, Axis, BackendKind as Backend, BufferPlacement, BufferUsage, CacheEntry, CacheFile, CacheFolder,
    CachePlan, CompileOptions, Driver, Function, GpuSettings, Invocation, KvCacheType, ParameterSpec, Policy, Settings,
    Signature, Speculation, TensorSpec, WarningKind, WeightType as Weights, set_warning_handler,
};
pub use hotshoe_tensor::{DType, Device, Element, Error, ErrorKind, Result};
pub use hotshoe_text::{ChatOptions, EncodeOptions, Encoded, Message, ToolCall, ToolChoice};
pub use info::Info;
pub use model::Model;
pub use modules::{Buffer, Context, Instance, InvokeOptions, Module, ModuleOptions, create_io_parameters_module};
#[doc(hidden)]
pub use modules::{ExplainedGraph, ExplainedOp, Explanation};
pub use npy::{NpyOptions, load_npy, load_npy_with_interrupt, save_npy, save_npy_with_interrupt};
pub use parameters::{
    Access, FileHandle, Format, LoadOptions, Metadata, MetadataArray, MetadataValue, ParameterEntry, ParameterIndex,
    ParameterProvider, SaveOptions, Span,
};
pub use progress::{Progress, Stage};
pub use prompt::Prompt;
pub use resolve::Resolve;
pub use tensor::{RawParts, Tensor, TensorView};
pub use tokenizer::Tokenizer;
#[cfg(feature = "audio")]
pub use transcriber::{AudioProgress, Segment, Segments, Task, TranscribeOptions, Transcriber, Transcript, Word};
