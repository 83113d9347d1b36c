"""Tensors to and from NumPy, ml_dtypes, PyTorch, JAX and Python's own buffers."""

import array
import ctypes
import hashlib
import io
import mmap

import hotshoe as hs
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from hotshoe import Tensor
from numpy.lib.stride_tricks import as_strided

NUMPY_DTYPES = [name for name in hs.DType if name in np.sctypeDict and np.dtype(name).isbuiltin == 1]
NARROW_DTYPES = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyLegacyDLPack:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class OnlyInterface:
    def __init__(self, array, **changes):
        self.array, self.__array_interface__ = array, array.__array_interface__ | changes


def address(array):
    return array.data_ptr() if isinstance(array, torch.Tensor) else array.__array_interface__["data"][0]


def read_only(array):
    array.flags.writeable = False
    return array


def grid(dtype="float32"):
    return np.arange(24).astype(dtype).reshape(2, 3, 4)


def field():
    """Its stride is no multiple of its element's size."""
    return np.array([(1, 1.5), (2, 2.5), (3, 3.5)], "u1,f4")["f1"]


LAYOUTS = {
    "contiguous": grid,
    "transposed": lambda: grid().T,
    "sliced": lambda: grid()[1:, ::2, 1::2],
    "one_row": lambda: grid()[:, ::3][:1],
    "reversed": lambda: grid()[::-1, :, ::-2],
    "reversed_single": lambda: grid()[:1][::-1],
    "broadcast": lambda: np.broadcast_to(grid()[:, :1], (5, 2, 3, 4)),
    "overlapping": lambda: as_strided(grid(), (5, 4), (4, 4)),
    "unaligned": lambda: np.frombuffer(bytearray(b"\0" + grid().tobytes()), np.float32, offset=1),
    "field": field,
    "read_only": lambda: read_only(grid()),
    "empty": lambda: np.zeros((1, 8, 0, 128), np.float32),
    "empty_reversed": lambda: grid()[::-1, :0],
    "scalar": lambda: np.array(2.5, np.float32),
    "most_axes": lambda: grid().reshape((1,) * 61 + (2, 3, 4)),
}
layouts = pytest.mark.parametrize("layout", LAYOUTS)


@layouts
@pytest.mark.parametrize("protocol", [np.asarray, memoryview, OnlyInterface, OnlyDLPack, OnlyLegacyDLPack])
def test_every_layout_arrives_through_every_protocol(layout, protocol):
    source = LAYOUTS[layout]()
    is_dlpack, is_legacy = protocol in (OnlyDLPack, OnlyLegacyDLPack), protocol is OnlyLegacyDLPack
    if is_dlpack and layout == "field" or is_legacy and not source.flags.writeable:
        with pytest.raises(hs.InvalidArgumentError, match="cannot be shared") as raised:
            Tensor.from_array(protocol(source))
        assert isinstance(raised.value.__cause__, BufferError)
        return

    t = Tensor.from_array(protocol(source))
    assert (t.dtype, t.shape, t.ndim, t.nbytes) == ("float32", source.shape, source.ndim, source.nbytes)
    assert (t.device, t.device_index, t.readonly) == ("cpu", 0, is_legacy or not source.flags.writeable)
    assert (t.tolist(), t.tobytes()) == (source.tolist(), source.tobytes())
    if source.size:
        assert address(t) == address(source)
        assert all(a == b for a, b, size in zip(t.strides, source.strides, t.shape, strict=True) if size > 1)


@layouts
@pytest.mark.parametrize("protocol", [lambda t: t, memoryview, OnlyInterface, Tensor.__array__])
def test_every_layout_reaches_numpy_without_a_copy(layout, protocol):
    source = LAYOUTS[layout]()
    view = np.asarray(protocol(Tensor.from_array(source)))
    np.testing.assert_array_equal(view, source, strict=True)
    assert view.flags.writeable == source.flags.writeable
    assert address(view) == address(source) or not source.size


@layouts
@pytest.mark.parametrize("consumer", [np.from_dlpack, torch.from_dlpack])
def test_dlpack_copies_only_what_a_consumer_cannot_take(layout, consumer):
    source = LAYOUTS[layout]()
    t, needs_copy = Tensor.from_array(source), layout in ("reversed", "field")
    view = consumer(t)
    assert (tuple(view.shape), view.tolist()) == (source.shape, source.tolist())
    assert (address(view) != address(source)) == needs_copy or not source.size
    assert address(consumer(t, copy=True)) != address(source)
    if needs_copy:
        with pytest.raises(BufferError, match="copy is False.*strides"):
            consumer(t, copy=False)
    else:
        assert consumer(t, copy=False).tolist() == source.tolist()


