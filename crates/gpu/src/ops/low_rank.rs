//! Low-rank updates: two dispatches for each slot, which hand float32 rows as wide as the rank to each other.

use hotshoe_graph::{LowRank, Update, ValueId};
use hotshoe_tensor::{DType, Result};

use super::{Lowering, MAP_THREADS, products::rows_of};
use crate::{
    kernel::{Kernel, Operand, Slot},
    shaders,
};

const DOWN_THREADS: usize = 64;
const NARROW: Operand = Operand { slot: Slot::Scratch, dtype: DType::F32, stored: DType::F32 };

impl Lowering<'_> {
    pub(super) fn low_rank(&mut self, op: &LowRank, result: ValueId) -> Result<()> {
        for (place, update) in op.updates.iter().enumerate() {
            self.use_scratch(self.len(op.slots) * self.graph.width(update.up) * size_of::<f32>());
            self.narrow(op, update)?;
            self.widen(op, (update, place == 0), result)?;
        }
        Ok(())
    }

    fn narrow(&mut self, op: &LowRank, update: &Update) -> Result<()> {
        for share in self.shares(update.down) {
            let mut kernel = self.slot_kernel(DOWN_THREADS, op, (update, update.down))?;
            self.read_matrix(&mut kernel, "down", &share)?;
            kernel.given("down_first_row", 0).given("down_rows", share.rows.len());
            kernel.given("first_output", share.rows.start).given("rank", self.graph.width(update.up));
            kernel.read("input", self.operand(op.input)?).add_for("input", shaders::ACCESS_ROWS);
            kernel.read_or_zero("norm", None).add_for("norm", shaders::ACCESS_ROWS);
            kernel.constant("NORMS", false).float("epsilon", 0.0).reductions().add(shaders::MATVEC);
            kernel.add_for("down", shaders::MATVEC_ROWS).float("scale", update.scale).write("narrow", NARROW);
            let groups = share.rows.len().div_ceil(4) * self.len(op.slots);
            self.dispatches.push(kernel.add(shaders::LOW_RANK_DOWN).finish(groups));
        }
        Ok(())
    }

    fn widen(&mut self, op: &LowRank, (update, is_first): (&Update, bool), result: ValueId) -> Result<()> {
        for share in self.shares(update.up) {
            let mut kernel = self.slot_kernel(MAP_THREADS, op, (update, update.up))?;
            self.read_matrix(&mut kernel, "up", &share)?;
            kernel.given("rows", share.rows.len()).given("first_output", share.rows.start);
            kernel.given("outputs", self.graph.width(result)).given("is_first", is_first.into());
            kernel.read("narrow", NARROW).add_for("narrow", shaders::ACCESS_ROWS);
            kernel.read("base", self.operand(op.base)?).write("result", self.operand(result)?);
            let groups = (share.rows.len() * self.len(op.slots)).div_ceil(MAP_THREADS);
            self.dispatches.push(kernel.add(shaders::LOW_RANK_UP).finish(groups));
        }
        Ok(())
    }

    /// A kernel that multiplies the tokens of `update`'s slot by `factor`.
    fn slot_kernel(&self, threads: usize, op: &LowRank, (update, factor): (&Update, ValueId)) -> Result<Kernel> {
        let mut kernel = self.kernel(threads);
        rows_of(&mut kernel, self.len(op.slots), self.graph.width(factor), true).add(shaders::MATRIX);
        kernel.read("slots", self.operand(op.slots)?).given("slot", update.slot as usize);
        Ok(kernel)
    }
}
