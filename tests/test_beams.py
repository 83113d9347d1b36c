"""Beam search, against `transformers`."""

import hotshoe as hs
import pytest
import torch
from tiny_models import make_model, save_folder, token_ids

VOCABULARY = 24
ENDS = [2, 5]
CASES = [
    {"beam_size": 2},
    {"beam_size": 4, "n": 4},
    {"beam_size": 5, "n": 3, "length_penalty": 2.0},
    {"beam_size": 5, "n": 5, "length_penalty": 0.0},
    {"beam_size": 3, "n": 2, "length_penalty": -0.5, "min_tokens": 4},
    {"beam_size": 4, "n": 2, "no_repeat_ngram_size": 2, "min_tokens": 9},
    {"beam_size": 4, "n": 4, "repetition_penalty": 1.5},
    {"beam_size": 20, "n": 3},
]
NAMES = {"beam_size": "num_beams", "n": "num_return_sequences", "min_tokens": "min_new_tokens"}


@pytest.fixture(scope="module")
def model():
    return make_model(vocab_size=VOCABULARY, eos_token_id=ENDS)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save_folder(model, tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("options", CASES, ids=str)
def test_beams_and_their_scores_match_transformers(model, folder, options):
    generator = hs.Generator(folder, weights="float32", kv_cache="float32", max_sequences=8)
    prompts = [token_ids(length, VOCABULARY, seed=length) for length in [1, 7, 28, 40]]
    for prompt, reply in zip(prompts, generator.generate_batch(prompts, max_tokens=12, **options), strict=True):
        wanted = model.generate(
            torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt)),
            max_new_tokens=12,
            do_sample=False,
            output_scores=True,
            return_dict_in_generate=True,
            **{NAMES.get(name, name): value for name, value in options.items()},
        )
        lengths = (wanted.beam_indices >= 0).sum(1)
        sequences = [
            row[len(prompt) :][:length].tolist() for row, length in zip(wanted.sequences, lengths, strict=True)
        ]
        assert [candidate.token_ids for candidate in reply.candidates] == sequences
        scores = [candidate.score for candidate in reply.candidates]
        assert scores == pytest.approx(wanted.sequences_scores.tolist(), rel=1e-4, abs=1e-4)
        assert reply.finish_reason == ("stop" if sequences[0][-1] in ENDS else "length")


def test_beams_run_only_their_new_tokens_and_report_their_logprobs(folder):
    generator, prompt = hs.Generator(folder), token_ids(50, VOCABULARY)
    chunks = list(generator.stream(prompt, beam_size=4, max_tokens=30, ignore_eos=True, logprobs=1))
    assert (generator.stats.step_tokens, generator.stats.used_pages) == (50 + 4 * 29, 0)
    reply = chunks[-1].completion
    assert [token for chunk in chunks for token in chunk.token_ids] == reply.token_ids
    assert [[entry.logprob for entry in reply.logprobs]] == generator.score(prompt, [reply.token_ids])
