"""A tiny random model of each family, with the switches that its real checkpoints use."""

import json
import subprocess
import sys

import numpy as np
import torch
import transformers
from llama_cpp_source import llama_cpp_source
from tiny_models import SIZES, edit_json, edit_weights, make_model, randomize, save_folder
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# A text of `LENGTH` tokens passes every window and every original context.
LENGTH, WINDOW, ORIGINAL = 100, 12, 40

GEMMA = {"head_dim": 16, "sliding_window": WINDOW, "query_pre_attn_scalar": 16}
GEMMA3 = GEMMA | {
    "num_hidden_layers": 6,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
    },
}
GEMMA4 = {
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention"] * 2 + ["full_attention", "sliding_attention", "full_attention"],
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": WINDOW,
    "final_logit_softcapping": 4.0,
    "vocab_size_per_layer_input": SIZES["vocab_size"],
    "hidden_size_per_layer_input": 8,
}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.5, 2.0, 3.0, 5.0, 8.0, 13.0],
}
PHI = {"pad_token_id": None, "original_max_position_embeddings": ORIGINAL}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 40}
QWEN35 = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"], "block_multiple_of": 24}
YARN = {"rope_type": "yarn", "factor": 6.4, "truncate": False, "original_max_position_embeddings": ORIGINAL}

# By name: the `model_type`, and what differs from `SIZES` and its defaults.
FAMILIES = {
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0}),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma4": ("gemma4_text", GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4
        | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 40},
    ),
    "phi3": ("phi3", PHI | {"sliding_window": WINDOW}),
    "phi4": ("phi3", PHI | {"rope_parameters": LONGROPE, "tie_word_embeddings": True}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4, "pad_token_id": None}),
    "gpt2": ("gpt2", {"n_ctx": SIZES["max_position_embeddings"]}),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "gpt-oss": (
        "gpt_oss",
        {"head_dim": 16, "num_local_experts": 6, "sliding_window": WINDOW, "rope_parameters": YARN},
    ),
    "qwen3.5": ("qwen3_5_text", QWEN35),
    "qwen3.5-moe": ("qwen3_5_moe_text", QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 48}),
    "lfm2": ("lfm2", LFM2),
}

VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 64}
AUDIO = {"hidden_size": 16, "intermediate_size": 16, "num_blocks": 1, "num_attention_heads": 2, "nemo_conv_channels": 4}
PHI_TOWERS = {
    "vision_config": VISION,
    "audio_config": AUDIO | {"ext_pw_out_channel": 16, "depthwise_separable_out_channel": 16},
}
# By `model_type`: the family of the text model, and the config of the vision tower.
MULTIMODAL = {
    "gemma3": ("gemma3", VISION),
    "gemma4": ("gemma4", VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4}),
    "qwen3_5": ("qwen3.5", QWEN_VISION),
    "qwen3_5_moe": ("qwen3.5-moe", QWEN_VISION),
    "lfm2_vl": ("lfm2", VISION),
    "mistral3": ("mistral", VISION),
}

# One process converts all, since importing takes longer than converting. The files get no vocabulary.
CONVERT = """
import json, sys
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py"]
import convert_hf_to_gguf, conversion.base

conversion.base.TextModel.__init_subclass__ = classmethod(
    lambda model, **_: setattr(model, "set_vocab", lambda self: self.gguf_writer.add_tokenizer_model("none"))
)
for arguments in json.loads(sys.argv[2]):
    sys.argv = ["convert", *arguments]
    convert_hf_to_gguf.main()
"""


def make_family(name, **changes):
    model_type, config = FAMILIES.get(name, (name, {}))
    return make_model(model_type, **config | changes)


def make_multimodal(model_type):
    family, vision = MULTIMODAL[model_type]
    text = make_family(family).config.to_dict()
    config = transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=vision)
    return randomize(transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32))


def save_in_mxfp4(model, folder):
    """Gives a gpt-oss's experts random blocks, in place, and saves it as its checkpoints are."""
    random, blocks = np.random.default_rng(0), {}
    for name, weight in model.named_parameters():
        if name.endswith(("gate_up_proj", "down_proj")):
            shape = (len(weight), weight.shape[2], weight.shape[1] // 32)
            blocks[f"{name}_blocks"] = codes = random.integers(256, size=(*shape, 16), dtype=np.uint8)
            blocks[f"{name}_scales"] = scales = random.integers(121, 124, size=shape, dtype=np.uint8)
            weight.copy_(convert_moe_packed_tensors(*map(torch.from_numpy, [codes, scales]), dtype=torch.float32))
    save_folder(model, folder)
    edit_weights(folder, lambda weights: {k: v for k, v in weights.items() if f"{k}_blocks" not in blocks} | blocks)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    return folder


def convert_with_llama_cpp(jobs):
    """Each job is a folder, the GGUF file to make of it in float32, and any more flags."""
    jobs = [[str(folder), "--outtype", "f32", "--outfile", str(file), *flags] for folder, file, *flags in jobs]
    command = [sys.executable, "-c", CONVERT, llama_cpp_source(), json.dumps(jobs)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-1500:]
