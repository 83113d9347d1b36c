"""Compares Hotshoe's and llama.cpp's mean KL divergence from `transformers` in float32, on the same GGUF files.

The text is English prose that every Python ships: its language reference, as `pydoc` holds it.
`+KV` after an encoding puts the keys and values of both in Q8_0. `int8` is `weights="int8"`, against CTranslate2's.
Exits with status 1 if Hotshoe's divergence is more than 1.15 times llama.cpp's, or more than CTranslate2's.
"""

import argparse
import sys
from collections.abc import Callable
from pydoc_data.topics import topics

import hotshoe as hs
import llama_cpp
import numpy as np
import torch
import transformers
from gguf_files import gguf_file, hub_folder
from numpy.typing import ArrayLike
from runners import CTranslate2

SIZE = "135M"
WINDOW = 512
TOPICS = ["execmodel", "objects", "exceptions", "function", "import", "compound"]
ALLOWED_RATIOS = {"llama.cpp": 1.15, "CTranslate2": 1.0}
# By whether it is quantized: the KV cache in each runtime's terms.
KV_CACHES = {False: ("float16", llama_cpp.GGML_TYPE_F16), True: ("q8_0", llama_cpp.GGML_TYPE_Q8_0)}


def divergence(expected: torch.Tensor, logits: ArrayLike) -> float:
    """The mean over positions of KL(expected ‖ found), in nats. Both are given as logits."""
    wanted, found = (x.double().log_softmax(-1) for x in (expected, torch.from_numpy(np.array(logits))))
    return float((wanted.exp() * (wanted - found)).sum(-1).mean())


def rivals(encoding: str) -> tuple[hs.Generator, str, Callable[[list[int]], ArrayLike]]:
    """Hotshoe, its peer's name, and the peer's logits for some tokens."""
    if encoding == "int8":
        model = CTranslate2(SIZE, threads=2).model
        generator = hs.Generator(hub_folder(SIZE), weights="int8")
        return generator, "CTranslate2", lambda tokens: np.array(model.forward_batch([tokens]))[0]

    path = str(gguf_file(f"{SIZE}-{encoding.removesuffix('+KV')}"))
    kv_cache, kv_type = KV_CACHES[encoding.endswith("+KV")]
    peer = llama_cpp.Llama(
        path, n_ctx=WINDOW, logits_all=True, flash_attn=True, type_k=kv_type, type_v=kv_type, verbose=False
    )

    def logits(tokens: list[int]) -> ArrayLike:
        peer.reset()
        peer.eval(tokens)
        return np.array(peer.scores[: len(tokens)])

    return hs.Generator(path, kv_cache=kv_cache), "llama.cpp", logits


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encodings", nargs="*", default=["Q8_0", "Q4_K_M", "Q4_0", "Q8_0+KV", "int8"])
    encodings = parser.parse_args().encodings

    folder = hub_folder(SIZE)
    tokenizer = hs.Tokenizer.load(folder)
    windows = [tokenizer.encode(" ".join(topics[topic].split()))[:WINDOW] for topic in TOPICS]
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        expected = [reference(torch.tensor([window])).logits[0] for window in windows]

    print(f"llama-cpp-python {llama_cpp.__version__}, {sum(map(len, windows))} tokens\n")
    print("| SmolLM2 | KL divergence | Peer | Peer's | Ratio |\n|---|--:|---|--:|--:|")
    passed = True
    for encoding in encodings:
        generator, peer, peer_logits = rivals(encoding)
        ours = theirs = 0.0
        for window, wanted in zip(windows, expected, strict=True):
            ours += divergence(wanted, np.asarray(generator.logits(window))) / len(windows)
            theirs += divergence(wanted, peer_logits(window)) / len(windows)
        passed &= ours / theirs <= ALLOWED_RATIOS[peer]
        print(f"| {SIZE}-{encoding} | {ours:.4f} | {peer} | {theirs:.4f} | **{ours / theirs:.2f}** |", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
