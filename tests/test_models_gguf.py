"""A GGUF runs alike whatever its layout, and each block type as `transformers` does on its decoded values."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from tiny_models import (
    TOLERANCE,
    exact_logits,
    make_model,
    quantize,
    reference_logits,
    relative_error,
    save_gguf,
    token_ids,
)

IDS = token_ids(50)
TYPES = "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
# Rows of whole 256-value blocks, and a vocabulary that no tile divides.
BLOCK_SIZES = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 259}


@pytest.fixture(scope="module")
def model():
    return make_model(hidden_size=40, intermediate_size=50)


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize("name", TYPES.split())
def test_block_type_matches_transformers_on_decoded_weights(name, tied, tmp_path):
    model = make_model(tie_word_embeddings=tied, **BLOCK_SIZES)
    path = save_gguf(model, tmp_path / "tiny.gguf", quantize(model, Type[name]))
    assert relative_error(exact_logits(path, IDS, weights=None), reference_logits(model, IDS)) < TOLERANCE


def test_fused_projections_may_differ_in_type(tmp_path):
    model, names, blocks = make_model("qwen2", **BLOCK_SIZES), TYPES.split(), {}
    matrices = [(key, module) for key, module in model.named_modules() if key.endswith(("proj", "tokens", "head"))]
    for number, (key, module) in enumerate(matrices):
        blocks[f"{key}.weight"] = quantize(module, Type[names[4 * number % len(names)]])["weight"]
    path = save_gguf(model, tmp_path / "tiny.gguf", blocks)
    assert relative_error(exact_logits(path, IDS, weights=None), reference_logits(model, IDS)) < TOLERANCE


def test_any_shard_opens_a_split_file(model, tmp_path):
    save_gguf(model, tmp_path / "tiny.gguf", split_max_tensors=8, small_first_shard=True)
    shards = sorted(tmp_path.iterdir())
    assert len(shards) == 4
    # The head is in the last shard, and must not be taken for tied.
    for shard in shards:
        assert relative_error(exact_logits(shard, IDS), reference_logits(model, IDS)) < TOLERANCE


@pytest.mark.parametrize("alignment", [16, 64, 4096])
def test_custom_alignment(alignment, model, tmp_path):
    path = save_gguf(model, tmp_path / "tiny.gguf", edit=lambda writer: writer.add_custom_alignment(alignment))
    assert relative_error(exact_logits(path, IDS), reference_logits(model, IDS)) < TOLERANCE


def test_version_2(model, tmp_path):
    path = save_gguf(model, tmp_path / "tiny.gguf")
    path.write_bytes(b"GGUF\x02" + path.read_bytes()[5:])
    assert relative_error(exact_logits(path, IDS), reference_logits(model, IDS)) < TOLERANCE


def test_keys_that_old_files_lack_or_spell_otherwise(tmp_path):
    model = make_model(num_key_value_heads=4, rope_parameters={"rope_type": "linear", "factor": 4.0})

    def age(writer):
        absent = ("head_count_kv", "key_length", "value_length", "freq_base", "scaling.type", "scaling.factor")
        writer.kv_data[0] = {key: value for key, value in writer.kv_data[0].items() if not key.endswith(absent)}
        writer.add_float32("llama.rope.scale_linear", 4.0)
        writer.add_sliding_window(0)

    old, new = save_gguf(model, tmp_path / "old.gguf", edit=age), save_gguf(model, tmp_path / "new.gguf")
    np.testing.assert_array_equal(exact_logits(old, IDS), exact_logits(new, IDS))


def test_attention_factor_multiplies_yarns_own(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    stored = make_model(rope_parameters=yarn)
    meant = make_model(rope_parameters=yarn | {"attention_factor": 0.7 * stored.model.rotary_emb.attention_scaling})
    path = save_gguf(stored, tmp_path / "tiny.gguf", edit=lambda writer: writer.add_rope_scaling_attn_factors(0.7))
    assert relative_error(exact_logits(path, IDS), reference_logits(meant, IDS)) < TOLERANCE
