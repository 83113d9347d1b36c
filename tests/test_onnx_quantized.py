"""ONNX's quantized and attention operators, where the node suite has no case."""

import hotshoe as hs
import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_cases import DRIVERS, assert_same, expected, model, run
from onnx_single import Fed, Single, floats, i7, i8, i32, rng, scales, u8
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


def by_numpy(built, fed):
    return ReferenceEvaluator(built).run(None, fed)


def qlinear_conv(x, w, by_filter=False, **attributes):
    each = w.shape[:1] if by_filter else ()
    zero, bias = x.flat[0], rng.integers(-999, 999, w.shape[:1], np.int32)
    inputs = [Fed(x), scales(), zero, w, scales(*each), np.zeros(each, w.dtype), scales(size=2), zero, bias]
    return Single("QLinearConv", *inputs, **attributes)


def attention(*more, dtype=np.float32, queries=5, **attributes):
    shapes = [(2, 4, queries, 8), (2, 2, 5, 8), (2, 2, 5, 6)]
    return Single("Attention", *(Fed(floats(*shape, dtype=dtype)) for shape in shapes), *more, version=25, **attributes)


LIKE_ONNX_RUNTIME = [
    Single("QuantizeLinear", Fed(floats(3, 40) * 9), scales(), version=10),
    Single("QuantizeLinear", Fed(np.arange(-300, 300, dtype=np.float32) / 2), np.float32(1), np.int8(3)),
    Single("QuantizeLinear", Fed(floats(4, 3, 5)), scales(4), i8(4), axis=0, version=13),
    Single("QuantizeLinear", Fed(floats(3, 10, 2)), scales(3, 3, 2), u8(3, 3, 2), axis=-2, block_size=4),
    Single("DequantizeLinear", Fed(i32(-70000, 5, 1 << 30)), scales()),
    Single("DequantizeLinear", Fed(u8(3, 10)), scales(3, 1), u8(3, 1), block_size=64),
    Single("DequantizeLinear", Fed(i8(3, 10)), scales(10, dtype=np.float16), i8(10), axis=-1),
    Single("DynamicQuantizeLinear", Fed(floats(7, 33)), outputs="yyy"),
    Single("MatMulInteger", Fed(u8(2, 5, 40)), i7(40, 19), Fed(u8()), i7(19)),
    Single("MatMulInteger", Fed(u8(40)), u8(40, 19), u8(1), u8(1)),
    Single("MatMulInteger", Fed(u8(2, 5, 7)), Fed(u8(2, 7, 3)), u8(), u8(2, 1, 3)),
    Single("MatMulInteger", Fed(u8(0, 7)), u8(7, 3)),
    Single("QLinearMatMul", Fed(u8(5, 40)), scales(), u8(), i7(40, 19), scales(19), i7(19), scales(size=3), u8()),
    Single("ConvInteger", Fed(u8(2, 3, 9, 8)), u8(4, 3, 3, 2), Fed(u8()), u8(), pads=[1, 0, 2, 3], strides=[2, 1]),
    Single("ConvInteger", Fed(u8(1, 4, 12)), u8(6, 2, 3), u8(), u8(), group=2, dilations=[2], pads=[2, 2]),
    Single("ConvInteger", Fed(u8(1, 64, 5, 5)), u8(6, 32, 3, 3), u8(), u8(), group=2, auto_pad="SAME_LOWER"),
    Single("ConvInteger", Fed(u8(1, 2, 4, 5, 3)), u8(3, 2, 2, 2, 2)),
    qlinear_conv(u8(2, 3, 9, 8), i7(5, 3, 3, 3), by_filter=True, pads=[1, 1, 1, 1]),
    qlinear_conv(i8(1, 8, 6, 6), i7(8, 1, 3, 3), group=8, strides=[2, 2], auto_pad="SAME_UPPER"),
    qlinear_conv(u8(1, 16, 4, 4), u8(7, 16, 1, 1), kernel_shape=[1, 1]),
]

LIKE_NUMPY = [
    *(Single("MatMulInteger", Fed(a(9, 70)), b(70, 33), a(), b(33)) for a in (u8, i8) for b in (u8, i8)),
    *(Single("MatMulInteger", Fed(a(9, 70)), Fed(b(70, 33))) for a in (u8, i8) for b in (u8, i8)),
    Single("MatMulInteger", Fed(i8(2, 4, 7)), u8(7, 3), i8(2, 4, 1), u8()),
    Single("ConvInteger", Fed(i8(1, 3, 6, 6)), i8(4, 3, 3, 3), i8(), i8(4), pads=[1, 1, 1, 1]),
    Single("ConvInteger", Fed(u8(1, 60, 4, 4)), i8(4, 30, 3, 3), u8(), i8(4), group=2),
    Single("QuantizeLinear", Fed(floats(50) * 30), scales(), np.zeros((), ml_dtypes.float8_e4m3fn), saturate=0),
    Single("QuantizeLinear", Fed(floats(50) * 30), scales(), output_dtype=5, precision=10, version=23),
    Single("DequantizeLinear", Fed(u8(9)), scales(), output_dtype=10, version=23),
    attention(None, Fed(floats(2, 2, 0, 8)), Fed(floats(2, 2, 0, 6)), outputs="yyy", is_causal=1),
    attention(Fed(rng.random((5, 3)) < 0.4), dtype=np.float64, is_causal=1),
    attention(Fed(rng.random((2, 1, 5, 5)) < 0.3), softcap=2.0),
    attention(None, None, None, Fed(np.array([2, 5])), is_causal=1, left_window_size=1),
    attention(queries=0),
]

