"""Measures the GPU's mean KL divergence from the CPU with unquantized activations, on the same GGUF files.

The first tokens run as a prompt and the last few one by one, so that both kinds of kernel count.
Exits with status 1 if one is over its bound.
"""

import argparse
import sys
from pydoc_data.topics import topics

import hotshoe as hs
import numpy as np
import torch
from accuracy import divergence
from gguf_files import gguf_file
from numpy.typing import NDArray

BOUNDS = {"float32": 1e-3, "float16": 1e-2}
DECODED = 8


def logits(driver: str, module: hs.Module, tokens: list[int]) -> NDArray[np.float32]:
    step = module.lookup_function_by_name("step")
    assert step
    edges = [0, *range(len(tokens) - DECODED, len(tokens) + 1)]
    context, rows = hs.Context(hs.Instance(driver)), []
    context.register_module(module)
    for start, end in zip(edges, edges[1:], strict=False):
        columns = [tokens[start:end], range(start, end), [0] * (end - start), range(-(-end // 32)), range(end - start)]
        rows.append(np.asarray(context.invoke(step, [np.array(c, np.int32) for c in columns]).result()[0]))
    return np.concatenate(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encodings", nargs="*", default=["bf16", "Q8_0", "Q4_K_M"])
    parser.add_argument("-n", "--tokens", type=int, default=136)
    arguments = parser.parse_args()

    print(f"| SmolLM2 | {' | '.join(BOUNDS)} |\n|---|--:|--:|")
    passed = True
    for encoding in arguments.encodings:
        path = gguf_file(f"135M-{encoding}")
        tokens = hs.Tokenizer.load(path).encode(" ".join(topics["execmodel"].split()))[: arguments.tokens]
        expected = torch.from_numpy(logits("cpu", hs.Module.load(path, quantize_activations=False), tokens))
        found = {
            name: divergence(expected, logits("gpu", hs.Module.load(path, activations=name), tokens)) for name in BOUNDS
        }
        passed &= all(found[name] < bound for name, bound in BOUNDS.items())
        print(f"| 135M-{encoding} |", *(f"{value:.1e} |" for value in found.values()), flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
