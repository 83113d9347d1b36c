//! Vector kernels over slices. They know nothing of graphs or threads.
//!
//! Each kernel is written once, in safe code, over the 16-lane vectors of a private `Simd` trait. An [`Isa`] picks
//! the implementation at run time, and all `unsafe` lives in those implementations.
//!
//! Every result has one summation order, whatever the tile and however many tokens share the call. That is what keeps
//! a model's logits bit-identical between prefill and decode and across thread counts.

#![deny(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "constant index loops unroll, where adapters may fail to inline")]

pub mod activations;
pub mod attention;
pub mod cast;
pub mod dense_attention;
pub mod general;
mod isa;
pub mod matmul;
pub mod quantize;
pub mod recurrent;
pub mod rows;
pub mod sampling;
mod scratch;
#[allow(unsafe_code)]
mod simd;
mod tile;
pub mod winograd;

pub use isa::Isa;
pub use scratch::Scratch;
pub use simd::LANES;
