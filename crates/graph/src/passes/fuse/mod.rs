//! Recognizes the coarse ops in the general ones that compose them.

mod activations;
mod attention;
mod epilogues;
mod norms;
mod rewriter;

use hotshoe_tensor::Result;

use self::rewriter::rewrite;
use crate::Graph;

/// A graph that computes the same, apart from rounding, with fewer and coarser ops. One with symbols stays as it is.
pub fn fuse(graph: &Graph) -> Result<Graph> {
    if !graph.symbols.is_empty() {
        return Ok(graph.clone());
    }
    // A formula reads its argument several times. Only once it is one op can it be the sole reader of a product.
    let graph = rewrite(graph, &[activations::activation, norms::norm, attention::attention, attention::copy])?;
    let epilogues = [
        epilogues::cast,
        epilogues::factor,
        epilogues::bias,
        epilogues::residual,
        epilogues::activation,
        epilogues::gate,
    ];
    rewrite(&graph, &epilogues)
}
