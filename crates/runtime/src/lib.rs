//! The back-end interface, settings and memory planning; modules, contexts and invocations.
//!
//! [`CompileOptions`] are the [`Settings`] with their defaults filled in. A [`Backend`] compiles a graph and its
//! [`Weights`] into a [`Program`], once. A program lays its intermediate values out with a [`Plan`] for each shape that
//! it meets. The [`WeightCache`] keeps what a back end packs for later loads.
//!
//! A [`Context`] links each [`Module`] to a back end, and runs its functions on the calling thread or, as an
//! [`Invocation`], on workers of its own.

#![forbid(unsafe_code)]

mod backend;
mod bounds;
mod buffer;
mod cache;
mod context;
mod definition;
mod encoding;
mod facts;
mod gpu_settings;
mod host;
mod invocation;
mod keepsakes;
mod module;
mod options;
mod plan;
mod profile;
mod queue;
mod reference;
mod settings;
mod signature;
mod supply;
mod task;
mod warning;
mod weights;
mod workers;

use hotshoe_tensor::lock;

pub use backend::{Backend, Call, Checkpoint, Program, Progress, State};
pub use bounds::TrailRoom;
pub use buffer::{BufferPlacement, BufferUsage, Driver};
pub use cache::{
    Blob, CacheEntry, CacheFile, CacheFolder, CachePlan, CacheReport, Origin, Packer, ProgramCache, WeightCache,
};
pub use context::{Context, LinkProgress, catch_panic};
pub use definition::{Axis, Definition, FunctionSpec, Linked, Linking, ParameterSpec, Signature, TensorSpec};
pub use encoding::Encoding;
pub use facts::{EncoderFacts, LanguageFacts, Machine, ModelFacts};
pub use gpu_settings::GpuSettings;
pub use host::{default_threads, installed_memory, processor_name};
pub use invocation::{Dependency, Invocation, Promise};
pub use keepsakes::Keepsakes;
pub use module::{Function, ModelModule, Module};
pub use options::CompileOptions;
pub use plan::{Place, Plan, PlanCache, PlanRules};
pub use profile::{Control, Profile};
pub use queue::Policy;
pub use reference::ReferenceBackend;
pub use settings::{Activations, BackendKind, KvCacheType, Settings, Speculation, WeightType};
pub use warning::{WarningKind, set_warning_handler};
pub use weights::{Weight, Weights};
pub use workers::{OwnedCheckpoint, Workers};
