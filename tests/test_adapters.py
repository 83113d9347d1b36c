"""LoRA adapters give `peft`'s logits, mix within a step without changing a bit, and keep their prefixes apart."""

import copy
import shutil
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import hotshoe as hs
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
from gguf import GGMLQuantizationType as Type
from mock_hub import MockHub
from tiny_models import (
    TOLERANCE,
    edit_json,
    make_model,
    quantize,
    reference_logits,
    relative_error,
    save_folder,
    save_gguf,
    token_ids,
)

IDS = token_ids(43)
EXACT = {"kv_cache": "float32", "quantize_activations": False}
EXACT_GPU = {"backend": "gpu", "activations": "float32", "kv_cache": "float32"}
WEIGHTS = "adapter_model.safetensors"
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
CONFIGS = {
    "all": {"target_modules": "all-linear", "r": 8, "lora_alpha": 16},
    "attention": {"target_modules": ["q_proj", "v_proj"], "r": 3, "use_rslora": True, "layers_to_transform": [1]},
    "patterns": {
        "target_modules": r".*\.(k|o|up|down)_proj",
        "exclude_modules": ["layers.0.mlp.down_proj"],
        "rank_pattern": {"layers.1.self_attn.k_proj": 20, r"(k|up)_proj": 1},
        "alpha_pattern": {"^model.layers.0.*": 3},
    },
    "vocabulary": {"target_modules": ["embed_tokens", "lm_head", "gate_proj"], "r": 5},
}


def save_adapter(model, folder, config, seed=0, dtype=torch.float32):
    """Saves random factors that are large enough to change every logit. Gives the folder, and `peft`'s logits."""
    with warnings.catch_warnings(action="ignore"):
        adapted = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(**config)).eval().requires_grad_(False)
    random = torch.Generator().manual_seed(seed)
    for name, weight in adapted.named_parameters():
        if "lora_" in name:
            weight.copy_(weight.normal_(0, 0.15, generator=random).to(dtype))
    with warnings.catch_warnings(action="ignore"):
        adapted.save_pretrained(folder)
    edit_tensors(folder, lambda tensors: {key: tensor.to(dtype) for key, tensor in tensors.items()})
    return SimpleNamespace(path=Path(folder), logits=reference_logits(adapted, IDS))


def edit_tensors(folder, edit):
    path = folder / WEIGHTS
    path.write_bytes(safetensors.torch.save(edit(safetensors.torch.load(path.read_bytes()))))


@pytest.fixture(scope="module")
def model():
    return make_model(mlp_bias=True)


@pytest.fixture(scope="module")
def folder(model, byte_tokenizer, tmp_path_factory):
    folder = save_folder(model, tmp_path_factory.mktemp("model"))
    byte_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def adapters(model, tmp_path_factory):
    dtypes = [torch.float32, torch.float16, torch.bfloat16, torch.float32]
    return {
        name: save_adapter(model, tmp_path_factory.mktemp(name), config, seed, dtype)
        for seed, ((name, config), dtype) in enumerate(zip(CONFIGS.items(), dtypes, strict=True))
    }


@pytest.fixture
def spoilt(adapters, tmp_path):
    """A copy of an adapter, to be edited."""
    return Path(shutil.copytree(adapters["all"].path, tmp_path / "adapter"))


def open_with(path, adapters, **settings):
    generator = hs.Generator(path, **settings)
    for name, adapter in adapters.items():
        generator.load_adapter(name, adapter.path)
    return generator


def assert_matches_peft(generator, adapters):
    plain = generator.logits(IDS)
    for name, adapter in adapters.items():
        assert relative_error(generator.logits(IDS, adapter=name), adapter.logits) < TOLERANCE, name
        assert relative_error(plain, adapter.logits) > 0.05, name


def trace(completion):
    return [(entry.token_id, entry.logprob) for entry in completion.logprobs]


def requests(names):
    """Prompts of unlike lengths that start alike, each with options."""
    return [
        (token_ids(5 + 13 * number), {"adapter": name, "max_tokens": 24, "logprobs": 0})
        for number, name in enumerate(names)
    ]


def run_together(generator, requests):
    pending = [generator.submit(prompt, **options) for prompt, options in requests]
    return [trace(invocation.result()) for invocation in pending]


def test_logits_match_peft_unfused(folder, adapters):
    assert_matches_peft(open_with(folder, adapters, fuse=False, **EXACT), adapters)


