"""Settings in Python: how they are checked and resolved, and the effect of the bounds."""

import dataclasses
import pickle

import hotshoe as hs
import numpy as np
import pytest
from tiny_models import make_model, save_folder

# Of the tiny model: its float32 weights, and 32 positions of its KV cache.
WEIGHTS, PAGE = 4 * (2 * 256 * 64 + 2 * (3 * 64 * 64 + 3 * 64 * 96) + 5 * 64), 32 * 2 * 2 * 32 * 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_folder(make_model(), tmp_path_factory.mktemp("model"))


def test_gpu_settings_are_an_immutable_value():
    settings = hs.Settings(backend="GPU", gpu=hs.GpuSettings(device="Arc", low_priority=True))
    assert repr(settings) == "Settings(backend='gpu', gpu=GpuSettings(device='Arc', low_priority=True))"
    assert pickle.loads(pickle.dumps(settings)) == settings != hs.Settings(backend="gpu")
    assert len({settings, dataclasses.replace(settings)}) == 1
    with pytest.raises(AttributeError):
        settings.gpu.device = "other"


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: hs.Settings(backend="npu"), ValueError, "must be one of: cpu, gpu"),
        (lambda: hs.Settings(sampler_backend="cuda"), ValueError, "must be one of: cpu, gpu"),
        (lambda: hs.Settings(activations="int8"), ValueError, "auto, float32, float16"),
        (lambda: hs.Settings(memory_limit=0), ValueError, "memory_limit is 0"),
        (lambda: hs.Settings(gpu={"device": "x"}), TypeError, "must be an hs.GpuSettings"),
        (lambda: hs.GpuSettings(upload_threads=1.5), TypeError, "upload_threads has type float"),
        (lambda: hs.GpuSettings(compile_threads=10**6), ValueError, "at most 1024"),
        (lambda: hs.GpuSettings(low_priority="yes"), TypeError, "low_priority has type str"),
        (lambda: hs.GpuSettings(textures=True), TypeError, "textures"),
        (lambda: hs.Instance(activations="float16"), ValueError, "to run on the CPU"),
        (lambda: hs.Instance(gpu=hs.GpuSettings(share_weights=False)), ValueError, "gpu settings are given"),
    ],
)
def test_a_wrong_value_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_every_setting_is_resolved(folder, gpu):
    flipped = {field.name: not field.default for field in dataclasses.fields(hs.GpuSettings) if field.type is bool}
    asked = hs.GpuSettings(upload_threads=-1, compile_threads=5, **flipped)
    options = hs.Settings(backend="gpu", benchmark=True, max_sequences=3, gpu=asked).resolve(folder)
    assert {field.name for field in dataclasses.fields(hs.Settings)} <= vars(options).keys()
    assert options.gpu == dataclasses.replace(asked, device=gpu.name, upload_threads=2)
    assert (options.sampler_backend, options.benchmark, options.kv_pages) == ("gpu", True, 3 * 256 // 32)
    assert {"kv_cache", "tokens", "token_ids", "logits"} <= set(options.external_tensors)
    assert "gpu.compile_threads: 5" in str(options).splitlines()

    on_cpu = hs.Settings().resolve(folder)
    assert (on_cpu.sampler_backend, on_cpu.activations, on_cpu.gpu, on_cpu.external_tensors) == (
        "cpu",
        "float32",
        None,
        (),
    )


def test_memory_limit_shortens_the_context_or_refuses(folder):
    with hs.Generator(folder, memory_limit=WEIGHTS + 2 * PAGE) as generator:
        assert generator.generate([1]).usage.completion_tokens == 63
    for settings in {"memory_limit": WEIGHTS - 1}, {"memory_limit": WEIGHTS + 2 * PAGE, "context": 65}:
        with pytest.raises(MemoryError, match=f"the weights take {WEIGHTS}"):
            hs.Generator(folder, **settings)


def test_max_sequences_bounds_the_pages_of_the_kv_cache(folder):
    context = hs.Context(hs.Instance(context=64, max_sequences=3))
    context.register_module(hs.Module.load(folder, name="model"))

    def step(page):
        arguments = [np.array([value], np.int32) for value in [0, 0, 0, page, 0]]
        return context.invoke(context.resolve_function("model.step"), arguments).result()

    assert step(5)[0].shape == (1, 256)
    with pytest.raises(ValueError, match="below 6"):
        step(6)
