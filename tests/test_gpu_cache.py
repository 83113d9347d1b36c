"""The program cache, and what the weight cache holds for a GPU. No fault of either changes an answer."""

import os
import subprocess
import sys
from pathlib import Path

import hotshoe as hs
import numpy as np
import pytest
from tiny_models import make_model, save_gguf

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_gguf(make_model(), tmp_path_factory.mktemp("model") / "model.gguf")


@pytest.fixture(scope="module")
def load(model):
    """Loads and runs the model, checks its logits against an uncached run's, and gives its `info`."""

    def load(source=model, **settings):
        wanted = hs.Generator(model, backend="gpu", weights=settings.get("weights"), cache_dir=":nocache").logits(
            [1, 2]
        )
        with hs.Generator(source, backend="gpu", **settings) as generator:
            np.testing.assert_array_equal(generator.logits([1, 2]), wanted)
            return generator.info

    return load


def test_programs_are_built_once_and_then_found_by_another_process(model, load, tmp_path):
    options = hs.Settings(backend="gpu", cache_dir=tmp_path).resolve(model)
    assert not any(tmp_path.iterdir())
    info = load(cache_dir=tmp_path)
    assert (info["program_cache"], info["program_cache_path"]) == ("built", options.program_cache_path)
    written = os.stat(options.program_cache_path).st_mtime_ns
    assert load(cache_dir=tmp_path)["program_cache"] == "hit"
    assert os.stat(options.program_cache_path).st_mtime_ns == written

    source = "import hotshoe as hs, sys; i = hs.Generator(sys.argv[1], backend='gpu', cache_dir=sys.argv[2]).info\n"
    source += "print(i['program_cache'], i['program_cache_reason'])"
    command = [sys.executable, "-c", source, model, tmp_path]
    # A driver may add to the entry what this process had compiled for another model.
    assert subprocess.check_output(command, text=True).split() in (["hit", "None"], ["built", "None"])
    other = subprocess.check_output(command, text=True, env=os.environ | {"HOTSHOE_GPU_RESTRICT": "buffer=10000000"})
    assert other.startswith("built the entry was for other")


@pytest.mark.parametrize("place", [0, 20, 66, -3, "cut"])
def test_a_damaged_entry_is_built_again(load, tmp_path, place):
    path = Path(load(cache_dir=tmp_path)["program_cache_path"])
    data = bytearray(path.read_bytes())
    if place == "cut":
        del data[-9:]
    else:
        data[place] ^= 1
    path.write_bytes(data)
    info = load(cache_dir=tmp_path)
    assert info["program_cache"] == "built" and "damaged" in info["program_cache_reason"]
    assert load(cache_dir=tmp_path)["program_cache"] == "hit"


def test_a_folder_that_cannot_be_used_gives_a_warning(load, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(hs.CacheWarning, match="the program cache cannot be used"):
        assert load(cache_dir=tmp_path / "file" / "cache")["program_cache"] == "off"


def test_a_model_with_no_path_has_one_only_in_a_supplied_file(model, load, tmp_path):
    with open(model, "rb") as source, open(tmp_path / "programs", "a+b") as file:
        assert "no program_cache_file" in load(source)["program_cache_reason"]
        assert load(source, program_cache_file=file, cache_dir=":nocache")["program_cache"] == "off"
        assert (tmp_path / "programs").stat().st_size == 0
        outcomes = [load(source, program_cache_file=each)["program_cache"] for each in [file, file.fileno()]]
        assert outcomes == ["built", "hit"]
        assert (
            hs.Generator(model, program_cache_file=file).info["program_cache_reason"]
            == "only a GPU has programs to cache"
        )


def test_the_weight_cache_holds_only_what_the_host_converts(load, tmp_path, hotshoe_command):
    assert load(cache_dir=tmp_path)["cache"] == "off"
    for on_gpu in True, False:
        settings = {"weights": "q4_0", "cache_dir": tmp_path, "gpu": hs.GpuSettings(convert_weights_on_gpu=on_gpu)}
        assert [load(**settings)["cache"] for _ in range(2)] == ["built", "hit"]
    assert "programs for" in subprocess.check_output(
        [hotshoe_command, "cache", "list", "--cache-dir", tmp_path], text=True
    )
    subprocess.check_output([hotshoe_command, "cache", "clear", "--cache-dir", tmp_path])
    assert not any(tmp_path.iterdir())
