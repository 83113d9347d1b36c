"""Times loading a GGUF file up to its first token, against llama-cpp-python, and prints that with the peak memory.

Each run is a fresh process, timed from just before the constructor, and the runners take turns. The model's file is in
the page cache throughout. "Cold" means that Hotshoe's weight cache is empty, and "warm" that it has the entry. The
bound is 1.15 times the packed weights, plus the KV in use, plus 150 MB.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PROMPT = "Once upon a time"
CONTEXT = 512
COLD, WARM, PEER = "Hotshoe, cold", "Hotshoe, warm", "llama.cpp"


def hotshoe_runner(path: str, threads: int, cache: str, weights: str | None, outcome: str) -> Callable[[], object]:
    import hotshoe as hs

    def run() -> object:
        generator = hs.Generator(path, threads=threads, context=CONTEXT, cache_dir=cache, weights=weights)
        generator.generate(PROMPT, max_tokens=1, temperature=0)
        if generator.info["cache"] != outcome:
            raise RuntimeError(f"the cache must be {outcome!r}: {generator.info}")
        return generator

    return run


def llama_cpp_runner(path: str, threads: int) -> Callable[[], object]:
    import llama_cpp

    def run() -> object:
        model = llama_cpp.Llama(
            path, n_ctx=CONTEXT, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
        )
        model.create_completion(PROMPT, max_tokens=1, temperature=0)
        return model

    return run


def peak_bytes() -> int:
    """On Linux `ru_maxrss` starts at the peak of the parent process, so the kernel's own figure is read there."""
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure_here(runner: str, path: str, threads: int, cache: str, weights: str | None) -> None:
    if runner == PEER:
        run = llama_cpp_runner(path, threads)
    else:
        run = hotshoe_runner(path, threads, cache, weights, "built" if runner == COLD else "hit")
    start = time.perf_counter()
    model = run()
    print(json.dumps([time.perf_counter() - start, peak_bytes()]))
    del model  # Freeing it is not timed.


def kv_bytes(path: str) -> int:
    """Of float16 keys and values, for the prompt and its first token."""
    import hotshoe as hs

    index = hs.ParameterIndex()
    index.load(path)
    widths = [
        (entry.shape or [0])[0] for key, entry in index.items() if key.endswith(("attn_k.weight", "attn_v.weight"))
    ]
    return 2 * sum(widths) * (len(hs.Tokenizer.load(path).encode(PROMPT)) + 1)


def race(name: str, threads: int, weights: str | None, rounds: int) -> list[str]:
    from gguf_files import FOLDER, gguf_file

    path = str(gguf_file(name))
    results: dict[str, list[list[float]]] = {COLD: [], WARM: [], PEER: []}
    # Beside the models, since the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        cache = Path(scratch) / "cache"
        for _ in range(rounds + 1):
            shutil.rmtree(cache, ignore_errors=True)
            for runner, own in results.items():
                job = json.dumps([runner, path, threads, str(cache), weights])
                own.append(json.loads(subprocess.check_output([sys.executable, __file__, "--measure", job])))
        packed = sum(entry.stat().st_size for entry in cache.iterdir())

    # The first round only fills the page cache. A runner keeps its best time and its worst peak.
    times = {runner: min(seconds for seconds, _ in own[1:]) for runner, own in results.items()}
    bound, rows = 1.15 * packed + kv_bytes(path) + 150e6, []
    for runner, own in results.items():
        cells = [name, runner, f"{times[runner]:.3f} s", f"**{times[runner] / times[PEER]:.2f}**"]
        cells += [f"{max(peak for _, peak in own) / 1e6:.0f} MB", "" if runner == PEER else f"{bound / 1e6:.0f} MB"]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["1.7B-Q4_K_M"], help="SmolLM2 size and encoding")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-w", "--weights", help="what Hotshoe converts the weights to")
    parser.add_argument("-r", "--rounds", type=int, default=5)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure_here(*json.loads(arguments.measure))
        return

    import llama_cpp

    print(f"llama-cpp-python {llama_cpp.__version__}, {arguments.threads} threads\n")
    print("| SmolLM2 | Runner | To first token | Of llama.cpp's | Peak memory | Bound |\n|---|---|--:|--:|--:|--:|")
    for name in arguments.models:
        print(*race(name, arguments.threads, arguments.weights, arguments.rounds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
