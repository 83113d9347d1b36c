"""Races Hotshoe against llama-cpp-python on the same GGUF files, and prints a table in tokens per second.

Both are timed through their public calls on fresh random token ids, so that no prefix cache helps. They warm up, take
turns, and each keeps its best round. Hotshoe's times include choosing a token; llama.cpp's do not.
"""

import argparse
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import hotshoe as hs
import llama_cpp
from gguf_files import gguf_file


@dataclass(frozen=True)
class Course:
    threads: int
    prompt: int
    decode: int
    depth: int
    rounds: int


class Hotshoe:
    def __init__(self, path: str, course: Course, history: list[int]) -> None:
        self.generator = hs.Generator(path, threads=course.threads)
        self.history = history

    def prefill(self, tokens: list[int]) -> None:
        self.generator.generate(self.history + tokens, max_tokens=1, temperature=0)

    def decode(self, tokens: list[int]) -> None:
        self.generator.generate(self.history + tokens[:1], max_tokens=len(tokens), temperature=0, ignore_eos=True)


class LlamaCpp:
    def __init__(self, path: str, course: Course, history: list[int]) -> None:
        context = course.depth + max(course.prompt, course.decode)
        self.model = llama_cpp.Llama(
            path,
            n_ctx=context,
            n_threads=course.threads,
            n_threads_batch=course.threads,
            flash_attn=True,
            verbose=False,
        )
        self.model.eval(history)
        self.depth = len(history)

    def prefill(self, tokens: list[int]) -> None:
        self.model.n_tokens = self.depth
        self.model.eval(tokens)

    def decode(self, tokens: list[int]) -> None:
        self.model.n_tokens = self.depth
        for token in tokens:
            self.model.eval([token])


def best_rates(
    runners: list[Callable[[list[int]], None]], fresh_tokens: Callable[[], list[int]], rounds: int
) -> list[float]:
    """The first round of each runner only warms it up."""
    rates: list[list[float]] = [[] for _ in runners]
    for _ in range(rounds + 1):
        for runner, own_rates in zip(runners, rates, strict=True):
            tokens = fresh_tokens()
            time.sleep(0.1)  # The other side's threads stop spinning.
            start = time.perf_counter()
            runner(tokens)
            own_rates.append(len(tokens) / (time.perf_counter() - start))
    return [max(own_rates[1:]) for own_rates in rates]


def race(name: str, course: Course) -> str:
    path, seeded = str(gguf_file(name)), random.Random(0)
    vocabulary = range(hs.Tokenizer.load(path).vocabulary_size)
    history = seeded.choices(vocabulary, k=course.depth)
    ours, theirs = Hotshoe(path, course, history), LlamaCpp(path, course, history)
    cells = [name]
    for runners, count in [
        ([ours.prefill, theirs.prefill], course.prompt),
        ([ours.decode, theirs.decode], course.decode),
    ]:
        our_rate, their_rate = best_rates(list(runners), partial(seeded.choices, vocabulary, k=count), course.rounds)
        cells += [f"{our_rate:.1f}", f"{their_rate:.1f}", f"**{our_rate / their_rate:.2f}**"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["360M-Q4_0", "360M-Q8_0"], help="SmolLM2 size and encoding")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-p", "--prompt", type=int, default=512, help="tokens to prefill")
    parser.add_argument("-n", "--decode", type=int, default=64, help="tokens to decode")
    parser.add_argument("-d", "--depth", type=int, default=0, help="tokens already in the KV cache")
    parser.add_argument("-r", "--rounds", type=int, default=5)
    arguments = vars(parser.parse_args())
    models, course = arguments.pop("models"), Course(**arguments)

    print(f"llama-cpp-python {llama_cpp.__version__}, {course}\n")
    print("| SmolLM2 | Prefill | llama.cpp | Ratio | Decode | llama.cpp | Ratio |\n|---|--:|--:|--:|--:|--:|--:|")
    for name in models:
        print(race(name, course), flush=True)


if __name__ == "__main__":
    main()
