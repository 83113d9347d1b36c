//! Convolution as a matrix product, whose tokens are the result's positions and whose columns are what a window holds.
//!
//! The windows are gathered a tile at a time, so they never exist all at once.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use hotshoe_graph::{Conv, Window};
use hotshoe_kernels::{
    LANES, Scratch,
    matmul::{Matrix, PANEL_ROWS},
};
use hotshoe_tensor::Result;

use super::{
    Machine, THREAD_SCRATCH,
    epilogue::Destination,
    matmul::Factor,
    patches::{GRAIN, Patch, Product, Side},
    winograd::Winograd,
};
use crate::{forms::Form, frame::Operands};

pub(super) fn run(
    machine: &Machine,
    op: &Conv,
    operands: &Operands,
    out: &mut [f32],
    staging: &mut Scratch,
) -> Result<()> {
    let (input, shape) = (operands.slice::<f32>(op.input)?, operands.shape(op.input));
    let geometry =
        Geometry { windows: &op.windows, sizes: &shape[1..shape.len() - 1], channels: shape[shape.len() - 1] };
    let form = Form::of_filters(machine.graph, op);
    let (filters, outputs) = operands.packed(op.weight, form)?.matrix()?;
    let (tokens, destination) = (out.len() / outputs, Destination::new(operands, &op.epilogue, out, outputs)?);
    if form == Form::Winograd {
        Winograd { machine, input, shape, windows: &op.windows, filters, outputs, destination: &destination }.run();
        return Ok(());
    }
    if Form::is_depthwise(machine.graph, op) {
        depthwise(machine, (input, &geometry), filters, tokens, &destination);
        return Ok(());
    }

    let (depth, rows, columns) = (geometry.channels / op.groups, outputs / op.groups, filters.columns);
    let panels = rows.div_ceil(PANEL_ROWS);
    for group in 0..op.groups {
        let factor = Factor::new(machine, (filters.slice(group * panels..(group + 1) * panels), rows));
        let (Side { tile_tokens, token_words, .. }, channels) = (factor.side(0), group * depth..(group + 1) * depth);
        let prepare = |_, tokens: Range<usize>, out: &mut [u32]| {
            for (first, tile) in tokens.step_by(tile_tokens).zip(out.chunks_mut(tile_tokens * token_words)) {
                let tokens = first..first + tile.len() / token_words;
                if depth.is_multiple_of(LANES) {
                    geometry.gather_tile(tokens, input, channels.clone(), cast_slice_mut(tile));
                    continue;
                }
                THREAD_SCRATCH.with_borrow_mut(|[gathered, ..]| {
                    let windows = gathered.take(tokens.len() * columns);
                    for (token, window) in tokens.zip(windows.chunks_exact_mut(columns)) {
                        geometry.gather(token, input, channels.clone(), window);
                    }
                    factor.form.prepare(machine.isa, windows, columns, tile);
                });
            }
        };
        let work = |patch: &Patch| {
            THREAD_SCRATCH.with_borrow_mut(|[sums, scratch, _]| {
                let (sums, own) = (factor.multiply(machine.isa, patch, 0, sums, scratch), patch.columns(rows));
                let place = [patch.tokens.clone(), group * rows + own.start..group * rows + own.end];
                // SAFETY: patches do not overlap, and each group has columns of its own.
                unsafe { destination.write(machine.isa, place, (sums, patch.width()), None) };
            });
        };
        Product { tokens, columns, sides: &[factor.side(0)], patched: 1, prepare: &prepare, work: &work }
            .run(machine.team, staging);
    }
    Ok(())
}

fn depthwise(
    machine: &Machine,
    (input, geometry): (&[f32], &Geometry),
    filters: Matrix,
    tokens: usize,
    to: &Destination,
) {
    let channels = geometry.channels;
    machine.team.limited(tokens * channels * filters.columns, GRAIN).run(tokens, |tokens| {
        THREAD_SCRATCH.with_borrow_mut(|[sums, ..]| {
            let (sums, mut taps) = (sums.take(channels), Vec::with_capacity(filters.columns));
            for token in tokens {
                taps.clear();
                geometry.for_each_run(token, &mut |run, position, step| {
                    taps.extend(run.enumerate().map(|(index, tap)| (tap, (position + index * step) * channels)));
                });
                filters.filter_channels(machine.isa, input, &taps, sums);
                // SAFETY: each token is given to one call.
                unsafe { to.write(machine.isa, [token..token + 1, 0..channels], (sums, channels), None) };
            }
        });
    });
}

