"""The methods that make an `Invocation` a coroutine, and a `Stream` an asynchronous iterator.

asyncio would wrap a mere awaitable in a coroutine of its own, which keeps quiet if it is cancelled before its first
step. They are not Rust, because an exiting interpreter may end a daemon thread in any Python code, and with Rust code
beneath it that ends the process. They import asyncio late, because that is slow.
"""

import contextlib
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from ._hotshoe import Invocation, Stream

if TYPE_CHECKING:
    from asyncio import Future

_T = TypeVar("_T")


def install() -> None:
    method: Callable[..., object]
    for method in __await__, send, throw:
        setattr(Invocation, method.__name__, method)
    for method in __aiter__, __anext__:
        setattr(Stream, method.__name__, method)


def __await__(self: Invocation[_T]) -> Generator[Any, None, _T]:
    """Suspends the running task until the invocation ends, and gives its results."""
    import asyncio

    try:
        if not self.done():
            yield _suspension(self)
    except asyncio.CancelledError:
        self.abort()
        raise
    return self.result()


def send(self: Invocation[Any], value: None, /) -> object:
    """One step of a task whose coroutine this is."""
    if self.done():
        raise StopIteration(self.result())
    return _suspension(self)


def throw(self: Invocation[Any], error: BaseException | type[BaseException], /) -> NoReturn:
    """Raises `error`, and aborts the invocation if it is a cancellation."""
    import asyncio

    try:
        raise error
    except asyncio.CancelledError:
        self.abort()
        raise


def __aiter__(self: Stream[_T]) -> Stream[_T]:
    return self


async def __anext__(self: Stream[_T]) -> _T:
    """The next item. Cancelling the wait for it cancels the request."""
    import asyncio

    while True:
        woken, wake = _signal()
        is_ready, item = self._poll(wake)
        if item is not None:
            return item
        if is_ready:
            raise StopAsyncIteration
        try:
            await woken
        except asyncio.CancelledError:
            self.close()
            raise


def _suspension(invocation: Invocation[Any]) -> object:
    """What a coroutine yields to its task in order to be resumed when the invocation ends."""
    ended, notify = _signal()
    invocation._on_done(notify)
    return next(ended.__await__())


def _signal() -> tuple["Future[None]", Callable[[], None]]:
    """A future of the running loop, and a function that completes it from any thread."""
    import asyncio

    loop = asyncio.get_running_loop()
    future: Future[None] = loop.create_future()

    def resume() -> None:
        if not future.done():
            future.set_result(None)

    def notify() -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed, so nobody waits.
            loop.call_soon_threadsafe(resume)

    return future, notify