def test_a_read_only_tensor_is_never_lent_as_writable():
    source = read_only(grid())
    t = Tensor.from_array(source)
    assert not np.from_dlpack(t).flags.writeable
    assert np.from_dlpack(t, copy=True).flags.writeable
    legacy = torch.from_dlpack(t.__dlpack__())
    assert legacy.tolist() == source.tolist() and address(legacy) != address(source)
    with pytest.raises(BufferError, match="read-only"):
        t.__dlpack__(copy=False)
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(bytes(96)).readinto(t)


def test_writes_are_seen_on_every_side():
    source = torch.zeros(3)
    t = Tensor.from_array(source)
    source[0], np.asarray(t)[1], torch.from_dlpack(t.__dlpack__())[2] = 1, 2, 3
    assert source.tolist() == t.tolist() == Tensor.from_array(t).tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", NUMPY_DTYPES)
def test_numpy_dtypes_round_trip(name):
    source = grid(name)
    for protocol in [np.asarray, OnlyInterface, OnlyDLPack]:
        t = Tensor.from_array(protocol(source))
        assert t.dtype is name
        assert repr(t.tolist()) == repr(source.tolist())
        for view in [np.asarray(t), np.asarray(OnlyInterface(t)), np.from_dlpack(t)]:
            assert (view.dtype.type, address(view)) == (source.dtype.type, address(source))
    scalar = Tensor.from_array(source[0, 0, 1])
    assert (scalar.dtype, scalar.shape, scalar.tolist()) == (name, (), 1)


@pytest.mark.parametrize("name", NARROW_DTYPES)
def test_ml_dtypes_arrive_and_leave_by_dlpack_or_as_bytes(name):
    source = grid(name)
    t = Tensor.from_array(source[::-1].T)
    assert (t.dtype, t.tolist()) == (name, source[::-1].T.astype(float).tolist())
    assert Tensor.from_array(source[0, 0, 3]).tolist() == 3

    t = Tensor.from_array(source)
    view = torch.from_dlpack(t)
    assert (view.dtype, address(view)) == (getattr(torch, name), address(source))
    assert address(np.frombuffer(t, getattr(ml_dtypes, name))) == address(source)
    for export in [np.asarray, np.array, memoryview, Tensor.__array__, OnlyInterface]:
        with pytest.raises(hs.ExportError, match=rf'{name}.*\.to\("float32"\)'):
            export(t)


def test_a_block_type_leaves_only_as_bytes():
    t = Tensor.from_array(np.ones((2, 64), np.float32)).to("q8_0")
    assert (t.shape, t.strides, t.nbytes) == ((2, 64), (68, 34), 136)
    assert np.frombuffer(t, np.uint8).tobytes() == t.tobytes()
    assert hashlib.sha256(t).digest() == hashlib.sha256(t.tobytes()).digest()
    for export in [np.asarray, memoryview, np.from_dlpack, torch.from_dlpack]:
        with pytest.raises(hs.ExportError, match=r'q8_0.*\.to\("float32"\)'):
            export(t)


@pytest.mark.parametrize("name", NUMPY_DTYPES + NARROW_DTYPES)
def test_torch_round_trips(name):
    whole = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, name))
    for source in [whole, whole.permute(2, 0, 1)[1:], whole[0, :1].expand(5, 4), whole[1, 1, 1], whole[:, :0]]:
        t = Tensor.from_array(source)
        assert (t.dtype, t.shape, t.readonly, t.tolist()) == (name, source.shape, False, source.tolist())
        view = torch.from_dlpack(t)
        assert (view.dtype, view.tolist(), address(view)) == (source.dtype, source.tolist(), address(source))


