"""`load_npy` and `save_npy`, against NumPy."""

import io
import os

import hotshoe as hs
import ml_dtypes
import numpy as np
import pytest

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
NARROW_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
SHAPES = [(), (0,), (5,), (3, 0, 2), (2, 3, 4), (1,) * 20 + (2,)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.npy"


def array(dtype, shape=(2, 3, 4)):
    return np.asarray(np.random.default_rng(0).integers(0, 3000, shape)).astype(dtype)


def numpy_bytes(values, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, values, version)
    return file.getvalue()


def assert_same(tensor, wanted):
    np.testing.assert_array_equal(np.asarray(tensor), wanted.astype(wanted.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("byte_order", "<>")
def test_every_version_and_order_is_read(path, dtype, byte_order):
    for shape in SHAPES:
        for order, version in [("C", (1, 0)), ("F", (1, 0)), ("C", (2, 0)), ("F", (3, 0))]:
            wanted = np.asarray(array(byte_order + dtype, shape), order=order)
            path.write_bytes(numpy_bytes(wanted, version))
            for mmap in [False, True]:
                assert_same(hs.load_npy(path, mmap=mmap), wanted)


@pytest.mark.parametrize(("dtype", "usual", "bare"), [("f4", b"'<f4'", b"'f4' "), ("?", b"'|b1'", b"'?'  ")])
def test_a_descriptor_needs_no_byte_order(path, dtype, usual, bare):
    assert usual in numpy_bytes(array(dtype))
    path.write_bytes(numpy_bytes(array(dtype)).replace(usual, bare))
    assert_same(hs.load_npy(path), np.load(path))


@pytest.mark.parametrize("dtype", DTYPES)
def test_saving_gives_the_bytes_that_numpy_does(path, dtype):
    for shape in SHAPES + [(1,) * rank for rank in range(1, 40)]:
        hs.save_npy(path, array(dtype, shape))
        assert path.read_bytes() == numpy_bytes(array(dtype, shape))


def test_strided_arrays_are_saved_in_logical_order(path):
    whole = array("f4", (700, 2000))
    for view in [whole.T, whole[::-1, ::3], np.broadcast_to(whole[0], (3, 2000))]:
        hs.save_npy(str(path), view)
        assert_same(np.load(path), view)


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_narrow_floats_are_widened_when_saved_and_named_when_loaded(path, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    every_value = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).reshape(4, -1).T
    hs.save_npy(path, every_value)
    assert_same(np.load(path), every_value.astype("f4"))
    np.save(path, every_value)
    tensor = hs.load_npy(path, dtype=name)
    assert (str(tensor.dtype), tensor.shape, tensor.tobytes()) == (name, every_value.shape, every_value.tobytes())


def test_dtype_never_guesses_or_casts(path):
    np.save(path, array(ml_dtypes.bfloat16))
    with pytest.raises(ValueError, match=r"a\.npy.*V2.*give the dtype"):
        hs.load_npy(path)
    with pytest.raises(ValueError, match=r"float32.*2-byte"):
        hs.load_npy(path, dtype="float32")
    np.save(path, array("f2"))
    assert_same(hs.load_npy(path, dtype=hs.DType.float16), array("f2"))
    with pytest.raises(ValueError, match="bfloat16, but the file holds float16"):
        hs.load_npy(path, dtype="bfloat16")


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        (np.array([{}], object), "pickled"),
        (np.zeros(2, [("x", "f4"), ("y", "i2", (2,))]), "structured"),
        (np.array(["text"]), "strings"),
        (np.array([b"text"]), "strings"),
        (np.zeros(2, "c8"), "complex"),
        (np.zeros(2, "M8[s]"), "dates"),
    ],
)
def test_other_arrays_are_refused_by_name(tmp_path, path, values, phrase):
    np.save(path, values)
    with pytest.raises(hs.UnsupportedError, match=rf"a\.npy.*{phrase}"):
        hs.load_npy(path)
    np.savez_compressed(tmp_path / "m.npz", good=array("f4"), bad=values)
    with pytest.raises(hs.UnsupportedError, match=rf"m\.npz.*bad\.npy.*{phrase}"):
        hs.ParameterIndex().load(tmp_path / "m.npz")


def test_a_mapping_shows_the_file_and_a_read_is_a_writable_copy(path):
    np.save(path, np.zeros(4, "u1"))
    mapped, read = hs.load_npy(path, mmap=True), hs.load_npy(path)
    assert (mapped.readonly, read.readonly) == (True, False)
    np.asarray(read)[0] = 1
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\x09")
    assert (mapped.tolist(), read.tolist()) == ([0, 0, 0, 9], [1, 0, 0, 0])


def test_a_mapped_tensor_can_be_saved_over_its_own_file(path):
    np.save(path, array("f4").T)
    mapped = hs.load_npy(path, mmap=True)
    hs.save_npy(path, mapped)
    assert_same(mapped, array("f4").T)
    assert_same(np.load(path), array("f4").T)


def test_wrong_arguments_raise_what_python_programmers_catch(tmp_path, path):
    np.save(path, array("f4"))
    blocks = hs.Tensor.from_array(np.ones(32, "f4")).to("q8_0")
    for call, error, phrase in [
        (lambda: hs.load_npy(tmp_path / "absent.npy"), FileNotFoundError, "absent.npy"),
        (lambda: hs.load_npy(3), TypeError, "path has type int"),
        (lambda: hs.load_npy(path, device="tpu"), ValueError, "tpu"),
        (lambda: hs.load_npy(path, device="cuda:99"), RuntimeError, "(?i)cuda"),
        (lambda: hs.load_npy(path, mmap="r"), TypeError, "mmap"),
        (lambda: hs.save_npy(tmp_path / "absent" / "a.npy", array("f4")), FileNotFoundError, "absent"),
        (lambda: hs.save_npy(path, [1.0]), ValueError, "list"),
        (lambda: hs.save_npy(path, blocks), ValueError, r"a\.npy.*q8_0.*float32"),
    ]:
        with pytest.raises(error, match=phrase) as raised:
            call()
        assert isinstance(raised.value, hs.Error)
    assert_same(np.load(path), array("f4"))
