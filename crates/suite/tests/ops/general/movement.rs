use hotshoe_graph::{Binary, View};

use super::*;

/// Random bytes, so that every element differs from its neighbours.
fn noise(random: &mut Random, dtype: DType, shape: &[usize]) -> Tensor {
    let len = dtype.byte_len(shape).unwrap();
    let words: Vec<_> = (0..len.div_ceil(8)).map(|_| random.bits()).collect();
    tensor(dtype, shape, &cast_slice(&words)[..len])
}

#[test]
fn transpositions_match() {
    let random = &mut Random(1);
    let cases: [(DType, &[usize], &[usize]); 10] = [
        (F32, &[8, 8], &[1, 0]),
        (F32, &[131, 197], &[1, 0]),
        (I64, &[131, 97], &[1, 0]),
        (U8, &[70, 197], &[1, 0]),
        (F16, &[70, 19], &[1, 0]),
        (F32, &[2, 3, 65, 67], &[0, 2, 3, 1]),
        (F32, &[2, 65, 67, 3], &[0, 3, 1, 2]),
        (F32, &[2, 33, 6, 65], &[0, 2, 1, 3]),
        (F32, &[19, 3, 7, 67], &[3, 2, 1, 0]),
        (F32, &[3, 0, 2], &[2, 1, 0]),
    ];
    for (dtype, shape, order) in cases {
        check(&[noise(random, dtype, shape)], SAME, |ids| Op::Copy(View::dense(ids[0], shape).permuted(order)));
    }
}

#[test]
fn slices_flips_and_repeats_match_in_any_order() {
    let random = &mut Random(2);
    for (case, rank) in (0..6).cycle().take(240).enumerate() {
        let (dtype, shape) = (random.pick(&MOVED), random.shape(rank, if case % 20 == 4 { 60_000 } else { 3000 }));
        check(&[noise(random, dtype, &shape)], SAME, |ids| {
            let (mut view, mut order) = (View::dense(ids[0], &shape), Vec::new());
            for (axis, &size) in shape.iter().enumerate() {
                let stride = view.strides[axis];
                let (first, size, step) = match random.below(9) {
                    0 => (size - 1, size, -1),
                    1 => (0, size.div_ceil(2), 2),
                    2 => (size / 3, size - size / 3, 1),
                    3 => (size / 2, size, 0),
                    _ => (0, size, 1),
                };
                view.offset += first * stride as usize;
                (view.shape[axis], view.strides[axis]) = (size, stride * step);
                order.insert(if case % 3 == 0 { axis } else { random.below(axis + 1) }, axis);
            }
            Op::Copy(view.permuted(&order))
        });
    }
}

#[test]
fn concatenations_match_with_empty_narrow_and_wide_parts() {
    let random = &mut Random(3);
    let mut cases = vec![
        (F32, vec![3, 0], 1, vec![9000, 0, 1, 8000]),
        (F32, vec![13_000, 0], 1, vec![1, 3]),
        (U8, vec![0, 2], 0, vec![0, 0]),
    ];
    for rank in (1..5).cycle().take(40) {
        let sizes = (0..=random.below(4)).map(|_| random.pick(&[0, 1, 1, 2, 3, 4, 9])).collect();
        cases.push((random.pick(&MOVED), random.shape(rank, 500), random.below(rank), sizes));
    }
    for (dtype, mut shape, axis, sizes) in cases {
        let part = |size| {
            shape[axis] = size;
            noise(random, dtype, &shape)
        };
        let parts: Vec<_> = sizes.into_iter().map(part).collect();
        check(&parts, SAME, |ids| Op::Concat { inputs: ids.to_vec(), axis });
    }
}

/// For each of these `sizes`, indices of this `shape` that count from either end.
fn indices(random: &mut Random, sizes: &[usize], shape: &[usize]) -> Vec<Tensor> {
    let axis = |&size: &usize| filled(random.pick(&[I32, I64]), shape, || random.below(2 * size) as f64 - size as f64);
    sizes.iter().map(axis).collect()
}

fn gather(axis: usize) -> impl Fn(&[ValueId]) -> Op {
    move |ids| Op::Gather { input: ids[0], axis, indices: ids[1..].to_vec() }
}

fn scatter(combine: Option<Binary>) -> impl Fn(&[ValueId]) -> Op {
    move |ids| Op::Scatter { input: ids[0], updates: ids[1], indices: ids[2..].to_vec(), combine }
}

#[test]
fn gathers_match() {
    let random = &mut Random(4);
    let mut cases = vec![(F32, vec![3, 50, 384], 1..2, vec![45]), (U8, vec![2, 9, 70], 1..3, vec![13_000])];
    for rank in (1..5).cycle().take(60) {
        let (axis, picks) = (random.below(rank), random.pick(&[&[][..], &[0], &[1], &[7], &[2, 3]]).to_vec());
        cases.push((random.pick(&MOVED), random.shape(rank, 1000), axis..axis + 1 + random.below(rank - axis), picks));
    }
    for (dtype, shape, axes, picks) in cases {
        let inputs = [vec![noise(random, dtype, &shape)], indices(random, &shape[axes.clone()], &picks)].concat();
        check(&inputs, SAME, gather(axes.start));
    }
}

#[test]
fn scatters_match_with_repeated_indices() {
    use Binary::*;
    let random = &mut Random(5);
    for case in 0..120 {
        let shape = if case == 0 { vec![70, 710] } else { random.shape(1 + case % 3, 500) };
        let (dtype, axes) = (random.pick(&[Bool, U8, I16, I32, I64, F32, F32, F64]), 1 + random.below(shape.len()));
        let picks = random.pick(&[&[][..], &[0], &[9], &[2, 5]]);
        // A true byte that no update meets may stay as it is or become 1.
        let values = [shape.clone(), [picks, &shape[axes..]].concat()].map(|shape| match dtype {
            Bool => filled(dtype, &shape, || random.below(2) as f64),
            _ => random.tensor(dtype, &shape, 1000),
        });
        let inputs = [values.to_vec(), indices(random, &shape[..axes], picks)].concat();
        check(&inputs, SAME, scatter(None));
        // Each update is rounded on its own.
        check_if_defined(&inputs, within(5.0, 1e-5), scatter(Some(random.pick(&[Add, Mul, Min, Max]))));
    }
}

#[test]
fn the_earliest_bad_index_is_an_error() {
    let (input, picks) = (filled(F32, &[5, 4], || 1.0), 13_000);
    for bad in [4, -5, i64::MAX, i64::MIN] {
        let (mut rows, mut columns) = (vec![-5i32; picks], vec![3i64; picks]);
        (rows[701], rows[picks - 1], columns[700]) = (5, 99, bad);
        let indices = vec![Tensor::from_vec(rows, &[picks]).unwrap(), Tensor::from_vec(columns, &[picks]).unwrap()];
        let gathered = [vec![input.clone()], indices.clone()].concat();
        let scattered = [vec![input.clone(), filled(F32, &[picks], || 2.0)], indices].concat();
        for (graph, inputs) in
            [(graph_of(&gathered, gather(0)), &gathered), (graph_of(&scattered, scatter(None)), &scattered)]
        {
            let error = compare(&graph.unwrap(), inputs, SAME).unwrap();
            assert!(error.contains(&format!("index {bad} is out of range for an axis of size 4")), "{error}");
        }
    }
    let nothing = [filled(F32, &[0, 3], || 0.0), filled(I64, &[1], || 0.0)];
    assert!(compare(&graph_of(&nothing, gather(0)).unwrap(), &nothing, SAME).is_some());
}
