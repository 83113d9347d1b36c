"""Language models on the GPU give the logits of `transformers`, and the tokens of the CPU's sampler."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from tiny_models import (
    TOLERANCE,
    edit_weights,
    make_model,
    quantize,
    reference_logits,
    relative_error,
    save_folder,
    save_gguf,
    token_ids,
)

pytestmark = pytest.mark.usefixtures("gpu")

EXACT = {"backend": "gpu", "activations": "float32", "kv_cache": "float32"}
IDS = token_ids(43)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_folder(make_model(), tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("llama", {"mlp_bias": True}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen3", {}),
        ("mistral", {"sliding_window": 9}),
    ],
)
def test_logits_match_transformers(architecture, config, tmp_path):
    model = make_model(architecture, **config)
    # Two chunks for the tiled kernels, and then three tokens for the others.
    with hs.Generator(save_folder(model, tmp_path), prefill_chunk=20, **EXACT) as generator:
        assert generator.info.items() >= {"backend": "gpu", "sampler_backend": "gpu", "activations": "float32"}.items()
        assert relative_error(generator.logits(IDS), reference_logits(model, IDS)) < TOLERANCE


def test_a_quantized_gguf_file_matches_transformers_on_its_decoded_weights(tmp_path):
    model = make_model(hidden_size=256, intermediate_size=256)
    path = save_gguf(model, tmp_path / "model.gguf", quantize(model, Type.Q4_K))
    with hs.Generator(path, prefill_chunk=20, **EXACT) as generator:
        assert generator.info["weights"] == "q4_k"
        assert relative_error(generator.logits(IDS), reference_logits(model, IDS)) < TOLERANCE


def test_smollm2_with_the_defaults_is_close_to_transformers(smollm2):
    with hs.Generator(smollm2, backend="gpu", gpu=hs.GpuSettings(optimize_shaders=False)) as generator:
        ids = generator.tokenizer.encode("The capital of France is Paris, and the capital of Italy is")
        found = torch.from_dlpack(generator.logits(ids)).log_softmax(-1)
    wanted = torch.from_numpy(reference_logits(smollm2, ids)).log_softmax(-1)
    assert (wanted.exp() * (wanted - found)).sum(-1).mean() < 1e-2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1.5},
        {"temperature": 0.8, "top_k": 5},
        {"temperature": 1.2, "top_p": 0.7, "min_p": 0.1},
        {
            "repetition_penalty": 1.5,
            "presence_penalty": 0.4,
            "frequency_penalty": 0.3,
            "logit_bias": {7: 3, 9: -np.inf},
        },
        {"temperature": 0.3, "no_repeat_ngram_size": 2, "logit_bias": {5: 9}, "frequency_penalty": -0.1},
    ],
    ids=str,
)
def test_both_samplers_choose_the_same_tokens_from_a_seed(folder, options):
    on_gpu, on_cpu = (hs.Generator(folder, sampler_backend=sampler, **EXACT) for sampler in ["gpu", "cpu"])
    tokens = on_gpu.generate(IDS[:12], max_tokens=40, seed=3, **options).token_ids
    assert tokens == on_cpu.generate(IDS[:12], max_tokens=40, seed=3, **options).token_ids
    assert len(set(tokens)) > 3


def test_log_probabilities_are_those_of_the_cpu(folder):
    ours, theirs = (
        hs.Generator(folder, **settings).generate(IDS[:5], max_tokens=3, logprobs=2).logprobs
        for settings in [EXACT, {"kv_cache": "float32"}]
    )
    assert [entry.logprob for entry in ours] == pytest.approx([entry.logprob for entry in theirs], abs=1e-4)


def test_the_sampler_says_why_it_has_no_token(tmp_path):
    folder = save_folder(make_model(), tmp_path)
    with pytest.raises(ValueError, match="leave no token to choose"):
        hs.Generator(folder, **EXACT).generate([1], logit_bias=dict.fromkeys(range(256), -np.inf))

    def spoil(weights):
        head = weights["lm_head.weight"].copy()
        head[17] = np.nan
        return weights | {"lm_head.weight": head}

    edit_weights(folder, spoil)
    with pytest.raises(hs.MalformedError, match="token 17 a logit that is not finite"):
        hs.Generator(folder, **EXACT).generate([1])


def test_requests_from_threads_do_not_disturb_each_other_even_when_they_take_each_others_pages(folder):
    generator = hs.Generator(folder, context=64, max_sequences=1, **EXACT)

    def reply(seed):
        return generator.generate(token_ids(30, seed=seed), max_tokens=8).token_ids

    alone = list(map(reply, range(3)))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(reply, range(3))) == alone


def test_external_tensors_leave_the_logits_on_the_device(folder):
    generator = hs.Generator(folder, prefill_chunk=20, gpu=hs.GpuSettings(external_tensors=True), **EXACT)
    logits = generator.logits(IDS)
    assert logits.device == "gpu"
    assert relative_error(logits.to_device("cpu"), reference_logits(folder, IDS)) < TOLERANCE


def test_an_adapter_is_chosen_by_part_of_its_name(folder, gpu):
    assert hs.Generator(folder, gpu=hs.GpuSettings(device=gpu.name[1:6].upper()), **EXACT).info["device"] == gpu.name
    with pytest.raises(RuntimeError, match="no such card") as raised:
        hs.Generator(folder, backend="gpu", gpu=hs.GpuSettings(device="no such card"))
    assert gpu.name in str(raised.value)


def run(source, *arguments, **environment):
    command = [sys.executable, "-W", "ignore", "-c", f"import hotshoe as hs, os, sys\n{source}", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def test_without_an_adapter_the_cpu_is_not_used_in_its_place(folder):
    ended = run("print(hs.devices()[-1].device); hs.Generator(sys.argv[1], backend='gpu')", folder, WGPU_BACKEND="noop")
    assert ended.stdout.strip() != "gpu"
    assert "hotshoe.UnavailableError: no GPU adapter was found" in ended.stderr


def test_an_adapter_without_float16_uses_float32_and_refuses_to_be_told_otherwise(folder):
    source = "print(hs.Generator(sys.argv[1], backend='gpu').info['activations'])\n"
    source += "hs.Generator(sys.argv[1], backend='gpu', activations='float16')"
    ended = run(source, folder, HOTSHOE_GPU_RESTRICT="no-f16")
    assert ended.stdout.strip() == "float32"
    assert "has only float32" in ended.stderr


def test_a_forked_process_is_refused_and_ends_cleanly(folder):
    source = """
g = hs.Generator(sys.argv[1], backend="gpu")
before = g.generate([1], max_tokens=3).token_ids
if not os.fork():
    for use in [lambda: g.generate([1], max_tokens=3), lambda: hs.Generator(sys.argv[1], backend="gpu")]:
        try:
            use()
        except RuntimeError as error:
            print(error, flush=True)
    g.close()
    os._exit(0)
assert os.wait()[1] == 0 and g.generate([1], max_tokens=3).token_ids == before
"""
    ended = run(source, folder)
    assert ended.returncode == 0 and ended.stdout.count("after a fork") == 2, ended


def test_the_command_line_takes_the_settings(folder, hotshoe_command):
    flags = ["--backend", "gpu", "--activations", "float32", "--low-priority", "true", "--upload-threads", "-1"]
    report = json.loads(subprocess.check_output([hotshoe_command, "explain", folder, "--json", *flags]))
    wanted = {"backend": "gpu", "activations": "float32", "low_priority": True, "upload_threads": 2}
    assert report["options"].items() >= wanted.items()
    assert not any(op["fallback"] for graph in report["graphs"] for op in graph["ops"])
