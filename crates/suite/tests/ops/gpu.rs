//! What only a GPU does: absorbing ops, float16 activations, banks, and handing ops to the CPU.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use hotshoe_gpu::{Gpu, Restrictions};
use hotshoe_graph::{
    Activation, Binary, CausalConv, DeltaRule, Experts, Gating, KvLayer, Op, PAGE_TOKENS, PagedAttention, Pool,
    Projection, RecurrentLayer, RopePairing, Route, StateRun, Unary, ValueId,
};
use hotshoe_runtime::{Activations, GpuSettings, KvCacheType, ReferenceBackend, Settings};
use hotshoe_tensor::{Backing, DType, ErrorKind, Storage, Tensor};

use crate::{
    devices,
    harness::{Case, Draft, Random, Runner, assert_close, matrix, vector},
    low_rank::low_rank,
    matmul::random_weight,
};

const WIDTH: usize = 256;
const VOCABULARY: usize = 301;

/// The device's restrictions are those of the environment, and `buffer_bytes`.
fn open(buffer_bytes: Option<usize>) -> Option<Arc<Gpu>> {
    Some(
        Gpu::open(devices::adapter()?, Restrictions { buffer_bytes, ..Restrictions::from_environment().unwrap() })
            .unwrap(),
    )
}

fn shared() -> Option<Arc<Gpu>> {
    Some(Gpu::shared(devices::adapter()?).unwrap())
}

/// An embedding and a Llama layer with one of Gemma's norms, in several block types.
fn layer() -> Case {
    let (mut draft, random) = (Draft::new(), &mut Random(1));
    let (ids, positions, page_starts, page_table) =
        (draft.per_token(), draft.per_token(), draft.per_token(), draft.indices());
    let [table, query, key, value, gate, up] = [
        (DType::Q5_0, VOCABULARY),
        (DType::Q4_0, WIDTH),
        (DType::Q4_1, 128),
        (DType::Q8_0, 128),
        (DType::Q4_0, 500),
        (DType::Q8_0, 500),
    ]
    .map(|(dtype, rows)| Projection { weight: draft.weight(random_weight(dtype, [rows, WIDTH], random)), bias: None });
    let scale = draft.weight(vector(&random.floats(WIDTH, 0.5)));
    let state = draft.builder.kv_layer(KvLayer { kv_heads: 4, head_dim: 32, pool: Pool::Full });
    let frequencies = draft.builder.constant((0..12).map(|pair| 0.6f32.powi(pair)).collect()).unwrap();

    let builder = &mut draft.builder;
    let input = builder.push(Op::Embedding { table: table.weight, ids }).unwrap();
    let input = builder.push(Op::RmsNorm { input, scale, epsilon: 1e-5 }).unwrap();
    let projections = vec![query, key, value];
    let [query, key, value] =
        builder.push_many(Op::MatMul { input, projections, residual: None, activation: None }).unwrap();
    let table = builder.push(Op::RopeTable { positions, frequencies, amplitude: 1.0, other: None }).unwrap();
    let [query, key] = [query, key]
        .map(|input| builder.push(Op::Rope { input, table, head_dim: 32, pairing: RopePairing::Halves }).unwrap());
    let (entries, (window, cap, sinks)) = (Some([key, value]), Default::default());
    let op = PagedAttention {
        query,
        entries,
        positions,
        page_starts,
        page_table,
        state,
        scale: 0.2,
        window,
        cap,
        sinks,
        bias: None,
    };
    let left = builder.push(Op::PagedAttention(op)).unwrap();
    let right = builder.push(Op::RmsNorm { input: left, scale, epsilon: 1e-5 }).unwrap();
    let input = builder.push(Op::Binary { function: Binary::Add, left, right }).unwrap();
    let input = builder.push(Op::RmsNorm { input, scale, epsilon: 1e-5 }).unwrap();
    let result = builder.push(Op::GatedMatMul { input, gate, up, activation: Activation::Silu }).unwrap();
    draft.finish(&[result])
}

