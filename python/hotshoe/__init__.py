"""Runs language models inside your process, from the files that you already have. Start with `Generator`."""

from ._completion import Chunk, Completion, TokenLogprobs, Usage
from ._device import Device, DeviceInfo
from ._dtype import DType
from ._errors import (
    AbortedError,
    ArgumentTypeError,
    Error,
    ExportError,
    FileError,
    InternalError,
    InvalidArgumentError,
    MalformedError,
    MissingKeyError,
    NotFoundError,
    OutOfMemoryError,
    PermissionDeniedError,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
)
from ._hotshoe import (
    FileHandle,
    Generator,
    ParameterEntry,
    ParameterIndex,
    ParameterProvider,
    Stream,
    Tensor,
    Tokenizer,
    devices,
    load_npy,
    save_npy,
)
from ._hotshoe import __version__ as __version__
from ._settings import Settings

__all__ = [
    "AbortedError",
    "ArgumentTypeError",
    "Chunk",
    "Completion",
    "DType",
    "Device",
    "DeviceInfo",
    "Error",
    "ExportError",
    "FileError",
    "FileHandle",
    "Generator",
    "InternalError",
    "InvalidArgumentError",
    "MalformedError",
    "MissingKeyError",
    "NotFoundError",
    "OutOfMemoryError",
    "ParameterEntry",
    "ParameterIndex",
    "ParameterProvider",
    "PermissionDeniedError",
    "Settings",
    "Stream",
    "Tensor",
    "TimedOutError",
    "TokenLogprobs",
    "Tokenizer",
    "UnavailableError",
    "UnsupportedError",
    "Usage",
    "devices",
    "load_npy",
    "save_npy",
]

# A traceback names an error by its module, which should be the one to import it from.
for _error in [Error, ArgumentTypeError, ExportError, *Error.__subclasses__()]:
    _error.__module__ = __name__
