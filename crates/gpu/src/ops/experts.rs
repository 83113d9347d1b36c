//! Mixtures of experts. A *choice* is one expert of one token. The host never learns them, so each bank of a stacked
//! matrix has a dispatch for all choices, whose workgroups leave at once if their rows lie in another.

use std::ops::Range;

use hotshoe_graph::{Experts, Gating, Projection, Route, ValueId};
use hotshoe_tensor::Result;

use super::{
    Lowering, MAP_THREADS, SOFTWARE_ROUNDS,
    products::{FEW_TOKENS, Share, TILE, untuned_threads},
};
use crate::{
    kernel::{Dispatch, Kernel, Slot},
    shaders,
};

/// Routing and grouping keep two words of shared memory for each.
pub(super) const MOST_EXPERTS: usize = 2048;
/// Up to this many choices for an expert on average, each reads the weights for itself.
const FEW_CHOICES: usize = 2;
const SORT_THREADS: usize = 256;

/// Some tokens' choices, grouped by expert in the scratch memory. `shaders/experts/groups.wgsl` has the layout.
struct Groups {
    choices: Range<usize>,
    /// The most that these choices can fill.
    tiles: usize,
}

impl Groups {
    fn new(choices: Range<usize>, experts: usize) -> Self {
        Self { tiles: (choices.len() + (TILE - 1) * experts.min(choices.len())) / TILE, choices }
    }

    fn words(&self) -> usize {
        3 * self.tiles + self.choices.len()
    }

    fn add_to<'a>(&self, kernel: &'a mut Kernel) -> &'a mut Kernel {
        kernel.bind("scratch", Slot::Scratch, "u32").add(shaders::EXPERTS_GROUPS).given("tiles", self.tiles);
        kernel.given("first_choice", self.choices.start).given("choices", self.choices.len())
    }
}

