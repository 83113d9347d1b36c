"""fp8, GPTQ and AWQ checkpoints run as `transformers` does on the values that they stand for."""

import hotshoe as hs
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from tiny_models import (
    TOLERANCE,
    edit_json,
    exact_logits,
    make_model,
    reference_logits,
    relative_error,
    save_folder,
    token_ids,
)

IDS = token_ids(24)
# More rows than a thread takes at a time, and no multiple of them.
SIZES = {"hidden_size": 64, "intermediate_size": 160}
# Rows that are no whole blocks run as float32, which lets the values that Q8_0 would round be checked closely.
ODD_SIZES = {"hidden_size": 80, "intermediate_size": 168}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
# Q8_0 moves a matrix by 0.6%, and a token passes through 15 of them.
ROUNDED = 15 * 0.006
LAYER = "model.layers.0.mlp.down_proj"


def pack(codes, bits):
    """The last axis as a little-endian stream of bits, in int32 words."""
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1)
    return np.ascontiguousarray(np.packbits(stream.astype("u1"), axis=-1, bitorder="little")).view("<i4")


def random_groups(shape, config, random):
    """Codes, zero points and scales with the input axis first, each input's group, and the matrix they make."""
    (rows, columns), top = shape, 2 ** config["bits"]
    group_of = np.arange(columns) // (columns if config["group_size"] == -1 else config["group_size"])
    if config.get("desc_act"):
        group_of = random.permutation(group_of)
    codes, per_group = random.integers(top, size=(columns, rows)), (group_of.max() + 1, rows)
    zeros = np.full(per_group, top // 2) if config.get("sym") else random.binomial(top - 1, 0.5, per_group)
    if not config.get("sym"):
        zeros[0, 2], zeros[-1, 5] = 0, top - 1
    # With 7 bits of precision, a scale times a 4-bit zero point is a float16 too.
    scales = (random.integers(64, 128, per_group) / 256 / top).astype("f2")
    return codes, zeros, scales, group_of, (scales[group_of].astype("f4") * (codes - zeros[group_of])).T


def gptq(weight, config, random):
    codes, zeros, scales, group_of, values = random_groups(weight.shape, {"sym": True} | config, random)
    bits = config["bits"]
    if config.get("checkpoint_format") == "gptq_v2":
        zeros = pack(zeros, bits)
    elif bits == 3:
        zeros = pack(zeros - 1, bits)
    else:
        # GPTQModel subtracts from whole words, so a zero point of 0 borrows from its neighbour.
        zeros = pack(zeros, bits) - pack(np.ones_like(zeros), bits)
    return {"qweight": pack(codes.T, bits).T, "qzeros": zeros, "scales": scales, "g_idx": group_of.astype("i4")}, values


def awq(weight, config, random):
    def interleave(codes):
        return pack(codes.reshape(len(codes), -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]].reshape(codes.shape), 4)

    codes, zeros, scales, _, values = random_groups(weight.shape, config, random)
    return {"qweight": interleave(codes), "qzeros": interleave(zeros), "scales": scales}, values


