//! What only a GPU does: absorbing ops, float16 activations, banks, and handing ops to the CPU.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use hotshoe_gpu::{Gpu, Restrictions};
use hotshoe_graph::{Activation, Binary, KvLayer, Op, PAGE_TOKENS, PagedAttention, Projection, RopePairing, Unary};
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

/// An embedding and a Llama layer, in several block types.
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
    let state = draft.builder.kv_layer(KvLayer { kv_heads: 4, head_dim: 32, pool: hotshoe_graph::Pool::Full });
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
    let op =
        PagedAttention { query, entries, positions, page_starts, page_table, state, scale: 0.2, window, cap, sinks };
    let input = builder.push(Op::PagedAttention(op)).unwrap();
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
