"""Times what the engine adds to single requests: batching, prefix reuse, speculation and constraints.

engine.py [batch] [turn] [lookup] [schema]
"""

import inspect
import random
import sys
import textwrap
import time
from functools import partial
from typing import Any

import hotshoe as hs
from gguf_files import hub_folder
from runners import CTranslate2
from timing import best_times

THREADS = 2
SEQUENCES, STEPS = 16, 64
PREFIX, REPLY, FOLLOW_UP = 2000, 32, 24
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

    own, other = (SEQUENCES * STEPS / seconds for seconds in best_times([ours, theirs]))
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


def lookup() -> None:
    source = inspect.getsource(textwrap.shorten) + inspect.getsource(textwrap.fill)
    edit = f"Rename the variable `w` to `wrapper` in this code, and give all of it back.\n\n```python\n{source}```"
    for weights in ["q8_0", "q4_0"]:
        generators = [load("1.7B", weights, speculation=speculation) for speculation in ["lookup", "off"]]
        for task, messages, limit in [
            ("copy and edit", [{"role": "user", "content": edit}], 256),
            ("story", STORY, 128),
        ]:
            # This also leaves the prompt cached, so that only decoding is timed.
            replies = [generator.chat(messages, max_tokens=limit, **GREEDY).token_ids for generator in generators]
            if replies[0] != replies[1]:
                raise SystemExit(f"speculation changed the reply to {task}")
            runners = [partial(generator.chat, messages, max_tokens=limit, **GREEDY) for generator in generators]
            guessing, plain = (len(replies[0]) / seconds for seconds in best_times([*runners], rounds=4))
            row(
                f"Lookup, {task}, 1.7B {weights}", f"{guessing:.1f}/s", f"off: {plain:.1f}/s", f"{guessing / plain:.2f}"
            )


def schema() -> None:
    generator = load("360M", "q8_0")
    explorers = {"type": "array", "items": EXPLORER, "minItems": 5, "maxItems": 5}
    constrained = partial(generator.chat, TRAVELLERS, json_schema=explorers, max_tokens=200, **GREEDY)
    count = constrained().usage.completion_tokens
    free = partial(generator.chat, TRAVELLERS, max_tokens=count, ignore_eos=True, **GREEDY)
    own, other = (count / seconds for seconds in best_times([constrained, free]))
    row(f"A JSON schema, {count} tokens, 360M q8_0", f"{own:.1f}/s", f"none: {other:.1f}/s", f"{own / other:.3f}")


if __name__ == "__main__":
    random.seed(0)
    print("| Work | Hotshoe | Beside | Ratio |\n|---|--:|--:|--:|")
    for benchmark in [batch, turn, lookup, schema]:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
