//! A step that ends by choosing its tokens, so that its logits need not leave the device.

use hotshoe_tensor::{DType, Result, TensorView, error};

use crate::{Builder, Dim, Graph, Op, Sample};

/// How to choose one token. See [`Sample`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each field is that of `Sample`")]
pub struct Draw {
    pub temperature: f32,
    pub top_p: f32,
    pub min_p: f32,
    pub fraction: f32,
    pub candidates: usize,
    pub top_k: usize,
}

/// The arguments of [`Sample`] as a caller fills them. Reusing one keeps its memory.
#[derive(Clone, Debug, Default)]
pub struct Draws {
    filters: Vec<f32>,
    counts: Vec<i32>,
    changed: Vec<i32>,
    changes: Vec<f32>,
}

impl Graph {
    /// This graph, whose one result is logits, with the arguments of [`Draws`] after its own and the chosen tokens as
    /// its result. Its values keep their ids.
    pub fn with_sampler(&self) -> Result<Self> {
        let mut builder = Builder::default();
        builder.graph = self.clone();
        let (_, logits) =
            builder.graph.outputs.pop().ok_or_else(|| error!(InvalidArgument, "the graph has no logits"))?;
        let (rows, count) = (self.value(logits).ty.shape[0], builder.symbol("changes"));
        let op = Sample {
            logits,
            filters: builder.input("filters", DType::F32, &[rows, Dim::Fixed(4)]),
            counts: builder.input("counts", DType::I32, &[rows, Dim::Fixed(4)]),
            changed: builder.input("changed", DType::I32, &[count]),
            changes: builder.input("changes", DType::F32, &[count, Dim::Fixed(3)]),
        };
        let chosen = builder.push(Op::Sample(op))?;
        builder.finish(&[("chosen", chosen)])
    }
}

impl Draws {
    /// Leaves no rows.
    pub fn clear(&mut self) {
        [&mut self.filters, &mut self.changes].into_iter().for_each(Vec::clear);
        [&mut self.counts, &mut self.changed].into_iter().for_each(Vec::clear);
    }

    /// Adds the next row, with its changes to the logits of some tokens, each of which comes once.
    pub fn push(&mut self, draw: Draw, changes: impl IntoIterator<Item = (u32, [f32; 3])>) {
        let first = self.changed.len();
        for (id, change) in changes {
            self.changed.push(id as i32);
            self.changes.extend(change);
        }
        self.filters.extend([draw.temperature, draw.top_p, draw.min_p, draw.fraction]);
        let counts = [draw.candidates, draw.top_k.min(draw.candidates), first, self.changed.len()];
        self.counts.extend(counts.map(|count| count as i32));
    }

    /// Lends `earlier`, and then these arguments, to `call`.
    pub fn with_inputs<T>(&self, earlier: &[TensorView], call: impl FnOnce(&[TensorView]) -> Result<T>) -> Result<T> {
        let (rows, changes) = ([self.counts.len() / 4, 4], [self.changed.len(), 3]);
        let own = [
            TensorView::new(&self.filters, &rows)?,
            TensorView::new(&self.counts, &rows)?,
            TensorView::new(&self.changed, &changes[..1])?,
            TensorView::new(&self.changes, &changes)?,
        ];
        call(&[earlier, &own].concat())
    }
}
