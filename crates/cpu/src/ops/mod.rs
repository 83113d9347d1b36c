//! Binds each op to its kernels, and divides its work among threads.
//!
//! How work is divided never changes a result: threads own whole outputs, and no sum crosses between them.

mod attention;
mod matmul;
mod rows;

use std::cell::RefCell;

use hotshoe_graph::{Graph, Op};
use hotshoe_kernels::{Isa, Scratch};
use hotshoe_tensor::Result;

use crate::{frame::Operands, kv::KvCache, parameters::Parameters, pool::Team};

/// The values that a light pass over memory must have for each thread, to be worth handing to it.
const LIGHT_GRAIN: usize = 8 << 10;

/// What every op of a call runs with.
pub(crate) struct Machine<'a> {
    pub isa: Isa,
    pub team: Team,
    pub graph: &'a Graph,
    pub parameters: &'a Parameters,
    pub quantize_activations: bool,
}

thread_local! {
    /// Stays in its core's cache from op to op.
    static THREAD_SCRATCH: RefCell<[Scratch; 3]> = RefCell::default();
}

/// Runs `op`. `staging` is memory that its threads share.
pub(crate) fn run(
    machine: &Machine,
    op: &Op,
    operands: &Operands,
    results: &mut [&mut [f32]],
    cache: &mut KvCache,
    staging: &mut Scratch,
) -> Result<()> {
    let vector = |id| machine.parameters.vector(id);
    match op {
        Op::Embedding { table, ids } => rows::embed(machine, *table, operands.indices(*ids)?, results[0])?,
        Op::GatherRows { input, rows } => rows::gather(operands.matrix(*input)?, operands.indices(*rows)?, results[0])?,
        Op::RmsNorm { input, scale, epsilon } => {
            rows::rms_norm(machine, operands.matrix(*input)?.0, vector(*scale), *epsilon, results[0]);
        }
        Op::MatMul { input, projections, residual } => {
            let residual = residual.map(|id| operands.matrix(id)).transpose()?.map(|(values, _)| values);
            matmul::project(machine, operands.matrix(*input)?, projections, residual, results, staging);
        }
        Op::GatedMatMul { input, gate, up, activation } => {
            matmul::gated(machine, operands.matrix(*input)?, [*gate, *up], *activation, results[0], staging);
        }
        Op::RopeTable { positions, frequencies, amplitude } => {
            rows::rope_table(machine, operands.indices(*positions)?, vector(*frequencies), *amplitude, results[0]);
        }
        Op::Rope { input, table, head_dim, pairing } => {
            rows::rope(machine, operands.matrix(*input)?, operands.matrix(*table)?, *head_dim, *pairing, results[0]);
        }
        Op::PagedAttention(op) => attention::run(machine, op, operands, cache, results[0], staging)?,
    }
    Ok(())
}
