"""Each error derives from `Error` and from the built-in that a Python programmer would catch."""


class Error(Exception):
    """The base of every error that Hotshoe raises."""


class InvalidArgumentError(Error, ValueError):
    """An argument or setting has a value that cannot be used."""


class ArgumentTypeError(InvalidArgumentError, TypeError):
    """An argument has the wrong type, or a keyword is unknown."""


class ExportError(InvalidArgumentError, BufferError):
    """A tensor cannot be lent to another library in the way that it asks for."""


class MalformedError(Error, ValueError):
    """A file is damaged or is not what its name says."""


class UnsupportedError(Error, ValueError):
    """The input is well formed but uses something that Hotshoe does not implement."""


class NotFoundError(Error, FileNotFoundError):
    """A file, folder or hub repository does not exist."""


class MissingKeyError(Error, KeyError):
    """A named entry, such as a weight, does not exist."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)


class PermissionDeniedError(Error, PermissionError):
    """The system or the hub refused access."""


class TimedOutError(Error, TimeoutError):
    """A wait ran out."""


class OutOfMemoryError(Error, MemoryError):
    """Memory could not be had."""


class UnavailableError(Error, RuntimeError):
    """A device or the network cannot be reached."""


class AbortedError(Error, RuntimeError):
    """The work was cancelled, or its owner closed."""


class FileError(Error, OSError):
    """Reading or writing failed for another reason."""


class InternalError(Error, RuntimeError):
    """A bug in Hotshoe."""


class CacheWarning(RuntimeWarning, UserWarning):
    """A cache cannot be used, and the model runs without it."""


class FallbackWarning(RuntimeWarning, UserWarning):
    """Some ops of a model on a GPU run on the CPU."""
