"""Speculation changes how many steps a reply takes, and nothing about the reply."""

import hotshoe as hs
import pytest
from tiny_models import make_model, save_folder, token_ids

PROMPT = token_ids(9) * 2
OPTIONS = [
    {"logprobs": 2},
    {"temperature": 0.4, "top_k": 3, "seed": 1, "logit_bias": {3: 6, 4: 6}},
    {"temperature": 0.2, "seed": 2, "repetition_penalty": 1.05, "frequency_penalty": 0.02, "logit_bias": {3: 7, 4: 7}},
    {"no_repeat_ngram_size": 5, "logit_bias": {3: 20, 4: 18}},
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The model, and an unrelated one with a shorter context."""
    models = {"model": make_model(), "other": make_model(seed=1, max_position_embeddings=40)}
    return {name: save_folder(model, tmp_path_factory.mktemp(name)) for name, model in models.items()}


@pytest.mark.parametrize("speculation", ["lookup", "model", "other"])
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_replies_are_the_same(request, folders, backend, speculation):
    if backend == "gpu":
        request.getfixturevalue("gpu")
    settings = {"backend": backend, "activations": "float32", "kv_cache": "float32", "prefill_chunk": 7, "context": 70}
    plain = hs.Generator(folders["model"], **settings)
    guessing = hs.Generator(folders["model"], speculation=folders.get(speculation, speculation), **settings)
    for options in OPTIONS:
        found, wanted = (generator.generate(PROMPT, **options) for generator in [guessing, plain])
        assert (found.token_ids, found.finish_reason) == (wanted.token_ids, wanted.finish_reason)
        assert backend == "gpu" or found.logprobs == wanted.logprobs


def test_it_is_resolved_or_refused(folders, tmp_path, byte_tokenizer):
    assert hs.Settings(speculation="Lookup").resolve(folders["model"]).speculation == "lookup"
    assert hs.Settings(speculation=folders["other"]).speculation == str(folders["other"])
    with pytest.raises(ValueError, match="speculation is for a Generator"):
        hs.Context(hs.Instance(speculation="lookup")).register_module(hs.Module.load(folders["model"]))
    with pytest.raises(FileNotFoundError, match='speculation must be off, lookup or a draft model: .*"lokup"'):
        hs.Generator(folders["model"], speculation="lokup")

    own, foreign = (save_folder(make_model(vocab_size=260), tmp_path / name) for name in ["own", "foreign"])
    (tokenizer := byte_tokenizer()).save_pretrained(own)
    tokenizer.add_tokens(["the"])
    tokenizer.save_pretrained(foreign)
    with pytest.raises(ValueError, match="another vocabulary"):
        hs.Generator(own, speculation=foreign)
