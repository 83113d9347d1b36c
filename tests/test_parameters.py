"""The parameter index and file handles, on files written by each format's own library."""

import copy
import gc
import json
import mmap
import os
import signal
import struct
import weakref
from pathlib import Path

import gguf
import hotshoe as hs
import iree.runtime
import numpy as np
import pytest
import safetensors.numpy

ARRAYS = {"a": np.arange(6, dtype="f4").reshape(2, 3), "b": np.arange(5, dtype="i4") - 2}


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(path, arrays, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    for key, array in arrays.items():
        writer.add_tensor(key, array)
    finish(writer)


def write_irpa(path, arrays):
    index = iree.runtime.ParameterIndex()
    for key, array in arrays.items():
        iree.runtime.parameter_index_add_numpy_ndarray(index, key, array)
    index.create_archive_file(str(path))


def read_irpa(path):
    index = iree.runtime.ParameterIndex()
    index.load(str(path))
    return {key: iree.runtime.parameter_index_entry_as_numpy_ndarray(entry).copy() for key, entry in index.items()}


WRITERS = {
    "gguf": write_gguf,
    "safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
    "irpa": write_irpa,
    "npz": lambda path, arrays: np.savez(path, **arrays),
    "npy": lambda path, arrays: np.save(path, arrays["a"]),
}
READERS = {
    "gguf": lambda path: {tensor.name: tensor.data.copy() for tensor in gguf.GGUFReader(path).tensors},
    "safetensors": safetensors.numpy.load_file,
    "irpa": read_irpa,
    "npy": lambda path: {"a": np.load(path)},
}


def write(folder, format):
    path = folder / f"a.{format}"
    WRITERS[format](path, ARRAYS)
    return path


def load(path, **options):
    index = hs.ParameterIndex()
    index.load(path, **options)
    return index


def assert_holds(index, arrays):
    assert sorted(index) == sorted(arrays)
    for key, array in arrays.items():
        assert (index[key].dtype, index[key].shape, index[key].length) == (array.dtype.name, array.shape, array.nbytes)
        np.testing.assert_array_equal(np.asarray(index.tensor(key)), array, strict=True)


@pytest.mark.parametrize("format", WRITERS)
def test_every_way_to_load(tmp_path, format):
    path = write(tmp_path, format)
    expected = {"a": ARRAYS["a"]} if format == "npy" else ARRAYS
    for mapped in [True, False]:
        index = load(path, mmap=mapped)
        assert_holds(index, expected)
        assert index.tensor("a").readonly

    bare = path.rename(tmp_path / "a")
    assert_holds(load(str(bare)), expected)
    misnamed = bare.rename(tmp_path / ("a.npz" if format == "gguf" else "a.gguf"))
    assert_holds(load(misnamed, format=format), expected)

    with misnamed.open("rb") as file:
        file.seek(3)
        handles = [hs.FileHandle.wrap_fd(file), hs.FileHandle.wrap_fd(file.fileno())]
        handles.append(hs.FileHandle.wrap_memory(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
        handles.append(hs.FileHandle.wrap_memory(misnamed.read_bytes()))
        hs.ParameterIndex().load_from_file_handle(handles[0], format)
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) == 3
    misnamed.unlink()
    for handle, given in zip(handles, [format, None, format, None], strict=True):
        index = hs.ParameterIndex()
        index.load_from_file_handle(handle, given)
        assert_holds(index, {"arr_0": ARRAYS["a"]} if format == "npy" else ARRAYS)


@pytest.mark.parametrize("mapped", [True, False])
@pytest.mark.parametrize("format", READERS)
def test_writes_reach_the_file_and_later_reads(tmp_path, format, mapped):
    path = write(tmp_path, format)
    index = load(path, writable=True, mmap=mapped)
    view, provider = np.asarray(index.tensor("a")), index.create_provider()
    provider.write("a", np.float32([-1, -2]), offset=8)
    expected = np.float32([[0, 1, -1], [-2, 4, 5]])
    np.testing.assert_array_equal(view, expected)
    # A copy is read-only, as what was written to it would be lost.
    assert view.flags.writeable == mapped
    if mapped:
        view[1, 2] = expected[1, 2] = 9
    found = np.zeros_like(expected)
    provider.read("a", found)
    np.testing.assert_array_equal(found, expected)
    for key, array in READERS[format](path).items():
        np.testing.assert_array_equal(array, expected if key == "a" else ARRAYS[key])


@pytest.mark.parametrize("mapped", [True, False])
def test_writes_reach_the_right_shard(tmp_path, mapped):
    write_gguf(tmp_path / "m.gguf", ARRAYS, split_max_tensors=1)
    for key, array in ARRAYS.items():
        safetensors.numpy.save_file({key: array}, tmp_path / f"{key}.safetensors")
    weight_map = {key: f"{key}.safetensors" for key in ARRAYS}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    for source, shard in [("m-00001-of-00002.gguf", "m-00002-of-00002.gguf"), (".", "b.safetensors")]:
        load(tmp_path / source, writable=True, mmap=mapped).create_provider().write("b", np.int32([7]))
        assert READERS[shard.split(".")[1]](tmp_path / shard)["b"].tolist() == [7, -1, 0, 1, 2]


def test_a_file_in_memory_is_written_in_place():
    memory = bytearray(safetensors.numpy.save(ARRAYS))
    index = hs.ParameterIndex()
    index.load_from_file_handle(hs.FileHandle.wrap_memory(memory, writable=True), "safetensors")
    index.create_provider().write("b", np.int32([7]), 4)
    assert safetensors.numpy.load(bytes(memory))["b"].tolist() == [-2, 7, 0, 1, 2]


def test_what_cannot_be_written_in_place_says_why(tmp_path):
    with pytest.raises(hs.UnsupportedError, match=r"a\.npz.*checksums"):
        load(write(tmp_path, "npz"), writable=True)
    for array, why in [(ARRAYS["a"].T, "row-major"), (ARRAYS["a"].astype(">f4"), "decoded")]:
        np.save(tmp_path / "w.npy", array)
        index = load(tmp_path / "w.npy", writable=True)
        assert not index["w"].writable
        with pytest.raises(PermissionError, match=why):
            index.create_provider().write("w", b"1234")


@pytest.mark.parametrize("writable", [True, False])
@pytest.mark.parametrize("readable", [True, False])
@pytest.mark.parametrize("source", ["buffer", "memory", "descriptor", "mapped", "preloaded"])
def test_permissions_are_enforced(tmp_path, source, readable, writable):
    path, index, access = write(tmp_path, "npy"), hs.ParameterIndex(), {"readable": readable, "writable": writable}
    if source == "buffer":
        index.add_buffer("a", bytearray(24), **access)
    elif source == "memory":
        index.add_from_file_handle("a", hs.FileHandle.wrap_memory(bytearray(24), **access), 24)
    elif source == "descriptor":
        index.add_from_file_handle("a", hs.FileHandle.open(path, **access), 24)
    else:
        index.load(path, mmap=source == "mapped", **access)
    assert (index["a"].readable, index["a"].writable, index["a"].length) == (readable, writable, 24)
    provider = index.create_provider()
    for allowed, call in [
        (readable, lambda: index.tensor("a")),
        (readable, lambda: index.save(tmp_path / "out.irpa")),
        (readable, lambda: provider.load("a")),
        (readable, lambda: provider.read("a", bytearray(4))),
        (writable, lambda: provider.write("a", b"1234")),
    ]:
        if allowed:
            call()
        else:
            with pytest.raises(PermissionError, match=r'"a".* is not (read|writ)able'):
                call()
    if readable:
        assert index.tensor("a").readonly == (not writable or source == "preloaded")


def test_a_handle_cannot_promise_more_than_it_has(tmp_path):
    path = write(tmp_path, "gguf")
    for mode, access, error, words in [
        ("rb", {"writable": True}, PermissionError, "opened read-only"),
        ("ab", {}, PermissionError, "opened write-only"),
        ("a+b", {"writable": True}, ValueError, "appending"),
    ]:
        with path.open(mode) as file, pytest.raises(error, match=words):
            hs.FileHandle.wrap_fd(file, **access)
    with pytest.raises(ValueError, match=r"fd is .* not an open file"):
        hs.FileHandle.wrap_fd(file)
    with pytest.raises(PermissionError, match="not writable"):
        hs.FileHandle.wrap_memory(b"fixed", writable=True)
    with pytest.raises(PermissionError, match="not writable"):
        hs.ParameterIndex().add_buffer("w", b"fixed", writable=True)
    with pytest.raises(PermissionError, match="not readable"):
        hs.ParameterIndex().load_from_file_handle(hs.FileHandle.open(path, readable=False, writable=True))


def test_a_range_of_a_file(tmp_path):
    path, contents = tmp_path / "raw", np.random.default_rng(0).bytes(10_000)
    path.write_bytes(contents)
    index, handle = hs.ParameterIndex(), hs.FileHandle.open(path)
    index.add_from_file_handle("w", handle, 5000, offset=4099, metadata=b"\0note")
    index.add_from_file_handle("empty", handle, 0, offset=10_000)
    entry = index["w"]
    assert (entry.dtype, entry.shape, entry.length, entry.metadata) == (None, None, 5000, b"\0note")
    assert np.asarray(index.tensor("w")).tobytes() == contents[4099:9099]
    assert (index.tensor("empty").shape, index["empty"].metadata, handle.length) == ((0,), None, 10_000)
    os.truncate(path, 5000)
    for call in [lambda: index.tensor("w"), lambda: index.create_provider().read("w", bytearray(5000))]:
        with pytest.raises(OSError, match="shrunk"):
            call()


def test_a_buffer_is_retained_and_not_copied():
    array, index = np.zeros((2, 3), "f2"), hs.ParameterIndex()
    index.add_buffer("w", array)
    array[1] = 7
    alive, provider = weakref.ref(array), index.create_provider()
    del array, index
    gc.collect()
    view = np.asarray(provider.load("w"))
    del provider
    assert np.shares_memory(view, alive())
    np.testing.assert_array_equal(view, np.float16([[0] * 3, [7] * 3]), strict=True)
    del view
    gc.collect()
    assert alive() is None


def test_a_splat_takes_no_storage():
    index, target = hs.ParameterIndex(), bytearray(6)
    index.add_splat("huge", np.int32([0x04030201]), 2**60, metadata="né")
    index.add_splat("small", b"xyz", 9)
    assert (index["huge"].splat_pattern, index["huge"].metadata) == (b"\1\2\3\4", "né".encode())
    index.create_provider().read("huge", target, 2**60 - 7)
    assert target == b"\2\3\4\1\2\3"
    assert np.asarray(index.tensor("small")).tobytes() == b"xyz" * 3
    with pytest.raises(MemoryError):
        index.tensor("huge")
    with pytest.raises(PermissionError, match="splat"):
        index.create_provider().write("small", b"x")


def test_it_is_an_ordered_mapping_whose_first_key_wins(tmp_path):
    index = hs.ParameterIndex()
    index.reserve(10)
    index.add_splat("z", b"\1", 4)
    index.add_buffer("b", np.float64([1]))
    index.load(write(tmp_path, "gguf"))
    index.add_splat("a", b"\1", 1)
    assert list(index) == index.keys() == [entry.key for entry in index.values()] == ["z", "b", "a"]
    assert [(key, entry.length) for key, entry in index.items()] == [("z", 4), ("b", 8), ("a", 24)]
    assert (len(index), "a" in index, "c" in index, 5 in index) == (3, True, False, False)
    assert (index.get("a").dtype, index.get("c"), index.get("c", 1)) == (hs.DType.float32, None, 1)
    assert repr(index) == "<hotshoe.ParameterIndex of 3 parameters, 36 bytes>"
    assert repr(index["a"]) == '<hotshoe.ParameterEntry "a": float32 (2, 3), 24 bytes, read-only>'


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda index: index["w"], KeyError, '"w"'),
        (lambda index: index.tensor("w"), KeyError, '"w"'),
        (lambda index: index[0], TypeError, "key has type int"),
        (lambda index: index.load("absent.gguf"), FileNotFoundError, "absent.gguf"),
        (lambda index: index.load(".", format="gguf"), ValueError, "folder holds safetensors"),
        (lambda index: index.load("w", format="onnx"), ValueError, '"onnx".*irpa'),
        (lambda index: index.load(5), TypeError, "file_path"),
        (lambda index: index.load_from_file_handle(b"GGUF"), TypeError, "FileHandle"),
        (lambda index: index.add_buffer("w", ARRAYS["a"].T), ValueError, "contiguous"),
        (lambda index: index.add_buffer("w", [1, 2]), ValueError, "list"),
        (lambda index: index.add_buffer("w", b"", metadata=5), TypeError, "metadata has type int"),
        (lambda index: index.add_splat("w", b"", 0), ValueError, "1 to 16"),
        (lambda index: index.add_splat("w", bytes(17), 17), ValueError, "17 bytes"),
        (lambda index: index.add_splat("w", bytes(4), 6), ValueError, "multiple"),
        (lambda index: index.add_splat("w", bytes(4), -4), ValueError, "total_length is -4"),
        (lambda index: index.add_from_file_handle("w", hs.FileHandle.wrap_memory(b"ab"), 2, 1), ValueError, "past"),
        (
            lambda index: index.add_from_file_handle("w", hs.FileHandle.wrap_memory(b""), 2**64 - 1, 1),
            ValueError,
            "past",
        ),
        (lambda index: index.reserve(2**62), MemoryError, "room"),
        (lambda index: index.create_provider(max_concurrent_operations=0), ValueError, "at least 1"),
    ],
)
def test_a_bad_argument_is_named_and_adds_nothing(tmp_path, monkeypatch, call, error, words):
    monkeypatch.chdir(tmp_path)
    index = hs.ParameterIndex()
    with pytest.raises(error, match=words) as caught:
        call(index)
    assert isinstance(caught.value, hs.Error)
    assert len(index) == 0


