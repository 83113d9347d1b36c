"""Compares Hotshoe's transcripts with those of transformers and faster-whisper, in float32.

Tokens must be those of transformers: greedy and with beams, on one window and on several. Words must mostly have the
times that faster-whisper gives them. Exits with status 1 if not.
"""

import argparse
import difflib
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

import faster_whisper
import hotshoe as hs
import numpy as np
import transformers
from ctranslate2_files import ctranslate2_folder
from samples import speech

RATE = 16000
PLAIN: dict[str, Any] = {"temperature": 0, "no_speech_threshold": None}
# The two cut long audio at different places, and shorten the words beside a pause by different rules.
CLOSE_SECONDS, LEAST_CLOSE = 0.1, 0.9


def has_same_tokens(transcriber: hs.Transcriber, model: Any, samples: np.ndarray, beams: int, follows: bool) -> bool:
    extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)  # type: ignore[no-untyped-call]
    whole: dict[str, Any] = {"truncation": False, "padding": "longest"} if len(samples) > 30 * RATE else {}
    features = extractor(samples, sampling_rate=RATE, return_tensors="pt", **whole).input_features
    options = {"num_beams": beams, "condition_on_prev_tokens": follows, "task": "transcribe"}
    found = model.generate(features, return_timestamps=True, return_segments=True, **options)["segments"][0]
    # In short audio transformers goes on to read the silence that it has padded it with.
    theirs = [token for part in found if part["start"] < len(samples) / RATE for token in part["tokens"].tolist()]
    transcript = transcriber.transcribe(samples, beam_size=beams, condition_on_previous_text=follows, **PLAIN)
    ours = [token for segment in transcript.segments for token in segment.token_ids]
    verdict = "the same as" if ours == theirs else f"NOT the {len(theirs)} of"
    print(f"  {beams} beams, {'with' if follows else 'no'} previous text: {len(ours)} tokens, {verdict} transformers")
    return ours == theirs


def has_close_words(transcriber: hs.Transcriber, peer: Any, samples: np.ndarray) -> bool:
    options: dict[str, Any] = {"language": "en", "word_timestamps": True, "temperature": 0}
    ours = [word for segment in transcriber.transcribe(samples, **options).segments for word in segment.words]
    theirs = [word for segment in peer.transcribe(samples, **options)[0] for word in segment.words]
    matcher = difflib.SequenceMatcher(None, [word.text for word in ours], [word.word for word in theirs], False)
    pairs = [(ours[a + step], theirs[b + step]) for a, b, size in matcher.get_matching_blocks() for step in range(size)]
    gaps = np.abs([[one.start - other.start, one.end - other.end] for one, other in pairs])
    close = float(np.mean(gaps <= CLOSE_SECONDS + 1e-6))
    print(
        f"  {len(pairs)} of {len(ours)} words shared with faster-whisper, {close:.0%} of times within {CLOSE_SECONDS} s"
    )
    return close >= LEAST_CLOSE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["openai/whisper-tiny", "openai/whisper-base"])
    parser.add_argument("--audio", nargs="+", type=Path, help="English speech; by default espeak-ng's, 11 and 70 s")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    with tempfile.TemporaryDirectory() as folder:
        paths = arguments.audio or [speech(seconds, Path(folder)) for seconds in (11, 70)]
        recordings = {path.name: faster_whisper.decode_audio(str(path)) for path in paths}

    passed = []
    for name in arguments.models:
        transcriber = hs.Transcriber(name, weights="float32", kv_cache="float32")
        model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype="float32")
        peer = faster_whisper.WhisperModel(ctranslate2_folder(name), "cpu", compute_type="float32")
        for label, samples in recordings.items():
            print(f"{name}, {label}")
            for beams, follows in itertools.product([1, 5], [False, True][: 1 + (len(samples) > 30 * RATE)]):
                passed.append(has_same_tokens(transcriber, model, samples, beams, follows))
            passed.append(has_close_words(transcriber, peer, samples))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
