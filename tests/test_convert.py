"""`hotshoe convert` between weight files, read back by each format's own library."""

import json
import os
import signal
import subprocess
import sys
import time

import gguf
import hotshoe as hs
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType as Type
from test_cli import Terminal
from test_cli_inspect import write_gguf


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


ARRAYS = {
    "up.weight": normal(8, 256),
    "experts.weight": normal(2, 3, 256),
    "narrow.weight": normal(4, 96),
    "odd.weight": normal(3, 5),
    "model.embed_tokens.weight": normal(9, 256),
    "norm.weight": normal(256),
    "q_norm.weight": normal(2, 256),
    "up.bias": normal(256).astype("f2"),
    "ids": np.arange(512, dtype="i4").reshape(2, 256),
}


@pytest.fixture
def convert(hotshoe_command):
    """Runs the command, and gives its warnings or its error."""

    def run(*arguments, status=0):
        done = subprocess.run([hotshoe_command, "convert", *map(str, arguments)], capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        return done.stderr

    return run


@pytest.fixture
def source(tmp_path):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "in.safetensors")
    return tmp_path / "in.safetensors"


def gguf_tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def gguf_field(path, key):
    field = gguf.GGUFReader(path).get_field(key)
    return field and field.contents()


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_array_equal(found[key], array, strict=True)


@pytest.mark.parametrize("second", ["gguf", "safetensors", "irpa", "npz"])
@pytest.mark.parametrize("first", ["gguf", "irpa", "npz"])
def test_any_format_to_any_is_exact(convert, source, tmp_path, first, second):
    paths = [source, tmp_path / f"a.{first}", tmp_path / f"b.{second}", tmp_path / "c.safetensors"]
    assert [convert(*paths[step : step + 2]) for step in range(3)] == ["", "", ""]
    assert_same(safetensors.numpy.load_file(paths[-1]), ARRAYS)


def test_one_array_with_its_format_given(convert, tmp_path):
    np.save(tmp_path / "w.npy", ARRAYS["up.weight"].T)
    convert(tmp_path / "w.npy", tmp_path / "out.bin", "--format", "npy", "--weights", "float16")
    np.testing.assert_array_equal(np.load(tmp_path / "out.bin"), ARRAYS["up.weight"].T.astype("f2"), strict=True)


@pytest.mark.parametrize(("name", "dtype"), [("float16", "f2"), ("bfloat16", ml_dtypes.bfloat16), ("float32", "f4")])
def test_a_float_type_narrows_only_matrices(convert, source, name, dtype):
    # In place, while the source is mapped.
    assert convert(source, source, "--weights", name) == ""
    kept = {"ids", "norm.weight", "q_norm.weight"} | ({"up.bias"} if name != "float32" else set())
    expected = {key: array if key in kept else array.astype(dtype) for key, array in ARRAYS.items()}
    assert_same(safetensors.numpy.load_file(source), expected)
    assert list(source.parent.iterdir()) == [source]


# The types of a wide matrix, a narrow one and an embedding; llama.cpp's code for the file; the largest relative error.
@pytest.mark.parametrize(
    ("name", "types", "file_type", "error"),
    [
        ("int8", "Q8_0 Q8_0 Q8_0", 7, 0.01),
        ("q8_0", "Q8_0 Q8_0 Q8_0", 7, 0.01),
        ("q6_k", "Q6_K Q8_0 Q6_K", 18, 0.02),
        ("q5_k", "Q5_K Q8_0 Q6_K", 16, 0.04),
        ("q5_0", "Q5_0 Q5_0 Q6_K", 8, 0.05),
        ("q4_k", "Q4_K Q5_0 Q6_K", 14, 0.08),
        ("q4_0", "Q4_0 Q4_0 Q6_K", 2, 0.1),
    ],
)
def test_block_types(convert, source, tmp_path, name, types, file_type, error):
    warnings = convert(source, tmp_path / "out.gguf", "--weights", name)
    tensors, (wide, narrow, embedding) = gguf_tensors(tmp_path / "out.gguf"), types.split()
    blocks = {
        "up.weight": wide,
        "experts.weight": wide,
        "narrow.weight": narrow,
        "model.embed_tokens.weight": embedding,
    }
    for key, array in ARRAYS.items():
        if key in blocks:
            assert tensors[key].tensor_type.name == blocks[key]
            decoded = gguf.quants.dequantize(tensors[key].data, tensors[key].tensor_type)
            assert np.linalg.norm(decoded - array) < error * np.linalg.norm(array)
        else:
            np.testing.assert_array_equal(tensors[key].data, array, strict=True)
    assert '"odd.weight" is written as float32' in warnings
    assert ("narrow.weight" in warnings) == (narrow != wide)
    assert gguf_field(tmp_path / "out.gguf", "general.file_type") == file_type


