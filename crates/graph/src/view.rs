//! Another arrangement of a value's elements, which costs nothing until an op reads it.

use crate::ValueId;

/// Element `[i, j, ...]` of the view is element `offset + i * strides[0] + j * strides[1] + ...` of `input`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// A value of fixed shape, taken as flat.
    pub input: ValueId,
    /// Of the first element.
    pub offset: usize,
    /// The view's own.
    pub shape: Vec<usize>,
    /// In elements. Zero repeats and a negative one walks backwards.
    pub strides: Vec<isize>,
}

impl View {
    /// The first elements of `input`, in order.
    pub fn dense(input: ValueId, shape: &[usize]) -> Self {
        Self { input, offset: 0, shape: shape.to_vec(), strides: dense_strides(shape) }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the elements lie side by side and in order. Strides that are never taken do not count.
    pub fn is_contiguous(&self) -> bool {
        let mut wanted = 1;
        self.axes()
            .rev()
            .all(|(size, stride)| size == 1 || stride == std::mem::replace(&mut wanted, stride * size as isize))
    }

    /// The size and stride of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + Clone {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Where element number `index` of the view lies in the input.
    pub fn source(&self, mut index: usize) -> usize {
        self.axes().rev().fold(self.offset, |source, (size, stride)| {
            let place = index % size;
            index /= size;
            source.wrapping_add_signed(place as isize * stride)
        })
    }

    /// Axis `i` of the result is axis `order[i]` of this view.
    #[must_use]
    pub fn permuted(&self, order: &[usize]) -> Self {
        let (shape, strides) = order.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, ..*self }
    }

    /// The same elements, of which there are some, in `shape`; unless strides cannot express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        Self::dense(self.input, shape).through(self)
    }

    /// This non-empty view of a dense copy of `inner`, as a view of `inner`'s own input; unless strides cannot express
    /// that.
    pub fn through(&self, inner: &Self) -> Option<Self> {
        // Innermost first, with neighbours that are one run together merged.
        let mut runs: Vec<(usize, isize)> = Vec::new();
        for (size, stride) in inner.axes().rev().filter(|&(size, _)| size != 1) {
            match runs.last_mut() {
                Some((length, step)) if *step * *length as isize == stride => *length *= size,
                _ => runs.push((size, stride)),
            }
        }
        let (mut strides, mut unit) = (vec![0; self.shape.len()], 1);
        for (length, step) in runs {
            // The axes that move along this run must stay within it, or they would carry into the next.
            let first = (self.offset / unit % length) as isize;
            let (mut lowest, mut highest) = (first, first);
            for (axis, (size, stride)) in self.axes().enumerate().filter(|&(_, (size, _))| size != 1) {
                let moves = stride / unit as isize % length as isize;
                lowest += (moves * (size as isize - 1)).min(0);
                highest += (moves * (size as isize - 1)).max(0);
                strides[axis] += moves * step;
            }
            if lowest < 0 || highest >= length as isize {
                return None;
            }
            unit *= length;
        }
        Some(Self { input: inner.input, offset: inner.source(self.offset), shape: self.shape.clone(), strides })
    }

    /// Whether every element lies among the first `count` of the input.
    pub(crate) fn fits(&self, count: usize) -> bool {
        let reach = |(lowest, highest): (i128, i128), (size, stride): (usize, isize)| {
            let reach = (size as i128 - 1) * stride as i128;
            (lowest.saturating_add(reach.min(0)), highest.saturating_add(reach.max(0)))
        };
        let (lowest, highest) = self.axes().fold((self.offset as i128, self.offset as i128), reach);
        self.shape.len() == self.strides.len() && (self.is_empty() || lowest >= 0 && highest < count as i128)
    }
}

fn dense_strides(shape: &[usize]) -> Vec<isize> {
    let (mut strides, mut stride) = (vec![0; shape.len()], 1isize);
    for (axis, &size) in shape.iter().enumerate().rev() {
        strides[axis] = stride;
        stride = stride.wrapping_mul(size as isize);
    }
    strides
}
