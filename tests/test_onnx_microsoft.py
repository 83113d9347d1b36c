"""The operators of `com.microsoft`, against ONNX Runtime."""

import math

import hotshoe as hs
import ml_dtypes
import numpy as np
import pytest
from onnx_cases import assert_same, expected, function, run
from onnx_single import Fed, Single, floats, i7, i8, i32, rng, scales, u8


def ms(operator, *inputs, **attributes):
    return Single(f"com.microsoft.{operator}", *inputs, **attributes)


def x(*shape, dtype=np.float32):
    return Fed(floats(*shape, dtype=dtype))


def ids(limit, *shape, dtype=np.int32):
    return Fed(rng.integers(0, limit, shape, dtype))


def n_bits(bits, k, zeros=None, bias=None, dtype=np.float32, **attributes):
    blocks = math.ceil(k / 32)
    zeros = {None: None, "packed": u8(24, math.ceil(blocks * bits / 8)), "float": floats(24, blocks) + 7}[zeros]
    weight = [u8(24, blocks, 4 * bits), scales(24 * blocks, size=0.5**bits, dtype=dtype), zeros, None, bias]
    return ms("MatMulNBits", x(2, 3, k, dtype=dtype), *weight, K=k, N=24, bits=bits, block_size=32, **attributes)


def nibbles(dtype, *shape):
    return rng.integers(ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max + 1, shape).astype(dtype)


def gather(*table, indices=((3, -1, 0), (19, 3, -20)), **attributes):
    return ms("GatherBlockQuantized", table[0], Fed(np.array(indices)), *table[1:], block_size=16, **attributes)


def attention(*more, width=48, tokens=5, **attributes):
    return ms("Attention", x(2, tokens, 12), floats(12, width) / 3, floats(width), *more, num_heads=2, **attributes)


def q_attention(weight, each, *more, **attributes):
    operands = [Fed(u8(2, 5, 12)), weight(12, 48), floats(48), Fed(scales(size=0.01)), scales(*each, size=0.01)]
    return ms("QAttention", *operands, *more, num_heads=2, **attributes)


def multi_head(*more, tokens=3, keys=5, **attributes):
    return ms("MultiHeadAttention", x(2, tokens, 16), x(2, keys, 16), x(2, keys, 16), *more, num_heads=2, **attributes)


def group_query(tokens, held, lengths, *more, total=None, packed=False, dtype=np.float32, **attributes):
    """`held` is the size of the past, and `lengths` count the new tokens too."""
    widths = [128, None, None] if packed else [64, 32, 32]
    new = [width and x(len(lengths), tokens, width, dtype=dtype) for width in widths]
    past = [None if held is None else x(len(lengths), 2, held, 16, dtype=dtype) for _ in range(2)]
    sizes = [Fed(i32(*lengths) - 1), Fed(np.int32(total or max(lengths)))]
    attributes = {"outputs": "yyy", "num_heads": 4, "kv_num_heads": 2, **attributes}
    return ms("GroupQueryAttention", *new, *past, *sizes, *more, **attributes)


def embed(segments, *more, dtype=np.float32, **attributes):
    tables = [floats(rows, 16, dtype=dtype) for rows in (30, 9, 2)]
    norm = [floats(16, dtype=dtype), floats(16, dtype=dtype)]
    inputs = [ids(30, 2, 5), segments, *tables[:2], segments and tables[2], *norm, *more]
    return ms("EmbedLayerNormalization", *inputs, **attributes)


def q_embed(kind):
    inputs = [ids(30, 2, 5), ids(2, 2, 5), kind(30, 16), kind(9, 16), kind(2, 16), kind(16), kind(16)]
    mask = Fed(i32([1, 1, 1, 0, 0], [1] * 5))
    return ms("QEmbedLayerNormalization", *inputs, mask, *scales(5), *kind(5), outputs="yy", epsilon=0.1)


