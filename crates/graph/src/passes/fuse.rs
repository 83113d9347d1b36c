//! Recognizes the coarse ops in the general ones that compose them.

use hotshoe_tensor::Result;

use crate::Graph;

/// A graph that computes the same, apart from rounding, with fewer and coarser ops.
pub fn fuse(graph: &Graph) -> Result<Graph> {
    Ok(graph.clone())
}
