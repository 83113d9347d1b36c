"""Runs models inside your process, from the files that you already have.

Start with `Generator`, `Encoder` or `Transcriber`.
"""

from . import _awaiting
from ._classification import Classification
from ._completion import Chunk, Completion, TokenLogprobs, ToolCall, Usage
from ._device import Device, DeviceInfo
from ._dtype import DType
from ._errors import (
    AbortedError,
    ArgumentTypeError,
    CacheWarning,
    Error,
    ExportError,
    FallbackWarning,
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
    Buffer,
    Context,
    Encoder,
    FileHandle,
    Function,
    Generator,
    Instance,
    Invocation,
    Module,
    ParameterEntry,
    ParameterIndex,
    ParameterProvider,
    Results,
    Session,
    Stream,
    Tensor,
    Tokenizer,
    Transcriber,
    create_io_parameters_module,
    devices,
    load_npy,
    save_npy,
)
from ._hotshoe import __version__ as __version__
from ._modules import BufferPlacement, BufferUsage, Driver, ParameterSpec, Policy, Signature, TensorSpec
from ._settings import CompileOptions, GpuSettings, Settings
from ._stats import Stats
from ._transcript import AudioProgress, Segment, Transcript, Word

__all__ = [
    "AbortedError",
    "ArgumentTypeError",
    "AudioProgress",
    "Buffer",
    "BufferPlacement",
    "BufferUsage",
    "CacheWarning",
    "Chunk",
    "Classification",
    "CompileOptions",
    "Completion",
    "Context",
    "DType",
    "Device",
    "DeviceInfo",
    "Driver",
    "Encoder",
    "Error",
    "ExportError",
    "FallbackWarning",
    "FileError",
    "FileHandle",
    "Function",
    "Generator",
    "GpuSettings",
    "Instance",
    "InternalError",
    "InvalidArgumentError",
    "Invocation",
    "MalformedError",
    "MissingKeyError",
    "Module",
    "NotFoundError",
    "OutOfMemoryError",
    "ParameterEntry",
    "ParameterIndex",
    "ParameterProvider",
    "ParameterSpec",
    "PermissionDeniedError",
    "Policy",
    "Results",
    "Segment",
    "Session",
    "Settings",
    "Signature",
    "Stats",
    "Stream",
    "Tensor",
    "TensorSpec",
    "TimedOutError",
    "TokenLogprobs",
    "Tokenizer",
    "ToolCall",
    "Transcriber",
    "Transcript",
    "UnavailableError",
    "UnsupportedError",
    "Usage",
    "Word",
    "create_io_parameters_module",
    "devices",
    "load_npy",
    "save_npy",
]

_awaiting.install()

# A traceback names an error by its module, which should be the one to import it from.
for _error in [CacheWarning, FallbackWarning, Error, ArgumentTypeError, ExportError, *Error.__subclasses__()]:
    _error.__module__ = __name__
