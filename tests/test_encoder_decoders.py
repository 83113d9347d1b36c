"""T5, BART, Marian and M2M100 through `Generator`, against `transformers`."""

from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import numpy as np
import pytest
import torch
import transformers
from tiny_encoders import END, TRANSLATORS, make, text_of, word_tokenizer, words
from tiny_models import edit_json, edit_weights, make_model, save_folder

# The longest passes the distance at which T5's biases stop changing.
SOURCES = [[*words(count, count), END] for count in [150, 1, 31]]


def translator(family, folder, **generation):
    model = make(family, transformers.AutoModelForSeq2SeqLM)
    model.generation_config.update(**generation)
    return model, save_folder(model, folder)


def exact(folder, **settings):
    return hs.Generator(folder, kv_cache="float32", **settings)


def reference_scores(model, source, target):
    inputs = torch.tensor([[model.config.decoder_start_token_id, *target[:-1]]])
    logits = model(input_ids=torch.tensor([source]), decoder_input_ids=inputs).logits[0]
    return logits.log_softmax(-1)[range(len(target)), target].numpy()


def reference_reply(model, source, **options):
    return model.generate(torch.tensor([source]), **options)[0, 1:].tolist()


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bart")
    word_tokenizer().save_pretrained(folder)
    return translator("bart", folder)


@pytest.mark.parametrize("family", TRANSLATORS)
def test_scores_and_replies_match(family, tmp_path):
    model, folder = translator(family, tmp_path)
    generator, targets = exact(folder), [words(140, 7), words(1, 8)]
    for source in SOURCES:
        for target, scores in zip(targets, generator.score(source, targets), strict=True):
            np.testing.assert_allclose(scores, reference_scores(model, source, target), atol=2e-4)
    for beams in [1, 3]:
        replies = generator.generate_batch(SOURCES, max_tokens=8, beam_size=beams)
        expected = [reference_reply(model, source, max_new_tokens=8, num_beams=beams) for source in SOURCES]
        assert [reply.token_ids for reply in replies] == expected


@pytest.mark.parametrize("family", ["flan-t5", "m2m100"])
def test_the_gpu_matches(family, tmp_path, gpu):
    model, folder = translator(family, tmp_path)
    generator, target = exact(folder, backend="gpu", activations="float32"), words(20, 7)
    expected = reference_scores(model, SOURCES[0], target)
    np.testing.assert_allclose(generator.score(SOURCES[0], [target])[0], expected, atol=2e-4)
    for beams in [1, 3]:
        expected = reference_reply(model, SOURCES[2], max_new_tokens=5, num_beams=beams)
        assert generator.generate(SOURCES[2], max_tokens=5, beam_size=beams).token_ids == expected


def test_t5_keeps_float32_where_float16_overflows(tmp_path, gpu):
    model = make("flan-t5", transformers.AutoModelForSeq2SeqLM)
    model.encoder.block[0].layer[1].DenseReluDense.wo.weight *= 1e5
    generator, target = exact(save_folder(model, tmp_path), backend="gpu"), words(20, 7)
    expected = reference_scores(model, SOURCES[2], target)
    np.testing.assert_allclose(generator.score(SOURCES[2], [target])[0], expected, atol=2e-4)


@pytest.mark.parametrize(
    "generation",
    [
        {"num_beams": 4, "early_stopping": True, "length_penalty": 2.0, "min_length": 4, "no_repeat_ngram_size": 2},
        {"num_beams": 3, "early_stopping": "never", "length_penalty": 1.5, "forced_bos_token_id": 9},
        {"num_beams": 3, "early_stopping": False, "renormalize_logits": True, "suppress_tokens": list(range(30, 90))},
        {"forced_bos_token_id": 9, "bad_words_ids": [[9, id] for id in range(80)], "repetition_penalty": 1.5},
        {"encoder_no_repeat_ngram_size": 1, "suppress_tokens": list(range(30, 90)), "min_length": 30},
    ],
)
def test_the_generation_config_is_followed(generation, tmp_path):
    model = make("bart", transformers.AutoModelForSeq2SeqLM)
    model.final_logits_bias[0, END] += 3  # So that beams end at many lengths.
    model.generation_config.update(max_length=12, **generation)
    generator, sources = exact(save_folder(model, tmp_path)), [[*words(6, seed), END] for seed in range(6)]
    replies = generator.generate_batch(sources)
    assert [reply.token_ids for reply in replies] == [reference_reply(model, source) for source in sources]
    assert [reply.finish_reason for reply in replies] == [
        "stop" if len(r.token_ids) < 11 else "length" for r in replies
    ]


