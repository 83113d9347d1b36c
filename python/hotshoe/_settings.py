"""How a model is loaded and run."""

import os
from dataclasses import dataclass, fields
from typing import Protocol

from . import _hotshoe


class _OpenFile(Protocol):
    def fileno(self) -> int: ...


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """What `Settings.resolve` gives: each setting with its default filled in. `None` means that it does not apply."""

    backend: str
    device: str
    isa: str
    weights: str | None
    """The type asked for, or else the one that most of a language model's weights are stored in."""
    quantize_activations: bool
    kv_cache: str | None
    context: int | None
    prefill_chunk: int | None
    threads: int
    fuse: bool
    mmap: bool
    cache_dir: str | None
    weight_cache_file: _hotshoe.CacheFile | None
    cache_suffix: str | None
    cache_key: str | None
    """What the weight cache's entry must bear to be used."""
    cache_path: str | None
    """Where that entry is or would be."""
    cache_reason: str | None
    """Why the cache is off, if it is."""

    def __str__(self) -> str:
        return "\n".join(f"{name}: {value}" for name, value in vars(self).items() if value is not None)


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """An immutable set of choices, checked as it is made. `dataclasses.replace` gives a changed copy.

    A value of `None` takes its default from the model and the machine.
    """

    backend: str = "cpu"
    """The device."""
    weights: str | None = None
    """Converts the matrices as they load: float32, float16, bfloat16, int8, q8_0, q6_k, q5_k, q5_0, q4_k or q4_0."""
    quantize_activations: bool = True
    """Lets a matmul over quantized weights round its input to int8."""
    kv_cache: str = "float16"
    """The precision of the KV cache: float16, float32 or q8_0."""
    context: int | None = None
    """The most tokens in one sequence. By default, and at most, what the model supports."""
    prefill_chunk: int | None = None
    """The most prompt tokens in one step."""
    threads: int | None = None
    """By default, the cores that affinity and the cgroup quota allow."""
    fuse: bool = True
    """False runs an ONNX graph without fusing its ops, for debugging."""
    mmap: bool = True
    """Maps the model's files and its cache entry; false reads them into memory."""
    cache_dir: str | os.PathLike[str] | None = None
    """The weight cache's folder. `""` is the model's own, and `":nocache"` turns the cache off."""
    weight_cache_file: _OpenFile | int | _hotshoe.CacheFile | None = None
    """An open file or descriptor, which is duplicated, to hold the cache entry in place of `cache_dir`."""
    cache_suffix: str | None = None
    """Tells apart the caches of a model's parts."""

    def __post_init__(self) -> None:
        vars(self).update(_hotshoe.normalize_settings(vars(self)))

    def resolve(
        self, model: str | os.PathLike[str] | _OpenFile | int, *, revision: str | None = None
    ) -> CompileOptions:
        """The settings as they would apply to `model` on this machine. It packs no weights and writes no cache."""
        return CompileOptions(**_hotshoe.resolve_settings(self, model, revision))

    def __repr__(self) -> str:
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return f"Settings({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"
