//! The back-end interface, settings and memory planning.
//!
//! A [`Backend`] compiles a graph and its [`Weights`] into a [`Program`], once. A program lays its intermediate values
//! out with a [`Plan`] for each shape that it meets.

#![forbid(unsafe_code)]

mod backend;
mod definition;
mod encoding;
mod plan;
mod profile;
mod reference;
mod settings;
mod weights;

pub use backend::{Backend, Call, Checkpoint, Program, Progress, State};
pub use definition::{Axis, Definition, FunctionSpec, Linked, Linking, ParameterSpec, Signature, TensorSpec};
pub use encoding::Encoding;
pub use plan::{Place, Plan, PlanCache};
pub use profile::{Control, Profile};
pub use reference::ReferenceBackend;
pub use settings::{BackendKind, CompileOptions, KvCacheType, Settings, WeightType, default_threads};
pub use weights::{Weight, Weights};
