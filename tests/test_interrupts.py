"""Long calls release the GIL and answer Ctrl-C within a second, and the interpreter may exit in the midst of them."""

import contextlib
import copy
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time

import hotshoe as hs
import numpy as np
import pytest
import torch
import transformers
from speech_models import PLAIN, warble
from tiny_models import make_model, save_folder, token_ids

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and sparse files")

DELAY = 0.15
IDS = token_ids(12)
LONG = [1] * 500_000


@contextlib.contextmanager
def ended_by_ctrl_c():
    """The timer's thread needs the GIL, so the time counts from when the signal was due."""
    timer, due = threading.Timer(DELAY, os.kill, (os.getpid(), signal.SIGINT)), time.monotonic() + DELAY
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
    assert time.monotonic() - due < 1


@pytest.fixture(scope="module")
def model():
    return make_model(max_position_embeddings=1 << 20)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save_folder(model, tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def reply(model):
    return model.generate(torch.tensor([IDS]), max_new_tokens=5)[0, len(IDS) :].tolist()


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """Zeros that take no room on the disk. Nearly all are in the embedding, so a load must stop within one weight."""
    folder, header, end = tmp_path_factory.mktemp("huge"), {}, 0
    sizes = {"vocab_size": 1 << 22, "hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4}
    config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {key: weight.shape for key, weight in transformers.LlamaModel(config).named_parameters()}
    for key, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[f"model.{key}"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    return folder


@pytest.mark.parametrize("settings", [{}, {"cache_dir": ":nocache"}, {"mmap": False}], ids=str)
def test_ctrl_c_ends_a_load_and_the_next_one_works(huge, folder, reply, settings):
    with ended_by_ctrl_c():
        hs.Generator(huge, weights="q4_k", threads=1, **settings)
    assert hs.Generator(folder, kv_cache="float32", **settings).generate(IDS, max_tokens=5).token_ids == reply


PREFILLS = {
    "generate": lambda g: g.generate(LONG),
    "stream": lambda g: next(g.stream(LONG)),
    "batch": lambda g: g.generate_batch([IDS, LONG], max_tokens=1),
    "score": lambda g: g.score(LONG, [[2]]),
    "logits": lambda g: g.logits(LONG[:100_000]),
    "session": lambda g: g.session().prefill(LONG),
}


@pytest.mark.parametrize("name", PREFILLS)
def test_ctrl_c_ends_a_prefill_and_the_next_request_does_not_wait_for_it(folder, reply, name):
    with hs.Generator(folder, kv_cache="float32", max_sequences=1) as generator:
        with ended_by_ctrl_c():
            PREFILLS[name](generator)
        assert generator.submit(IDS, max_tokens=5).result(timeout=1).token_ids == reply


def pressed_in(method):
    """An object in whose `method` Ctrl-C lands, as it may in any Python code."""

    def press(*_):
        raise KeyboardInterrupt

    return type("Argument", (), {method: property(press) if method == "__class__" else press})()


CONVERSIONS = {
    "__class__": lambda g, value: g.generate(value),
    "__iter__": lambda g, value: g.generate(value),
    "__getattr__": lambda g, value: g.generate([value]),
    "__index__": lambda g, value: g.generate([1, value]),
    "__float__": lambda g, value: g.generate(IDS, temperature=value),
    "__fspath__": lambda _, value: hs.Generator(value),
}


@pytest.mark.parametrize("method", CONVERSIONS)
def test_ctrl_c_is_not_lost_while_an_argument_is_read(folder, method):
    with hs.Generator(folder) as generator, pytest.raises(KeyboardInterrupt):
        CONVERSIONS[method](generator, pressed_in(method))


def test_an_abort_does_not_wait_for_the_end_of_the_step(tmp_path):
    """The step has hundreds of layers, and takes many seconds. Each op in it is short."""
    model = make_model(num_hidden_layers=1, max_position_embeddings=1 << 13)
    model.model.layers.extend(copy.deepcopy(model.model.layers[0]) for _ in range(199))
    model.config.num_hidden_layers = 200
    with hs.Generator(save_folder(model, tmp_path), prefill_chunk=1 << 12, threads=1) as generator:
        work = generator.submit(LONG[: 1 << 12])
        assert not work.wait_optional(DELAY)
        work.abort()
        with pytest.raises(hs.AbortedError):
            work.result(timeout=1)
        assert len(generator.generate(IDS, max_tokens=1).token_ids) == 1


TRANSCRIPTIONS = {
    "transcribe": lambda w, audio: w.transcribe(audio),
    "resampled": lambda w, audio: w.transcribe(audio, sample_rate=2000),
    "stream": lambda w, audio: list(w.stream(audio)),
    "batch": lambda w, audio: w.transcribe_batch([audio[: len(audio) // 10]] * 10),
}


@pytest.mark.parametrize("name", TRANSCRIPTIONS)
def test_ctrl_c_ends_a_transcription_and_the_next_one_does_not_wait_for_it(random_whisper, name):
    short, options = warble(1), {"beam_size": 1, **PLAIN}
    long = np.tile(short, 600)
    with hs.Transcriber(random_whisper, max_sequences=5) as transcriber:
        expected = transcriber.transcribe(short, **options)
        with ended_by_ctrl_c():
            TRANSCRIPTIONS[name](transcriber, long)
        assert transcriber.submit(short, **options).result(timeout=1) == expected


def test_the_interpreter_exits_cleanly_with_transcriptions_in_flight(random_whisper):
    script = """if True:
        import asyncio, sys, threading, hotshoe, numpy
        w, audio = hotshoe.Transcriber(sys.argv[1]), numpy.sin(numpy.arange(16000 * 120, dtype="f4"))
        options = {"beam_size": 1, "temperature": 0, "no_speech_threshold": None}
        begun = threading.Event()
        async def read():
            async for _ in w.stream(audio, **options):
                begun.set()
        stream, unread, work = w.stream(audio, **options), w.stream(audio), w.submit(audio)
        next(stream)
        threading.Thread(target=w.transcribe, args=[audio], kwargs={"progress": id}, daemon=True).start()
        threading.Thread(target=list, args=[w.stream(audio, **options)], daemon=True).start()
        threading.Thread(target=asyncio.run, args=[read()], daemon=True).start()
        begun.wait()
        print(work.query_status())
    """
    done = subprocess.run([sys.executable, "-c", script, random_whisper], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "False\n", "")