@pytest.mark.parametrize("beams", [1, 3])
def test_a_target_prefix_starts_the_reply(bart, beams):
    (model, folder), prefix = bart, words(3, 5)
    start = torch.tensor([[END, *prefix]])
    options = {"length_penalty": 0.0} if beams > 1 else {}
    expected = reference_reply(model, SOURCES[2], decoder_input_ids=start, max_new_tokens=5, num_beams=beams, **options)
    generator = exact(folder)
    for given in [prefix, text_of(prefix)]:
        reply = generator.generate(SOURCES[2], target_prefix=given, max_tokens=8, beam_size=beams, **options)
        assert reply.token_ids == expected
        assert reply.text.startswith(text_of(prefix))
    scores = generator.score(SOURCES[2], [text_of([7, 8])], target_prefix=prefix)[0]
    np.testing.assert_allclose(scores, reference_scores(model, SOURCES[2], [*prefix, 7, 8, END])[3:], atol=2e-4)


def test_t5_with_float16_weights_has_room_for_larger_activations(tmp_path):
    model, peaks, target = make("flan-t5", transformers.AutoModelForSeq2SeqLM), [], words(20, 7)
    output = model.encoder.block[0].layer[1].DenseReluDense.wo
    output.weight *= 5e4
    output.register_forward_hook(lambda _module, _inputs, result: peaks.append(result.abs().max()))
    folder = save_folder(model.half(), tmp_path)
    expected = reference_scores(model.float(), SOURCES[2], target)
    assert peaks[0] > 65504
    np.testing.assert_allclose(exact(folder).score(SOURCES[2], [target])[0], expected, atol=2e-4)


@pytest.mark.parametrize(
    "keys", [{"tie_word_embeddings": False}, {"tie_word_embeddings": True, "scale_decoder_outputs": False}], ids=str
)
def test_a_t5_with_a_head_of_its_own_is_not_scaled_in_either_spelling(keys, tmp_path):
    (model, folder), target = translator("flan-t5", tmp_path), words(5)
    edit_json(folder / "config.json", remove=["tie_word_embeddings", "scale_decoder_outputs"], **keys)
    expected = reference_scores(model, SOURCES[2], target)
    np.testing.assert_allclose(exact(folder).score(SOURCES[2], [target])[0], expected, atol=2e-4)


def test_a_model_that_samples_searches_no_beams(tmp_path):
    generator = exact(translator("bart", tmp_path, do_sample=True, temperature=50.0, num_beams=3, max_length=12)[1])
    assert generator.generate(SOURCES[2], seed=1).token_ids != generator.generate(SOURCES[2], seed=2).token_ids


def test_a_source_is_encoded_once_and_shared(bart):
    generator, options = exact(bart[1]), {"max_tokens": 3, "min_tokens": 3, "beam_size": 4}
    first = generator.generate(SOURCES[0], **options)
    assert (first.usage.prompt_tokens, first.usage.cached_tokens) == (151, 0)
    assert 5 < generator.stats.cached_pages < 2 * 5 + 4
    again = generator.generate(SOURCES[0], **options)
    assert (again.token_ids, again.usage.cached_tokens) == (first.token_ids, 151)
    # Each position of a source depends on all the others, so a shared start is of no use.
    assert generator.generate([*SOURCES[0][:-1], 5, END], **options).usage.cached_tokens == 0


