"""A folder and the GGUF that `hotshoe convert` makes of it are the same model, under llama.cpp's conventions."""

import json
import subprocess

import gguf
import hotshoe as hs
import numpy as np
import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from gguf import TokenType
from test_tokenizer_gguf import MERGES, PATTERNS, TEXTS, TOKENS, train_sentencepiece
from text_fixtures import awkward_texts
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
from tokenizers import pre_tokenizers

IDS = token_ids(80)
ORIGINAL = {"rope_theta": 5e4, "factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", **ORIGINAL}
MODELS = {
    "llama": ("llama", {}),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "biases and wide heads": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
    "llama3": (
        "llama",
        {"rope_parameters": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL}},
    ),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "mistral": ("mistral", {"sliding_window": 9}),
    "qwen2": ("qwen2", {"rope_parameters": YARN}),
    "late window": ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "own yarn": ("qwen3", {"rope_parameters": YARN | {"attention_factor": 0.8, "beta_fast": 4.0, "truncate": False}}),
}


@pytest.fixture
def export(hotshoe_command, tmp_path):
    """Converts a folder. Gives the file, and the warnings or the error."""

    def run(folder, *flags, status=0):
        path = tmp_path / "ours.gguf"
        done = subprocess.run([hotshoe_command, "convert", folder, path, *flags], capture_output=True, text=True)
        assert (done.returncode, path.exists()) == (status, status == 0), done.stderr
        return path, done.stderr

    return run


def fields(path):
    return {key: (field.types, field.contents()) for key, field in gguf.GGUFReader(path).fields.items()}


@pytest.mark.parametrize("name", MODELS)
def test_the_gguf_is_the_same_model(export, tmp_path, name):
    model = make_model(MODELS[name][0], **MODELS[name][1])
    folder = save_folder(model, tmp_path / "tiny")
    path, warnings = export(folder)
    assert relative_error(exact_logits(path, IDS), reference_logits(model, IDS)) < TOLERANCE
    assert hs.Generator(path).info["context"] == hs.Generator(folder).info["context"]
    assert "no tokenizer" in warnings
    assert ("llama.cpp ignores" in warnings) == (name in ["mistral", "late window", "own yarn"])

    # The gguf package's own names and key types.
    theirs = save_gguf(model, tmp_path / "theirs.gguf")
    found, expected = ({tensor.name: tensor.data for tensor in gguf.GGUFReader(p).tensors} for p in (path, theirs))
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_allclose(found[key], array, rtol=1e-6 if key == "rope_freqs.weight" else 0, strict=True)
    found = fields(path)
    for key, value in fields(theirs).items():
        if not key.endswith(("kv_count", "yarn_attn_factor")):
            assert found[key] == value, key


@pytest.mark.parametrize("stored", ["head only", "both", "no prefix"])
def test_tied_weights_are_written_once(export, tmp_path, stored):
    model, embedding = make_model(tie_word_embeddings=True), "model.embed_tokens.weight"
    edits = {
        "head only": lambda weights: {"lm_head.weight" if k == embedding else k: v for k, v in weights.items()},
        "both": lambda weights: weights | {"lm_head.weight": weights[embedding]},
        "no prefix": lambda weights: {key.removeprefix("model."): value for key, value in weights.items()},
    }
    edit_weights(folder := save_folder(model, tmp_path / "tiny"), edits[stored])
    path, _ = export(folder)
    assert "output.weight" not in [tensor.name for tensor in gguf.GGUFReader(path).tensors]
    assert relative_error(exact_logits(path, IDS), reference_logits(model, IDS)) < TOLERANCE


@pytest.mark.parametrize(("weights", "file_type"), [(None, 32), ("float16", 1), ("int8", 7), ("q4_k", 14)])
def test_weights_mean_what_they_do_at_load(export, tmp_path, weights, file_type):
    model = make_model(hidden_size=256, intermediate_size=96, attention_bias=True).to(torch.bfloat16)
    folder = save_folder(model, tmp_path / "tiny", max_shard_size="300KB")
    path, _ = export(folder, *(["--weights", weights] if weights else []))
    assert relative_error(exact_logits(path, IDS, None), exact_logits(folder, IDS, weights)) < TOLERANCE
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) == 1} == {"F32"}
    assert fields(path)["general.file_type"][1] == file_type


def byte_level(pattern=PATTERNS["qwen2"], ignore_merges=False, normalizer=None):
    vocabulary = {token: id for id, token in enumerate([*TOKENS, "hello"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, MERGES, ignore_merges=ignore_merges))
    split = pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    tokenizer.normalizer, tokenizer.decoder = normalizer, tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|stop|>"])
    tokenizer.add_tokens(["<think>"])
    return tokenizer


def with_tokenizer(folder, tokenizer, spare=5, **options):
    if isinstance(tokenizer, tokenizers.Tokenizer):
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **options)
    tokenizer.save_pretrained(folder)
    return save_folder(make_model(vocab_size=len(tokenizer) + spare), folder)


