"""Compares Hotshoe's and llama.cpp's mean KL divergence from `transformers` in float32, on the same GGUF files.

The text is English prose that every Python ships: its language reference, as `pydoc` holds it.
`+KV` after an encoding puts the keys and values of both in Q8_0.
Exits with status 1 if Hotshoe's divergence is more than 1.15 times llama.cpp's.
"""

import argparse
import sys
from pydoc_data.topics import topics

import hotshoe as hs
import llama_cpp
import numpy as np
import torch
import transformers
from gguf_files import gguf_file, hub_folder
from numpy.typing import ArrayLike

SIZE = "135M"
WINDOW = 512
TOPICS = ["execmodel", "objects", "exceptions", "function", "import", "compound"]
ALLOWED_RATIO = 1.15
# By whether it is quantized: the KV cache in each runtime's terms.
KV_CACHES = {False: ("float16", llama_cpp.GGML_TYPE_F16), True: ("q8_0", llama_cpp.GGML_TYPE_Q8_0)}


def divergence(expected: torch.Tensor, logits: ArrayLike) -> float:
    """The mean over positions of KL(expected ‖ found), in nats. Both are given as logits."""
    wanted, found = (x.double().log_softmax(-1) for x in (expected, torch.from_numpy(np.array(logits))))
    return float((wanted.exp() * (wanted - found)).sum(-1).mean())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encodings", nargs="*", default=["Q8_0", "Q4_K_M", "Q4_0", "Q8_0+KV"])
    encodings = parser.parse_args().encodings

    folder = hub_folder(SIZE)
    tokenizer = hs.Tokenizer.load(folder)
    windows = [tokenizer.encode(" ".join(topics[topic].split()))[:WINDOW] for topic in TOPICS]
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        expected = [reference(torch.tensor([window])).logits[0] for window in windows]

    print(f"llama-cpp-python {llama_cpp.__version__}, {sum(map(len, windows))} tokens\n")
    print("| SmolLM2 | KL divergence | llama.cpp | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for encoding in encodings:
        path = str(gguf_file(f"{SIZE}-{encoding.removesuffix('+KV')}"))
        kv_cache, kv_type = KV_CACHES[encoding.endswith("+KV")]
        generator = hs.Generator(path, kv_cache=kv_cache)
        peer = llama_cpp.Llama(
            path, n_ctx=WINDOW, logits_all=True, flash_attn=True, type_k=kv_type, type_v=kv_type, verbose=False
        )
        ours = theirs = 0.0
        for window, wanted in zip(windows, expected, strict=True):
            ours += divergence(wanted, np.asarray(generator.logits(window))) / len(windows)
            peer.reset()
            peer.eval(window)
            theirs += divergence(wanted, peer.scores[: len(window)]) / len(windows)
        ratios.append(ours / theirs)
        print(f"| {SIZE}-{encoding} | {ours:.4f} | {theirs:.4f} | **{ratios[-1]:.2f}** |", flush=True)
    return 0 if all(ratio <= ALLOWED_RATIO for ratio in ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
