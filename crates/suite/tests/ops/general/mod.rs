//! The general ops, on any dtype and shape.

mod elementwise;
mod folds;
mod movement;
mod products;

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use hotshoe_graph::{Binary, Builder, Dim, Graph, Op, Unary, ValueId};
use hotshoe_params::ParameterIndex;
use hotshoe_runtime::{Backend, Call, ReferenceBackend, Settings, Weights};
use hotshoe_tensor::{
    DType::{self, *},
    Result, Tensor, TensorView, TensorViewMut,
    convert::convert,
};

use crate::{
    devices,
    harness::{Random, options},
};

const ARITHMETIC: [DType; 11] = [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F32, F64];
/// One of each size.
const MOVED: [DType; 4] = [U8, F16, F32, I64];

const SPECIAL_FLOATS: [f64; 14] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.0,
    -3.0,
    1e-42,
    -1e-30,
    f32::MAX as f64,
    f32::MIN as f64,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// How far a float may be from the reference's: this many units in its last place, and `absolute` more.
#[derive(Clone, Copy)]
struct Tolerance {
    units: f64,
    absolute: f64,
}

/// The same bytes.
const SAME: Option<Tolerance> = None;

fn within(units: f64, absolute: f64) -> Option<Tolerance> {
    Some(Tolerance { units, absolute })
}

fn tensor(dtype: DType, shape: &[usize], bytes: &[u8]) -> Tensor {
    TensorView::from_bytes(dtype, shape, bytes).unwrap().to_tensor().unwrap()
}

fn converted(from: DType, input: &[u8], to: DType) -> Vec<u8> {
    let mut out = vec![0; input.len() / from.block_bytes() * to.block_bytes()];
    convert(from, input, to, &mut out).unwrap();
    out
}

/// A tensor of `each()`, converted to `dtype`.
fn filled(dtype: DType, shape: &[usize], each: impl FnMut() -> f64) -> Tensor {
    let values: Vec<f64> = std::iter::repeat_with(each).take(shape.iter().product()).collect();
    tensor(dtype, shape, &converted(F64, cast_slice(&values), dtype))
}

impl Random {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Uniform within `bound` of zero.
    fn float(&mut self, bound: f64) -> f64 {
        ((self.bits() >> 11) as f64 / (1u64 << 52) as f64 - 1.0) * bound
    }

    /// Short and awkward sizes, with at most `limit` elements in all.
    fn shape(&mut self, rank: usize, limit: usize) -> Vec<usize> {
        loop {
            let shape: Vec<_> = (0..rank).map(|_| self.pick(&[1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 41, 70, 300])).collect();
            if shape.iter().product::<usize>() <= limit {
                return shape;
            }
        }
    }

    /// Small numbers, but one in `rarity` is a NaN, an infinity, an extreme integer or the like.
    fn tensor(&mut self, dtype: DType, shape: &[usize], rarity: usize) -> Tensor {
        if dtype.is_float() {
            let each = || if self.below(rarity) == 0 { self.pick(&SPECIAL_FLOATS) } else { self.float(4.0) };
            return filled(dtype, shape, each);
        }
        let (size, mut bytes) = (dtype.block_bytes(), Vec::new());
        for _ in 0..shape.iter().product() {
            let (top, any) = (1u64 << (8 * size - 1), self.bits());
            let word = match dtype {
                Bool => self.pick(&[0, 0, 0, 1, 2, 128]),
                _ if self.below(rarity) == 0 => self.pick(&[top, top - 1, u64::MAX, any, 8 * size as u64]),
                _ => (any % 20).wrapping_sub(8),
            };
            bytes.extend(&word.to_le_bytes()[..size]);
        }
        tensor(dtype, shape, &bytes)
    }
}

/// The graph of one op on `inputs`, unless the verifier refuses it.
fn graph_of(inputs: &[Tensor], op: impl FnOnce(&[ValueId]) -> Op) -> Result<Arc<Graph>> {
    let mut builder = Builder::new("");
    let declare = |input: &Tensor| {
        builder.input("input", input.dtype(), &input.shape().iter().map(|&size| Dim::Fixed(size)).collect::<Vec<_>>())
    };
    let ids: Vec<_> = inputs.iter().map(declare).collect();
    let result = builder.push(op(&ids))?;
    builder.finish(&[("result", result)]).map(Arc::new)
}

/// The bytes of the result, or the message of the error.
fn run(graph: &Arc<Graph>, inputs: &[Tensor], backend: &dyn Backend, threads: usize) -> Result<Vec<u8>, String> {
    let settings = Settings::default().threads(threads);
    let weights = Weights::bind(graph, &ParameterIndex::new(), settings.weights).unwrap();
    let program = backend.compile(graph.clone(), &weights, &options(&settings, backend), &|_, _| Ok(())).unwrap();
    let ty = &graph.value(graph.outputs()[0].1).ty;
    let shape = ty.fixed_shape().unwrap();
    let len = ty.dtype.byte_len(&shape).unwrap();
    let mut words = vec![0x5555_5555_5555_5555u64; len.div_ceil(8)];
    let bytes = &mut cast_slice_mut(&mut words)[..len];
    let inputs: Vec<_> = inputs.iter().map(|input| input.view().unwrap()).collect();
    let outputs = &mut [TensorViewMut::from_bytes(ty.dtype, &shape, bytes).unwrap()];
    let call =
        Call { inputs: &inputs, outputs, state: &mut *program.new_state(Default::default()), checkpoint: &|| Ok(()) };
    program.run(call).map(|()| bytes.to_vec()).map_err(|error| error.to_string())
}

