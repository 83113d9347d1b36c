//! Operands that are read through strides, all in step.

use crate::{kernel::Kernel, shaders};

/// The most axes that are left after merging, for which a kernel's numbers have room.
pub(super) const MOST_AXES: usize = 8;

/// One shape, and the strides of several operands along it. The innermost axis is first.
pub(super) struct Walk {
    sizes: Vec<usize>,
    /// By axis, and then by operand.
    strides: Vec<Vec<isize>>,
}

impl Walk {
    /// Merges the neighbouring axes that every operand walks as one. Gives `None` if too many are left.
    pub fn new(shape: &[usize], strides: &[&[isize]]) -> Option<Self> {
        let mut walk = Self { sizes: Vec::new(), strides: Vec::new() };
        for (axis, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size != 1) {
            let steps: Vec<_> = strides.iter().map(|strides| strides[axis]).collect();
            match walk.sizes.last_mut().zip(walk.strides.last()) {
                Some((inner, its)) if its.iter().zip(&steps).all(|(a, &b)| a * *inner as isize == b) => *inner *= size,
                _ => {
                    walk.sizes.push(size);
                    walk.strides.push(steps);
                }
            }
        }
        // One or two axes share the kernel of three, so that there are few pipelines. The last takes all that is left.
        while walk.sizes.len() < 3 {
            walk.sizes.push(1);
            walk.strides.push(vec![0; strides.len()]);
        }
        (walk.sizes.len() <= MOST_AXES).then_some(walk)
    }

    /// Gives `name_place(index)` for each operand, which comes with the offset of its first element.
    pub fn add_to<'a>(&self, kernel: &mut Kernel, operands: impl IntoIterator<Item = (&'a str, usize)>) {
        kernel.integer("AXES", self.sizes.len()).list("sizes", self.sizes.iter().map(|&size| size as isize));
        for (index, (name, offset)) in operands.into_iter().enumerate() {
            kernel
                .given(format_args!("{name}_offset"), offset)
                .list(format_args!("{name}_strides"), self.strides.iter().map(|strides| strides[index]))
                .add_for(name, shaders::ACCESS_STRIDED);
        }
    }
}

/// The strides that repeat a dense value along its axes of size 1.
pub(super) fn repeating(shape: &[usize]) -> Vec<isize> {
    let inner = |axis: usize| shape[axis + 1..].iter().product::<usize>() as isize;
    (0..shape.len()).map(|axis| if shape[axis] == 1 { 0 } else { inner(axis) }).collect()
}
