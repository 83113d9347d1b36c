"""ONNX's neural-network operators against ONNX Runtime, where ONNX's own suite has no case."""

import itertools

import hotshoe as hs
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_cases import DRIVERS, assert_same, check, function, model, run

AUTO_PADS = ["VALID", "SAME_UPPER", "SAME_LOWER"]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def single(operator, arrays, outputs=1, opset=21, arguments=(0,), **attributes):
    """A model of one node, and its arguments. The other arrays are initializers, and `None` is left out."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(arrays)]
    results = [f"y{index}" for index in range(outputs)]
    given = {names[index]: arrays[index] for index in arguments if index < len(names) and names[index]}
    stored = {name: array for name, array in zip(names, arrays, strict=True) if name and name not in given}
    return model(helper.make_node(operator, names, results, **attributes), given, results, stored, opset), given


def agrees(*node, **attributes):
    check(*single(*node, **attributes), rtol=1e-4, atol=2e-5)


def agrees_with_reference(*node, **attributes):
    """For what ONNX Runtime does not run, or gets wrong, as it does Col2Im with padding in three axes."""
    built, given = single(*node, **attributes)
    for driver in DRIVERS:
        assert_same(run(built, given, driver), ReferenceEvaluator(built).run(None, given), 1e-4, 2e-5)


def draw_window(rng):
    """The sizes of one to three axes, and the attributes of a window that fits them."""
    rank = rng.integers(1, 4)
    kernel, strides, dilations = (rng.integers(1, most + 1, rank) for most in (4, 3, 2))
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    window["pads"] = rng.integers(0, np.tile(kernel, 2))
    if rng.random() < 0.3:
        # ONNX Runtime pads only undilated windows, and goes astray where they leave gaps.
        window = {"kernel_shape": kernel, "strides": np.minimum(strides, kernel)}
    sizes = (kernel - 1) * dilations + rng.integers(2, 6, rank)
    window = {name: values.tolist() for name, values in window.items()}
    return sizes.tolist(), window if "pads" in window else {**window, "auto_pad": str(rng.choice(AUTO_PADS))}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolutions(operator, seed):
    rng = np.random.default_rng(seed)
    (sizes, window), (batch, groups, depth, outputs) = draw_window(rng), rng.integers(1, 4, 4).tolist()
    filters = (groups * outputs, depth) if operator == "Conv" else (groups * depth, outputs)
    if operator == "ConvTranspose":
        window["output_padding"] = rng.integers(0, window["strides"]).tolist()
        if "pads" in window and seed % 3 == 0:
            del window["pads"]
            window["output_shape"] = (np.multiply(sizes, window["strides"]) - window["strides"] + 1).tolist()
    arrays = [normal(batch, groups * depth, *sizes), normal(*filters, *window["kernel_shape"])]
    arrays += [normal(groups * outputs)] * (seed % 2)
    agrees(operator, arrays, arguments=range(1 + seed % 3), opset=[7, 11, 22][seed % 3], group=groups, **window)


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(16, 8, 4), (8, 4, 2), (2, 5, 0), (3, 2, 7), (3, 1, 4)])
def test_transposed_convolutions_upsample_speech(kernel, stride, pad):
    arrays = [normal(1, 32, 21), normal(32, 16, kernel), normal(16)]
    agrees("ConvTranspose", arrays, strides=[stride], pads=[pad, pad])


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_pools(operator, seed):
    rng = np.random.default_rng(seed)
    sizes, window = draw_window(rng)
    name, value = {"MaxPool": ("storage_order", 0), "AveragePool": ("count_include_pad", 0), "LpPool": ("p", 2)}[
        operator
    ]
    window |= {name: value + seed % 2, "ceil_mode": int("pads" in window and rng.random() < 0.5)}
    if window.get("count_include_pad") and window["ceil_mode"]:
        window.pop("dilations")
    # Rounding makes ties, of which the first must win.
    agrees(operator, [normal(2, 3, *sizes).round()], outputs=1 + (operator == "MaxPool"), **window)


@pytest.mark.parametrize("seed", range(10))
def test_col2im(seed):
    sizes, window = draw_window(np.random.default_rng(seed))
    window.pop("auto_pad", None)
    places = run(*single("MaxPool", [normal(1, 1, *sizes)], **window))[0].size
    kernel = window.pop("kernel_shape")
    agrees_with_reference(
        "Col2Im", [normal(2, 3 * np.prod(kernel), places), np.int64(sizes), np.int64(kernel)], **window
    )


IMAGE = normal(2, 6, 5, 7)
CHANNELS = [normal(6, seed=1), normal(6, seed=2), normal(6, seed=3), np.exp(normal(6))]
BOXES = np.float32([[0, 0, 6, 4], [-3, 1.5, 4, 9], [2, 2, 2.2, 2.1], [5, 4, 1, 1]])
NODES = [
    ("MaxPool", [(IMAGE * 30).astype(np.int8)], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1]}),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "opset": 7}),
    ("AveragePool", [IMAGE], {"kernel_shape": [3, 3], "pads": [1] * 4, "opset": 7}),
    ("GlobalLpPool", [IMAGE], {"p": 3}),
    ("GlobalMaxPool", [normal(2, 3, 4)], {}),
    ("GlobalAveragePool", [normal(2, 3, 4, 2, 3)], {}),
    *[("BatchNormalization", [IMAGE, *CHANNELS], {"opset": opset, "momentum": 0.5}) for opset in (7, 9, 14, 15)],
    ("BatchNormalization", [normal(4, 6), *CHANNELS], {"epsilon": 0.1}),
    ("BatchNormalization", [IMAGE, *np.exp(normal(4, 6, 5, 7) / 4)], {"opset": 7, "spatial": 0}),
    ("BatchNormalization", [IMAGE, *CHANNELS], {"training_mode": 1, "outputs": 3}),
    ("InstanceNormalization", [normal(2, 6, 9), *CHANNELS[:2]], {"opset": 7}),
    ("GroupNormalization", [IMAGE, *CHANNELS[:2]], {"num_groups": 3}),
    ("LayerNormalization", [IMAGE, normal(7)], {}),
    ("LayerNormalization", [IMAGE, normal(5, 7), normal(7)], {"axis": 2, "outputs": 3}),
    ("LayerNormalization", [IMAGE, normal(2, 1, 1, 7), normal(2, 1, 1, 7, seed=1)], {}),
    ("LayerNormalization", [IMAGE.astype(np.float64), normal(7).astype(np.float64)], {}),
    ("RMSNormalization", [IMAGE, normal(5, 7)], {"axis": -2, "opset": 23}),
    ("LpNormalization", [IMAGE.round()], {"axis": 0, "p": 1}),
    ("MeanVarianceNormalization", [IMAGE], {"axes": [2, 3], "opset": 9}),
    ("LRN", [IMAGE], {"size": 15, "alpha": 2.0}),
    *[
        (operator, [IMAGE, *scales], {"mode": mode, **attributes})
        for mode in ("nearest", "linear")
        for operator, scales, attributes in [
            ("Upsample", [], {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5]}),
            ("Upsample", [np.float32([1, 1, 2.5, 3])], {"opset": 9}),
            ("Resize", [np.float32([1, 1, 0.6, 1.7])], {"opset": 10}),
            ("Resize", [np.float32([]), np.float32([]), np.int64([2, 6, 8, 3])], {"opset": 11}),
        ]
    ],
    ("Resize", [normal(1, 1, 10), None, np.float32([1, 1, 0.7])], {}),
    ("Resize", [np.arange(24, dtype=np.int32).reshape(2, 3, 4), None, np.float32([2, 1, 1.5])], {}),
    *[
        ("RoiAlign", [IMAGE, BOXES[:count], np.int64([1, 0, 1, 0])[:count]], {"output_width": 3, **attributes})
        for count, attributes in [
            (4, {"opset": 10}),
            (3, {"mode": "max", "sampling_ratio": 2}),
            (3, {"spatial_scale": 0.5, "output_height": 2}),
        ]
    ],
    ("DFT", [normal(2, 9, 3, 2), np.int64(12)], {"opset": 17}),
    ("DFT", [normal(2, 3, 9, 1), np.int64(7)], {"onesided": 1}),
    ("DFT", [normal(2, 8, 2)], {"inverse": 1}),
    ("STFT", [normal(2, 50, 1), np.int64(7), normal(12)], {}),
    ("STFT", [normal(2, 50), np.int64(5), normal(20), np.int64(20)], {}),
    ("MelWeightMatrix", [*np.int64([20, 400, 16000]), *np.float32([20, 7600])], {}),
    ("AffineGrid", [normal(2, 2, 3), np.int64([2, 1, 4, 3])], {"align_corners": 1}),
]


@pytest.mark.parametrize(("operator", "arrays", "attributes"), NODES, ids=[node[0] for node in NODES])
def test_node(operator, arrays, attributes):
    agrees(operator, arrays, **attributes)


def test_group_normalization_scales_whole_groups_before_opset_21():
    scale, bias = normal(2, 3)
    (found,) = run(*single("GroupNormalization", [IMAGE, scale, bias], opset=18, num_groups=3))
    groups = IMAGE.reshape(2, 3, -1)
    standard = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    assert_same([found], [(standard * scale[:, None] + bias[:, None]).reshape(IMAGE.shape)], atol=1e-5)


@pytest.mark.parametrize("length", [6, 7, 12])
def test_inverse_transform_of_half_a_spectrum(length):
    agrees_with_reference("DFT", [normal(2, 5, 2), np.int64(length)], inverse=1, onesided=1)


@pytest.mark.parametrize("sizes", [(3, 11), (10, 4), (1, 7)])
@pytest.mark.parametrize("mapping", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("mode", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil", "linear", "cubic"])
def test_resize(mode, mapping, sizes):
    how = {"mode": mode} if mode in ("linear", "cubic") else {"nearest_mode": mode}
    agrees("Resize", [IMAGE, None, None, np.int64(sizes)], axes=[2, 3], coordinate_transformation_mode=mapping, **how)


@pytest.mark.parametrize(("mode", "exclude"), list(itertools.product(["linear", "cubic"], [0, 1])))
def test_resize_with_antialiasing(mode, exclude):
    arrays = [normal(1, 2, 23, 5), None, np.float32([1, 1, 0.3, 1.6])]
    agrees_with_reference("Resize", arrays, mode=mode, antialias=1, exclude_outside=exclude)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 2), ("linear", 2), ("cubic", 2), ("linear", 3)])
def test_grid_sample(mode, rank, padding_mode, align_corners):
    arrays = [normal(2, 3, *[4, 5, 3][:rank]), 1.5 * normal(2, *[6] * rank, rank)]
    agrees("GridSample", arrays, arguments=(0, 1), mode=mode, padding_mode=padding_mode, align_corners=align_corners)


def test_deformable_convolution():
    arrays = [normal(2, 4, 6, 5), normal(6, 2, 2, 3), normal(2, 24, 3, 2), normal(6), normal(2, 12, 3, 2)]
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    agrees("DeformConv", arrays, arguments=(0, 2, 4), group=2, offset_group=2, **window)


def test_non_max_suppression():
    boxes, scores = np.abs(normal(2, 60, 4)), normal(2, 3, 60).round(1)
    for centered in (0, 1):
        limits = [np.int64([20]), np.float32([0.3]), np.float32([-0.5])]
        agrees("NonMaxSuppression", [boxes, scores, *limits], arguments=(0, 1), center_point_box=centered)


def recurrent_arrays(operator, directions, lengths):
    """Five steps of a batch of three, with every optional input."""
    rows = {"RNN": 4, "GRU": 12, "LSTM": 16}[operator]
    arrays = [normal(5, 3, 2), *(normal(directions, *shape) / 2 for shape in [(rows, 2), (rows, 4), (2 * rows,)])]
    arrays += [lengths and np.int32(lengths), normal(directions, 3, 4)]
    return arrays + [normal(directions, 3, 4, seed=1), normal(directions, 12)] * (operator == "LSTM")


@pytest.mark.parametrize("lengths", [None, [5, 1, 3]])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "attributes", "activations"),
    [
        ("RNN", {}, []),
        ("RNN", {"clip": 0.7}, ["Relu"]),
        ("GRU", {"opset": 7}, []),
        ("GRU", {"linear_before_reset": 1, "clip": 0.9}, []),
        ("GRU", {"activation_alpha": [0.3, 0.1, 0.2, 0.4], "activation_beta": [0.4, 0.6]}, ["HardSigmoid", "Elu"]),
        ("LSTM", {}, []),
        ("LSTM", {"input_forget": 1, "clip": 0.8}, []),
        ("LSTM", {"activation_alpha": [0.2, 0.3]}, ["Sigmoid", "LeakyRelu", "Softsign"]),
    ],
)
def test_recurrent_layers(operator, attributes, activations, direction, lengths):
    directions = 1 + (direction == "bidirectional")
    attributes = {**attributes, "activations": activations * directions or None, "direction": direction}
    arrays = recurrent_arrays(operator, directions, lengths)
    agrees(operator, arrays, outputs=2 + (operator == "LSTM"), arguments=(0, 4, 5), hidden_size=4, **attributes)


def test_recurrent_layer_with_the_batch_first():
    arrays = recurrent_arrays("LSTM", 2, None)
    arrays = [array.swapaxes(0, 1).copy() if index in (0, 5, 6) else array for index, array in enumerate(arrays)]
    agrees_with_reference("LSTM", arrays, outputs=3, hidden_size=4, direction="bidirectional", layout=1)


EMPTY = normal(0, 6, 5, 7)


@pytest.mark.parametrize(
    ("operator", "arrays", "attributes", "shape"),
    [
        ("Conv", [EMPTY, normal(4, 6, 3, 3)], {}, (0, 4, 3, 5)),
        ("ConvTranspose", [EMPTY, normal(6, 4, 3, 3), normal(4)], {"strides": [2, 2]}, (0, 4, 11, 15)),
        ("MaxPool", [EMPTY], {"kernel_shape": [2, 2], "outputs": 2}, (0, 6, 4, 6)),
        ("AveragePool", [EMPTY], {"kernel_shape": [2, 2]}, (0, 6, 4, 6)),
        ("GlobalAveragePool", [EMPTY], {}, (0, 6, 1, 1)),
        ("BatchNormalization", [EMPTY, *CHANNELS], {}, EMPTY.shape),
        ("GroupNormalization", [EMPTY, *CHANNELS[:2]], {"num_groups": 2}, EMPTY.shape),
        ("LayerNormalization", [EMPTY, normal(7)], {}, EMPTY.shape),
        ("Resize", [EMPTY, None, np.float32([1, 1, 2, 2])], {"mode": "linear"}, (0, 6, 10, 14)),
        ("GridSample", [EMPTY, normal(0, 2, 3, 2)], {}, (0, 6, 2, 3)),
        ("RoiAlign", [IMAGE, BOXES[:0], np.int64([])], {}, (0, 6, 1, 1)),
        ("LSTM", [normal(5, 0, 2), normal(1, 16, 2), normal(1, 16, 4)], {}, (5, 1, 0, 4)),
        ("GRU", [normal(0, 3, 2), normal(1, 12, 2), normal(1, 12, 4)], {}, (0, 1, 3, 4)),
        ("DFT", [normal(0, 4, 1)], {}, (0, 4, 2)),
        ("RandomNormalLike", [EMPTY], {}, EMPTY.shape),
    ],
)
def test_empty_batch(operator, arrays, attributes, shape):
    for driver in DRIVERS:
        assert run(*single(operator, arrays, **attributes), driver)[0].shape == shape


FILTERS = normal(4, 6, 3, 3)
OVERHANGING = {"kernel_shape": [2], "dilations": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}


@pytest.mark.parametrize(
    ("operator", "arrays", "attributes", "message"),
    [
        ("Conv", [IMAGE, FILTERS], {"strides": [0, 1]}, "strides"),
        ("Conv", [IMAGE, FILTERS], {"pads": [1, 1]}, "pads"),
        ("Conv", [IMAGE, FILTERS], {"group": 0}, "group"),
        ("Conv", [IMAGE, FILTERS], {"kernel_shape": [2, 2]}, "kernel_shape"),
        ("Conv", [IMAGE, FILTERS], {"dilations": [3, 1]}, "does not fit"),
        ("Conv", [IMAGE, FILTERS], {"auto_pad": "SAME"}, "auto_pad"),
        ("Conv", [normal(6), FILTERS], {}, "rank 3"),
        ("ConvTranspose", [IMAGE, FILTERS], {}, "do not fit"),
        ("ConvTranspose", [IMAGE, normal(6, 1, 1, 1)], {"pads": [3, 0, 3, 0]}, "pads"),
        ("MaxPool", [IMAGE], {"kernel_shape": [2**40, 1]}, "kernel_shape"),
        ("AveragePool", [normal(1, 1, 4)], OVERHANGING, "overhang"),
        ("MaxUnpool", [normal(1, 1, 2), np.int64([[[0, 9]]])], {"kernel_shape": [2]}, "out of range"),
        ("BatchNormalization", [IMAGE, normal(5), *CHANNELS[1:]], {}, "input 1"),
        ("BatchNormalization", [IMAGE, *CHANNELS], {"opset": 9, "outputs": 5}, "output 1"),
        ("GroupNormalization", [IMAGE, *CHANNELS[:2]], {"num_groups": 4}, "4 groups"),
        ("LayerNormalization", [IMAGE, normal(7)], {"axis": 4}, "axis 4"),
        ("Resize", [IMAGE, None, np.float32([1, 1, 1, 1e12])], {}, "table"),
        ("Resize", [IMAGE, None, np.float32([1, 1, 1, -1])], {}, "scales"),
        ("Resize", [IMAGE], {}, "exactly one"),
        ("RNN", recurrent_arrays("RNN", 1, [6, 1, 1]), {}, "out of range"),
        ("RNN", recurrent_arrays("RNN", 1, [-1, 1, 1]), {}, "out of range"),
        ("GRU", recurrent_arrays("GRU", 1, None), {"direction": "bidirectional"}, "input 1"),
        ("RNN", recurrent_arrays("RNN", 1, None), {"activations": ["Gelu"]}, "Gelu"),
        ("SoftmaxCrossEntropyLoss", [normal(2, 3), np.int64([0, 3])], {}, "out of range"),
        ("RoiAlign", [IMAGE, BOXES, np.int64([0, 1, 2, 0])], {}, "image 2"),
        ("RoiAlign", [IMAGE, BOXES * 1e9, np.int64([0] * 4)], {}, "samples"),
        ("DFT", [normal(1, 5000, 1)], {}, "at most 4096"),
        ("Multinomial", [np.float32([[0, np.nan]])], {}, "NaN"),
    ],
)
def test_unfitting_node_is_refused(operator, arrays, attributes, message):
    with pytest.raises((hs.InvalidArgumentError, hs.MalformedError, hs.UnsupportedError), match=message):
        run(*single(operator, arrays, **attributes))


DRAWS = 40_000


@pytest.mark.parametrize(
    ("operator", "arrays", "attributes", "dtype", "quartiles"),
    [
        ("RandomNormal", [], {"shape": [DRAWS], "mean": 3.0, "scale": 2.0}, np.float32, [1.651, 3, 4.349]),
        ("RandomNormalLike", [np.zeros(DRAWS)], {}, np.float64, [-0.674, 0, 0.674]),
        ("RandomUniform", [], {"shape": [DRAWS], "low": -1.0, "high": 3.0}, np.float32, [0, 1, 2]),
        ("RandomUniformLike", [np.zeros(DRAWS)], {"dtype": TensorProto.FLOAT16}, np.float16, [0.25, 0.5, 0.75]),
    ],
)
def test_random_numbers_have_their_distribution(operator, arrays, attributes, dtype, quartiles):
    (draws,) = run(*single(operator, arrays, seed=1.0, **attributes))
    assert (draws.dtype, draws.shape) == (dtype, (DRAWS,))
    np.testing.assert_allclose([np.mean(draws < quartile) for quartile in quartiles], [0.25, 0.5, 0.75], atol=0.01)
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.02
    assert operator != "RandomUniformLike" or draws.max() < 1


def test_random_choices_have_their_chances():
    chances = np.float32([0, 0.1, 0.9, 1])
    (hits,) = run(*single("Bernoulli", [np.tile(chances, (DRAWS, 1))], seed=1.0, dtype=TensorProto.BOOL))
    assert hits.dtype == bool
    np.testing.assert_allclose(hits.mean(0), chances, atol=0.01)

    logs = np.float32([[-np.inf, 100, 100 + np.log(3)], [0, 0, -np.inf]])
    (classes,) = run(*single("Multinomial", [logs], seed=1.0, sample_size=DRAWS))
    assert classes.dtype == np.int32
    shares = [np.bincount(row, minlength=3) / DRAWS for row in classes]
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75], [0.5, 0.5, 0]], atol=0.01)


def test_a_seed_repeats_a_contexts_draws():
    def two_calls(**seed):
        call = function(single("RandomNormal", [], shape=[8], **seed)[0])
        return [call([])[0].tolist() for _ in range(2)]

    first, second = two_calls(seed=5.0)
    assert first != second
    assert two_calls(seed=5.0) == [first, second] != two_calls(seed=6.0)
    assert two_calls() != two_calls()
