//! The op suite: every op on every instruction set against the reference evaluator, and the same-bits rule.

mod attention;
mod general;
mod harness;
mod matmul;
mod rows;