def test_logits_match_peft(folder, adapters):
    with open_with(folder, adapters, prefill_chunk=20, **EXACT) as generator:
        assert_matches_peft(generator, adapters)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_a_tied_and_quantized_gguf_takes_the_adapters_of_its_folder(architecture, tmp_path):
    model = make_model(architecture, tie_word_embeddings=True)
    path = save_gguf(model, tmp_path / "tiny.gguf", quantize(model, Type.Q4_0))
    adapters = {name: save_adapter(model, tmp_path / name, CONFIGS[name]) for name in ["all", "vocabulary"]}
    with open_with(path, adapters, **EXACT) as generator:
        assert_matches_peft(generator, adapters)


@pytest.mark.usefixtures("gpu")
def test_the_gpu_matches_peft_and_mixes_adapters(folder, adapters):
    adapters = {name: adapters[name] for name in ["all", "vocabulary"]}
    # The second model finds its weights on the device already.
    with hs.Generator(folder, **EXACT_GPU), open_with(folder, adapters, **EXACT_GPU) as generator:
        assert_matches_peft(generator, adapters)
        mixed = requests([None, *adapters])
        found = run_together(generator, mixed)
    with open_with(folder, adapters, **EXACT) as generator:
        np.testing.assert_allclose(found, run_together(generator, mixed), atol=2e-4)


@pytest.mark.parametrize("weights", ["float32", "q8_0"])
def test_a_sequence_has_the_same_bits_alone_and_mixed(weights, folder, adapters):
    mixed, alone = requests([None, *adapters, "all", None]), []
    for prompt, options in mixed:
        own = {name: adapter for name, adapter in adapters.items() if name == options["adapter"]}
        with open_with(folder, own, weights=weights, threads=1) as generator:
            alone.append(trace(generator.generate(prompt, **options)))
    for settings in [{"threads": 3}, {"prefill_chunk": 7}, {"speculation": "lookup"}]:
        with open_with(folder, adapters, weights=weights, **settings) as generator:
            assert run_together(generator, mixed) == alone, settings
            assert generator.stats.steps < sum(map(len, alone)), "no step was shared"


def test_prefixes_are_reused_only_within_one_adapter(folder, adapters):
    prompt, options = token_ids(100), {"max_tokens": 4, "logprobs": 0}
    with open_with(folder, adapters) as generator:
        first = {name: generator.generate(prompt, adapter=name, **options) for name in [None, "all", "patterns"]}
        for name, completion in first.items():
            again = generator.generate(prompt, adapter=name, **options)
            assert completion.usage.cached_tokens == 0 < again.usage.cached_tokens
            assert trace(again) == trace(completion)

        generator.load_adapter("all", adapters["patterns"].path)
        replaced = generator.generate(prompt, adapter="all", **options)
        assert replaced.usage.cached_tokens == 0
        assert trace(replaced) == trace(first["patterns"]) != trace(first["all"])


def test_requests_keep_their_adapter_while_others_come_and_go(folder, adapters):
    options = {"adapter": "all", "max_tokens": 200, "logprobs": 0}
    with open_with(folder, adapters) as generator, ThreadPoolExecutor(1) as pool:
        expected = trace(generator.generate(IDS, **options))
        stream = generator.stream(IDS, **options)
        next(stream)
        rest = pool.submit(list, stream)
        for adapter in adapters.values():
            generator.load_adapter("all", adapter.path)
        generator.unload_adapter("all")
        assert trace(rest.result()[-1].completion) == expected
        for call in [lambda: generator.generate(IDS, **options), lambda: generator.unload_adapter("all")]:
            with pytest.raises(ValueError, match='"all", but .* loaded'):
                call()
    with pytest.raises(RuntimeError, match="closed"):
        generator.load_adapter("all", adapters["all"].path)


def test_scores_and_sessions_take_an_adapter(folder, adapters):
    expected = torch.from_numpy(adapters["all"].logits).log_softmax(-1)
    with open_with(folder, adapters, **EXACT) as generator:
        [scores] = generator.score(IDS[:40], [IDS[40:]], adapter="all")
        np.testing.assert_allclose(scores, expected[range(39, 42), IDS[40:]], atol=2e-4)
        reply = generator.generate(IDS, adapter="all", max_tokens=8)
        session = generator.session(adapter="all")
        session.prefill(IDS)
        assert session.fork().decode(max_tokens=8).token_ids == reply.token_ids
        generator.load_adapter("all", adapters["patterns"].path)
        replaced = generator.generate(IDS, adapter="patterns", max_tokens=8)
        assert session.decode(max_tokens=8).token_ids == replaced.token_ids != reply.token_ids


def test_an_adapter_needs_no_files_once_loaded_and_leaves_the_cache_alone(folder, adapters, spoilt, tmp_path):
    base, cache = shutil.copytree(folder, tmp_path / "base"), tmp_path / "cache"
    with hs.Generator(base, cache_dir=cache, **EXACT) as generator:
        entries = {path: path.read_bytes() for path in cache.iterdir()}
        (base / "model.safetensors").write_bytes(b"")
        generator.load_adapter("all", spoilt)
        (spoilt / WEIGHTS).write_bytes(b"")
        assert_matches_peft(generator, {"all": adapters["all"]})
        assert entries and entries == {path: path.read_bytes() for path in cache.iterdir()}