impl Lowering<'_> {
    pub(super) fn route(&mut self, op: &Route, [chosen, weights]: [ValueId; 2]) -> Result<()> {
        let count = self.graph.width(op.logits);
        let mut kernel = self.kernel(count.next_power_of_two().clamp(32, SORT_THREADS));
        kernel.read("logits", self.operand(op.logits)?).read_or_zero("scales", self.optional(op.scales)?);
        kernel.write("chosen", self.operand(chosen)?).write("weights", self.operand(weights)?);
        kernel.integer("EXPERTS", count).constant("HAS_SCALES", op.scales.is_some()).size("top", op.top);
        kernel.size("counted", if op.normalizes { op.top } else { count });
        kernel.reductions().add(shaders::FUNCTIONS).add(shaders::EXPERTS_ROUTE);
        self.dispatches.push(kernel.finish(self.len(chosen) / op.top));
        Ok(())
    }

    pub(super) fn routed_gate(
        &mut self,
        (input, experts): (ValueId, &Experts),
        [gate, up]: [Projection; 2],
        gating: Gating,
        result: ValueId,
    ) -> Result<()> {
        let (choices, outputs) = (self.len(experts.chosen), self.len(result) / self.len(experts.chosen));
        for groups in self.slabs(experts, 0) {
            groups.iter().try_for_each(|groups| self.group(experts, groups, 0))?;
            for [gate_share, up_share] in self.common_shares(gate.weight, up.weight) {
                let shares = [&gate_share, &up_share];
                let threads = groups.is_none().then(|| untuned_threads(self.pieces(&shares)));
                let mut kernel = self.product_kernel_with(threads, input, &["gate", "up"], &shares)?;
                self.stack(&mut kernel, experts, &gate_share, outputs).write("result", self.operand(result)?);
                kernel.read_or_zero("gate_bias", self.optional(gate.bias)?);
                kernel.read_or_zero("up_bias", self.optional(up.bias)?);
                join(&mut kernel, gating).add(shaders::EXPERTS_FINISH_GATED);
                if let Some(groups) = &groups {
                    self.grouped_tiles(kernel.add(shaders::EXPERTS_TILE_GATED), groups, outputs, TILE / 2);
                } else {
                    kernel.read("chosen", self.operand(experts.chosen)?).add(shaders::EXPERTS_MATVEC_GATED);
                    self.ungrouped(&mut kernel, experts, choices * outputs.div_ceil(4));
                }
            }
        }
        Ok(())
    }

    pub(super) fn routed_matmul(
        &mut self,
        (input, experts): (ValueId, &Experts),
        projection: &Projection,
        (weights, residual): (ValueId, Option<ValueId>),
        result: ValueId,
    ) -> Result<()> {
        let (top, outputs, shares) =
            (self.graph.width(weights), self.graph.width(result), self.shares(projection.weight));
        let finishing = |this: &Self, kernel: &mut Kernel| -> Result<()> {
            kernel.read("chosen", this.operand(experts.chosen)?).read("weights", this.operand(weights)?);
            kernel
                .constant("HAS_BIAS", projection.bias.is_some())
                .read_or_zero("bias", this.optional(projection.bias)?);
            kernel.read_or_zero("residual", this.optional(residual)?).write("result", this.operand(result)?);
            kernel.add(shaders::EXPERTS_FINISH_SUM);
            Ok(())
        };
        for groups in self.slabs(experts, outputs) {
            groups.iter().try_for_each(|groups| self.group(experts, groups, outputs))?;
            for (place, share) in shares.iter().enumerate() {
                let threads = groups.is_none().then(|| untuned_threads(top * self.pieces(&[share])));
                let mut kernel = self.product_kernel_with(threads, input, &["down"], &[share])?;
                self.stack(&mut kernel, experts, share, outputs);
                if let Some(groups) = &groups {
                    self.grouped_tiles(kernel.add(shaders::EXPERTS_TILE_PLAIN), groups, outputs, TILE);
                    continue;
                }
                finishing(self, &mut kernel)?;
                kernel.given("is_first", (place == 0).into()).given("is_last", (place + 1 == shares.len()).into());
                kernel.bind("earlier", Slot::Scratch, "f32").add(shaders::EXPERTS_MATVEC_SUM);
                self.ungrouped(&mut kernel, experts, self.len(result) / outputs * outputs.div_ceil(4));
                self.use_scratch(if place > 0 { 4 * self.len(result) } else { 0 });
            }
            if let Some(groups) = &groups {
                let mut kernel = self.kernel(MAP_THREADS);
                finishing(self, groups.add_to(&mut kernel).size("top", top).size("outputs", outputs))?;
                let count = groups.choices.len() / top * outputs;
                self.dispatches.push(kernel.add(shaders::EXPERTS_COMBINE).finish(count.div_ceil(MAP_THREADS)));
            }
        }
        Ok(())
    }

    /// The runs of tokens whose choices fit the scratch memory with `floats` for each, or just `None` if they are too
    /// few to group.
    fn slabs(&self, experts: &Experts, floats: usize) -> Vec<Option<Groups>> {
        let (choices, top, abilities) =
            (self.len(experts.chosen), self.graph.width(experts.chosen), self.blueprint.abilities);
        if choices <= (FEW_TOKENS * top).max(FEW_CHOICES * experts.count) {
            return vec![None];
        }
        let rounds = if abilities.is_software { SOFTWARE_ROUNDS } else { usize::MAX };
        // At worst each choice has a tile.
        let step = (abilities.binding_bytes / 4 / (floats + 4)).min(rounds.saturating_mul(TILE)).max(top) / top * top;
        (0..choices)
            .step_by(step)
            .map(|first| Some(Groups::new(first..choices.min(first + step), experts.count)))
            .collect()
    }

    /// Fills `groups`, and leaves room after them for `floats` of each choice.
    fn group(&mut self, experts: &Experts, groups: &Groups, floats: usize) -> Result<()> {
        let mut kernel = self.kernel(SORT_THREADS);
        groups.add_to(&mut kernel).read("chosen", self.operand(experts.chosen)?).integer("EXPERTS", experts.count);
        self.dispatches.push(kernel.add(shaders::EXPERTS_SORT).finish(1));
        self.use_scratch(4 * (groups.words() + groups.choices.len() * floats));
        Ok(())
    }

    /// Tells `kernel` which of the stacked rows it has, and how many of them make an expert.
    fn stack<'a>(&self, kernel: &'a mut Kernel, experts: &Experts, share: &Share, outputs: usize) -> &'a mut Kernel {
        kernel.size("top", self.graph.width(experts.chosen)).size("outputs", outputs).add(shaders::EXPERTS_STACK);
        kernel.given("first_stacked", share.rows.start).given("stacked_rows", share.rows.len())
    }

    fn ungrouped(&mut self, kernel: &mut Kernel, experts: &Experts, workgroups: usize) {
        let is_heavy = self.len(experts.chosen) > FEW_TOKENS * self.graph.width(experts.chosen);
        self.dispatches.push(Dispatch { is_heavy, ..kernel.finish(workgroups) });
    }

    fn grouped_tiles(&mut self, kernel: &mut Kernel, groups: &Groups, outputs: usize, tile_rows: usize) {
        groups.add_to(kernel).integer("TILE_ROWS", tile_rows).add(shaders::TILE).add(shaders::EXPERTS_TILE_GRID);
        self.dispatches.push(Dispatch { is_heavy: true, ..kernel.finish(groups.tiles * outputs.div_ceil(tile_rows)) });
    }
}

/// Gives `joined(gate, up)`.
fn join(kernel: &mut Kernel, gating: Gating) -> &mut Kernel {
    match gating {
        Gating::Plain(activation) => kernel
            .activation(Some(activation))
            .add("fn joined(gate: f32, up: f32) -> f32 { return activate(gate) * up; }"),
        Gating::Clamped { slope, limit } => {
            kernel.float("slope", slope).float("limit", limit).add(shaders::FUNCTIONS).add(shaders::EXPERTS_CLAMPED)
        }
    }
}
