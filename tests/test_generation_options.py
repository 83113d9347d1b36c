"""Each option of a request against `transformers`' `generate`, on a tiny model."""

import collections

import hotshoe as hs
import numpy as np
import pytest
import torch
from gguf import TokenType
from tiny_models import edit_json, make_model, reference_logits, save_folder, save_gguf, token_ids

PROMPT = token_ids(30)
COUNT = 40
CONTEXT = 256


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(scope="module")
def generator(model, tmp_path_factory):
    return load(save_folder(model, tmp_path_factory.mktemp("tiny")))


def load(folder):
    return hs.Generator(folder, kv_cache="float32")


def reference(model, prompt=PROMPT, **options):
    options = {"max_new_tokens": COUNT, "pad_token_id": 1000, **options}
    inputs = torch.tensor([prompt])
    return model.generate(inputs, attention_mask=torch.ones_like(inputs), **options)[0, len(prompt) :].tolist()


def fractions(seed):
    """What a seed stands for: xoshiro256++, seeded by SplitMix64, the top 53 bits of each number as a fraction."""
    mask = 2**64 - 1

    def split_mix(index):
        z = (seed + index * 0x9E3779B97F4A7C15) & mask
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & mask
        z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
        return z ^ z >> 31

    def rotate(value, bits):
        return (value << bits | value >> 64 - bits) & mask

    a, b, c, d = map(split_mix, range(1, 5))
    while True:
        yield ((rotate(a + d & mask, 23) + a & mask) >> 11) / 2**53
        a, b, c, d = a ^ d ^ b, b ^ c ^ a, c ^ a ^ b << 17 & mask, rotate(d ^ b, 45)


@pytest.fixture
def seed_transformers(monkeypatch):
    """Makes `transformers` draw from its own distributions as a Hotshoe seed does: by their running sum."""

    def install(seed):
        stream = fractions(seed)

        def draw(probabilities, num_samples):
            running = probabilities.double().cumsum(-1)
            return torch.searchsorted(running, next(stream) * running[:, -1:], right=True)

        monkeypatch.setattr(torch, "multinomial", draw)

    return install


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.0},
        {"temperature": 0.4},
        {"temperature": 1.5, "top_k": 7},
        {"temperature": 1.0, "top_k": 1000},
        {"temperature": 0.8, "top_p": 0.6},
        {"temperature": 1.0, "top_p": 0.0},
        {"temperature": 1.2, "min_p": 0.1},
        {"temperature": 2.0, "top_p": 0.9, "min_p": 0.3},
        {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "min_p": 0.05, "repetition_penalty": 1.3},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", [0, 2**64 - 1])
def test_sampling_matches_transformers(model, generator, seed_transformers, options, seed):
    seed_transformers(seed)
    expected = reference(model, do_sample=True, **{"top_k": 0, **options})
    assert generator.generate(PROMPT, max_tokens=COUNT, seed=seed, **options).token_ids == expected


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.5},
        {"repetition_penalty": 0.5},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2, "repetition_penalty": 0.2},
        {"no_repeat_ngram_size": 3, "repetition_penalty": 0.2},
    ],
    ids=str,
)
def test_penalties_match_transformers(model, generator, options):
    expected = reference(model, **options)
    assert expected != reference(model, **dict(list(options.items())[1:]))
    assert generator.generate(PROMPT, max_tokens=COUNT, **options).token_ids == expected


def test_a_bias_applies_before_the_repetition_penalty(model, generator):
    bias = {reference(model)[0]: -float("inf"), 17: 6.0, PROMPT[3]: 5.0}
    expected = reference(
        model, sequence_bias={(token,): value for token, value in bias.items()}, repetition_penalty=2.0
    )
    assert generator.generate(PROMPT, max_tokens=COUNT, logit_bias=bias, repetition_penalty=2.0).token_ids == expected


@pytest.mark.parametrize(("presence", "frequency"), [(1.5, 0.0), (0.0, 0.7), (-2.0, 0.4)])
def test_presence_and_frequency_count_only_the_reply(model, generator, presence, frequency):
    def penalize(ids, scores):
        for token, count in collections.Counter(ids[0, len(PROMPT) :].tolist()).items():
            scores[0, token] -= presence + count * frequency
        return scores

    expected = reference(model, logits_processor=[penalize], max_new_tokens=80)
    assert expected != reference(model, max_new_tokens=80)
    reply = generator.generate(PROMPT, max_tokens=80, presence_penalty=presence, frequency_penalty=frequency)
    assert reply.token_ids == expected


