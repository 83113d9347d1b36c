//! The calling convention that every language model's graph shares.
//!
//! One call is a step: any number of tokens from any number of sequences, laid end to end. Its one result is
//! `logits`, float32 `[logit_rows, vocabulary]`.

use std::ops::Range;

use hotshoe_tensor::{DType, Result, TensorView};

use crate::{Builder, Dim, Graph, Op, Pool, Source, ValueId};

/// An argument that only some models take. Those that one does take follow the others, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// int32 `[pages]`: like `page_table`, for [`Pool::Window`]. A page that no token sees may be -1.
    WindowTable,
    /// int32 `[tokens, 2]`: see [`StateRun`](crate::StateRun).
    States,
    /// int32 `[tokens]`: 1 where a token's sequence is long enough for the model's other rope, and else 0.
    IsLong,
    /// int32 `[tokens]`: where the pages of each token's source, which an encoder has stored, start in `page_table`.
    SourceStarts,
    /// int32 `[tokens]`: the last position of that source.
    SourceLasts,
}

impl Extra {
    /// In the order of the arguments.
    pub const ALL: [Self; 5] = [Self::WindowTable, Self::States, Self::IsLong, Self::SourceStarts, Self::SourceLasts];

    /// The argument's name.
    pub fn name(self) -> &'static str {
        ["window_table", "states", "is_long", "source_starts", "source_lasts"][self as usize]
    }
}

/// A step's arguments as a model sees them while it builds its graph.
#[derive(Clone, Copy, Debug)]
pub struct StepValues {
    /// int32 `[tokens]`: the token ids.
    pub tokens: ValueId,
    /// int32 `[tokens]`: each token's position in its sequence.
    pub positions: ValueId,
    /// int32 `[tokens]`: where each token's sequence starts in `page_table`.
    pub page_starts: ValueId,
    /// int32 `[pages]`: the KV pages of each sequence in turn.
    pub page_table: ValueId,
    /// int32 `[logit_rows]`: the tokens whose logits are wanted.
    pub logit_rows: ValueId,
}

impl StepValues {
    /// Declares the arguments that all models take. The graph may have no others but [extras](Self::extra).
    pub fn declare(builder: &mut Builder) -> Self {
        let [tokens, pages, rows] = ["tokens", "pages", "logit_rows"].map(|name| builder.symbol(name));
        let mut input = |name, length| builder.input(name, DType::I32, &[length]);
        Self {
            tokens: input("tokens", tokens),
            positions: input("positions", tokens),
            page_starts: input("page_starts", tokens),
            page_table: input("page_table", pages),
            logit_rows: input("logit_rows", rows),
        }
    }

    /// One of the other arguments, which is declared when it is first asked for.
    pub fn extra(&self, builder: &mut Builder, extra: Extra) -> ValueId {
        let find = |builder: &Builder, extra: Extra| {
            builder.graph.inputs().find(|input| input.0 == extra.name()).map(|input| input.1)
        };
        if let Some(id) = find(builder, extra) {
            return id;
        }
        let [tokens, pages] = [self.tokens, self.page_table].map(|id| builder.graph.value(id).ty.shape[0]);
        let shape: &[Dim] = match extra {
            Extra::WindowTable => &[pages],
            Extra::States => &[tokens, Dim::Fixed(2)],
            _ => &[tokens],
        };
        let id = builder.input(extra.name(), DType::I32, shape);
        let in_order = Vec::from_iter(Extra::ALL.into_iter().filter_map(|extra| find(builder, extra)));
        for (place, id) in (builder.graph.inputs.len() - in_order.len()..).zip(in_order) {
            builder.graph.inputs[place] = id;
            if let Source::Input { ordinal, .. } = &mut builder.graph.values[id.0].source {
                *ordinal = place;
            }
        }
        id
    }
}

