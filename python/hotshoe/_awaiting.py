"""`await invocation`. Imported on first use, since importing asyncio is slow."""

import asyncio
import contextlib
from collections.abc import Generator
from typing import Any

from ._hotshoe import Invocation, Results


def wait(invocation: Invocation) -> Generator[Any, None, Results]:
    """Suspends the running task until the invocation ends, and gives its results."""
    try:
        if not invocation.done():
            yield suspension(invocation)
    except asyncio.CancelledError:
        invocation.abort()
        raise
    return invocation.result()


def suspension(invocation: Invocation) -> object:
    """What a coroutine yields to its task in order to be resumed when the invocation ends."""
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


def interrupt(invocation: Invocation, error: BaseException | type[BaseException]) -> None:
    """Raises what a task throws into an invocation that is its coroutine."""
    try:
        raise error
    except asyncio.CancelledError:
        invocation.abort()
        raise
