"""Files from numpy, safetensors, gguf and iree-base-runtime read back exactly, and ours read back in them."""

import json
import resource
import zipfile

import gguf
import hotshoe as hs
import huggingface_hub
import iree.runtime as iree
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

NUMPY_TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
NARROW_FLOATS = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def arrays(dtypes=NUMPY_TYPES):
    """Each type in a size that would leave the next one unaligned, a scalar, and an empty array."""
    random = np.random.default_rng(0)
    made = {f"layer/{np.dtype(dtype).name}.é": random.integers(0, 100, (3, 5)).astype(dtype) for dtype in dtypes}
    return made | {"scalar": np.array(2.5, "f4"), "empty": np.zeros((0, 4), "f4")}


def index_of(named):
    index = hs.ParameterIndex()
    for key, array in named.items():
        index.add_buffer(key, array)
    return index


def load(path, **options):
    index = hs.ParameterIndex()
    index.load(path, **options)
    return index


def described(named):
    return {key: (array.dtype.name, array.shape, array.tobytes()) for key, array in named.items()}


def contents(index):
    return {key: (str(entry.dtype), entry.shape, index.tensor(key).tobytes()) for key, entry in index.items()}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("mmap", [True, False])
def test_npz_from_numpy(tmp_path, save, mmap):
    matrix = np.arange(6, dtype="f4").reshape(2, 3)
    wanted = arrays() | {"fortran": matrix.T, "zeros": np.zeros(5_000_000, "f4")}
    save(tmp_path / "m.npz", **wanted, swapped=matrix.T.astype(">f4"))
    found = contents(load(tmp_path / "m.npz", mmap=mmap))
    assert list(found.items()) == list(described(wanted | {"swapped": matrix.T}).items())
    save(tmp_path / "empty.npz")
    assert len(load(tmp_path / "empty.npz")) == 0


def test_npz_for_numpy(tmp_path):
    index_of(arrays(NUMPY_TYPES + NARROW_FLOATS)).save(tmp_path / "m.npz")
    wanted = arrays(NUMPY_TYPES + NARROW_FLOATS)
    wanted |= {key: array.astype("f4") for key, array in wanted.items() if array.dtype in NARROW_FLOATS}
    with np.load(tmp_path / "m.npz") as found:
        assert list(described(found).items()) == list(described(wanted).items())
    index = load(tmp_path / "m.npz")
    assert {np.asarray(index.tensor(key)).ctypes.data % 64 for key in wanted if key != "empty"} == {0}


def test_opaque_elements_are_copied_from_npz_to_npz(tmp_path):
    wanted = np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3).T
    np.savez_compressed(tmp_path / "a.npz", w=wanted)
    index = load(tmp_path / "a.npz")
    assert (index["w"].dtype, index["w"].shape) == (None, (3, 2))
    index.save(tmp_path / "b.npz")
    with np.load(tmp_path / "b.npz") as found:
        np.testing.assert_array_equal(found["w"].view(ml_dtypes.bfloat16), wanted)


def test_npz_with_more_members_than_plain_zip_counts(tmp_path):
    index = hs.ParameterIndex()
    for number in range(66_000):
        index.add_splat(str(number), bytes([number % 256]), 1)
    index.save(tmp_path / "m.npz")
    with np.load(tmp_path / "m.npz") as found:
        assert (len(found), found["65999"].tolist()) == (66_000, [65_999 % 256])
    assert load(tmp_path / "m.npz").tensor("65999").tolist() == [65_999 % 256]


def test_npz_with_another_compression_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w", zipfile.ZIP_BZIP2) as archive, archive.open("w.npy", "w") as member:
        np.save(member, np.zeros(2))
    with pytest.raises(ValueError, match=r"w\.npy.*stored or deflated"):
        load(tmp_path / "m.npz")


def test_safetensors_both_ways(tmp_path):
    wanted = arrays(NUMPY_TYPES + NARROW_FLOATS)
    safetensors.numpy.save_file(wanted, tmp_path / "theirs.safetensors", {"format": "pt", "note": "é"})
    index = load(tmp_path / "theirs.safetensors")
    assert contents(index) == described(wanted)
    index.save(tmp_path / "copy.safetensors")
    with safetensors.safe_open(tmp_path / "copy.safetensors", "np") as copy:
        assert copy.metadata() == {"format": "pt", "note": "é"}

    index_of(wanted).save(tmp_path / "ours.safetensors")
    found = {
        key: (str(t.dtype).removeprefix("torch."), tuple(t.shape), t.flatten().view(torch.uint8).numpy().tobytes())
        for key, t in safetensors.torch.load_file(tmp_path / "ours.safetensors").items()
    }
    assert found == described(wanted)


def test_a_column_major_array_is_saved_in_logical_order(tmp_path):
    wanted = np.arange(6, dtype="f4").reshape(2, 3).T
    np.save(tmp_path / "w.npy", wanted)
    for name in ["m.safetensors", "m.gguf"]:
        load(tmp_path / "w.npy").save(tmp_path / name)
    assert safetensors.numpy.load_file(tmp_path / "m.safetensors")["w"].tolist() == wanted.tolist()
    assert gguf.GGUFReader(tmp_path / "m.gguf").tensors[0].data.tolist() == wanted.tolist()


def test_a_safetensors_type_with_no_dtype_is_copied(tmp_path):
    wanted = {"z": np.array([[1 + 2j, 3j]], "c8")}
    safetensors.numpy.save_file(wanted, tmp_path / "m.safetensors")
    load(tmp_path / "m.safetensors").save(tmp_path / "m.safetensors")
    assert described(safetensors.numpy.load_file(tmp_path / "m.safetensors")) == described(wanted)


