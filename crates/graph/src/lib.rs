//! The graph IR, its passes and its reference evaluator.
//!
//! A [`Graph`] is a list of [`Op`]s in execution order over typed values. It names its weights without holding them
//! and declares the state that its caller owns. [`reference`] defines what each op computes.

#![forbid(unsafe_code)]

mod adapters;
mod builder;
mod draws;
mod graph;
mod op;
mod packed;
pub mod passes;
mod print;
pub mod reference;
mod state;
mod step;
mod types;
mod verify;
mod view;

pub use adapters::{Change, Site};
pub use builder::Builder;
pub use draws::{Draw, Draws};
pub use graph::{Graph, Node, Source, Value, ValueId, WeightName};
pub use op::{
    Activation, Attention, Binary, CausalConv, Conv, DeltaRule, Epilogue, Experts, Gating, IntegerMatMul, LowRank, Op,
    PAGE_TOKENS, PackedAttention, PagedAttention, Projection, RopePairing, Route, Sample, Store, Unary, Update, Window,
};
pub use packed::{Packed, PackedValues};
pub use state::{Capacity, KvLayer, Pool, RecurrentId, RecurrentLayer, StateId, StateRun};
pub use step::{Extra, Step, StepValues};
pub use types::{Bindings, Dim, Symbol, ValueType};
pub use view::View;
