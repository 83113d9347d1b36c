"""The routes for embeddings, reranking and audio, as OpenAI's own client sees them."""

import base64
import io
import json
import select
import socket
import wave

import hotshoe as hs
import numpy as np
import openai
import pytest
from serving import read_response, serving, wait_for

# The client marks text completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

TEXTS = ["Stocks fell.", "Cats sleep on beds.", "A cat naps in the sun, é."]
QUICK = {"model": "whisper", "language": "en", "extra_body": {"beam_size": 1}}
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}


@pytest.fixture(scope="module")
def server(hotshoe_command, minilm, reranker, whisper, random_whisper, flan_t5):
    models = {"embedder": minilm, "reranker": reranker, "whisper": random_whisper, "slow": whisper, "t5": flan_t5}
    flags = [f"--alias={name}={folder}" for name, folder in models.items()]
    limits = ["--max-body-bytes=1000000", "--max-audio-bytes=9000000", "--max-sequences=5", "--max-queued=1"]
    with serving(hotshoe_command, *models.values(), *flags, *limits, "--context=500") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return server.client


@pytest.fixture(scope="module")
def transcriber(random_whisper):
    return hs.Transcriber(random_whisper)


def form(*parts):
    """A body for `FORM`, from names and values."""
    head = b'--cut\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    encoded = [(name.encode(), value if isinstance(value, bytes) else str(value).encode()) for name, value in parts]
    return b"".join(head % part for part in encoded) + b"--cut--\r\n"


def refusal(server, path, body, **headers):
    status, text = server.fetch(path, body, **headers)
    assert status == 400, text
    return json.loads(text)["error"]


def test_embeddings_come_as_floats_or_base64_from_texts_or_token_ids(server, client, minilm):
    encoder = hs.Encoder(minilm)
    wanted, ids = np.asarray(encoder.embed(TEXTS)), [encoder.tokenizer.encode(text) for text in TEXTS]
    for given, count in [(TEXTS, 3), (ids, 3), (TEXTS[0], 1), (ids[0], 1)]:
        reply = client.embeddings.create(model="embedder", input=given, encoding_format="float", user="u")
        np.testing.assert_allclose([entry.embedding for entry in reply.data], wanted[:count], atol=1e-6)
        assert [entry.index for entry in reply.data] == list(range(count))
        assert (reply.model, reply.usage.total_tokens) == ("embedder", sum(map(len, ids[:count])))
    assert server.metric("tokens_total", model=str(minilm), kind="prompt") == 2 * sum(map(len, [*ids, ids[0]]))

    # By default the client asks for base64, which its own strict types do not allow for.
    lenient = client.copy(_extra_kwargs={"_strict_response_validation": False})
    raw = lenient.embeddings.with_raw_response.create(model="embedder", input=TEXTS, dimensions=7)
    short = np.asarray(encoder.embed(TEXTS, dimensions=7))
    np.testing.assert_allclose([entry.embedding for entry in raw.parse().data], short, atol=1e-6)
    assert len(base64.b64decode(json.loads(raw.text)["data"][0]["embedding"])) == 7 * 4


def test_a_long_text_is_refused_unless_it_may_be_truncated(server):
    body = {"model": "embedder", "input": ["a", "word " * 300]}
    assert refusal(server, "/v1/embeddings", body)["code"] == "context_length_exceeded"
    assert json.loads(server.fetch("/v1/embeddings", body | {"truncate": True})[1])["usage"]["prompt_tokens"] == 3 + 256


def test_rerank_puts_the_best_first(server, reranker):
    query = "Where do cats sleep?"
    scores = hs.Encoder(reranker).rerank(query, TEXTS)

    def results(**fields):
        return json.loads(server.fetch("/v1/rerank", {"model": "reranker", "query": query} | fields)[1])["results"]

    wanted = [{"index": index, "relevance_score": pytest.approx(scores[index], abs=1e-5)} for index in [1, 2, 0]]
    assert results(documents=TEXTS) == results(documents=TEXTS, top_n=9) == wanted
    best = results(documents=[{"text": text} for text in TEXTS], top_n=1, return_documents=True)
    assert best == [wanted[0] | {"document": {"text": TEXTS[1]}}]


