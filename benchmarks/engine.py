"""Times what the engine adds to single requests: batching, prefix reuse, speculation and constraints.

engine.py [batch] [turn] [lookup] [schema]
"""

import inspect
import itertools
import random
import sys
import textwrap
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import hotshoe as hs
import numpy as np
from gguf_files import hub_folder
from runners import CTranslate2
from timing import best_times

THREADS = 2
SEQUENCES, STEPS = 16, 64
PREFIX, REPLY, FOLLOW_UP = 2000, 32, 24
LAP = 32
GREEDY: dict[str, Any] = {"temperature": 0}
STORY = [{"role": "user", "content": "Tell me a story about a lighthouse keeper who finds a map."}]
TRAVELLERS = [{"role": "user", "content": "List five explorers as JSON, with the name, birth year and deeds of each."}]
EXPLORER = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "born": {"type": "integer"}, "deeds": {"type": "string"}},
    "required": ["name", "born", "deeds"],
    "additionalProperties": False,
}


def load(size: str, weights: str, **settings: Any) -> hs.Generator:
    return hs.Generator(hub_folder(size), weights=weights, threads=THREADS, **settings)


def random_tokens(count: int) -> list[int]:
    return [random.randrange(100, 49000) for _ in range(count)]


def row(work: str, ours: str, beside: str, ratio: str) -> None:
    print(f"| {work} | {ours} | {beside} | **{ratio}** |", flush=True)


def batch() -> None:
    generator, peer = load("360M", "int8"), CTranslate2("360M", THREADS)

    def ours() -> None:
        prompts = [[token] for token in random_tokens(SEQUENCES)]
        generator.generate_batch(prompts, max_tokens=STEPS, ignore_eos=True, **GREEDY)

    def theirs() -> None:
        prompts = [peer.spell([token]) for token in random_tokens(SEQUENCES)]
        peer.model.generate_batch(prompts, min_length=STEPS, max_length=STEPS, include_prompt_in_result=False)

    own, other = (SEQUENCES * STEPS / seconds for seconds in best_times([ours, theirs], rounds=4))
    row(f"{SEQUENCES} sequences, 360M int8", f"{own:.0f}/s", f"CTranslate2: {other:.0f}/s", f"{own / other:.2f}")


def turn() -> None:
    generator, best = load("360M", "q8_0"), [float("inf")] * 2
    for _ in range(3):
        tokens = random_tokens(PREFIX)
        for place in range(2):
            start = time.perf_counter()
            stream = generator.stream(tokens, max_tokens=REPLY, ignore_eos=True, **GREEDY)
            first = next(stream)
            best[place] = min(best[place], time.perf_counter() - start)
            tokens += [token for chunk in [first, *stream] for token in chunk.token_ids] + random_tokens(FOLLOW_UP)
    work = f"First token of a second turn after {PREFIX:,} tokens, 360M q8_0"
    row(work, f"{best[1]:.3f} s", f"first turn: {best[0]:.2f} s", f"{best[1] / best[0]:.1%}")


def lap_times(stream: hs.Stream) -> tuple[list[int], list[float]]:
    """A reply, and the seconds that each `LAP` of its tokens took."""
    tokens: list[int] = []
    times = [time.perf_counter()]
    for chunk in stream:
        tokens += chunk.token_ids
        if len(tokens) % LAP == 0 or chunk.completion:
            times.append(time.perf_counter())
    return tokens, [end - start for start, end in itertools.pairwise(times)]


def decode_rates(rivals: list[Callable[[], hs.Stream]]) -> tuple[list[list[int]], list[float]]:
    """Each rival's reply, and its tokens per second.

    A reply takes seconds, over which the memory's speed drifts, so each lap keeps its own best round. That also leaves
    out the prompt, which only the first round reads.
    """
    by_rival = list(zip(*([lap_times(rival()) for rival in rivals] for _ in range(6)), strict=True))
    replies = [runs[0][0] for runs in by_rival]
    return replies, [len(runs[0][0]) / np.min([laps for _, laps in runs], axis=0).sum() for runs in by_rival]


def lookup() -> None:
    source = inspect.getsource(textwrap.shorten) + inspect.getsource(textwrap.fill)
    edit = f"Rename the variable `w` to `wrapper` in this code, and give all of it back.\n\n```python\n{source}```"
    generators = [load("1.7B", "q4_0", speculation=speculation) for speculation in ["lookup", "off"]]
    for task, messages, limit in [("copy and edit", [{"role": "user", "content": edit}], 256), ("story", STORY, 128)]:
        replies, (guessing, plain) = decode_rates(
            [partial(generator.stream, messages, max_tokens=limit, **GREEDY) for generator in generators]
        )
        if replies[0] != replies[1]:
            raise SystemExit(f"speculation changed the reply to {task}")
        row(f"Lookup, {task}, 1.7B q4_0", f"{guessing:.1f}/s", f"off: {plain:.1f}/s", f"{guessing / plain:.2f}")


def schema() -> None:
    stream = partial(load("360M", "q8_0").stream, TRAVELLERS, max_tokens=200, **GREEDY)
    explorers = {"type": "array", "items": EXPLORER, "minItems": 5, "maxItems": 5}
    _, (own, other) = decode_rates([partial(stream, json_schema=explorers), partial(stream, ignore_eos=True)])
    row("A JSON schema, 360M q8_0", f"{own:.1f}/s", f"none: {other:.1f}/s", f"{own / other:.2f}")


if __name__ == "__main__":
    random.seed(0)
    print("| Work | Hotshoe | Beside | Ratio |\n|---|--:|--:|--:|")
    for benchmark in [batch, turn, lookup, schema]:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
