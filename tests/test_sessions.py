"""Sessions and scores."""

import hotshoe as hs
import numpy as np
import pytest
import torch
from tiny_models import make_model, reference_logits, save_folder, token_ids

IDS = token_ids(75)
OPTIONS = {"max_tokens": 8, "logprobs": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save_folder(model, tmp_path_factory.mktemp("model"))


def alone(folder, ids):
    return hs.Generator(folder).generate(ids, **OPTIONS).logprobs


def test_a_session_runs_each_token_once(folder):
    generator = hs.Generator(folder)
    session = generator.session()
    session.prefill(IDS[:40])
    session.prefill(IDS[40:])
    first = session.decode(**OPTIONS)
    session.prefill([5, 6])
    second = session.decode(**OPTIONS)
    assert (first.logprobs, second.logprobs) == (alone(folder, IDS), alone(folder, [*IDS, *first.token_ids, 5, 6]))
    assert session.token_ids == [*IDS, *first.token_ids, 5, 6, *second.token_ids]
    assert generator.stats.step_tokens == session.position - 1 == 92


def test_forks_share_their_pages_until_they_differ(folder):
    generator = hs.Generator(folder)
    trunk = generator.session()
    trunk.prefill(IDS)
    forks = [trunk.fork() for _ in range(4)]
    assert generator.stats.used_pages == 3
    for token, fork in enumerate(forks):
        fork.prefill([token])
        assert fork.decode(**OPTIONS).logprobs == alone(folder, [*IDS, token])
    assert generator.stats.used_pages == 2 + 4
    assert (trunk.position, trunk.decode(**OPTIONS).logprobs) == (75, alone(folder, IDS))
    del trunk, forks, fork
    assert generator.stats.used_pages == 0


@pytest.mark.parametrize("position", [1, 31, 32, 33, 64, 75])
def test_rewinding_forgets_what_followed(folder, position):
    session = hs.Generator(folder).session()
    session.prefill(IDS)
    session.decode(**OPTIONS)
    session.rewind(position)
    session.prefill([9])
    reply = session.decode(**OPTIONS)
    assert (reply.logprobs, reply.usage.cached_tokens) == (alone(folder, [*IDS[:position], 9]), position)


def test_a_session_whose_pages_were_taken_computes_them_again(folder):
    generator = hs.Generator(folder, context=96, max_sequences=1)
    session = generator.session()
    session.prefill(IDS)
    generator.generate([3] * 90, max_tokens=1)
    reply = session.decode(**OPTIONS)
    assert (reply.logprobs, reply.usage.cached_tokens) == (alone(folder, IDS), 0)


def test_a_refused_call_changes_nothing(folder):
    session = hs.Generator(folder, context=80).session()
    with pytest.raises(ValueError, match="session is empty"):
        session.decode()
    session.prefill(IDS)
    for call, message in [
        (lambda: session.prefill([1] * 6), "81 tokens, but the context holds 80"),
        (lambda: session.prefill([10**6]), "token id 1000000"),
        (lambda: session.prefill([{"role": "user", "content": "Hi"}]), "not messages"),
        (lambda: session.rewind(76), "position is 76"),
        (lambda: session.rewind(-1), "position is -1"),
        (lambda: session.decode(truncate=True), "truncate"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert session.token_ids == IDS


def test_scores_match_transformers_and_the_logprobs_of_generation(model, folder):
    generator = hs.Generator(folder, weights="float32", kv_cache="float32", prefill_chunk=20)
    reply = generator.generate(IDS, temperature=1, seed=0, **OPTIONS)
    continuations = [reply.token_ids, token_ids(40, seed=1), [], [4]]
    scores = generator.score(IDS, continuations)
    assert scores[0] == [entry.logprob for entry in reply.logprobs]
    for found, continuation in zip(scores, continuations, strict=True):
        rows = torch.as_tensor(reference_logits(model, IDS + continuation)).log_softmax(-1)[len(IDS) - 1 :]
        np.testing.assert_allclose(
            found, [row[token] for row, token in zip(rows, continuation, strict=False)], atol=2e-4
        )
    with pytest.raises(ValueError, match=r"continuations\[1\] has token id 1000000"):
        generator.score(IDS, [[1], [10**6]])
    with pytest.raises(TypeError, match="temperature"):
        generator.score(IDS, [[1]], temperature=1)


def test_text_that_continues_gains_no_space_and_no_start_token(model, tmp_path):
    import tokenizers
    import transformers

    pieces = ["<unk>", "<s>", "\n", "▁", "a", "b", "▁a", "▁b"]
    merges = [("▁", "a"), ("▁", "b")]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: id for id, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>").save_pretrained(tmp_path)
    generator = hs.Generator(save_folder(model, tmp_path))
    session = generator.session()
    for text in ["a", "b", " a", "\nb"]:
        session.prefill(text)
    assert session.token_ids == tokenizer.encode("ab a\nb").ids
    assert generator.score("a", ["b", " b"]) == generator.score([1, 6], [[5], [7]])
