//! Shows what one call of a function ran, and where its time went.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use hotshoe_runtime::{Control, Profile};

use super::context::{check_arguments, with_views};
use crate::{Context, Function, Result, Tensor};

/// What [`Context::explain`] found. Its texts are for people, and change as the ops do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The settings that apply to the module, by name and with each default filled in.
    pub options: Vec<(&'static str, String)>,
    /// In the order of their first runs. An ONNX model has several where a shape or a branch depends on its data.
    pub graphs: Vec<ExplainedGraph>,
    /// On a GPU, the ONNX operators that run on the CPU between graphs.
    pub host_operators: Vec<String>,
    /// Of the whole call, with what the host did between graphs and the cost of measuring.
    pub time: Duration,
}

/// One graph of an [`Explanation`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExplainedGraph {
    /// Its arguments and results.
    pub signature: String,
    /// The memory that its plan sets aside for intermediate values.
    pub plan_bytes: usize,
    /// How often the call ran it.
    pub runs: usize,
    /// In order.
    pub ops: Vec<ExplainedOp>,
}

/// One op of an [`ExplainedGraph`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExplainedOp {
    /// Such as `matmul`.
    pub kind: &'static str,
    /// Such as `%3: float32[tokens, 2] = matmul(x, @w)`.
    pub text: String,
    /// Whether it runs on the CPU for want of a GPU kernel.
    pub is_fallback: bool,
    /// Over all runs of its graph.
    pub time: Duration,
}

impl Context {
    /// Calls `function` on this thread, times each op, and drops the results.
    ///
    /// The first call with new shapes also compiles for them and touches new memory, so time a later one.
    #[doc(hidden)]
    pub fn explain(&self, function: &Function, arguments: &[Tensor]) -> Result<Explanation> {
        check_arguments(function, arguments)?;
        let profiles = RefCell::default();
        let control = Control { profiles: Some(&profiles), ..Control::new(&|| Ok(())) };
        let time = with_views(arguments, control.checkpoint, |arguments| {
            let start = Instant::now();
            self.0.call(function, arguments, &control).map(|_| start.elapsed())
        })?;
        let graphs = profiles.into_inner().into_iter().map(explain_graph).collect();
        let (resolved, [weights, programs]) = (self.0.options(function)?, self.0.cache_reports(function)?);
        // What the caches did takes the place of what they would do.
        let mut options = resolved.rows();
        options.retain(|(name, _)| !name.ends_with("cache_path") && !name.ends_with("cache_reason"));
        let programs =
            resolved.gpu.as_ref().map(|_| (programs, ["program_cache", "program_cache_path", "program_cache_reason"]));
        for (cache, [name, path, reason]) in
            [(weights, ["cache", "cache_path", "cache_reason"])].into_iter().chain(programs)
        {
            options.push((name, cache.outcome.into()));
            options.extend(cache.path.map(|value| (path, value.display().to_string())));
            options.extend(cache.reason.map(|value| (reason, value)));
        }
        Ok(Explanation { options, graphs, host_operators: self.0.host_operators(function)?, time })
    }
}

fn explain_graph(Profile { graph, arena_bytes, runs, times, nodes_on_host }: Profile) -> ExplainedGraph {
    let declare = |(name, id)| format!("{name}: {}", graph.describe(&graph.value(id).ty));
    let arguments: Vec<_> = graph.inputs().map(declare).collect();
    let results: Vec<_> = graph.outputs().iter().map(|(name, id)| declare((name, *id))).collect();
    let ops = graph.nodes().iter().zip(times).enumerate();
    ExplainedGraph {
        signature: format!("({}) -> ({})", arguments.join(", "), results.join(", ")),
        plan_bytes: arena_bytes,
        runs,
        ops: ops
            .map(|(index, (node, time))| ExplainedOp {
                kind: node.op.name(),
                text: graph.describe_node(node),
                is_fallback: nodes_on_host.contains(&index),
                time,
            })
            .collect(),
    }
}
