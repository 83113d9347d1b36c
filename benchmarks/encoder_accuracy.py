"""Compares published encoders and encoder-decoders, in float32, with sentence-transformers and transformers.

Exits with status 1 if a vector or score is off by over 1e-3, or a label or token differs.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import hotshoe as hs
import numpy as np
import sentence_transformers
import transformers
from samples import passages, sentences

BOUND = 1e-3
AWKWARD = [
    "",
    " spaces  and\nlines ",
    "Ça va très bien, merci.",
    "今日はいい天気ですね。",
    "Привет, мир! 🙂",
    "word " * 600,
]
REVIEWS = ["A warm, funny and moving film.", "I want my two hours back.", "Not bad at all.", "It is a film."]
# What was found, and whether that is good enough.
Finding = tuple[str, bool]


def difference(ours: object, theirs: object) -> Finding:
    largest = float(np.abs(np.asarray(ours) - np.asarray(theirs)).max())
    return f"differ by at most {largest:.1e}", largest <= BOUND


def embeddings(model: str, count: int) -> Finding:
    texts = [*passages(4 * count), *AWKWARD]
    theirs = sentence_transformers.SentenceTransformer(model, device="cpu").encode(texts, batch_size=1)
    with hs.Encoder(model, weights="float32") as encoder:
        finding, holds = difference(encoder.embed(texts, truncate=True), theirs)
    return f"{len(texts)} vectors {finding}", holds


def scores(model: str, count: int) -> Finding:
    query, documents = "How is an exception raised?", [*passages(4 * count), *AWKWARD[1:]]
    pairs: Any = [(query, document) for document in documents]
    theirs = sentence_transformers.CrossEncoder(model, device="cpu").predict(pairs, batch_size=1)
    with hs.Encoder(model, weights="float32") as encoder:
        finding, holds = difference(encoder.rerank(query, documents, truncate=True), theirs)
    return f"{len(documents)} scores {finding}", holds


def labels(model: str, count: int) -> Finding:
    texts = [*REVIEWS, *sentences(4 * count), *AWKWARD]
    theirs = transformers.pipeline("text-classification", model, device="cpu")(texts, truncation=True)
    with hs.Encoder(model, weights="float32") as encoder:
        ours = encoder.classify(texts, truncate=True)
    same = sum(mine.label == other["label"] for mine, other in zip(ours, theirs, strict=True))
    finding, holds = difference([mine.score for mine in ours], [other["score"] for other in theirs])
    return f"{same} of {len(texts)} labels are the same, and their scores {finding}", holds and same == len(texts)


def tokens(model: str, sources: list[str], **options: Any) -> Finding:
    """Greedily and with 4 beams. The rest comes from the model's generation config, on both sides."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model)
    reference = transformers.AutoModelForSeq2SeqLM.from_pretrained(model, dtype="float32")
    same = 0
    with hs.Generator(model, weights="float32", kv_cache="float32") as generator:
        for beams in (1, 4):
            replies = generator.generate_batch(sources, beam_size=beams, **options)
            for source, reply in zip(sources, replies, strict=True):
                inputs = tokenizer(source, return_tensors="pt")
                ids = reference.generate(**inputs, num_beams=beams, max_new_tokens=options["max_tokens"])[0].tolist()
                text = tokenizer.decode(ids, skip_special_tokens=True)
                ours, theirs = (
                    [id for id in side if id not in tokenizer.all_special_ids] for side in (reply.token_ids, ids)
                )
                if ours == theirs and reply.text == text:
                    same += 1
                else:
                    print(f"{model}, {beams} beams: {reply.text!r}, but wanted {text!r}", file=sys.stderr)
    return f"{same} of {2 * len(sources)} replies have the same tokens and text", same == 2 * len(sources)


def translations(model: str, count: int) -> Finding:
    tasks = ["translate English to German: {}", "{}\nWho is this sentence about? "]
    return tokens(model, [tasks[at % 2].format(text) for at, text in enumerate(sentences(count))], max_tokens=40)


def summaries(model: str, count: int) -> Finding:
    return tokens(model, [" ".join(sentences(10, seed)) for seed in range(max(count // 8, 1))], max_tokens=80)


CHECKS: dict[str, tuple[str, Callable[[str, int], Finding]]] = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", embeddings),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", embeddings),
    "e5": ("intfloat/e5-small-v2", embeddings),
    "multilingual": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", embeddings),
    "ms-marco": ("cross-encoder/ms-marco-MiniLM-L6-v2", scores),
    "sst-2": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", labels),
    "flan-t5": ("google/flan-t5-small", translations),
    "t5": ("google-t5/t5-small", translations),
    "bart": ("facebook/bart-large-cnn", summaries),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"all by default: {', '.join(CHECKS)}")
    parser.add_argument("--quick", action="store_true", help="a quarter of the input")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(CHECKS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")

    print("| Model | Finding |\n|---|---|")
    has_failed = False
    for name in arguments.models or CHECKS:
        model, check = CHECKS[name]
        finding, holds = check(model, 2 if arguments.quick else 8)
        print(f"| {model} | {'' if holds else 'FAILED: '}{finding} |", flush=True)
        has_failed |= not holds
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
