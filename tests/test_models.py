"""Every architecture and config variation gives `transformers`' logits, from its folder and from its GGUF."""

import json
import shutil

import hotshoe as hs
import numpy as np
import pytest
import torch
import transformers
from tiny_models import (
    TOLERANCE,
    edit_json,
    edit_weights,
    exact_logits,
    make_model,
    reference_logits,
    relative_error,
    save_folder,
    save_gguf,
    token_ids,
)

# Several pages of KV, and well past every window and original context below.
IDS = token_ids(200)

LINEAR = {"rope_type": "linear", "factor": 4.0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LATE_WINDOW = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1, "num_hidden_layers": 3}
EARLY_WINDOW = {"use_sliding_window": True, "sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}


def rope(scaling=None, **changes):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 500000.0, **(scaling or {}), **changes}}


# Each name starts with the architecture.
MODELS = {
    "llama": {},
    "llama-tied": {"tie_word_embeddings": True},
    "llama-one-layer": {"num_hidden_layers": 1},
    "llama-no-grouping": {"num_key_value_heads": 4},
    "llama-one-kv-head": {"num_key_value_heads": 1},
    "llama-wide-heads": {"hidden_size": 40, "head_dim": 16},
    "llama-ragged": {"hidden_size": 30, "num_attention_heads": 3, "num_key_value_heads": 1, "intermediate_size": 37},
    "llama-odd-vocabulary": {"vocab_size": 301},
    "llama-attention-bias": {"attention_bias": True},
    "llama-mlp-bias": {"mlp_bias": True},
    "llama-epsilon": {"rms_norm_eps": 0.01},
    "llama-theta": rope(),
    "llama-linear": rope(LINEAR),
    "llama-llama3": rope(LLAMA3),
    "llama-yarn": rope(YARN),
    "llama-yarn-attention-factor": rope(YARN, attention_factor=0.8),
    "llama-yarn-betas": rope(YARN, rope_theta=100.0, beta_fast=4.0, beta_slow=0.5),
    "llama-yarn-untruncated": rope(YARN, truncate=False),
    "mistral": {"sliding_window": None},
    "mistral-window": {"sliding_window": 5},
    "mistral-window-over-pages": {"sliding_window": 70, "head_dim": 32},
    "qwen2": {},
    "qwen2-tied-yarn": {"tie_word_embeddings": True, **rope(YARN)},
    "qwen2-late-window": LATE_WINDOW,
    "qwen2-early-window": EARLY_WINDOW,
    "qwen3": {},
    "qwen3-tied-yarn": {"tie_word_embeddings": True, "head_dim": 32, **rope(YARN)},
    "qwen3-attention-bias": {"attention_bias": True, "head_dim": 16},
    "qwen3-late-window": {"head_dim": 16, **LATE_WINDOW},
}

# GGUF has no keys for these.
FOLDER_ONLY_MODELS = {
    "llama-gelu": {"hidden_act": "gelu_pytorch_tanh"},
    "llama-yarn-mscale": rope(YARN, mscale=2.0, mscale_all_dim=0.5),
    "llama-yarn-implied-factor": rope(YARN, factor=None),
}


def old_rope(scaling, type_key="rope_type"):
    """The edit that gives a config the spelling of `transformers` 4."""
    scaling = scaling and {type_key if key == "rope_type" else key: value for key, value in scaling.items()}
    return {"remove": ["rope_parameters"], "rope_theta": 500000.0, "rope_scaling": scaling}


