//! The calling convention that every encoder's graph shares.
//!
//! One call is any number of whole sequences, laid end to end with no padding. Its one result is `hidden`, float32
//! `[rows, width]`. The encoder of an encoder-decoder also stores what the decoder will attend to, in KV pages.

use std::ops::Range;

use hotshoe_tensor::{DType, Result, TensorView};

use crate::{Builder, Dim, ValueId};

/// The arguments as a model sees them while it builds its graph.
#[derive(Clone, Copy, Debug)]
pub struct PackedValues {
    /// int32 `[tokens]`: the token ids. A model that hears has float32 `[1, frames, bands]` here, called `features`.
    pub tokens: ValueId,
    /// int32 `[tokens]`: each token's position.
    pub positions: ValueId,
    /// int32 `[tokens]`: which text of a pair each token is from.
    pub types: ValueId,
    /// int32 `[tokens, 2]`: where each token's sequence starts and ends.
    pub spans: ValueId,
    /// int32 `[rows]`: the tokens whose states are wanted.
    pub rows: ValueId,
}

impl PackedValues {
    /// Declares the arguments of a model that reads.
    pub fn declare(builder: &mut Builder) -> Self {
        let length = builder.symbol("tokens");
        let tokens = builder.input("tokens", DType::I32, &[length]);
        Self::declare_rest(builder, tokens, length)
    }

    /// Declares those of a model that makes one sequence of this many `positions` from a spectrogram.
    pub fn declare_audio(builder: &mut Builder, [frames, bands]: [usize; 2], positions: usize) -> Self {
        let features = builder.input("features", DType::F32, &[1, frames, bands].map(Dim::Fixed));
        Self::declare_rest(builder, features, Dim::Fixed(positions))
    }

    /// Declares `page_starts` and `page_table` after the others, as a step has them.
    pub fn declare_pages(&self, builder: &mut Builder) -> [ValueId; 2] {
        let lengths = [builder.graph.value(self.positions).ty.shape[0], builder.symbol("pages")];
        [("page_starts", lengths[0]), ("page_table", lengths[1])]
            .map(|(name, length)| builder.input(name, DType::I32, &[length]))
    }

    fn declare_rest(builder: &mut Builder, tokens: ValueId, length: Dim) -> Self {
        let rows = builder.symbol("rows");
        let mut input = |name, shape: &[Dim]| builder.input(name, DType::I32, shape);
        Self {
            tokens,
            positions: input("positions", &[length]),
            types: input("types", &[length]),
            spans: input("spans", &[length, Dim::Fixed(2)]),
            rows: input("rows", &[rows]),
        }
    }
}

/// The arguments as a caller fills them.
#[derive(Clone, Debug, Default)]
pub struct Packed {
    tokens: Vec<i32>,
    positions: Vec<i32>,
    types: Vec<i32>,
    spans: Vec<i32>,
    rows: Vec<i32>,
    page_starts: Vec<i32>,
    page_table: Vec<i32>,
}

impl Packed {
    /// Adds a sequence. Without `positions` they count from 0, and missing `types` are 0. `rows` count within `tokens`.
    pub fn push_sequence(&mut self, tokens: &[u32], positions: Option<&[u32]>, types: &[u32], rows: Range<usize>) {
        let (start, end) = (self.tokens.len(), self.tokens.len() + tokens.len());
        self.tokens.extend(tokens.iter().map(|&token| token as i32));
        self.positions.extend((0..tokens.len()).map(|place| positions.map_or(place as i32, |all| all[place] as i32)));
        self.types.extend(types.iter().map(|&kind| kind as i32));
        self.types.resize(end, 0);
        self.spans.extend(tokens.iter().flat_map(|_| [start as i32, end as i32]));
        self.rows.extend(rows.map(|row| (start + row) as i32));
    }

    /// Gives the latest sequence the pages that it is to be stored in.
    pub fn push_pages(&mut self, pages: &[u32]) {
        self.page_starts.resize(self.tokens.len(), self.page_table.len() as i32);
        self.page_table.extend(pages.iter().map(|&page| page as i32));
    }

    /// How many tokens it holds.
    pub fn tokens(&self) -> usize {
        self.tokens.len()
    }

    /// Lends the arguments, in the order of [`PackedValues`] and with any pages last, to `call`.
    pub fn with_inputs<T>(&self, call: impl FnOnce(&[TensorView]) -> Result<T>) -> Result<T> {
        let Self { tokens, positions, types, spans, rows, page_starts, page_table } = self;
        let columns =
            [(tokens, 1), (positions, 1), (types, 1), (spans, 2), (rows, 1), (page_starts, 1), (page_table, 1)];
        let columns = &columns[..if page_table.is_empty() { 5 } else { 7 }];
        let shapes = Vec::from_iter(columns.iter().map(|(column, rank)| [column.len() / rank, *rank]));
        let views = columns.iter().zip(&shapes).map(|((column, rank), shape)| TensorView::new(column, &shape[..*rank]));
        call(&views.collect::<Result<Vec<_>>>()?)
    }
}
