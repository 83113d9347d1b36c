//! Makes strided elements dense: runs are copied, repeats are filled, and transpositions go by tiles.

use std::array::from_fn;

use bytemuck::{Pod, cast, try_cast};

use super::{by_size, elements, elements_mut};
use crate::{
    Isa,
    isa::with_simd,
    simd::{SQUARE, Simd},
};

/// The side of a block of a transposition, whose cache lines and pages stay at hand until they are used up.
const BLOCK: usize = 64;
/// From this length on, a run is worth a call to `memcpy`.
const LONG_RUN: usize = 16;

/// One axis of a [`Strided`].
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// Its length.
    pub size: usize,
    /// In elements. Zero repeats and a negative one walks backwards.
    pub stride: isize,
}

/// An arrangement of some elements of an input, in as few axes as can express it.
#[derive(Debug)]
pub struct Strided {
    offset: usize,
    /// Outermost first. There is at least one.
    axes: Vec<Axis>,
}

impl Strided {
    /// Takes the size and the stride of each axis, **innermost first**. No size is zero.
    pub fn new(offset: usize, innermost_first: impl Iterator<Item = (usize, isize)>) -> Self {
        let mut axes: Vec<Axis> = Vec::new();
        for (size, stride) in innermost_first.filter(|&(size, _)| size != 1) {
            match axes.last_mut() {
                Some(inner) if inner.stride.checked_mul(inner.size as isize) == Some(stride) => inner.size *= size,
                _ => axes.push(Axis { size, stride }),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { size: 1, stride: 1 });
        }
        axes.reverse();
        Self { offset, axes }
    }

    /// Outermost first. There is at least one.
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// Where element number `index` lies in the input.
    pub fn source(&self, mut index: usize) -> usize {
        self.axes.iter().rev().fold(self.offset, |source, axis| {
            let place = index % axis.size;
            index /= axis.size;
            axis.step(source, place)
        })
    }

    /// [`copy`](Self::copy) is fastest on parts that start at multiples of this.
    pub fn grain(&self) -> usize {
        match self.axes.iter().position(|axis| axis.stride == 1) {
            Some(axis) if transposes(&self.axes[axis..]) => {
                self.axes[axis].size.min(BLOCK / 2) * count(&self.axes[axis + 1..])
            }
            _ => 1,
        }
    }

    /// Fills `out` with the elements from number `first` on, which have `size` bytes each.
    pub fn copy(&self, isa: Isa, size: usize, input: &[u8], first: usize, out: &mut [u8]) {
        fn typed<T: Pod>(isa: Isa, strided: &Strided, input: &[u8], first: usize, out: &mut [u8]) {
            Copier::<T> { isa, input: elements(input) }.part(&strided.axes, strided.offset, first, elements_mut(out));
        }
        by_size!(size, typed(isa, self, input, first, out))
    }
}

impl Axis {
    #[inline(always)]
    fn step(self, origin: usize, steps: usize) -> usize {
        origin.wrapping_add_signed(steps as isize * self.stride)
    }
}

fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// Whether the input is dense along the first axis, and scattered along a last one that is not short.
fn transposes(axes: &[Axis]) -> bool {
    matches!(axes, [Axis { stride: 1, .. }, .., last] if last.stride.unsigned_abs() > 1 && last.size > 4)
}

#[derive(Clone, Copy)]
struct Copier<'a, T> {
    isa: Isa,
    input: &'a [T],
}

