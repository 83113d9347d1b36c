"""Compares Hotshoe's results with ONNX Runtime's on real models, each over several shapes in one context.

A call's difference is the largest in any output, as a share of that output's largest value.
Exits with status 1 if one is over its bound.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hotshoe as hs
import huggingface_hub
import numpy as np
import onnxruntime
from onnx_files import DOWNLOADS, EXPORTS, onnx_file

Inputs = dict[str, np.ndarray]
NAMES = [*DOWNLOADS, *EXPORTS, *(f"{name}-dynamo" for name in EXPORTS)]
BOUND = 1e-4
# In the int8 model a last-bit difference now and then moves one activation by a step. Layer by layer that grows to the
# size of the quantization error itself, so a third of its calls must meet BOUND and the others only this.
# On Piper, ONNX Runtime differs from itself by more than BOUND when its optimizations are turned off.
BOUNDS = {"minilm-int8": 0.2, "piper": 1e-3}


def calls(name: str, session: onnxruntime.InferenceSession) -> Iterator[Inputs]:
    """Arguments of changing shapes for the model of this name, at its full size or not."""
    random, shapes = np.random.default_rng(0), {spec.name: spec.shape for spec in session.get_inputs()}
    match name.partition("-")[0]:
        case "minilm":
            for batch, tokens in [(1, 16), (3, 7), (1, 1), (2, 40), (1, 16), (2, 3), (1, 5), (1, 4), (1, 2)]:
                ids = random.integers(1000, 30000, (batch, tokens))
                mask = (np.arange(tokens) < tokens - 2 * np.arange(batch)[:, None]).astype(np.int64)
                yield {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        case "resnet18":
            for batch, height, width in [(1, 224, 224), (3, 64, 96), (2, 45, 33)]:
                yield {"pixel_values": random.standard_normal((batch, 3, height, width), np.float32)}
        case "vit":
            for batch in [1, 3, 1]:
                yield {"pixel_values": random.standard_normal((batch, *shapes["pixel_values"][1:]), np.float32)}
        case "distilgpt2":
            yield from _decoding(session, random, {key: shape for key, shape in shapes.items() if "past" in key})
        case "piper":
            for phonemes, pace in [("həlˈoʊ wˈɜːld.", 1.0), ("ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps.", 1.2)]:
                yield speech(phonemes, [0, pace, 0])


def _decoding(
    session: onnxruntime.InferenceSession, random: np.random.Generator, shapes: dict[str, Any]
) -> Iterator[Inputs]:
    """A prompt, then steps that each take the keys and values of the one before. The second row is padded."""
    for batch in [1, 2]:
        past = {key: np.zeros((batch, shape[1], 0, shape[3]), np.float32) for key, shape in shapes.items()}
        for start, end in [(0, 6), (6, 7), (7, 8), (8, 11)]:
            mask = np.ones((batch, end), np.int64)
            mask[1:, 1:3] = 0
            ids, positions = random.integers(100, size=(batch, end - start)), np.tile(np.arange(start, end), (batch, 1))
            inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, **past}
            yield inputs
            past = dict(zip(past, session.run(None, inputs)[1:], strict=True))


def speech(phonemes: str, scales: list[float]) -> Inputs:
    """Piper's arguments. The scales are those of the noise, the length, and the noise in the durations."""
    repository, file = DOWNLOADS["piper"]
    config = json.loads(Path(huggingface_hub.hf_hub_download(repository, f"{file}.json")).read_bytes())
    ids = [config["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array(scales, np.float32)}


def differences(name: str, path: Path, **settings: Any) -> list[float]:
    """One for each call."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    ours, theirs = hs.Module.load(path, **settings), onnxruntime.InferenceSession(path, options)
    pairs = (zip(ours(**inputs), theirs.run(None, inputs), strict=True) for inputs in calls(name, theirs))
    return [max(_difference(np.asarray(found), wanted) for found, wanted in results) for results in pairs]


def _difference(found: np.ndarray, wanted: np.ndarray) -> float:
    fits = (found.dtype, found.shape) == (wanted.dtype, wanted.shape) and np.isfinite(found).all()
    return float(np.abs(found - wanted).max() / np.abs(wanted).max() if fits else np.inf)


def agrees(name: str, found: list[float]) -> bool:
    """Whether these differences are within the model's bounds."""
    close_calls = sum(difference <= BOUND for difference in found)
    return max(found) <= BOUNDS.get(name, BOUND) and (name != "minilm-int8" or 3 * close_calls >= len(found))


def speaks() -> bool:
    """Whether Piper, with its usual noise, makes about a second of sound that is new each time."""
    voice, inputs = hs.Module.load(onnx_file("piper")), speech("həlˈoʊ wˈɜːld.", [0.667, 1, 0.333])
    takes = [np.asarray(voice(**inputs)[0]).ravel() for _ in range(2)]
    are_speech = all(10_000 < take.size < 50_000 and 0.01 < take.std() < 0.5 for take in takes)
    return are_speech and not np.array_equal(takes[0], takes[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    names, passed = parser.parse_args().names, []
    print(f"ONNX Runtime {onnxruntime.__version__}\n\n| Model | Median | Largest | Bound |\n|---|--:|--:|--:|")
    for name in names:
        found = differences(name, onnx_file(name))
        passed.append(agrees(name, found))
        print(f"| {name} | {np.median(found):.0e} | {max(found):.0e} | {BOUNDS.get(name, BOUND):.0e} |", flush=True)
    if "piper" in names:
        passed.append(speaks())
        print(f"\nWith noise, Piper {'speaks' if passed[-1] else 'does not speak'}.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
