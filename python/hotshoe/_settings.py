"""How a model is loaded and run."""

from dataclasses import dataclass, fields

from . import _hotshoe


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
    """Maps the model's files while loading; false reads them into memory."""

    def __post_init__(self) -> None:
        vars(self).update(_hotshoe.normalize_settings(vars(self)))

    def __repr__(self) -> str:
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return f"Settings({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"
