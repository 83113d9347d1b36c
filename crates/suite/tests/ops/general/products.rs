//! The products that imported graphs use, and the quantizer that feeds the integer one.

use hotshoe_graph::{Activation, Attention, Conv, Epilogue, IntegerMatMul, Projection, View, Window};

use super::*;

const ACTIVATIONS: [Option<Activation>; 5] =
    [None, Some(Activation::Relu), Some(Activation::Silu), Some(Activation::Gelu), Some(Activation::GeluTanh)];

impl Random {
    fn plain(&mut self, shape: &[usize]) -> Tensor {
        filled(F32, shape, || self.float(1.0))
    }

    /// `ids` are a bias and a residual, each of which is used or not.
    fn epilogue(&mut self, ids: &[ValueId]) -> Epilogue {
        let [bias, residual] = [ids[0], ids[1]].map(|id| self.pick(&[None, Some(id)]));
        Epilogue { bias, residual, activation: self.pick(&ACTIVATIONS) }
    }

    /// A view of `shape` over all of `input`, with its axes in memory in any order, and perhaps one backwards.
    fn scrambled(&mut self, input: ValueId, shape: &[usize]) -> View {
        let mut order: Vec<_> = (0..shape.len()).collect();
        (0..self.below(3)).for_each(|_| order.swap(self.below(shape.len()), self.below(shape.len())));
        let mut view = View::dense(input, shape);
        order.iter().rev().fold(1, |stride, &axis| {
            view.strides[axis] = stride;
            stride * shape[axis] as isize
        });
        if self.below(3) == 0 {
            let axis = self.below(shape.len());
            (view.offset, view.strides[axis]) = (view.strides[axis] as usize * (shape[axis] - 1), -view.strides[axis]);
        }
        view
    }
}

/// A float32 sum of `terms` products, each of at most 1.
fn summed(terms: usize) -> Option<Tolerance> {
    within(8.0, 1e-6 + 2e-7 * terms as f64)
}

#[test]
fn a_product_has_any_epilogue_at_any_height() {
    let random = &mut Random(1);
    for (tokens, columns, rows) in [(1, 5, 3), (7, 40, 33), (140, 17, 16), (1300, 8, 20), (13, 300, 7)] {
        for _ in 0..3 {
            let shapes: [&[usize]; 4] = [&[1, tokens, columns], &[rows, columns], &[rows], &[1, tokens, rows]];
            check(&shapes.map(|shape| random.plain(shape)), summed(columns), |ids| {
                let Epilogue { bias, residual, activation } = random.epilogue(&ids[2..]);
                Op::MatMul {
                    input: ids[0],
                    projections: vec![Projection { weight: ids[1], bias }],
                    residual,
                    activation,
                }
            });
        }
    }
}

#[test]
fn convolutions_of_any_geometry() {
    let random = &mut Random(2);
    for _ in 0..150 {
        let (rank, groups) = (random.below(4), random.pick(&[1, 1, 2, 19]));
        let [depth, rows] =
            [[1, 1, 3, 16], [1, 1, 2, 17]].map(|choices| random.pick(&choices[..if groups > 2 { 3 } else { 4 }]));
        let (batch, sizes): (_, Vec<_>) =
            (1 + random.below(2), (0..rank).map(|_| 1 + random.below(30 / (rank * rank))).collect());
        let window = |&length: &usize| {
            let [size, stride, dilation] = [3, 3, 2].map(|bound| 1 + random.below(bound));
            Window { size, stride, dilation, padding: random.below(4), places: length / stride + 1 + random.below(2) }
        };
        let windows: Vec<_> = sizes.iter().map(window).collect();
        let (columns, outputs) = (windows.iter().map(|window| window.size).product::<usize>() * depth, groups * rows);
        let places: Vec<_> = windows.iter().map(|window| window.places).collect();
        let shapes = [
            [&[batch], &sizes[..], &[groups * depth]].concat(),
            vec![outputs, columns],
            vec![outputs],
            [&[batch], &places[..], &[outputs]].concat(),
        ];
        check(&shapes.map(|shape| random.plain(&shape)), summed(columns), |ids| {
            Op::Conv(Conv { input: ids[0], weight: ids[1], windows, groups, epilogue: random.epilogue(&ids[2..]) })
        });
    }
}

#[test]
fn convolutions_that_suit_winograd() {
    let random = &mut Random(7);
    for (batch, height, width, padding, channels, outputs) in
        [(1, 3, 3, 0, 32, 32), (2, 7, 4, 1, 64, 96), (3, 13, 15, 2, 32, 32)]
    {
        let windows = [height, width].map(|length| Window {
            size: 3,
            stride: 1,
            dilation: 1,
            padding,
            places: length + 2 * padding - 2,
        });
        let result = [batch, windows[0].places, windows[1].places, outputs];
        let shapes: [&[usize]; 4] = [&[batch, height, width, channels], &[outputs, 9 * channels], &[outputs], &result];
        check(&shapes.map(|shape| random.plain(shape)), summed(9 * channels), |ids| {
            Op::Conv(Conv {
                input: ids[0],
                weight: ids[1],
                windows: windows.into(),
                groups: 1,
                epilogue: random.epilogue(&ids[2..]),
            })
        });
    }
}

