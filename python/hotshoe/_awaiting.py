"""The methods that make an `Invocation` a coroutine.

asyncio would wrap a mere awaitable in a coroutine of its own, which keeps quiet if it is cancelled before its first
step. They are not Rust, because an exiting interpreter may end a daemon thread in any Python code, and with Rust code
beneath it that ends the process. They import asyncio late, because that is slow.
"""

import contextlib
from collections.abc import Generator
from typing import Any, NoReturn

from ._hotshoe import Invocation, Results


def install() -> None:
    for method in __await__, send, throw:
        setattr(Invocation, method.__name__, method)


def __await__(self: Invocation) -> Generator[Any, None, Results]:
    """Suspends the running task until the invocation ends, and gives its results."""
    import asyncio

    try:
        if not self.done():
            yield _suspension(self)
    except asyncio.CancelledError:
        self.abort()
        raise
    return self.result()


def send(self: Invocation, value: None, /) -> object:
    """One step of a task whose coroutine this is."""
    if self.done():
        raise StopIteration(self.result())
    return _suspension(self)


def throw(self: Invocation, error: BaseException | type[BaseException], /) -> NoReturn:
    """Raises `error`, and aborts the invocation if it is a cancellation."""
    import asyncio

    try:
        raise error
    except asyncio.CancelledError:
        self.abort()
        raise


def _suspension(invocation: Invocation) -> object:
    """What a coroutine yields to its task in order to be resumed when the invocation ends."""
    import asyncio

    loop = asyncio.get_running_loop()
    ended = loop.create_future()

    def resume() -> None:
        if not ended.cancelled():
            ended.set_result(None)

    def notify() -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed, so nobody waits.
            loop.call_soon_threadsafe(resume)

    invocation._on_done(notify)
    return next(ended.__await__())