def test_logprobs_are_those_of_the_model_whatever_the_options(model, generator):
    options = {"temperature": 2.0, "top_k": 50, "repetition_penalty": 2.0, "logit_bias": {3: 4.0}, "seed": 1}
    reply = generator.generate(PROMPT, max_tokens=COUNT, logprobs=3, **options)
    expected = torch.tensor(reference_logits(model, PROMPT + reply.token_ids[:-1])[-COUNT:]).log_softmax(-1)
    assert [entry.token_id for entry in reply.logprobs] == reply.token_ids
    assert [[token for token, _ in entry.top] for entry in reply.logprobs] == expected.topk(3).indices.tolist()
    actual = [entry.logprob for entry in reply.logprobs]
    np.testing.assert_allclose(actual, expected[range(COUNT), reply.token_ids], atol=1e-4)


def test_any_end_token_of_either_file_ends_the_reply(model, tmp_path):
    endless = reference(model)
    early, late = endless[4], endless[12]
    folder = save_folder(model, tmp_path)
    for in_config, in_generation_config in [(late, [late, early]), ([early], late)]:
        edit_json(folder / "config.json", eos_token_id=in_config)
        edit_json(folder / "generation_config.json", eos_token_id=in_generation_config)
        generator = load(folder)
        reply = generator.generate(PROMPT)
        assert (reply.token_ids, reply.finish_reason) == (reference(model, eos_token_id=[early, late]), "stop")

    assert generator.generate(PROMPT, max_tokens=COUNT, ignore_eos=True).token_ids == endless
    for least in [4, 5, 20]:
        expected = reference(model, eos_token_id=[early, late], min_new_tokens=least)
        assert generator.generate(PROMPT, max_tokens=COUNT, min_tokens=least).token_ids == expected


def test_defaults_come_from_the_generation_config(model, tmp_path, seed_transformers):
    config = {"do_sample": True, "temperature": 1.4, "top_p": 0.9, "repetition_penalty": 1.2, "max_new_tokens": 25}
    edit_json(save_folder(model, tmp_path) / "generation_config.json", **config)
    generator = load(tmp_path)
    seed_transformers(3)
    assert generator.generate(PROMPT, seed=3).token_ids == reference(model, **config)
    greedy = generator.generate(PROMPT, temperature=0, repetition_penalty=1, max_tokens=COUNT)
    assert greedy.token_ids == reference(model)


def test_a_reply_ends_with_the_context(model, generator):
    prompt = token_ids(CONTEXT - 6)
    for options in [{}, {"max_tokens": 1000}]:
        reply = generator.generate(prompt, **options)
        assert (reply.token_ids, reply.finish_reason) == (reference(model, prompt, max_new_tokens=6), "length")


def test_truncate_keeps_the_end_of_the_prompt(model, generator):
    prompt = token_ids(300)
    with pytest.raises(ValueError, match=f"300 tokens.*{CONTEXT}"):
        generator.generate(prompt, max_tokens=COUNT)
    reply = generator.generate(prompt, max_tokens=COUNT, truncate=True)
    assert reply.usage.prompt_tokens == CONTEXT - COUNT
    assert reply.token_ids == reference(model, prompt[-(CONTEXT - COUNT) :])


def test_cached_tokens_counts_the_prefix_shared_with_any_earlier_request(generator):
    first = generator.generate(token_ids(70, seed=1), max_tokens=10)
    continued = token_ids(70, seed=1) + first.token_ids
    cases = [(continued + [1, 2], 79), (continued, 79), (continued[:45] + [continued[45] ^ 1] * 9, 45), ([255] * 9, 0)]
    for prompt, cached in [*cases, (continued + [1, 2, 3], 82)]:
        assert generator.generate(prompt, max_tokens=2).usage.cached_tokens == cached


@pytest.mark.parametrize("weights", ["float32", "q8_0"])
def test_weights_that_give_nan_are_an_error(tmp_path, weights):
    model = make_model()
    model.model.norm.weight[5] = float("nan")
    with pytest.raises(hs.Error, match="NaN"):
        hs.Generator(save_folder(model, tmp_path), weights=weights).generate(PROMPT, max_tokens=1)


def test_the_unused_ids_that_pad_a_gguf_are_never_chosen(model, tmp_path):
    used, padding = 200, 56

    def add_vocabulary(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([f"t{number}" for number in range(used + padding)])
        writer.add_token_types([TokenType.NORMAL] * used + [TokenType.UNUSED] * padding)

    generator = load(save_gguf(model, tmp_path / "padded.gguf", edit=add_vocabulary))
    expected = reference(model, suppress_tokens=list(range(used, used + padding)))
    assert generator.generate(PROMPT, max_tokens=COUNT, ignore_eos=True).token_ids == expected != reference(model)
    assert generator.generate(PROMPT, max_tokens=1, logit_bias={used - 1: 50, used: 99}).token_ids == [used - 1]
