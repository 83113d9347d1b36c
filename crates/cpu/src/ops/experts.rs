//! Mixtures of experts. The tokens are grouped by expert, so that each expert's weights are read once.
//!
//! A *choice* is one expert of one token. Its result does not depend on the others of its group.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use hotshoe_graph::{Experts, Gating, Projection, Route, ValueId};
use hotshoe_kernels::{Scratch, activations, matmul::PANEL_ROWS, rows};
use hotshoe_tensor::{Result, bail};

use super::{
    LIGHT_GRAIN, Machine, THREAD_SCRATCH,
    epilogue::curve,
    matmul::Factor,
    patches::{BLOCK_TOKENS, CALL_SUMS, GRAIN},
};
use crate::{forms::Form, frame::Operands, memory::Shared};

/// The choices of one expert, or as many of them as are multiplied at a time.
struct Group<'a> {
    expert: usize,
    choices: &'a [usize],
    /// The choices of all earlier groups.
    before: usize,
}

/// Takes a choice, some of its expert's outputs, and their sums by each projection.
type Finish<'a, const N: usize> = &'a (dyn Fn(usize, Range<usize>, [&[f32]; N]) + Sync);

pub(super) fn route(machine: &Machine, op: &Route, operands: &Operands, results: &mut [&mut [u8]]) -> Result<()> {
    let ((logits, count), scales) =
        (operands.matrix(op.logits)?, op.scales.map(|id| operands.slice::<f32>(id)).transpose()?);
    let [chosen, weights] = results else { bail!(Internal, "a route has two results") };
    let (chosen, weights) = (cast_slice_mut::<_, i32>(chosen), Shared::<f32>::new(cast_slice_mut(weights)));
    machine.team.limited(logits.len() * op.top, LIGHT_GRAIN).run_chunks(chosen, op.top, |first, chosen| {
        for (token, chosen) in (first..).zip(chosen.chunks_exact_mut(op.top)) {
            let logits = &logits[token * count..][..count];
            choose(logits, chosen);
            let mass = |logit: f32| (logit - logits[chosen[0] as usize]).exp();
            let total: f32 = match op.normalizes {
                true => chosen.iter().map(|&expert| mass(logits[expert as usize])).sum(),
                false => logits.iter().map(|&logit| mass(logit)).sum(),
            };
            // SAFETY: each token is given to one call.
            let weights = unsafe { weights.part_mut(token * op.top..(token + 1) * op.top) };
            for (weight, &expert) in weights.iter_mut().zip(&*chosen) {
                *weight = mass(logits[expert as usize]) / total * scales.map_or(1.0, |scales| scales[expert as usize]);
            }
        }
    });
    Ok(())
}

/// Keeps the best so far in order. Most logits are turned away by one comparison.
fn choose(logits: &[f32], chosen: &mut [i32]) {
    for (expert, &logit) in logits.iter().enumerate() {
        let beats = |other: f32| logit > other || logit.is_nan() && !other.is_nan();
        let mut place = expert.min(chosen.len());
        while place > 0 && beats(logits[chosen[place - 1] as usize]) {
            place -= 1;
        }
        if place < chosen.len() {
            chosen.copy_within(place..chosen.len() - 1, place + 1);
            chosen[place] = expert as i32;
        }
    }
}

pub(super) fn gate(
    machine: &Machine,
    operands: &Operands,
    (input, experts): (ValueId, &Experts),
    (projections, gating): ([Projection; 2], Gating),
    out: &mut [f32],
    staging: &mut Scratch,
) -> Result<()> {
    let (outputs, out) = (out.len() / operands.slice::<i32>(experts.chosen)?.len(), Shared::new(out));
    let input = (operands.slice(input)?, machine.graph.width(experts.chosen));
    multiply(machine, operands, input, (experts, projections), staging, &|choice, columns, [gate, up]| {
        // SAFETY: each output of each choice is finished once.
        let out = unsafe { out.part_mut(choice * outputs + columns.start..choice * outputs + columns.end) };
        match gating {
            Gating::Plain(activation) => activations::gate(machine.isa, curve(activation), gate, up, out),
            Gating::Clamped { slope, limit } => activations::clamped_gate(machine.isa, [slope, limit], gate, up, out),
        }
    })
}