def fp8(weight, config, random, name="weight_scale_inv", block=None):
    block = block or config.get("weight_block_size") or weight.shape
    grid = [-(-size // step) for size, step in zip(weight.shape, block, strict=True)]
    scales = random.uniform(0.5, 2, grid).astype("f4") / 256
    spread = scales.repeat(block[0], 0).repeat(block[1], 1)[: weight.shape[0], : weight.shape[1]]
    codes = torch.from_numpy(weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    tensors = {"weight": codes, name: scales if config.get("weight_block_size") else scales.squeeze()}
    if config.get("activation_scheme") == "static":
        tensors["input_scale" if name == "weight_scale" else "activation_scale"] = np.float32(0.1)
    return tensors, codes.float().numpy() * spread


def save_quantized(folder, method, config, edit=None, model=None, **options):
    """Saves a model whose head and projections, but for one, are quantized. Returns the logits of their values."""
    model, random = model or make_model("qwen2", **SIZES), np.random.default_rng(0)
    path = save_folder(model, folder) / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    decoded = dict(tensors)
    for key in sorted(tensors):
        if key.endswith(("_proj.weight", "lm_head.weight")) and "1.self_attn.k_proj" not in key:
            parts, values = method(tensors.pop(key).numpy(), config, random, **options)
            decoded[key] = torch.from_numpy(values).contiguous()
            tensors |= {key.removesuffix("weight") + name: part for name, part in parts.items()}
    path.write_bytes(safetensors.torch.save(decoded, {"format": "pt"}))
    expected = reference_logits(folder, IDS)
    if edit:
        edit(tensors)
    path.write_bytes(safetensors.torch.save({key: torch.as_tensor(part).contiguous() for key, part in tensors.items()}))
    edit_json(folder / "config.json", quantization_config={"quant_method": method.__name__} | config)
    return expected


INT4 = {"bits": 4, "group_size": 32}
BLOCKS = {"weight_block_size": [48, 24]}
# The method, its config, the type that it runs in, and whether that holds the values.
CASES = {
    "gptq": (gptq, INT4, "q4_0", True),
    "gptq-ragged-group": (gptq, INT4 | {"group_size": 128}, "q4_0", True),
    "gptq-one-group": (gptq, INT4 | {"group_size": -1, "desc_act": True}, "q4_0", True),
    "gptq-asymmetric": (gptq, INT4 | {"sym": False}, "q4_1", True),
    "gptq-v2": (gptq, INT4 | {"sym": False, "checkpoint_format": "gptq_v2"}, "q4_1", True),
    "gptq-2": (gptq, INT4 | {"bits": 2, "sym": False}, "q4_0", True),
    "gptq-3": (gptq, INT4 | {"bits": 3, "sym": False}, "q4_0", True),
    "gptq-8": (gptq, INT4 | {"bits": 8}, "q8_0", True),
    "gptq-8-asymmetric": (gptq, INT4 | {"bits": 8, "sym": False}, "q8_0", False),
    "gptq-act-order": (gptq, INT4 | {"desc_act": True, "sym": False}, "q8_0", False),
    "gptq-small-groups": (gptq, INT4 | {"group_size": 16}, "q8_0", False),
    "awq": (awq, INT4 | {"version": "GEMM", "zero_point": True}, "q4_1", True),
    "awq-one-group": (awq, INT4 | {"group_size": -1}, "q4_1", True),
    "fp8": (fp8, BLOCKS, "q8_0", False),
    "fp8-per-tensor": (fp8, {"weight_block_size": None, "activation_scheme": "static"}, "q8_0", False),
}


@pytest.mark.parametrize("name", CASES)
def test_checkpoint_matches_transformers_on_its_values(name, tmp_path):
    method, config, running, is_exact = CASES[name]
    expected = save_quantized(tmp_path, method, config)
    with hs.Generator(tmp_path, kv_cache="float32", quantize_activations=False) as generator:
        assert (generator.info["stored_weights"], generator.info["weights"]) == (method.__name__, running)
        assert generator.info["converted_weights"] == [(method.__name__, running)]
        assert relative_error(generator.logits(IDS), expected) < (TOLERANCE if is_exact else ROUNDED)


@pytest.mark.parametrize("name", [name for name, (*_, is_exact) in CASES.items() if not is_exact] + ["awq"])
def test_rows_of_no_whole_blocks_are_exact(name, tmp_path):
    expected = save_quantized(tmp_path, *CASES[name][:2], model=make_model("qwen2", **ODD_SIZES))
    assert relative_error(exact_logits(tmp_path, IDS, weights=None), expected) < TOLERANCE


def test_fp8_scales_per_row_with_those_of_activations_and_a_marker(tmp_path):
    extras = {"scaled_fp8": torch.zeros(0), "model.layers.0.self_attn.k_scale": torch.tensor(0.5)}
    model, config = make_model("qwen2", **ODD_SIZES), {"activation_scheme": "static"}
    expected = save_quantized(
        tmp_path, fp8, config, lambda tensors: tensors.update(extras), model, name="weight_scale", block=(1, 999)
    )
    assert relative_error(exact_logits(tmp_path, IDS), expected) < TOLERANCE


def test_fp8_matches_the_dequantizer_of_transformers(tmp_path):
    model = make_model("qwen2", tie_word_embeddings=True, **ODD_SIZES)
    save_quantized(tmp_path, fp8, {"weight_block_size": [4, 8]}, model=model)
    config = transformers.FineGrainedFP8Config(dequantize=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32, quantization_config=config)
    assert relative_error(exact_logits(tmp_path, IDS), reference_logits(model, IDS)) < TOLERANCE


def stack_experts(tensors):
    """Stores fp8 experts as `transformers` holds them."""
    for start in [f"model.layers.{layer}.mlp.experts." for layer in range(2)]:
        for part, end in [("weight", ""), ("weight_scale_inv", "_scale_inv")]:
            gate, up, down = (
                torch.stack([torch.as_tensor(tensors.pop(f"{start}{n}.{name}_proj.{part}")) for n in range(4)])
                for name in ["gate", "up", "down"]
            )
            tensors |= {f"{start}gate_up_proj{end}": torch.cat([gate, up], 1), f"{start}down_proj{end}": down}


@pytest.mark.parametrize(
    ("method", "config", "edit", "sizes"),
    [
        (gptq, INT4, None, SIZES),
        (fp8, BLOCKS, stack_experts, ODD_SIZES | {"moe_intermediate_size": 48}),
    ],
    ids=["gptq", "fp8-stacked"],
)
def test_experts(method, config, edit, sizes, tmp_path):
    expected = save_quantized(tmp_path, method, config, edit, make_model("qwen3_moe", **EXPERTS | sizes))
    assert relative_error(exact_logits(tmp_path, IDS, weights=None), expected) < TOLERANCE


def test_8_bit_codes_reach_minus_128_in_the_integer_kernels(tmp_path):
    expected = save_quantized(tmp_path, *CASES["gptq-8"][:2])
    with hs.Generator(tmp_path, kv_cache="float32", prefill_chunk=20) as generator:
        assert relative_error(generator.logits(IDS), expected) < ROUNDED


def test_a_matrix_that_threads_share(tmp_path):
    model = make_model(hidden_size=128, intermediate_size=8200, num_hidden_layers=1)
    expected = save_quantized(tmp_path, awq, INT4, model=model)
    assert relative_error(exact_logits(tmp_path, IDS, weights=None), expected) < TOLERANCE


@pytest.mark.usefixtures("gpu")
def test_on_the_gpu(tmp_path):
    expected = save_quantized(tmp_path, awq, INT4)
    with hs.Generator(tmp_path, backend="gpu", activations="float32", kv_cache="float32") as generator:
        assert relative_error(generator.logits(IDS), expected) < TOLERANCE


def test_weights_still_converts(tmp_path):
    expected = save_quantized(tmp_path, gptq, INT4)
    assert relative_error(exact_logits(tmp_path, IDS, weights="float32"), expected) < TOLERANCE
    assert hs.Generator(tmp_path, weights="q8_0").info["converted_weights"] == [("gptq", "q8_0"), ("float32", "q8_0")]


def test_the_cache_notices_another_config(tmp_path):
    config = INT4 | {"sym": False, "checkpoint_format": "gptq_v2"}
    expected = save_quantized(tmp_path, gptq, config)
    for version, is_right in [("gptq", False), ("gptq_v2", True)]:
        changed = config | {"quant_method": "gptq", "checkpoint_format": version}
        edit_json(tmp_path / "config.json", quantization_config=changed)
        assert (relative_error(exact_logits(tmp_path, IDS, weights=None), expected) < TOLERANCE) == is_right


def test_old_gptq_files_lack_g_idx_and_have_biases_of_zeros(tmp_path):
    def age(tensors):
        tensors[f"{LAYER}.bias"] = torch.zeros(64, dtype=torch.float16)
        del tensors[f"{LAYER}.g_idx"]

    expected = save_quantized(tmp_path, gptq, INT4 | {"dynamic": {"-:.*k_proj": {}}}, age)
    assert relative_error(exact_logits(tmp_path, IDS), expected) < TOLERANCE


@pytest.mark.parametrize(
    ("config", "phrase"),
    [
        ({"quant_method": "bitsandbytes"}, '"bitsandbytes", but the supported ones are awq, fp8, gptq, mxfp4'),
        ({"load_in_4bit": True}, "load_in_4bit.*needs a `quant_method`"),
        ({"quant_method": "awq", "version": "gemv"}, 'version.*"gemv"'),
        ({"quant_method": "awq", "backend": "llm-awq"}, "llm-awq"),
        ({"quant_method": "awq", "bits": 3}, "bits.* 3"),
        ({"quant_method": "awq", "zero_point": False}, "zero_point"),
        ({"quant_method": "awq", "group_size": 0}, "group_size.* 0"),
        ({"quant_method": "gptq", "bits": 5}, "bits.* 5"),
        ({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "gptq", "bits": 4, "is_marlin_format": True}, "Marlin"),
        ({"quant_method": "gptq", "bits": 4, "dynamic": {"+:.*up_proj": {"bits": 8}}}, "differ by layer"),
        ({"quant_method": "fp8", "weight_block_size": [128, 0]}, "weight_block_size"),
        ({"quant_method": "fp8", "expert_dtype": "fp4"}, "fp4"),
    ],
)
def test_other_configs_are_refused_by_name(config, phrase, tmp_path):
    make_model().config.save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(safetensors.torch.save({}))
    edit_json(tmp_path / "config.json", quantization_config=config)
    with pytest.raises(hs.Error, match=phrase):
        hs.Generator(tmp_path)


@pytest.mark.parametrize(
    ("name", "part", "change", "phrase"),
    [
        ("gptq", "qweight", lambda old: old[1:], "qweight` has shape"),
        ("gptq", "qweight", lambda old: old.astype("f4"), "qweight` is float32"),
        ("gptq", "qzeros", None, "qzeros` is missing"),
        ("gptq", "qzeros", lambda old: old + 1, "zero point 9, but `sym`"),
        ("gptq", "scales", lambda old: old * np.nan, "scale is NaN"),
        ("gptq", "g_idx", lambda old: old[::-1].copy(), "needs `desc_act`"),
        ("gptq", "bias", lambda _: np.ones(64, "f2"), "no use for.*bias"),
        ("gptq-act-order", "g_idx", lambda old: old - 1, "the group -1, but there are 5"),
        ("gptq-act-order", "g_idx", None, "g_idx` is missing"),
        ("awq", "scales", lambda old: old.T, "scales` has shape"),
        ("fp8", "weight_scale_inv", None, "weight_scale_inv` is missing"),
        ("fp8", "weight_scale_inv", lambda old: old[:, :-1], r"shape \[2, 6\].*calls for \[2, 7\]"),
        ("fp8", "weight_scale_inv", lambda old: old * np.inf, "only finite"),
        ("fp8", "weight", lambda old: old.float(), "weight` is float32"),
    ],
)
def test_damage_is_named(name, part, change, phrase, tmp_path):
    def damage(tensors):
        old = tensors.pop(f"{LAYER}.{part}", None)
        if change:
            tensors[f"{LAYER}.{part}"] = change(old)

    save_quantized(tmp_path, *CASES[name][:2], damage)
    with pytest.raises(hs.Error, match=phrase) as caught:
        hs.Generator(tmp_path)
    assert LAYER in str(caught.value)
