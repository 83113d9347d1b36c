"""Long audio, prompts, the fallback and concurrent calls, on tiny random models."""

import itertools
import json
import shutil

import hotshoe as hs
import numpy as np
import pytest
import torch
from speech_models import EXACT, LANGUAGES, PLAIN, features, reference_segments, segments_of, tiny_whisper, warble

START, PREVIOUS = 257, 265


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("whisper")


@pytest.fixture(scope="module")
def model(folder):
    return tiny_whisper(folder)


@pytest.fixture(scope="module")
def transcriber(folder, model):
    return hs.Transcriber(folder, **EXACT)


@pytest.mark.parametrize("seed", range(8))
def test_long_audio_gives_the_tokens_of_transformers(transcriber, model, seed):
    beams, follows, is_prompted = 1 + 2 * (seed & 1), bool(seed & 2), bool(seed & 4)
    samples, choices = warble(5.003 + seed / 7, seed), {"task": "translate"} if seed % 3 else {"language": "yue"}
    ours = {"beam_size": beams, "condition_on_previous_text": follows, "prompt": " hi  " if is_prompted else None}
    theirs = {"num_beams": beams, "condition_on_prev_tokens": follows}
    if is_prompted:
        theirs["prompt_ids"] = torch.tensor([PREVIOUS, *transcriber.tokenizer.encode(" hi")])
    if "language" in choices:
        theirs["task"] = "transcribe"
    transcript = transcriber.transcribe(samples, **ours, **choices, **PLAIN)
    assert len({segment.seek for segment in transcript.segments}) > 2
    assert segments_of(transcript) == reference_segments(model, transcriber.tokenizer, samples, **theirs, **choices)


@pytest.mark.parametrize("beams", [1, 4])
def test_a_window_without_timestamps_is_scored_as_by_transformers(transcriber, model, beams):
    samples = warble(1.5)
    options = {"num_beams": beams, "return_dict_in_generate": True, "output_scores": True, "task": "transcribe"}
    wanted = model.generate(features(model, samples), force_unique_generate_call=True, **options)
    tokens = wanted.sequences[0, 4:]
    if beams > 1:
        score = wanted.sequences_scores[0]
    else:
        score = torch.cat(wanted.scores).log_softmax(-1).gather(1, tokens[:, None]).mean()
    transcript = transcriber.transcribe(samples, beam_size=beams, timestamps=False, **PLAIN)
    segment = transcript.segments[0]
    assert transcript.language == LANGUAGES[wanted.sequences[0, 1] - START - 1]
    assert segment.token_ids == tokens[: len(segment.token_ids)].tolist()
    assert segment.avg_logprob == pytest.approx(score.item(), abs=1e-4)


def test_an_english_only_model_is_told_no_language_or_task(tmp_path):
    model, samples = tiny_whisper(tmp_path, multilingual=False), warble(4.5)
    transcriber = hs.Transcriber(tmp_path, **EXACT)
    transcript = transcriber.transcribe(samples, language="English", beam_size=1, **PLAIN)
    assert segments_of(transcript) == reference_segments(
        model, transcriber.tokenizer, samples, condition_on_prev_tokens=True
    )
    assert (transcriber.languages, transcript.language) == (["en"], "en")
    for option in [{"language": "de"}, {"task": "translate"}]:
        with pytest.raises(ValueError, match="knows only English"):
            transcriber.transcribe(samples, **option)


def test_a_window_falls_back_until_it_passes(transcriber):
    def run(**options):
        return transcriber.transcribe(warble(2), **PLAIN | {"temperature": [0, 0.3, 0.9], "beam_size": 1} | options)

    first = run().segments[0]
    assert first.temperature == 0
    assert run(logprob_threshold=first.avg_logprob - 0.01).segments[0] == first
    assert run(compression_ratio_threshold=first.compression_ratio + 0.01).segments[0] == first
    assert run(logprob_threshold=first.avg_logprob + 0.01).segments[0].temperature > 0
    hot = run(compression_ratio_threshold=0)
    assert hot.segments[0].temperature == pytest.approx(0.9)
    assert hot == run(compression_ratio_threshold=0) != run(compression_ratio_threshold=0, seed=1)

    # A window that may be silent is kept only if its text is likely.
    silent = {"no_speech_threshold": first.no_speech_prob / 2}
    assert run(**silent, logprob_threshold=first.avg_logprob - 0.01).segments[0] == first
    assert run(**silent, logprob_threshold=first.avg_logprob + 0.01).segments == run(**silent).segments == []
    assert run(no_speech_threshold=first.no_speech_prob * 2).segments[0] == first


