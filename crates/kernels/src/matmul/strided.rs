//! Float matrices that were computed, and that lie in memory in any order.

use bytemuck::cast_slice_mut;

use crate::{
    Isa,
    isa::with_simd,
    simd::{LANES, Lanes, SQUARE, Simd, load_padded},
    tile::MAX_ROWS,
};

/// Element `[row, column]` is `data[offset + row * strides[0] + column * strides[1]]`.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    /// Holds every element.
    pub data: &'a [f32],
    /// Of the first element.
    pub offset: usize,
    /// Rows and columns.
    pub shape: [usize; 2],
    /// In elements.
    pub strides: [isize; 2],
}

impl<'a> Strided<'a> {
    /// Swaps rows and columns.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// Some of the rows.
    #[must_use]
    pub fn rows(self, rows: std::ops::Range<usize>) -> Self {
        Self { offset: self.place(rows.start, 0), shape: [rows.len(), self.shape[1]], ..self }
    }

    /// Asks for every row, whose elements lie side by side. Short rows that lie far apart are no stream to the processor.
    pub fn prefetch(self, isa: Isa) {
        with_simd!(isa, |s| {
            for row in 0..self.shape[0] {
                for vector in 0..self.shape[1].div_ceil(LANES) {
                    s.prefetch(self.data.as_ptr().wrapping_add(self.place(row, vector * LANES)).cast());
                }
            }
        })
    }

    /// Does what [`InputForm::prepare`](super::InputForm::prepare) does for float32 weights.
    pub fn prepare(self, isa: Isa, out: &mut [u32]) {
        let (out, depth): (&mut [Lanes], _) = (cast_slice_mut(out), self.shape[1].div_ceil(LANES));
        with_simd!(isa, |s| {
            for (tile, out) in out.chunks_mut(MAX_ROWS * depth).enumerate() {
                let tokens = out.len() / depth;
                for token in 0..tokens {
                    for index in 0..depth {
                        out[index * tokens + token] = s.store(self.load(s, tile * MAX_ROWS + token, index * LANES));
                    }
                }
            }
        })
    }

    /// Does what [`Layout::pack`](super::Layout::pack) does for float32, for all panels.
    pub fn pack(self, isa: Isa, panels: &mut [u8]) {
        with_simd!(isa, |s| self.pack_with(s, cast_slice_mut(panels)))
    }

    #[inline(always)]
    pub(crate) fn pack_with<S: Simd>(self, s: S, panels: &mut [Lanes]) {
        let ([rows, columns], turned) = (self.shape, self.transposed());
        for (panel, out) in panels.chunks_exact_mut(columns.next_multiple_of(LANES)).enumerate() {
            let (first, (out, padding)) = (panel * LANES, out.split_at_mut(columns));
            padding.fill([0.0; LANES]);
            // Whole squares are read along their rows and turned, which is quicker than gathering across them.
            let squared = if self.strides[1] == 1 { columns - columns % SQUARE } else { 0 };
            for (index, out) in out[..squared].as_chunks_mut::<SQUARE>().0.iter_mut().enumerate() {
                for half in 0..LANES / SQUARE {
                    let (mut square, top) = ([[0.0; SQUARE]; SQUARE], first + half * SQUARE);
                    for row in 0..SQUARE {
                        let start = self.place(top + row, index * SQUARE);
                        let source = if top + row < rows { &self.data[start..][..SQUARE] } else { &[0.0; SQUARE] };
                        square[row].copy_from_slice(source);
                    }
                    let square = s.transpose(square);
                    for column in 0..SQUARE {
                        out[column].as_chunks_mut().0[half] = square[column];
                    }
                }
            }
            for column in squared..columns {
                out[column] = s.store(turned.load(s, column, first));
            }
        }
    }

    /// The whole vectors of `row`, if its elements lie side by side, and otherwise none.
    #[inline(always)]
    pub(crate) fn vectors(&self, row: usize) -> &'a [Lanes] {
        if self.strides[1] == 1 { self.data[self.place(row, 0)..][..self.shape[1]].as_chunks().0 } else { &[] }
    }

    /// 16 elements of `row` from `column` on, with zeros past its end.
    #[inline(always)]
    pub(crate) fn load<S: Simd>(&self, s: S, row: usize, column: usize) -> S::Floats {
        let (start, count) = (self.place(row, column), LANES.min(self.shape[1] - column));
        if self.strides[1] == 1 {
            return load_padded(s, &self.data[start..][..count]);
        }
        let mut lanes = [0.0; LANES];
        for lane in 0..count {
            lanes[lane] = self.data[start.wrapping_add_signed(lane as isize * self.strides[1])];
        }
        s.load(&lanes)
    }

    #[inline(always)]
    fn place(&self, row: usize, column: usize) -> usize {
        self.offset.wrapping_add_signed(row as isize * self.strides[0] + column as isize * self.strides[1])
    }
}
