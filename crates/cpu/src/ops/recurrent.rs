//! The ops that carry a state along each sequence.

use bytemuck::{cast_slice, cast_slice_mut};
use hotshoe_graph::{CausalConv, DeltaRule, RecurrentLayer, StateRun};
use hotshoe_kernels::{
    recurrent::{BAND, BandRow, Gates},
    rows,
};
use hotshoe_tensor::{Result, bail};

use super::{LIGHT_GRAIN, Machine, THREAD_SCRATCH};
use crate::{frame::Operands, memory::Shared, slots::Slots};

/// A token's inputs are all at hand, so threads take any tokens.
pub(super) fn causal_conv(
    machine: &Machine,
    op: &CausalConv,
    operands: &Operands,
    slots: &mut Slots,
    out: &mut [f32],
) -> Result<()> {
    let states =
        slots.open(op.state, machine.graph.recurrent_layers()[op.state.index()], operands.slice(op.states)?)?;
    let ((input, channels), taps) = (operands.matrix(op.input)?, operands.slice::<f32>(op.taps)?);
    let (history, row) = (taps.len() / channels - 1, |index: usize| index * channels..(index + 1) * channels);
    machine.team.limited(out.len() * history, 4 * LIGHT_GRAIN).run_chunks(out, channels, |first, outs| {
        for (token, out) in (first..).zip(outs.chunks_exact_mut(channels)) {
            let run = &states.runs[states.runs.partition_point(|run| run.tokens.end <= token)];
            out.fill(0.0);
            for (tap, factors) in taps.chunks_exact(channels).enumerate() {
                // Counted from the oldest row of the history that the run starts with.
                let place = token - run.tokens.start + tap;
                let seen = match place.checked_sub(history) {
                    Some(within) => Some(&input[row(run.tokens.start + within)]),
                    None => states.source(run, row(place)),
                };
                seen.inspect(|seen| rows::add_products(machine.isa, factors, seen, out));
                // SAFETY: each token is given to one call, which takes each of its rows once.
                match (tap.checked_sub(1).and_then(|kept| unsafe { states.target(token, row(kept)) }), seen) {
                    (Some(target), Some(seen)) => target.copy_from_slice(seen),
                    (Some(target), None) => target.fill(0.0),
                    (None, _) => {}
                }
            }
        }
    });
    Ok(())
}

/// An item of work is one head of one sequence.
pub(super) fn delta_rule(
    machine: &Machine,
    op: &DeltaRule,
    operands: &Operands,
    slots: &mut Slots,
    out: &mut [f32],
) -> Result<()> {
    let layer = machine.graph.recurrent_layers()[op.state.index()];
    let RecurrentLayer::Matrices { heads, key_dim, value_dim } = layer else { bail!(Internal, "no matrices") };
    let (states, (input, width)) =
        (slots.open(op.state, layer, operands.slice(op.states)?)?, operands.matrix(op.input)?);
    let floats = |id| operands.slice::<f32>(id);
    let (steps, strengths, step_biases, rates) =
        (floats(op.steps)?, floats(op.strengths)?, floats(op.step_biases)?, floats(op.rates)?);
    let (team, out) = (machine.team.limited(out.len() * key_dim, LIGHT_GRAIN), Shared::new(out));

    let query_and_key = |token: usize, head: usize| {
        [0, op.key_heads].map(|first| &input[token * width + (first + op.key_head(head, heads)) * key_dim..][..key_dim])
    };
    let gates_of = |token: usize, head: usize| {
        let step = steps[token * heads + head] + step_biases[head];
        let decay = (rates[head] * (step.max(0.0) + (-step.abs()).exp().ln_1p())).exp();
        let strength = 1.0 / (1.0 + (-strengths[token * heads + head]).exp());
        Gates::new(machine.isa, query_and_key(token, head), [decay, strength], DeltaRule::EPSILON)
    };
    let run_band = |run: &StateRun, head: usize, first: usize, gates: &[Gates], own: &mut [BandRow]| {
        let start = (head * value_dim.next_multiple_of(BAND) + first) * key_dim;
        let (floats, columns) = (start..start + BAND * key_dim, BAND.min(value_dim - first));
        // Where the state is, unless it is in `own`. A token whose state is saved writes it straight to its slot.
        let mut before: Option<&[BandRow]> = states.source(run, floats.clone()).map(cast_slice);
        if before.is_none() {
            own.fill(BandRow::default());
        }
        for (token, gates) in run.tokens.clone().zip(gates) {
            let ([query, key], column) = (query_and_key(token, head), head * value_dim + first);
            let vectors = [query, key, &input[token * width + 2 * op.key_heads * key_dim + column..][..columns]];
            let place = token * heads * value_dim + column;
            // SAFETY: each band of each head of each token is visited once.
            let (out, target) = unsafe { (out.part_mut(place..place + columns), states.target(token, floats.clone())) };
            before = match target.map(cast_slice_mut) {
                Some(target) => {
                    gates.step(machine.isa, vectors, (Some(before.unwrap_or(own)), target), out);
                    Some(target)
                }
                None => {
                    gates.step(machine.isa, vectors, (before, own), out);
                    None
                }
            };
        }
    };
    team.run(states.runs.len() * heads, |items| {
        THREAD_SCRATCH.with_borrow_mut(|[gates, own, _]| {
            for (run, head) in items.map(|item| (&states.runs[item / heads], item % heads)) {
                let gates = gates.take(run.tokens.len());
                run.tokens.clone().zip(&mut *gates).for_each(|(token, gates)| *gates = gates_of(token, head));
                (0..value_dim).step_by(BAND).for_each(|first| run_band(run, head, first, gates, own.take(key_dim)));
            }
        });
    });
    Ok(())
}
