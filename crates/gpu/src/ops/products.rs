//! Matrix products, convolution and embedding.

use std::ops::Range;

use hotshoe_graph::{Activation, Bindings, Conv, Graph, Op, Projection, ValueId, View, Window};
use hotshoe_tensor::{Result, error};

use super::{Lowering, MAP_THREADS, strided::Walk};
use crate::{
    kernel::{Dispatch, Kernel, Slot},
    shaders,
    weights::{Packing, read_floats},
};

/// The threads that a product with few tokens may have.
pub(crate) const THREAD_CHOICES: [usize; 4] = [32, 64, 128, 256];
/// Up to this many tokens, each reads the weights for itself. More share them in tiles.
pub(super) const FEW_TOKENS: usize = 8;
pub(super) const TILE: usize = 64;
const TILE_THREADS: usize = 128;
/// The projections that can share a dispatch.
const NAMES: [&str; 3] = ["first", "second", "third"];

/// The rows of a matrix that one dispatch takes, all of which lie in one bank.
#[derive(Clone)]
pub(super) struct Share {
    matrix: ValueId,
    bank: usize,
    bank_rows: Range<usize>,
    pub rows: Range<usize>,
}

/// Whether `op` takes over the RMS norm that gives its `input`.
pub(super) fn absorbs((graph, bindings): (&Graph, &Bindings), op: &Op, (input, producer): (ValueId, &Op)) -> bool {
    let (
        Op::MatMul { input: own, .. } | Op::GatedMatMul { input: own, .. } | Op::RoutedGate { input: own, .. },
        Op::RmsNorm { scale, .. },
    ) = (op, producer)
    else {
        return false;
    };
    let len: usize = bindings.shape(&graph.value(input).ty).iter().product();
    *own == input && graph.width(*scale) == graph.width(input) && len / graph.width(input) <= FEW_TOKENS
}

/// The leading axes of a product of views.
pub(super) fn batch_axes(left: &View, right: &View) -> Option<Walk> {
    let leading = left.shape.len() - 2;
    Walk::new(&left.shape[..leading], &[&left.strides[..leading], &right.strides[..leading]])
}

