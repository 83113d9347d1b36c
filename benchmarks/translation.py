"""Races Hotshoe against CTranslate2 at translating with flan-t5-small and 4 beams, from text to text.

Every timed reply has 32 tokens, so that both sides do the same work, and no source comes twice, so that no cache
helps. Exits with status 1 if replies of their natural length disagree, or if the time grows faster than the input.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import ctranslate2
import hotshoe as hs
import tokenizers
from ctranslate2_files import ctranslate2_folder
from duel import PRECISIONS, Table, flags, likeness
from samples import sentences

MODEL = "google/flan-t5-small"
BEAMS, TOKENS, BATCH = 4, 32, 16
# In float32. The two sides end a search by different rules.
LEAST_LIKENESS = 0.9
# Takes the sources, and the fewest and the most tokens of a reply.
Translate = Callable[[list[str], int, int], list[str]]


def hotshoe_translator(precision: str, threads: int) -> Translate:
    generator = hs.Generator(MODEL, threads=threads, **PRECISIONS[precision])

    def translate(sources: list[str], fewest: int, most: int) -> list[str]:
        replies = generator.generate_batch(sources, beam_size=BEAMS, min_tokens=fewest, max_tokens=most)
        return [reply.text for reply in replies]

    return translate


def peer_translator(precision: str, threads: int) -> Translate:
    folder = ctranslate2_folder(MODEL)
    translator = ctranslate2.Translator(folder, compute_type=precision, intra_threads=threads)
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    ids = tokenizer.get_vocab()

    def translate(sources: list[str], fewest: int, most: int) -> list[str]:
        options: dict[str, Any] = {"beam_size": BEAMS, "min_decoding_length": fewest, "max_decoding_length": most}
        results = translator.translate_batch([tokenizer.encode(source).tokens for source in sources], **options)
        return [tokenizer.decode([ids[token] for token in result.hypotheses[0]]) for result in results]

    return translate


def sources() -> Iterator[str]:
    """Two sentences each, which come to about 40 tokens."""
    return (f"translate English to German: {' '.join(sentences(2, seed))}" for seed in itertools.count())


def work(translate: Translate, fresh: Iterator[str], calls: int, size: int) -> Callable[[], object]:
    return lambda: [translate([*itertools.islice(fresh, size)], TOKENS, TOKENS) for _ in range(calls)]


def check_replies(table: Table, precision: str, ours: list[str], theirs: list[str], exact: list[str]) -> None:
    """Any rounding to int8 changes most of this small model's replies, so there each side is held against float32."""
    mine, peers = likeness(ours, exact), likeness(theirs, exact)
    if precision == "float32":
        table.check(mine >= LEAST_LIKENESS, f"float32: the replies share {mine:.0%} of their words")
    else:
        table.check(mine >= peers, f"{precision}: {mine:.0%} of the words are float32's, and {peers:.0%} of the peer's")


def main() -> None:
    arguments = flags(__doc__).parse_args()
    alone = 4 if arguments.quick else BATCH
    trial = [f"translate English to German: {sentence}" for sentence in sentences(3 * BATCH)]
    exact = peer_translator("float32", arguments.threads)(trial, 0, 64)

    table = Table("CTranslate2", ctranslate2.__version__, arguments.threads)
    for precision in arguments.precisions:
        sides = [(make(precision, arguments.threads), sources()) for make in (hotshoe_translator, peer_translator)]
        our_replies, their_replies = (translate(trial, 0, 64) for translate, _ in sides)
        check_replies(table, precision, our_replies, their_replies, exact)

        for given, calls, size in [(f"{alone} texts, one at a time", alone, 1), (f"a batch of {BATCH}", 1, BATCH)]:
            ours, theirs = (work(*side, calls, size) for side in sides)
            table.race([MODEL.split("/")[1], precision, given], ours, theirs, arguments.rounds)
        if not arguments.quick:
            small, large = (work(*sides[0], 1, size) for size in (BATCH, 10 * BATCH))
            table.check_scaling(f"{precision}: batches of {BATCH} and {10 * BATCH}", small, large, arguments.rounds)
    table.finish()


if __name__ == "__main__":
    main()
