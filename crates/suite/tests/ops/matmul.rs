use half::f16;
use hotshoe_graph::{Activation, Op, Projection};
use hotshoe_runtime::{ReferenceBackend, Settings, WeightType};
use hotshoe_tensor::{
    DType::{self, *},
    Tensor, blocks,
};

use crate::{
    devices,
    harness::{Case, Draft, Random, assert_close, bits, matrix, vector},
};

const FLOAT_TYPES: [DType; 3] = [F32, F16, BF16];
const BLOCK_TYPES: [DType; 13] = [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, IQ4NL, IQ4XS, MXFP4];
/// Room for float32 sums of a thousand terms.
const TOLERANCE: f32 = 5e-6;

/// Random floats, or blocks of `byte`s with small float scales of either sign.
fn stored(dtype: DType, shape: [usize; 2], random: &mut Random, byte: impl Fn(&mut Random, usize) -> u8) -> Tensor {
    let mut bytes = vec![0; dtype.byte_len(&shape).unwrap()];
    if !dtype.is_quantized() {
        blocks::encode(dtype, &random.floats(shape[0] * shape[1], 1.0), &mut bytes).unwrap();
        return Tensor::from_bytes(dtype, &shape, bytes).unwrap();
    }
    let scale_offsets: &[usize] = match dtype {
        MXFP4 => &[],
        Q4_1 | Q5_1 | Q4K | Q5K => &[0, 2],
        Q2K => &[80, 82],
        Q3K => &[108],
        Q6K => &[208],
        _ => &[0],
    };
    for (row, bytes) in bytes.chunks_mut(dtype.byte_len(&[shape[1]]).unwrap()).enumerate() {
        for block in bytes.chunks_mut(dtype.block_bytes()) {
            block.fill_with(|| byte(random, row));
            for &offset in scale_offsets {
                block[offset..][..2].copy_from_slice(&f16::from_f32(random.floats(1, 0.01)[0]).to_le_bytes());
            }
            if dtype == MXFP4 {
                block[0] = 120 + random.below(4) as u8;
            }
        }
    }
    Tensor::from_bytes(dtype, &shape, bytes).unwrap()
}

pub fn random_weight(dtype: DType, shape: [usize; 2], random: &mut Random) -> Tensor {
    stored(dtype, shape, random, |random, _| random.bits() as u8)
}

/// Values that rounding to int8 in groups of 32 leaves as they are, so that the tolerance need not allow for it.
fn int8_exact(count: usize, random: &mut Random) -> Vec<f32> {
    let mut values = Vec::new();
    while values.len() < count {
        let (step, peak) = (1.0 / (64 << random.below(4)) as f32, random.below(32));
        let code = |index| if index == peak { 254 * random.below(2) } else { random.below(255) } as f32 - 127.0;
        values.extend((0..32).map(code).map(|code| code * step));
    }
    values.truncate(count);
    values
}

/// [`int8_exact`] under the bounds of int8 rows too: one peak in each group, alone in its pair, among small values.
fn peaked(count: usize, random: &mut Random) -> Vec<f32> {
    let mut values = Vec::new();
    while values.len() < count {
        let mut codes: [f32; 32] = std::array::from_fn(|_| random.below(21) as f32 - 10.0);
        let peak = random.below(32);
        (codes[peak], codes[peak ^ 1]) = ([-127.0, 127.0][random.below(2)], 0.0);
        values.extend(codes.map(|code| code / 64.0));
    }
    values.truncate(count);
    values
}

fn product(weight: Tensor) -> Case {
    let mut draft = Draft::new();
    let (input, weight) = (draft.matrix(weight.shape()[1]), draft.weight(weight));
    let op =
        Op::MatMul { input, projections: vec![Projection { weight, bias: None }], residual: None, activation: None };
    let result = draft.builder.push(op).unwrap();
    draft.finish(&[result])
}

/// A width of about `columns` that `dtype` allows. For floats it fills no vector.
fn width(dtype: DType, columns: usize) -> usize {
    columns.next_multiple_of(dtype.block_len())
}

