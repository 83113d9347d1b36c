"""`hotshoe embed`, `hotshoe transcribe`, and `hotshoe run` with an encoder-decoder."""

import dataclasses
import io
import json
import shutil
import wave

import hotshoe as hs
import numpy as np
import pytest
from test_cli import Terminal, hotshoe  # noqa: F401

# ruff: noqa: F811 (the fixture that is imported)

TEXTS = ["A cat sleeps.", "", "Café"]


@pytest.fixture(scope="module")
def encoder(minilm):
    return hs.Encoder(minilm)


def test_embed_gives_a_row_for_each_argument_or_line(hotshoe, minilm, encoder, tmp_path):
    wanted = np.asarray(encoder.embed(TEXTS))
    np.testing.assert_array_equal(np.loadtxt(io.StringIO(hotshoe("embed", minilm, *TEXTS)), "f4"), wanted)
    lines = hotshoe("embed", minilm, "-", "--json", stdin=("\ufeff" + "\r\n".join(TEXTS)).encode()).splitlines()
    np.testing.assert_array_equal(np.array([*map(json.loads, lines)], "f4"), wanted)
    assert hotshoe("embed", minilm, "-o", tmp_path / "none.npy") == ""
    assert np.load(tmp_path / "none.npy").shape == (0, 384)


def test_embed_reads_a_file_in_batches_and_names_the_line_that_is_too_long(hotshoe, minilm, encoder, tmp_path):
    texts = [*map(str, range(520)), "word " * 300]
    (tmp_path / "in").write_text("\n".join(texts) + "\n")
    command = ["embed", minilm, "-f", tmp_path / "in", "-o", tmp_path / "out.npy", "--dimensions=5", "--prompt=a "]
    assert f"error: {tmp_path}/in, line 521: " in hotshoe(*command, status=1)
    assert not (tmp_path / "out.npy").exists()
    hotshoe(*command, "--truncate")
    wanted = np.asarray(encoder.embed([texts[0], *texts[-12:]], truncate=True, dimensions=5, prompt="a "))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy")[[0, *range(509, 521)]], wanted, atol=1e-6, strict=True)


def test_transcribe_writes_each_format(hotshoe, random_whisper, tones, tmp_path):
    wanted = hs.Transcriber(random_whisper).transcribe(tones, language="en", beam_size=1, word_timestamps=True)
    assert wanted.segments
    command = ["transcribe", random_whisper, "--language=en", "--beam-size=1", "--word-timestamps"]
    assert hotshoe(*command, stdin=tones.read_bytes()) == wanted.text.replace("\n", " ") + "\n"
    assert json.loads(hotshoe(*command, tones, "--json")) == dataclasses.asdict(wanted) | {"file": str(tones)}
    other = shutil.copy(tones, tmp_path / "tälk.1.wav")
    assert hotshoe(*command, tones, other, "--format=srt", "-o", tmp_path / "out") == ""
    found = {path.name: path.read_bytes().decode() for path in (tmp_path / "out").iterdir()}
    assert found == {f"{tones.stem}.srt": wanted.to_srt(), "tälk.1.srt": wanted.to_srt()}
    (tmp_path / "notes").write_text("No audio")
    assert hotshoe(*command, tones, tmp_path / "notes", status=1).startswith(f"error: {tmp_path}/notes: ")


def test_transcribe_finds_mistakes_before_it_loads_the_model(hotshoe, tones, tmp_path):
    for flags, words in [
        ([tones, tones, "--format=vtt"], "the subtitles of 2 files need --output"),
        ([tones, tones, "-o", tmp_path], "would both be"),
        (["absent.wav"], "absent.wav"),
        ([tones, "--temperature=0,-1"], "temperature"),
    ]:
        assert words in hotshoe("transcribe", "absent", *flags, status=1)


def test_transcribe_shows_progress_on_a_terminal(hotshoe_command, whisper, tmp_path):
    with wave.open(str(tmp_path / "long.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(2 * 8000 * 600))
    with Terminal([hotshoe_command, "transcribe", whisper, tmp_path / "long.wav"]) as terminal:
        terminal.wait_for(r"Transcribing.*/600 s")


def test_run_gives_an_encoder_decoder_its_prompt_as_it_is(hotshoe, flan_t5):
    prompt, generator = "Translate to German: The house is small.", hs.Generator(flan_t5)
    wanted = generator.generate(prompt, target_prefix="Dieses", max_tokens=8).text
    assert wanted != generator.generate(prompt, max_tokens=8).text
    assert hotshoe("run", flan_t5, prompt, "-n8", "--target-prefix=Dieses") == wanted + "\n"
    for flag in ["--source-language=xx", "--target-language=xx"]:
        assert "xx" in hotshoe("run", flan_t5, prompt, flag, status=1)