@pytest.mark.parametrize("name", NUMPY_DTYPES + NARROW_DTYPES)
def test_jax_round_trips(name):
    with jax.enable_x64():
        for values in [grid(name), np.ones((), name), np.ones((3, 0), name)]:
            source = jax.device_put(values)
            t = Tensor.from_array(source)
            assert (t.dtype, t.shape, t.readonly, t.tobytes()) == (name, values.shape, True, values.tobytes())
            assert address(torch.from_dlpack(t)) == source.unsafe_buffer_pointer() or not values.size
            np.testing.assert_array_equal(jnp.from_dlpack(t), values, strict=True)

        own = Tensor.from_array(grid(name)).to(name)
        assert jnp.from_dlpack(own).unsafe_buffer_pointer() == address(torch.from_dlpack(own))


@layouts
def test_jax_takes_every_layout(layout):
    source = LAYOUTS[layout]()
    t = Tensor.from_array(source)
    np.testing.assert_array_equal(jnp.asarray(t), source, strict=True)
    np.testing.assert_array_equal(jnp.asarray(t.to("bfloat16")), source.astype("bfloat16"), strict=True)
    if layout not in ("sliced", "broadcast", "overlapping"):
        np.testing.assert_array_equal(jnp.from_dlpack(t), source, strict=True)


@pytest.mark.parametrize(
    ("source", "dtype", "values", "readonly"),
    [
        (b"ab", "uint8", [97, 98], True),
        (b"", "uint8", [], True),
        (bytearray(b"ab"), "uint8", [97, 98], False),
        (memoryview(b"abcd")[::-2], "uint8", [100, 98], True),
        (memoryview(bytes(8)).cast("h", (2, 2)), "int16", [[0, 0], [0, 0]], True),
        (array.array("d", [1.5]), "float64", [1.5], False),
        (array.array("Q", [2**64 - 1]), "uint64", [2**64 - 1], False),
        (array.array("f"), "float32", [], False),
        (mmap.mmap(-1, 2, access=mmap.ACCESS_READ), "uint8", [0, 0], True),
        ((ctypes.c_int32 * 2 * 2)((1, 2), (3, 4)), "int32", [[1, 2], [3, 4]], False),
        (ctypes.c_double(0.5), "float64", 0.5, False),
        (ctypes.create_string_buffer(b"a"), "uint8", [97, 0], False),
    ],
    ids=range(12),
)
def test_pythons_own_buffers(source, dtype, values, readonly):
    t = Tensor.from_array(source)
    assert (t.dtype, t.tolist(), t.readonly) == (dtype, values, readonly)


def test_a_consumer_of_plain_bytes_needs_a_contiguous_tensor():
    source = grid()
    assert io.BytesIO(bytes(96)).readinto(Tensor.from_array(source)) == 96 and not source.any()
    assert bytes(Tensor.from_array(grid().T)) == grid().T.tobytes()
    with pytest.raises(BufferError, match="must be contiguous"):
        hashlib.sha256(Tensor.from_array(source.T))


def test_an_array_interface_may_give_its_data_as_a_buffer():
    data, like = grid("int16").tobytes(), np.zeros((2, 3), np.int16)
    t = Tensor.from_array(OnlyInterface(like, data=data, offset=36))
    assert (t.tolist(), t.readonly) == ([[18, 19, 20], [21, 22, 23]], True)
    assert Tensor.from_array(OnlyInterface(like, data=data, offset=6, strides=(-6, 2))).tolist()[1] == [0, 1, 2]
    for changes in [{"offset": 38}, {"offset": 4, "strides": (-6, 2)}, {"shape": (2**62, 2**62, 2**62)}]:
        with pytest.raises(hs.InvalidArgumentError, match="leaves its 48 bytes"):
            Tensor.from_array(OnlyInterface(like, data=data, **changes))


