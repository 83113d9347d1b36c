import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, Literal, Protocol, Self, SupportsIndex, TypeAlias, TypedDict, Unpack, final

from ._completion import Chunk, Completion
from ._device import Device, DeviceInfo
from ._dtype import DType
from ._settings import Settings

__all__ = ["Generator", "normalize_settings", "Stream", "Tensor", "Tokenizer", "devices", "run_command", "__version__", "DTYPES"]
__version__: str
DTYPES: list[str]

class _OpenFile(Protocol):
    def fileno(self) -> int: ...

class _PydanticModel(Protocol):
    def model_dump(self) -> dict[str, Any]: ...

_Model: TypeAlias = str | os.PathLike[str] | _OpenFile | int
_Objects: TypeAlias = Sequence[Mapping[str, Any] | _PydanticModel]
_TokenIds: TypeAlias = Iterable[SupportsIndex]

class _SettingKeywords(TypedDict, total=False):
    backend: str
    weights: str | None
    quantize_activations: bool
    kv_cache: str
    context: int | None
    prefill_chunk: int | None
    threads: int | None
    mmap: bool

class _Options(TypedDict, total=False):
    max_tokens: int | None
    min_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    no_repeat_ngram_size: int | None
    logit_bias: Mapping[int, float] | None
    logprobs: int | None
    truncate: bool | None
    tools: _Objects | None
    add_generation_prompt: bool | None
    chat_template: str | None
    template_args: Mapping[str, Any] | None

class _Info(TypedDict):
    architecture: str
    weights: str
    backend: str
    device: str
    isa: str
    threads: int
    context: int
    vocabulary: int
    cache: Literal["hit", "built", "off"]
    cache_path: str | None
    cache_reason: str | None

@final
class Generator:
    def __new__(
        cls,
        model: _Model,
        *,
        revision: str | None = None,
        settings: Settings | None = None,
        **keywords: Unpack[_SettingKeywords],
    ) -> Self: ...
    def generate(self, prompt: str | _TokenIds | _Objects, **options: Unpack[_Options]) -> Completion: ...
    def chat(self, messages: _Objects, **options: Unpack[_Options]) -> Completion: ...
    def stream(self, prompt: str | _TokenIds | _Objects, **options: Unpack[_Options]) -> Stream: ...
    def logits(self, token_ids: _TokenIds) -> Tensor: ...
    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def info(self) -> _Info: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...

@final
class Stream:
    def __iter__(self) -> Self: ...
    def __next__(self) -> Chunk: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...

@final
class Tokenizer:
    @staticmethod
    def load(model: _Model, *, revision: str | None = None) -> Tokenizer: ...
    def encode(self, text: str, add_special_tokens: bool = True, parse_special: bool = True) -> list[int]: ...
    def decode(self, ids: _TokenIds, skip_special_tokens: bool = False) -> str: ...
    def render_chat(
        self,
        messages: _Objects,
        tools: _Objects | None = None,
        add_generation_prompt: bool = True,
        chat_template: str | None = None,
        template_args: Mapping[str, Any] | None = None,
    ) -> str: ...
    @property
    def vocabulary_size(self) -> int: ...
    @property
    def has_chat_template(self) -> bool: ...

@final
class Tensor:
    @staticmethod
    def from_array(array: object) -> Tensor: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def device(self) -> Device: ...
    @property
    def device_index(self) -> int: ...
    @property
    def readonly(self) -> bool: ...
    def to(self, dtype: DType | str | object) -> Tensor: ...
    def to_device(self, device: Device | str | object) -> Tensor: ...
    def tolist(self) -> Any: ...
    def tobytes(self) -> bytes: ...
    def __len__(self) -> int: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def __array_interface__(self) -> dict[str, Any]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    if sys.version_info >= (3, 12):
        def __buffer__(self, flags: int, /) -> memoryview: ...

def devices() -> list[DeviceInfo]: ...
def normalize_settings(values: dict[str, Any]) -> dict[str, Any]: ...
def run_command(arguments: Sequence[str]) -> int: ...