# A model's config, and an edit of its config.json that leaves its meaning as it is.
SPELLINGS = {
    "llama-old-theta": (rope(), old_rope(None)),
    "llama-old-linear": (rope(LINEAR), old_rope(LINEAR, "type")),
    "llama-old-llama3": (rope(LLAMA3), old_rope(LLAMA3)),
    "qwen2-old-yarn": (rope(YARN), old_rope(YARN, "type")),
    "qwen2-old-scaling-beside-new": (rope(YARN), {**rope(), "rope_scaling": YARN}),
    "qwen2-rope-by-layer-type": (rope(), {"rope_parameters": {"full_attention": rope()["rope_parameters"]}}),
    "llama-no-rope-keys": ({}, {"remove": ["rope_parameters"]}),
    "llama-null-head-dim": ({}, {"head_dim": None}),
    "llama-defaults": (
        {"num_key_value_heads": 4},
        {"remove": ["num_key_value_heads", "head_dim", "hidden_act", "rms_norm_eps", "tie_word_embeddings"]},
    ),
    "llama-stray-window": ({}, {"sliding_window": 4}),
    "llama-infinity": ({}, {"unused": [float("inf"), float("nan")], "note": "Infinity"}),
    "llama-null-quantization": ({}, {"quantization_config": None}),
    "mistral-default-kv-heads": (
        {"num_attention_heads": 16, "num_key_value_heads": 8},
        {"remove": ["num_key_value_heads"]},
    ),
    "qwen2-null-kv-heads": ({"num_key_value_heads": 4}, {"num_key_value_heads": None}),
    "qwen2-window-off": ({}, {"remove": ["layer_types"], "sliding_window": 4, "max_window_layers": 0}),
    "qwen2-no-layer-types": (LATE_WINDOW, {"remove": ["layer_types"]}),
    "qwen2-layer-types-first": (EARLY_WINDOW, {"use_sliding_window": False}),
    "qwen3-default-head-dim": ({}, {"remove": ["head_dim"]}),
}


def architecture_of(name):
    return name.partition("-")[0]


@pytest.mark.parametrize("name", MODELS | FOLDER_ONLY_MODELS)
def test_folder_matches_transformers(name, tmp_path):
    model = make_model(architecture_of(name), **(MODELS | FOLDER_ONLY_MODELS)[name])
    assert relative_error(exact_logits(save_folder(model, tmp_path), IDS), reference_logits(model, IDS)) < TOLERANCE


@pytest.mark.parametrize("name", MODELS)
def test_gguf_matches_transformers(name, tmp_path):
    model = make_model(architecture_of(name), **MODELS[name])
    path = save_gguf(model, tmp_path / "tiny.gguf")
    assert relative_error(exact_logits(path, IDS), reference_logits(model, IDS)) < TOLERANCE


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_logits(name, tmp_path):
    config, edit = SPELLINGS[name]
    model = make_model(architecture_of(name), **config)
    as_saved = exact_logits(save_folder(model, tmp_path), IDS)
    edit_json(tmp_path / "config.json", **edit)
    np.testing.assert_array_equal(exact_logits(tmp_path, IDS), as_saved)
    assert relative_error(as_saved, reference_logits(model, IDS)) < TOLERANCE


def test_mistral_with_layer_types_alternates(tmp_path):
    model = make_model("ministral", head_dim=16, sliding_window=7, layer_types=EARLY_WINDOW["layer_types"])
    edit_json(save_folder(model, tmp_path) / "config.json", model_type="mistral")
    assert relative_error(exact_logits(tmp_path, IDS), reference_logits(tmp_path, IDS)) < TOLERANCE


@pytest.mark.parametrize("name", ["llama-theta", "llama-llama3", "llama-yarn"])
def test_angles_agree_at_long_positions(name, tmp_path):
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    model, ids = make_model(max_position_embeddings=4096, **sizes, **MODELS[name]), token_ids(4096)
    assert relative_error(exact_logits(save_folder(model, tmp_path), ids), reference_logits(model, ids)) < TOLERANCE


EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
# Other ways in which a tied model's weights are stored.
CHECKPOINTS = {
    "equal head": lambda weights: weights | {HEAD: weights[EMBEDDING]},
    "different head": lambda weights: weights | {HEAD: weights[EMBEDDING][::-1].copy()},
    "head in place of the embedding": lambda weights: {HEAD if k == EMBEDDING else k: v for k, v in weights.items()},
    "no prefix": lambda weights: {key.removeprefix("model."): value for key, value in weights.items()},
    "rope buffer": lambda weights: weights | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8, "f4")},
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint_loads_as_in_transformers(name, tmp_path):
    edit_weights(save_folder(make_model(tie_word_embeddings=True), tmp_path), CHECKPOINTS[name])
    assert relative_error(exact_logits(tmp_path, IDS), reference_logits(tmp_path, IDS)) < TOLERANCE


