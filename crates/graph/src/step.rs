//! The calling convention that every language model's graph shares.
//!
//! One call is a step: any number of tokens from any number of sequences, laid end to end. Its one result is
//! `logits`, float32 `[logit_rows, vocabulary]`.

use std::ops::Range;

use hotshoe_tensor::{DType, Result, TensorView};

use crate::{Builder, ValueId};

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
    /// Declares the arguments, which must be the graph's only ones.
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
}

/// A step's arguments as a caller fills them. Reusing one keeps its memory.
#[derive(Clone, Debug, Default)]
pub struct Step {
    tokens: Vec<i32>,
    positions: Vec<i32>,
    page_starts: Vec<i32>,
    page_table: Vec<i32>,
    logit_rows: Vec<i32>,
}

impl Step {
    /// Empties the step.
    pub fn clear(&mut self) {
        let Self { tokens, positions, page_starts, page_table, logit_rows } = self;
        [tokens, positions, page_starts, page_table, logit_rows].into_iter().for_each(Vec::clear);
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

    /// How many rows of logits the step asks for.
    pub fn logit_rows(&self) -> usize {
        self.logit_rows.len()
    }

    /// Lends the arguments, in the order of [`StepValues`], to `call`.
    pub fn with_inputs<T>(&self, call: impl FnOnce(&[TensorView]) -> Result<T>) -> Result<T> {
        let columns = [&self.tokens, &self.positions, &self.page_starts, &self.page_table, &self.logit_rows];
        let shapes = columns.map(|column| [column.len()]);
        let view = |index: usize| TensorView::new(columns[index], &shapes[index]);
        call(&[view(0)?, view(1)?, view(2)?, view(3)?, view(4)?])
    }
}
