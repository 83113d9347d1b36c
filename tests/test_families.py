"""Every family against `transformers`: from a folder and from llama.cpp's GGUF, on both back ends, in the engine."""

import warnings
from types import SimpleNamespace

import hotshoe as hs
import numpy as np
import pytest
import torch
import transformers
from families import (
    FAMILIES,
    LENGTH,
    LONGROPE,
    MULTIMODAL,
    ORIGINAL,
    PHI,
    PHI_TOWERS,
    WINDOW,
    convert_with_llama_cpp,
    make_family,
    make_multimodal,
    save_in_mxfp4,
)
from hub_files import hub_folder
from test_adapters import IDS as ADAPTED_IDS
from test_adapters import save_adapter
from tiny_models import edit_json, exact_logits, reference_logits, relative_error, save_folder, token_ids

TOLERANCE = 2e-4
IDS = token_ids(LENGTH)
EXACT = {"kv_cache": "float32", "quantize_activations": False}
# Shaders without a model's sizes in them are compiled once for all families.
ON_GPU = {"backend": "gpu", "gpu": hs.GpuSettings(optimize_shaders=False)}
# Those that are converted once more, with their projections joined.
FUSED = ["smollm3", "qwen3.5-moe", "gemma4-moe"]


@pytest.fixture(scope="module")
def saved(byte_tokenizer, tmp_path_factory):
    saved, jobs = {}, []
    for name in [*FAMILIES, "mxfp4"]:
        family, save = ("gpt-oss", save_in_mxfp4) if name == "mxfp4" else (name, save_folder)
        model, place = make_family(family), tmp_path_factory.mktemp(name)
        byte_tokenizer().save_pretrained(save(model, place / "folder"))
        paths = {"folder": place / "folder", "gguf": place / "plain.gguf", "fused": place / "fused.gguf"}
        saved[name] = SimpleNamespace(model=model, logits=reference_logits(model, IDS), **paths)
        flags = ["--no-mtp"] if name.startswith("qwen3.5") else []
        jobs.append([paths["folder"], paths["gguf"], *flags])
        if name in FUSED:
            jobs.append([paths["folder"], paths["fused"], "--fuse-qkv", "--fuse-gate-up-exps", *flags])
    convert_with_llama_cpp(jobs)
    return saved


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_match_from_a_folder_and_from_its_gguf(saved, name):
    family = saved[name]
    short = reference_logits(family.model, IDS[:ORIGINAL])
    for path in [family.folder, family.gguf, *[family.fused] * (name in FUSED)]:
        assert relative_error(exact_logits(path, IDS), family.logits) < TOLERANCE, path
        assert relative_error(exact_logits(path, IDS[:ORIGINAL]), short) < TOLERANCE, path


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_match_unfused(saved, name):
    with hs.Generator(saved[name].folder, fuse=False, **EXACT) as generator:
        assert relative_error(generator.logits(IDS), saved[name].logits) < TOLERANCE


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_and_replies_match_on_the_gpu(saved, name, gpu):
    family, settings = saved[name], ON_GPU | {"kv_cache": "float32", "prefill_chunk": 33}
    with warnings.catch_warnings(action="error"), hs.Generator(family.gguf, activations="float32", **settings) as ours:
        assert relative_error(ours.logits(IDS), family.logits) < TOLERANCE
        prompts = [IDS[:70], IDS[:38]]
        wanted = hs.Generator(family.folder, **EXACT).generate_batch(prompts, max_tokens=6)
        assert [reply.token_ids for reply in ours.generate_batch(prompts, max_tokens=6)] == [
            r.token_ids for r in wanted
        ]


@pytest.mark.parametrize("name", ["qwen3.5-moe", "gpt2"])
def test_a_gpu_with_its_default_precision_stays_close(saved, name, gpu):
    """By the median, since rounding to float16 may give a token another expert."""
    with warnings.catch_warnings(action="error"), hs.Generator(saved[name].folder, **ON_GPU) as ours:
        rows = zip(np.asarray(ours.logits(IDS)), saved[name].logits, strict=True)
    assert np.median([relative_error(*pair) for pair in rows]) < 1e-2


