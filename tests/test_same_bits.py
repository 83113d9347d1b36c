"""A sequence's logits keep their bits: on any threads, in any chunks, in prefill or decode, cached or not."""

from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from tiny_models import make_model, quantize, save_folder, save_gguf, token_ids

VOCABULARY = 203
LENGTH = 650
IDS = token_ids(LENGTH, VOCABULARY)
SIZES = {"vocab_size": VOCABULARY, "max_position_embeddings": 1024}
# Wide enough for blocks of 256.
WIDE = {**SIZES, "hidden_size": 256, "intermediate_size": 256}

MODELS = {
    "grouped": ("llama", WIDE),
    "ragged": ("qwen2", {**SIZES, "hidden_size": 72, "intermediate_size": 101, "num_attention_heads": 6}),
    "window": ("mistral", {**SIZES, "sliding_window": 75}),
    "mixed-windows": ("qwen3", {**SIZES, "use_sliding_window": True, "sliding_window": 300, "max_window_layers": 1}),
}
BLOCK_TYPES = ["Q4_1", "Q5_1", "Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
WEIGHTS = ["float16", "bfloat16", "int8", "q8_0", "q6_k", "q5_k", "q5_0", "q4_k", "q4_0"]
CASES = [
    *((name, {"kv_cache": kv_cache}) for name in MODELS for kv_cache in ["float16", "float32", "q8_0"]),
    *(("grouped", {"weights": weights}) for weights in WEIGHTS),
    *((name, {}) for name in BLOCK_TYPES),
    ("grouped", {"weights": "q4_0", "quantize_activations": False}),
    ("window", {"weights": "q8_0", "kv_cache": "float32"}),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join(map(str, [case[0], *case[1].values()])))
def load(request, tmp_path_factory):
    """Opens one of the cases, with further settings."""
    name, settings = request.param
    folder = tmp_path_factory.mktemp("model")
    if name in MODELS:
        architecture, config = MODELS[name]
        path = save_folder(make_model(architecture, **config), folder)
    else:
        model = make_model(**WIDE)
        path = save_gguf(model, folder / "model.gguf", quantize(model, Type[name]))
    return lambda **more: hs.Generator(path, **settings, **more)


def bits(generator, ids):
    logits = np.asarray(generator.logits(ids))
    assert np.isfinite(logits).all()
    return logits.view(np.uint32)


def sample(generator, prompt, count=8):
    """A seeded reply, with the log-probability of every token at every step."""
    return generator.generate(prompt, max_tokens=count, temperature=1.0, seed=0, logprobs=VOCABULARY)


def test_threads_and_chunks_do_not_change_the_logits(load):
    expected = bits(load(threads=1, prefill_chunk=LENGTH), IDS)
    for threads, chunk in [(2, 1), (1, 2), (2, 3), (3, 7), (5, 33), (2, 512)]:
        actual = bits(load(threads=threads, prefill_chunk=chunk), IDS)
        np.testing.assert_array_equal(actual, expected, f"{threads} threads, chunks of {chunk}")


def test_later_tokens_do_not_change_the_logits(load):
    generator = load()
    expected = bits(generator, IDS)
    for count in [1, 5, 32, 33, 257]:
        np.testing.assert_array_equal(bits(generator, IDS[:count]), expected[:count], f"{count} tokens")


def test_decode_matches_prefill(load):
    decoded = sample(load(threads=3), IDS[:600], 45)
    for count in [1, 8, 9, 44]:
        prefilled = sample(load(threads=2), IDS[:600] + decoded.token_ids[:count], 1)
        assert prefilled.logprobs[0].top == decoded.logprobs[count].top


def test_a_prefix_hit_matches_a_miss(load, request):
    """Sliding layers keep their state where two prompts have parted, if that saves a page."""
    expected, slides = sample(load(), IDS), "window" in request.node.name
    for shared in [LENGTH - 1, 608, 301, 1]:
        generator = load()
        # The rest of the shared page holds another sequence's keys and values.
        for shift in [1, 2] if slides else [1]:
            sample(generator, IDS[:shared] + [(token + shift) % VOCABULARY for token in IDS[shared:]], 40)
        reply = sample(generator, IDS)
        assert reply.usage.cached_tokens == (0 if slides and shared < 32 else shared)
        assert reply.logprobs == expected.logprobs


def test_neighbours_do_not_change_a_reply(load):
    prompts = [IDS[:20], IDS[:90], IDS[30:95]]
    expected = [sample(load(), prompt, 40).logprobs for prompt in prompts]
    generator = load()
    with ThreadPoolExecutor(len(prompts)) as pool:
        assert list(pool.map(lambda prompt: sample(generator, prompt, 40).logprobs, prompts)) == expected


def test_a_real_model_keeps_its_bits(smollm2):
    text = "".join(f"Line {number}: the quick brown fox jumps over {number**3} lazy dogs.\n" for number in range(40))
    prompt = hs.Tokenizer.load(smollm2).encode(text)[:620]
    assert len(prompt) == 620
    options = {"max_tokens": 6, "logprobs": 20}
    with hs.Generator(smollm2, weights="q4_0", threads=2) as generator:
        decoded = generator.generate(prompt, **options)
        cached = generator.generate(prompt, **options)
    with hs.Generator(smollm2, weights="q4_0", threads=3, prefill_chunk=77) as generator:
        prefilled = generator.generate(prompt + decoded.token_ids[:3], **options)
    assert (cached.usage.cached_tokens, cached.logprobs) == (619, decoded.logprobs)
    assert prefilled.logprobs[:3] == decoded.logprobs[3:]
