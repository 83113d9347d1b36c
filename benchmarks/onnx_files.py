"""Makes the ONNX files that the comparisons run on: downloads from the hub, and exports from PyTorch."""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import huggingface_hub

FOLDER = Path(os.environ.get("HOTSHOE_PEERS", Path.home() / ".cache" / "hotshoe-peers")) / "onnx"
DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
EXPORTS = ["resnet18", "vit", "distilgpt2"]
# A model, sample inputs by name, the names of its outputs, and the open axes of both.
Exportable = tuple[Any, dict[str, Any], list[str], dict[str, dict[int, str]]]


def onnx_file(name: str) -> Path:
    """The file for a name in DOWNLOADS or EXPORTS, made on first use.

    An export is the TorchScript exporter's, or the dynamo exporter's if its name ends in `-dynamo`.
    """
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            partial = Path(scratch) / path.name
            if name in DOWNLOADS:
                partial.symlink_to(huggingface_hub.hf_hub_download(*DOWNLOADS[name]))
            else:
                export(name.removesuffix("-dynamo"), partial, dynamo=name.endswith("-dynamo"))
            partial.replace(path)
    return path


def export(name: str, path: Path, *, dynamo: bool, tiny: bool = False) -> None:
    """Exports a model with open batch and sequence sizes. A `tiny` one has the same layers and random weights."""
    import torch

    torch.manual_seed(0)
    model, inputs, outputs, axes = {"resnet18": _resnet, "vit": _vit, "distilgpt2": _gpt2}[name](tiny)

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *arguments: torch.Tensor) -> Any:
            return _step(self.model, *arguments) if name == "distilgpt2" else self.model(*arguments).logits

    options: dict[str, Any] = {"input_names": list(inputs), "output_names": outputs}
    if dynamo:
        shapes = tuple(dict.fromkeys(axes[key], torch.export.Dim.DYNAMIC) for key in inputs)
        options |= {"dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    else:
        options |= {"dynamic_axes": axes, "opset_version": 17}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(Flat().eval(), tuple(inputs.values()), path, dynamo=dynamo, **options)


def _resnet(tiny: bool) -> Exportable:
    """ResNet-18's layers, with random weights and statistics."""
    import torch
    import transformers

    widths, depths = ([8, 16, 24, 32], [1, 2, 1, 1]) if tiny else ([64, 128, 256, 512], [2, 2, 2, 2])
    sizes: dict[str, Any] = {"embedding_size": widths[0], "hidden_sizes": widths, "depths": depths, "num_labels": 1000}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
    for norm in (layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)):
        for values, middle in [(norm.weight, 1), (norm.bias, 0), (norm.running_var, 1), (norm.running_mean, 0)]:
            assert values is not None
            values.data.uniform_(middle - 0.2, middle + 0.2)
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}}
    return model, {"pixel_values": torch.randn(2, 3, 224, 224)}, ["logits"], axes


def _vit(tiny: bool) -> Exportable:
    import torch
    import transformers

    side = 32 if tiny else 224
    if tiny:
        sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_labels": 10}
        config = transformers.ViTConfig(
            image_size=side, patch_size=8, num_hidden_layers=2, initializer_range=0.2, **sizes
        )
        model = transformers.ViTForImageClassification(config)
    else:
        model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    axes = {"pixel_values": {0: "batch"}, "logits": {0: "batch"}}
    return model, {"pixel_values": torch.randn(2, 3, side, side)}, ["logits"], axes


def _gpt2(tiny: bool) -> Exportable:
    import torch
    import transformers

    if tiny:
        config = transformers.GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=4, initializer_range=0.2)
        model = transformers.GPT2LMHeadModel(config)
    else:
        model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    heads, width = model.config.n_head, model.config.n_embd
    parts = [f"{layer}.{part}" for layer in range(model.config.n_layer) for part in ("key", "value")]
    inputs = {
        "input_ids": torch.randint(100, (2, 3)),
        "attention_mask": torch.ones(2, 8, dtype=torch.int64),
        "position_ids": torch.arange(5, 8).repeat(2, 1),
        **{f"past_key_values.{part}": torch.randn(2, heads, 5, width // heads) for part in parts},
    }
    axes = {
        **{key: {0: "batch", 1: "tokens"} for key in ["input_ids", "position_ids", "logits"]},
        "attention_mask": {0: "batch", 1: "total"},
        **{f"past_key_values.{part}": {0: "batch", 2: "past"} for part in parts},
        **{f"present.{part}": {0: "batch", 2: "total"} for part in parts},
    }
    return model, inputs, ["logits", *(f"present.{part}" for part in parts)], axes


def _step(model: Any, input_ids: Any, attention_mask: Any, position_ids: Any, *past: Any) -> tuple[Any, ...]:
    """A language model's step, with its cache as plain tensors."""
    import transformers

    cache: Any = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer][:, :, :1], past[2 * layer + 1][:, :, :1], layer)
        cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
    logits = model(input_ids, past_key_values=cache, attention_mask=attention_mask, position_ids=position_ids).logits
    return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


if __name__ == "__main__":
    for name in sys.argv[1:] or [*DOWNLOADS, *EXPORTS]:
        print(onnx_file(name))
