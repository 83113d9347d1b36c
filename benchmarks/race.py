"""Races Hotshoe against llama.cpp and CTranslate2 on SmolLM2, and prints a table in tokens per second.

Both sides are timed through their public calls on fresh random token ids, so that no prefix cache helps. They warm up,
take turns, and each keeps its best round. llama.cpp's times alone do not include choosing a token.

An entry is a file such as `360M-Q4_0`. With `@4096` it runs after that many tokens, and with `/2` against Hotshoe
itself, which it outnumbers in threads by that factor. `360M-int8` is `weights="int8"`, against CTranslate2.
"""

import argparse
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import ceilings
import ctranslate2
import hotshoe as hs
import llama_cpp
import race_report
from gguf_files import SLICE, gguf_file
from race_report import Rates, Row
from runners import CTranslate2, Hotshoe, LlamaCpp, Runner

OTHER_TYPES = ["Q2_K", "Q3_K", "Q4_1", "Q5_0", "Q5_1", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
ENTRIES = [
    *(f"{size}-{encoding}" for size in ["1.7B", "360M"] for encoding in ["Q4_0", "Q4_K_M", "Q8_0"]),
    *["360M-bf16", "360M-Q8_0@4096", "1.7B-int8", "360M-int8"],
    *(f"{SLICE}-{encoding}" for encoding in OTHER_TYPES),
    "360M-Q4_0/2",
]


@dataclass(frozen=True)
class Course:
    threads: int
    prompt: int
    decode: int
    rounds: int


def best_rates(
    runners: list[Callable[[list[int]], None]], fresh_tokens: Callable[[], list[int]], rounds: int
) -> list[float]:
    for runner in runners:
        runner(fresh_tokens()[:32])
    rates = [0.0 for _ in runners]
    for _ in range(rounds):
        for place, runner in enumerate(runners):
            tokens = fresh_tokens()
            time.sleep(0.1)  # The other side's threads stop spinning.
            start = time.perf_counter()
            runner(tokens)
            rates[place] = max(rates[place], len(tokens) / (time.perf_counter() - start))
    return rates


def race(entry: str, course: Course) -> Row:
    parts = re.fullmatch(r"([^-]+)-(\w+)(?:@(\d+))?(?:/(\d+))?", entry)
    if not parts:
        raise SystemExit(f"error: {entry!r} is no entry; see --help")
    size, encoding, depth, crowding = parts[1], parts[2], int(parts[3] or 0), int(parts[4] or 1)
    is_int8, threads, seeded = encoding == "int8", course.threads, random.Random(0)
    path = gguf_file(f"{size}-{'bf16' if is_int8 else encoding}")
    fresh = partial(seeded.choices, range(hs.Tokenizer.load(path).vocabulary_size))
    history, weights = fresh(k=depth), "int8" if is_int8 else None

    ours = Hotshoe(path, history, threads=threads * crowding, weights=weights)
    label = f"{size} {encoding}" + (f" after {depth:,} tokens" if depth else "")
    theirs: Runner
    if crowding > 1:
        label += f" on {threads * crowding} threads"
        peer, theirs = f"itself on {threads}", Hotshoe(path, history, threads=threads, weights=weights)
    elif is_int8:
        peer, theirs = "CTranslate2", CTranslate2(size, threads)
    else:
        peer, theirs = "llama.cpp", LlamaCpp(path, history, threads, depth + max(course.prompt, course.decode))

    prefill = best_rates([ours.prefill, theirs.prefill], partial(fresh, k=course.prompt), course.rounds)
    decode = best_rates([ours.decode, theirs.decode], partial(fresh, k=course.decode), course.rounds)
    machine, work = ceilings.measure(threads), ceilings.Work.of(path, is_int8)
    return Row(
        label,
        peer,
        Rates(prefill[0], prefill[1], work.prefill_ceiling(machine, depth + course.prompt / 2)),
        Rates(decode[0], decode[1], work.decode_ceiling(machine, depth + course.decode / 2)),
        machine,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entries", nargs="*", default=ENTRIES)
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-p", "--prompt", type=int, default=512, help="tokens to prefill")
    parser.add_argument("-n", "--decode", type=int, default=64, help="tokens to decode")
    parser.add_argument("-r", "--rounds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the table and the plot into docs/performance.md")
    arguments = vars(parser.parse_args())
    entries, write, course = arguments.pop("entries"), arguments.pop("write"), Course(**arguments)

    print(race_report.HEADER)
    rows = []
    for entry in entries:
        rows.append(race(entry, course))
        print(rows[-1], flush=True)
    peers = f"llama-cpp-python {llama_cpp.__version__} and CTranslate2 {ctranslate2.__version__}"
    footer = race_report.footer(rows, peers)
    print(f"\n{footer}")
    if write:
        race_report.write(rows, footer)


if __name__ == "__main__":
    main()