/// The results of a prefill in chunks and then of single tokens, while the KV cache grows to 10 pages.
fn generate(mut runner: Runner) -> Vec<f32> {
    let mut step = |positions: Range<i32>| {
        let columns = [
            positions.clone().map(|position| position * 97 % VOCABULARY as i32).collect(),
            positions.clone().collect(),
        ];
        let pages = (0..(positions.end as usize).div_ceil(PAGE_TOKENS) as i32).collect();
        let inputs =
            columns.into_iter().chain([vec![0; positions.len()], pages]).map(|column: Vec<i32>| vector(&column));
        runner.run(&inputs.collect::<Vec<_>>(), positions.len()).unwrap()
    };
    let chunks = (0..12).map(|chunk| 24 * chunk..24 * chunk + 24);
    chunks.chain([288..291, 291..292, 292..293]).flat_map(&mut step).collect()
}

#[test]
fn a_layer_matches_in_every_precision_and_however_it_is_split() {
    let (Some(whole), Some(split)) = (shared(), open(Some(96 << 10))) else { return };
    let (case, settings) = (layer(), Settings::default().kv_cache(KvCacheType::Float32));
    let expected = generate(case.on(&ReferenceBackend, &settings));
    let plain = GpuSettings::default().convert_weights_on_gpu(false).optimize_shaders(false);
    let mut variants = vec![
        ("float32", &whole, settings.clone(), 2e-5),
        ("in banks", &split, settings.clone(), 2e-5),
        ("unspecialized, and sorted on the host", &split, settings.clone().gpu(plain), 2e-5),
    ];
    // Each of about six values on the way is rounded to 11 bits.
    let half = ("float16", &whole, settings.activations(Activations::Float16), 4e-3);
    variants.extend(devices::on(whole.clone()).machine().has_float16.then_some(half));
    for (name, gpu, settings, tolerance) in variants {
        assert_close(&generate(case.on(&*devices::on(gpu.clone()), &settings)), &expected, tolerance, name);
    }
}

#[test]
fn low_rank_factors_may_lie_in_banks() {
    let Some(gpu) = open(Some(16 << 10)) else { return };
    let (random, settings) = (&mut Random(9), Settings::default());
    let case = low_rank(333, 301, random);
    let [input, base] = [333, 301].map(|width| matrix(&random.floats(5 * width, 1.0), width));
    let inputs = [input, base, vector(&[4, -1, 0, 4, 1])];
    let expected = case.on(&ReferenceBackend, &settings).run(&inputs, 5).unwrap();
    assert_close(&case.on(&*devices::on(gpu), &settings).run(&inputs, 5).unwrap(), &expected, 5e-6, "in banks");
}

/// Five experts of 43 rows that `chosen` picks from, for rows of 64.
fn mixture(draft: &mut Draft, [input, chosen, weights]: [ValueId; 3], random: &mut Random) -> ValueId {
    let [gate, up, projection] =
        [(DType::Q8_0, [215, 64]), (DType::BF16, [215, 64]), (DType::F32, [320, 43])].map(|(dtype, shape)| {
            Projection {
                weight: draft.weight(random_weight(dtype, shape, random)),
                bias: Some(draft.weight(vector(&random.floats(shape[0], 0.5)))),
            }
        });
    let (experts, gating, residual) = (Experts { chosen, count: 5 }, Gating::Plain(Activation::Silu), Some(input));
    let input = draft.builder.push(Op::RoutedGate { input, experts, gate, up, gating }).unwrap();
    draft.builder.push(Op::RoutedMatMul { input, experts, projection, weights, residual }).unwrap()
}

