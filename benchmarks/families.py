"""Races Hotshoe against llama.cpp on other families, as `race.py` does: random weights at real shapes, in Q4_K_M.

families.py [NAME...]
"""

import json
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from gguf_files import FOLDER, llama_cpp_source, quantize
from race import best_rates
from runners import Hotshoe, LlamaCpp

THREADS, PROMPT, DECODE, ROUNDS = 2, 512, 64, 4


def sizes(model_type: str, vocabulary: int, width: int, depth: int, heads: list[int], **more: Any) -> dict[str, Any]:
    """`heads` are the count of query heads and of KV heads, and their width."""
    usual = {"model_type": model_type, "vocab_size": vocabulary, "hidden_size": width, "num_hidden_layers": depth}
    attention = dict(zip(["num_attention_heads", "num_key_value_heads", "head_dim"], heads, strict=True))
    return usual | attention | {"tie_word_embeddings": True} | more


MODELS = {
    "Gemma-3-1B": sizes("gemma3_text", 262144, 1152, 26, [4, 1, 256], intermediate_size=6912, sliding_window=512),
    "Qwen3.5-0.8B": sizes(
        "qwen3_5_text", 248320, 1024, 24, [8, 2, 256], intermediate_size=3584, linear_num_value_heads=16
    ),
    # The sizes of Granite 3's 1B-A400M.
    "Qwen3-MoE-1B": sizes(
        "qwen3_moe", 49152, 1024, 24, [16, 8, 64], moe_intermediate_size=512, num_experts=32, norm_topk_prob=True
    ),
}

# llama.cpp's converter, with a made-up SentencePiece vocabulary in place of the folder's.
CONVERT = """
import sys
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py"]
import convert_hf_to_gguf, conversion.base

def set_vocab(self):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    words = [f"t{number}" for number in range(self.hparams["vocab_size"] - len(tokens))]
    self.gguf_writer.add_tokenizer_model("llama")
    self.gguf_writer.add_token_list(tokens + words)
    self.gguf_writer.add_token_scores([0.0] * len(tokens + words))
    self.gguf_writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * len(words))

conversion.base.TextModel.__init_subclass__ = classmethod(lambda model, **_: setattr(model, "set_vocab", set_vocab))
del sys.argv[1]
convert_hf_to_gguf.main()
"""


def save_random(name: str, folder: Path) -> None:
    """The embeddings are large, so that tokens stay apart through the layers and spread over all experts."""
    config = transformers.AutoConfig.for_model(**MODELS[name])
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    model.to_empty(device="cpu").requires_grad_(False).tie_weights()
    torch.manual_seed(0)
    for key, weight in model.named_parameters():
        weight.copy_(torch.randn(weight.shape) * (1 if "embed" in key else 0.02) if weight.ndim > 1 else 0.5)
    model.save_pretrained(folder)
    # Gemma's converter counts the tokens.
    tokens = {"model": {"vocab": [0] * config.vocab_size}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokens))


def random_file(name: str) -> Path:
    path = FOLDER / "models" / f"{name}-Q4_K_M.gguf"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            folder, wide, narrow = (Path(scratch) / part for part in ["folder", "wide.gguf", "narrow.gguf"])
            save_random(name, folder)
            flags = ["--outtype", "bf16", "--outfile", str(wide), *["--no-mtp"] * name.startswith("Qwen3.5")]
            command = [sys.executable, "-c", CONVERT, str(llama_cpp_source()), str(folder), *flags]
            subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
            quantize(wide, "Q4_K_M", narrow, pure=False)
            narrow.rename(path)
    return path


def race(name: str) -> None:
    path, fresh = random_file(name), partial(random.choices, range(MODELS[name]["vocab_size"]))
    ours, theirs = Hotshoe(path, [], threads=THREADS), LlamaCpp(path, [], THREADS, PROMPT)
    prefill = best_rates([ours.prefill, theirs.prefill], partial(fresh, k=PROMPT), ROUNDS)
    decode = best_rates([ours.decode, theirs.decode], partial(fresh, k=DECODE), ROUNDS)
    cells = [f"{own:.1f} | {other:.1f} | **{own / other:.2f}**" for own, other in [prefill, decode]]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    random.seed(0)
    print("| Shape | Prefill | llama.cpp's | Ratio | Decode | llama.cpp's | Ratio |\n|---|--:|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or MODELS:
        race(name)
