"""The places where a tensor can be."""

from typing import Self

from ._choice import Choice


class Device(Choice):
    """A kind of device. Each equals its name, and as an argument means the first device of its kind."""

    cpu = "cpu"
    gpu = "gpu"
    cuda = "cuda"


class DeviceInfo(str):
    """One device, as `devices` lists it: the string that names it in a call, such as "cuda:1", with its details."""

    device: Device
    device_index: int
    name: str
    """What its maker calls it."""
    memory: int | None
    """In bytes, where that is known."""

    def __new__(cls, label: str, name: str = "", memory: int | None = None) -> Self:
        self = super().__new__(cls, label)
        kind, _, index = label.partition(":")
        self.device, self.device_index, self.name, self.memory = Device(kind), int(index or 0), name, memory
        return self

    def __repr__(self) -> str:
        return f"DeviceInfo({str(self)!r}, name={self.name!r}, memory={self.memory})"