@pytest.mark.parametrize(
    ("path", "fields", "words"),
    [
        ("embeddings", {"input": []}, "input must be"),
        ("embeddings", {"input": ["a", 1]}, "input must be"),
        ("embeddings", {"input": ["a"] * 2049}, "the limit is 2048"),
        ("embeddings", {"input": [10**6]}, "1000000"),
        ("embeddings", {"input": "a", "dimensions": 385}, "385"),
        ("embeddings", {"input": "a", "encoding_format": "int8"}, "one of: float, base64"),
        ("embeddings", {"input": "a", "stream": True}, "stream is not supported"),
        ("embeddings", {"input": "a", "model": "t5"}, '"t5" is a text generator'),
        ("completions", {"prompt": "a"}, "is an encoder, for /v1/embeddings"),
        ("rerank", {"query": "a", "documents": ["b"], "model": "whisper"}, "is a speech model"),
        ("rerank", {"query": "a", "documents": [{"title": "b"}]}, "documents must be"),
        ("rerank", {"query": "a", "documents": ["b"], "top_n": 0}, "top_n is 0"),
        ("rerank", {"query": "a" * 9000, "documents": ["b"] * 2000}, "query has 9000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_field_or_kind_of_model_is_named(server, path, fields, words):
    assert words in refusal(server, f"/v1/{path}", {"model": "embedder"} | fields)["message"]


def test_the_context_is_only_the_generators(client):
    contexts = {model.id: model.max_model_len for model in client.models.list()}
    assert [contexts[name] for name in ["embedder", "reranker", "slow", "t5"]] == [256, 512, 448, 500]


def test_an_encoder_decoder_completes_text(client, flan_t5):
    prompt, options = "Translate to German: The house is small.", {"target_prefix": "Dieses", "beam_size": 2}
    reply = client.completions.create(model="t5", prompt=prompt, max_tokens=8, extra_body=options)
    assert reply.choices[0].text == hs.Generator(flan_t5).generate(prompt, max_tokens=8, **options).text


def test_a_transcription_comes_in_each_format(server, client, transcriber, tones):
    wanted = transcriber.transcribe(tones, language="en", beam_size=1)
    reply = client.audio.transcriptions.create(file=tones, temperature=0, **QUICK)
    assert (reply.text, reply.usage.seconds) == (wanted.text, np.ceil(wanted.duration))
    for name, text in {"text": wanted.text + "\n", "srt": wanted.to_srt(), "vtt": wanted.to_vtt()}.items():
        assert client.audio.transcriptions.create(file=tones, response_format=name, **QUICK) == text
    assert server.metric("audio_seconds_total") == pytest.approx(4 * wanted.duration)


def test_verbose_json_has_segments_and_words(client, transcriber, tones):
    wanted = transcriber.transcribe(tones, language="en", beam_size=1, prompt="1984", word_timestamps=True)
    reply = client.audio.transcriptions.create(
        file=tones, prompt="1984", response_format="verbose_json", timestamp_granularities=["word", "segment"], **QUICK
    )
    assert (reply.text, reply.language, reply.duration) == (wanted.text, "english", wanted.duration)
    for index, (found, segment) in enumerate(zip(reply.segments, wanted.segments, strict=True)):
        same = {name: value for name, value in vars(segment).items() if name not in ["words", "token_ids"]}
        assert found.model_dump() == same | {"id": index, "tokens": segment.token_ids}
    words = [(word.text.strip(), word.start, word.end) for segment in wanted.segments for word in segment.words]
    assert [(word.word.strip(), word.start, word.end) for word in reply.words] == words != []


def test_the_translation_route_translates(client, transcriber, tones):
    wanted = transcriber.transcribe(tones, task="translate", language="de", beam_size=1)
    more = {"language": "de", "beam_size": 1}
    reply = client.audio.translations.create(
        model="whisper", file=tones, response_format="verbose_json", extra_body=more
    )
    assert (reply.task, reply.text, reply.language) == ("translate", wanted.text, "english")
    assert reply.segments[0].avg_logprob == wanted.segments[0].avg_logprob


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([("response_format", "diarized_json")], "must be one of: json, text"),
        ([("timestamp_granularities[]", "word")], "only the response_format verbose_json"),
        ([("timestamp_granularities[]", "letter")], "word, segment or both"),
        ([("temperature", "warm")], "temperature must be a number"),
        ([("stream", "True")], "stream is supported only as false"),
        ([("language", "Klingon")], "Klingon"),
        ([("include[]", "logprobs")], "include is not supported"),
        ([("prompt", b"\xff")], "UTF-8"),
        ([("file", "again")], "file is given twice"),
        ([("x[]", 1)] * 100, "over 64 parts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_part_of_a_form_is_named(server, tones, parts, words):
    body = form(("model", "whisper"), ("file", tones.read_bytes()), *parts)
    assert words in refusal(server, "/v1/audio/transcriptions", body, **FORM)["message"]


def test_a_form_must_be_whole_and_has_a_limit_of_its_own(server, client, tones):
    path = "/v1/audio/transcriptions"
    assert "multipart/form-data" in refusal(server, path, {"model": "whisper"})["message"]
    assert "file is missing" in refusal(server, path, form(("model", "whisper")), **FORM)["message"]
    assert "not a valid form" in refusal(server, path, form(("file", "x"))[:-9], **FORM)["message"]
    with pytest.raises(openai.BadRequestError, match="this route needs a speech model"):
        client.audio.transcriptions.create(model="embedder", file=tones)
    for size, status in [(2_000_000, 400), (9_000_000, 413)]:
        assert server.fetch(path, form(("model", "whisper"), ("file", bytes(size))), **FORM)[0] == status


def test_an_upload_opens_no_path_fetches_no_url_and_is_not_logged(server, client, tones):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        for place in [str(tones), f"http://127.0.0.1:{bait.getsockname()[1]}/x.wav"]:
            for content in [place.encode(), b""]:
                with pytest.raises(openai.BadRequestError, match="file"):
                    client.audio.transcriptions.create(model="whisper", file=(place, content), prompt="secret")
        assert select.select([bait], [], [], 0)[0] == []
    assert "/v1/audio/transcriptions 400" in server.log
    assert not any(word in server.log for word in ["secret", tones.name, "x.wav"])


@pytest.mark.parametrize("route", ["embeddings", "audio/transcriptions"])
def test_a_full_queue_is_a_429_and_leaving_makes_room(server, route):
    if route == "embeddings":
        kind, body = "application/json", json.dumps({"model": "embedder", "input": [[1] * 150] * 2000}).encode()
    else:
        with wave.open(silence := io.BytesIO(), "wb") as file:
            file.setparams((1, 1, 8000, 0, "NONE", ""))
            file.writeframes(b"\x80" * 8_000_000)
        kind, body = FORM["Content-Type"], form(("model", "slow"), ("file", silence.getvalue()))
    head = f"POST /v1/{route} HTTP/1.1\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    connections = [server.connect(head + body) for _ in range(7)]
    answered, *_ = wait_for(lambda: select.select(connections, [], [], 0)[0])
    assert read_response(answered)[0] == 429
    for connection in connections:
        connection.close()
    wait_for(lambda: server.metric("requests") == 0)
    with server.connect(head + body) as admitted:
        wait_for(lambda: server.metric("requests"))
        assert select.select([admitted], [], [], 0)[0] == []
    wait_for(lambda: server.metric("requests") == 0)
