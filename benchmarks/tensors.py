"""Times sharing and casting arrays beside PyTorch, and indexing a large file beside safetensors and gguf."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gguf
import hotshoe as hs
import numpy as np
import safetensors
import torch
from gguf_files import gguf_file
from timing import best_times, duration

THREADS = 2


def report(work: str, peer: str, runners: list[Callable[[], object]], repeats: int = 1) -> None:
    times = best_times(runners, repeats)
    ours, theirs = map(duration, times)
    print(f"| {work} | {ours} | {peer} | {theirs} | **{times[1] / times[0]:.2f}** |", flush=True)


def write_hollow_safetensors(path: Path) -> None:
    """3 GB in 300 tensors, whose data is a hole in the file."""
    size = 10_000_000
    entry = {"dtype": "BF16", "shape": [size // 2]}
    header = json.dumps({f"w{n}": entry | {"data_offsets": [n * size, (n + 1) * size]} for n in range(300)}).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + 300 * size)


def index(path: Path) -> None:
    hs.ParameterIndex().load(path)


def main() -> None:
    torch.set_num_threads(THREADS)
    print("| Work | Hotshoe | Peer | Time | Ratio |\n|---|--:|---|--:|--:|")
    large = np.random.default_rng(0).standard_normal(64 << 20, dtype=np.float32)
    for name, array in [("16", large[:16]), ("64 Mi", large)]:
        runners: list[Callable[[], object]] = [partial(hs.Tensor.from_array, array), partial(torch.from_numpy, array)]
        report(f"`from_array`, {name} values", "`torch.from_numpy`", runners, repeats=10_000)
    ours, theirs = hs.Tensor.from_array(large), torch.from_numpy(large)
    for dtype in ["bfloat16", "float16"]:
        runners = [partial(ours.to, dtype), partial(theirs.to, getattr(torch, dtype))]
        report(f"64 Mi values, float32 to {dtype}", "PyTorch", runners)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        write_hollow_safetensors(path)
        runners = [partial(index, path), partial(safetensors.safe_open, path, "np")]
        report("Index 3 GB of safetensors", "safetensors", runners)
    path = gguf_file("1.7B-bf16")
    report("Index 3.4 GB of GGUF, with its vocabulary", "gguf", [partial(index, path), partial(gguf.GGUFReader, path)])


if __name__ == "__main__":
    main()
