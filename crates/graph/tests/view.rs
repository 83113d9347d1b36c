//! Composing views.

use hotshoe_graph::{Builder, ValueId, View};
use hotshoe_tensor::DType;
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

/// The random decisions of one case.
struct Choices(Vec<Index>);

impl Choices {
    fn below(&mut self, limit: usize) -> usize {
        self.0.pop().unwrap().index(limit)
    }

    /// A shape of `len` elements.
    fn shape(&mut self, mut len: usize) -> Vec<usize> {
        let mut shape = Vec::new();
        for _ in 0..self.below(4) {
            let divisors: Vec<_> = (1..=len).filter(|&size| len.is_multiple_of(size)).collect();
            shape.push(divisors[self.below(divisors.len())]);
            len /= shape[shape.len() - 1];
        }
        shape.push(len);
        shape
    }

    /// A view of `len` elements that is reshaped, and then sliced, flipped, transposed, repeated or windowed.
    fn view(&mut self, input: ValueId, len: usize) -> View {
        let mut view = View::dense(input, &self.shape(len));
        for _ in 0..self.below(4) {
            let (axis, other) = (self.below(view.shape.len()), self.below(view.shape.len()));
            let (size, stride, start) = (view.shape[axis], view.strides[axis], self.below(view.shape[axis]));
            match self.below(4) {
                0 => {
                    view.shape.swap(axis, other);
                    view.strides.swap(axis, other);
                }
                1 => {
                    view.shape.insert(axis, 1 + self.below(3));
                    view.strides.insert(axis, 0);
                }
                2 => {
                    view.shape.splice(axis..=axis, [size - start, start + 1]);
                    view.strides.insert(axis, stride);
                }
                _ => {
                    let step = [1, 2, 3, -1, -2][self.below(5)];
                    let room = if step > 0 { size - start } else { start + 1 };
                    view.offset = view.offset.wrapping_add_signed(start as isize * stride);
                    (view.shape[axis], view.strides[axis]) = (room.div_ceil(isize::unsigned_abs(step)), stride * step);
                }
            }
        }
        view
    }
}

fn some_value() -> ValueId {
    Builder::default().input("x", DType::F32, &[])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_view_through_another_reads_the_same_elements(len in 1usize..=48, choices in vec(any::<Index>(), 40)) {
        let mut choices = Choices(choices);
        let inner = choices.view(some_value(), len);
        let outer = choices.view(some_value(), inner.len());
        if let Some(direct) = outer.through(&inner) {
            prop_assert_eq!(&direct.shape, &outer.shape);
            let agrees = (0..outer.len()).all(|index| direct.source(index) == inner.source(outer.source(index)));
            prop_assert!(agrees, "{outer:?} through {inner:?} is not {direct:?}");
        } else {
            prop_assert!(!inner.is_contiguous(), "{outer:?} should pass through {inner:?}");
        }
    }
}

#[test]
fn a_transposed_view_splits_but_does_not_merge() {
    let transposed = View::dense(some_value(), &[4, 6]).permuted(&[1, 0]);
    assert_eq!(transposed.reshaped(&[2, 3, 2, 2]).map(|view| view.strides), Some(vec![3, 1, 12, 6]));
    assert_eq!(transposed.reshaped(&[24]), None);
}
