"""The most tokens per second that this machine's arithmetic and memory allow a model."""

import functools
import json
import math
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gguf
from gguf_files import FOLDER

FLOAT_TYPES = {"F32", "F16", "BF16"}
# Their products must be widened to 32 bits one by one. Those of other block types can be summed in 16.
WIDE_TYPES = {"Q8_0", "IQ4_NL", "IQ4_XS"}


@functools.cache
def _program() -> Path:
    path = FOLDER / "ceilings"
    subprocess.run(["rustc", "--edition=2024", "-O", Path(__file__).with_suffix(".rs"), "-o", path], check=True)
    return path


def measure(threads: int) -> dict[str, float]:
    """Per second: `bandwidth` in bytes and, on x86, multiply-adds: `floats`, and `vnni` or `bytes` and `chains`."""
    rates: dict[str, float] = json.loads(subprocess.check_output([_program(), str(threads)]))
    return rates


@dataclass
class Work:
    """What one token of a model with a tied head costs."""

    weight_bytes: float
    # The multiply-adds of a prompt token, by the kind of rate. Of the last layer it needs only the attention.
    products: dict[str, float]
    # For each position that it attends to.
    kv_bytes: float
    attention_products: float

    @classmethod
    def of(cls, path: Path, int8: bool) -> "Work":
        """As the GGUF file stores the model, or with `weights="int8"`."""
        tensors = [tensor for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) == 2]
        layers = sum(tensor.name.endswith("attn_q.weight") for tensor in tensors)
        work = cls(0, {"floats": 0, "bytes": 0, "chains": 0}, 0, 0)
        for tensor in tensors:
            stored, (*_, layer, part, _) = tensor.tensor_type.name, ["", *tensor.name.split(".")]
            work.weight_bytes += tensor.n_elements if int8 else tensor.n_bytes
            if part in ("attn_q", "attn_k", "attn_v") or (layer and int(layer) < layers - 1):
                kind = "floats" if stored in FLOAT_TYPES else "bytes" if stored in WIDE_TYPES else "chains"
                work.products["chains" if int8 else kind] += tensor.n_elements
            if part == "attn_q":
                work.attention_products += 2 * int(tensor.shape[1])
            if part in ("attn_k", "attn_v"):
                work.kv_bytes += 2 * int(tensor.shape[1])
        return work

    def prefill_ceiling(self, rates: dict[str, float], positions: float) -> float:
        """For tokens that attend to this many `positions` on average. NaN where the arithmetic is not measured."""
        if "floats" not in rates:
            return math.nan
        seconds = sum(count / (rates.get(kind) or rates["vnni"]) for kind, count in self.products.items())
        return 1 / (seconds + positions * self.attention_products / rates["floats"])

    def decode_ceiling(self, rates: dict[str, float], positions: float) -> float:
        return rates["bandwidth"] / (self.weight_bytes + positions * self.kv_bytes)
