"""What the races of embedding, translation and transcription share: their flags, their table and their checks."""

import argparse
import difflib
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from timing import best_times, duration

# Hotshoe's settings for each of a peer's precisions.
PRECISIONS: dict[str, dict[str, Any]] = {
    "float32": {"weights": "float32", "kv_cache": "float32"},
    "int8": {"weights": "int8"},
}
# Ten times the input may take this many times as long.
MOST_GROWTH = 11


def flags(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-p", "--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-r", "--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="less input, and no check of scaling")
    return parser


class Table:
    """Prints each row as it is measured, and the checks below them."""

    def __init__(self, peer: str, version: str, threads: int) -> None:
        self.notes: list[str] = []
        self.has_failed = False
        print(f"{peer} {version}, {threads} threads\n")
        print(f"| Model | Precision | Input | Hotshoe | {peer} | Ratio |\n|---|---|---|--:|--:|--:|")

    def race(self, labels: list[str], ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> None:
        mine, peers = best_times([ours, theirs], rounds=rounds)
        print(f"| {' | '.join(labels)} | {duration(mine)} | {duration(peers)} | **{peers / mine:.2f}** |", flush=True)

    def check(self, holds: bool, finding: str) -> None:
        self.has_failed |= not holds
        self.notes.append(f"- {'' if holds else 'FAILED: '}{finding}")

    def check_scaling(self, label: str, small: Callable[[], object], large: Callable[[], object], rounds: int) -> None:
        """`large` does ten times the work of `small`."""
        less, more = best_times([small, large], rounds=rounds)
        self.check(more <= MOST_GROWTH * less, f"{label} take {duration(less)} and {more / less:.1f} times that")

    def finish(self) -> None:
        """Exits with status 1 if a check failed."""
        print("", *self.notes, sep="\n")
        sys.exit(self.has_failed)


def likeness(ours: Iterable[str], theirs: Iterable[str]) -> float:
    """The share of words that two sides' texts have in common, in order."""
    left, right = (re.findall(r"\w+", " ".join(texts).lower()) for texts in (ours, theirs))
    return difflib.SequenceMatcher(None, left, right, autojunk=False).ratio()
