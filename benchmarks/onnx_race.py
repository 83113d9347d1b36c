"""Races Hotshoe against ONNX Runtime on the same ONNX files, through each one's blocking Python call."""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import hotshoe as hs
import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx_files import onnx_file
from timing import best_times, duration

Inputs = dict[str, NDArray[np.generic]]
RANDOM = np.random.default_rng(0)
TRIVIAL = '<ir_version: 10, opset_import: ["": 21]> main (float[4] x) => (float[4] y) { y = Relu(x) }'


def text(batch: int, tokens: int) -> Inputs:
    ids = RANDOM.integers(1000, 30000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def image() -> Inputs:
    return {"pixel_values": RANDOM.standard_normal((1, 3, 224, 224), dtype=np.float32)}


def decode_step(past: int) -> Inputs:
    names = [f"past_key_values.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    return {
        "input_ids": np.array([[464]]),
        "attention_mask": np.ones((1, past + 1), np.int64),
        "position_ids": np.array([[past]]),
        **{name: RANDOM.standard_normal((1, 12, past, 64), dtype=np.float32) for name in names},
    }


def phonemes() -> Inputs:
    """With no noise, so that both sides speak for equally long."""
    ids = RANDOM.integers(1, 100, (1, 100))
    return {"input": ids, "input_lengths": np.array([100]), "scales": np.array([0, 1, 0], np.float32)}


# A file, what it is given, the inputs that it cycles through, and the calls of one round.
COURSES: list[tuple[str, str, Callable[[], list[Inputs]], int]] = [
    ("trivial", "4 values", lambda: [{"x": np.ones(4, np.float32)}], 20_000),
    ("minilm", "1 × 16 tokens", lambda: [text(1, 16)], 50),
    ("minilm", "32 × 128 tokens", lambda: [text(32, 128)], 1),
    ("minilm-int8", "1 × 16 tokens", lambda: [text(1, 16)], 50),
    ("minilm-int8", "32 × 128 tokens", lambda: [text(32, 128)], 1),
    ("resnet18", "1 image", lambda: [image()], 10),
    ("vit", "1 image", lambda: [image()], 2),
    ("distilgpt2", "1 token, a new shape each call", lambda: [decode_step(past) for past in range(32, 96)], 64),
    ("piper", "100 phonemes", lambda: [phonemes()], 2),
]


def race(path: Path, inputs: list[Inputs], repeats: int, threads: int) -> list[float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    module = hs.Module.load(path, threads=threads)

    def ours(feeds: Iterator[Inputs]) -> object:
        return module(**next(feeds))

    def theirs(feeds: Iterator[Inputs]) -> object:
        return session.run(None, next(feeds))

    return best_times([partial(call, itertools.cycle(inputs)) for call in (ours, theirs)], repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="all of them by default")
    parser.add_argument("-t", "--threads", type=int, default=2)
    arguments = parser.parse_args()

    print(f"ONNX Runtime {onnxruntime.__version__}, {arguments.threads} threads\n")
    print("| Model | Input | Hotshoe | ONNX Runtime | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        trivial = Path(folder) / "trivial.onnx"
        onnx.save(onnx.parser.parse_model(TRIVIAL), trivial)
        for name, given, inputs, repeats in COURSES:
            if name in (arguments.models or [name]):
                path = trivial if name == "trivial" else onnx_file(name)
                ours, theirs = race(path, inputs(), repeats, arguments.threads)
                print(
                    f"| {name} | {given} | {duration(ours)} | {duration(theirs)} | **{theirs / ours:.2f}** |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