/// `input` with zeros for its subnormal floats, which a GPU may take them for.
fn flushed(input: &Tensor) -> Tensor {
    let Ok(values) = input.as_slice::<f32>() else { return input.clone() };
    let values = values.iter().map(|&x| if x.is_subnormal() { 0f32.copysign(x) } else { x });
    Tensor::from_vec(values.collect(), input.shape()).unwrap()
}

/// What Vulkan adds to `tolerance`: a quotient or a root may be 4 units off, and a subnormal result or factor may be
/// zero. Other arithmetic that must be exact stays so.
fn on_a_gpu(Tolerance { units, absolute }: Tolerance, op: &Op) -> Tolerance {
    let divides = matches!(op, Op::Binary { function: Binary::Div, .. } | Op::Unary { function: Unary::Sqrt, .. });
    let units = if units > 0.0 || divides { units + 4.0 } else { 0.0 };
    Tolerance { units, absolute: absolute + 128.0 * f64::from(f32::MIN_POSITIVE) }
}

/// Checks that every back end agrees with the reference, and gives the same bits on 1 and 3 threads. Gives the
/// message of the error that all of them raise, if they do.
#[track_caller]
fn compare(graph: &Arc<Graph>, inputs: &[Tensor], tolerance: Option<Tolerance>) -> Option<String> {
    let (usual, dtype) = (run(graph, inputs, &ReferenceBackend, 1), graph.value(graph.outputs()[0].1).ty.dtype);
    for (name, backend) in devices::all() {
        let (backend, is_gpu) = (&*backend, devices::is_gpu(&*backend));
        let (mut inputs, mut expected, mut tolerance) = (inputs.to_vec(), usual.clone(), tolerance);
        if is_gpu && tolerance.is_some() {
            inputs = inputs.iter().map(flushed).collect();
            expected = run(graph, &inputs, &ReferenceBackend, 1);
            tolerance = tolerance.map(|tolerance| on_a_gpu(tolerance, &graph.nodes()[0].op));
        }
        let inputs = &inputs[..];
        let label = || {
            let types: Vec<_> = inputs.iter().map(|input| (input.dtype(), input.shape())).collect();
            format!("{:?} of {types:?} on {name}", graph.nodes()[0].op)
        };
        let (found, threaded) = (run(graph, inputs, backend, 1), run(graph, inputs, backend, 3));
        assert_eq!([found.as_ref().err(), threaded.as_ref().err()], [expected.as_ref().err(); 2], "{}", label());
        let (Ok(found), Ok(threaded), Ok(expected)) = (found, threaded, &expected) else { continue };
        let Some(Tolerance { units, absolute }) = tolerance.filter(|_| dtype.is_float()) else {
            let differs = (0..found.len()).find(|&at| found[at] != expected[at] || threaded[at] != expected[at]);
            assert_eq!(differs.map(|byte| byte / dtype.block_bytes()), None, "{}: an element differs", label());
            continue;
        };
        let [found, threaded, expected] = [&found, &threaded, expected].map(|bytes| {
            converted(dtype, bytes, F64).as_chunks().0.iter().map(|&x| f64::from_le_bytes(x)).collect::<Vec<_>>()
        });
        let unit = if dtype == F64 { f64::EPSILON } else { f32::EPSILON.into() };
        for (index, ((found, threaded), expected)) in found.into_iter().zip(threaded).zip(expected).enumerate() {
            let same = |other: f64| found == other || found.is_nan() && other.is_nan();
            assert!(same(threaded), "{}: element {index} is {found:e}, but {threaded:e} on 3 threads", label());
            let close = expected.is_finite() && (found - expected).abs() <= units * unit * expected.abs() + absolute;
            assert!(same(expected) || close, "{}: element {index} is {found:e}, not {expected:e}", label());
        }
    }
    usual.err()
}

/// [`compare`], for an op that must succeed.
#[track_caller]
fn check(inputs: &[Tensor], tolerance: Option<Tolerance>, op: impl FnOnce(&[ValueId]) -> Op) {
    assert_eq!(compare(&graph_of(inputs, op).unwrap(), inputs, tolerance), None);
}

/// [`check`], unless the op is not defined on these dtypes.
#[track_caller]
fn check_if_defined(inputs: &[Tensor], tolerance: Option<Tolerance>, op: impl FnOnce(&[ValueId]) -> Op) {
    if let Ok(graph) = graph_of(inputs, op) {
        assert_eq!(compare(&graph, inputs, tolerance), None);
    }
}