def q_lstm(kind, directions, each=(), more=(None,) * 5, **attributes):
    """ONNX Runtime wants all columns to have the same zero."""
    zeros = np.full((directions, *each), 120 if kind is u8 else 0, kind().dtype)
    weights = [kind(directions, inputs, 20) for inputs in (6, 5)]
    quantization = [scales(directions, *each, size=0.01), zeros, scales(directions, *each, size=0.01), zeros]
    inputs = [x(4, 3, 6), *weights, *more, *quantization]
    return ms("DynamicQuantizeLSTM", *inputs, outputs="yyy", hidden_size=5, **attributes)


def coded(kind, *shape):
    """Codes, their scale and their zero."""
    return Fed(kind(*shape)), scales(), kind()


WAVES = floats(12, 8), floats(12, 8)
PADDING = Fed(i32([1, 1, 1, 0, 0], [0, 1, 1, 1, 1]))

CASES = [
    *(n_bits(bits, k, zeros) for bits in (2, 4, 8) for k in (64, 70) for zeros in (None, "packed")),
    n_bits(4, 70, "float"),
    n_bits(4, 64, bias=floats(24), accuracy_level=1, weight_prepacked=0),
    n_bits(4, 64, dtype=np.float16),
    *(gather(u8(20, 6 * bits), scales(20, 3), bits=bits) for bits in (2, 4, 8)),
    *(gather(u8(20, 6 * bits), scales(20, 3), u8(20, math.ceil(3 * bits / 8)), bits=bits) for bits in (2, 4, 8)),
    gather(u8(20, 16), scales(20, 2, dtype=np.float16), indices=[1, 20, -21]),
    *(gather(nibbles(kind, 20, 40), scales(20, 3)) for kind in (ml_dtypes.int4, ml_dtypes.uint4)),
    gather(nibbles(ml_dtypes.uint4, 20, 40), scales(20, 3), nibbles(ml_dtypes.uint4, 20, 3)),
    gather(nibbles(ml_dtypes.uint4, 20, 6), scales(2, 6), nibbles(ml_dtypes.uint4, 2, 6), quantize_axis=0),
    gather(nibbles(ml_dtypes.int4, 32, 20, 2), scales(2, 20, 2), gather_axis=1, quantize_axis=0),
    gather(floats(20, 32, dtype=ml_dtypes.float8_e4m3fn), scales(1, 2)),
    attention(),
    attention(Fed(i32(3, 5)), scale=0.2),
    attention(Fed(i32(4, 5, 1, 2))),
    attention(PADDING, mask_filter_value=-2.0),
    attention(ids(2, 2, 5, 5), mask_filter_value=-3.0, unidirectional=1),
    attention(None, None, x(1, 2, 5, 5), width=40, qkv_hidden_sizes=[16, 16, 8], do_rotary=0),
    attention(PADDING, x(2, 2, 2, 3, 8), tokens=2, unidirectional=1, outputs="yy"),
    attention(None, x(2, 2, 2, 0, 8), unidirectional=1, outputs="yy"),
    q_attention(i7, ()),
    q_attention(u8, (48,), Fed(i32(3, 5)), Fed(u8()), u8(48), scale=0.1, mask_filter_value=-2.0),
    q_attention(i7, (), None, u8(), i7(), x(2, 2, 2, 3, 8), unidirectional=1, outputs="yy"),
    multi_head(),
    multi_head(floats(48), PADDING, x(2, 1, 3, 5), scale=0.3, mask_filter_value=-2.0),
    multi_head(None, Fed(i32(2, 5))),
    multi_head(None, ids(2, 2, 3, 5), mask_filter_value=-3.0),
    multi_head(tokens=5, unidirectional=1, outputs="yyy"),
    multi_head(tokens=1, unidirectional=1),
    multi_head(floats(48), PADDING, None, x(2, 2, 2, 8), x(2, 2, 2, 8), keys=3, unidirectional=1, outputs="yyy"),
    multi_head(None, None, None, x(2, 2, 4, 8), x(2, 2, 4, 8), tokens=1, keys=1, outputs="yyy"),
    multi_head(None, None, None, x(2, 2, 0, 8), x(2, 2, 0, 8), keys=3, outputs="yyy"),
    ms("MultiHeadAttention", x(2, 3, 16), x(2, 2, 5, 8), x(2, 2, 5, 8), floats(48), num_heads=2),
    ms("MultiHeadAttention", x(2, 3, 16), x(2, 5, 16), x(2, 5, 8), floats(40), num_heads=2),
    group_query(5, None, [5, 5]),
    group_query(5, 0, [5, 5], packed=True, scale=0.1),
    group_query(5, 0, [3, 5]),
    group_query(5, 9, [5]),
    group_query(1, 6, [7, 4]),
    group_query(1, 9, [5, 2], softcap=1.5),
    group_query(3, 4, [7], dtype=np.float16),
    group_query(3, 9, [7], local_window_size=2),
    group_query(1, 6, [7, 2], local_window_size=3),
    group_query(5, 0, [5, 5], causal=0),
    group_query(3, 4, [7], causal=0),
    group_query(5, 0, [5, 5], *WAVES, do_rotary=1),
    group_query(1, 6, [7, 4], *WAVES, do_rotary=1, rotary_interleaved=1, packed=True),
    group_query(3, 4, [7], *WAVES, do_rotary=1),
    group_query(3, 4, [7], *WAVES, ids(12, 1, 3, dtype=np.int64), do_rotary=1),
    group_query(3, 0, [3, 3], *WAVES, Fed(np.array([[2, 7, 1], [5, 0, 4]])), do_rotary=1),
    group_query(3, 4, [7], None, None, None, x(1, 4, 3, 7), softcap=2.0),
    group_query(1, 6, [7, 4], None, None, None, x(2, 1, 1, 7), floats(4)),
    group_query(3, 4, [7], smooth_softmax=1, k_quant_type="NONE", qk_output=0),
    ms("RotaryEmbedding", x(2, 3, 32), ids(12, 2, 3, dtype=np.int64), *WAVES),
    ms("RotaryEmbedding", x(2, 3, 32), Fed(np.array([4])), *WAVES, interleaved=1, num_heads=0, scale=1.0),
    ms("RotaryEmbedding", x(2, 3, 48), Fed(np.array([0])), *WAVES, num_heads=2, rotary_embedding_dim=16),
    ms("RotaryEmbedding", x(2, 4, 3, 16), ids(12, 2, 3, dtype=np.int64), *WAVES, is_packed_batching=0),
    ms("SkipLayerNormalization", x(2, 3, 16), x(2, 3, 16), floats(16)),
    ms("SkipLayerNormalization", x(2, 3, 16), x(3, 16), *floats(3, 16), epsilon=0.1, outputs="y--y"),
    ms("SkipSimplifiedLayerNormalization", x(2, 3, 16), x(2, 3, 16), *floats(2, 16), epsilon=0.1, outputs="y--y"),
    ms("SkipSimplifiedLayerNormalization", *[x(3, 16, dtype=np.float16)] * 2, floats(16, dtype=np.float16)),
    Single("SimplifiedLayerNormalization", x(2, 3, 16), floats(16), stash_type=1),
    Single("SimplifiedLayerNormalization", x(2, 3, 16), floats(3, 16), axis=1, epsilon=0.1),
    embed(None, outputs="yy"),
    embed(ids(2, 2, 5), Fed(i32([1, 1, 1, 0, 0], [1] * 5)), outputs="yyy", epsilon=0.1, mask_index_type=1),
    embed(ids(2, 2, 5), None, ids(9, 1, 5), outputs="yy"),
    q_embed(u8),
    q_embed(i8),
    ms("Gelu", x(3, 20)),
    ms("FastGelu", x(3, 20)),
    ms("FastGelu", x(3, 20), floats(20)),
    ms("BiasGelu", x(3, 20), floats(20)),
    ms("QuickGelu", x(3, 20)),
    ms("QuickGelu", x(3, 20), alpha=1.0),
    ms("FusedMatMul", x(2, 4, 3), floats(5, 4), transA=1, transB=1, alpha=0.5),
    ms("FusedMatMul", x(3, 2, 6, 4), x(5, 2, 6, 4), transBatchA=1, transBatchB=1, transB=1),
    ms("FusedMatMul", x(4), floats(4, 5), transA=1),
    ms("FusedConv", x(1, 4, 6, 6), floats(6, 2, 3, 3), floats(6), x(1, 6, 4, 4), group=2, activation="Relu"),
    *(
        ms("FusedConv", x(1, 2, 6, 6), floats(3, 2, 3, 3), pads=[1] * 4, strides=[2, 1], activation=name, **parameters)
        for name, parameters in {
            "Tanh": {},
            "Sigmoid": {},
            "LeakyRelu": {"activation_params": [0.2]},
            "Clip": {"activation_params": [-1.0, 2.0]},
            "HardSigmoid": {"activation_params": [0.3, 0.4]},
        }.items()
    ),
    ms("FusedGemm", x(3, 4), floats(5, 4), floats(5), transB=1, alpha=0.5, beta=2.0, activation="Relu"),
    ms("FusedGemm", x(4, 3), floats(4, 5), transA=1, activation="LeakyRelu", activation_alpha=0.2),
    ms("FusedGemm", x(3, 4), floats(4, 5), activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4),
    ms("DynamicQuantizeMatMul", x(2, 3, 40), i7(40, 19), scales()),
    ms("DynamicQuantizeMatMul", x(2, 3, 40), u8(40, 19), scales(19), u8(19), floats(19)),
    ms("MatMulIntegerToFloat", Fed(u8(2, 3, 40)), i7(40, 19), Fed(scales()), scales(19), Fed(u8()), i7(19), floats(19)),
    ms("MatMulIntegerToFloat", Fed(i8(3, 40)), i7(40, 19), scales(1), scales(1)),
    ms("QuantizeLinear", x(3, 20), scales(size=1e-4), np.uint16(30000)),
    ms("QuantizeLinear", x(3, 20), scales(3), i8(3), axis=0),
    ms("DequantizeLinear", Fed(i8(3, 20)), scales(3), i8(3), axis=0),
    ms("QGemm", *coded(u8, 40, 3), u8(40, 19), scales(), u8(), transA=1, alpha=0.5),
    ms(
        "QGemm",
        *coded(u8, 3, 40),
        i7(5, 40),
        scales(5),
        i7(5),
        i32(9, -900, 4000, 0, 1),
        scales(size=3),
        u8(),
        transB=1,
    ),
    *(
        ms(name, *coded(kind, 3, 20), *coded(kind, 20), scales(size=0.2), kind())
        for name in ("QLinearAdd", "QLinearMul")
        for kind in (u8, i8)
    ),
    ms("QLinearSigmoid", Fed(i8(20)), scales(), None, scales(size=0.01), None),
    ms("QLinearSigmoid", *coded(u8, 3, 20), np.float32(1 / 256), np.uint8(0)),
    ms("QLinearLeakyRelu", *coded(i8, 3, 20), scales(), i8(), alpha=0.2),
    *(ms("QLinearSoftmax", *coded(u8, 2, 3, 4), np.float32(1 / 256), np.uint8(0), axis=1, opset=at) for at in (12, 13)),
    ms("QLinearWhere", Fed(floats(3, 20) > 0), *coded(u8, 3, 20), *coded(u8, 20), scales(), u8()),
    ms("QLinearConcat", scales(), u8(), *coded(u8, 3, 4), *coded(u8, 3, 7), axis=-1),
    *(ms("QLinearGlobalAveragePool", *coded(u8, 2, 3, 4, 5), scales(), u8(), channels_last=last) for last in (0, 1)),
    *(
        ms("QLinearAveragePool", *coded(u8, 1, 6, 6, 6), scales(), u8(), kernel_shape=[3, 3], strides=[2, 2], **more)
        for more in [
            {"pads": [1, 1, 1, 1]},
            {"pads": [1, 1, 1, 1], "count_include_pad": 1, "ceil_mode": 1},
            {"ceil_mode": 1},
            {"auto_pad": "SAME_UPPER", "channels_last": 1},
        ]
    ),
    q_lstm(i7, 1),
    q_lstm(u8, 1, direction="reverse"),
    q_lstm(i7, 2, (20,), [floats(2, 40), None, x(2, 3, 5), x(2, 3, 5), floats(2, 15)], direction="bidirectional"),
]