@pytest.mark.parametrize("name", FAMILIES)
def test_the_engine_gives_the_same_bits_however_it_runs(saved, name):
    """The last prompt crosses the original context as it is decoded."""
    folder, options = saved[name].folder, {"max_tokens": 12, "logprobs": 1, "logit_bias": {5: 4, 6: 4}}
    prompts = [IDS, IDS[:90] + [1] * 5, IDS[:64] + [2], IDS[:64] + [3], [5, 6] * 20, IDS[:3], IDS[: ORIGINAL - 6]]
    settings = {"weights": "q8_0", "context": 128}
    alone = [hs.Generator(folder, threads=1, **settings).generate(prompt, **options).logprobs for prompt in prompts]
    for more in [{}, {"prefill_chunk": 7, "max_sequences": 3}, {"speculation": "lookup", "max_sequences": 2}]:
        generator = hs.Generator(folder, **settings, **more)
        for _ in range(2):
            assert [reply.logprobs for reply in generator.generate_batch(prompts, **options)] == alone, more
        assert generator.stats.used_pages == 0
        assert [generator.generate(IDS, max_tokens=1) for _ in range(2)][1].usage.cached_tokens == LENGTH - 1

    session = generator.session()
    session.prefill(IDS)
    assert session.fork().decode(**options).logprobs == alone[0]
    session.rewind(ORIGINAL - 6)
    assert session.decode(**options).logprobs == alone[-1]
    module = hs.Module.load(folder, settings=hs.Settings(prefill_chunk=9, **settings))
    np.testing.assert_array_equal(module(np.array(IDS, np.int32))[0], generator.logits(IDS))


@pytest.mark.parametrize("name", ["gemma3", "qwen3.5", "lfm2"])
def test_beams_match_and_a_next_turn_reuses_the_last(saved, name):
    family, generator = saved[name], hs.Generator(saved[name].folder, **EXACT)
    prompt = torch.tensor([IDS[:50]])
    wanted = family.model.generate(prompt, attention_mask=prompt >= 0, num_beams=3, max_new_tokens=8)[0, 50:].tolist()
    assert generator.generate(IDS[:50], beam_size=3, max_tokens=8).token_ids == wanted
    assert generator.stats.step_tokens == 50 + 3 * 7

    reply = generator.generate(IDS, max_tokens=30).token_ids
    assert generator.generate(IDS + reply + [1, 2], max_tokens=1).usage.cached_tokens == LENGTH + 29
    assert generator.generate(IDS[:-5] + [1, 2], max_tokens=1).usage.cached_tokens >= LENGTH - 17


def test_sliding_layers_take_no_more_memory_for_a_longer_text(tmp_path):
    folder = save_folder(make_family("mistral", sliding_window=WINDOW, max_position_embeddings=4096), tmp_path)
    weights, page, ids = (folder / "model.safetensors").stat().st_size, 2 * 2 * 32 * 32 * 2, token_ids(4000)
    cramped = hs.Generator(folder, memory_limit=weights + 4 * page, prefill_chunk=32)
    np.testing.assert_array_equal(cramped.logits(ids), hs.Generator(folder).logits(ids))