/// Each choice's product is set aside, so that a token's are summed in one order whichever thread made them.
pub(super) fn matmul(
    machine: &Machine,
    operands: &Operands,
    ([input, weights], experts): ([ValueId; 2], &Experts),
    (projection, residual): (Projection, Option<ValueId>),
    out: &mut [f32],
    [staging, products]: &mut [Scratch; 2],
) -> Result<()> {
    let ((weights, top), residual) =
        (operands.matrix(weights)?, residual.map(|id| operands.slice::<f32>(id)).transpose()?);
    let outputs = out.len() / (weights.len() / top);
    let products: &mut [f32] = products.take(weights.len() * outputs);
    let (input, room) = ((operands.slice(input)?, 1), Shared::new(products));
    multiply(machine, operands, input, (experts, [projection]), staging, &|choice, columns, [sums]| {
        // SAFETY: each output of each choice is finished once.
        unsafe { room.part_mut(choice * outputs + columns.start..choice * outputs + columns.end) }
            .copy_from_slice(sums);
    })?;
    machine.team.limited(products.len(), 4 * LIGHT_GRAIN).run_chunks(out, outputs, |first, outs| {
        for (token, out) in (first..).zip(outs.chunks_exact_mut(outputs)) {
            out.fill(0.0);
            for choice in token * top..(token + 1) * top {
                rows::add_scaled(machine.isa, weights[choice], &products[choice * outputs..][..outputs], out);
            }
            residual.inspect(|residual| rows::add(machine.isa, &residual[token * outputs..][..outputs], out));
        }
    });
    Ok(())
}

/// Multiplies each choice by its expert's part of all `projections`. `sharing` neighbouring choices read one row of
/// `input`. An item of work is one group against one panel, and all experts' items are handed out at once.
fn multiply<const N: usize>(
    machine: &Machine,
    operands: &Operands,
    (input, sharing): (&[f32], usize),
    (experts, projections): (&Experts, [Projection; N]),
    staging: &mut Scratch,
    finish: Finish<N>,
) -> Result<()> {
    let (mut factors, mut biases) = (Vec::new(), Vec::new());
    for projection in projections {
        factors.push(Factor::new(machine, operands.packed(projection.weight, Form::Panels)?.matrix()?));
        biases.push(projection.bias.map(|bias| operands.slice::<f32>(bias)).transpose()?);
    }
    let (chosen, columns, outputs) =
        (operands.slice(experts.chosen)?, factors[0].matrix.columns, factors[0].rows / experts.count);
    let mut order = Vec::from_iter(0..chosen.len());
    let groups = group(chosen, experts.count, &mut order)?;
    let inputs =
        prepare(machine, &groups, &factors, staging, &|choice| &input[choice / sharing * columns..][..columns]);

    // Where an expert's rows do not fill whole panels, it may touch one more.
    let panels = outputs.div_ceil(PANEL_ROWS) + usize::from(!outputs.is_multiple_of(PANEL_ROWS));
    let team = machine.team.limited(chosen.len() * columns * outputs, GRAIN);
    let team = if chosen.len() < 2 * groups.len() { team.streaming() } else { team };
    team.run(groups.len() * panels, |mut items| {
        THREAD_SCRATCH.with_borrow_mut(|[sums, scratch, _]| {
            while !items.is_empty() {
                let Group { expert, choices, before } = groups[items.start / panels];
                let count = items.len().min(panels - items.start % panels).min(CALL_SUMS / choices.len());
                let first = expert * outputs / PANEL_ROWS + items.start % panels;
                let rows = (first * PANEL_ROWS).max(expert * outputs)
                    ..((first + count) * PANEL_ROWS).min((expert + 1) * outputs);
                items.start += count;
                if rows.is_empty() {
                    continue;
                }
                let (taken, skipped) = (first..rows.end.div_ceil(PANEL_ROWS), rows.start - first * PANEL_ROWS);
                let width = taken.len() * PANEL_ROWS;
                let sums: &mut [f32] = sums.take(N * choices.len() * width);
                for (side, sums) in sums.chunks_exact_mut(choices.len() * width).enumerate() {
                    let (Factor { matrix, form, .. }, words) =
                        (&factors[side], factors[side].form.token_words(columns));
                    let input = &inputs[side][before * words..][..choices.len() * words];
                    matrix.slice(taken.clone()).multiply(machine.isa, *form, input, sums, scratch);
                    for (bias, sums) in biases[side].into_iter().cycle().zip(sums.chunks_exact_mut(width)) {
                        rows::add(machine.isa, &bias[rows.clone()], &mut sums[skipped..]);
                    }
                }
                for (place, &choice) in choices.iter().enumerate() {
                    let own = |side: usize| &sums[(side * choices.len() + place) * width + skipped..][..rows.len()];
                    finish(
                        choice,
                        rows.start - expert * outputs..rows.end - expert * outputs,
                        std::array::from_fn(own),
                    );
                }
            }
        });
    });
    Ok(())
}

