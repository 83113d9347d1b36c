//! 3 × 3 convolution by Winograd's method. A patch is the 4 × 4 inputs of 2 × 2 results.
//!
//! The filters are packed by chunks of outputs and then by point, so a block of patches reads them as one stream.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use hotshoe_graph::{Conv, Dim, Graph, Window};
use hotshoe_kernels::{
    LANES, Scratch,
    matmul::{Matrix, PANEL_ROWS},
    winograd::{self, POINTS},
};
use hotshoe_tensor::TensorView;

use super::{Machine, THREAD_SCRATCH, epilogue::Destination};

/// The outputs that are worked on together.
const CHUNK: usize = 2 * PANEL_ROWS;
/// The most patches of a block, whose points then stay in L2 unless there are many channels.
const BLOCK_PATCHES: usize = 54;

type Lanes = [f32; LANES];

/// Whether a convolution has the shape for it, and channels enough to pay for the transforms.
pub(crate) fn suits(graph: &Graph, op: &Conv) -> bool {
    let is_plain = |window: &Window| (window.size, window.stride, window.dilation) == (3, 1, 1);
    let sizes = [Dim::Fixed(graph.width(op.input)), graph.value(op.weight).ty.shape[0]];
    let are_whole = sizes.iter().all(|size| size.fixed().is_some_and(|size| size.is_multiple_of(CHUNK)));
    op.groups == 1 && op.windows.len() == 2 && op.windows.iter().all(is_plain) && are_whole
}

/// The rows of one panel of the transformed filters, which have 16 rows for each of `filters`.
pub(crate) fn panel_rows(filters: TensorView, panel: usize) -> Vec<u8> {
    let (columns, panels) = (filters.shape()[1], CHUNK / PANEL_ROWS);
    let (first, point) = (panel / panels / POINTS * CHUNK + panel % panels * PANEL_ROWS, panel / panels % POINTS);
    let stored: Vec<f32> =
        bytemuck::pod_collect_to_vec(&filters.bytes()[4 * first * columns..][..4 * PANEL_ROWS * columns]);
    let mut rows = vec![0.0; PANEL_ROWS * columns / 9];
    for (filter, row) in stored.chunks_exact(columns).zip(rows.chunks_exact_mut(columns / 9)) {
        winograd::transform_filter(filter, point, row);
    }
    cast_slice(&rows).to_vec()
}

/// One run of a convolution that [`suits`].
pub(super) struct Winograd<'a> {
    pub machine: &'a Machine<'a>,
    pub input: &'a [f32],
    /// The input's batch, height, width and channels.
    pub shape: &'a [usize],
    pub windows: &'a [Window],
    pub filters: Matrix<'a>,
    pub outputs: usize,
    pub destination: &'a Destination<'a>,
}

impl Winograd<'_> {
    /// An item of work is a block of patches. With few blocks, threads transform the same one and share its outputs.
    pub fn run(&self) {
        let (team, chunks) = (self.machine.team, self.outputs / CHUNK);
        let patches = self.shape[0] * self.windows.iter().map(|window| window.places.div_ceil(2)).product::<usize>();
        let (blocks, shares) = match patches.div_ceil(BLOCK_PATCHES) {
            blocks if blocks >= team.threads() => (blocks.next_multiple_of(team.threads()), 1),
            blocks => (blocks, team.threads().div_ceil(blocks).min(chunks)),
        };
        team.run(blocks * shares, |items| {
            THREAD_SCRATCH.with_borrow_mut(|scratch| {
                for (block, share) in items.map(|item| (item / shares, item % shares)) {
                    let own = patches * block / blocks..patches * (block + 1) / blocks;
                    self.block(own, chunks * share / shares..chunks * (share + 1) / shares, scratch);
                }
            });
        });
    }

    fn block(&self, patches: Range<usize>, chunks: Range<usize>, [points, sums, scratch]: &mut [Scratch; 3]) {
        let (isa, form, count) = (self.machine.isa, self.filters.layout.input_form(false), patches.len());
        let (depth, tile, panels) = (self.shape[3] / LANES, form.tile_tokens(), CHUNK / PANEL_ROWS);
        // One vector more keeps the points of a patch out of each other's cache sets.
        let stride = count * depth + 1;
        let (points, zeros) = points.take::<Lanes>(POINTS * stride + depth).split_at_mut(POINTS * stride);
        zeros.fill([0.0; LANES]);
        for (index, patch) in patches.clone().enumerate() {
            let (row, first) = (index % tile, index - index % tile);
            let out = &mut points[first * depth + row..];
            winograd::transform_patch(isa, self.patch(patch, zeros), out, [stride, tile.min(count - first)]);
        }

        let (sums, results) = sums.take::<Lanes>((POINTS + 4) * count * panels).split_at_mut(POINTS * count * panels);
        for chunk in chunks {
            for (point, sums) in sums.chunks_exact_mut(count * panels).enumerate() {
                let filters =
                    self.filters.slice((chunk * POINTS + point) * panels..(chunk * POINTS + point + 1) * panels);
                filters.multiply(
                    isa,
                    form,
                    cast_slice(&points[point * stride..][..count * depth]),
                    cast_slice_mut(sums),
                    scratch,
                );
            }
            winograd::transform_sums(isa, sums, results);
            let results: &[f32] = cast_slice(results);
            let rows = patches.clone().enumerate().flat_map(|(index, patch)| {
                let corners = self.corners(patch).into_iter().enumerate();
                corners.filter_map(move |(corner, token)| {
                    Some((token?, &results[(corner * count + index) * CHUNK..][..CHUNK]))
                })
            });
            // SAFETY: each result is a corner of one patch, and each patch meets each chunk in one item.
            unsafe { self.destination.write_rows(isa, chunk * CHUNK..(chunk + 1) * CHUNK, rows, None) };
        }
    }

    /// A patch's image, and the row and column of its first result.
    fn origin(&self, patch: usize) -> [usize; 3] {
        let [down, across] = [0, 1].map(|axis| self.windows[axis].places.div_ceil(2));
        [patch / across / down, patch / across % down * 2, patch % across * 2]
    }

    /// The channels of each of a patch's positions.
    fn patch<'z>(&'z self, patch: usize, zeros: &'z [Lanes]) -> [&'z [Lanes]; POINTS] {
        let ([image, top, left], [height, width, channels]) =
            (self.origin(patch), [1, 2, 3].map(|axis| self.shape[axis]));
        std::array::from_fn(|tap| {
            match (self.windows[0].source(top, tap / 4, height), self.windows[1].source(left, tap % 4, width)) {
                (Some(row), Some(column)) => {
                    self.input[((image * height + row) * width + column) * channels..][..channels].as_chunks().0
                }
                _ => zeros,
            }
        })
    }

    /// The rows of the result that a patch gives. At an odd edge it has fewer than four.
    fn corners(&self, patch: usize) -> [Option<usize>; 4] {
        let ([image, top, left], [height, width]) = (self.origin(patch), [0, 1].map(|axis| self.windows[axis].places));
        std::array::from_fn(|corner| {
            let (row, column) = (top + corner / 2, left + corner % 2);
            (row < height && column < width).then_some((image * height + row) * width + column)
        })
    }
}
