"""The plain values that go with modules, contexts and buffers."""

from dataclasses import dataclass
from enum import Flag
from typing import Self, cast

from . import _hotshoe
from ._choice import Choice
from ._dtype import DType
from ._errors import InvalidArgumentError


class Driver(Choice):
    """What runs an instance's modules. Each equals its name."""

    cpu = "cpu"
    gpu = "gpu"
    reference = "reference"
    """The plain interpreter, which is slow and serves to check the others."""


class BufferPlacement(Choice):
    """Where a buffer's memory lies. On the CPU all three are the host's. Each equals its name."""

    heap = "heap"
    device_visible = "device_visible"
    device_local = "device_local"


class BufferUsage(Flag):
    """What may be done with a buffer. `BufferUsage("transfer|dispatch")` reads what `str` writes."""

    transfer = 1
    """Copying its elements, as `Tensor.to_device` does."""
    mapping = 2
    """Sharing its memory, as `np.asarray` does."""
    dispatch = 4
    """Being an argument or a result of an invocation."""
    all = 7

    @classmethod
    def _missing_(cls, value: object) -> Self:
        if isinstance(value, int) and 0 <= value <= cls.all.value:
            return cast(Self, super()._missing_(value))
        names = {name.strip().lower() for name in str(value).split("|")}
        if not names <= cls.__members__.keys():
            raise InvalidArgumentError(
                f'usage is {value!r}, but must be "all", or transfer, mapping or dispatch joined by "|"'
            )
        return cls.all if "all" in names else cls(sum(cls[name].value for name in names))

    def __str__(self) -> str:
        return self.name or "none"


@dataclass(frozen=True)
class Policy:
    """How a context takes on work."""

    max_in_flight: int | None = None
    """While this many invocations have not ended, `invoke` waits. By default there is no bound."""

    def __post_init__(self) -> None:
        _hotshoe.check_policy(self)


@dataclass(frozen=True, repr=False)
class TensorSpec:
    """An argument or a result of a function."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None
    """Each axis has a size, a name, or neither. `None` in place of the tuple leaves even their number open."""

    def __str__(self) -> str:
        axes = ["..."] if self.shape is None else ["?" if axis is None else str(axis) for axis in self.shape]
        return f"{self.name}: {self.dtype}[{', '.join(axes)}]"

    def __repr__(self) -> str:
        return f"TensorSpec(name={self.name!r}, dtype='{self.dtype}', shape={self.shape})"


@dataclass(frozen=True, repr=False)
class Signature:
    """What a function takes and gives, in order."""

    arguments: tuple[TensorSpec, ...]
    results: tuple[TensorSpec, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.arguments))}) -> ({', '.join(map(str, self.results))})"

    def __repr__(self) -> str:
        return f"<hotshoe.Signature {self}>"


@dataclass(frozen=True, repr=False)
class ParameterSpec:
    """A weight that a provider may supply."""

    key: str
    dtype: DType
    shape: tuple[int, ...]

    def __repr__(self) -> str:
        return f"ParameterSpec(key={self.key!r}, dtype='{self.dtype}', shape={self.shape})"