#[test]
fn every_type_matches_at_ragged_sizes() {
    let random = &mut Random(1);
    for dtype in FLOAT_TYPES.into_iter().chain(BLOCK_TYPES) {
        let small = (1..=7).map(|tokens| (tokens, 33, 41));
        for (tokens, rows, columns) in small.chain([(1, 1, 1), (0, 5, 5), (12, 16, 32), (15, 21, 845), (137, 3, 7)]) {
            let columns = width(dtype, columns);
            let case = product(random_weight(dtype, [rows, columns], random));
            let input = [matrix(&int8_exact(tokens * columns, random), columns)];
            for quantize in [true, false] {
                let settings = Settings::default().quantize_activations(quantize);
                case.check(
                    &settings,
                    &input,
                    tokens,
                    TOLERANCE,
                    &format!("{dtype} {tokens}x{rows}x{columns} {quantize}"),
                );
            }
        }
    }
}

/// Row `r` is the byte `r` throughout, which gives the extreme codes and sub-scales of every type, -128 among them.
#[test]
fn extreme_codes_and_inputs_neither_saturate_nor_wrap() {
    let random = &mut Random(2);
    for dtype in BLOCK_TYPES {
        let columns = dtype.block_len();
        let case = product(stored(dtype, [256, columns], random, |_, row| row as u8));
        let sign = |token: usize, column: usize| [1.0, -1.0][(token >> (column % 4)) & 1];
        let input: Vec<f32> = (0..16 * columns).map(|index| sign(index / columns, index)).collect();
        for tokens in [0..1, 15..16, 0..16] {
            let input = [matrix(&input[tokens.start * columns..tokens.end * columns], columns)];
            case.check(&Settings::default(), &input, tokens.len(), TOLERANCE, &format!("{dtype} {tokens:?}"));
        }
    }
}

/// Real files have many: a K type's scale is a 63rd or less of its weights' step.
#[test]
fn subnormal_scales_keep_their_value() {
    let random = &mut Random(11);
    for dtype in [Q4_0, Q4K, Q6K] {
        let mut bytes = vec![0; dtype.byte_len(&[33, 256]).unwrap()];
        blocks::encode(dtype, &random.floats(33 * 256, 2e-4), &mut bytes).unwrap();
        let case = product(Tensor::from_bytes(dtype, &[33, 256], bytes).unwrap());
        case.check(&Settings::default(), &[matrix(&int8_exact(256, random), 256)], 1, TOLERANCE, dtype.name());
    }
}

#[test]
fn inputs_round_to_the_nearest_of_255_levels_in_each_group() {
    let random = &mut Random(3);
    let case = product(random_weight(Q4_1, [20, 96], random));
    for magnitude in [1e-30, 1.0, 1e30] {
        let mut input = random.floats(2 * 96, magnitude);
        input[32..64].fill(0.0);
        let mut rounded = input.clone();
        for group in rounded.chunks_mut(32).filter(|group| group[0] != 0.0) {
            let step = group.iter().fold(0.0f32, |largest, x| largest.max(x.abs())) / 127.0;
            group.iter_mut().for_each(|x| *x = (*x / step).round() * step);
        }
        let expected = case.on(&ReferenceBackend, &Settings::default()).run(&[matrix(&rounded, 96)], 2).unwrap();
        for backend in devices::cpus() {
            let found = case.on(&backend, &Settings::default()).run(&[matrix(&input, 96)], 2).unwrap();
            assert_close(&found, &expected, TOLERANCE, backend.isa());
        }
    }
}

