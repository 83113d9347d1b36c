"""`hs.Encoder` as a Python object: its arguments, its results and its life. The models have tests of their own."""

import asyncio
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import numpy as np
import pytest

TEXTS = ["A cat sleeps.", "", "Ünïcödé and a rather longer sentence, with a clause."]
MANY = ["word " * 200] * 5000


@pytest.fixture(scope="module")
def e(minilm):
    return hs.Encoder(minilm)


@pytest.fixture(scope="module")
def vectors(e):
    return np.asarray(e.embed(TEXTS))


def assert_same(found, wanted):
    np.testing.assert_allclose(np.asarray(found), wanted, atol=1e-6, strict=True)


def test_texts_may_come_in_any_ordered_iterable_or_as_token_ids(e, vectors):
    assert (vectors.shape, vectors.dtype, e.width, e.labels) == ((3, 384), np.float32, 384, [])
    ids = [e.tokenizer.encode(text) for text in TEXTS]
    for texts in [tuple(TEXTS), iter(TEXTS), np.array(TEXTS), ids, [np.array(row) for row in ids]]:
        assert_same(e.embed(texts), vectors)
    assert e.embed([]).shape == (0, 384)


def test_each_option_reaches_the_model(e, vectors):
    assert_same(e.embed(["sleeps."], prompt="A cat "), vectors[:1])
    assert_same(e.embed(TEXTS, dimensions=8), vectors[:, :8] / np.linalg.norm(vectors[:, :8], axis=1, keepdims=True))
    assert_same(e.embed(["word " * 300], None, True), np.asarray(e.embed(["word " * 254])))
    with pytest.raises(ValueError, match="nowhere"):
        e.embed(TEXTS, "nowhere")


def test_forward_gives_the_states_that_are_pooled(e, vectors):
    ids = [e.tokenizer.encode(text) for text in TEXTS]
    states = [np.asarray(tensor) for tensor in e.forward(ids)]
    assert [rows.shape for rows in states] == [(len(row), 384) for row in ids]
    means = np.stack([rows.mean(0) for rows in states])
    assert_same(means / np.linalg.norm(means, axis=1, keepdims=True), vectors)


def test_a_cross_encoder_takes_pairs(reranker):
    e, query, documents = hs.Encoder(reranker), "Where do cats sleep?", ["Stocks fell.", "Cats sleep on beds."]
    scores = e.rerank(query, iter(documents))
    verdicts = e.classify([(query, documents[0]), [query, documents[1]]])
    assert scores[0] < 0 < scores[1]
    assert [verdict.logits[0] for verdict in verdicts] == pytest.approx(scores)
    assert verdicts[1] == hs.Classification(e.labels[0], verdicts[1].scores[0], verdicts[1].scores, verdicts[1].logits)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda e: e.embed("one text"), TypeError, r"texts has type str, but must be a list of texts"),
        (lambda e: e.embed(["a", None]), TypeError, r"texts\[1\] has type NoneType"),
        (lambda e: e.embed([("a", 1)]), TypeError, r"texts\[0\]\[1\] has type int"),
        (lambda e: e.embed([("a", "b", "c")]), ValueError, r"texts\[0\] has 3 texts, but a pair has 2"),
        (lambda e: e.embed(["a", "word " * 300]), ValueError, r"texts\[1\].*truncate"),
        (lambda e: e.embed(["a"], dimensions=-1), ValueError, "dimensions is -1"),
        (lambda e: e.submit([[10**6]]), ValueError, "1000000"),
        (lambda e: e.rerank("a", "b"), TypeError, "documents has type str"),
        (lambda e: e.forward([1, 2]), TypeError, r"token_ids\[0\] has type int"),
    ],
)
def test_a_wrong_argument_is_named(e, call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(e)
    assert isinstance(caught.value, hs.Error)


def test_threads_and_tasks_share_it(e, vectors):
    async def together():
        return await asyncio.gather(*(e.submit([text]) for text in TEXTS))

    assert_same(np.concatenate(asyncio.run(together())), vectors)
    with ThreadPoolExecutor(3) as pool:
        assert_same(np.concatenate(list(pool.map(lambda text: e.embed([text]), TEXTS))), vectors)


def test_ctrl_c_ends_a_call_and_leaves_it_usable(e, vectors):
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        e.embed(MANY)
    assert_same(e.embed(TEXTS), vectors)


def test_it_takes_settings_and_closing_aborts_its_work(minilm):
    with hs.Encoder(minilm, settings=hs.Settings(threads=2), threads=1) as e:
        assert (e.info["architecture"], e.info["threads"], weakref.ref(e)()) == ("bert", 1, e)
        assert repr(e).startswith("<hotshoe.Encoder bert ")
        work = e.submit([[101] * 200] * 500)
    for call in [work.result, lambda: e.embed(TEXTS)]:
        with pytest.raises(hs.AbortedError):
            call()
