"""Audio files that FFmpeg has written, heard by a tiny random model."""

import io
import os
import struct
import threading

import av
import hotshoe as hs
import numpy as np
import pytest
from speech_models import EXACT, PLAIN, tiny_whisper, warble

SECONDS = 1.9
FORMATS = {
    "wav": ("wav", "pcm_s16le", 44100, "stereo"),
    "surround wav": ("wav", "pcm_s24le", 48000, "5.1"),
    "mu-law wav": ("wav", "pcm_mulaw", 8000, "mono"),
    "flac": ("flac", "flac", 96000, "5.1"),
    "mp3": ("mp3", "libmp3lame", 44100, "stereo"),
    "vorbis": ("ogg", "vorbis", 32000, "stereo"),
    "aac": ("ipod", "aac", 16000, "mono"),
    "alac": ("ipod", "alac", 22050, "stereo"),
}


@pytest.fixture(scope="module")
def transcriber(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    tiny_whisper(folder)
    return hs.Transcriber(folder, **EXACT)


def encode(container, codec, rate, layout, samples=None, codec_options=(), **options):
    frame = av.AudioFrame.from_ndarray((warble(SECONDS) if samples is None else samples)[None], "flt", "mono")
    frame.rate, frame.pts, data = 16000, 0, io.BytesIO()
    with av.open(data, "w", container, options=options) as file:
        stream = file.add_stream(codec, rate, {"strict": "experimental", **dict(codec_options)}, layout=layout)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return data.getvalue()


def decode(data):
    """FFmpeg's samples, as the mean of the channels, and their rate."""
    with av.open(io.BytesIO(data)) as file:
        floats, frames = av.AudioResampler("fltp"), list(file.decode(audio=0))
    planes = [part.to_ndarray() for frame in frames for part in floats.resample(frame)]
    return np.concatenate(planes, 1).mean(0), frames[0].rate


def hear(transcriber, audio, **options):
    return transcriber.transcribe(audio, beam_size=1, **PLAIN, **options)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_sounds_as_it_does_to_ffmpeg(transcriber, name):
    data = encode(*FORMATS[name])
    samples, rate = decode(data)
    found, wanted = hear(transcriber, data), hear(transcriber, samples, sample_rate=rate)
    assert found.duration == pytest.approx(wanted.duration, abs=1e-3)
    assert found.segments[0].token_ids == wanted.segments[0].token_ids
    assert found.segments[0].avg_logprob == pytest.approx(wanted.segments[0].avg_logprob, abs=1e-3)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_cut_short_is_refused(transcriber, name):
    data = encode(*FORMATS[name])
    for length in [20, len(data) // 2]:
        with pytest.raises(hs.MalformedError, match="cut short|no known format"):
            hear(transcriber, data[:length])


@pytest.mark.parametrize("name", ["flac", "vorbis", "aac", "alac"])
def test_a_file_with_a_hole_is_refused(transcriber, name):
    data = bytearray(encode(*FORMATS[name]))
    data[len(data) * 2 // 3 : len(data) * 2 // 3 + 1500] = np.random.default_rng(0).bytes(1500)
    with pytest.raises(hs.MalformedError, match="damaged|cut short"):
        hear(transcriber, data)


def test_a_header_that_overflows_the_decoder_gives_an_error_and_prints_nothing(transcriber, capfd):
    header = struct.pack(
        "<4sI4s4sIHHIIHH4sI", b"RIFF", 676, b"WAVE", b"fmt ", 16, 1, 65529, 16000, 32000, 2, 16, b"data", 640
    )
    with pytest.raises((hs.MalformedError, hs.UnsupportedError), match="audio"):
        hear(transcriber, header + bytes(640))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", FORMATS)
def test_stray_bytes_give_a_transcript_or_a_clear_error(transcriber, name):
    whole, random = encode(*FORMATS[name], samples=warble(0.3)), np.random.default_rng(0)
    for _ in range(12):
        data = bytearray(whole)
        for place in random.integers(-200, 200, 3):
            data[place] = random.integers(256)
        try:
            assert hear(transcriber, data).duration > 0
        except (hs.MalformedError, hs.UnsupportedError) as error:
            assert "audio" in str(error) or "sample rate" in str(error)


def test_no_sound_is_lost_where_a_header_does_not_tell_the_length(transcriber):
    # The length of this one is guessed from its first frames, which are its largest.
    fading = np.concatenate([warble(1), np.zeros(48000, np.float32)])
    varying = encode(*FORMATS["mp3"], fading, {"flags": "+qscale", "global_quality": "236"}, write_xing="0")
    assert hear(transcriber, varying).duration == pytest.approx(4, abs=0.1)
    joined = encode(*FORMATS["vorbis"]) + encode("ogg", "vorbis", 44100, "stereo")
    for data in [encode(*FORMATS["mp3"]) * 2, joined]:
        assert hear(transcriber, data).duration == pytest.approx(2 * SECONDS, abs=0.1)


@pytest.mark.parametrize(
    ("format", "cause"),
    [
        (("ogg", "libopus", 48000, "mono"), "Opus"),
        (("webm", "libopus", 48000, "mono"), "WebM"),
        (("ipod", "aac", 48000, "5.1"), "surround"),
    ],
)
def test_other_formats_are_named(transcriber, format, cause):
    with pytest.raises(hs.UnsupportedError, match=cause):
        hear(transcriber, encode(*format))


def test_a_path_may_be_a_pipe_and_have_any_suffix(transcriber, tmp_path):
    data, pipe = encode(*FORMATS["aac"]), tmp_path / "pipe.wav"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    assert hear(transcriber, pipe) == hear(transcriber, data)


def test_a_batch_names_the_file_at_fault(transcriber, tmp_path):
    data, path = encode(*FORMATS["wav"]), tmp_path / "cut.wav"
    for content, cause in [(b"", "the audio file is empty"), (data[:9000], "the audio is cut short")]:
        path.write_bytes(content)
        with pytest.raises(hs.MalformedError, match=rf"audios\[1\]: .*cut.wav: {cause}"):
            transcriber.transcribe_batch([data, path])
