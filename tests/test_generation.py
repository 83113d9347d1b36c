"""Generation with a real model, against `transformers`."""

import hotshoe as hs
import numpy as np
import pytest
import torch
import transformers

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STORY = "Once upon a time, in a village by the sea,"


@pytest.fixture(scope="module")
def generator(smollm2):
    with hs.Generator(smollm2, weights="float32", kv_cache="float32") as generator:
        yield generator


@pytest.fixture(scope="module")
def tokenizer(smollm2):
    return transformers.AutoTokenizer.from_pretrained(smollm2)


@pytest.fixture(scope="module")
def reference(smollm2):
    """`reference(ids, count)` gives the greedy reply of `transformers`, and the log-probabilities at each step."""
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)

    def generate(ids, count):
        output = model.generate(
            torch.tensor([ids]), max_new_tokens=count, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        return output.sequences[0, len(ids) :].tolist(), torch.cat(output.logits).log_softmax(-1)

    return generate


@pytest.fixture(scope="module")
def story(reference, tokenizer):
    return reference(tokenizer.encode(STORY), 24)


def test_greedy_text_matches_transformers(generator, tokenizer, story):
    ids, _ = story
    reply = generator.generate(STORY, max_tokens=24)
    assert (reply.token_ids, reply.text, reply.finish_reason) == (ids, tokenizer.decode(ids), "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(tokenizer.encode(STORY)), 24)
    assert reply.logprobs is None


def test_logprobs_match_transformers(generator, story):
    ids, expected = story
    reply = generator.generate(STORY, max_tokens=24, logprobs=5)
    for entry, token, row in zip(reply.logprobs, ids, expected, strict=True):
        top = row.topk(5)
        assert (entry.token_id, [token for token, _ in entry.top]) == (token, top.indices.tolist())
        actual = [entry.logprob, *(logprob for _, logprob in entry.top)]
        np.testing.assert_allclose(actual, [row[token], *top.values], atol=1e-3)


def test_a_chat_ends_with_its_turn_and_the_next_turn_reuses_it(generator, tokenizer, reference):
    def render(messages):
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    first = generator.chat(QUESTION)
    assert (first.token_ids, first.finish_reason) == (reference(render(QUESTION), 100)[0], "stop")
    assert "Paris" in first.text
    assert first.text == tokenizer.decode(first.token_ids, skip_special_tokens=True)

    messages = [*QUESTION, {"role": "assistant", "content": first.text}, {"role": "user", "content": "And of Italy?"}]
    second = generator.chat(messages, max_tokens=8)
    assert second.token_ids == reference(render(messages), 8)[0]
    # The end token was sampled but never run.
    assert second.usage.cached_tokens == first.usage.prompt_tokens + first.usage.completion_tokens - 1


def test_stop_strings_end_the_text_wherever_they_fall(generator, tokenizer, story):
    ids = story[0][:12]
    text, boundary = tokenizer.decode(ids), len(tokenizer.decode(ids[:6]))
    longest = max((tokenizer.decode(token) for token in ids), key=len)
    across_tokens, inside_a_token, never_finished = text[boundary - 2 : boundary + 3], longest[2:-1], text[-3:] + "\0"
    for stop in [across_tokens, inside_a_token, never_finished]:
        chunks = list(generator.stream(STORY, max_tokens=12, stop=["\0", stop]))
        reply = chunks[-1].completion
        assert reply.text == "".join(chunk.text for chunk in chunks) == text.partition(stop)[0]
        assert reply.finish_reason == ("stop" if stop in text else "length")
        needed = next((count for count in range(12) if stop in tokenizer.decode(ids[:count])), 12)
        assert reply.token_ids == ids[:needed]


def test_a_limit_inside_a_character_streams_what_transformers_decodes(generator, tokenizer):
    texts = []
    for count in range(1, 7):
        chunks = list(generator.stream("🦀" * 6, max_tokens=count))
        texts.append("".join(chunk.text for chunk in chunks))
        assert texts[-1] == chunks[-1].completion.text == tokenizer.decode(chunks[-1].completion.token_ids)
        assert not any("\ufffd" in chunk.text for chunk in chunks[:-1])
    assert any(text.endswith("\ufffd") for text in texts)
    assert "🦀" in texts[-1]


def test_an_over_long_prompt_is_refused_with_both_counts(generator):
    with pytest.raises(ValueError, match="9000 tokens.*8192.*truncate"):
        generator.generate([5] * 9000)
