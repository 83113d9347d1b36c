"""`hotshoe.ray` and the Ray Serve example, on a local cluster."""

import json
import runpy
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hotshoe as hs
import numpy as np
import psutil
import pytest
from tiny_models import make_model, save_folder

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:ray.*")

OPTIONS = {"max_tokens": 40, "temperature": 0.8, "seed": 3, "logprobs": 0}


@pytest.fixture(scope="module")
def ray(tmp_path_factory, emptied_weight_cache):
    """A cluster that stays on loopback. Without a cluster file in its home, Ray would probe cloud metadata services."""
    # The same for every cluster of this process, since Ray writes its token there only once.
    (home := tmp_path_factory.getbasetemp() / "ray home").mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray

        assert ray.util.get_node_ip_address() == "127.0.0.1", "ray was imported before its variables were set"
        ray.init("local", num_cpus=3, num_gpus=0, object_store_memory=200 << 20, include_dashboard=False)
        yield ray
        ray.shutdown()


@pytest.fixture(scope="module")
def folder(byte_tokenizer, tmp_path_factory):
    folder = save_folder(make_model(), tmp_path_factory.mktemp("model"))
    byte_tokenizer().save_pretrained(folder)
    return folder


def mappers(weight_cache):
    """The cluster's processes that have mapped a cache entry, with the entry's inode and name."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        try:
            lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
        except (FileNotFoundError, ProcessLookupError):
            continue
        if entries := {tuple(line.split()[4:]) for line in lines if str(weight_cache) in line}:
            (found[process],) = entries
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_two_workers_share_the_weights_and_lose_nothing_when_one_is_killed(ray, folder, weight_cache):
    import hotshoe.ray

    prompts = [f"Prompt {number} é" * (1 + number % 3) for number in range(1500)]
    rows = ray.data.from_items([{"id": id, "prompt": text} for id, text in enumerate(prompts)], override_num_blocks=75)
    settings = hs.Settings(weights="q8_0")
    replies, killed = {}, None
    for row in hotshoe.ray.generate(rows, folder, workers=2, batch_size=20, settings=settings, **OPTIONS).iter_rows():
        assert replies.setdefault(row["id"], row) is row
        if not killed and len(replies) % 20 == 1 and len(workers := mappers(weight_cache)) == 2:
            assert len(set(workers.values())) == 1
            assert len(replies) < len(prompts) / 2
            (killed := next(iter(workers))).kill()
    assert killed

    alone = hs.Generator(folder, settings=settings).generate_batch(prompts, **OPTIONS)
    assert sorted(replies) == list(range(len(prompts)))
    for id, wanted in enumerate(alone):
        row = replies[id]
        assert (row["prompt"], row["text"], row["token_ids"]) == (prompts[id], wanted.text, wanted.token_ids)
        assert row["logprobs"] == [entry.logprob for entry in wanted.logprobs]
        assert (row["finish_reason"], row["prompt_tokens"]) == ("length", wanted.usage.prompt_tokens)


def test_conversations_get_columns_that_replace_none(ray, folder, monkeypatch):
    import hotshoe.ray

    monkeypatch.chdir(folder.parent)
    conversations = [[{"role": "user", "content": text}] for text in ["One", "Two"]]
    rows = ray.data.from_items([{"text": messages} for messages in conversations])
    found = hotshoe.ray.generate(rows, folder.name, column="text", prefix="reply_", max_tokens=5).take_all()
    generator = hs.Generator(folder)
    assert len(found) == 2
    for row in found:
        assert row["reply_token_ids"] == generator.chat(row["text"], max_tokens=5).token_ids
        assert (row["reply_reasoning"], row["reply_tool_calls"], row["reply_logprobs"]) == (None, [], None)
    with pytest.raises(Exception, match=r"has the columns \['text'\] already"):
        hotshoe.ray.generate(rows, folder, column="text").take_all()
    with pytest.raises(ValueError, match="n is 2"):
        hotshoe.ray.generate(rows, folder, n=2)


def test_texts_get_embeddings(ray, minilm):
    import hotshoe.ray

    texts = [f"Text {number} " * (1 + number % 5) for number in range(20)]
    rows = ray.data.from_items([{"text": text} for text in texts], override_num_blocks=2)
    found = hotshoe.ray.embed(rows, minilm, batch_size=8, prompt="query: ", dimensions=32).take_all()
    wanted = np.asarray(hs.Encoder(minilm).embed(texts, prompt="query: ", dimensions=32))
    assert len(found) == len(texts)
    for row in found:
        np.testing.assert_allclose(row["embedding"], wanted[texts.index(row["text"])], atol=1e-6)


def test_audios_get_transcripts(ray, random_whisper, tones):
    import hotshoe.ray

    rows = ray.data.from_items([{"audio": tones.read_bytes()}])
    (row,) = hotshoe.ray.transcribe(rows, random_whisper, beam_size=1, word_timestamps=True).take_all()
    wanted = hs.Transcriber(random_whisper).transcribe(tones, beam_size=1, word_timestamps=True)
    assert (row["text"], row["language"], row["duration"]) == (wanted.text, wanted.language, wanted.duration)
    assert wanted.segments
    for found, segment in zip(row["segments"], wanted.segments, strict=True):
        words = [vars(word) for word in segment.words]
        assert found == {"start": segment.start, "end": segment.end, "text": segment.text, "words": words}


def test_the_serve_example_answers_from_two_replicas(ray, folder, weight_cache):
    from ray import serve

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "ray_serve.py"))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(messages):
        body = json.dumps({"messages": messages, "max_tokens": 9}).encode()
        return json.load(opener.open(f"http://127.0.0.1:{port}/", body, timeout=60))["text"]

    try:
        serve.run(example["build"]({"model": str(folder)}))
        assert sum("Replica" in " ".join(process.cmdline()) for process in mappers(weight_cache)) == 2
        conversations = [[{"role": "user", "content": f"Say {number}"}] for number in range(12)]
        wanted = hs.Generator(folder).generate_batch(conversations, max_tokens=9)
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(ask, conversations)) == [reply.text for reply in wanted]
        with pytest.raises(urllib.error.HTTPError, match="400"):
            ask([{"content": "no role"}])
    finally:
        serve.shutdown()


def test_without_ray_the_error_names_the_extra():
    source = "import sys; sys.modules['ray'] = None; import hotshoe; print('fine'); import hotshoe.ray"
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert result.stdout == "fine\n"
    assert 'pip install "hotshoe[ray]"' in result.stderr
