"""Times the choice of a token among 151,936, as a share of a decode step of a model with Qwen3-0.6B's shape.

A step of a real model varies by more than sampling takes. So sampling is timed on a *replayer*: a model so small that
its step is little more than writing logits, which are given rows. A greedy step of it bounds the cost of greedy choice,
and each other case is charged what it adds to that. Real rows are SmolLM2's, spread over the larger vocabulary; flat
ones are standard normal.

Exits with status 1 if a share is above 3%.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import hotshoe as hs
import numpy as np
import torch
import transformers
from gguf_files import hub_folder
from numpy.typing import NDArray

VOCABULARY = 151_936
ROWS = 16
THREADS = 2
TOKENS = 64
ROUNDS = 25
HISTORY = 4096
ALLOWED_SHARE = 0.03
QWEN3 = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "head_dim": 128}
QWEN3 |= {"num_attention_heads": 16, "num_key_value_heads": 8, "tie_word_embeddings": True}

PENALTIES = {"repetition_penalty": 1.1, "presence_penalty": 0.5, "frequency_penalty": 0.1}
# Each has its options, and the length of its prompt.
CASES: dict[str, tuple[dict[str, Any], int]] = {
    "Greedy, with the writing of the logits": ({}, 1),
    "`temperature=1`": ({"temperature": 1}, 1),
    "`top_k=40`": ({"temperature": 1, "top_k": 40}, 1),
    "`top_p=0.9`": ({"temperature": 1, "top_p": 0.9}, 1),
    "`top_p=0.99`": ({"temperature": 1, "top_p": 0.99}, 1),
    "`min_p=0.05`": ({"temperature": 1, "min_p": 0.05}, 1),
    "`temperature=0.6, top_k=20, top_p=0.95`": ({"temperature": 0.6, "top_k": 20, "top_p": 0.95}, 1),
    f"Three penalties, after {HISTORY:,} tokens": (PENALTIES, HISTORY),
    f"`no_repeat_ngram_size=3`, after {HISTORY:,} tokens": ({"no_repeat_ngram_size": 3}, HISTORY),
    "`logit_bias` on 300 tokens": ({"logit_bias": dict.fromkeys(range(0, 150_000, 500), -1.0)}, 1),
    "`logprobs=20`": ({"logprobs": 20}, 1),
}


def real_rows(random: np.random.Generator) -> NDArray[np.float32]:
    """SmolLM2's logits at some places in English prose. Each new id stands for one of its rarer tokens."""
    with hs.Generator(hub_folder("135M")) as generator:
        tokens = generator.tokenizer.encode(" ".join(topics["execmodel"].split()))[: 16 * ROWS]
        rows = np.asarray(generator.logits(tokens))[15::16]
    size = rows.shape[1]
    rare = rows[:, random.integers(size // 2, size, VOCABULARY - size)]
    return np.hstack([rows, rare - random.exponential(size=rare.shape)], dtype=np.float32)


def blank_model(**sizes: Any) -> Any:
    config = transformers.AutoConfig.for_model("qwen3", vocab_size=VOCABULARY, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)  # type: ignore[no-untyped-call]
    return model.requires_grad_(False)


def replayer(rows: NDArray[np.float32], folder: Path) -> hs.Generator:
    """A model whose logits after token `t` are `rows[t % ROWS]`. Its window keeps long prompts from slowing it."""
    window = {"use_sliding_window": True, "sliding_window": 1, "max_window_layers": 0}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": ROWS}
    model = blank_model(hidden_size=ROWS, intermediate_size=ROWS, num_hidden_layers=1, **heads, **window)
    model.model.layers[0].self_attn.o_proj.weight.zero_()
    model.model.layers[0].mlp.down_proj.weight.zero_()
    model.model.embed_tokens.weight.copy_(torch.eye(ROWS)[torch.arange(VOCABULARY) % ROWS])
    # The last norm stretches a one-hot vector by the root of its length.
    model.lm_head.weight.copy_(torch.from_numpy(rows).T / ROWS**0.5)
    model.save_pretrained(folder)
    generator = hs.Generator(folder, threads=THREADS)
    np.testing.assert_allclose(np.asarray(generator.logits(list(range(ROWS)))), rows, atol=0.05)
    return generator


def decode(generator: hs.Generator, prompt: list[int], options: dict[str, Any]) -> float:
    """The mean seconds from one token to the next."""
    stream = iter(generator.stream(prompt, max_tokens=TOKENS + 2, seed=0, **options))
    next(stream)
    start = time.perf_counter()
    for _ in range(TOKENS):
        next(stream)
    return (time.perf_counter() - start) / TOKENS


def sampling_times(generator: hs.Generator, history: list[int]) -> list[float]:
    """The seconds of a greedy step, and what each other case adds. All take turns, and each keeps its best round."""
    timers = [partial(decode, generator, history[:length], options) for options, length in CASES.values()]
    greedy, *others = np.min([[timer() for timer in timers] for _ in range(ROUNDS)], axis=0)
    return [greedy, *(seconds - greedy for seconds in others)]


def decode_step(folder: Path) -> float:
    """The weights are random, which makes no difference to the time."""
    blank_model(**QWEN3).save_pretrained(folder)
    with hs.Generator(folder, weights="q4_0", threads=THREADS) as generator:
        return min(decode(generator, [0], {}) for _ in range(5))


def main() -> int:
    random = np.random.default_rng(0)
    history = random.integers(VOCABULARY, size=HISTORY).tolist()
    kinds = {"real": real_rows(random), "flat": random.standard_normal((ROWS, VOCABULARY), dtype=np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        step = decode_step(Path(folder) / "qwen3")
        times = [sampling_times(replayer(rows, Path(folder) / kind), history) for kind, rows in kinds.items()]

    print(f"A decode step takes {step * 1e3:.1f} ms, at Q4_0 on {THREADS} threads\n")
    print("| Options | Real logits | Share | Flat logits | Share |\n|---|--:|--:|--:|--:|")
    for name, *row in zip(CASES, *times, strict=True):
        print(f"| {name} |", *(f"{seconds * 1e6:.0f} µs | **{seconds / step:.1%}** |" for seconds in row))
    return 0 if np.max(times) <= ALLOWED_SHARE * step else 1


if __name__ == "__main__":
    sys.exit(main())
