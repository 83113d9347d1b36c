//! ONNX models as graphs.
//!
//! Loading checks a file and turns it into plain blocks of nodes. The graph is made when the shapes of the arguments
//! are known: each operator is *traced* as array code, whose shapes are plain numbers, so that the model's shape
//! arithmetic folds away and no operator has to reason about unknown sizes. The graph is then fused, compiled and kept
//! for the next call of those shapes. Weights are packed once for all of them.
//!
//! Where a shape or a branch depends on what the model computes, the traced *segment* ends, runs, and the next begins.

#![forbid(unsafe_code)]

mod array;
mod load;
mod model;
mod operators;
mod run;

pub use model::OnnxModel;
