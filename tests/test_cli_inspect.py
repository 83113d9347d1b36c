"""`hotshoe inspect` and `hotshoe devices`."""

import json
import math
import os
import subprocess

import gguf
import hotshoe as hs
import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType as Type
from mock_hub import MockHub

ARRAYS = {"w": np.ones((300, 1000), "f2"), "bias": np.ones(7, "f4"), "step": np.array(3, "i8")}


@pytest.fixture
def hotshoe(hotshoe_command):
    def run(*arguments, status=0, **environment):
        command = [hotshoe_command, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, env=os.environ | environment)
        output, other = (done.stderr, done.stdout) if status else (done.stdout, done.stderr)
        assert (done.returncode, other) == (status, b"")
        return output.decode()

    return run


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def write_gguf(path, fill):
    writer = gguf.GGUFWriter(path, "test")
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_the_table_is_aligned_and_has_totals(hotshoe, tmp_path):
    def fill(writer):
        writer.add_float32("epsilon", 1e-5)
        writer.add_string("template", "line\n" * 500)
        writer.add_array("ids", list(range(2000)))
        writer.add_array("short", ["a", "b"])
        writer.add_tensor("embedding", np.ones((300, 1000), "f2"))
        writer.add_tensor("norm", np.ones(7, "f4"))
        writer.add_tensor("packed", np.zeros((4, 132), "u1"), raw_dtype=Type.IQ2_XXS)

    assert hotshoe("inspect", write_gguf(tmp_path / "a.gguf", fill)).splitlines() == [
        "metadata              value",
        "general.architecture  test",
        "epsilon               0.00001",
        "template              " + "line\\n" * 12 + "… (2,500 characters)",
        "ids                   [0,1,2,3,4,5,6,7… (2,000 × int32)",
        'short                 ["a","b"]',
        "",
        "name       type     shape            size",
        "embedding  float16  [300, 1000]  600.0 kB",
        "norm       float32  [7]              28 B",
        "packed     iq2_xxs  [4, 512]        528 B",
        "",
        "type     tensors  parameters      size",
        "float16        1     300,000  600.0 kB",
        "iq2_xxs        1       2,048     528 B",
        "float32        1           7      28 B",
        "total          3     302,055  600.6 kB",
    ]


def write_shards(folder):
    weight_map = {name: f"{name}.safetensors" for name in ARRAYS}
    for name, array in ARRAYS.items():
        safetensors.numpy.save_file({name: array}, folder / weight_map[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


@pytest.mark.parametrize("name", ["all.safetensors", "all.npz", "model.safetensors.index.json", "."])
def test_json_lists_every_kind_of_input(hotshoe, tmp_path, name):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "all.safetensors")
    np.savez_compressed(tmp_path / "all.npz", **ARRAYS)
    write_shards(tmp_path)
    listing = strict_json(hotshoe("inspect", tmp_path / name, "--json"))
    found = {tensor["name"]: (tensor["dtype"], tensor["shape"], tensor["bytes"]) for tensor in listing["tensors"]}
    assert found == {key: (array.dtype.name, list(array.shape), array.nbytes) for key, array in ARRAYS.items()}
    assert listing["total"] == {"tensors": 3, "parameters": 300_008, "bytes": 600_036}
    assert listing["types"]["float32"] == {"tensors": 1, "parameters": 7, "bytes": 28}


def test_json_holds_every_value_whole(hotshoe, tmp_path):
    def fill(writer):
        writer.add_float32("nan", math.nan)
        writer.add_array("floats", [0.1, math.inf, -math.inf])
        writer.add_uint64("large", 2**64 - 1)
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_array("tokens", [str(number) for number in range(5000)])
        writer.add_key_value("raw", b"\xff\x00", gguf.GGUFValueType.STRING)

    assert strict_json(hotshoe("inspect", write_gguf(tmp_path / "a.gguf", fill), "--json"))["metadata"] == {
        "general.architecture": "test",
        "nan": "NaN",
        "floats": [0.1, "Infinity", "-Infinity"],
        "large": 2**64 - 1,
        "nested": [[1, 2], [3]],
        "tokens": [str(number) for number in range(5000)],
        "raw": {"hex": "ff00"},
    }


def test_splats_and_bare_bytes_are_shown(hotshoe, tmp_path):
    index = hs.ParameterIndex()
    index.add_splat("zeros", b"\x00\x3c", 1 << 40, metadata=b"a note")
    index.save(tmp_path / "a.irpa")
    assert "zeros  bytes         1.1 TB  splat of 0x003c, a note" in hotshoe("inspect", tmp_path / "a.irpa")
    assert strict_json(hotshoe("inspect", tmp_path / "a.irpa", "--json"))["tensors"] == [
        {"name": "zeros", "dtype": None, "shape": None, "bytes": 1 << 40, "splat": "003c", "metadata": "a note"}
    ]


def test_control_characters_are_escaped(hotshoe, tmp_path):
    name = "a\x1b[2J\r\x07\x7f\x9b\u202eb"
    safetensors.numpy.save_file({name: np.ones(1)}, tmp_path / "a.safetensors", {name: name})
    for flags in [[], ["--json"]]:
        assert hotshoe("inspect", tmp_path / "a.safetensors", *flags).replace("\n", "").isprintable()
    listing = strict_json(hotshoe("inspect", tmp_path / "a.safetensors", "--json"))
    assert (listing["tensors"][0]["name"], listing["metadata"]) == (name, {name: name})


def test_a_closed_pipe_is_no_failure(hotshoe_command, tmp_path):
    np.savez(tmp_path / "a.npz", **ARRAYS)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([hotshoe_command, "inspect", tmp_path / "a.npz"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_bad_file_is_named(hotshoe, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(safetensors.numpy.save(ARRAYS)[:1000])
    for name in ["cut.safetensors", "absent.irpa"]:
        error = hotshoe("inspect", tmp_path / name, status=1)
        assert error.startswith("error: ") and name in error


def test_a_hub_id_of_any_architecture_fetches_only_weights(hotshoe, tmp_path):
    (folder := tmp_path / "repository").mkdir()
    safetensors.numpy.save_file(ARRAYS, folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "unheard_of"}')
    hub = MockHub()
    hub.publish("owner/tiny", folder)
    environment = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_TOKEN": "hf_none", "NO_PROXY": "*"}
    assert hotshoe("inspect", "owner/tiny", **environment) == hotshoe("inspect", folder)
    assert hub.downloaded() == ["model.safetensors"]
    hub.close()


def test_devices(hotshoe):
    devices = strict_json(hotshoe("devices", "--json"))
    assert devices[0]["device"] == "cpu" and set(devices[0]) == {"device", "name", "memory"}
    heading, *rows = hotshoe("devices").splitlines()
    assert heading.split() == ["device", "name", "memory"]
    for device, row in zip(devices, rows, strict=True):
        assert row.startswith(device["device"]) and device["name"] in row