/// Each token is one of the rows, which makes every sum as large as the two norms allow.
#[test]
fn int8_rows_neither_saturate_nor_wrap_on_inputs_like_themselves() {
    let (random, columns) = (&mut Random(10), 64);
    let mut rows = Vec::new();
    for row in 0..64 {
        // From a single pair to full groups, of one sign or of both.
        let (width, flips) = (2 * (1 + row % 16), [0, u64::MAX, 0xaaaa_aaaa_aaaa_aaaa, random.bits()][row / 16]);
        let sizes = random.floats(columns, 0.02).into_iter().enumerate();
        rows.extend(sizes.map(|(column, jitter)| match column % 32 < width {
            true => (1.0 + jitter) * [1.0, -1.0][(flips >> column & 1) as usize],
            false => 0.0,
        }));
    }
    // Only AVX2 sums in 16 bits, and so only it gives up some of the input's range.
    let rounded = |is_bounded: bool| {
        let mut rounded = rows.clone();
        for group in rounded.chunks_mut(32) {
            let pairs = group.as_chunks::<2>().0;
            let norm = |first| pairs.iter().skip(first).step_by(2).map(|[a, b]| a * a + b * b).sum::<f32>().sqrt();
            let mut step = group.iter().fold(0f32, |largest, x| largest.max(x.abs())) / 127.0;
            if is_bounded {
                let pair_sum = pairs.iter().fold(0f32, |largest, &[a, b]| largest.max((a + b).abs()));
                step = step.max(pair_sum / 127.0).max(norm(0).max(norm(1)) / 134.0);
            }
            group.iter_mut().for_each(|x| *x = (*x / step).round() * step);
        }
        matrix(&rounded, columns)
    };
    let (case, settings) = (product(matrix(&rows, columns)), Settings::default().weights(WeightType::Int8));
    for (backend, batch) in devices::cpus().into_iter().flat_map(|backend| [(backend, 1), (backend, 64)]) {
        let expected = case.on(&ReferenceBackend, &settings).run(&[rounded(backend.isa() == "avx2")], 64).unwrap();
        let mut runner = case.on(&backend, &settings);
        let run = |rows| runner.run(&[matrix(rows, columns)], batch).unwrap();
        let found: Vec<_> = rows.chunks(batch * columns).flat_map(run).collect();
        assert_close(&found, &expected, TOLERANCE, &format!("{batch} at a time on {}", backend.isa()));
    }
}

#[test]
fn one_value_that_is_not_finite_spoils_its_token_and_no_other() {
    let random = &mut Random(4);
    for (dtype, spoiler) in [BF16, Q4_0, Q8_0].into_iter().flat_map(|dtype| [(dtype, f32::NAN), (dtype, f32::INFINITY)])
    {
        let (case, mut input) = (product(random_weight(dtype, [1, 32], random)), random.floats(33 * 32, 1.0));
        (0..32).for_each(|token| input[token * 32 + token] = spoiler);
        for (name, backend) in devices::all() {
            let found = case.on(&*backend, &Settings::default()).run(&[matrix(&input, 32)], 33).unwrap();
            let finite: Vec<_> = (0..33).filter(|&token| found[token].is_finite()).collect();
            assert_eq!(finite, [32], "{spoiler} with {dtype} on {name}");
        }
    }
}

#[test]
fn weights_converted_at_load_match() {
    let random = &mut Random(5);
    for &weights in WeightType::ALL {
        for (tokens, columns) in [(1, 256), (13, 96), (2, 40)] {
            let mut draft = Draft::new();
            // The inner matrix takes the asked-for type, and the outer one that of an output head.
            let (input, weight) = (draft.matrix(columns), draft.weight(random_weight(BF16, [19, columns], random)));
            let projections = vec![Projection { weight, bias: None }];
            let inner =
                draft.builder.push(Op::MatMul { input, projections, residual: None, activation: None }).unwrap();
            let weight = draft.weight(random_weight(F32, [19, columns], random));
            let projections = vec![Projection { weight, bias: None }];
            let result =
                draft.builder.push(Op::MatMul { input, projections, residual: Some(inner), activation: None }).unwrap();
            let exact = if weights == WeightType::Int8 { peaked } else { int8_exact };
            let (input, settings) = ([matrix(&exact(tokens * columns, random), columns)], Settings::default());
            draft.finish(&[result]).check(&settings.weights(weights), &input, tokens, TOLERANCE, weights.name());
        }
    }
}