PACKINGS = [{"bits": bits} for bits in range(1, 9)] + [
    {"radix": radix, "group_size": size} for radix, size in [(3, 5), (2, 2), (4, 2), (16, 1), (5, 27), (2, 62)]
]

REFUSED = [
    (Single("QuantizeLinear", Fed(floats(3, 4)), scales(3)), r"shape \[3\].*needs \[4\]"),
    (Single("QuantizeLinear", Fed(floats(3, 4)), scales(3), axis=2), "axis 2"),
    (Single("QuantizeLinear", Fed(floats(3)), scales(), output_dtype=22), "int4"),
    (Single("QuantizeLinear", Fed(floats(3)), scales(), np.zeros((), ml_dtypes.int4)), "int4"),
    (Single("QuantizeLinear", Fed(floats(3)), scales(), u8(), output_dtype=3), "uint8.*int8"),
    (Single("DequantizeLinear", Fed(u8(3, 8)), scales(3, 3), block_size=4), r"needs \[3, 2\]"),
    (Single("MatMulInteger", Fed(u8(3, 8)), u8(7, 2)), "cannot multiply"),
    (Single("ConvInteger", Fed(u8(1, 4, 5)), u8(2, 2, 3), group=0), "0 groups"),
    (Single("Pack", Fed(u8(4)), radix=256, group_size=8, version=29), "below 2"),
    (Single("Unpack", Fed(u8(4)), np.int64(1 << 62), bits=8, version=29), "do not fill"),
    (Single("DequantizePacked", Fed(u8(18)), format="gguf:q4_0", shape=[1 << 40, 32], version=29), "18 bytes"),
    (Single("Attention", *[Fed(floats(1, 2, 6))] * 3, q_num_heads=0, kv_num_heads=2, version=23), "0 heads"),
    (attention(Fed(floats(5, 6))), r"\[5, 6\]"),
    (attention(None, Fed(floats(2, 2, 1, 8))), "together"),
    (attention(outputs="y--y", qk_matmul_output_mode=4), "qk_matmul_output_mode"),
]


@pytest.mark.parametrize("case", LIKE_ONNX_RUNTIME, ids=str)
def test_like_onnx_runtime(case):
    case.check()


@pytest.mark.parametrize("case", LIKE_NUMPY, ids=str)
def test_like_numpy(case):
    case.check(by_numpy)


@pytest.mark.parametrize("word", [onnx.TensorProto.UINT8, onnx.TensorProto.UINT32])
@pytest.mark.parametrize("packing", PACKINGS, ids=str)
def test_packing(packing, word):
    codes = rng.integers(0, packing.get("radix") or 1 << packing["bits"], (2, 67, 3), np.uint8)
    pack = Single("Pack", Fed(codes), axis=1, output_type=word, version=29, **packing)
    pack.check(by_numpy)
    [words] = by_numpy(*pack.build())
    Single("Unpack", Fed(words), np.int64(67), axis=1, version=29, **packing).check(lambda *_: [codes])


def test_a_nan_in_a_query_shows_though_blind_queries_give_zeros():
    case = attention(Fed(np.tri(5, k=-1, dtype=bool)))
    case.inputs[0].array[:, :, 3] = np.nan
    case.check(by_numpy)


@pytest.mark.parametrize(("case", "message"), REFUSED, ids=str)
def test_refused(case, message):
    with pytest.raises((hs.UnsupportedError, hs.MalformedError, hs.InvalidArgumentError), match=message):
        run(*case.build())


IMAGES = [{"x": floats(2, 3, 8, 8)} for _ in range(4)]


def small_network():
    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"], ["a"], pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "w2"], ["c"], pads=[1, 1, 1, 1], group=32),
        helper.make_node("Add", ["b", "c"], ["d"]),
        helper.make_node("GlobalAveragePool", ["d"], ["e"]),
        helper.make_node("Flatten", ["e"], ["f"]),
        helper.make_node("MatMul", ["f", "w3"], ["g"]),
        helper.make_node("Gemm", ["g", "w4", "b4"], ["y"], transB=1),
    ]
    shapes = {"w1": (32, 3, 3, 3), "b1": (32,), "w2": (32, 1, 3, 3), "w3": (32, 24), "w4": (10, 24), "b4": (10,)}
    return model(nodes, IMAGES[0], ["y"], {name: floats(*shape) / 4 for name, shape in shapes.items()})


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.rest = iter(IMAGES)

    def get_next(self):
        return next(self.rest, None)


def dynamic(source, target):
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)


def static(form):
    options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    return lambda source, target: quantization.quantize_static(source, target, Images(), form, **options)


def four_bits(form):
    def quantize(source, target):
        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, quant_format=form)
        quantizer.process()
        onnx.save(quantizer.model.model, target)

    return quantize


QUANTIZERS = {
    "ConvInteger": dynamic,
    "QuantizeLinear": static(quantization.QuantFormat.QDQ),
    "QLinearConv": static(quantization.QuantFormat.QOperator),
    "MatMulNBits": four_bits(quantization.QuantFormat.QOperator),
    "DequantizeLinear": four_bits(quantization.QuantFormat.QDQ),
}


@pytest.mark.parametrize("operator", QUANTIZERS)
def test_a_network_that_onnx_runtime_quantized(operator, tmp_path):
    onnx.save(small_network(), tmp_path / "float.onnx")
    QUANTIZERS[operator](tmp_path / "float.onnx", tmp_path / "quantized.onnx")
    quantized = onnx.load(tmp_path / "quantized.onnx")
    assert operator in {node.op_type for node in quantized.graph.node}
    for driver in DRIVERS:
        assert_same(run(quantized, IMAGES[1], driver), expected(quantized, IMAGES[1]), 1e-4, 1e-5)
