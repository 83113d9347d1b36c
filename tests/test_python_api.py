"""The Python package as such: arguments, values, errors, tensors, threads and signals."""

import ast
import dataclasses
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from types import MappingProxyType

import hotshoe as hs
import numpy as np
import pytest
import torch
from tiny_models import make_model, reference_logits, relative_error, save_folder, save_gguf, token_ids

IDS = token_ids(12)
MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def model():
    return make_model(max_position_embeddings=1 << 20)


@pytest.fixture(scope="module")
def folder(model, byte_tokenizer, tmp_path_factory):
    folder = save_folder(model, tmp_path_factory.mktemp("modèle"))
    byte_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def g(folder):
    with hs.Generator(folder, kv_cache="float32") as generator:
        yield generator


def test_the_package_needs_nothing_else():
    assert all("extra ==" in requirement for requirement in metadata.requires("hotshoe"))
    assert hs.__version__ == metadata.version("hotshoe")
    check = "import sys, hotshoe; assert not {'numpy', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_completion_matches_transformers(g, model, byte_tokenizer):
    expected = model.generate(torch.tensor([IDS]), max_new_tokens=6, do_sample=False)[0, len(IDS) :].tolist()
    c = g.generate(IDS, max_tokens=6, logprobs=2)
    assert (c.token_ids, c.text, c.finish_reason) == (expected, byte_tokenizer().decode(expected), "length")
    assert c.usage == hs.Usage(prompt_tokens=12, completion_tokens=6, cached_tokens=0)

    rows = torch.from_numpy(reference_logits(model, IDS + expected)).log_softmax(-1)[len(IDS) - 1 : -1]
    for entry, token, row in zip(c.logprobs, expected, rows, strict=True):
        assert (entry.token_id, entry.logprob) == (token, pytest.approx(row[token].item(), abs=1e-4))
        assert [id for id, _ in entry.top] == row.topk(2).indices.tolist()
    assert pickle.loads(pickle.dumps(c)) == c
    assert g.generate(IDS, max_tokens=1).logprobs is None
    assert g.generate(IDS, max_tokens=1, logprobs=False).logprobs is None
    assert g.generate(IDS, max_tokens=1, logprobs=True).logprobs[0].top == []


@pytest.mark.parametrize(
    "form", [tuple, iter, np.array, torch.tensor, lambda ids: np.array(ids[::-1], np.uint8)[::-1]], ids=range(5)
)
def test_token_ids_are_any_sequence_of_integers(g, form):
    assert g.generate(form(IDS), max_tokens=np.int64(3)).token_ids == g.generate(IDS, max_tokens=3).token_ids
    assert np.array_equal(g.logits(form(IDS)), g.logits(IDS))
    assert g.tokenizer.decode(form(IDS)) == g.tokenizer.decode(IDS)


def test_a_stream_adds_up_to_the_completion(g):
    for prompt in ["Once", IDS, MESSAGES]:
        options = {"max_tokens": 20, "temperature": 1, "seed": 3}
        whole = g.chat(prompt, **options) if prompt is MESSAGES else g.generate(prompt, **options)
        *chunks, last = g.stream(prompt, **options)
        assert "".join(chunk.text for chunk in [*chunks, last]) == last.completion.text == whole.text
        assert [id for chunk in [*chunks, last] for id in chunk.token_ids] == whole.token_ids
        assert all(chunk.completion is None for chunk in chunks)


def test_a_closed_stream_ends(g):
    with g.stream(IDS) as stream:
        next(stream)
    assert list(stream) == []


def test_chat_options_reach_the_template(g):
    class PydanticMessage:
        def model_dump(self):
            return {"role": "user", "content": "b", "tool_calls": None}

    messages = (MappingProxyType({"role": "system", "content": "a"}), PydanticMessage())
    assert g.tokenizer.render_chat(messages) == "<system>a<user>b<assistant>"
    template = "{{ messages | length }}{{ tools[0].name }}{{ mood }}{{ add_generation_prompt }}"
    keywords = {"chat_template": template, "tools": [{"name": "f"}], "template_args": {"mood": "é"}}
    assert g.tokenizer.render_chat(messages, add_generation_prompt=False, **keywords) == "2féFalse"
    reply = g.chat(messages, max_tokens=4, tool_choice="none", **keywords)
    assert reply.token_ids == g.generate("2féTrue", max_tokens=4).token_ids


