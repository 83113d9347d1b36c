"""A model that cannot be run gets one error that names the cause."""

import hotshoe as hs
import numpy as np
import pytest
from tiny_models import edit_json, edit_weights, make_model, save_folder, save_gguf

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 269060552\n"


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(params=["folder", "gguf"])
def stored(request, model, tmp_path):
    """The path to open, and the file of its weights."""
    if request.param == "folder":
        return save_folder(model, tmp_path), tmp_path / "model.safetensors"
    return (save_gguf(model, tmp_path / "tiny.gguf"),) * 2


def assert_refused(path, *phrases, kind=ValueError):
    with pytest.raises(kind) as caught:
        hs.Generator(path)
    assert isinstance(caught.value, hs.Error)
    for phrase in phrases:
        assert str(phrase) in str(caught.value)


@pytest.mark.parametrize("share", [0.0001, 0.001, 0.5, 0.9999])
def test_truncated_weights(stored, share):
    path, weights = stored
    whole = weights.read_bytes()
    weights.write_bytes(whole[: int(len(whole) * share)])
    assert_refused(path, weights, "truncated")


def test_git_lfs_pointer(stored):
    path, weights = stored
    weights.write_text(LFS_POINTER)
    assert_refused(path, weights, "Git LFS pointer")


def test_missing_safetensors_shard(model, tmp_path):
    shard = sorted(save_folder(model, tmp_path, max_shard_size="100KB").glob("*.safetensors"))[1]
    shard.unlink()
    assert_refused(tmp_path, shard.name, kind=FileNotFoundError)


def test_missing_gguf_shard(model, tmp_path):
    first = save_gguf(model, tmp_path / "tiny.gguf", split_max_tensors=8)
    (tmp_path / "tiny-00002-of-00003.gguf").unlink()
    assert_refused(first, "tiny-00002-of-00003.gguf", kind=FileNotFoundError)


def test_missing_config(model, tmp_path):
    (save_folder(model, tmp_path) / "config.json").unlink()
    assert_refused(tmp_path, "config.json", kind=FileNotFoundError)


CONFIG_EDITS = {
    "unknown architecture": (
        {"model_type": "mamba"},
        ["unknown architecture", "mamba", "llama, mistral, mixtral, qwen2, qwen3"],
    ),
    "fp8": ({"quantization_config": {"quant_method": "fp8"}}, ["quantization_config", "fp8"]),
    "dynamic rope": ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, ["dynamic", "linear, llama3, yarn"]),
    "longrope": ({"rope_parameters": {"rope_type": "longrope"}}, ["rope_parameters.short_factor", "missing"]),
    "no heads": ({"num_attention_heads": 0}, ["num_attention_heads", "config.json is 0"]),
    "a billion layers": ({"num_hidden_layers": 10**9}, ["num_hidden_layers", 10**9]),
    "negative width": ({"hidden_size": -64}, ["hidden_size", -64]),
    "too many layers": ({"num_hidden_layers": 3}, ["model.layers.2.input_layernorm.weight", "missing"]),
    "too few layers": ({"num_hidden_layers": 1}, ["no use for", "model.layers.1."]),
    "wrong width": ({"intermediate_size": 100}, ["model.layers.0.mlp.gate_proj.weight", [96, 64], [100, 64]]),
    "absent bias": ({"attention_bias": True}, ["model.layers.0.self_attn.q_proj.bias", "missing"]),
}


@pytest.mark.parametrize("name", CONFIG_EDITS)
def test_bad_config(name, model, tmp_path):
    edit, phrases = CONFIG_EDITS[name]
    edit_json(save_folder(model, tmp_path) / "config.json", **edit)
    assert_refused(tmp_path, tmp_path, *phrases)


@pytest.mark.parametrize("key", ["model.layers.1.mlp.up_proj.bias", "model.layers.0.self_attn.q_proj.weight_scale_inv"])
def test_unused_tensor(key, model, tmp_path):
    edit_weights(save_folder(model, tmp_path), lambda weights: weights | {key: np.ones(96, "f4")})
    assert_refused(tmp_path, "no use for", key)


def test_untied_model_without_a_head(tmp_path):
    folder = save_folder(make_model(tie_word_embeddings=True), tmp_path)
    edit_json(folder / "config.json", remove=["tie_word_embeddings"])
    assert_refused(folder, "lm_head.weight", "missing")


GGUF_EDITS = {
    "unknown architecture": (
        lambda writer: writer.add_string("general.architecture", "mamba"),
        ["unknown architecture", "mamba", "llama, qwen2, qwen3"],
    ),
    "experts": (lambda writer: writer.add_expert_count(8), ["llama.expert_used_count", "missing"]),
    "not causal": (lambda writer: writer.add_causal_attention(False), ["llama.attention.causal"]),
    "longrope": (lambda writer: writer.add_string("llama.rope.scaling.type", "longrope"), ["longrope"]),
    "partial rope": (lambda writer: writer.add_rope_dimension_count(8), ["llama.rope.dimension_count", "16"]),
    "missing key": (lambda writer: writer.kv_data[0].pop("llama.block_count"), ["llama.block_count", "missing"]),
    "unused tensor": (lambda writer: writer.add_tensor("cls.weight", np.ones(4, "f4")), ["no use for", "cls.weight"]),
    "short rope factors": (lambda writer: writer.add_tensor("rope_freqs.weight", np.ones(4, "f4")), [[4], [8]]),
    "zero rope factors": (lambda writer: writer.add_tensor("rope_freqs.weight", np.zeros(8, "f4")), ["not finite"]),
}


@pytest.mark.parametrize("name", GGUF_EDITS)
def test_bad_gguf(name, model, tmp_path):
    edit, phrases = GGUF_EDITS[name]
    path = save_gguf(model, tmp_path / "tiny.gguf", edit=edit)
    assert_refused(path, path, *phrases)
