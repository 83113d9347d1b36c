//! A program's weights, packed for its kernels.

use std::ops::Range;

use hotshoe_graph::{Graph, Source, ValueId};
use hotshoe_kernels::matmul::{Layout, Matrix, PANEL_ROWS};
use hotshoe_runtime::{Encoding, Progress, Weight, Weights};
use hotshoe_tensor::Result;

use crate::{memory::Region, pool::Team};

/// Every weight and constant of a graph. The matrices lie in one region, in the order in which a step reads them.
pub(crate) struct Parameters {
    region: Region,
    /// By value.
    slots: Vec<Slot>,
}

#[derive(Clone)]
enum Slot {
    NoParameter,
    Vector(Vec<f32>),
    Matrix { layout: Layout, rows: usize, columns: usize, bytes: Range<usize> },
}

impl Parameters {
    pub fn pack(graph: &Graph, weights: &Weights, team: Team, progress: Progress) -> Result<Self> {
        let (mut slots, mut end) = (vec![Slot::NoParameter; graph.values().len()], 0usize);
        for (id, value) in graph.values() {
            if let Source::Constant(tensor) = &value.source {
                slots[id.index()] = Slot::Vector(tensor.to_f32_vec()?);
            }
        }
        for (id, weight) in weights.iter() {
            if let &[rows, columns] = weight.shape() {
                let layout = match weight.encoding() {
                    Encoding::Plain(dtype) => Layout::of(dtype)?,
                    Encoding::Int8Rows => Layout::INT8_ROWS,
                };
                let start = end.next_multiple_of(64);
                end = start + rows.div_ceil(PANEL_ROWS) * layout.panel_bytes(columns);
                slots[id.index()] = Slot::Matrix { layout, rows, columns, bytes: start..end };
            }
        }

        let mut region = Region::new(end, "the weights")?;
        weights.for_each(progress, |id, weight| match &mut slots[id.index()] {
            Slot::Matrix { layout, bytes, .. } => pack_matrix(weight, *layout, team, &mut region[bytes.clone()]),
            slot => weight.to_f32().map(|values| *slot = Slot::Vector(values)),
        })?;
        Ok(Self { region, slots })
    }

    /// A value that the graph's verifier knows to be a weight or constant of rank 1.
    pub fn vector(&self, id: ValueId) -> &[f32] {
        let Slot::Vector(values) = &self.slots[id.index()] else { unreachable!("{id:?} is no stored vector") };
        values
    }

    /// A value that the graph's verifier knows to be a weight of rank 2, and its rows before padding.
    pub fn matrix(&self, id: ValueId) -> (Matrix<'_>, usize) {
        let Slot::Matrix { layout, rows, columns, bytes } = &self.slots[id.index()] else {
            unreachable!("{id:?} is no stored matrix")
        };
        (Matrix { layout: *layout, columns: *columns, bytes: &self.region[bytes.clone()] }, *rows)
    }
}

/// Converts and packs one panel at a time, so that no second copy of the matrix exists.
fn pack_matrix(weight: &Weight, layout: Layout, team: Team, out: &mut [u8]) -> Result<()> {
    let (rows, columns) = (weight.shape()[0], weight.shape()[1]);
    let panel_bytes = layout.panel_bytes(columns);
    team.try_run_chunks(out, panel_bytes, |first, panels| {
        (first..).zip(panels.chunks_exact_mut(panel_bytes)).try_for_each(|(index, panel)| {
            layout.pack(&weight.rows(index * PANEL_ROWS..rows.min((index + 1) * PANEL_ROWS))?, columns, panel)
        })
    })
}