@pytest.mark.parametrize("name", PATTERNS)
def test_byte_level_vocabularies(export, tmp_path, name):
    adds_start = name in ("llama-bpe", "gpt-2")
    theirs = byte_level(
        PATTERNS[name], name in ("llama-bpe", "tekken"), tokenizers.normalizers.NFC() if "qwen" in name else None
    )
    if adds_start:
        start = ("<|start|>", theirs.token_to_id("<|start|>"))
        theirs.post_processor = tokenizers.processors.TemplateProcessing("<|start|> $A", special_tokens=[start])
    path, warnings = export(with_tokenizer(tmp_path / "tiny", theirs, bos_token="<|start|>", eos_token="<|stop|>"))
    found, ours = fields(path), hs.Tokenizer.load(path)
    assert (found["tokenizer.ggml.pre"][1], found["tokenizer.ggml.add_bos_token"][1], warnings) == (
        name,
        adds_start,
        "",
    )
    last = [TokenType.NORMAL, TokenType.CONTROL, TokenType.CONTROL, TokenType.USER_DEFINED, *[TokenType.UNUSED] * 5]
    assert found["tokenizer.ggml.token_type"][1][-9:] == last
    for text in [*TEXTS[:100], *awkward_texts(100, ["<|stop|>", "<think>"])]:
        assert ours.encode(text) == theirs.encode(text).ids, repr(text)


@pytest.mark.parametrize("space_prefix", [True, False])
def test_sentencepiece_vocabularies(export, tmp_path, space_prefix):
    model = train_sentencepiece(space_prefix)
    (tmp_path / "tokenizer.model").write_bytes(model.SerializeToString())
    tokenizer = transformers.LlamaTokenizer.from_pretrained(tmp_path, add_prefix_space=space_prefix, add_bos_token=True)
    path, warnings = export(folder := with_tokenizer(tmp_path / "tiny", tokenizer, spare=0))
    assert fields(path)["tokenizer.ggml.token_type"][1] == [piece.type for piece in model.pieces]
    assert ("starts with a space" in warnings, "beside added tokens" in warnings) == (space_prefix, space_prefix)

    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    ours, original = hs.Tokenizer.load(path), hs.Tokenizer.load(folder)
    for text in TEXTS:
        assert ours.encode(text) == theirs.encode(text, add_bos=True), repr(text)
        assert ours.encode(text) == original.encode(text) or text.startswith(" ")


def test_templates_end_tokens_and_sampling(export, tmp_path):
    templates = {
        "default": "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}",
        "tool_use": "{{ tools | length }}",
    }
    options = {"bos_token": "<|start|>", "eos_token": "<|stop|>", "chat_template": templates}
    folder = with_tokenizer(tmp_path / "tiny", tokenizer := byte_level(), spare=0, **options)
    generation = {"eos_token_id": [7, 8, 9], "do_sample": True, "temperature": 0.5, "top_k": 0, "top_p": 0.75}
    (folder / "generation_config.json").write_text(json.dumps(generation | {"max_new_tokens": 99}))
    path, warnings = export(folder)
    assert "token 9 will not end a reply" in warnings and "max_new_tokens" in warnings

    ids = [fields(path)[f"tokenizer.ggml.{role}_token_id"][1] for role in ("eos", "eot", "eom")]
    assert ids == [tokenizer.token_to_id("<|stop|>"), 7, 8]
    ours, messages = hs.Generator(path), [{"role": "user", "content": "Hi"}]
    assert ours.tokenizer.render_chat(messages) == "<|start|>Hi<|stop|>"
    assert ours.tokenizer.render_chat(messages, tools=[{"type": "function", "function": {"name": "f"}}]) == "1"
    replies = [g.chat(messages, seed=1, max_tokens=12, ignore_eos=True).token_ids for g in (ours, hs.Generator(folder))]
    assert replies[0] == replies[1]


def test_an_added_token_without_a_row_is_left_out(export, tmp_path):
    assert '"<think>" is left out' in export(with_tokenizer(tmp_path / "tiny", byte_level(), spare=-1))[1]


@pytest.mark.parametrize(
    ("make", "config", "message"),
    [
        (byte_level, {"model_type": "mamba"}, "mamba"),
        (byte_level, {"hidden_act": "gelu_new"}, "hidden_act"),
        (lambda: byte_level(r"\w{1,2}"), {}, "pre_tokenizer"),
        (lambda: byte_level(normalizer=tokenizers.normalizers.Lowercase()), {}, "same tokens"),
        (lambda: tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0})), {}, "not BPE"),
    ],
)
def test_what_gguf_cannot_hold_is_refused_with_a_way_out(export, tmp_path, make, config, message):
    folder = with_tokenizer(tmp_path / "tiny", make())
    edit_json(folder / "config.json", **config)
    _, error = export(folder, status=1)
    assert message in error and "tensors alone" in error
    export(folder / "model.safetensors")


def test_smollm2(export, smollm2):
    path, warnings = export(smollm2, "--weights", "q8_0")
    assert warnings == ""
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    ours, original = hs.Generator(path), hs.Generator(smollm2, weights="q8_0")
    assert ours.chat(messages, max_tokens=12).token_ids == original.chat(messages, max_tokens=12).token_ids
    for text in awkward_texts(200, ["<|im_start|>", "<|im_end|>"]):
        assert ours.tokenizer.encode(text) == original.tokenizer.encode(text), repr(text)
