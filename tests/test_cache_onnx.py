"""The weight cache for ONNX models."""

import json
import subprocess
from pathlib import Path

import hotshoe as hs
import numpy as np
import onnx
import pytest
from cache_cases import flip, overwrite_unnoticed, state
from module_models import context_with, index_of, save, tensor
from onnx import TensorProto, helper

pytestmark = pytest.mark.filterwarnings("error::hotshoe.CacheWarning")
X = np.random.default_rng(0).standard_normal((3, 64), "f4")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSHOE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def weights(seed, **shapes):
    random = np.random.default_rng(seed)
    return {key: random.standard_normal(shape, "f4") for key, shape in shapes.items()}


def layers(folder, seed=0, external=False):
    """Two products, the first of which has a weight that is derived from two of the file's."""
    nodes = [
        helper.make_node("Mul", ["a", "scale"], ["scaled"]),
        helper.make_node("MatMul", ["x", "scaled"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "b", "bias"], ["y"], transB=1),
    ]
    stored = weights(seed, a=(64, 96), scale=(96,), b=(32, 96), bias=(32,))
    folder.mkdir(exist_ok=True)
    path = save(folder / "m.onnx", nodes, [tensor("x", ["n", 64])], [tensor("y", ["n", 32])], **stored)
    if external:
        onnx.save(onnx.load(path), path, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    return path


def branches(path):
    """Which weight it uses is known only in a call."""

    def branch(key):
        return helper.make_graph(
            [helper.make_node("MatMul", ["x", key], [f"{key}_y"])], key, [], [tensor(f"{key}_y", None)]
        )

    nodes = [helper.make_node("If", ["first"], ["y"], then_branch=branch("a"), else_branch=branch("b"))]
    inputs = [tensor("x", None), tensor("first", [], TensorProto.BOOL)]
    return save(path, nodes, inputs, [tensor("y", None)], **weights(0, a=(64, 48), b=(64, 48)))


def answers(path, calls=((X,),), **settings):
    """The results of the calls, which must be those of an uncached load."""

    def run(**settings):
        with hs.Module.load(path, **settings) as module:
            return [np.asarray(module(*arguments)[0]).tobytes() for arguments in calls]

    found = run(**settings)
    assert found == run(**settings | {"cache_dir": ":nocache"})
    return found


@pytest.mark.parametrize("settings", [{}, {"weights": "q8_0"}, {"mmap": False}, {"fuse": False}], ids=str)
@pytest.mark.parametrize("external", [False, True])
def test_registration_writes_the_entry_and_later_loads_and_shapes_write_nothing(tmp_path, cache, external, settings):
    path = layers(tmp_path / "model", external=external)
    context_with(hs.Module.load(path, **settings))
    assert list(cache.iterdir()) == [Path(hs.Settings(**settings).resolve(path).cache_path)]
    before = state(cache)
    answers(path, [(X,), (X[:1],), (np.tile(X, (20, 1)),)], **settings)
    assert state(cache) == before


def test_a_hit_is_reported_and_damage_is_repaired(tmp_path, cache, hotshoe_command):
    path = layers(tmp_path / "model")

    def outcome():
        explained = subprocess.run([hotshoe_command, "explain", path, "--json"], capture_output=True, check=True)
        return json.loads(explained.stdout)["options"]["cache"]

    assert [outcome(), outcome()] == ["built", "hit"]
    [entry] = cache.iterdir()
    sound = entry.read_bytes()
    flip(entry, 1000)
    answers(path)
    assert entry.read_bytes() == sound


@pytest.mark.parametrize("name", ["m.onnx", "a", "scale", "b"])
def test_other_weights_of_the_same_size_and_mtime(tmp_path, cache, name):
    path, other = (layers(tmp_path / str(seed), seed, external=name != "m.onnx") for seed in range(2))
    before = answers(path)
    overwrite_unnoticed(path.with_name(name), other.with_name(name).read_bytes())
    assert answers(path) != before and len(list(cache.iterdir())) == 1


def test_what_a_call_packs_joins_the_entry(tmp_path, cache):
    path, calls = branches(tmp_path / "m.onnx"), [(X, np.array(True)), (X, np.array(False))]
    answers(path, calls[:1])
    [entry] = cache.iterdir()
    size = entry.stat().st_size
    assert len(set(answers(path, calls))) == 2 and entry.stat().st_size > 1.8 * size
    before = state(cache)
    for again in calls, calls[::-1], calls[1:]:
        answers(path, again)
    assert state(cache) == before


def test_a_supplied_file_grows_only_before_its_module_has_used_it(tmp_path):
    path, calls = branches(tmp_path / "m.onnx"), [(X, np.array(True)), (X, np.array(False)), (X, np.array(True))]
    with open(tmp_path / "entry", "w+b") as file:
        answers(path, calls, weight_cache_file=file)
        before = state(tmp_path / "entry")
        answers(path, calls, weight_cache_file=file)
        assert before[0][-1] and state(tmp_path / "entry") == before
        answers(path, calls[1:], weight_cache_file=file)
        grown = state(tmp_path / "entry")
        assert len(grown[0][-1]) > 1.8 * len(before[0][-1])
        for again in calls, calls[1:]:
            answers(path, again, weight_cache_file=file)
        assert state(tmp_path / "entry") == grown


def test_small_weights_of_later_shapes_stay_in_memory(tmp_path, cache):
    nodes = [
        helper.make_node("Shape", ["x"], ["rows"], end=1),
        helper.make_node("Slice", ["positions", "zero", "rows"], ["used"]),
        helper.make_node("Exp", ["used"], ["offsets"]),
        helper.make_node("Add", ["x", "offsets"], ["sum"]),
        helper.make_node("MatMul", ["sum", "w"], ["y"]),
    ]
    stored = weights(0, positions=(8, 64), w=(64, 64)) | {"zero": np.zeros(1, "i8")}
    path = save(tmp_path / "m.onnx", nodes, [tensor("x", ["n", 64])], [tensor("y", ["n", 64])], **stored)
    context_with(path)
    before = state(cache)
    answers(path, [(X[:rows],) for rows in (1, 2, 3)])
    assert state(cache) == before


def test_providers_and_the_reference_driver_bypass_it(tmp_path, cache):
    path, ones = layers(tmp_path / "model"), index_of(scale=np.ones(96, "f4"))
    context_with(path, driver="reference")
    replaced = answers(path, parameters=ones)
    assert not cache.exists()
    assert answers(path) != replaced == answers(path, parameters=ones)


def test_an_unusable_cache_warns_once(tmp_path):
    path = branches(tmp_path / "m.onnx")
    with pytest.warns(hs.CacheWarning) as caught:
        answers(path, [(X, np.array(True)), (X, np.array(False))], cache_dir=path)
    assert len(caught) == 1


def test_resolve_leaves_out_and_refuses_what_does_not_apply(tmp_path):
    path = layers(tmp_path / "model")
    options = hs.Settings(cache_dir="").resolve(path)
    assert (options.context, options.kv_cache, options.cache_dir) == (None, None, str(path.parent))
    with pytest.raises(ValueError, match="context is for language models"):
        hs.Settings(context=8).resolve(path)
