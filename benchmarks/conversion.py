"""Checks `hotshoe convert` against llama.cpp's converter and encoders, and measures its memory, on Linux.

Exits with status 1 if llama.cpp gives other tokens for our file than for its own converter's, if an encoder's error is
more than 1.02 times llama.cpp's, or if converting holds more than 2.25 times the largest tensor.
"""

import ctypes
import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gguf
import llama_cpp
import numpy as np
import safetensors.torch
import torch
import transformers
from gguf_files import convert_with_llama_cpp, gguf_file, hub_folder, llama_cpp_source
from sentencepiece import sentencepiece_model_pb2

ALLOWED_ERROR_RATIO = 1.02
ALLOWED_TENSORS = 2.25
NEW_TOKENS = 48
PROSE = topics["execmodel"][:4000]
TEXTS = [PROSE, "It's  1234567 über\r\n\n 你好 🙂 e\u0301", " x", "<|im_start|>user\nHi<|im_end|>\n", "<s>a</s> b"]

STRETCH = {"rope_theta": 5e4, "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3_ROPE = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCH}
TINY_MODELS: dict[str, dict[str, Any]] = {
    "llama, llama3 rope": {"model_type": "llama", "rope_parameters": LLAMA3_ROPE, "attention_bias": True},
    "mistral, SentencePiece": {"model_type": "mistral", "sliding_window": None},
    "qwen2, YaRN": {"model_type": "qwen2", "rope_parameters": {"rope_type": "yarn", **STRETCH}},
    "qwen3, tied": {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
}


def convert(*arguments: str | Path) -> int:
    """Runs `hotshoe convert`, and gives its peak resident memory in bytes."""
    script = "import hotshoe.__main__ as m; assert m.main() == 0; print(open('/proc/self/status').read())"
    status = subprocess.run([sys.executable, "-c", script, "convert", *arguments], capture_output=True, text=True)
    if status.returncode != 0:
        raise RuntimeError(status.stderr)
    return 1024 * int(status.stdout.split("VmHWM:")[1].split()[0])


@functools.cache
def real_vocabulary(name: str) -> dict[str, Any]:
    """The `tokenizer.ggml` keys of a vocabulary in llama.cpp's tests. Its converter refuses those it does not know."""
    fields = gguf.GGUFReader(llama_cpp_source() / "models" / f"ggml-vocab-{name}.gguf").fields
    return {key.removeprefix("tokenizer.ggml."): field.contents() for key, field in fields.items()}


def save_tokenizer(folder: Path, model_type: str) -> int:
    """Saves Llama 2's tokenizer, Qwen2's or SmolLM2's. Gives the number of logits, with padding where that is usual."""
    if model_type == "mistral":
        keys = real_vocabulary("llama-spm")
        model = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
        for piece, score, kind in zip(keys["tokens"], keys["scores"], keys["token_type"], strict=True):
            model.pieces.add(piece=piece, score=score, type=kind)
        model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
        (folder / "tokenizer.model").write_bytes(model.SerializeToString())
        # Published files order the merges by score, where `transformers` 5 would order them by id.
        ids = {token: id for id, token in enumerate(keys["tokens"])}
        pairs = [(token[:cut], token[cut:]) for token in ids for cut in range(1, len(token))]
        merges = [pair for pair in pairs if pair[0] in ids and pair[1] in ids]
        merges.sort(key=lambda pair: -keys["scores"][ids[pair[0] + pair[1]]])
        options: dict[str, Any] = {"vocab": ids, "merges": merges, "add_bos_token": True}
        transformers.LlamaTokenizer(**options).save_pretrained(folder)
        return len(model.pieces)
    if model_type.startswith("qwen"):
        keys = real_vocabulary("qwen2")
        vocabulary = {token: id for id, token in enumerate(keys["tokens"]) if not token.startswith("[PAD")}
        merges = [tuple(merge.split(" ")) for merge in keys["merges"]]
        options = {
            "vocab": vocabulary,
            "merges": merges,
            "extra_special_tokens": ["<|im_start|>", "<|im_end|>"],
        }
        transformers.Qwen2Tokenizer(**options).save_pretrained(folder)
        return len(keys["tokens"])
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(Path(hub_folder("135M")) / name, folder)
    return 49152


def make_tiny(folder: Path, model_type: str, **config: Any) -> Path:
    """A model with large random weights and a real vocabulary."""
    folder.mkdir()
    config |= {"vocab_size": save_tokenizer(folder, model_type)}
    config |= {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "max_position_embeddings": 512}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    factory: Any = transformers.AutoModelForCausalLM
    model = factory.from_config(transformers.AutoConfig.for_model(model_type, **config)).requires_grad_(False)
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        weight.normal_(float("norm" in name), 1.5 * weight.shape[1] ** -0.5 if weight.ndim == 2 else 0.3)
    model.save_pretrained(folder)
    return folder


def run_in_llama_cpp(path: Path) -> tuple[list[list[int]], list[int]]:
    """The ids of the texts, and the greedy continuation of the start of the prose."""
    model = llama_cpp.Llama(str(path), n_ctx=512, verbose=False)
    ids = [model.tokenize(text.encode(), special=True) for text in TEXTS]
    tokens = model.generate(ids[0][:200], temp=0, repeat_penalty=1.0)
    return ids, [next(tokens) for _ in range(NEW_TOKENS)]


def compare_models(scratch: Path) -> bool:
    print(f"| Model in llama.cpp | Same token ids | Same {NEW_TOKENS} greedy tokens | Identical tensors |")
    print("|---|---|---|--:|")
    passed = True
    for number, name in enumerate(["SmolLM2-135M-Instruct", *TINY_MODELS]):
        ours, theirs = scratch / "ours.gguf", scratch / "theirs.gguf"
        if name in TINY_MODELS:
            folder = make_tiny(scratch / str(number), **TINY_MODELS[name])
            convert_with_llama_cpp(folder, theirs, "f32")
        else:
            folder, theirs = Path(hub_folder("135M")), gguf_file("135M-bf16")
        convert(folder, ours)
        same = [a == b for a, b in zip(run_in_llama_cpp(ours), run_in_llama_cpp(theirs), strict=True)]
        found, wanted = ({tensor.name: tensor.data for tensor in gguf.GGUFReader(p).tensors} for p in (ours, theirs))
        identical = sum(np.array_equal(found[key], data) for key, data in wanted.items())
        print(
            f"| {name} | {' | '.join('yes' if x else '**no**' for x in same)} | {identical} of {len(wanted)} |",
            flush=True,
        )
        passed &= all(same)
    return passed


def compare_encoders(scratch: Path) -> bool:
    """On SmolLM2's down projections, whose rows fit every block type."""
    weights = safetensors.torch.load_file(Path(hub_folder("135M")) / "model.safetensors")
    matrix = torch.cat([weights[f"model.layers.{n}.mlp.down_proj.weight"] for n in range(0, 30, 6)]).float().numpy()
    np.save(scratch / "matrix.npy", matrix)
    quantize = ctypes.CDLL(str(Path(llama_cpp.__file__).parent / "lib" / "libggml-base.so")).ggml_quantize_chunk
    quantize.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3, ctypes.c_void_p]

    print("\n| Type | RMS error | llama.cpp | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for name in ["q8_0", "q6_k", "q5_k", "q5_0", "q4_k", "q4_0"]:
        convert(scratch / "matrix.npy", scratch / "matrix.gguf", "--weights", name)
        ours, kind = gguf.GGUFReader(scratch / "matrix.gguf").tensors[0].data, gguf.GGMLQuantizationType[name.upper()]
        theirs = np.zeros(ours.shape, np.uint8)
        quantize(kind, matrix.ctypes.data, theirs.ctypes.data, 0, *matrix.shape, None)
        errors = [np.sqrt(np.mean(np.square(gguf.dequantize(x, kind) - matrix, dtype="f8"))) for x in (ours, theirs)]
        ratios.append(errors[0] / errors[1])
        print(f"| {name} | {errors[0]:.6f} | {errors[1]:.6f} | **{ratios[-1]:.3f}** |", flush=True)
    return all(ratio <= ALLOWED_ERROR_RATIO for ratio in ratios)


def measure_memory(scratch: Path) -> bool:
    """Above that of converting one number, in units of the largest tensor that is read or written."""
    np.save(scratch / "one.npy", np.ones(1))
    idle, source = convert(scratch / "one.npy", scratch / "one.npz"), Path(hub_folder("360M"))
    # The embedding, as bfloat16.
    values = max(tensor.numel() for tensor in safetensors.torch.load_file(source / "model.safetensors").values())
    print(f"\n| SmolLM2-360M to | Peak memory | Less {idle / 1e6:.0f} MB at rest, in tensors |\n|---|--:|--:|")
    ratios = []
    for format, weights, size in [
        ("gguf", "bfloat16", 2),
        ("gguf", "q4_k", 2),
        ("safetensors", "float16", 2),
        ("npz", "float32", 4),
    ]:
        peak = convert(source, scratch / "out", "--format", format, "--weights", weights)
        ratios.append((peak - idle) / (values * size))
        print(
            f"| {format}, {weights} | {peak / 1e6:.0f} MB | **{ratios[-1]:.2f}** × {values * size / 1e6:.0f} MB |",
            flush=True,
        )
    return all(ratio <= ALLOWED_TENSORS for ratio in ratios)


def main() -> int:
    print(f"llama-cpp-python {llama_cpp.__version__}\n")
    with tempfile.TemporaryDirectory() as scratch:
        results = [check(Path(scratch)) for check in (compare_models, compare_encoders, measure_memory)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
