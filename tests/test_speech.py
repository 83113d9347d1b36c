"""whisper-tiny on speech, against `transformers`."""

import itertools
import wave
import zlib

import hotshoe as hs
import numpy as np
import pytest
import scipy.signal
import torch
import transformers
from speech_models import EXACT, PLAIN, features, reference_segments, segments_of
from transformers.models.whisper.generation_whisper import _dynamic_time_warping, _median_filter

START, ENGLISH, TRANSCRIBE, NO_SPEECH, NO_TIMESTAMPS, END = 50258, 50259, 50359, 50362, 50363, 50257


@pytest.fixture(scope="module")
def transcriber(whisper):
    return hs.Transcriber(whisper, **EXACT)


@pytest.fixture(scope="module")
def model(whisper):
    return transformers.WhisperForConditionalGeneration.from_pretrained(whisper, attn_implementation="eager").eval()


@pytest.fixture(scope="module")
def samples(speak):
    """Two sentences, from 0 to 2 seconds and from 4 on."""

    def say(text):
        with wave.open(str(speak(text))) as file:
            spoken = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        return scipy.signal.resample_poly(spoken, 320, 441).astype(np.float32)

    first = say("This is a good day.")
    return np.concatenate([first, np.zeros(4 * 16000 - len(first), np.float32), say("We are going to the park.")])


@pytest.mark.parametrize("beams", [1, 3])
def test_tokens_are_those_of_transformers(transcriber, model, samples, beams):
    transcript = transcriber.transcribe(samples, language="en", beam_size=beams, **PLAIN)
    wanted = reference_segments(model, transcriber.tokenizer, samples, language="en", num_beams=beams)
    assert segments_of(transcript) == wanted
    assert "We are going to the park." in transcript.text
    assert transcript.text == "".join(segment.text for segment in transcript.segments).strip()


def test_words_and_figures_are_those_of_the_reference(transcriber, model, samples):
    transcript = transcriber.transcribe(samples, beam_size=1, word_timestamps=True)
    text = [token for segment in transcript.segments for token in segment.token_ids if token < END]
    tokens = torch.tensor([[START, ENGLISH, TRANSCRIBE, NO_TIMESTAMPS, *text, END]])
    with torch.no_grad():
        output = model(features(model, samples), decoder_input_ids=tokens, output_attentions=True)

    first, segment = output.logits[0, 0], transcript.segments[0]
    assert (transcript.language, transcript.duration) == ("en", len(samples) / 16000)
    assert transcript.language_probability == pytest.approx(
        first[ENGLISH : ENGLISH + 99].softmax(0)[0].item(), abs=1e-4
    )
    assert segment.no_speech_prob == pytest.approx(first.softmax(0)[NO_SPEECH].item(), rel=1e-3)
    encoded = transcript.text.encode()
    assert segment.compression_ratio == pytest.approx(len(encoded) / len(zlib.compress(encoded)), rel=0.05)

    heads = torch.stack(
        [output.cross_attentions[layer][0, head] for layer, head in model.generation_config.alignment_heads]
    )
    weights = heads[..., : len(samples) // 320]
    weights = weights / weights.sum(-1, keepdim=True)
    weights = (weights - weights.mean(1, keepdim=True)) / weights.std(1, keepdim=True, unbiased=False)
    rows, positions = _dynamic_time_warping(-_median_filter(weights, 7).mean(0)[3:-1].numpy())
    bounds = positions[np.diff(rows, prepend=-1) > 0] * 0.02
    # Each word here is one token.
    spoken = [index for index, token in enumerate(text) if transcriber.tokenizer.decode([token]).strip().isalpha()]
    words = [word for segment in transcript.segments for word in segment.words]
    assert [word.end for word in words] == pytest.approx([bounds[index + 1] for index in spoken])
    assert "".join(word.text for word in words).strip() == transcript.text
    assert all(one.start < one.end <= next.start for one, next in itertools.pairwise(words))
    assert all(0.1 < word.probability <= 1 for word in words)
    day, we = words[4:6]
    assert day.text == " day." and day.end < 2.6 and 3.4 < we.start < 4.2


def test_german_is_detected_and_translated(transcriber, speak):
    path = speak("Guten Morgen, meine Damen und Herren. Ich wohne in Berlin und ich habe zwei Kinder.", "de")
    transcript = transcriber.transcribe(path, task="translate", beam_size=1)
    assert transcript.language == "de"
    assert "Berlin" in transcript.text and " I " in transcript.text