def test_a_hub_id_downloads_only_the_adapter(folder, adapters, tmp_path, monkeypatch):
    hub = MockHub()
    try:
        hub.publish("owner/lora", adapters["all"].path)
        for name, value in {
            "HF_ENDPOINT": hub.url,
            "HF_HUB_CACHE": tmp_path,
            "HF_HUB_OFFLINE": 0,
            "NO_PROXY": "*",
        }.items():
            monkeypatch.setenv(name, str(value))
        with hs.Generator(folder, **EXACT) as generator:
            generator.load_adapter("all", "owner/lora")
            assert_matches_peft(generator, {"all": adapters["all"]})
        assert sorted(hub.downloaded()) == ["adapter_config.json", WEIGHTS]
    finally:
        hub.close()


@pytest.mark.parametrize("command", ["run", "chat"])
def test_the_command_line_takes_an_adapter(command, folder, adapters, hotshoe_command):
    with open_with(folder, adapters) as generator:
        messages = [{"role": "user", "content": "Hi"}]
        plain, adapted = (generator.chat(messages, adapter=name, max_tokens=12).text for name in [None, "all"])
    arguments = [hotshoe_command, command, folder, "--adapter", adapters["all"].path, "--max-tokens", "12"]
    printed = subprocess.run(arguments, input=b"Hi\n", capture_output=True, check=True).stdout
    assert printed.decode() == adapted + "\n" != plain + "\n"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "IA3"),
        ("use_dora", True),
        ("modules_to_save", ["lm_head"]),
        ("bias", "lora_only"),
        ("lora_bias", True),
        ("init_lora_weights", "pissa_niter_4"),
        ("layer_replication", [[0, 2], [1, 2]]),
        ("alora_invocation_tokens", [3]),
        ("trainable_token_indices", [3]),
        ("a_feature_yet_to_come", 1),
        ("r", 0),
        ("lora_alpha", "16"),
        ("rank_pattern", {"(": 4}),
        ("target_modules", ["q_proj"]),
        ("exclude_modules", ".*up_proj"),
        ("layers_to_transform", 1),
    ],
)
def test_a_config_that_would_give_other_results_is_refused_by_key(key, value, folder, spoilt):
    edit_json(spoilt / "adapter_config.json", **{"target_modules": ".*_proj", key: value})
    with hs.Generator(folder) as generator, pytest.raises(ValueError, match=f"`{key}` in adapter_config.json"):
        generator.load_adapter("bad", spoilt)


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        (f"{QUERY}.lora_A.weight", torch.zeros(8, 63), r"shape \[8, 63\].*\[8, 64\]"),
        (f"{QUERY}.lora_B.weight", torch.zeros(64, 4), r"shape \[64, 4\].*\[64, 8\]"),
        (f"{QUERY}.lora_B.weight", torch.zeros(64, 8, dtype=torch.int8), "is int8"),
        (f"{QUERY}.lora_B.weight", None, "missing"),
        (f"{QUERY}.lora_magnitude_vector", torch.zeros(64), "no LoRA factor"),
        (f"{QUERY}.lora_embedding_A", torch.zeros(8, 64), "should be"),
        (f"{QUERY.replace('0', '2')}.lora_A.weight", torch.zeros(8, 64), "no such matrix"),
        ("base_model.model.lm_head.base_layer.weight", torch.zeros(256, 64), "save_embedding_layers=False"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_by_name(key, tensor, message, folder, adapters, spoilt):
    edit_tensors(spoilt, lambda tensors: {k: v for k, v in (tensors | {key: tensor}).items() if v is not None})
    with open_with(folder, {"all": adapters["all"]}, **EXACT) as generator:
        with pytest.raises(ValueError, match=f"{WEIGHTS}.*`{key}`.*{message}"):
            generator.load_adapter("all", spoilt)
        assert_matches_peft(generator, {"all": adapters["all"]})


def test_other_files_are_refused(folder, spoilt):
    with hs.Generator(folder) as generator:
        with pytest.raises(ValueError, match="give the folder"):
            generator.load_adapter("bad", spoilt / WEIGHTS)
        for path, message in [(folder, "adapter_config.json"), (spoilt / "absent", "absent")]:
            with pytest.raises(FileNotFoundError, match=message):
                generator.load_adapter("bad", path)
        (spoilt / WEIGHTS).rename(spoilt / "adapter_model.bin")
        with pytest.raises(ValueError, match="adapter_model.bin is a pickle"):
            generator.load_adapter("bad", spoilt)
