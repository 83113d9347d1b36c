"""Requests that share a generator run together, and each gets the bits that it would get alone."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import pytest
import torch
from tiny_models import make_model, save_folder, token_ids

CONTEXT = 160
SHARED = token_ids(45, seed=99)
PROMPTS = [SHARED[: 9 * seed] + token_ids(3 + 7 * seed, seed=seed) * 2 for seed in range(6)]
OPTIONS = {
    "greedy": {"max_tokens": 40, "logprobs": 2, "ignore_eos": True},
    "seeded": {"max_tokens": 40, "logprobs": 0, "ignore_eos": True, "temperature": 0.7, "top_p": 0.9, "seed": 3},
}
ENDLESS = {"max_tokens": 8000, "ignore_eos": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_folder(make_model(max_position_embeddings=8192), tmp_path_factory.mktemp("model"))


def bits(completions):
    return [(completion.token_ids, completion.logprobs) for completion in completions]


def wait_until_idle(generator):
    deadline = time.monotonic() + 60
    while (stats := generator.stats).running + stats.waiting:
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return stats


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("settings", [{}, {"weights": "int8", "kv_cache": "q8_0"}, {"weights": "q4_0"}], ids=str)
def test_the_same_bits_however_a_request_is_run(folder, settings, options):
    def load(**more):
        return hs.Generator(folder, context=CONTEXT, **settings, **more)

    alone = bits(load(threads=1).generate(prompt, **options) for prompt in PROMPTS)

    batched = load(prefill_chunk=24)
    assert bits(batched.generate_batch(PROMPTS, **options)) == alone
    assert batched.stats.steps < 40 * len(PROMPTS) / 2

    again = batched.generate_batch(PROMPTS, **options)
    assert bits(again) == alone
    assert [reply.usage.cached_tokens for reply in again] == [len(prompt) - 1 for prompt in PROMPTS]

    threaded = load(max_sequences=3)
    with ThreadPoolExecutor(6) as threads:
        assert bits(threads.map(lambda prompt: threaded.generate(prompt, **options), PROMPTS)) == alone

    guessing = load(speculation="lookup")
    assert bits(guessing.generate_batch(PROMPTS, **options)) == alone
    drafting = load(speculation=folder)
    assert bits(drafting.generate_batch(PROMPTS, **options)) == alone

    cramped = load(memory_limit=smallest_memory_limit(folder, settings))
    assert bits(cramped.generate_batch(PROMPTS * 2, **options)) == alone * 2
    assert cramped.stats.preemptions > 0
    assert (cramped.stats.total_pages, cramped.stats.used_pages) == (CONTEXT // 32, 0)


def smallest_memory_limit(folder, settings):
    low, high = 0, 1 << 30
    while high - low > 1:
        middle = (low + high) // 2
        try:
            hs.Settings(context=CONTEXT, memory_limit=middle, **settings).resolve(folder)
            high = middle
        except MemoryError:
            low = middle
    return high


@pytest.mark.parametrize("sampler", ["cpu", "gpu"])
def test_a_gpu_batches_and_forks_too(folder, gpu, sampler):
    exact = {"context": CONTEXT, "kv_cache": "float32", "activations": "float32"}
    on_cpu = hs.Generator(folder, **exact)
    on_gpu = hs.Generator(folder, backend="gpu", sampler_backend=sampler, max_sequences=4, **exact)
    for options in [{}, {"temperature": 0.7, "seed": 3, "n": 2}, {"beam_size": 3}]:
        found, wanted = (g.generate_batch(PROMPTS[1:], max_tokens=6, **options) for g in [on_gpu, on_cpu])
        assert [bits(reply.candidates) for reply in found] == [bits(reply.candidates) for reply in wanted]


def test_each_of_n_replies_is_that_of_the_next_seed(folder):
    generator, options = hs.Generator(folder), {"temperature": 1.0, "max_tokens": 12, "logprobs": 1}
    chunks = list(generator.stream(PROMPTS[5], n=3, seed=7, **options))
    reply = chunks[-1].completion
    assert generator.stats.step_tokens == len(PROMPTS[5]) + 2 + reply.usage.completion_tokens - 3
    assert bits(reply.candidates) == bits(generator.generate(PROMPTS[5], seed=seed, **options) for seed in [7, 8, 9])
    assert reply.token_ids == reply.candidates[0].token_ids != reply.candidates[1].token_ids
    for index, candidate in enumerate(reply.candidates):
        own = [chunk for chunk in chunks if chunk.index == index]
        assert [entry for chunk in own for entry in chunk.logprobs] == candidate.logprobs
        assert [chunk.finish_reason for chunk in own] == [None] * (len(own) - 1) + [candidate.finish_reason]


def test_a_batch_is_checked_before_any_of_it_runs(folder):
    generator = hs.Generator(folder)
    with pytest.raises(ValueError, match=r"prompts\[2\]: the prompt is empty"):
        generator.generate_batch([[1], [2], []])
    with pytest.raises(TypeError, match="prompts has type str"):
        generator.generate_batch("abc")
    assert generator.generate_batch([]) == []
    assert generator.stats.steps == 0


def test_a_batch_may_be_longer_than_the_queue(folder):
    generator, prompts = hs.Generator(folder, max_sequences=2, max_queued=0), [[token] for token in range(30)]
    wanted = [generator.generate(prompt, max_tokens=3).token_ids for prompt in prompts]
    assert [reply.token_ids for reply in generator.generate_batch(prompts, max_tokens=3)] == wanted
    invocations = [generator.submit(prompt, max_tokens=3) for prompt in prompts]
    assert [invocation.result().token_ids for invocation in invocations] == wanted


@pytest.mark.parametrize("kv_cache", ["float16", "float32", "q8_0"])
def test_a_request_that_meets_a_nan_harms_none_that_shares_its_step_or_its_prefix(tmp_path, kv_cache):
    model, spoilt = make_model(tie_word_embeddings=False), 7
    with torch.no_grad():
        model.model.embed_tokens.weight[spoilt] = float("nan")
    folder, options = save_folder(model, tmp_path), {"max_tokens": 9, "logprobs": 0, "logit_bias": {spoilt: -1e9}}
    prompts = [[1, 2], [3] * 20, [4] * 35]
    wanted = bits(hs.Generator(folder, kv_cache=kv_cache).generate_batch(prompts, **options))

    generator = hs.Generator(folder, kv_cache=kv_cache, context=64, max_sequences=2)
    for _ in range(2):
        bad = [generator.submit([*prompt, *[spoilt] * 25], **options) for prompt in prompts]
        assert bits(generator.generate_batch(prompts, **options)) == wanted
        for invocation in bad:
            with pytest.raises(ValueError, match="NaN"):
                invocation.result()


def test_a_submitted_request_can_be_waited_for_and_aborted(folder):
    generator = hs.Generator(folder)
    endless, short = generator.submit([1], n=50, **ENDLESS), generator.submit([2], max_tokens=5)
    assert short.result() == short.result()
    assert not endless.query_status()
    with pytest.raises(TimeoutError):
        endless.wait(0.01)
    endless.abort()
    with pytest.raises(hs.AbortedError):
        endless.result()
    assert generator.stats.used_pages == 0


def test_tasks_stream_and_await_together_and_leaving_cancels(folder):
    generator, options = hs.Generator(folder), OPTIONS["greedy"]
    wanted = [generator.generate(prompt, **options).token_ids for prompt in PROMPTS]

    async def stream(prompt):
        return [token async for chunk in generator.stream(prompt, **options) for token in chunk.token_ids]

    async def leave():
        async for _ in generator.stream([1], n=50, **ENDLESS):
            break

    async def read_all(stream):
        async for _ in stream:
            pass

    async def main():
        assert await asyncio.gather(*map(stream, PROMPTS), leave()) == [*wanted, None]
        replies = await asyncio.gather(*(generator.submit(prompt, **options) for prompt in PROMPTS))
        assert [reply.token_ids for reply in replies] == wanted
        kept = generator.stream([2], n=50, **ENDLESS)
        for work in [read_all(kept), generator.submit([3], n=50, **ENDLESS)]:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(work, 0.05)
        return kept

    kept = asyncio.run(main())
    stats = wait_until_idle(generator)
    assert (stats.used_pages, list(kept)) == (0, [])
    assert stats.steps < 4000
