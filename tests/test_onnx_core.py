"""ONNX's core operators, in what the node suite leaves out: old opsets, integers, empty inputs and mistakes."""

import hotshoe as hs
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, printer
from onnx_cases import DRIVERS, assert_same, check, function, model, run

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
NAN, INF = float("nan"), float("inf")


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def ints(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def case(operator, *inputs, opset=21, outputs=1, then=None, **attributes):
    """One node, with `then` as what is expected of it. An input that is no array is int64, and None is left out."""
    arrays = {
        f"x{index}": array if isinstance(array, np.ndarray) else i64(array)
        for index, array in enumerate(inputs)
        if array is not None
    }
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    node = helper.make_node(operator, names, [f"y{index}" for index in range(outputs)], **attributes)
    return pytest.param(node, arrays, opset, then, id=f"{operator}-{opset}")


X = floats(2, 3, 4)
EMPTY = floats(2, 0, 4)
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]

OLD_OPSETS = [
    *(
        case(name, X, opset=opset, **axis)
        for name in ["Softmax", "LogSoftmax", "Hardmax"]
        for opset in [7, 11, 13]
        for axis in [{}, {"axis": 0}, {"axis": -2}]
    ),
    *(case(f"Reduce{name}", abs(X), opset=11, axes=[-1, 0], keepdims=0) for name in REDUCTIONS),
    case("ReduceMax", X, opset=13, axes=[1]),
    case("ReduceSum", X, [1], opset=13),
    case("Clip", X, opset=7, min=-0.5),
    case("Clip", X, opset=10, min=-0.5, max=0.25),
    case("Dropout", X, opset=7, ratio=0.3),
    case("Gemm", floats(3, 2), floats(4, 3), floats(2, 1), opset=7, transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Pad", X, opset=7, pads=[0, 1, 2, 1, 0, -1], value=1.5),
    case("Pad", X, opset=10, pads=[0, 2, 1, 0, 1, 3], mode="reflect"),
    case("Scatter", X, np.ones((1, 1, 4), np.int64), floats(1, 1, 4), opset=9, axis=1),
    case("Slice", X, opset=9, starts=[1, -3], ends=[INT64_MAX, -1], axes=[0, 2]),
    case("Slice", X, opset=7, starts=[1], ends=[2]),
    case("Split", X, opset=7, outputs=2, axis=2, split=[1, 3]),
    case("Split", X, opset=11, outputs=3, axis=-2),
    case("Squeeze", floats(1, 3, 1), opset=11, axes=[-1]),
    case("Squeeze", floats(1, 3, 1), opset=7),
    case("TopK", X, opset=9, outputs=2, k=2, axis=1),
    case("TopK", X, [3], opset=10, outputs=2),
    case("Unsqueeze", X, opset=11, axes=[-1, 0, 2]),
]

AXES = [
    case("ArgMin", ints(9, 40), axis=-1, select_last_index=1, keepdims=0),
    case("ArgMax", ints(40, 9), axis=-2),
    case("CenterCropPad", X, [7, 2], axes=[-1, 1]),
    case("Compress", X, np.array([False, True]), axis=-2),
    case("Concat", X, floats(2, 1, 4), EMPTY, X, axis=-2),
    case("CumSum", X, -2, exclusive=1, reverse=1),
    case("DepthToSpace", floats(2, 18, 2, 3), blocksize=3),
    case("DepthToSpace", floats(2, 18, 2, 3), blocksize=3, mode="CRD"),
    case("Expand", floats(3, 1), [2, 1, 1]),
    case("EyeLike", ints(3, 5), k=-1, dtype=TensorProto.DOUBLE),
    case("Flatten", X, axis=3),
    case("Gather", X, -1, axis=-2),
    case("Gather", X, i32([[-4, 3], [0, 0]]), axis=-1),
    case("GatherElements", X, [[[-1, 0], [1, -3]]], axis=-2),
    case("GatherND", X, [[[-1], [0]], [[2], [1]]], batch_dims=1),
    case("GatherND", X, [[[3], [0], [1]], [[-1], [2], [2]]], batch_dims=2),
    case("GatherND", X, [1, -1]),
    case("OneHot", [[-1, 5], [0, -4]], 3, f32([2, 7]), axis=0),
    case("Pad", X, [1, -1, -2, 3], f32(9), [-1, 1]),
    *(case("Pad", X, [0, 1, -1, 0, 2, 2], mode=mode) for mode in ["edge", "reflect", "wrap"]),
    case("PRelu", X, floats(3, 1)),
    case("Reshape", X, [0, -1, 2, 1]),
    case("ReverseSequence", X, [2, 0, 1]),
    case("ReverseSequence", X, [3, 2], batch_axis=0, time_axis=1),
    case("ScatterElements", X, [[[-1, 0], [-1, 1]]], floats(1, 2, 2), axis=-2, reduction="add"),
    case("ScatterND", X, [[1, -1], [1, 2]], floats(2, 4), reduction="max"),
    case("Shape", X, start=2, end=1),
    case("Slice", X, [-1, 9], [INT64_MIN, -9], [2, -2], [-3, -1]),
    case("Slice", X, [-9], [INT64_MIN], [2], [-1]),
    case("Slice", X, [1], [INT64_MAX], [2], [1000]),
    case("SpaceToDepth", floats(2, 2, 6, 3), blocksize=3),
    case("Split", floats(7), outputs=3, num_outputs=3),
    case("Tile", X, [2, 1, 3]),
    case("TopK", ints(30, 3), [5], outputs=2, axis=-2, largest=0),
    case("Trilu", X, -1, upper=0),
    case("Trilu", X, 100),
    case("Unique", ints(2, 30, dtype=np.int64) // 9, outputs=4, axis=-1, sorted=0),
    case("Unique", ints(5, 6).astype(np.float32), outputs=4),
]

DTYPES = [
    *(case(name, ints(3, 4), i32([3, -3, 7, -1])) for name in ["Add", "Div", "Max", "Mod", "Mul", "Sub"]),
    *(case(name, ints(3, 4)) for name in ["Abs", "Neg", "NonZero", "Relu", "Sign"]),
    *(case(f"Reduce{name}", ints(3, 4), [1]) for name in ["L1", "L2", "Max", "Mean", "Min", "Prod", "Sum"]),
    *(case(name, floats(3, 4, dtype=np.float64)) for name in ["Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Relu"]),
    case("Add", [2**62 + 1], [2**53 + 1]),
    case("Cast", f32([-1.9, 2.9, 0, -0.0]), to=TensorProto.INT8),
    case("Cast", [0, 256, -1], to=TensorProto.BOOL),
    case("Clip", ints(3, 4), i32(4), i32(-2)),
    case("CumSum", ints(3, 4), i32(1)),
    case("Det", floats(3, 4, 4)),
    case("Det", f32([[0, 1, 2], [0, 3, 4], [0, 5, 6]])),
    case("Equal", np.array([True, False]), np.array([[True], [False]])),
    case("MatMul", ints(2, 3, 4), ints(4)),
    case("MatMul", floats(4, dtype=np.float64), floats(2, 4, 3, dtype=np.float64)),
    case("Mod", ints(3, 4), i32([3, -3, 7, -2]), fmod=1),
    case("Pad", X > 0, [0, 1, 0, 0, 0, 1]),
    case("Pow", f32([-1, -2, 3]), [2**24 + 1, 3, -2]),
    case("Pow", i32([2, 9, -3]), f32([3, 0.5, 2])),
    case("Pow", ints(3, 4), 3),
    case("Pow", floats(3), f32([[2]])),
    case("Range", 2**60, 2**60 - 7, -3),
    case("Range", f32(0), f32(0.3), f32(0.1)),
    case("Softplus", f32([-100, -20, 0, 20, 100])),
    case("Where", X > 0, floats(4, dtype=np.float16), floats(3, 1, dtype=np.float16)),
]

EMPTY_AND_SCALAR = [
    *(case(name, x) for name in ["Relu", "Shape", "Size", "Transpose", "IsNaN", "Squeeze"] for x in [EMPTY, f32(-1)]),
    *(case(f"Reduce{name}", EMPTY, [axis]) for name in ["Sum", "Prod", "Max", "L2"] for axis in [1, 2]),
    case("Add", EMPTY, floats(1, 4)),
    case("ArgMax", EMPTY, axis=2),
    case("Compress", X, np.array([False, False]), axis=0),
    case("Concat", EMPTY, EMPTY, axis=0),
    case("ConstantOfShape", [], value=numpy_helper.from_array(i32([7]))),
    case("ConstantOfShape", [2, 0]),
    case("CumSum", EMPTY, 1, exclusive=1),
    case("Expand", f32(2), [3, 0]),
    case("Flatten", f32(2), axis=0),
    case("Gather", X, [], axis=1),
    case("Gemm", floats(0, 3), floats(3, 2), floats(2)),
    case("MatMul", floats(2, 0), floats(0, 3)),
    case("MatMul", floats(3), floats(3)),
    case("NonZero", EMPTY),
    case("Pad", EMPTY, [0, 1, 0, 0, 1, 0]),
    case("Range", 3, 3, -1),
    case("ReduceMean", f32(2)),
    case("Reshape", EMPTY, [-1, 8]),
    case("Reshape", floats(1, 1), []),
    case("ScatterND", X, np.zeros((0, 2), np.int64), floats(0, 4)),
    case("Slice", X, [2], [1], [1]),
    case("Slice", EMPTY, [-1], [INT64_MIN], [1], [-1]),
    case("Softmax", EMPTY, axis=1),
    case("Split", X, [0, 2], outputs=2),
    case("Tile", X, [1, 0, 2]),
    case("TopK", X, [0], outputs=2),
    case("Trilu", floats(0, 3)),
    case("Unique", floats(0), outputs=4),
    case("Unsqueeze", f32(2), [0, 1]),
]

# ONNX Runtime lacks these or departs from the specification.
BY_SPECIFICATION = [
    case("Dropout", f32([1, 2]), opset=9, outputs=2, then=[f32([1, 2]), f32([1, 1])]),
    case("Dropout", f32([1, 2]), opset=10, outputs=2, then=[f32([1, 2]), np.array([True, True])]),
    case("Gemm", f32([[2]]), f32([[3]]), f32(NAN), beta=0.0, then=[f32([[6]])]),
    case("NonZero", f32(3), then=[np.zeros((0, 1), np.int64)]),
    case("OneHot", [-1, 1], 2, f32([0, 1]), opset=9, then=[f32([[0, 0], [0, 1]])]),
    case("Pad", i32([1, 2, 3]), [5, 6], mode="reflect", then=[np.pad(i32([1, 2, 3]), (5, 6), "reflect")]),
    case("Pad", i32([1]), [2, 1], mode="reflect", then=[i32([1, 1, 1, 1])]),
    case("Pad", i32([1, 2, 3]), [3, -5], i32(7), then=[i32([7])]),
    case("PRelu", i32([-2, 3]), i32([4]), then=[i32([-8, 3])]),
    case("ReduceLogSumExp", f32([[-INF, -INF], [1000, 1000]]), [1], then=[f32([[-INF], [1000.6931]])]),
    case("ReduceMean", i32([2**31 - 1] * 3), then=[i32([2**31 - 1])]),
    case("ReduceSumSquare", f32([-3]), [], noop_with_empty_axes=1, then=[f32([9])]),
    case(
        "ScatterElements",
        [INT64_MAX, -1],
        [0, 1],
        [INT64_MAX, 0],
        opset=29,
        reduction="mean",
        then=[i64([INT64_MAX, -1])],
    ),
    case("ScatterND", f32([1]), np.zeros((2, 0), np.int64), f32([[2], [4]]), reduction="add", then=[f32([7])]),
    case("Slice", X, [INT64_MAX], [INT64_MIN], [0], [INT64_MIN], then=[X[1:]]),
    case("Trilu", X, INT64_MAX, upper=0, then=[X]),
    case("Unique", f32([NAN, 0, -INF, -0.0, NAN, -1]), then=[f32([-INF, -1, 0, NAN])]),
    case("Unique", np.array([2**63, 1], np.uint64), then=[np.array([1, 2**63], np.uint64)]),
]

EQUATIONS = [
    ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
    ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("abcd,dbe->eca", (2, 3, 4, 5), (5, 3, 2)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...i", (3, 2, 3)),
    ("iji,jj->i", (3, 2, 3), (2, 2)),
    ("ba,aC", (2, 3), (3, 4)),
    ("ij,kl->", (2, 3), (4, 5)),
    ("i,i,i", (3,), (3,), (3,)),
    ("ij,jk", (2, 1), (3, 4)),
    ("ij,jk", (2, 0), (0, 4)),
    (" , i -> i", (), (3,)),
]

MISTAKES = [
    case("Add", X, floats(3), then="do not match"),
    case("Add", X, ints(4), then="int32"),
    case("ArgMax", EMPTY, axis=1, then="no elements"),
    case("BitShift", ints(2), ints(2), direction="UP", then='`direction` is "UP"'),
    case("Compress", X, np.array([False, False, True]), axis=0, then="index 2 is out of range"),
    case("Concat", X, floats(2, 3), axis=0, then="cannot join"),
    case("ConstantOfShape", [2**40, 2**40], then="too large"),
    case("ConstantOfShape", [-1], then="negative"),
    case("DepthToSpace", floats(1, 4, 1, 1), blocksize=0, then="`blocksize` is 0"),
    case("DepthToSpace", floats(1, 6, 1, 1), blocksize=2, then="6 channels"),
    case("Det", X, then="square"),
    case("Div", ints(3), i32([1, 0, 1]), then="zero"),
    case("Dropout", X, f32(0.5), np.array(True), then="`training_mode`"),
    case("Einsum", X, equation="ij", then="does not fit"),
    case("Einsum", X, equation="ijk->l", then="no input has"),
    case("Einsum", X, X, equation="ijk,kji", then="differ in size"),
    case("Flatten", X, axis=4, then="axis 4 is out of range"),
    case("Gather", X, 2, then="index 2 is out of range"),
    case("Gather", X, [0, -4], axis=1, then="index -4 is out of range"),
    case("Gather", EMPTY, [0], axis=1, then="index 0 is out of range"),
    case("GatherElements", X, [[[4]]], axis=2, then="index 4 is out of range"),
    case("GatherND", X, [[0, 3]], then="index 3 is out of range"),
    case("GatherND", X, [[0]], batch_dims=9, then="share 9 axes"),
    case("Gelu", X, approximate="fast", then='`approximate` is "fast"'),
    case("Gemm", floats(2, 3), floats(3, 1), floats(2, 5), then="cannot repeat"),
    case("MatMul", X, X, then="cannot multiply"),
    case("OneHot", [0], 2**50, f32([0, 1]), then="limit"),
    case("Pad", X, [1, 1], then="do not fit"),
    case("Pad", floats(3), [INT64_MIN, INT64_MIN], then="cut off more"),
    case("Pad", floats(3), [INT64_MAX, INT64_MAX], mode="edge", then="too large"),
    case("Pad", floats(0), [1, 1], mode="edge", then="no elements"),
    case("Range", 0, 5, 0, then="must not be 0"),
    case("Range", 0, 2**50, 1, then="limit"),
    case("Range", f32(0), f32(NAN), f32(1), then="no end"),
    case("ReduceSum", X, [3], then="axis 3 is out of range"),
    case("Relu", X, alpha=1.0, then="`alpha`"),
    case("Reshape", X, [-1, -1], then="cannot reshape"),
    case("Reshape", X, [5, -1], then="cannot reshape"),
    case("Reshape", floats(3), [3, 0], then="cannot reshape"),
    case("ReverseSequence", X, [1, 3, 1], then="out of range"),
    case("ScatterElements", X, [[[2]]], floats(1, 1, 1), then="index 2 is out of range"),
    case("ScatterND", X, [[0]], floats(1, 4), then="the updates have shape"),
    case("Slice", X, [0], [1], [0], [0], then="no step 0"),
    case("Slice", X, [0, 0], [1, 1], [0, -3], then="twice"),
    case("Split", floats(7), outputs=2, opset=13, then="cannot split"),
    case("Split", X, [INT64_MAX, INT64_MAX, 4], outputs=3, then="cannot split"),
    case("Squeeze", X, [0], then="not of size 1"),
    case("TensorScatter", X, floats(2, 2, 4), [0, 2], opset=24, then="index 3 is out of range"),
    case("Tile", X, [2**40] * 3, then="too large"),
    case("TopK", X, [5], outputs=2, then="k is 5"),
    case("Transpose", X, perm=[0, 0, 1], then="no order"),
    case("Unsqueeze", X, [INT64_MIN], then="out of range"),
]


def variants(node, arrays, opset):
    """Models and their arguments, with all, one and none of the inputs as arguments, and the others stored."""
    for count in {len(arrays), 1, 0}:
        arguments, stored = dict(list(arrays.items())[:count]), dict(list(arrays.items())[count:])
        yield model(node, arguments, node.output, stored, opset), arguments


@pytest.mark.parametrize(("node", "arrays", "opset", "_"), OLD_OPSETS + AXES + DTYPES + EMPTY_AND_SCALAR)
def test_an_operator_matches_onnx_runtime(node, arrays, opset, _):
    for built, arguments in variants(node, arrays, opset):
        check(built, arguments)


@pytest.mark.parametrize(("node", "arrays", "opset", "wanted"), BY_SPECIFICATION)
def test_an_operator_follows_the_specification(node, arrays, opset, wanted):
    for built, arguments in variants(node, arrays, opset):
        for driver in DRIVERS:
            assert_same(run(built, arguments, driver), wanted)


@pytest.mark.parametrize(("node", "arrays", "opset", "message"), MISTAKES)
def test_a_mistake_is_explained(node, arrays, opset, message):
    for built, arguments in variants(node, arrays, opset):
        for driver in DRIVERS:
            with pytest.raises(hs.Error, match=message):
                run(built, arguments, driver)


@pytest.mark.parametrize("equation_and_shapes", EQUATIONS, ids=lambda row: row[0])
def test_einsum_matches_numpy(equation_and_shapes):
    equation, *shapes = equation_and_shapes
    node, arrays, opset, _ = case("Einsum", *(floats(*shape) for shape in shapes), equation=equation).values
    for built, arguments in variants(node, arrays, opset):
        assert_same(run(built, arguments), [np.einsum(equation, *arrays.values())], atol=1e-5)


def test_a_shape_that_is_an_argument_may_change_between_calls():
    node = helper.make_node("Reshape", ["x", "shape"], ["y"])
    call = function(model(node, {"x": X, "shape": i64([1, 1])}, ["y"]))
    for shape in [[6, 4], [2, 12], [6, 4]]:
        assert_same(call([X, i64(shape)]), [X.reshape(shape)])


def test_float16_is_rounded_between_operators_only_where_the_model_casts():
    x, one = np.array([2**-12], np.float16), {"one": np.float16(1)}
    add, sub = helper.make_node("Add", ["x", "one"], ["sum"]), helper.make_node("Sub", ["sum", "one"], ["y"])
    assert_same(run(model([add, sub], {"x": x}, ["y"], one), [x]), [x])
    wide, cast = f32([1 + 2**-12]), helper.make_node("Cast", ["x"], ["sum"], to=TensorProto.FLOAT16)
    assert_same(run(model([cast, sub], {"x": wide}, ["y"], one), [wide]), [np.zeros_like(x)])


def test_the_logarithm_of_a_sum_of_exponentials_is_accurate_near_and_far_from_zero():
    x = f32([[0, -18], [0, 0], [-60, -61], [-INF, -INF], [INF, 0], [3, 0], [NAN, 0]])
    nodes = [
        helper.make_node("Exp", ["x"], ["terms"]),
        helper.make_node("ReduceSum", ["terms", "axes"], ["sum"], keepdims=0),
        helper.make_node("Log", ["sum"], ["y"]),
    ]
    with np.errstate(all="ignore"):
        wanted = np.log(np.exp(x.astype(np.float64)).sum(1)).astype(np.float32)
    for driver in DRIVERS:
        assert_same(run(model(nodes, {"x": x}, ["y"], {"axes": i64([1])}), [x], driver), [wanted], atol=0)


def random_step(rng, x):
    """An operator, its inputs (None stands for `x`) and attributes, and what NumPy makes of it."""
    axis = int(rng.integers(-x.ndim, x.ndim))
    size, other = x.shape[axis], rng.integers(-3, 4, [size if rng.random() < 0.5 else 1 for size in x.shape])
    other = other.astype(x.dtype)
    match rng.choice(["transpose", "transpose", "slice", "reshape", "expand", "elementwise", "reduce", "along"]):
        case "transpose":
            order = rng.permutation(x.ndim).tolist()
            return "Transpose", [None], {"perm": order}, x.transpose(order)
        case "slice":
            start, step = int(rng.integers(size)), int(rng.choice([-2, -1, 1, 2]))
            bounds = [i64([value]) for value in [start, INT64_MAX if step > 0 else INT64_MIN, axis, step]]
            return "Slice", [None, *bounds], {}, x.take(range(size)[start::step], axis)
        case "reshape":
            shape = [x.size]
            for _ in range(rng.integers(4)):
                part = rng.choice([part for part in range(1, 13) if shape[-1] % part == 0])
                shape[-1:] = [part, shape[-1] // part]
            return "Reshape", [None, i64(shape)], {}, x.reshape(shape)
        case "expand":
            shape = [2] * (x.ndim < 4) + [3 if size == 1 else size for size in x.shape]
            return "Expand", [None, i64(shape)], {}, np.broadcast_to(x, shape)
        case "elementwise":
            choices = [
                ("Neg", [None], {}, -x),
                ("Add", [None, None], {}, x + x),
                ("Sub", [other, None], {}, other - x),
                ("Max", [None, other], {}, np.maximum(x, other)),
                ("Where", [other > 0, None, other], {}, np.where(other > 0, x, other)),
            ]
        case "reduce":
            axes = tuple({axis % x.ndim, int(rng.integers(x.ndim))})
            keep = len(axes) == x.ndim or rng.random() < 0.5
            choices = [
                (name, [None, i64(axes)], {"keepdims": int(keep)}, fold.reduce(x, axes, x.dtype, keepdims=keep))
                for name, fold in [("ReduceSum", np.add), ("ReduceMin", np.minimum)]
            ]
        case _:
            indices = rng.integers(-size, size, 3)
            choices = [
                ("Concat", [None, None], {"axis": axis}, np.concatenate([x, x], axis)),
                ("CumSum", [None, i64(axis)], {}, x.cumsum(axis, x.dtype)),
                ("Gather", [None, indices], {"axis": axis}, x.take(indices, axis)),
            ]
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize("seed", range(20))
def test_random_chains_match_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        # Small whole numbers, whose sums are exact in any order.
        start = ints(*rng.integers(1, 7, rng.integers(1, 5)), dtype=rng.choice([np.float32, np.int32, np.float64]))
        values, nodes, stored = {"v0": start}, [], {}
        for step in range(8):
            operator, inputs, attributes, result = random_step(rng, values[f"v{step}"])
            names = [f"v{step}" if array is None else f"c{step}_{index}" for index, array in enumerate(inputs)]
            stored |= {name: array for name, array in zip(names, inputs, strict=True) if array is not None}
            nodes.append(helper.make_node(operator, names, [f"v{step + 1}"], **attributes))
            values[f"v{step + 1}"] = result
        outputs = [f"v{rng.integers(1, 8)}", "v8"]
        built = model(nodes, {"v0": start}, outputs, stored)
        for driver in DRIVERS:
            found = run(built, [start], driver)
            assert_same(found, [values[name] for name in outputs], 0, 0, printer.to_text(built))