# Switches that only a folder can hold. The last item is how to save it.
VARIANTS = {
    "gemma2 with a scale of its own": ("gemma2", {"query_pre_attn_scalar": 40, "attention_bias": True}, {}),
    "gemma2 without caps": ("gemma2", {"attn_logit_softcapping": None, "final_logit_softcapping": None}, {}),
    "gpt2 with other scales": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "scale_attn_weights": False}, {}),
    "smollm3 with windows": ("smollm3", {"use_sliding_window": True, "sliding_window": 9, "mlp_bias": True}, {}),
    "qwen3-moe with dense layers": ("qwen3-moe", {"mlp_only_layers": [0], "norm_topk_prob": False}, {}),
    "mixtral in joint tensors": ("mixtral", {"sliding_window": WINDOW}, {"save_original_format": False}),
    "gpt-oss with a low limit": ("gpt-oss", {"swiglu_limit": 0.7, "swiglu_alpha": 1.2}, {}),
    "phi4 beside its vision and audio towers": ("phi4_multimodal", PHI | PHI_TOWERS, {}),
    "lfm2 with biases": ("lfm2", {"conv_bias": True, "conv_L_cache": 5, "block_auto_adjust_ff_dim": False}, {}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_matches(name, tmp_path):
    family, changes, options = VARIANTS[name]
    model = make_family(family, **changes)
    folder = save_folder(model, tmp_path, **options)
    assert relative_error(exact_logits(folder, IDS), reference_logits(model, IDS)) < TOLERANCE


# The keys that the first checkpoints have, and those of today's `transformers` that they lack.
OLD_SPELLINGS = {
    "gemma3": (
        {"rope_theta": 1e5, "rope_local_base_freq": 500, "rope_scaling": {"rope_type": "linear", "factor": 4}},
        ["rope_parameters", "layer_types", "tie_word_embeddings"],
    ),
    "gemma4": ({"global_head_dim": 32}, ["per_layer_config", "rope_parameters"]),
    "gemma4-moe": ({"global_head_dim": 32, "num_global_key_value_heads": 1}, ["per_layer_config"]),
    "phi4": (
        {"partial_rotary_factor": 0.75, "rope_scaling": {"type": "su"} | {k: LONGROPE[k] for k in list(LONGROPE)[2:]}},
        ["rope_parameters"],
    ),
    "lfm2": ({"full_attn_idxs": [1], "block_ff_dim": 96}, ["layer_types", "intermediate_size", "rope_parameters"]),
    "smollm3": ({}, ["no_rope_layers", "layer_types", "rope_parameters"]),
}


@pytest.mark.parametrize("name", OLD_SPELLINGS)
def test_an_older_config_matches(saved, name, tmp_path):
    changes, absent = OLD_SPELLINGS[name]
    edit_json(save_folder(saved[name].model, tmp_path) / "config.json", remove=absent, **changes)
    assert relative_error(exact_logits(tmp_path, IDS), saved[name].logits) < TOLERANCE


@pytest.mark.parametrize("model_type", MULTIMODAL)
def test_the_text_model_of_a_multimodal_checkpoint_matches_and_refuses_images(model_type, byte_tokenizer, tmp_path):
    model = make_multimodal(model_type)
    for layout in [True, False]:
        folder = save_folder(model, tmp_path / str(layout), save_original_format=layout)
        assert relative_error(exact_logits(folder, IDS), reference_logits(model, IDS)) < TOLERANCE
    byte_tokenizer().save_pretrained(folder)
    with pytest.raises(ValueError, match='type "image"; only text'):
        hs.Generator(folder).chat([{"role": "user", "content": [{"type": "image", "url": "cat.png"}]}])


@pytest.mark.parametrize("key", ["layer_types", "sliding_window_pattern"])
def test_either_key_alone_says_which_of_gemmas_layers_slide(key, tmp_path):
    model = make_family("gemma3", layer_types=["sliding_attention", "full_attention"] * 3)
    config = save_folder(model, tmp_path) / "config.json"
    edit_json(config, remove=["layer_types", "sliding_window_pattern", "_sliding_window_pattern"])
    edit_json(config, **{key: model.config.layer_types if key == "layer_types" else 2})
    assert relative_error(exact_logits(tmp_path, IDS), reference_logits(model, IDS)) < TOLERANCE


def test_a_router_is_not_quantized(tmp_path):
    """The other matrices have values that q8_0 holds exactly."""
    model = make_family("mixtral")
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and not name.endswith(".gate.weight"):
            weight.copy_(weight.sign() * 127 / 1024)
    logits = exact_logits(save_folder(model, tmp_path), IDS, weights="q8_0")
    assert relative_error(logits, reference_logits(model, IDS)) < TOLERANCE


def test_gpt_oss_runs_its_mxfp4_blocks_as_they_are(saved):
    family = saved["mxfp4"]
    for path in [family.folder, family.gguf]:
        assert hs.Generator(path).info["weights"] == "mxfp4"
        assert relative_error(exact_logits(path, IDS, weights=None), family.logits) < TOLERANCE


@pytest.mark.parametrize("name", ["phi3", "gpt2", "gemma3", "qwen3.5", "lfm2"])
def test_adapters_fit_joint_and_split_matrices(saved, name, tmp_path):
    family = saved[name]
    adapter = save_adapter(family.model, tmp_path, {"target_modules": "all-linear", "r": 4})
    for path in [family.folder, family.gguf]:
        generator = hs.Generator(path, **EXACT)
        if (name, path) == ("qwen3.5", family.gguf):
            with pytest.raises(ValueError, match="linear_attn.*no such matrix that adapters can change"):
                generator.load_adapter("tuned", adapter.path)
            continue
        generator.load_adapter("tuned", adapter.path)
        assert relative_error(generator.logits(ADAPTED_IDS, adapter="tuned"), adapter.logits) < TOLERANCE


def test_real_gpt2_matches():
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    folder = hub_folder("openai-community/gpt2", *files)
    model, text = (
        transformers.AutoModelForCausalLM.from_pretrained(folder),
        "The lighthouse keeper's naïve cat, aged 12,",
    )
    ids = transformers.AutoTokenizer.from_pretrained(folder).encode(text)
    wanted = model.generate(torch.tensor([ids]), max_new_tokens=20, do_sample=False)[0].tolist()
    with hs.Generator(folder, **EXACT) as generator:
        assert ids + generator.generate(text, max_tokens=20).token_ids == wanted
        assert relative_error(generator.logits(wanted), reference_logits(model, wanted)) < TOLERANCE