def test_a_chat_has_only_the_start_token_of_its_template(byte_tokenizer, tmp_path):
    model, tokenizer = make_model(vocab_size=257), byte_tokenizer()
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    tokenizer.add_bos_token, tokenizer.chat_template = True, "{{ bos_token }}" + tokenizer.chat_template
    tokenizer.save_pretrained(save_folder(model, tmp_path))
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=6)[0, len(prompt) :].tolist()
    g = hs.Generator(tmp_path, kv_cache="float32")
    reply = g.chat(MESSAGES, max_tokens=6)
    assert (reply.usage.prompt_tokens, reply.token_ids) == (len(prompt), expected)
    assert g.generate("Hi", max_tokens=1).usage.prompt_tokens == len(tokenizer.encode("Hi")) == 3


def test_a_model_may_be_a_path_a_file_or_a_descriptor(model, tmp_path):
    path = save_gguf(model, tmp_path / "tiny.gguf")
    with open(path, "rb") as file:
        file.seek(5)
        generators = [hs.Generator(name, kv_cache="float32") for name in [path, str(path), file, file.fileno()]]
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) == 5
    for generator in generators:
        assert relative_error(generator.logits(IDS), reference_logits(model, IDS)) < 1e-4
    with pytest.raises(hs.InvalidArgumentError, match="not an open file"):
        hs.Generator(file)


def test_settings_are_values():
    settings = hs.Settings(weights="Q8_0", threads=np.int32(2))
    assert repr(settings) == "Settings(weights='q8_0', threads=2)"
    assert settings == hs.Settings(weights=hs.DType.q8_0, threads=2, kv_cache=None) != hs.Settings()
    assert len({settings, pickle.loads(pickle.dumps(settings)), dataclasses.replace(settings, mmap=False)}) == 2
    with pytest.raises(AttributeError):
        settings.threads = 1
    with pytest.raises(TypeError, match="thread"):
        hs.Settings(thread=1)
    with pytest.raises(hs.InvalidArgumentError, match='weights is "q9".*q8_0'):
        hs.Settings(weights="q9")
    with pytest.raises(hs.InvalidArgumentError, match="threads is 0"):
        dataclasses.replace(settings, threads=0)


def test_keywords_win_over_settings(folder):
    info = hs.Generator(folder, settings=hs.Settings(weights="q8_0", context=64, threads=2), threads=1).info
    assert info.items() >= {"architecture": "llama", "weights": "q8_0", "context": 64, "threads": 1}.items()
    stub = ast.parse(Path(hs.__file__).with_name("_hotshoe.pyi").read_text())
    (typed,) = (node for node in stub.body if getattr(node, "name", None) == "_Info")
    assert info.keys() == {field.target.id for field in typed.body}


def test_logits_reach_numpy_without_a_copy(g, model):
    tensor = g.logits(IDS)
    assert (tensor.dtype, tensor.shape, tensor.strides) == (hs.DType.float32, (12, 256), (1024, 4))
    assert (str(tensor.dtype), tensor.device, tensor.readonly) == ("float32", "cpu", False)
    array, alive = np.asarray(tensor), weakref.ref(tensor)
    assert np.shares_memory(array, np.asarray(tensor))
    assert repr(tensor).startswith(f"Tensor([[{array[0, 0]!s}, ")
    assert repr(tensor).endswith(f"{array[-1, -1]!s}]], device=cpu, dtype=float32, shape=(12, 256))")

    g.close()
    del tensor
    gc.collect()
    assert alive() is not None
    assert relative_error(array, reference_logits(model, IDS)) < 1e-4
    del array
    assert alive() is None