/// Three heads that share one key, and whose steps and strengths are both `gates`.
fn delta_rule(draft: &mut Draft, [input, gates, states]: [ValueId; 3], [key_dim, value_dim]: [usize; 2]) -> ValueId {
    let state = draft.builder.recurrent_layer(RecurrentLayer::Matrices { heads: 3, key_dim, value_dim });
    let [step_biases, rates] = [[0.5f32, -1.0, -9.0], [-0.01, -0.2, -30.0]].map(|all| draft.weight(vector(&all)));
    let (steps, strengths) = (gates, gates);
    let op = DeltaRule { input, steps, strengths, step_biases, rates, key_heads: 1, is_tiled: false, states, state };
    draft.builder.push(Op::DeltaRule(op)).unwrap()
}

/// The `states` of one run.
fn run_of(tokens: usize, source: i32, target: i32) -> Tensor {
    let mut states = [StateRun::CARRIED, StateRun::UNSAVED].repeat(tokens);
    (states[0], states[2 * tokens - 1]) = (source, target);
    Tensor::from_vec(states, &[tokens, 2]).unwrap()
}

/// The most tokens here need the scratch memory twice over, and some choose one expert twice.
#[test]
fn banks_may_end_within_an_expert() {
    let Some(gpu) = open(Some(8 << 10)) else { return };
    let (mut draft, random, settings) = (Draft::new(), &mut Random(4), Settings::default());
    let arguments = [draft.matrix(64), draft.states(), draft.matrix(2)];
    let result = mixture(&mut draft, arguments, random);
    let case = draft.finish(&[result]);
    let (mut reference, mut runner) = (case.on(&ReferenceBackend, &settings), case.on(&*devices::on(gpu), &settings));
    for (tokens, experts) in [(8, 5), (23, 5), (23, 6)] {
        let chosen = Vec::from_iter((0..2 * tokens).map(|_| random.below(experts) as i32));
        let [input, weights] = [64, 2].map(|width| matrix(&random.floats(tokens * width, 1.0), width));
        let inputs = [input, Tensor::from_vec(chosen, &[tokens, 2]).unwrap(), weights];
        let found = runner.run(&inputs, tokens);
        if experts == 5 {
            assert_close(&found.unwrap(), &reference.run(&inputs, tokens).unwrap(), 5e-6, &format!("{tokens} tokens"));
        } else {
            assert!(found.unwrap_err().to_string().contains("expert 5 is out of range"));
        }
    }
}

/// A software adapter cuts the long run in two. The small buffers hold four slots of one head.
#[test]
fn recurrent_state_outlasts_a_long_run_and_growing_into_banks() {
    let (Some(whole), Some(split)) = (shared(), open(Some(16 << 10))) else { return };
    let (mut draft, random, settings) = (Draft::new(), &mut Random(5), Settings::default());
    let arguments = [draft.matrix(280), draft.matrix(3), draft.states()];
    let result = delta_rule(&mut draft, arguments, [128, 8]);
    let case = draft.finish(&[result]);
    let mut inputs = |tokens: usize, source, target| {
        let [input, gates] = [280, 3].map(|width| matrix(&random.floats(tokens * width, 2.0), width));
        [input, gates, run_of(tokens, source, target)]
    };
    for (gpu, length, fits) in [(whole, 900, true), (split, 9, false)] {
        let mut reference = case.on(&ReferenceBackend, &settings);
        let mut runner = case.on(&*devices::on(gpu), &settings);
        for (tokens, source, target) in [(length, StateRun::FRESH, 1), (2, 1, 3), (1, 3, 0)] {
            let inputs = inputs(tokens, source, target);
            let (found, expected) = (runner.run(&inputs, tokens).unwrap(), reference.run(&inputs, tokens).unwrap());
            assert_close(&found, &expected, 1e-5, &format!("{tokens} tokens after {length}"));
        }
        let refusal = runner.run(&inputs(1, 0, 4), 1).err().map(|error| error.to_string());
        assert_eq!(refusal.map(|message| message.contains("needs 5 slots")), (!fits).then_some(true));
    }
}