#[test]
fn projections_of_mixed_types_share_an_input() {
    let random = &mut Random(6);
    let mut draft = Draft::new();
    let input = draft.matrix(256);
    let projections =
        [(Q4K, 40, true), (Q6K, 7, false), (F16, 17, true), (Q4K, 32, false)].map(|(dtype, rows, biased)| Projection {
            weight: draft.weight(random_weight(dtype, [rows, 256], random)),
            bias: biased.then(|| draft.weight(vector(&random.floats(rows, 9.0)))),
        });
    let results: [_; 4] = draft
        .builder
        .push_many(Op::MatMul { input, projections: projections.into(), residual: None, activation: None })
        .unwrap();
    let case = draft.finish(&results);
    for tokens in [1, 140] {
        let input = [matrix(&int8_exact(tokens * 256, random), 256)];
        case.check(&Settings::default().threads(3), &input, tokens, TOLERANCE, "mixed");
    }
}

#[test]
fn gates_match_from_tiny_to_huge() {
    let random = &mut Random(7);
    for activation in [Activation::Silu, Activation::GeluTanh] {
        for (tokens, magnitude) in [(1, 1e-3), (14, 0.3), (3, 3.0), (2, 1e6)] {
            let mut draft = Draft::new();
            let input = draft.matrix(32);
            let [gate, up] = [F32, Q5_0].map(|dtype| Projection {
                weight: draft.weight(random_weight(dtype, [150, 32], random)),
                bias: Some(draft.weight(vector(&random.floats(150, magnitude)))),
            });
            let result = draft.builder.push(Op::GatedMatMul { input, gate, up, activation }).unwrap();
            let input: Vec<_> = int8_exact(tokens * 32, random).iter().map(|x| x * magnitude).collect();
            let label = format!("{activation:?} at {magnitude}");
            draft.finish(&[result]).check(&Settings::default(), &[matrix(&input, 32)], tokens, TOLERANCE, &label);
        }
    }
}

#[test]
fn embeddings_of_every_type_match() {
    let random = &mut Random(8);
    for dtype in FLOAT_TYPES.into_iter().chain(BLOCK_TYPES) {
        let mut draft = Draft::new();
        let (ids, table) = (draft.indices(), draft.weight(random_weight(dtype, [35, width(dtype, 300)], random)));
        let result = draft.builder.push(Op::Embedding { table, ids }).unwrap();
        let case = draft.finish(&[result]);
        case.check(&Settings::default(), &[vector(&[34, 0, 15, 16, 34])], 5, 2e-7, &dtype.to_string());
        for ((_, backend), id) in devices::all().iter().flat_map(|device| [(device, 35), (device, -1)]) {
            let error = case.on(&**backend, &Settings::default()).run(&[vector(&[id])], 1).unwrap_err();
            assert!(error.to_string().contains(&format!("row {id} is out of range")), "{error}");
        }
    }
}

#[test]
fn bits_do_not_depend_on_batch_or_threads() {
    let random = &mut Random(9);
    for dtype in FLOAT_TYPES.into_iter().chain(BLOCK_TYPES) {
        let (tokens, columns) = (19, width(dtype, 790));
        let (case, input) =
            (product(random_weight(dtype, [50, columns], random)), random.floats(tokens * columns, 1.0));
        for (backend, quantize) in devices::cpus().into_iter().flat_map(|backend| [(backend, true), (backend, false)]) {
            let results = [(tokens, 1), (tokens, 3), (1, 2), (2, 1), (5, 1), (7, 2)].map(|(batch, threads)| {
                let mut runner =
                    case.on(&backend, &Settings::default().threads(threads).quantize_activations(quantize));
                let run = |rows: &[f32]| runner.run(&[matrix(rows, columns)], rows.len() / columns).unwrap();
                bits(&input.chunks(batch * columns).flat_map(run).collect::<Vec<_>>())
            });
            assert!(results.iter().all(|result| *result == results[0]), "{dtype} on {}", backend.isa());
        }
    }
}