class Union(ctypes.Union):
    _fields_ = [("a", ctypes.c_int32), ("b", ctypes.c_float)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [1.0, 2.0], "has type list"),
        (lambda: "text", "has type str"),
        (lambda: None, "has type NoneType"),
        (lambda: 1.5, "has type float"),
        (lambda: np.ndarray, "must be a dict"),
        (lambda: grid(">f4"), "big-endian"),
        (lambda: OnlyInterface(grid(">i2")), "big-endian"),
        (lambda: grid(np.dtype("bfloat16").newbyteorder(">")), "big-endian"),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), "masked"),
        (lambda: OnlyInterface(grid(), mask=grid(bool)), "has a mask"),
        (lambda: np.zeros(2, "i4,f4"), r"elements are \[\('f0'"),
        (lambda: np.zeros(2, [("bfloat16", "bfloat16")]), "elements are"),
        (lambda: np.zeros(2, "V2"), "elements are .V2"),
        (lambda: np.zeros(2, object), "elements are object"),
        (lambda: np.zeros(2, np.complex64), "elements are complex64"),
        (lambda: np.array(["a"]), "elements are <U1"),
        (lambda: np.zeros(2, "M8[s]"), "elements are datetime64"),
        (lambda: np.datetime64("2020"), "elements are datetime64"),
        (lambda: np.zeros(2, ml_dtypes.float8_e4m3fnuz), "elements are float8_e4m3fnuz"),
        (lambda: np.zeros(2, ml_dtypes.int4), "elements are int4"),
        (lambda: (Union * 2)(), "elements are"),
        (lambda: torch.ones(2, requires_grad=True), r"detach\(\)"),
        (lambda: torch.ones(2, dtype=torch.complex64), "elements are torch.complex64"),
        (lambda: torch.ones(2, dtype=torch.complex64).conj(), "conjugate"),
        (lambda: torch.tensor([1j]).conj().imag, r"resolve_neg\(\)"),
        (lambda: torch.zeros(2, dtype=torch.float8_e5m2fnuz), "elements are torch.float8_e5m2fnuz"),
        (lambda: torch.eye(2).to_sparse(), "layout"),
        (lambda: torch.ones(2, device="meta"), "meta"),
        (lambda: jnp.ones(2, jnp.complex64), "elements are complex64"),
        (lambda: OnlyInterface(grid(), shape=(-1,)), r'\["shape"\] is \(-1,\)'),
        (lambda: OnlyInterface(grid(), shape=(2**40, 2**40)), "too large"),
        (lambda: OnlyInterface(grid(), strides=(4,)), "cannot have the strides"),
        (lambda: OnlyInterface(grid(), typestr=None), r'\["typestr"\] is None'),
        (lambda: OnlyInterface(grid(), data=(0, False)), "address 0"),
        (lambda: OnlyInterface(grid(), data=None), "data has type"),
    ],
)
def test_what_would_be_misread_is_refused(make, message):
    with pytest.raises(hs.InvalidArgumentError, match=message):
        Tensor.from_array(make())


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"stream": 1}, ValueError, "stream is 1, but must be None"),
        ({"dl_device": (8, 0)}, BufferError, r"dl_device is \(8, 0\)"),
        ({"dl_device": (2, 0), "copy": False}, BufferError, "another device"),
    ],
)
def test_dlpack_refuses_what_it_cannot_give(keywords, error, message):
    with pytest.raises(error, match=message) as raised:
        Tensor.from_array(grid()).__dlpack__(**keywords)
    assert isinstance(raised.value, hs.Error)


def test_only_its_own_devices_interface_is_offered():
    t = Tensor.from_array(grid())
    assert (hasattr(t, "__array_interface__"), hasattr(t, "__cuda_array_interface__")) == (True, False)
    assert t.__dlpack_device__() == grid().__dlpack_device__()
    assert address(np.from_dlpack(t, device="cpu")) == address(t)


def test_a_huge_view_is_never_touched():
    t = Tensor.from_array(np.broadcast_to(np.float32(1), (2**30, 2**30)))
    assert (t.nbytes, len(t), torch.from_dlpack(t).shape, np.asarray(t).strides) == (2**62, 2**30, t.shape, (0, 0))
    assert str(t).startswith("Tensor([[1.0, 1.0, 1.0, ..., 1.0")
    for copy in [t.tolist, t.tobytes, lambda: t.to("float16")]:
        with pytest.raises((hs.OutOfMemoryError, hs.InvalidArgumentError), match="cannot allocate|too large"):
            copy()


@pytest.mark.parametrize("seed", range(4))
def test_random_views_match_numpy(seed):
    random = np.random.default_rng(seed)
    for _ in range(100):
        shape, name = random.integers(1, 7, random.integers(1, 5)), random.choice(NUMPY_DTYPES)
        source = random.integers(0, 100, shape).astype(name)
        source = source[tuple(slice(random.integers(size), None, random.choice([-2, -1, 1, 1, 3])) for size in shape)]
        source = source.transpose(random.permutation(source.ndim))
        t = Tensor.from_array(source)
        assert t.tolist() == torch.from_dlpack(t).tolist() == source.tolist()
        np.testing.assert_array_equal(t.to("float64"), source.astype("float64"), strict=True)