/// The full layer's table is long enough to split its attention, and the other's window is a ring of two pages.
#[test]
fn a_step_with_experts_slots_and_both_pools_is_one_submission_that_binds_nothing() {
    let Some(gpu) = open(None) else { return };
    let (mut draft, random) = (Draft::new(), &mut Random(6));
    let (input, gates, logits, states) = (draft.matrix(64), draft.matrix(3), draft.matrix(5), draft.states());
    let (positions, page_starts) = (draft.per_token(), draft.per_token());
    let mut rows = input;
    for (pool, window) in [(Pool::Full, None), (Pool::Window, Some(5))] {
        let (page_table, sinks) = (draft.indices(), Some(draft.weight(vector(&[2.0f32, -1.0]))));
        let state = draft.builder.kv_layer(KvLayer { kv_heads: 2, head_dim: 32, pool });
        let (query, entries, scale, cap) = (rows, Some([input, input]), 0.5, Some(3.0));
        let op = PagedAttention {
            query,
            entries,
            positions,
            page_starts,
            page_table,
            state,
            scale,
            window,
            cap,
            sinks,
            bias: None,
        };
        rows = draft.builder.push(Op::PagedAttention(op)).unwrap();
    }
    let [chosen, weights] =
        draft.builder.push_many(Op::Route(Route { logits, top: 2, normalizes: true, scales: None })).unwrap();
    let (input, taps) =
        (mixture(&mut draft, [rows, chosen, weights], random), draft.weight(matrix(&random.floats(192, 1.0), 64)));
    let state = draft.builder.recurrent_layer(RecurrentLayer::History { rows: 2, channels: 64 });
    let input = draft.builder.push(Op::CausalConv(CausalConv { input, taps, states, state })).unwrap();
    let result = delta_rule(&mut draft, [input, gates, states], [20, 8]);

    let (case, settings) = (draft.finish(&[result]), Settings::default().kv_cache(KvCacheType::Float32));
    let (mut reference, mut runner) =
        (case.on(&ReferenceBackend, &settings), case.on(&*devices::on(gpu.clone()), &settings));
    for position in 0..2 * PAGE_TOKENS as i32 + 8 {
        let mut inputs = Vec::from([64, 3, 5].map(|width| matrix(&random.floats(width, 1.0), width)));
        let seen = (position - 4).max(0) / PAGE_TOKENS as i32..=position / PAGE_TOKENS as i32;
        let ring = (0..3).map(|page| if seen.contains(&page) { page % 2 } else { -1 });
        inputs.push(run_of(1, if position == 0 { StateRun::FRESH } else { 1 - position % 2 }, position % 2));
        inputs.extend([vec![position], vec![0], Vec::from_iter(0..16), ring.collect()].map(|list| vector(&list)));
        let before = gpu.counters();
        let found = runner.run(&inputs, 1).unwrap();
        let counted = gpu.counters() - before;
        assert_close(&found, &reference.run(&inputs, 1).unwrap(), 1e-4, &format!("position {position}"));
        let work = [counted.submissions, counted.encoded_ahead, counted.waits, counted.bind_groups, counted.buffers];
        assert!(position < 2 || work == [1, 1, 1, 0, 0], "position {position}: {counted:?}");
    }
}