def test_shards_are_those_of_hugging_face(tmp_path):
    wanted = {f"w{number}": np.full(size, number, "f4") for number, size in enumerate([4, 4, 6, 10, 1])}
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ours.mkdir()
    theirs.mkdir()
    index_of(wanted).save(ours / "model.safetensors", max_shard_size=40)
    tensors = {key: torch.from_numpy(array) for key, array in wanted.items()}
    huggingface_hub.save_torch_state_dict(tensors, theirs, max_shard_size=40)
    assert sorted(path.name for path in ours.iterdir()) == sorted(path.name for path in theirs.iterdir())
    found, reference = (json.loads((side / "model.safetensors.index.json").read_text()) for side in [ours, theirs])
    assert found == reference
    shards = {key: safetensors.numpy.load_file(ours / name)[key] for key, name in found["weight_map"].items()}
    assert described(shards) == described(wanted) == contents(load(ours)) == contents(load(theirs))


def write_gguf(path, alignment=None, **options):
    """Metadata of every type, and a tensor of every type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind in gguf.GGUFValueType:
        if kind.name != "ARRAY":
            value = {"STRING": "é", "BOOL": True}.get(kind.name, 7)
            writer.add_key_value(f"one.{kind.name}", value, kind)
            writer.add_key_value(f"many.{kind.name}", [value] * 3, gguf.GGUFValueType.ARRAY, kind)
    writer.add_array("nested", [[1, 2], [3]])
    random = np.random.default_rng(0)
    # gguf's table has a size for q8_1 that ggml does not.
    for kind in set(gguf.GGMLQuantizationType) - {gguf.GGMLQuantizationType.Q8_1}:
        data = random.integers(0, 256, (3, gguf.GGML_QUANT_SIZES[kind][1]), "u1")
        writer.add_tensor(kind.name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("alignment", [None, 8, 4096])
def test_a_gguf_is_copied_byte_for_byte(tmp_path, alignment):
    write_gguf(tmp_path / "theirs.gguf", alignment)
    load(tmp_path / "theirs.gguf").save(tmp_path / "ours.gguf")
    assert (tmp_path / "ours.gguf").read_bytes() == (tmp_path / "theirs.gguf").read_bytes()


def test_a_split_gguf_is_saved_as_the_unsplit_one(tmp_path):
    write_gguf(tmp_path / "whole.gguf")
    write_gguf(tmp_path / "split.gguf", split_max_tensors=20)
    load(tmp_path / "split-00001-of-00002.gguf").save(tmp_path / "merged.gguf")
    assert (tmp_path / "merged.gguf").read_bytes() == (tmp_path / "whole.gguf").read_bytes()


def test_arrays_for_gguf(tmp_path):
    wanted = arrays(["i1", "i2", "i4", "i8", "f2", "f4", "f8"])
    index_of(wanted).save(tmp_path / "m.gguf")
    found = {tensor.name: tensor.data for tensor in gguf.GGUFReader(tmp_path / "m.gguf").tensors}
    assert list(described(found).items()) == list(described(wanted).items())


DATA, SPLAT = ("w", b"\1\2\3\4\5", "m"), ("z", (np.float32(1).tobytes(), 32), None)


@pytest.mark.parametrize(
    "entries",
    [
        [],
        [SPLAT],
        [DATA, SPLAT, ("b", b"\x09\x09", None)],
        [("wide", (bytes(range(16)), 1 << 40), "note"), ("page", bytes(4096), None)],
        [DATA, ("nothing", b"", None), ("é", b"\1", "é"), ("last", b"", None)],
    ],
)
def test_irpa_is_that_of_iree_byte_for_byte(tmp_path, entries):
    ours, theirs = hs.ParameterIndex(), iree.ParameterIndex()
    for key, value, metadata in entries:
        if isinstance(value, tuple):
            ours.add_splat(key, *value, metadata=metadata)
            theirs.add_splat(key, *value, metadata=metadata)
        else:
            ours.add_buffer(key, value, metadata=metadata)
            theirs.add_buffer(key, value, metadata=metadata)
    theirs.create_archive_file(str(tmp_path / "theirs.irpa"))
    ours.save(tmp_path / "ours.irpa")
    load(tmp_path / "theirs.irpa").save(tmp_path / "copy.irpa")
    for name in ["ours.irpa", "copy.irpa"]:
        assert (tmp_path / name).read_bytes() == (tmp_path / "theirs.irpa").read_bytes()


def test_typed_irpa_both_ways(tmp_path):
    wanted, theirs = arrays(), iree.ParameterIndex()
    for key, array in wanted.items():
        iree.parameter_index_add_numpy_ndarray(theirs, key, array)
    theirs.create_archive_file(str(tmp_path / "theirs.irpa"))
    assert contents(load(tmp_path / "theirs.irpa")) == described(wanted)

    index_of(wanted).save(tmp_path / "ours.irpa")
    assert (tmp_path / "ours.irpa").read_bytes() == (tmp_path / "theirs.irpa").read_bytes()
    ours = iree.ParameterIndex()
    ours.load(str(tmp_path / "ours.irpa"))
    found = {key: iree.parameter_index_entry_as_numpy_ndarray(entry) for key, entry in ours.items()}
    assert described(found) == described(wanted)


@pytest.mark.parametrize("name", ["m.gguf", "m.safetensors", "m.safetensors.index.json", "m.irpa", "m.npz", "m.npy"])
def test_a_full_disk_leaves_the_old_file_and_no_noise(tmp_path, capfd, name):
    (tmp_path / name).write_text("old")
    index, limits = index_of({"w": np.ones(1 << 20, "f4")}), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            index.save(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}
    assert capfd.readouterr() == ("", "")
