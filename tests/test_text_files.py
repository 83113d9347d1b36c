"""Text files mean the same with a byte-order mark, with CRLF and under a path that is not ASCII."""

import json
import re

import hotshoe as hs
import numpy as np
import pytest
import torch
import transformers
from speech_models import EXACT, PLAIN, reference_segments, segments_of, tiny_whisper, warble
from test_adapters import IDS as ADAPTED_IDS
from test_adapters import save_adapter
from test_cli import hotshoe  # noqa: F401
from test_encoders import describe
from tiny_encoders import make, text_of, word_tokenizer, words
from tiny_models import TOLERANCE, make_model, relative_error, save_folder

# ruff: noqa: F811 (the fixture that is imported)

MESSAGES = [{"role": "user", "content": "Grüß dich"}]
TEMPLATE = "{% for m in messages %}\n  «{{ m.role }}»\n{{ m.content }}\n{% endfor %}\n«assistant»\n"
NAME = "модель é 模型"

encodings = pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])


def save_on_windows(folder, encoding):
    """Rewrites each text file, and gives their paths within the folder."""
    paths = [path for path in folder.rglob("*") if path.suffix in (".json", ".jinja")]
    for path in paths:
        path.write_text(path.read_text("utf-8") + "\n" * (path.suffix == ".json"), encoding, newline="\r\n")
    return {path.relative_to(folder).as_posix() for path in paths}


@pytest.fixture(scope="module")
def model():
    return make_model(vocab_size=257)


@encodings
@pytest.mark.parametrize("template_file", [True, False])
def test_a_language_model(model, byte_tokenizer, tmp_path, encoding, template_file):
    folder, tokenizer = save_folder(model, tmp_path / NAME, max_shard_size="200KB"), byte_tokenizer()
    tokenizer.chat_template = "{{ bos_token }}" + TEMPLATE
    tokenizer.add_special_tokens({"bos_token": "<début>"})
    tokenizer.save_pretrained(folder, save_jinja_files=template_file)
    defaults = transformers.GenerationConfig(max_new_tokens=9, repetition_penalty=0.5)
    defaults.save_pretrained(folder)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    expected = model.generate(torch.tensor([prompt]), defaults)[0, len(prompt) :].tolist()

    files = {"config.json", "generation_config.json", "model.safetensors.index.json", "tokenizer.json"}
    assert save_on_windows(folder, encoding) >= files | {"tokenizer_config.json"}
    reply = hs.Generator(folder, kv_cache="float32", cache_dir=tmp_path / "кэш").chat(MESSAGES)
    assert (reply.usage.prompt_tokens, reply.token_ids) == (len(prompt), expected)


@encodings
def test_an_adapter(model, tmp_path, encoding):
    adapter = save_adapter(model, tmp_path / NAME, {"target_modules": ["q_proj"], "r": 2, "lora_alpha": 5})
    assert save_on_windows(adapter.path, encoding) == {"adapter_config.json"}
    generator = hs.Generator(save_folder(model, tmp_path / "base"), kv_cache="float32")
    generator.load_adapter("réglé", adapter.path)
    assert relative_error(generator.logits(ADAPTED_IDS, adapter="réglé"), adapter.logits) < TOLERANCE


@encodings
def test_a_sentence_encoder(tmp_path, encoding):
    model, tokenizer, text = make("bert", transformers.AutoModel), word_tokenizer(), text_of(words(30))
    tokenizer.save_pretrained(folder := save_folder(model, tmp_path / NAME))
    describe(folder, {"pooling_mode_max_tokens": True}, normalize=True, prompts={"q": "w5 "}, default_prompt_name="q")
    ids = tokenizer.encode("w5 " + text, truncation=True, max_length=20)
    expected = torch.nn.functional.normalize(model(torch.tensor([ids])).last_hidden_state.amax(1))

    files = {"modules.json", "1_Pooling/config.json", "sentence_bert_config.json", "config_sentence_transformers.json"}
    assert save_on_windows(folder, encoding) >= files
    assert relative_error(hs.Encoder(folder).embed([text], truncate=True), expected) < TOLERANCE


def test_a_speech_model(tmp_path):
    model, samples = tiny_whisper(folder := tmp_path / NAME), warble(4.5)
    transformers.WhisperFeatureExtractor(128, chunk_length=2).save_pretrained(folder)
    options = {"language": "de", "task": "transcribe", "condition_on_prev_tokens": True}
    expected = reference_segments(model, hs.Tokenizer.load(folder), samples, **options)

    assert save_on_windows(folder, "utf-8-sig") >= {"generation_config.json", "preprocessor_config.json"}
    transcript = hs.Transcriber(folder, **EXACT).transcribe(samples, language="de", beam_size=1, **PLAIN)
    assert segments_of(transcript) == expected != []


@pytest.fixture(scope="module")
def folder(model, byte_tokenizer, tmp_path_factory):
    byte_tokenizer().save_pretrained(folder := save_folder(model, tmp_path_factory.mktemp("tiny") / NAME))
    return folder


@pytest.mark.parametrize(
    ("flag", "source", "pattern"),
    [
        ("--json-schema", json.dumps({"enum": ["né", "où"]}, indent=1, ensure_ascii=False), '"(né|où)"'),
        ("--grammar", '// Two parts.\nstart: "é"\n  | "é" DIGIT\nDIGIT: /[0-9]/\n', "é[0-9]?"),
    ],
    ids=["schema", "grammar"],
)
def test_the_commands_prompt_and_constraint(hotshoe, folder, tmp_path, flag, source, pattern):
    for name, text in [("consigne é", "Un\ndeux\n"), ("ограничение", source)]:
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    files = ["--file", tmp_path / "consigne é", flag, f"@{tmp_path}/ограничение"]
    found = json.loads(hotshoe("run", folder, "--raw", "--json", *files))
    clean = hs.Generator(folder).generate("Un\ndeux", **{flag[2:].replace("-", "_"): source})
    assert re.fullmatch(pattern, found["text"])
    assert (found["token_ids"], found["usage"]["prompt_tokens"]) == (clean.token_ids, len("Un\ndeux"))


def test_the_commands_texts_to_embed(hotshoe, tmp_path):
    model, tokenizer = make("bert", transformers.AutoModel), word_tokenizer()
    tokenizer.save_pretrained(folder := save_folder(model, tmp_path / NAME))
    describe(folder, {"pooling_mode_mean_tokens": True})
    texts = [text_of(words(count, count)) for count in [3, 1, 7]]
    (tmp_path / "тексты").write_text("\n".join(texts) + "\n", "utf-8-sig", newline="\r\n")
    hotshoe("embed", folder, "--file", tmp_path / "тексты", "--output", tmp_path / "向量.npy")
    expected = [model(torch.tensor([tokenizer.encode(text)])).last_hidden_state.mean(1) for text in texts]
    assert relative_error(np.load(tmp_path / "向量.npy"), torch.cat(expected)) < TOLERANCE
