//! The ops that carry a state from token to token.

use hotshoe_graph::{CausalConv, DeltaRule, RecurrentId, RecurrentLayer, StateRun, ValueId};
use hotshoe_tensor::{Result, bail};

use super::{Lowering, MAP_THREADS, SOFTWARE_ROUNDS, products::FEW_TOKENS};
use crate::{
    kernel::{Dispatch, Kernel, Slot},
    shaders,
};

/// The columns of a head's matrix that a workgroup holds.
const COLUMNS: usize = 32;
/// The threads among which a column is shared out.
const SHARES: usize = 4;

impl Lowering<'_> {
    pub(super) fn causal_conv(&mut self, op: &CausalConv, result: ValueId) -> Result<()> {
        let (mut kernel, channels) =
            (self.recurrent_kernel(MAP_THREADS, op.input, op.states)?, self.graph.width(result));
        kernel.read("taps", self.operand(op.taps)?).bind("history", Slot::Store(self.place(op.state), 0), "f32");
        kernel.integer("ROWS", self.len(op.taps) / channels - 1).size("channels", channels);
        self.map(kernel.add(shaders::CAUSAL_CONV), self.len(result), result)
    }

    pub(super) fn delta_rule(&mut self, op: &DeltaRule, result: ValueId) -> Result<()> {
        let RecurrentLayer::Matrices { heads, key_dim, value_dim } = self.graph.recurrent_layers()[op.state.index()]
        else {
            bail!(Internal, "the state holds no matrices")
        };
        let (place, tokens) = (self.place(op.state), self.len(op.states) / 2);
        let (layout, rounds) = (self.shape.layouts[place], key_dim.div_ceil(4 * SHARES) + 2);
        let span = if self.blueprint.abilities.is_software { SOFTWARE_ROUNDS / rounds } else { tokens };
        for (bank, (first_head, bank_heads)) in layout.banks().enumerate() {
            self.use_scratch(if span < tokens { 2 * bank_heads * layout.entry_bytes } else { 0 });
            for (ordinal, first) in (0..tokens).step_by(span).enumerate() {
                let (mut kernel, end) =
                    (self.recurrent_kernel(COLUMNS * SHARES, op.input, op.states)?, tokens.min(first + span));
                for (name, id) in [
                    ("steps", op.steps),
                    ("strengths", op.strengths),
                    ("step_biases", op.step_biases),
                    ("rates", op.rates),
                ] {
                    kernel.read(name, self.operand(id)?);
                }
                kernel.bind("matrices", Slot::Store(place, bank), "vec4f").bind("handed", Slot::Scratch, "vec4f");
                kernel.write("result", self.operand(result)?).float("epsilon", DeltaRule::EPSILON);
                kernel.integer("KEY_DIM", key_dim).integer("VALUE_DIM", value_dim).integer("SHARES", SHARES);
                kernel.size("heads", heads).size("key_heads", op.key_heads).constant("IS_TILED", op.is_tiled);
                kernel.given("first_head", first_head).given("bank_heads", bank_heads).given("slots", layout.entries);
                kernel
                    .given("tokens", tokens)
                    .given("first_token", first)
                    .given("end_token", end)
                    .given("span", ordinal);
                kernel.add(shaders::FUNCTIONS).add(shaders::DELTA_RULE);
                let dispatch = kernel.finish((end - first) * bank_heads * value_dim.div_ceil(COLUMNS));
                self.dispatches.push(Dispatch { is_heavy: tokens > FEW_TOKENS, ..dispatch });
            }
        }
        Ok(())
    }

    /// That of a layer among the stores.
    fn place(&self, layer: RecurrentId) -> usize {
        self.graph.kv_layers().len() + layer.index()
    }

    fn recurrent_kernel(&self, threads: usize, input: ValueId, states: ValueId) -> Result<Kernel> {
        let mut kernel = self.kernel(threads);
        kernel.read("input", self.operand(input)?).read("states", self.operand(states)?);
        kernel.constant("CARRIED", format_args!("{}i", StateRun::CARRIED)).add(shaders::STATES);
        Ok(kernel)
    }
}