@pytest.fixture
def quantized(tmp_path):
    def fill(writer):
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_1)
        writer.add_quantization_version(2)
        writer.add_array("numbers", [1.5, 2.5])
        writer.add_tensor("w", gguf.quants.quantize(ARRAYS["up.weight"], Type.Q4_1), raw_dtype=Type.Q4_1)

    return write_gguf(tmp_path / "in.gguf", fill)


def test_blocks_are_decoded_only_on_request(convert, quantized, tmp_path):
    output = tmp_path / "out.safetensors"
    assert all(word in convert(quantized, output, status=1) for word in ['"w"', "q4_1", "--weights float32"])
    assert "cannot hold block types" in convert(quantized, output, "--weights", "q8_0", status=1)
    assert not output.exists()

    assert '"numbers" became JSON' in convert(quantized, output, "--weights", "float32")
    assert_same(
        safetensors.numpy.load_file(output), {"w": gguf.dequantize(gguf_tensors(quantized)["w"].data, Type.Q4_1)}
    )
    assert safetensors.safe_open(output, "np").metadata() == {"general.architecture": "test", "numbers": "[1.5,2.5]"}


def test_the_file_type_follows_the_tensors(convert, quantized, tmp_path):
    convert(quantized, tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == quantized.read_bytes()
    convert(quantized, quantized, "--weights", "bfloat16")
    keys = ["general.file_type", "general.quantization_version", "numbers"]
    assert [gguf_field(quantized, key) for key in keys] == [gguf.LlamaFileType.MOSTLY_BF16, None, [1.5, 2.5]]


def test_types_that_do_not_decode_are_copied(convert, tmp_path):
    data = np.random.default_rng(0).integers(256, size=(4, 292), dtype="u1")
    path = write_gguf(tmp_path / "in.gguf", lambda writer: writer.add_tensor("w", data, raw_dtype=Type.Q8_K))
    warnings = convert(path, tmp_path / "a.irpa", "--weights", "q8_0")
    assert '"w" is copied as q8_k' in warnings and 'lacks "general.architecture"' in warnings
    convert(tmp_path / "a.irpa", tmp_path / "b.gguf")
    copy = gguf_tensors(tmp_path / "b.gguf")["w"]
    assert (copy.tensor_type, copy.data.tobytes()) == (Type.Q8_K, data.tobytes())
    assert "cannot be decoded" in convert(path, tmp_path / "c.npz", "--weights", "float32", status=1)


def test_splats_stay_splats_where_they_can(convert, tmp_path):
    index = hs.ParameterIndex()
    described = b'TENSORv0:{"type": "Tensor", "dtype": "float32", "shape": [1024, 1024]}'
    index.add_splat("w", np.float32(1.5).tobytes(), 4 << 20, metadata=described)
    index.add_splat("bare", b"ab", 6, metadata=b"a note")
    index.save(tmp_path / "in.irpa")
    assert "stay a splat" in convert(tmp_path / "in.irpa", tmp_path / "blocks.irpa", "--weights", "q8_0")
    convert(tmp_path / "blocks.irpa", tmp_path / "halves.irpa", "--weights", "float16")
    assert (tmp_path / "halves.irpa").stat().st_size <= 4096
    assert 'lacks that of "bare"' in convert(tmp_path / "halves.irpa", tmp_path / "out.npz")
    expected = {"w": np.full((1024, 1024), 1.5, "f2"), "bare": np.frombuffer(b"ababab", "u1")}
    assert_same(dict(np.load(tmp_path / "out.npz")), expected)


def test_shards(convert, source, tmp_path):
    (folder := tmp_path / "out").mkdir()
    convert(source, folder / "model.safetensors", "--max-shard-size", "10kB")
    weight_map = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    shards = {name: safetensors.numpy.load_file(folder / name) for name in weight_map.values()}
    assert all(sum(array.nbytes for array in shard.values()) <= 10_000 for shard in shards.values())
    assert_same({key: shards[name][key] for key, name in weight_map.items()}, ARRAYS)
    convert(folder, tmp_path / "joined.gguf")
    assert_same({key: tensor.data for key, tensor in gguf_tensors(tmp_path / "joined.gguf").items()}, ARRAYS)


@pytest.mark.parametrize(
    ("value", "name", "message"),
    [(1e5, "float16", "too large"), (np.nan, "q8_0", "finite"), (np.inf, "int8", "finite")],
)
def test_a_value_out_of_range_leaves_the_old_file(convert, tmp_path, value, name, message):
    matrix = normal(40, 256)
    matrix[-1, -1] = value
    np.savez(tmp_path / "in.npz", good=normal(2, 256), bad=matrix)
    (tmp_path / "out.gguf").write_text("old")
    error = convert(tmp_path / "in.npz", tmp_path / "out.gguf", "--weights", name, status=1)
    assert '"bad"' in error and message in error
    assert (tmp_path / "out.gguf").read_text() == "old" and len(os.listdir(tmp_path)) == 2


def test_stored_infinities_are_kept(convert, tmp_path):
    mask = np.triu(np.full((4, 4), -np.inf, "f4"), 1)
    np.savez(tmp_path / "in.npz", mask=mask)
    convert(tmp_path / "in.npz", tmp_path / "out.npz", "--weights", "float16")
    assert_same(dict(np.load(tmp_path / "out.npz")), {"mask": mask.astype("f2")})


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["out.pt"], 1, "gguf, safetensors, irpa"),
        (["out.gguf", "--max-shard-size", "1GB"], 1, "only to safetensors"),
        (["out.safetensors", "--max-shard-size", "big"], 2, "5GB"),
        (["out.gguf", "--weights", "q3"], 2, "q4_k"),
        (["out.npy"], 1, "one array"),
        (["absent/out.gguf"], 1, "absent"),
    ],
)
def test_mistakes(convert, source, tmp_path, arguments, status, message):
    assert message in convert(source, tmp_path / arguments[0], *arguments[1:], status=status)
    assert list(tmp_path.iterdir()) == [source]


