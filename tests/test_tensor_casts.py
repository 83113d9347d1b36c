"""`Tensor.to` against NumPy, ml_dtypes and gguf, bit for bit, and the rest of a tensor's own behaviour."""

import functools
import pickle
import signal

import gguf
import hotshoe as hs
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from hotshoe import Tensor

FLOATS = ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"]
PLAIN = ["bool", *(f"{sign}int{bits}" for sign in ["u", ""] for bits in [8, 16, 32, 64]), *FLOATS]
ENCODED = ["q8_0", "q6_k", "q5_k", "q5_0", "q4_k", "q4_0"]
DECODED = [*ENCODED, "q4_1", "q5_1", "q2_k", "q3_k", "iq4_nl", "iq4_xs", "mxfp4"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["", "portable"], ids=["fastest", "portable"])
def isa(request, monkeypatch):
    monkeypatch.setenv("HOTSHOE_ISA", request.param)


def bits(array):
    return array.view(f"u{array.itemsize}")


def values(t):
    return np.frombuffer(t, np.dtype(str(t.dtype))).reshape(t.shape)


def with_neighbours(array):
    return np.concatenate([bits(array) - 1, bits(array), bits(array) + 1]).view(array.dtype)


@functools.cache
def samples(name):
    """Every value of a narrow type. Of a wide one, all that lie at or beside a decision, and random ones."""
    dtype, random = np.dtype(name), np.random.default_rng(0)
    if name == "bool":
        return np.array([False, True] * 20)
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    noise = np.frombuffer(random.bytes(20_000 * dtype.itemsize), dtype)
    if name not in FLOATS:
        # A tie in each float format at each magnitude. Just above one, rounding twice differs from rounding once.
        ties = [(2**kept + odd << shift) % 2**64 for kept in range(1, 55) for odd in [1, 3] for shift in range(64)]
        ties = np.array([0, *ties, *(2**n for n in range(64))], np.uint64).astype(dtype)
        shifted = noise >> random.integers(0, 8 * dtype.itemsize, noise.size).astype(dtype)
        return np.concatenate(
            [with_neighbours(ties), with_neighbours(-ties), noise, shifted, np.arange(600, dtype=dtype)]
        )

    edges = [np.array([0, np.inf, np.nan, 0.5, 464, 61440, 65520]), 2.0 ** np.arange(-160, 130)]
    for narrow in ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]:
        steps = np.unique(np.abs(samples(narrow).astype(np.float64)))
        edges += [(steps[1:] + steps[:-1]) / 2, steps[::7]]
    singles = np.abs(np.frombuffer(random.bytes(8000), np.float32))
    edges.append((singles.astype(np.float64) + np.nextafter(singles, np.inf)) / 2)
    edges = with_neighbours(np.concatenate(edges).astype(dtype))
    spread = (random.standard_normal(20_000) * 2.0 ** random.integers(-30, 70, 20_000)).astype(dtype)
    return np.concatenate([edges, -edges, noise, spread])


@functools.cache
def wrapped_whole_parts(name):
    """The documented result where NumPy has none, from Python's own integers."""
    floats = samples(name).astype(np.float64)
    return np.array([int(x) % 2**64 for x in np.where(np.isfinite(floats), floats, 0).tolist()], np.uint64)


def expected(source, target):
    array = samples(source)
    if source in FLOATS and "int" in target:
        ours, limits, whole = wrapped_whole_parts(source), np.iinfo(target), np.trunc(array.astype(np.float64))
        is_defined = (whole >= limits.min) & (whole < float(limits.max + 1))
        return np.where(is_defined, array.astype(target), ours.astype(target))
    return array.astype(target)


def assert_same_bits(found, wanted, source):
    """A NaN must stay one and keep its sign. Its payload differs between processors, in NumPy too."""
    wrong = bits(found) != bits(wanted)
    if found.dtype.name in FLOATS:
        same_sign = (bits(found) ^ bits(wanted)) >> (8 * found.itemsize - 1) == 0
        wrong &= ~(np.isnan(found) & np.isnan(wanted) & same_sign)
    assert not wrong.any(), f"{source[wrong][:5]!r} gave {found[wrong][:5]!r}, not {wanted[wrong][:5]!r}"