/// Float16 could not tell these logits apart, nor hold the products or their sum.
#[test]
fn a_language_model_keeps_its_routing_and_its_arithmetic_in_float32() {
    let Some(backend) = shared().map(devices::on).filter(|backend| backend.machine().has_float16) else { return };
    let mut draft = Draft::new();
    draft.builder.kv_layer(KvLayer { kv_heads: 1, head_dim: 4, pool: Pool::Full });
    let (input, weight) = (draft.matrix(2), draft.weight(matrix(&[1.0, 0.0, 0.0, 1.0], 2)));
    let scale = draft.weight(vector(&[1.0f32, 2.0]));
    let [logits, normed, left] = [(); 3].map(|()| {
        let projections = vec![Projection { weight, bias: None }];
        draft.builder.push(Op::MatMul { input, projections, residual: None, activation: None }).unwrap()
    });
    let builder = &mut draft.builder;
    let [_, weights] = builder.push_many(Op::Route(Route { logits, top: 2, normalizes: true, scales: None })).unwrap();
    let right = builder.push(Op::RmsNorm { input: normed, scale, epsilon: 0.0 }).unwrap();
    let [sum, product] =
        [Binary::Add, Binary::Mul].map(|function| builder.push(Op::Binary { function, left, right }).unwrap());
    let case = draft.finish(&[weights, sum, product]);
    let mut runner = case.on(&*backend, &Settings::default().activations(Activations::Float16));
    for row in [[1e5, 1e5 + 1.0], [3e5, 1e3]] {
        let inputs = [matrix(&row, 2)];
        let expected = case.on(&ReferenceBackend, &Settings::default()).run(&inputs, 1).unwrap();
        for (found, expected) in runner.run(&inputs, 1).unwrap().chunks(2).zip(expected.chunks(2)) {
            assert_close(found, expected, 1e-6, &format!("{row:?}"));
        }
    }
}

#[test]
fn float16_caps_overflow_and_keeps_what_was_not_finite() {
    let Some(backend) = shared().map(devices::on).filter(|backend| backend.machine().has_float16) else { return };
    let mut draft = Draft::new();
    let input = draft.matrix(6);
    let input = draft.builder.push(Op::Binary { function: Binary::Add, left: input, right: input }).unwrap();
    let result = draft.builder.push(Op::Unary { function: Unary::Neg, input }).unwrap();
    let mut runner = draft.finish(&[result]).on(&*backend, &Settings::default().activations(Activations::Float16));
    let found = runner.run(&[matrix(&[1024.5, 1025.5, 4e4, -1e30, f32::INFINITY, f32::NAN], 6)], 1).unwrap();
    assert_eq!(found[..5], [-2048.0, -2052.0, -65504.0, 65504.0, f32::NEG_INFINITY]);
    assert!(found[5].is_nan());
}

#[test]
fn a_value_too_large_to_bind_and_a_lost_device_are_errors() {
    let Some(gpu) = open(Some(4096)) else { return };
    let mut draft = Draft::new();
    let input = draft.matrix(256);
    let result = draft.builder.push(Op::Unary { function: Unary::Neg, input }).unwrap();
    let mut runner = draft.finish(&[result]).on(&*devices::on(gpu.clone()), &Settings::default());
    let mut run = |rows| runner.run(&[matrix(&vec![1.0; rows * 256], 256)], rows);

    let error = run(5).unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("5120 bytes"), "{error}");
    assert_eq!(run(4).unwrap(), [-1.0; 1024]);
    gpu.lose();
    let error = run(4).unwrap_err();
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("was lost"), "{error}");
}

#[test]
fn host_pages_are_given_back_only_if_asked() {
    struct Watched(Vec<u8>, Arc<AtomicUsize>);
    impl Backing for Watched {
        fn bytes(&self) -> &[u8] {
            &self.0
        }

        fn release(&self, range: Range<usize>) {
            self.1.fetch_add(range.len(), Ordering::Relaxed);
        }
    }
    let Some(backend) = shared().map(devices::on) else { return };
    for (release, expected) in [(true, 1024), (false, 0)] {
        let (mut draft, released) = (Draft::new(), Arc::new(AtomicUsize::new(0)));
        let bytes = Storage::from_backing(Watched(vec![0; 1024], released.clone()));
        let (ids, table) = (draft.indices(), draft.weight(Tensor::from_storage(DType::F32, &[16, 16], bytes).unwrap()));
        let result = draft.builder.push(Op::Embedding { table, ids }).unwrap();
        let settings = Settings::default().gpu(GpuSettings::default().release_host_weights(release));
        draft.finish(&[result]).on(&*backend, &settings);
        assert_eq!(released.load(Ordering::Relaxed), expected);
    }
}