#[test]
fn integer_products_are_exact_at_the_extremes() {
    let random = &mut Random(3);
    for (tokens, columns, rows) in [(1, 1, 1), (5, 33, 17), (14, 1100, 20), (1250, 7, 3), (6, 64, 48)] {
        // The spread of the weights: narrow ones with no zero take a method of their own.
        for (extreme, spread) in [(false, 255), (true, 255), (false, 128), (true, 128), (true, 130)] {
            let mut codes = |dtype, shape: &[usize], spread: usize| {
                let low = if dtype == I8 { -(spread.div_ceil(2) as f64) } else { 0.0 };
                filled(dtype, shape, || {
                    low + if extreme { spread * random.below(2) } else { random.below(spread + 1) } as f64
                })
            };
            let (input, input_zero) = (codes(U8, &[tokens, columns], 255), codes(U8, &[], 255));
            let (weight, zeros) = (codes(I8, &[rows, columns], spread), codes(I8, &[rows], spread / 255 * 255));
            let scales = filled(F32, &[rows], || random.float(1e-5));
            let inputs =
                [input, input_zero, weight, zeros, scales, random.plain(&[rows]), random.plain(&[tokens, rows])];
            for scaled in [false, true] {
                check(&inputs, within(4.0, 1e-6), |ids| {
                    let scaled = scaled.then(|| (ids[4], random.epilogue(&ids[5..])));
                    Op::IntegerMatMul(IntegerMatMul {
                        input: ids[0],
                        input_zero: ids[1],
                        weight: ids[2],
                        weight_zero: ids[3],
                        scaled,
                    })
                });
            }
        }
    }
}

#[test]
fn the_quantizer_gives_the_same_codes_scale_and_zero() {
    let random = &mut Random(4);
    for (count, middle, spread) in
        [(1, 0.0, 0.0), (17, 3.0, 1.0), (100, -3.0, 1.0), (40_000, 0.3, 5.0), (512, 0.0, 255.0)]
    {
        let inputs = [filled(F32, &[count], || middle + (random.float(spread) * 64.0).round() / 64.0)];
        for result in 0..3 {
            let mut builder = Builder::new("");
            let input = builder.input("input", F32, &[Dim::Fixed(count)]);
            let results: [_; 3] = builder.push_many(Op::DynamicQuantize { input }).unwrap();
            let graph = Arc::new(builder.finish(&[("result", results[result])]).unwrap());
            assert_eq!(compare(&graph, &inputs, SAME), None);
        }
    }
}

#[test]
fn batched_products_read_any_strides() {
    let random = &mut Random(5);
    for _ in 0..60 {
        let (batch, [m, k, n]) = (random.pick(&[1, 2, 14]), [(); 3].map(|()| random.pick(&[1, 3, 7, 16, 35])));
        let shapes = [[batch, m, k], [batch, k, n]];
        check(&shapes.map(|shape| random.plain(&shape)), summed(k), |ids| Op::BatchMatMul {
            left: random.scrambled(ids[0], &shapes[0]),
            right: random.scrambled(ids[1], &shapes[1]),
        });
    }
}

#[test]
fn attention_reads_any_strides_and_any_mask() {
    let random = &mut Random(6);
    for _ in 0..80 {
        let [batch, kv_heads, group] = [(); 3].map(|()| 1 + random.below(2));
        let [queries, keys, dim, value_dim] = [(); 4].map(|()| random.pick(&[1, 2, 7, 16, 33]));
        let shapes = [
            [batch, kv_heads * group, queries, dim],
            [batch, kv_heads, keys, dim],
            [batch, kv_heads, keys, value_dim],
            [batch, kv_heads * group, queries, keys],
        ];
        let hidden = random.pick(&[f64::NEG_INFINITY, f32::MIN.into(), -30.0]);
        let mask = filled(F32, &shapes[3], || if random.below(2) == 0 { hidden } else { random.float(1.0) });
        let inputs = [random.plain(&shapes[0]), random.plain(&shapes[1]), random.plain(&shapes[2]), mask];
        check(&inputs, within(8.0, 5e-6), |ids| {
            let [query, key, value, mask] = [0, 1, 2, 3].map(|index| random.scrambled(ids[index], &shapes[index]));
            let (mask, zero_nan) = ((random.below(4) > 0).then_some(mask), random.below(2) == 0);
            Op::Attention(Attention { query, key, value, mask, scale: 0.7, zero_nan })
        });
    }
}
