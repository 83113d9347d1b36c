"""`hs.Transcriber` as a Python object: its arguments, its results and its life. Whisper has tests of its own."""

import asyncio
import dataclasses
import io
import os
import pickle
import signal
import threading
import wave

import hotshoe as hs
import numpy as np
import pytest
import torch

QUICK = {"language": "en", "beam_size": 1}


@pytest.fixture(scope="module")
def w(whisper):
    return hs.Transcriber(whisper)


@pytest.fixture(scope="module")
def samples(speech):
    """The floats of `speech`, and their rate."""
    with wave.open(str(speech)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768, file.getframerate()


@pytest.fixture(scope="module")
def long_speech(samples):
    """The arguments for that and ten minutes of silence."""
    return {"audio": np.pad(samples[0].astype("f4"), (0, 600 * samples[1])), "sample_rate": samples[1], **QUICK}


@pytest.fixture(scope="module")
def transcript(w, speech):
    return w.transcribe(speech, **QUICK)


def test_every_form_of_audio_gives_the_same_transcript(w, speech, samples, transcript):
    mono, rate = samples
    # A channel that is silent shows whether the axes were told apart.
    stereo = np.stack([2 * mono, 0 * mono])
    audios = [io.BytesIO(speech.read_bytes()), mono.tolist(), stereo.T, torch.from_numpy(stereo).float()]
    assert transcript.text == "Hello, how are you today?"
    assert w.transcribe_batch(audios, sample_rate=rate, **QUICK) == [transcript] * len(audios)


def test_the_first_options_may_come_by_position(w, samples):
    mono, rate = samples
    found = w.transcribe(
        mono, rate, None, "transcribe", 1, "Greetings.", True, temperature=[0.5], logprob_threshold=None
    )
    (segment,) = found.segments
    assert (found.language, found.duration) == ("en", pytest.approx(len(mono) / rate, abs=1e-3))
    assert found.language_probability < 1
    assert (segment.temperature, "".join(word.text for word in segment.words)) == (0.5, segment.text)
    assert all(0 <= word.start <= word.end <= found.duration and 0 < word.probability <= 1 for word in segment.words)


def test_a_transcript_is_a_plain_value_whose_subtitles_follow_its_segments(transcript):
    assert pickle.loads(pickle.dumps(transcript)) == transcript
    cue = dataclasses.replace(transcript.segments[0], start=1.5, end=3661.0, text=" Hi")
    edited = dataclasses.replace(transcript, segments=[cue])
    assert edited.to_srt() == "1\n00:00:01,500 --> 01:01:01,000\nHi\n\n"
    assert edited.to_vtt().startswith("WEBVTT\n\n") and "01.500 --> 01:01:01.000\nHi\n" in edited.to_vtt()


def test_a_task_can_stream_and_await(w, speech, transcript):
    async def both():
        submitted = w.submit(bytearray(speech.read_bytes()), **QUICK)
        return [segment async for segment in w.stream(str(speech), **QUICK)], await submitted

    assert asyncio.run(both()) == (transcript.segments, transcript)


def test_progress_is_reported_and_its_exception_cancels(w, long_speech):
    def report(progress):
        reports.append(progress)
        if progress.seconds:
            raise LookupError("enough")

    reports = []
    with pytest.raises(LookupError, match="enough"):
        w.transcribe(**long_speech, progress=report, temperature=0)
    duration = len(long_speech["audio"]) / long_speech["sample_rate"]
    assert (reports[-1].index, reports[-1].duration) == (0, pytest.approx(duration, abs=1e-3))
    assert 0 < reports[-1].seconds < duration


def test_ctrl_c_ends_a_call_and_leaves_it_usable(w, long_speech, speech, transcript):
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        w.transcribe(**long_speech)
    stream = w.stream(memoryview(speech.read_bytes()), **QUICK)
    assert (list(stream), stream.invocation.result()) == (transcript.segments, transcript)


@pytest.mark.parametrize(
    ("audio", "options", "error", "words"),
    [
        (None, {}, TypeError, "audio has type NoneType, but must be a path"),
        (io.StringIO("x"), {}, TypeError, 'must be open as "rb"'),
        (np.zeros(9, "i2"), {}, ValueError, "dtype int16.*divide"),
        (np.zeros((80, 3000)), {}, ValueError, r"shape \[80, 3000\]"),
        ([0.0, "x"], {}, TypeError, r"audio\[1\] has type str"),
        (np.zeros((2, 0)), {}, ValueError, "no samples"),
        (b"not audio", {}, ValueError, "audio"),
        ("absent.wav", {}, FileNotFoundError, "absent.wav"),
        ([0.0], {"sample_rate": 0}, ValueError, "rate"),
        ([0.0], {"task": "sing"}, ValueError, "sing"),
        ([0.0], {"temperature": "hot"}, TypeError, "temperature has type str"),
        ([0.0], {"no_speech_threshold": "low"}, TypeError, "no_speech_threshold has type str"),
        ([0.0], {"vad_filter": True}, TypeError, 'unknown keyword "vad_filter"'),
        ([0.0], {"progress": True}, TypeError, "progress has type bool"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_argument_is_named(w, audio, options, error, words):
    with pytest.raises(error, match=words) as caught:
        w.transcribe(audio, **options)
    assert isinstance(caught.value, hs.Error)


def test_it_takes_settings_and_closing_aborts_its_work(whisper, long_speech):
    with hs.Transcriber(whisper, threads=1) as w:
        assert (w.info["architecture"], w.info["threads"], "de" in w.languages) == ("whisper", 1, True)
        work, stream = w.submit(**long_speech), w.stream(**long_speech)
    for call in [work.result, lambda: list(stream), lambda: w.transcribe([0.0])]:
        with pytest.raises(hs.AbortedError):
            call()