/// Where the windows lie in the input. Tokens, positions and taps are counted over all axes, and the batch.
struct Geometry<'a> {
    windows: &'a [Window],
    /// The input's, along the axes that have windows.
    sizes: &'a [usize],
    channels: usize,
}

impl Geometry<'_> {
    /// Fills `window` with the given `channels` of each tap.
    fn gather(&self, token: usize, input: &[f32], channels: Range<usize>, window: &mut [f32]) {
        let (depth, mut filled) = (channels.len(), 0);
        self.for_each_run(token, &mut |taps, position, step| {
            if filled < taps.start * depth {
                window[filled..taps.start * depth].fill(0.0);
            }
            filled = taps.end * depth;
            let (out, input) =
                (&mut window[taps.start * depth..filled], &input[position * self.channels + channels.start..]);
            if step * self.channels == depth {
                out.copy_from_slice(&input[..out.len()]);
            } else {
                let taps = out.chunks_exact_mut(depth).zip(input.chunks(step * self.channels));
                taps.for_each(|(out, input)| out.copy_from_slice(&input[..depth]));
            }
        });
        window[filled..].fill(0.0);
    }

    /// [`gather`](Self::gather), for whole vectors of channels, straight into the float tile's order.
    fn gather_tile(&self, tokens: Range<usize>, input: &[f32], channels: Range<usize>, tile: &mut [[f32; LANES]]) {
        let (height, depth) = (tokens.len(), channels.len() / LANES);
        for (row, token) in tokens.enumerate() {
            let mut next = row;
            self.for_each_run(token, &mut |taps, position, step| {
                while next < taps.start * depth * height {
                    (tile[next], next) = ([0.0; LANES], next + height);
                }
                for position in (position..).step_by(step).take(taps.len()) {
                    for vector in input[position * self.channels..][channels.clone()].as_chunks().0 {
                        (tile[next], next) = (*vector, next + height);
                    }
                }
            });
            tile.iter_mut().skip(next).step_by(height).for_each(|vector| *vector = [0.0; LANES]);
        }
    }

    /// Calls `each`, in order, on the runs of taps along the last axis that are not in the padding: with the taps, the
    /// position that the first one reads, and the step from one's position to the next.
    fn for_each_run(&self, token: usize, each: &mut impl FnMut(Range<usize>, usize, usize)) {
        let places: usize = self.windows.iter().map(|window| window.places).product();
        self.runs_from(0, (token % places, places), (0, token / places), each);
    }

    /// `place` is one of the `places` of the axes from `axis` on. `tap` and `position` count over those before it.
    fn runs_from(
        &self,
        axis: usize,
        (place, places): (usize, usize),
        (tap, position): (usize, usize),
        each: &mut impl FnMut(Range<usize>, usize, usize),
    ) {
        let (Some(window), Some(&size)) = (self.windows.get(axis), self.sizes.get(axis)) else {
            return each(tap..tap + 1, position, 1);
        };
        if axis + 1 < self.windows.len() {
            let inner = places / window.places;
            let (own, rest) = (place / inner, (place % inner, inner));
            for (index, source) in (0..window.size).filter_map(|index| Some((index, window.source(own, index, size)?)))
            {
                self.runs_from(axis + 1, rest, (tap * window.size + index, position * size + source), each);
            }
            return;
        }
        let inside = |index: &usize| window.source(place, *index, size).is_some();
        if let (Some(first), Some(last)) = ((0..window.size).find(inside), (0..window.size).rfind(inside)) {
            let source = place * window.stride + first * window.dilation - window.padding;
            each(tap * window.size + first..tap * window.size + last + 1, position * size + source, window.dilation);
        }
    }
}
