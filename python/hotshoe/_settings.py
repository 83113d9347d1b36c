"""How a model is loaded and run."""

import os
from dataclasses import dataclass, fields
from typing import Protocol

from . import _hotshoe


class _OpenFile(Protocol):
    def fileno(self) -> int: ...


def _changed_fields(settings: "Settings | GpuSettings") -> str:
    changed = [field.name for field in fields(settings) if getattr(settings, field.name) != field.default]
    return f"{type(settings).__name__}({', '.join(f'{name}={getattr(settings, name)!r}' for name in changed)})"


@dataclass(frozen=True, kw_only=True, repr=False)
class GpuSettings:
    """How to use a GPU. It is immutable, and is checked as it is made."""

    device: str | None = None
    """Part of the adapter's name, in any case. By default the fastest adapter."""
    upload_threads: int = 2
    """The threads that copy weights to the device. With 0 the loading thread does; negative means the default."""
    compile_threads: int = 1
    """The threads that compile shaders meanwhile. With 0 the first call does; negative means the default."""
    convert_weights_on_gpu: bool = True
    """Repacks quantized weights in a shader, not on the host."""
    wait_for_weights: bool = True
    """Under `benchmark`, loading ends only when the device has the weights ready."""
    release_host_weights: bool = True
    """Gives the host's pages of each weight back once it is uploaded."""
    share_weights: bool = True
    """Keeps one copy of a model's weights for all contexts on the device."""
    external_tensors: bool = False
    """Leaves every result on the device."""
    wait_for_completion: bool = False
    """Waits after each submission, for drivers that need it."""
    low_priority: bool = False
    """Submits in small pieces, so that a desktop stays smooth."""
    optimize_shaders: bool = True
    """False skips the shaders that are specialized for a model's sizes, and their tuning, for a quicker start."""
    cache_programs_only: bool = False
    """Leaves the choices of tuning out of the program cache."""

    def __post_init__(self) -> None:
        _hotshoe.check_gpu_settings(vars(self))

    def __repr__(self) -> str:
        return _changed_fields(self)


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """What `Settings.resolve` gives: each setting with its default filled in. `None` means that it does not apply."""

    backend: str
    sampler_backend: str | None
    device: str
    isa: str
    weights: str | None
    """The type asked for, or else the one that most of a language model's weights are stored in."""
    activations: str
    quantize_activations: bool
    kv_cache: str | None
    context: int | None
    max_sequences: int | None
    max_queued: int | None
    prefill_chunk: int | None
    kv_pages: int | None
    """The most pages, of 32 positions, that the KV cache grows to."""
    spare_pages: int | None
    """Once this many hold only prefixes for reuse, it takes those back rather than grow."""
    memory_limit: int | None
    threads: int
    speculation: str | None
    fuse: bool
    mmap: bool
    cache_dir: str | None
    weight_cache_file: _hotshoe.CacheFile | None
    program_cache_file: _hotshoe.CacheFile | None
    cache_suffix: str | None
    benchmark: bool
    gpu: GpuSettings | None
    """With the adapter's whole name, and with `wait_for_weights` true only where it is honoured."""
    external_tensors: tuple[str, ...]
    """The tensors that stay in a GPU's buffers between calls."""
    cache_key: str | None
    """What the weight cache's entry must bear to be used."""
    cache_path: str | None
    """Where that entry is or would be."""
    cache_reason: str | None
    """Why the cache is off, if it is."""
    program_cache_key: str | None
    """The same three for the program cache, which only a GPU has."""
    program_cache_path: str | None
    program_cache_reason: str | None

    def __str__(self) -> str:
        values = {name: value for name, value in vars(self).items() if name != "gpu"}
        if self.gpu:
            values |= {f"gpu.{name}": value for name, value in vars(self.gpu).items()}
        return "\n".join(f"{name}: {value}" for name, value in values.items() if value is not None)


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """An immutable set of choices, checked as it is made. `dataclasses.replace` gives a changed copy.

    A value of `None` takes its default from the model and the machine.
    """

    backend: str = "cpu"
    """The device: cpu or gpu."""
    sampler_backend: str | None = None
    """Where tokens are chosen; by default on the back end. On a GPU, the logits then stay there."""
    weights: str | None = None
    """Converts the matrices as they load: float32, float16, bfloat16, int8, q8_0, q6_k, q5_k, q5_0, q4_k or q4_0."""
    activations: str = "auto"
    """The precision between ops: float32 or, on a GPU, float16."""
    quantize_activations: bool = True
    """Lets a matmul over quantized weights round its input to int8."""
    kv_cache: str = "float16"
    """The precision of the KV cache: float16, float32 or q8_0."""
    context: int | None = None
    """The most tokens in one sequence. By default what the model supports and `memory_limit` has room for."""
    max_sequences: int | None = None
    """The most sequences in one step. If it is given, the KV cache may grow to a whole context for each."""
    max_queued: int | None = None
    """The most requests that a generator holds beyond `max_sequences`. Past that, a new one waits for room."""
    prefill_chunk: int | None = None
    """The most tokens in one step."""
    memory_limit: int | None = None
    """The most bytes of weights and KV cache together; by default the device's memory."""
    threads: int | None = None
    """By default, the cores that affinity and the cgroup quota allow."""
    speculation: str | os.PathLike[str] = "off"
    """Where guesses at the next tokens come from: off, lookup, or a draft model. Replies stay the same."""
    fuse: bool = True
    """False runs a graph without fusing its ops, for debugging."""
    mmap: bool = True
    """Maps the model's files and its cache entry; false reads them into memory."""
    cache_dir: str | os.PathLike[str] | None = None
    """The folder of the caches. `""` is the model's own, and `":nocache"` turns every cache off."""
    weight_cache_file: _OpenFile | int | _hotshoe.CacheFile | None = None
    """An open file or descriptor, which is duplicated, to hold the cache entry in place of `cache_dir`."""
    program_cache_file: _OpenFile | int | _hotshoe.CacheFile | None = None
    """The same for the program cache, which only a GPU has."""
    cache_suffix: str | None = None
    """Tells apart the caches of a model's parts."""
    benchmark: bool = False
    """Waits for a GPU actively, and honours `gpu.wait_for_weights`."""
    gpu: GpuSettings = GpuSettings()
    """How to use a GPU."""

    def __post_init__(self) -> None:
        vars(self).update(_hotshoe.normalize_settings(vars(self)))

    def resolve(
        self, model: str | os.PathLike[str] | _OpenFile | int, *, revision: str | None = None
    ) -> CompileOptions:
        """The settings as they would apply to `model` on this machine. It packs no weights and writes no cache."""
        return CompileOptions(**_hotshoe.resolve_settings(self, model, revision))

    def __repr__(self) -> str:
        return _changed_fields(self)