def test_replies_have_the_same_bits_when_sources_compete_for_pages(bart):
    sources = [[*words(20 + seed * 47 % 170, seed % 9), END] for seed in range(24)]

    def run(generator, index, options=None):
        options = options or [{"beam_size": 3}, {"n": 2, "temperature": 1, "seed": index}, {}][index % 3]
        reply = generator.generate(sources[index], max_tokens=40, min_tokens=40, logprobs=0, **options)
        return [(one.token_ids, one.logprobs) for one in reply.candidates]

    roomy = hs.Generator(bart[1])
    weights = (bart[1] / "model.safetensors").stat().st_size
    tight = hs.Generator(bart[1], context=64, memory_limit=weights + 12 * 32 * 3 * 48 * 4, prefill_chunk=16)
    assert tight.stats.total_pages < 14
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda index: run(tight, index), range(24))) == [run(roomy, index) for index in range(24)]

    # Whether those preempt each other depends on the order in which they come. These replies cannot all fit.
    before, crowd = tight.stats.preemptions, {"n": 6, "temperature": 1, "seed": 0}
    assert run(tight, 3, crowd) == run(roomy, 3, crowd)
    assert tight.stats.preemptions > before
    assert tight.stats.used_pages == 0


def test_a_checkpoint_may_store_its_embedding_under_any_name(tmp_path):
    model, folder = translator("t5", tmp_path)
    expected = exact(folder).score(SOURCES[2], [words(5)])
    # As `transformers` 4 wrote it.
    edit_json(folder / "config.json", remove=["scale_decoder_outputs", "tie_word_embeddings"])
    edit_weights(folder, lambda weights: {"decoder.embed_tokens.weight": weights.pop("shared.weight")} | weights)
    assert exact(folder).score(SOURCES[2], [words(5)]) == expected


def test_flan_t5_gives_the_same_tokens(flan_t5):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(flan_t5, dtype=torch.float32)
    tokenizer, generator = transformers.AutoTokenizer.from_pretrained(flan_t5), exact(flan_t5)
    for prompt in ["translate English to German: The house is wonderful.", "Answer the question: why is the sky blue?"]:
        for beams in [1, 4]:
            expected = reference_reply(model, tokenizer(prompt).input_ids, max_new_tokens=16, num_beams=beams)
            reply = generator.generate(prompt, max_tokens=16, beam_size=beams)
            assert (reply.token_ids, reply.text) == (expected, tokenizer.decode(expected, skip_special_tokens=True))
        streamed = "".join(chunk.text for chunk in generator.stream(prompt, max_tokens=16))
        assert streamed == generator.generate(prompt, max_tokens=16).text


def test_a_long_source_is_refused_or_loses_its_end(bart):
    generator, long = exact(bart[1]), words(300)
    with pytest.raises(ValueError, match=r"302 tokens, but the encoder's context holds 200.*truncate"):
        generator.generate(text_of(long))
    expected = generator.score(text_of(long[:198]), [[5]])
    assert generator.score(text_of(long), [[5]], truncate=True) == expected
    assert generator.score(generator.tokenizer.encode(text_of(long)), [[5]], truncate=True) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.generate([]), "the prompt is empty"),
        (lambda g: g.generate([96]), "token id 96"),
        (lambda g: g.generate([5], target_prefix=[96]), "target_prefix has token id 96"),
        (lambda g: g.generate([5], target_prefix=[6] * 4, max_tokens=4), "takes 5 tokens.*only 4"),
        (lambda g: g.generate("w5", target_language="de"), "de"),
        (lambda g: g.chat([{"role": "user", "content": "w5"}]), "not messages"),
        (lambda g: g.logits([5]), "use generate or score"),
        (lambda g: g.session().prefill([5]), "no sessions"),
    ],
)
def test_what_an_encoder_decoder_cannot_do_is_refused(bart, call, message):
    with pytest.raises(ValueError, match=message):
        call(hs.Generator(bart[1]))


def test_a_decoder_has_no_target(tmp_path):
    with pytest.raises(ValueError, match="target_prefix is for an encoder-decoder"):
        hs.Generator(save_folder(make_model(), tmp_path)).generate([5], target_prefix=[5])