def test_python_and_rust_know_the_same_dtypes():
    assert list(hs.DType) == hs._hotshoe.DTYPES


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.generate("a", max_token=None), TypeError, 'unknown keyword "max_token".*max_tokens'),
        (lambda g: g.generate("a", max_tokens=-1), ValueError, "max_tokens is -1"),
        (lambda g: g.generate("a", max_tokens=1.5), TypeError, "max_tokens has type float, but must be an int"),
        (lambda g: g.generate("a", max_tokens=True), ValueError, "max_tokens has type bool"),
        (lambda g: g.generate("a", seed=2**64), ValueError, "seed is 18446744073709551616"),
        (lambda g: g.generate("a", temperature="hot"), TypeError, "temperature has type str"),
        (lambda g: g.generate("a", temperature=float("nan")), ValueError, "temperature is NaN"),
        (lambda g: g.generate("a", ignore_eos="no"), TypeError, "ignore_eos has type str"),
        (lambda g: g.generate("a", stop=["a", 1]), TypeError, r"stop\[1\] has type int"),
        (lambda g: g.generate("a", logit_bias={"1": 2}), TypeError, "a key of logit_bias has type str"),
        (lambda g: g.generate("\ud800"), ValueError, "prompt is not valid Unicode"),
        (lambda g: g.generate(b"bytes"), TypeError, "prompt has type bytes"),
        (lambda g: g.generate(None), TypeError, "prompt has type NoneType"),
        (lambda g: g.generate(["a", "b"]), TypeError, r"prompt\[0\] has type str"),
        (lambda g: g.generate([]), ValueError, "empty"),
        (lambda g: g.stream([1, -2]), ValueError, r"prompt\[1\] is -2"),
        (lambda g: g.stream([1, 256]), ValueError, "token id 256"),
        (lambda g: g.logits([2**32]), ValueError, r"token_ids\[0\] is 4294967296"),
        (lambda g: g.logits(np.zeros((2, 2), int)), TypeError, r"token_ids\[0\] has type ndarray"),
        (lambda g: g.logits({1, 2}), TypeError, "token_ids has type set"),
        (lambda g: g.chat("Hi"), ValueError, "messages is a string"),
        (lambda g: g.chat([{"role": "user", "content": b"Hi"}]), ValueError, "messages.*bytes"),
        (lambda g: g.tokenizer.encode(["a"]), TypeError, "text has type list"),
        (lambda g: hs.Generator(None), TypeError, "model has type NoneType"),
        (lambda g: hs.Generator("/no/such/folder"), FileNotFoundError, "/no/such/folder"),
        (lambda g: hs.Generator(__file__), ValueError, "test_python_api.py"),
        (lambda g: hs.Generator(".", wieghts="q8_0"), TypeError, 'unknown keyword "wieghts".*weights'),
        (lambda g: hs.Generator(".", settings={}), TypeError, "settings has type dict"),
        (lambda g: hs.Generator(".", backend="tpu"), ValueError, 'backend is "tpu"'),
    ],
)
def test_bad_arguments_are_named(g, call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(g)
    assert isinstance(caught.value, hs.Error)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))


def test_closing_aborts_what_runs_in_another_thread(g):
    stream = g.stream(IDS)
    next(stream)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(g.generate, IDS)
        next(stream)
        g.close()
        with pytest.raises(hs.AbortedError, match="closed"):
            running.result()
    for call in [lambda: next(stream), lambda: g.generate(IDS), lambda: g.logits(IDS)]:
        with pytest.raises(RuntimeError, match="closed"):
            call()
    g.close()


def test_threads_can_share_a_generator_and_a_stream(g):
    prompts = [token_ids(20, seed=seed) for seed in range(6)]
    expected = [g.generate(prompt, max_tokens=30).token_ids for prompt in prompts]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: g.generate(prompt, max_tokens=30).token_ids, prompts)) == expected
        shares = pool.map(list, [g.stream(prompts[0], max_tokens=30)] * 3)
        assert sorted(id for share in shares for chunk in share for id in chunk.token_ids) == sorted(expected[0])


# Each of these would run for hours, and the timer that ends it needs the GIL.
@pytest.mark.parametrize(
    "call",
    [lambda g: g.generate(IDS), lambda g: list(g.stream(IDS)), lambda g: g.generate([1] * 1_000_000)],
    ids=["decode", "stream", "prefill"],
)
def test_ctrl_c_ends_a_call_and_leaves_the_generator_usable(g, call):
    expected = g.generate(IDS, max_tokens=5).token_ids
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        call(g)
    assert g.generate(IDS, max_tokens=5).token_ids == expected


def test_a_signal_handler_may_raise_its_own_error_or_close_the_generator(g):
    def run_with(handler):
        previous = signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            g.generate(IDS)
        finally:
            signal.signal(signal.SIGALRM, previous)

    with pytest.raises(ZeroDivisionError):
        run_with(lambda *_: 1 / 0)
    with pytest.raises(hs.AbortedError, match="closed"):
        run_with(lambda *_: g.close())


def test_the_interpreter_exits_cleanly_with_work_in_flight(folder):
    script = f"""
import threading, time, numpy, hotshoe
g = hotshoe.Generator({str(folder)!r})
view, stream = numpy.asarray(g.logits([1])), g.stream([1])
next(stream)
threading.Thread(target=g.generate, args=([2],), daemon=True).start()
threading.Thread(target=list, args=(g.stream([3]),), daemon=True).start()
time.sleep(0.1)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