@pytest.mark.parametrize("weights", [None, "float32"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_sharded_folder_of_each_dtype(dtype, weights, tmp_path):
    save_folder(make_model("qwen2").to(dtype), tmp_path, max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert relative_error(exact_logits(tmp_path, IDS, weights), reference_logits(tmp_path, IDS)) < TOLERANCE


@pytest.mark.parametrize(
    ("architecture", "config", "gguf_architecture", "context"),
    [
        ("llama", rope(LLAMA3), "llama", 256),
        ("llama", rope(LINEAR), "llama", 1024),
        ("mistral", {}, "llama", 256),
        ("qwen2", rope(YARN), "qwen2", 256),
        ("qwen3", rope(YARN, original_max_position_embeddings=200), "qwen3", 800),
    ],
)
def test_info_gives_architecture_and_context(architecture, config, gguf_architecture, context, tmp_path):
    model = make_model(architecture, **config)
    paths = [save_folder(model, tmp_path / "tiny"), save_gguf(model, tmp_path / "tiny.gguf")]
    infos = [hs.Generator(path).info for path in paths]
    assert [info["architecture"] for info in infos] == [architecture, gguf_architecture]
    assert [info["context"] for info in infos] == [context, context]


def unalign(path):
    """Adds a space to a safetensors header, as a writer that does not pad might."""
    whole = path.read_bytes()
    length = int.from_bytes(whole[:8], "little")
    path.write_bytes(b"".join([(length + 1).to_bytes(8, "little"), whole[8 : 8 + length], b" ", whole[8 + length :]]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_weights_need_not_be_aligned(dtype, tmp_path):
    expected = reference_logits(save_folder(make_model("qwen2").to(dtype), tmp_path), IDS)
    rounded = exact_logits(tmp_path, IDS, "q8_0")
    unalign(tmp_path / "model.safetensors")
    assert relative_error(exact_logits(tmp_path, IDS, None), expected) < TOLERANCE
    np.testing.assert_array_equal(exact_logits(tmp_path, IDS, "q8_0"), rounded)


def greedy_reference(model, prompt, count, **options):
    return model.generate(torch.tensor([prompt]), max_new_tokens=count, **options)[0, len(prompt) :].tolist()


@pytest.mark.parametrize("name", ["llama-llama3", "mistral-window", "qwen2-late-window", "qwen3"])
def test_decoding_gives_transformers_tokens(name, tmp_path):
    model = make_model(architecture_of(name), **MODELS[name])
    generator = hs.Generator(save_folder(model, tmp_path), kv_cache="float32")
    assert generator.generate(IDS[:20], max_tokens=30).token_ids == greedy_reference(model, IDS[:20], 30)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_an_end_token_of_either_file_stops(file, tmp_path):
    model = make_model()
    tokens = greedy_reference(model, IDS[:20], 10)
    unseen = min(set(range(256)) - set(tokens))
    save_folder(model, tmp_path)
    for name in ["config.json", "generation_config.json"]:
        edit_json(tmp_path / name, eos_token_id=[unseen, tokens[5]] if name == file else unseen)
    completion = hs.Generator(tmp_path, kv_cache="float32").generate(IDS[:20], max_tokens=10)
    assert completion.finish_reason == "stop"
    assert [token for token in completion.token_ids if token != tokens[5]] == tokens[: tokens.index(tokens[5])]


def test_generation_config_gives_the_defaults(tmp_path):
    model, options = make_model(), {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2}
    # Without `do_sample` the temperature has no effect.
    defaults = {"max_new_tokens": 40, "temperature": 5.0, **options}
    (save_folder(model, tmp_path) / "generation_config.json").write_text(json.dumps(defaults))
    tokens = hs.Generator(tmp_path, kv_cache="float32").generate(IDS[:20]).token_ids
    assert tokens == greedy_reference(model, IDS[:20], 40, **options) != greedy_reference(model, IDS[:20], 40)


def test_more_logits_than_tokens(smollm2, tmp_path):
    size = len(transformers.AutoTokenizer.from_pretrained(smollm2)) + 64
    model, ids = make_model(vocab_size=size), [5, size - 1, 7]
    shutil.copyfile(smollm2 / "tokenizer.json", save_folder(model, tmp_path) / "tokenizer.json")
    assert relative_error(exact_logits(tmp_path, ids), reference_logits(model, ids)) < TOLERANCE
    completion = hs.Generator(tmp_path).generate("Hello", max_tokens=3, logit_bias={size - 1: 100})
    # An id without text is valid input, but is never chosen.
    assert len(completion.token_ids) == 3 and max(completion.token_ids) < size - 64


def test_smollm2_matches_transformers(smollm2):
    messages = [{"role": "user", "content": "What is the capital of France? Answer, then count from one to twenty."}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert relative_error(exact_logits(smollm2, ids), reference_logits(smollm2, ids)) < TOLERANCE
