//! Binds each op to its kernels, and divides its work among threads.
//!
//! How work is divided never changes a result: threads own whole outputs, and no sum crosses between them.

mod attention;
mod batched;
mod conv;
mod epilogue;
mod experts;
mod general;
mod integers;
mod low_rank;
mod matmul;
mod packed;
mod patches;
mod recurrent;
mod rows;
pub(crate) mod winograd;

use std::cell::RefCell;

use bytemuck::cast_slice_mut;
use hotshoe_graph::{Epilogue, Graph, Op, reference};
use hotshoe_kernels::{Isa, Scratch};
use hotshoe_tensor::{DType, Result};

use crate::{forms::Form, frame::Operands, kv::KvCache, pool::Team, slots::Slots};

/// The values that a light pass over memory must have for each thread, to be worth handing to it.
const LIGHT_GRAIN: usize = 8 << 10;

/// What every op of a call runs with.
pub(crate) struct Machine<'a> {
    pub isa: Isa,
    pub team: Team,
    pub graph: &'a Graph,
    pub quantize_activations: bool,
}

/// What ops keep from call to call.
pub(crate) struct Stores {
    /// By pool.
    pub caches: [KvCache; 2],
    pub slots: Slots,
    /// Memory that the threads of an op share.
    pub staging: [Scratch; 2],
}

thread_local! {
    /// Stays in its core's cache from op to op.
    static THREAD_SCRATCH: RefCell<[Scratch; 3]> = RefCell::default();
}

/// Runs `op`, whose results are aligned and not all empty.
pub(crate) fn run(
    machine: &Machine,
    op: &Op,
    operands: &Operands,
    results: &mut [&mut [u8]],
    Stores { caches, slots, staging: both }: &mut Stores,
) -> Result<()> {
    let staging = &mut both[0];
    match op {
        Op::Embedding { table, ids } => {
            rows::embed(machine, operands.packed(*table, Form::Panels)?, operands.slice(*ids)?, floats(results))?;
        }
        Op::GatherRows { input, rows } => {
            rows::gather(operands.matrix(*input)?, operands.slice(*rows)?, floats(results))?
        }
        Op::RmsNorm { input, scale, epsilon } => {
            rows::rms_norm(machine, operands.slice(*input)?, operands.slice(*scale)?, *epsilon, floats(results));
        }
        Op::MatMul { input, projections, residual, activation } => {
            let epilogue = Epilogue { bias: None, residual: *residual, activation: *activation };
            matmul::project(machine, operands, (*input, projections), epilogue, results, staging)?;
        }
        Op::GatedMatMul { input, gate, up, activation } => {
            matmul::gated(machine, operands, (*input, [*gate, *up]), *activation, floats(results), staging)?;
        }
        Op::Gate { gate, up, activation } => {
            rows::gate(machine, operands.matrix(*gate)?, operands.slice(*up)?, *activation, floats(results));
        }
        Op::LowRank(op) => low_rank::run(machine, op, operands, floats(results))?,
        Op::Route(op) => experts::route(machine, op, operands, results)?,
        Op::RoutedGate { input, experts, gate, up, gating } => {
            experts::gate(machine, operands, (*input, experts), ([*gate, *up], *gating), floats(results), staging)?;
        }
        Op::RoutedMatMul { input, experts, projection, weights, residual } => {
            let input = ([*input, *weights], experts);
            experts::matmul(machine, operands, input, (*projection, *residual), floats(results), both)?;
        }
        Op::CausalConv(op) => recurrent::causal_conv(machine, op, operands, slots, floats(results))?,
        Op::DeltaRule(op) => recurrent::delta_rule(machine, op, operands, slots, floats(results))?,
        Op::RopeTable { positions, frequencies, amplitude, other } => {
            let other = other.map(|[switches, other]| Result::Ok((operands.slice(switches)?, operands.slice(other)?)));
            let frequencies = (operands.slice(*frequencies)?, other.transpose()?);
            rows::rope_table(machine, operands.slice(*positions)?, frequencies, *amplitude, floats(results));
        }
        Op::Rope { input, table, head_dim, pairing } => {
            rows::rope(
                machine,
                operands.matrix(*input)?,
                operands.matrix(*table)?,
                *head_dim,
                *pairing,
                floats(results),
            );
        }
        Op::PagedAttention(op) => attention::run(machine, op, operands, caches, floats(results), staging)?,
        Op::Store(op) => attention::store(machine, op, operands, caches)?,
        Op::PackedAttention(op) => packed::run(machine, op, operands, floats(results))?,
        Op::Attention(op) => batched::attention(machine, op, operands, floats(results))?,
        Op::BatchMatMul { left, right } if machine.graph.value(left.input).ty.dtype == DType::F32 => {
            batched::matmul(machine, [left, right], operands, floats(results), staging)?;
        }
        Op::Conv(op) => conv::run(machine, op, operands, floats(results), staging)?,
        Op::IntegerMatMul(op) => integers::matmul(machine, op, operands, results[0], staging)?,
        Op::DynamicQuantize { input } => integers::quantize(machine, operands.slice(*input)?, results),
        Op::Reshape { input, .. } => results[0].copy_from_slice(operands.view(*input)?.bytes()),
        _ if general::run(machine, op, operands, results[0], staging)? => {}
        _ => by_reference(machine, op, operands, results)?,
    }
    Ok(())
}

/// The sole result, which is float32.
fn floats<'a>(results: &'a mut [&mut [u8]]) -> &'a mut [f32] {
    cast_slice_mut(results[0])
}

/// Runs an op that has no kernel for its dtype on the plain evaluator.
fn by_reference(machine: &Machine, op: &Op, operands: &Operands, results: &mut [&mut [u8]]) -> Result<()> {
    let shapes: Vec<_> = operands.result_shapes().map(<[usize]>::to_vec).collect();
    let computed = reference::Operands { graph: machine.graph, find: &|id| operands.view(id) }.apply(op, &shapes)?;
    results
        .iter_mut()
        .zip(computed)
        .try_for_each(|(result, tensor)| tensor.bytes().map(|bytes| result.copy_from_slice(bytes)))
}
