"""Runs language models inside your process, from the files that you already have. Start with `Generator`."""

from ._completion import Chunk, Completion, TokenLogprobs, Usage
from ._dtype import DType
from ._errors import (
    AbortedError,
    ArgumentTypeError,
    Error,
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
from ._hotshoe import Generator, Stream, Tensor, Tokenizer
from ._hotshoe import __version__ as __version__
from ._settings import Settings

__all__ = [
    "AbortedError",
    "ArgumentTypeError",
    "Chunk",
    "Completion",
    "DType",
    "Error",
    "FileError",
    "Generator",
    "InternalError",
    "InvalidArgumentError",
    "MalformedError",
    "MissingKeyError",
    "NotFoundError",
    "OutOfMemoryError",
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
]

# A traceback names an error by its module, which should be the one to import it from.
for _error in [Error, ArgumentTypeError, *Error.__subclasses__()]:
    _error.__module__ = __name__
