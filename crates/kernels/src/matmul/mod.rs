//! Multiplies activations by packed weights.
//!
//! A matrix is cut into *panels* of 16 rows, interleaved so that each vector lane is one row. A panel is then one
//! sequential stream, scales are plain vectors, and no result needs a horizontal sum.
//!
//! [`Layout::pack`] makes the panels, [`InputForm::prepare`] the activations, and [`Matrix::multiply`] the products.

pub mod bytes;
mod depthwise;
mod dots;
mod fetch;
mod float;
mod groups;
mod input;
mod integer;
mod layout;
mod pack;
mod scales;
mod scheme;
mod strided;

use std::{array, mem, ops::Range, slice::ChunksExact};

use bytemuck::cast_slice;
use half::{bf16, f16};

use fetch::{Step, Upcoming};
pub use input::InputForm;
use layout::Kind;
pub use layout::Layout;
use scheme::with_format;
pub use strided::Strided;

use crate::{
    Isa, Scratch,
    isa::with_simd,
    simd::{LANES, Lanes},
    tile::MAX_ROWS,
};

/// The rows of a panel.
pub const PANEL_ROWS: usize = LANES;

/// Consecutive panels of one matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    /// How they were packed.
    pub layout: Layout,
    /// The length of a row.
    pub columns: usize,
    /// The panels, aligned to at least 4 bytes.
    pub bytes: &'a [u8],
}

impl<'a> Matrix<'a> {
    /// Some of the panels.
    pub fn slice(self, panels: Range<usize>) -> Self {
        Self { bytes: &self.bytes[panels.start * self.panel_bytes()..panels.end * self.panel_bytes()], ..self }
    }

    /// Writes the products of every token and row to `out`, which is `[tokens, 16 * panels]`.
    ///
    /// `input` was prepared in `form`, which is one of this layout's [`Layout::input_form`]s.
    pub fn multiply(self, isa: Isa, form: InputForm, input: &[u32], out: &mut [f32], scratch: &mut Scratch) {
        assert_eq!(form, self.layout.input_form(form.0.is_some()), "the input was prepared for another layout");
        out.fill(0.0);
        let sums = &mut Sums { vectors: out.as_chunks_mut().0, panels: self.panels().len() };
        if let (Kind::Blocks(block_type), Some(_)) = (self.layout.kind, form.0) {
            return with_format!(block_type, |F| integer::multiply::<F>(isa, self, input, sums, scratch));
        }
        let one_tile = input.len() <= MAX_ROWS * form.token_words(self.columns);
        with_simd!(isa, |s| match self.layout.kind {
            _ if input.is_empty() => {}
            Kind::F32 if one_tile => float::multiply_stored::<_, f32>(s, self, cast_slice(input), sums),
            Kind::F16 if one_tile => float::multiply_stored::<_, f16>(s, self, cast_slice(input), sums),
            Kind::BF16 if one_tile => float::multiply_stored::<_, bf16>(s, self, cast_slice(input), sums),
            _ => float::multiply_widened(s, self, cast_slice(input), sums, scratch),
        })
    }

    /// Decodes one row, which lets an embedding table share its panels with the output head.
    pub fn read_row(self, isa: Isa, row: usize, out: &mut [f32], scratch: &mut Scratch) {
        let panel = self.slice(row / PANEL_ROWS..row / PANEL_ROWS + 1).bytes;
        let columns: &mut [Lanes] = scratch.take(self.columns);
        with_simd!(isa, |s| self.layout.widen(s, panel, 0..self.columns, columns));
        for (out, column) in out.iter_mut().zip(columns) {
            *out = column[row % PANEL_ROWS];
        }
    }

    fn panel_bytes(&self) -> usize {
        self.layout.panel_bytes(self.columns)
    }

    fn panels(&self) -> ChunksExact<'a, u8> {
        self.bytes.chunks_exact(self.panel_bytes())
    }

    fn stream_steps(&self) -> impl Iterator<Item = Step<'a>> {
        Step::all(self.bytes, self.panel_bytes())
    }

    fn upcoming(&self, panel: usize, piece: Range<usize>, shares: usize) -> Upcoming {
        Upcoming::after(self.bytes, self.panel_bytes(), panel, piece, shares)
    }
}

/// The results so far, as `[tokens, panels]` vectors.
struct Sums<'a> {
    vectors: &'a mut [Lanes],
    panels: usize,
}

impl Sums<'_> {
    #[inline(always)]
    fn at(&mut self, token: usize, panel: usize) -> &mut Lanes {
        &mut self.vectors[token * self.panels + panel]
    }

    /// Those of the tokens from `first` on.
    #[inline(always)]
    fn skip(&mut self, first: usize) -> Sums<'_> {
        Sums { vectors: &mut self.vectors[first * self.panels..], panels: self.panels }
    }

    /// One panel's sums for the first tokens.
    #[inline(always)]
    fn tile<const TOKENS: usize>(&mut self, panel: usize) -> [&mut Lanes; TOKENS] {
        let mut rest = &mut *self.vectors;
        array::from_fn(
            #[inline(always)]
            |_| {
                let token;
                (token, rest) = mem::take(&mut rest).split_at_mut(self.panels);
                &mut token[panel]
            },
        )
    }
}

/// Cuts `0..length` into the fewest pieces of at most `longest`, as equal as can be.
fn even_pieces(length: usize, longest: usize) -> impl Iterator<Item = Range<usize>> {
    let pieces = length.div_ceil(longest);
    (0..pieces).map(move |piece| length * piece / pieces..length * (piece + 1) / pieces)
}