@pytest.mark.parametrize("language", ["de", "zh"])
def test_words_are_in_order_and_change_no_token(transcriber, language):
    samples = warble(7.3)
    plain, timed = (
        transcriber.transcribe(samples, language=language, word_timestamps=on, **PLAIN) for on in [False, True]
    )
    assert [segment.token_ids for segment in timed.segments] == [segment.token_ids for segment in plain.segments]
    times = [time for segment in timed.segments for word in segment.words for time in (word.start, word.end)]
    assert times == sorted(times) and 0 <= times[0] < times[-1] <= 7.3
    for segment in timed.segments:
        assert "".join(word.text for word in segment.words) == segment.text
        assert (segment.start, segment.end) == (segment.words[0].start, segment.words[-1].end)


@pytest.mark.parametrize("settings", [{}, {"max_sequences": 2, "max_queued": 0}])
def test_every_way_to_call_gives_the_same(folder, transcriber, settings):
    audios = [warble(0.005 + seed / 4, seed) for seed in range(20)]
    options = PLAIN | {"beam_size": 3}
    alone = [transcriber.transcribe(audio, **options) for audio in audios]
    other, reports = hs.Transcriber(folder, **EXACT, **settings), []
    assert other.transcribe_batch(audios, progress=reports.append, **options) == alone
    assert list(other.stream(audios[-1], **options)) == alone[-1].segments
    assert [call.result() for call in [other.submit(audio, **options) for audio in audios[-4:]]] == alone[-4:]
    for index, transcript in enumerate(alone):
        seconds = [report.seconds for report in reports if report.index == index]
        assert (seconds[0], seconds[-1]) == (0, transcript.duration)
        assert all(one < next for one, next in itertools.pairwise(seconds))


def test_a_long_transcription_can_be_stopped(folder, model):
    transcriber, long = hs.Transcriber(folder), np.tile(warble(10), 30)

    def give_up(report):
        if report.seconds > 0:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        transcriber.transcribe(long, progress=give_up)
    stream = transcriber.stream(long, **PLAIN)
    next(stream)
    invocation, survivor = stream.invocation, transcriber.submit(long)
    stream.close()
    with pytest.raises(hs.AbortedError, match="aborted"):
        invocation.result()
    transcriber.close()
    for call in [survivor.result, lambda: transcriber.transcribe(long)]:
        with pytest.raises(hs.AbortedError, match="the transcriber is closed"):
            call()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"language": "Klingon"}, 'language is "Klingon"'),
        ({"language": "French"}, 'language is "fr", but this model does not know it'),
        ({"task": "summarize"}, "transcribe or translate"),
        ({"beam_size": 0}, "beam_size is 0"),
        ({"temperature": []}, "no temperature"),
        ({"temperature": [0, float("nan")]}, "temperature is NaN"),
        ({"no_speech_threshold": 2}, "from 0 to 1"),
        ({"prompt": "x" * 19}, "prompt has 20 tokens, but must have at most 19"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(transcriber, options, cause):
    with pytest.raises(ValueError, match=cause):
        transcriber.submit(warble(1), **options)


def test_the_generation_config_is_optional_but_checked(folder, model, tmp_path):
    path = shutil.copytree(folder, tmp_path / "model") / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"alignment_heads": [1, 2]}))
    with pytest.raises(ValueError, match="generation_config.json: alignment_heads"):
        hs.Transcriber(path.parent)
    path.unlink()
    assert hs.Transcriber(path.parent).languages == LANGUAGES


def test_a_window_with_no_sound_has_no_text(transcriber):
    silence = np.zeros(48000, np.float32)
    transcript = transcriber.transcribe(silence, temperature=0, no_speech_threshold=1)
    assert (transcript.text, transcript.segments, transcript.duration) == ("", [], 3)
    assert transcriber.transcribe(silence, **PLAIN).segments