def write_zeros(path, count, rows):
    """A sparse file of `count` bfloat16 matrices, each of `rows` times 8 kB."""
    size = rows * 8192
    entry = {"dtype": "BF16", "shape": [rows, 4096]}
    header = json.dumps({f"w{n}": entry | {"data_offsets": [n * size, (n + 1) * size]} for n in range(count)}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + count * size)
    return path


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_an_interrupt_leaves_nothing_behind(hotshoe_command, tmp_path, how):
    source = write_zeros(tmp_path / "in.safetensors", 2000, 4096)
    with Terminal([hotshoe_command, "convert", source, tmp_path / "out.gguf", "--weights", "q4_k"]) as terminal:
        terminal.wait_for(r"out\.gguf .*/18\.87 GB")
        while len(os.listdir(tmp_path)) == 1:
            time.sleep(0.01)
        terminal.type("\x03") if how == "ctrl-c" else terminal.process.terminate()
        assert terminal.process.wait() == -(signal.SIGINT if how == "ctrl-c" else signal.SIGTERM)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("flags", [[], ["--weights", "float16"], ["--weights", "q8_0"]])
def test_memory_holds_about_two_tensors(tmp_path, flags):
    def peak(count, rows):
        script = "import hotshoe.__main__ as m; assert m.main() == 0; print(open('/proc/self/status').read())"
        source = write_zeros(tmp_path / "in.safetensors", count, rows)
        status = subprocess.check_output([sys.executable, "-c", script, "convert", source, tmp_path / "o.gguf", *flags])
        return 1024 * int(status.split(b"VmHWM:")[1].split()[0])

    assert peak(8, 2048) - peak(1, 1) < 2.5 * 2048 * 8192