/// A step's arguments as a caller fills them. Reusing one keeps its memory.
#[derive(Clone, Debug, Default)]
pub struct Step {
    tokens: Vec<i32>,
    positions: Vec<i32>,
    page_starts: Vec<i32>,
    page_table: Vec<i32>,
    logit_rows: Vec<i32>,
    /// By [`Extra`]. Those that the model does not take stay empty.
    extras: [Vec<i32>; Extra::ALL.len()],
}

impl Step {
    /// Empties the step.
    pub fn clear(&mut self) {
        let Self { tokens, positions, page_starts, page_table, logit_rows, extras } = self;
        [tokens, positions, page_starts, page_table, logit_rows].into_iter().chain(extras).for_each(Vec::clear);
    }

    /// Adds the next `tokens` of a sequence, the first of them at `position`.
    ///
    /// `pages` are the sequence's pages from its start through these tokens. `logits` counts within `tokens`.
    pub fn push_sequence(&mut self, tokens: &[u32], position: usize, pages: &[u32], logits: Range<usize>) {
        let (first_row, page_start) = (self.tokens.len(), self.page_table.len());
        self.tokens.extend(tokens.iter().map(|&token| token as i32));
        self.positions.extend((position..position + tokens.len()).map(|position| position as i32));
        self.page_starts.resize(self.tokens.len(), page_start as i32);
        self.page_table.extend(pages.iter().map(|&page| page as i32));
        self.logit_rows.extend(logits.map(|row| (first_row + row) as i32));
    }

    /// Adds the latest sequence's part of an argument that the model takes.
    pub fn push_extra(&mut self, extra: Extra, values: impl IntoIterator<Item = i32>) {
        self.extras[extra as usize].extend(values);
    }

    /// Gives the latest sequence a source of this `length`. Neighbours with the same source share its entries in the
    /// table, which tells a back end that it need read those pages only once.
    pub fn push_source(&mut self, pages: &[u32], length: usize) {
        let (pages, [.., starts, lasts]) = (pages.iter().map(|&page| page as i32), &mut self.extras);
        let is_same =
            |&start: &i32| self.page_table[start as usize..].iter().copied().take(pages.len()).eq(pages.clone());
        let start = starts.last().copied().filter(is_same).unwrap_or_else(|| {
            self.page_table.extend(pages.clone());
            (self.page_table.len() - pages.len()) as i32
        });
        starts.resize(self.tokens.len(), start);
        lasts.resize(self.tokens.len(), length as i32 - 1);
    }

    /// How many rows of logits the step asks for.
    pub fn logit_rows(&self) -> usize {
        self.logit_rows.len()
    }

    /// Lends the arguments, in the order of [`StepValues`], to `call`.
    pub fn with_inputs<T>(&self, call: impl FnOnce(&[TensorView]) -> Result<T>) -> Result<T> {
        let columns = [&self.tokens, &self.positions, &self.page_starts, &self.page_table, &self.logit_rows];
        let extras = Extra::ALL.into_iter().zip(&self.extras).filter(|(_, column)| !column.is_empty());
        let all = columns.map(|column| (column, 1)).into_iter();
        let all = all.chain(extras.map(|(extra, column)| (column, if extra == Extra::States { 2 } else { 1 })));
        let shaped = Vec::from_iter(all.map(|(column, rank)| (column, rank, [column.len() / rank, rank])));
        let views = shaped.iter().map(|(column, rank, shape)| TensorView::new(column, &shape[..*rank]));
        call(&views.collect::<Result<Vec<_>>>()?)
    }
}

impl Graph {
    /// The other arguments that this graph of a step takes.
    pub fn extras(&self) -> Vec<Extra> {
        Extra::ALL.into_iter().filter(|extra| self.inputs().any(|(name, _)| name == extra.name())).collect()
    }

    /// The most positions that a token sees in any layer of [`Pool::Window`], if there is one.
    pub fn window(&self) -> Option<usize> {
        let window = |op: &Op| match op {
            Op::PagedAttention(op) if self.kv_layers[op.state.0].pool == Pool::Window => op.window.or(Some(usize::MAX)),
            _ => None,
        };
        self.nodes.iter().filter_map(|node| window(&node.op)).max()
    }
}
