//! The op suite: every op on every back end against the reference evaluator, and the same-bits rule.

mod attention;
mod devices;
mod experts;
mod general;
#[cfg(feature = "gpu")]
mod gpu;
mod harness;
mod low_rank;
mod matmul;
mod packed;
mod recurrent;
mod rows;
mod sample;
