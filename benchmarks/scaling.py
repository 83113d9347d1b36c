"""Times each kind of job at a usual size and at ten times that. Exits with status 1 if one grows too fast."""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import hotshoe as hs
import numpy as np
import onnx
from onnx import helper
from samples import passages
from timing import best_times, duration

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTH = 32
# A larger job falls out of the processor's caches. One that is quadratic gives 100.
MOST_GROWTH = 15
Job = Callable[[], object]


def index_of(shapes: dict[str, tuple[int, ...]]) -> hs.ParameterIndex:
    index, random = hs.ParameterIndex(), np.random.default_rng(0)
    for key, shape in shapes.items():
        index.add_buffer(key, random.standard_normal(shape, np.float32))
    return index


def saving(extension: str, folder: Path, tensors: int) -> Job:
    index = index_of({f"layers.{place}.weight": (WIDTH,) for place in range(tensors)})

    def save_and_open() -> object:
        index.save(path := folder / f"weights.{extension}")
        (opened := hs.ParameterIndex()).load(path)
        return [opened.tensor(key) for key in list(opened.keys())]

    return save_and_open


def narrow_llama(folder: Path, layers: int) -> Callable[[], hs.Generator]:
    """So narrow that the time goes to all that is not arithmetic."""
    matrices = [f"self_attn.{name}" for name in "qkvo"] + [f"mlp.{name}" for name in ["gate", "up", "down"]]
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (256, WIDTH), "model.norm.weight": (WIDTH,)}
    for layer in (f"model.layers.{place}" for place in range(layers)):
        shapes |= {f"{layer}.{name}_proj.weight": (WIDTH, WIDTH) for name in matrices}
        shapes |= {f"{layer}.{name}_layernorm.weight": (WIDTH,) for name in ["input", "post_attention"]}
    index_of(shapes).save(folder / "model.safetensors")
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": layers, "num_attention_heads": 1}
    config = {"model_type": "llama", "vocab_size": 256, "tie_word_embeddings": True, "max_position_embeddings": 256}
    (folder / "config.json").write_text(json.dumps(config | sizes))
    return partial(hs.Generator, folder, cache_dir=":nocache", threads=1)


def loading(folder: Path, layers: int) -> Job:
    load = narrow_llama(folder, layers)
    return lambda: load().logits([1])


def importing(folder: Path, layers: int) -> Job:
    nodes, weights = [], []
    for place in range(layers):
        weights.append(onnx.numpy_helper.from_array(np.eye(WIDTH, dtype="f4"), f"w{place}"))
        nodes.append(helper.make_node("MatMul", [f"x{place}", f"w{place}"], [f"y{place}"]))
        nodes.append(helper.make_node("Relu", [f"y{place}"], [f"z{place}"]))
        nodes.append(helper.make_node("Sub", [f"z{place}", f"x{place}"], [f"x{place + 1}"]))
    first, last = (helper.make_tensor_value_info(f"x{end}", onnx.TensorProto.FLOAT, [1, WIDTH]) for end in (0, layers))
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path := folder / "chain.onnx")
    settings = hs.Settings(cache_dir=":nocache", threads=1)
    return lambda: hs.Module.load(path, settings=settings)(np.ones((1, WIDTH), "f4"))


def batching(folder: Path, prompts: int) -> Job:
    generator, random = narrow_llama(folder, 1)(), np.random.default_rng(0)
    return lambda: generator.generate_batch(random.integers(256, size=(prompts, 40)).tolist(), max_tokens=8)


def tokenizing(separator: str, _: Path, texts: int) -> Job:
    return partial(hs.Tokenizer.load(MODEL).encode, separator.join(" ".join(passages(100) * (texts // 100)).split()))


def rendering(_: Path, turns: int) -> Job:
    messages = [{"role": role, "content": text} for text in passages(100) for role in ["user", "assistant"]]
    return partial(hs.Tokenizer.load(MODEL).render_chat, messages * (turns // 200))


# What is done, to how many of what.
JOBS: list[tuple[str, int, str, Callable[[Path, int], Job]]] = [
    *(
        (f"Save and open {name}", 1000, "tensors", partial(saving, name))
        for name in ["safetensors", "gguf", "irpa", "npz"]
    ),
    ("Load a language model", 32, "layers", loading),
    ("Load and call an ONNX model", 300, "layers", importing),
    ("`generate_batch`", 1000, "prompts", batching),
    ("Tokenize", 100, "paragraphs", partial(tokenizing, " ")),
    ("Tokenize, with no spaces", 100, "paragraphs", partial(tokenizing, "")),
    ("Render a chat", 200, "turns", rendering),
]


def main() -> None:
    print("| Job | Size | Time | Ten times the size |\n|---|---|--:|--:|")
    growths = []
    for name, size, unit, prepare in JOBS:
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            less, more = best_times([prepare(Path(first), size), prepare(Path(second), size * 10)], rounds=3)
        growths.append(more / less)
        print(f"| {name} | {size:,} {unit} | {duration(less)} | **{more / less:.1f}** |", flush=True)
    sys.exit(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    main()