impl Lowering<'_> {
    pub(super) fn embedding(&mut self, table: ValueId, ids: ValueId, result: ValueId) -> Result<()> {
        let (tokens, columns) = (self.len(ids), self.graph.width(table));
        for share in self.shares(table) {
            let mut kernel = self.kernel(MAP_THREADS);
            rows_of(&mut kernel, tokens, columns, true).add(shaders::MATRIX).add(shaders::EMBEDDING);
            self.read_matrix(&mut kernel, "table", &share)?;
            kernel.read("ids", self.operand(ids)?).write("result", self.operand(result)?);
            kernel.given("first_row", share.rows.start).given("rows", share.rows.len());
            self.dispatches.push(kernel.finish((tokens * columns.div_ceil(16)).div_ceil(MAP_THREADS)));
        }
        Ok(())
    }

    pub(super) fn matmul(
        &mut self,
        input: ValueId,
        projections: &[Projection],
        (residual, activation): (Option<ValueId>, Option<Activation>),
        results: &[ValueId],
    ) -> Result<()> {
        let tokens = self.len(input) / self.graph.width(input);
        let mut all = Vec::new();
        for (projection, &result) in projections.iter().zip(results) {
            all.extend(self.shares(projection.weight).into_iter().map(|share| (share, projection.bias, result)));
        }
        for together in all.chunks(if tokens <= FEW_TOKENS { NAMES.len() } else { 1 }) {
            let shares: Vec<_> = together.iter().map(|(share, ..)| share).collect();
            let (mut kernel, tuning_key) = self.product_kernel(input, &NAMES, &shares)?;
            kernel.activation(activation).read_or_zero("residual", self.optional(residual)?);
            for (name, (share, bias, result)) in NAMES.iter().zip(together) {
                kernel
                    .read_or_zero(&format!("{name}_bias"), self.optional(*bias)?)
                    .write(&format!("{name}_result"), self.operand(*result)?)
                    .given(format_args!("{name}_first_output"), share.rows.start)
                    .given(format_args!("{name}_outputs"), self.graph.width(*result))
                    .add_for(name, shaders::FINISH_PLAIN);
            }
            if tokens > FEW_TOKENS {
                self.tiles(kernel.add(shaders::TILE_PLAIN), 1, tokens, shares[0].rows.len().div_ceil(TILE));
                continue;
            }
            let names = &NAMES[..shares.len()];
            names.iter().for_each(|name| _ = kernel.add_for(name, shaders::MATVEC_PLAIN));
            let attempts: Vec<_> = names.iter().map(|name| format!("{name}_project(&left)")).collect();
            kernel.add(format!("fn run(group: u32) {{ var left = group; _ = {}; }}", attempts.join(" || ")));
            let groups = shares.iter().map(|share| share.rows.len().div_ceil(4) * tokens).sum();
            self.dispatches.push(Dispatch { tuning_key, ..kernel.finish(groups) });
        }
        Ok(())
    }

    pub(super) fn gated(
        &mut self,
        input: ValueId,
        [gate, up]: [Projection; 2],
        activation: Activation,
        result: ValueId,
    ) -> Result<()> {
        let tokens = self.len(input) / self.graph.width(input);
        for [gate_share, up_share] in self.common_shares(gate.weight, up.weight) {
            let rows = gate_share.rows.clone();
            let (mut kernel, tuning_key) = self.product_kernel(input, &["gate", "up"], &[&gate_share, &up_share])?;
            kernel
                .read_or_zero("gate_bias", self.optional(gate.bias)?)
                .read_or_zero("up_bias", self.optional(up.bias)?);
            kernel.write("result", self.operand(result)?).activation(Some(activation)).add(shaders::FINISH_GATED);
            kernel.given("first_output", rows.start).given("outputs", self.graph.width(result));
            if tokens > FEW_TOKENS {
                self.tiles(kernel.add(shaders::TILE_GATED), 1, tokens, rows.len().div_ceil(TILE / 2));
            } else {
                let dispatch = kernel.add(shaders::MATVEC_GATED).finish(rows.len().div_ceil(4) * tokens);
                self.dispatches.push(Dispatch { tuning_key, ..dispatch });
            }
        }
        Ok(())
    }

    pub(super) fn batched(&mut self, left: &View, right: &View, result: ValueId) -> Result<()> {
        let (mut kernel, rank) = (self.kernel(TILE_THREADS), left.shape.len());
        let (tokens, columns, outputs) = (left.shape[rank - 2], left.shape[rank - 1], right.shape[rank - 1]);
        let walk = batch_axes(left, right).ok_or_else(|| error!(Internal, "too many axes"))?;
        walk.add_to(&mut kernel, [("left", left.offset), ("right", right.offset)]);
        for (name, view, [along, across]) in [("left", left, [2, 1]), ("right", right, [1, 2])] {
            kernel
                .read(name, self.operand(view.input)?)
                .given(format_args!("{name}_step"), view.strides[rank - along] as usize)
                .given(format_args!("{name}_column_step"), view.strides[rank - across] as usize);
        }
        rows_of(&mut kernel, tokens, columns, false).given("outputs", outputs).write("result", self.operand(result)?);
        let batches = self.len(result) / (tokens * outputs);
        self.tiles(kernel.add(shaders::TILE_BATCHED), batches, tokens, outputs.div_ceil(TILE));
        Ok(())
    }

    pub(super) fn conv(&mut self, op: &Conv, result: ValueId) -> Result<()> {
        let (mut kernel, outputs, channels) =
            (self.kernel(TILE_THREADS), self.graph.width(result), self.graph.width(op.input));
        let (tokens, depth, rows) = (self.len(result) / outputs, channels / op.groups, outputs / op.groups);
        // Innermost first. Fewer axes than two share the kernel of two.
        let mut axes: Vec<_> =
            op.windows.iter().copied().zip(self.plan.shape(op.input)[1..].iter().copied()).rev().collect();
        axes.resize(axes.len().max(2), (Window { size: 1, stride: 1, dilation: 1, padding: 0, places: 1 }, 1));
        let numbers: Vec<_> =
            axes.iter().map(|&(w, length)| [w.size, w.stride, w.dilation, w.padding, w.places, length]).collect();
        for (index, name) in ["taps", "strides", "dilations", "paddings", "places", "lengths"].into_iter().enumerate() {
            kernel.list(name, numbers.iter().map(|numbers| numbers[index] as isize));
        }
        rows_of(&mut kernel, tokens, self.graph.width(op.weight), false);
        kernel.integer("AXES", axes.len()).constant("WHOLE_TAPS", depth.is_multiple_of(16));
        kernel.given("channels", channels).given("depth", depth).given("rows", rows).given("outputs", outputs);
        kernel.read("input", self.operand(op.input)?).write("result", self.operand(result)?);
        kernel.read("filters", self.operand(op.weight)?).add_for("filters", shaders::ACCESS_ROWS);
        kernel
            .read_or_zero("bias", self.optional(op.epilogue.bias)?)
            .read_or_zero("residual", self.optional(op.epilogue.residual)?);
        self.tiles(
            kernel.activation(op.epilogue.activation).add(shaders::TILE_CONV),
            op.groups,
            tokens,
            rows.div_ceil(TILE),
        );
        Ok(())
    }

    fn tiles(&mut self, kernel: &mut Kernel, batches: usize, tokens: usize, row_tiles: usize) {
        kernel.given("row_tiles", row_tiles).add(shaders::TILE).add(shaders::TILE_GRID);
        let dispatch = kernel.finish(batches * row_tiles * tokens.div_ceil(TILE));
        self.dispatches.push(Dispatch { is_heavy: true, ..dispatch });
    }

    /// A kernel that reads `input` and the matrices, with its tuning key if it has few tokens.
    fn product_kernel(&self, input: ValueId, names: &[&str], shares: &[&Share]) -> Result<(Kernel, Option<String>)> {
        let is_few = self.len(input) / self.graph.width(input) <= FEW_TOKENS;
        let (key, threads) = self.threads_for(shares, self.graph.width(input));
        Ok((self.product_kernel_with(is_few.then_some(threads), input, names, shares)?, key.filter(|_| is_few)))
    }

    /// The same for `matvec.wgsl` with these `threads`, or else for tiles.
    pub(super) fn product_kernel_with(
        &self,
        threads: Option<usize>,
        input: ValueId,
        names: &[&str],
        shares: &[&Share],
    ) -> Result<Kernel> {
        let (tokens, columns) = (self.len(input) / self.graph.width(input), self.graph.width(shares[0].matrix));
        let mut kernel = self.kernel(threads.unwrap_or(TILE_THREADS));
        rows_of(&mut kernel, tokens, columns, true).add(shaders::MATRIX);
        for (name, share) in names.iter().zip(shares) {
            self.read_matrix(&mut kernel, name, share)?;
            kernel.given(format_args!("{name}_first_row"), share.rows.start - share.bank_rows.start);
            kernel.given(format_args!("{name}_rows"), share.rows.len());
        }
        let (input, norm, epsilon) = match self.absorbed(input) {
            Some(&Op::RmsNorm { input, scale, epsilon }) => (input, Some(scale), epsilon),
            _ => (input, None, 0.0),
        };
        kernel.read("input", self.operand(input)?).add_for("input", shaders::ACCESS_ROWS);
        if threads.is_none() {
            return Ok(kernel);
        }
        kernel.read_or_zero("norm", self.optional(norm)?).add_for("norm", shaders::ACCESS_ROWS);
        kernel.constant("NORMS", norm.is_some()).float("epsilon", epsilon).reductions().add(shaders::MATVEC);
        names.iter().take(shares.len()).for_each(|name| _ = kernel.add_for(name, shaders::MATVEC_ROWS));
        Ok(kernel)
    }

    /// The tuning key, if there is a choice, and the threads.
    fn threads_for(&self, shares: &[&Share], columns: usize) -> (Option<String>, usize) {
        let packings: Vec<_> =
            shares.iter().filter_map(|share| Some((self.packing(share.matrix)?.1, share.rows.len()))).collect();
        let pieces = self.pieces(shares);
        let describe = |(packing, rows): &(&Packing, usize)| format!("{}[{rows}, {columns}]", packing.dtype());
        let key = Some(packings.iter().map(describe).collect::<Vec<_>>().join(" "))
            .filter(|_| self.blueprint.specializes && !packings.is_empty() && pieces >= THREAD_CHOICES[1]);
        let tuned =
            key.as_ref().and_then(|key| self.shape.tuning.get(key)).filter(|threads| THREAD_CHOICES.contains(threads));
        let threads = tuned.copied().unwrap_or(untuned_threads(pieces));
        (key, threads)
    }

    /// The fewest that a row of any of these has.
    pub(super) fn pieces(&self, shares: &[&Share]) -> usize {
        let packed = shares.iter().filter_map(|share| Some(self.packing(share.matrix)?.1.pieces()));
        packed.min().unwrap_or(self.graph.width(shares[0].matrix).div_ceil(16))
    }

    /// The place and form of a matrix that is a weight.
    fn packing(&self, matrix: ValueId) -> Option<(usize, &Packing)> {
        self.blueprint.catalog.matrix(matrix).map(|place| (place, &self.blueprint.catalog.packings[place]))
    }

    /// One for each bank.
    pub(super) fn shares(&self, matrix: ValueId) -> Vec<Share> {
        let share = |(bank, rows): (usize, Range<usize>)| Share { matrix, bank, bank_rows: rows.clone(), rows };
        match self.packing(matrix) {
            Some((_, packing)) => packing.banks().enumerate().map(share).collect(),
            None => vec![share((0, 0..self.plan.shape(matrix)[0]))],
        }
    }

    /// Shares of both with the same rows. The two may differ in type, and so in where their banks end.
    pub(super) fn common_shares(&self, gate: ValueId, up: ValueId) -> Vec<[Share; 2]> {
        let (mut pairs, ups) = (Vec::new(), self.shares(up));
        for gate in self.shares(gate) {
            for up in &ups {
                let rows = gate.rows.start.max(up.rows.start)..gate.rows.end.min(up.rows.end);
                let common = |share: &Share| Share { rows: rows.clone(), ..share.clone() };
                pairs.extend((!rows.is_empty()).then(|| [&gate, up].map(common)));
            }
        }
        pairs
    }

    pub(super) fn read_matrix(&self, kernel: &mut Kernel, name: &str, share: &Share) -> Result<()> {
        match self.packing(share.matrix) {
            Some((place, packing)) => {
                packing.read_with(kernel, name, Slot::Weight(place, share.bank), share.bank_rows.len())
            }
            None => read_floats(kernel, name, self.operand(share.matrix)?),
        }
        Ok(())
    }
}

/// So many that each has about two of the `pieces` that a workgroup reads of a row.
pub(super) fn untuned_threads(pieces: usize) -> usize {
    (pieces / 2).next_power_of_two().clamp(THREAD_CHOICES[0], 128)
}

/// Tells `kernel` the shape of its left side, whose width may be one of a model's sizes.
pub(super) fn rows_of(kernel: &mut Kernel, tokens: usize, columns: usize, is_models: bool) -> &mut Kernel {
    kernel.given("tokens", tokens).constant("WHOLE_RUNS", columns.is_multiple_of(16));
    if is_models { kernel.size("columns", columns) } else { kernel.given("columns", columns) }
}