impl<T: Pod> Copier<'_, T> {
    /// Any range of elements: the end of one step of the outermost axis, whole steps, and the start of another.
    fn part(self, axes: &[Axis], origin: usize, first: usize, out: &mut [T]) {
        let (outer, inner, each) = (axes[0], &axes[1..], count(&axes[1..]));
        let (head, rest) = out.split_at_mut(out.len().min(first.next_multiple_of(each) - first));
        if !head.is_empty() {
            self.part(inner, outer.step(origin, first / each), first % each, head);
        }
        let (origin, size) = (outer.step(origin, first.div_ceil(each)), rest.len() / each);
        let (whole, tail) = rest.split_at_mut(size * each);
        if size > 0 {
            self.whole(Axis { size, ..outer }, inner, origin, whole);
        }
        if !tail.is_empty() {
            self.part(inner, outer.step(origin, size), 0, tail);
        }
    }

    fn whole(self, outer: Axis, inner: &[Axis], origin: usize, out: &mut [T]) {
        let each = out.len() / outer.size;
        match *inner {
            [] => self.matrix(Axis { size: 1, stride: 0 }, outer, origin, out),
            [next, ref rest @ ..] if outer.stride == 0 => {
                self.whole(next, rest, origin, &mut out[..each]);
                let mut done = each;
                while done < out.len() {
                    let more = done.min(out.len() - done);
                    out.copy_within(..more, done);
                    done += more;
                }
            }
            [.., last] if transposes(&[outer, last]) && (outer.size >= SQUARE || inner.len() > 1) => {
                self.planes(outer.size, inner, origin, out, each)
            }
            [columns] => self.matrix(outer, columns, origin, out),
            [next, ref rest @ ..] => {
                for (index, out) in out.chunks_exact_mut(each).enumerate() {
                    self.whole(next, rest, outer.step(origin, index), out);
                }
            }
        }
    }

    /// Row by row.
    fn matrix(self, rows: Axis, columns: Axis, origin: usize, out: &mut [T]) {
        with_simd!(self.isa, |_s| match columns.size {
            2 => self.narrow::<2>(rows, columns, origin, out),
            3 => self.narrow::<3>(rows, columns, origin, out),
            4 => self.narrow::<4>(rows, columns, origin, out),
            width => {
                for (row, out) in out.chunks_exact_mut(width).enumerate() {
                    let start = rows.step(origin, row);
                    match columns.stride {
                        0 => out.fill(self.input[start]),
                        1 if width >= LONG_RUN => out.copy_from_slice(&self.input[start..][..width]),
                        -1 => {
                            let run = &self.input[start + 1 - width..][..width];
                            out.iter_mut().zip(run.iter().rev()).for_each(|(out, x)| *out = *x);
                        }
                        _ => (0..width).for_each(|column| out[column] = self.input[columns.step(start, column)]),
                    }
                }
            }
        })
    }

    /// Rows so short that a loop over each would take longer than its work.
    #[inline(always)]
    fn narrow<const N: usize>(self, rows: Axis, columns: Axis, origin: usize, out: &mut [T]) {
        let out = &mut out.as_chunks_mut::<N>().0[..rows.size];
        if rows.stride == 1 {
            let runs: [&[T]; N] = from_fn(|column| &self.input[columns.step(origin, column)..][..rows.size]);
            for row in 0..rows.size {
                for column in 0..N {
                    out[row][column] = runs[column][row];
                }
            }
        } else {
            for (row, out) in out.iter_mut().enumerate() {
                *out = from_fn(|column| self.input[columns.step(rows.step(origin, row), column)]);
            }
        }
    }

    /// Transposes `rows` neighbouring elements against the last of `axes`, at each place along the others. The rows of
    /// `out` start `pitch` apart.
    fn planes(self, rows: usize, axes: &[Axis], origin: usize, out: &mut [T], pitch: usize) {
        let (axis, rest) = (axes[0], &axes[1..]);
        if rest.is_empty() {
            return self.transpose(rows, axis, origin, out, pitch);
        }
        for index in 0..axis.size {
            self.planes(rows, rest, axis.step(origin, index), &mut out[index * count(rest)..], pitch);
        }
    }

    fn transpose(self, rows: usize, columns: Axis, origin: usize, out: &mut [T], pitch: usize) {
        with_simd!(self.isa, |s| {
            for top in (0..rows).step_by(BLOCK) {
                for left in (0..columns.size).step_by(BLOCK) {
                    let (bottom, right) = (rows.min(top + BLOCK), columns.size.min(left + BLOCK));
                    if rows.min(columns.size) < SQUARE {
                        for row in top..bottom {
                            for (out, column) in out[row * pitch..][left..right].iter_mut().zip(left..) {
                                *out = self.input[columns.step(origin + row, column)];
                            }
                        }
                        continue;
                    }
                    // A square that would overhang moves back, and writes some elements again.
                    for row in (top..bottom).step_by(SQUARE).map(|row| row.min(rows - SQUARE)) {
                        for column in (left..right).step_by(SQUARE).map(|column| column.min(columns.size - SQUARE)) {
                            let (start, out) = (columns.step(origin + row, column), &mut out[row * pitch + column..]);
                            self.square(s, columns, start, out, pitch);
                        }
                    }
                }
            }
        })
    }

    /// Also asks for the same square of the next block, which no hardware prefetcher would foresee.
    #[inline(always)]
    fn square<S: Simd>(self, s: S, columns: Axis, origin: usize, out: &mut [T], pitch: usize) {
        let mut square = [[T::zeroed(); SQUARE]; SQUARE];
        for column in 0..SQUARE {
            let start = columns.step(origin, column);
            square[column].copy_from_slice(&self.input[start..][..SQUARE]);
            s.prefetch(self.input.as_ptr().wrapping_add(columns.step(start, BLOCK)).cast());
        }
        let square: [[T; SQUARE]; SQUARE] = match try_cast(square) {
            Ok(floats) => cast(s.transpose(floats)),
            Err(_) => from_fn(|row| from_fn(|column| square[column][row])),
        };
        for row in 0..SQUARE {
            out[row * pitch..][..SQUARE].copy_from_slice(&square[row]);
            s.prefetch(out.as_ptr().wrapping_add(row * pitch + BLOCK).cast());
        }
    }
}
