"""Runs language models inside your process, from the files that you already have.

import hotshoe as hs

with hs.Generator("HuggingFaceTB/SmolLM2-135M-Instruct") as g:
    print(g.chat([{"role": "user", "content": "Hi"}]).text)
"""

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

# Tracebacks and pickles name a class by its module, which should be the public one.
for _name in __all__:
    if globals()[_name].__module__ != __name__:
        globals()[_name].__module__ = __name__