@pytest.mark.parametrize("source", PLAIN)
@pytest.mark.parametrize("target", PLAIN)
def test_every_pair_rounds_as_numpy_and_ml_dtypes_do(source, target, isa):
    array, wanted = samples(source), expected(source, target)
    assert_same_bits(values(Tensor.from_array(array).to(target)), wanted, array)

    def scatter(array):
        return array[: array.size // 6 * 6].reshape(-1, 6)[::-3, 1:].T

    assert_same_bits(values(Tensor.from_array(scatter(array)).to(target)), scatter(wanted), scatter(array))


def test_any_byte_but_zero_is_true():
    t = Tensor.from_array(np.array([0, 1, 2, 255], np.uint8).view(bool))
    assert t.tolist() == [False, True, True, True]
    assert t.to("int8").tolist() == t.to("bfloat16").tolist() == [0, 1, 1, 1]


def test_a_single_element_has_a_truth_value():
    for source in [np.array([[0.0]]), np.array([False]), np.array(np.nan), np.array([2], "bfloat16")]:
        assert bool(Tensor.from_array(source)) is bool(source)


def test_a_large_cast_spans_threads_and_phases(isa):
    source = np.random.default_rng(0).random((3001, 3001), np.float32)
    for view in [source, source[::-1, 1:]]:
        assert np.array_equal(bits(values(Tensor.from_array(view).to("bfloat16"))), bits(view.astype("bfloat16")))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_a_signal_ends_a_long_cast():
    t = Tensor.from_array(np.broadcast_to(np.linspace(-1, 1, 4096, dtype=np.float32), (2**18, 4096)))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            t.to("q4_0")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_results_are_new_writable_and_contiguous():
    source = np.broadcast_to(np.arange(3, dtype=np.float32), (2, 3))
    t = Tensor.from_array(source)
    for new in [t.to("float32"), t.to_device("cpu"), t.to_device(hs.Device.cpu), t.to_device(torch.device("cpu"))]:
        assert (new.strides, new.readonly, new.tolist()) == ((12, 4), False, source.tolist())
        assert not np.shares_memory(new, source)
    assert Tensor.from_array(np.zeros((0, 32))).to("q4_0").to("int8").shape == (0, 32)
    assert Tensor.from_array(np.float64(2.5)).to("bfloat16").tolist() == 2.5


def gguf_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


@pytest.mark.parametrize("name", DECODED)
def test_blocks_decode_as_gguf_does(name, tmp_path, isa):
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[gguf_type(name)]
    blocks = np.random.default_rng(0).integers(0, 256, (23, 1024 // block_len * block_bytes), np.uint8)
    writer = gguf.GGUFWriter(tmp_path / "blocks.gguf", "llama")
    writer.add_tensor("w", blocks, raw_dtype=gguf_type(name))
    for step in [writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close]:
        step()
    index = hs.ParameterIndex()
    index.load(tmp_path / "blocks.gguf")
    t, wanted = index.tensor("w"), gguf.quants.dequantize(blocks, gguf_type(name))
    assert (t.dtype, t.shape, t.tobytes(), t.to(name).tobytes()) == (name, (23, 1024), *[blocks.tobytes()] * 2)
    for target in ["float32", "float16", "float64"]:
        np.testing.assert_array_equal(t.to(target), wanted.astype(target), strict=True)


@pytest.mark.parametrize("name", ENCODED)
def test_blocks_encode_for_gguf(name, isa):
    source = np.random.default_rng(0).standard_normal((512, 37)).astype(np.float16).T
    t = Tensor.from_array(source).to(name)
    decoded = gguf.quants.dequantize(np.frombuffer(t, np.uint8).reshape(37, -1), gguf_type(name))
    np.testing.assert_array_equal(t.to("float32"), decoded, strict=True)
    assert t.tolist() == decoded.tolist()
    assert t.tobytes() == Tensor.from_array(source.astype(np.float32, order="C")).to(name).tobytes()
    # Rounding to n bits over a range of about 5 leaves an error of 5 / 2**n / sqrt(12).
    assert np.sqrt(np.mean((decoded - source) ** 2)) < 1.5 / 2 ** int(name[1])
    assert t.to("q8_0").tobytes() == (t if name == "q8_0" else Tensor.from_array(decoded).to("q8_0")).tobytes()


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        (hs.DType.float16, "float16"),
        ("BFloat16", "bfloat16"),
        (np.float16, "float16"),
        (np.longlong, "int64"),
        (np.dtype("u2"), "uint16"),
        (ml_dtypes.bfloat16, "bfloat16"),
        (np.dtype(ml_dtypes.float8_e5m2), "float8_e5m2"),
        (torch.half, "float16"),
        (torch.float8_e4m3fn, "float8_e4m3fn"),
        (jnp.bfloat16, "bfloat16"),
        (bool, "bool"),
        (float, "float64"),
    ],
)
def test_a_dtype_may_be_any_librarys(dtype, name):
    assert Tensor.from_array(b"a").to(dtype).dtype is hs.DType(name)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.to("fp32"), ValueError, 'unknown dtype "fp32".*float32'),
        (lambda t: t.to(torch.complex64), ValueError, 'unknown dtype "complex64"'),
        (lambda t: t.to(np.dtype(">f4")), ValueError, "byte order"),
        (lambda t: t.to(None), TypeError, "dtype has type NoneType"),
        (lambda t: t.to("cuda"), ValueError, 'to_device\\("cuda"\\)'),
        (lambda t: t.to("q4_k"), ValueError, "multiple of 256"),
        (lambda t: t.to("iq4_nl"), ValueError, "cannot encode iq4_nl"),
        (lambda t: t.to("q8_0"), ValueError, "finite"),
        (lambda t: t.to_device("tpu"), ValueError, 'device is "tpu"'),
        (lambda t: t.to_device("cuda:-1"), ValueError, 'device is "cuda:-1"'),
        (lambda t: t.to_device(0), TypeError, "device has type int"),
        (lambda t: t.to_device("cuda:999"), (RuntimeError, ValueError), "(?i)cuda"),
        (bool, ValueError, "neither true nor false"),
        (lambda t: len(Tensor.from_array(np.float32(1))), TypeError, "no axes"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message) as raised:
        call(Tensor.from_array(np.full(32, np.inf)))
    assert isinstance(raised.value, hs.Error)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (np.float64(0.1), "0.1, device=cpu, dtype=float64, shape=()"),
        (np.array([True, False]), "[True, False], device=cpu, dtype=bool, shape=(2,)"),
        (np.arange(9, dtype="i1")[::-1], "[8, 7, 6, ..., 2, 1, 0], device=cpu, dtype=int8, shape=(9,)"),
        (np.array([[-1], [0]]).astype("u8"), f"[[{2**64 - 1}],\n        [0]], device=cpu, dtype=uint64, shape=(2, 1)"),
        (np.array([np.nan, -np.inf, 1.5], "bfloat16"), "[nan, -inf, 1.5], device=cpu, dtype=bfloat16, shape=(3,)"),
        (np.zeros((2, 0), "f2"), "[], device=cpu, dtype=float16, shape=(2, 0)"),
    ],
)
def test_printing(source, text):
    t = Tensor.from_array(source)
    assert str(t) == repr(t) == f"Tensor({text})"


@pytest.mark.parametrize("shape", [(2,) * 40, (7,) * 12, (1000,) * 5, (1,) * 64])
def test_printing_stays_short(shape):
    assert str(Tensor.from_array(np.broadcast_to(np.int8(9), shape))).count("9") <= 1300


def test_devices_name_themselves():
    cpu, *others = hs.devices()
    assert (cpu, cpu.device, cpu.device_index, str(hs.Device.cuda)) == ("cpu", hs.Device.cpu, 0, "cuda")
    kinds = [each.device for each in others]
    assert others == [f"{kind}:{index}" for kind in ["gpu", "cuda"] for index in range(kinds.count(kind))]
    assert vars(pickle.loads(pickle.dumps(cpu))) == vars(cpu) and cpu.name in repr(cpu)
    for device in hs.devices():
        t = Tensor.from_array(b"ab").to_device(device)
        assert t.device is device.device and (t.device_index, t.tolist()) == (device.device_index, [97, 98])