REFUSED = [
    (n_bits(3, 64), "`bits` is 3"),
    (n_bits(4, 64, weight_prepacked=1), "`weight_prepacked` is 1"),
    (ms("MatMulNBits", x(1, 16), u8(1, 1, 8), scales(1), K=1 << 62, N=1 << 62, block_size=16), "4611686018427387904"),
    (ms("MatMulNBits", x(1, 16), u8(1, 1, 8), scales(1), None, ids(1, 16), K=16, N=1, block_size=16), "input 4"),
    (gather(u8(20, 8), scales(20, 1)), "too short"),
    (multi_head(unidirectional=1), "unidirectional"),
    (attention(do_rotary=1), "`do_rotary` is 1"),
    (attention(qkv_hidden_sizes=[16, 48, -16]), "-16"),
    (attention(ids(2, 8)), r"mask of shape \[8\]"),
    (ms("MultiHeadAttention", x(1, 3, 2, 3, 8), num_heads=2), "packed"),
    (group_query(1, 6, [7], total=1 << 30), "total_sequence_length"),
    (group_query(1, 6, [8], total=7), "out of range"),
    (group_query(1, 6, [0], total=7), "out of range"),
    (group_query(3, 6, [2], total=7), "out of range"),
    (group_query(1, 6, [7], k_quant_type="PER_TENSOR"), "PER_TENSOR"),
    (group_query(1, 6, [7], *[None] * 7, floats(16), floats(16)), "input 14"),
    (group_query(1, 6, [7], do_rotary=1), "input 7"),
    (ms("SkipLayerNormalization", x(3, 16), x(3, 16), floats(16), outputs="yy"), "training"),
    (ms("FusedGemm", x(3, 4), floats(4, 5), activation="Selu"), "Selu"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_like_onnx_runtime(case):
    case.check()


def test_the_operators_that_onnx_runtime_has_only_for_gpus():
    input, bias, skip = floats(2, 3, 8), floats(8), floats(2, 3, 8)
    ms("BiasAdd", Fed(input), bias, Fed(skip)).check(lambda *_: [input + bias + skip])
    left, right = np.split(input + bias, 2, axis=-1)
    [gate] = expected(*ms("Gelu", Fed(right)).build())
    ms("BiasSplitGelu", Fed(input), bias).check(lambda *_: [left * gate])


def test_lengths_may_change_between_calls_of_one_shape():
    built, fed = group_query(1, 6, [7, 4], *WAVES, do_rotary=1).build()
    call = function(built)
    for lengths in [(6, 3), (0, 6), (6, 6)]:
        fed["x5"] = i32(*lengths)
        assert_same(call(fed), expected(built, fed), 1e-4, 1e-5)


@pytest.mark.parametrize(("case", "message"), REFUSED, ids=str)
def test_refused(case, message):
    with pytest.raises((hs.UnsupportedError, hs.MalformedError, hs.InvalidArgumentError), match=message):
        run(*case.build())