def test_an_unknown_gguf_type_is_listed_and_copied(tmp_path):
    path, blocks = tmp_path / "m.gguf", np.arange(64, dtype="i1")
    write_gguf(path, {"first": blocks, **ARRAYS, "last": blocks})
    described = struct.pack("<IQ", 1, 64)
    path.write_bytes(path.read_bytes().replace(described + struct.pack("<I", 24), described + struct.pack("<I", 200)))
    load(path).save(tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == path.read_bytes()
    index = load(path)
    for key in ["first", "last"]:
        entry, target = index[key], bytearray(64)
        assert (entry.dtype, entry.type_name, entry.shape, entry.length) == (None, "gguf_type_200", (64,), 64)
        index.create_provider().read(key, target)
        assert target == blocks.tobytes()
        with pytest.raises(hs.UnsupportedError, match="gguf_type_200"):
            index.tensor(key)


@pytest.mark.parametrize(
    ("value", "types"),
    [
        ("né", "STRING"),
        (True, "BOOL"),
        (7, "UINT32"),
        (-7, "INT32"),
        (2**40, "INT64"),
        (2**63, "UINT64"),
        (0.25, "FLOAT32"),
        (1e300, "FLOAT64"),
        (np.uint16(3), "UINT16"),
        (np.float64(0.1), "FLOAT64"),
        (np.True_, "BOOL"),
        (["a", "b"], "ARRAY STRING"),
        ((1, -2), "ARRAY INT32"),
        ([1, 2**40], "ARRAY INT64"),
        ([1, 0.5], "ARRAY FLOAT32"),
        ([True, False], "ARRAY BOOL"),
        (np.uint8([1, 2]), "ARRAY UINT8"),
        (np.array(["a", "bc"]), "ARRAY STRING"),
    ],
)
def test_metadata_gets_a_gguf_type(tmp_path, value, types):
    index, plain = hs.ParameterIndex(), np.asarray(value).tolist()
    index.metadata["key"] = value
    index.save(tmp_path / "m.gguf")
    field = gguf.GGUFReader(tmp_path / "m.gguf").fields["key"]
    assert (" ".join(type.name for type in field.types), field.contents()) == (types, plain)
    assert load(tmp_path / "m.gguf").metadata["key"] == plain


def test_metadata_is_a_dict_whose_changes_reach_the_index(tmp_path):
    index = load(write(tmp_path, "gguf"))
    assert json.dumps(index.metadata) == '{"general.architecture": "llama"}'
    metadata = index.metadata
    metadata.update({"a": 1, "b": [[1], ["x"]]}, c=b"\xff")
    metadata |= {"d": [], "e": 5, "f": 6}
    metadata.setdefault("g", 0.1)
    assert (metadata.pop("a"), metadata.popitem()) == (1, ("g", float(np.float32(0.1))))
    del metadata["e"]
    copy.copy(metadata)["loose"] = 1
    assert (
        index.metadata
        == metadata
        == {"general.architecture": "llama", "b": [[1], ["x"]], "c": b"\xff", "d": [], "f": 6}
    )
    endless = []
    endless.append(endless)
    for value in [None, {}, [1, "a"], [1, True], [1, [2]], 2**64, np.float16(1), endless]:
        with pytest.raises(hs.InvalidArgumentError, match=r'metadata\["bad"\]'):
            metadata["bad"] = value
    metadata.clear()
    assert index.metadata == {}


def test_a_mapped_load_touches_only_the_header(tmp_path):
    path, size = tmp_path / "big.safetensors", 3 << 30
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(path, 8 + len(header) + size)
    tensor = load(path).tensor("w")
    assert tensor.shape == (size,)
    if (maps := Path("/proc/self/smaps")).exists():
        resident_kb = int(maps.read_text().split(str(path))[1].split("Rss:")[1].split()[0])
        assert resident_kb <= 4096


def test_ctrl_c_ends_a_save_and_keeps_the_old_file(tmp_path):
    path, index = write(tmp_path, "safetensors"), hs.ParameterIndex()
    before = path.read_bytes()
    index.add_splat("w", b"\1", 8 << 30)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            index.save(path)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
