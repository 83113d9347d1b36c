"""Tiny random `transformers` models, saved as folders and as GGUF files. Their logits are the tests' reference.

model = make_model("qwen2", tie_word_embeddings=True)
expected = reference_logits(model, token_ids(40))
folder, file = save_folder(model, tmp_path / "tiny"), save_gguf(model, tmp_path / "tiny.gguf")
"""

import copy
import json
from pathlib import Path

import gguf
import hotshoe as hs
import numpy as np
import safetensors.numpy
import torch
import transformers
from gguf import GGMLQuantizationType as Type

transformers.logging.disable_progress_bar()

# The relative error that float32 arithmetic in another order may cause.
TOLERANCE = 1e-4

SIZES = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}

# The types that the gguf package decodes but cannot encode: a block's float16 scales by offset, with relative sizes
# that centre its values. Blocks far off centre would make a model so ill-conditioned that float32 rounding shows.
BLOCK_SCALES = {
    Type.Q2_K: {80: 1, 82: 1.5},
    Type.Q3_K: {108: 1},
    Type.Q4_K: {0: 1, 2: 7.5},
    Type.Q5_K: {0: 1, 2: 15.5},
    Type.Q6_K: {208: 1},
    Type.IQ4_NL: {0: 1},
    Type.IQ4_XS: {0: 1},
}


def make_model(architecture="llama", seed=0, **config):
    """A float32 model with no end token. `config` overrides `SIZES` and the architecture's defaults."""
    config = copy.deepcopy({**SIZES, "bos_token_id": None, "eos_token_id": None, **config})
    config = transformers.AutoConfig.for_model(architecture, **config)
    # Only the plain attention caps its scores.
    plain = {"attn_implementation": "eager"} if architecture == "gemma2" else {}
    return randomize(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, **plain), seed)


def randomize(model, seed=0):
    """The weights are large, norms and biases too: at the usual scale attention is uniform, which hides mistakes."""
    random = torch.Generator().manual_seed(seed)
    for name, weight in model.eval().requires_grad_(False).named_parameters():
        if weight.ndim >= 2:
            weight.normal_(0, 1.5 * weight.shape[-1] ** -0.5, generator=random)
        else:
            weight.normal_(1 if "norm" in name or "ln_" in name or name.endswith("scale") else 0, 0.3, generator=random)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.5, 1.5, generator=random)
    return model


def token_ids(count, vocabulary=SIZES["vocab_size"], seed=0):
    return np.random.default_rng(seed).integers(vocabulary, size=count).tolist()


def reference_logits(model, ids):
    """`transformers`' logits, [len(ids), vocabulary], for a model or for the folder that holds one."""
    if isinstance(model, str | Path):
        model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.inference_mode():
        return model(torch.tensor([ids]), use_cache=False).logits[0].numpy()


def exact_logits(path, ids, weights="float32"):
    """Hotshoe's logits, with every rounding that a setting controls switched off."""
    with hs.Generator(path, weights=weights, kv_cache="float32", quantize_activations=False) as generator:
        return np.asarray(generator.logits(ids))


def relative_error(actual, expected):
    """The largest relative L2 distance of any row, so that one wrong position cannot hide among right ones."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.max(np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1))


def save_folder(model, folder, **options):
    """Saves the model, without a tokenizer. `options` go to `save_pretrained`."""
    model.save_pretrained(folder, **options)
    return Path(folder)


def edit_json(path, remove=(), **changes):
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k not in remove} | changes))


def edit_weights(folder, edit):
    """Replaces a folder's dict of float32 weights by what `edit` makes of it."""
    path = folder / "model.safetensors"
    path.write_bytes(safetensors.numpy.save(edit(safetensors.numpy.load(path.read_bytes())), {"format": "pt"}))


def quantize(model, block_type, seed=0):
    """Gives every matrix values that `block_type` holds exactly, in place. Returns the blocks, for `save_gguf`."""
    random = np.random.default_rng(seed)
    blocks = {}
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            values = weight.numpy()
            if block_type in BLOCK_SCALES:
                data = _random_blocks(block_type, values.shape, values.std(), random)
            else:
                data = gguf.quants.quantize(values, block_type)
            weight.copy_(torch.from_numpy(gguf.quants.dequantize(data, block_type)))
            blocks[name] = (data, block_type)
    return blocks


def _random_blocks(block_type, shape, deviation, random):
    """Random bytes, except for scales that give the decoded values about this standard deviation."""
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[block_type]
    blocks = random.integers(256, size=(shape[0] * shape[1] // block_len, block_bytes), dtype=np.uint8)
    scales = random.uniform(0.5, 1.5, (len(blocks), 1)) * random.choice([-1, 1], (len(blocks), 1))

    def set_scales(factor):
        for offset, size in BLOCK_SCALES[block_type].items():
            blocks[:, offset : offset + 2] = (scales * size * factor).astype("<f2").view(np.uint8)

    set_scales(1)
    set_scales(deviation / gguf.quants.dequantize(blocks, block_type).std())
    return blocks.reshape(shape[0], -1)


def save_gguf(model, path, blocks=None, edit=None, **options):
    """Writes the model under llama.cpp's conventions, without a vocabulary, and returns the (first) file.

    Tensors are float32 except for `blocks`, from `quantize`. `edit(writer)` runs before the tensors are added, to add
    metadata. `options` go to `gguf.GGUFWriter`.
    """
    config = model.config
    architecture = {"mistral": "llama"}.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture, **options)
    _add_sizes(writer, config)
    _add_rope(writer, model)
    if edit:
        edit(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    for name, weight in model.named_parameters():
        data, dtype = (blocks or {}).get(name, (weight.numpy(), None))
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            # Row i of a head's first half is followed by row i of its second half.
            order = np.arange(len(data)).reshape(-1, 2, config.head_dim // 2).transpose(0, 2, 1)
            data = data[order.ravel()]
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), data, raw_dtype=dtype)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(Path(path))[0]


def _add_sizes(writer, config):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if head_dim := getattr(config, "head_dim", None):
        writer.add_key_length(head_dim)
        writer.add_value_length(head_dim)
    if window := getattr(config, "sliding_window", None):
        writer.add_sliding_window(window)
        if layer_types := getattr(config, "layer_types", None):
            writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in layer_types])


def _add_rope(writer, model):
    rope = model.config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "llama3":
        scaled = model.model.rotary_emb.inv_freq.double().numpy()
        plain = rope["rope_theta"] ** -(np.arange(len(scaled)) / len(scaled))
        writer.add_tensor("rope_freqs.weight", (plain / scaled).astype(np.float32))
    elif rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
        for key, name in [("attention_factor", "attn_factor"), ("beta_fast", "beta_fast"), ("beta_slow", "beta_slow")]:
            if key in rope:
                writer.add_float32(f"{writer.arch}.rope.scaling.yarn_{name}", rope[key])
        if "truncate" in rope:
            writer.add_bool(f"{writer.arch}.rope.scaling.yarn_truncate", rope["truncate"])
