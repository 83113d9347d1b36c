"""Races Hotshoe against faster-whisper at transcribing 11 seconds and 5 minutes of speech, from file to text.

Both sides use 5 beams, timestamps and the previous text, and are told the language. The temperature stays 0, since
falling back would leave the amount of work to chance. The speech comes from espeak-ng. Exits with status 1 if the
transcripts disagree, or if the time grows faster than the input.
"""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import faster_whisper
import hotshoe as hs
from ctranslate2_files import ctranslate2_folder
from duel import PRECISIONS, Table, flags, likeness
from samples import speech

SIZES = ["tiny", "base"]
OPTIONS: dict[str, Any] = {"language": "en", "beam_size": 5, "temperature": 0.0}
# One different timestamp moves every later window.
LEAST_LIKENESS = 0.8


class Sides:
    """Each side keeps its last transcript."""

    def __init__(self, size: str, precision: str, threads: int) -> None:
        model = f"openai/whisper-{size}"
        self.transcriber = hs.Transcriber(model, threads=threads, **PRECISIONS[precision])
        self.peer = faster_whisper.WhisperModel(
            ctranslate2_folder(model), "cpu", compute_type=precision, cpu_threads=threads
        )
        self.our_text = self.their_text = ""

    def ours(self, path: Path) -> None:
        self.our_text = self.transcriber.transcribe(path, **OPTIONS).text

    def theirs(self, path: Path) -> None:
        self.their_text = "".join(segment.text for segment in self.peer.transcribe(str(path), **OPTIONS)[0])

    def race(self, table: Table, labels: list[str], path: Path, rounds: int) -> None:
        table.race(labels, partial(self.ours, path), partial(self.theirs, path), rounds)
        share = likeness([self.our_text], [self.their_text])
        words = f"{len(self.our_text.split())} and {len(self.their_text.split())} words"
        table.check(share >= LEAST_LIKENESS, f"{', '.join(labels)}: the transcripts share {share:.0%} of their {words}")


def run(arguments: argparse.Namespace, folder: Path) -> None:
    short = arguments.audio or speech(11, folder)
    minutes = 1 if arguments.quick else 5
    long = speech(60 * minutes, folder)
    table = Table("faster-whisper", faster_whisper.__version__, arguments.threads)
    for size, precision in itertools.product(arguments.models, arguments.precisions):
        sides, labels = Sides(size, precision, arguments.threads), [f"whisper-{size}", precision]
        sides.ours(short)
        sides.theirs(short)
        if "short" in arguments.lengths:
            sides.race(table, [*labels, short.name if arguments.audio else "11 s"], short, arguments.rounds)
        if "long" in arguments.lengths:
            sides.race(table, [*labels, f"{minutes} min"], long, arguments.long_rounds)
    if "scaling" in arguments.lengths and not arguments.quick:
        # Half a minute would be one window, which has no previous text to read.
        sides = Sides(arguments.models[0], arguments.precisions[-1], arguments.threads)
        sides.ours(short)
        small, large = (partial(sides.ours, speech(seconds, folder)) for seconds in (60, 600))
        table.check_scaling(f"whisper-{arguments.models[0]}: 1 and 10 minutes", small, large, arguments.long_rounds)
    table.finish()


def main() -> None:
    parser, lengths = flags(__doc__), ["short", "long", "scaling"]
    parser.add_argument("-m", "--models", nargs="+", default=SIZES, help="sizes of Whisper")
    parser.add_argument("-l", "--lengths", nargs="+", choices=lengths, default=lengths)
    parser.add_argument("--long-rounds", type=int, default=1, help="the rounds on minutes of speech")
    parser.add_argument("--audio", type=Path, help="a recording in English, in place of the 11 seconds")
    with tempfile.TemporaryDirectory() as folder:
        run(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()