/// Sorts the choices in `order` by their expert, and cuts them into groups.
fn group<'a>(chosen: &[i32], count: usize, order: &'a mut [usize]) -> Result<Vec<Group<'a>>> {
    if let Some(expert) = chosen.iter().find(|&&expert| expert as usize >= count) {
        bail!(InvalidArgument, "expert {expert} is out of range: there are {count}");
    }
    order.sort_by_key(|&choice| chosen[choice]);
    let runs = order.chunk_by(|&one, &next| chosen[one] == chosen[next]).flat_map(|run| run.chunks(BLOCK_TOKENS));
    let mut end = 0;
    let groups = runs.map(|choices| {
        end += choices.len();
        Group { expert: chosen[choices[0]] as usize, choices, before: end - choices.len() }
    });
    Ok(groups.collect())
}

/// For each of `factors`, the `row`s of all groups in the form that it wants. Each form is prepared once.
fn prepare<'s, 'i>(
    machine: &Machine,
    groups: &[Group],
    factors: &[Factor],
    staging: &'s mut Scratch,
    row: &(dyn Fn(usize) -> &'i [f32] + Sync),
) -> Vec<&'s [u32]> {
    let (choices, columns) = (groups.iter().map(|group| group.choices.len()).sum::<usize>(), factors[0].matrix.columns);
    let is_own = |side: usize| side == 0 || factors[side].form != factors[0].form;
    let own_words = |side: usize| usize::from(is_own(side)) * choices * factors[side].form.token_words(columns);
    let (mut free, mut inputs) = (staging.take((0..factors.len()).map(own_words).sum()), Vec::new());
    for (side, &Factor { form, .. }) in factors.iter().enumerate() {
        let prepared;
        (prepared, free) = free.split_at_mut(own_words(side));
        let (words, room) = (form.token_words(columns), Shared::new(prepared));
        machine.team.limited(choices * columns, 2 * LIGHT_GRAIN).run(
            groups.len() * usize::from(is_own(side)),
            |claimed| {
                THREAD_SCRATCH.with_borrow_mut(|[rows, ..]| {
                    for group in &groups[claimed] {
                        let starts = (group.before..).step_by(form.tile_tokens());
                        for (start, tile) in starts.zip(group.choices.chunks(form.tile_tokens())) {
                            let rows: &mut [f32] = rows.take(tile.len() * columns);
                            rows.chunks_exact_mut(columns)
                                .zip(tile)
                                .for_each(|(out, &choice)| out.copy_from_slice(row(choice)));
                            // SAFETY: tiles do not overlap, and each group is given to one call.
                            form.prepare(machine.isa, rows, columns, unsafe {
                                room.part_mut(start * words..(start + tile.len()) * words)
                            });
                        }
                    }
                });
            },
        );
        inputs.push(if is_own(side) { &*prepared } else { inputs[0] });
    }
    inputs
}
