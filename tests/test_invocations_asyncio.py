"""`await invocation`."""

import asyncio

import hotshoe as hs
import numpy as np
import pytest
from module_models import FOREVER, PATIENCE, THRICE, ZERO, B, W, X, context_with, run, save_all, start
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def context(tmp_path):
    with context_with(*save_all(tmp_path).iterdir()) as context:
        yield context


async def awaited(invocation):
    return await invocation


# An invocation can be a task's coroutine, or be awaited by one.
both_ways = pytest.mark.parametrize("wrap", [lambda invocation: invocation, awaited], ids=["bare", "awaited"])


@both_ways
def test_gather_gives_each_its_results(context, wrap):
    async def main():
        invocations = [start(context, "counter", np.array(trips), ZERO) for trips in range(50)]
        return await asyncio.gather(*map(wrap, invocations + invocations))

    assert [results["end"].tolist() for results in asyncio.run(main())] == 2 * [[trips] for trips in range(50)]


@both_ways
def test_any_loop_can_await_it_again(context, wrap):
    invocation = start(context, "affine", X)
    for _ in range(2):
        assert_array_equal(asyncio.run(wrap(invocation))[0], X @ W + B)


@both_ways
def test_a_failure_is_raised(context, wrap):
    with pytest.raises(ValueError, match="77"):
        asyncio.run(wrap(start(context, "lookup", np.array([77]))))


@both_ways
def test_the_loop_goes_on_meanwhile_and_nothing_polls(context, wrap):
    async def main():
        invocation, loop = start(context, "counter", FOREVER, ZERO), asyncio.get_running_loop()
        task = asyncio.ensure_future(wrap(invocation))
        assert (await start(context, "counter", THRICE, ZERO))[0].tolist() == [3]
        await asyncio.sleep(0)
        assert not task.done() and not loop._ready and not loop._scheduled
        invocation.abort()
        with pytest.raises(hs.AbortedError):
            await task

    asyncio.run(main())


async def cancel_at_once(awaitable):
    task = asyncio.ensure_future(awaitable)
    task.cancel()
    await task


@pytest.mark.parametrize(
    ("cancel", "error"),
    [
        (lambda invocation: asyncio.wait_for(invocation, 0.01), TimeoutError),
        (lambda invocation: asyncio.wait_for(awaited(invocation), 0.01), TimeoutError),
        (lambda invocation: asyncio.wait_for(invocation, 0), TimeoutError),
        (cancel_at_once, asyncio.CancelledError),
    ],
)
def test_cancelling_aborts(context, cancel, error):
    invocation = start(context, "counter", FOREVER, ZERO)
    with pytest.raises(error):
        asyncio.run(cancel(invocation))
    with pytest.raises(hs.AbortedError):
        invocation.wait(PATIENCE)


def test_a_shield_keeps_it_running(context):
    async def main():
        invocation = start(context, "counter", FOREVER, ZERO)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.shield(invocation), 0.01)
        assert not invocation.wait_optional(0.02)

    asyncio.run(main())


def test_a_loop_that_was_closed_meanwhile_is_harmless(context):
    gate, loop = start(context, "counter", FOREVER, ZERO), asyncio.new_event_loop()
    # This one ends on the thread that aborts it, so its callback has run when `abort` returns.
    invocation = start(context, "affine", X, dependencies=[gate])
    waiter = awaited(invocation)
    loop.call_soon(waiter.send, None)
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    waiter.close()
    assert not invocation.query_status()
    invocation.abort()
    assert_array_equal(run(context, "affine", X), X @ W + B)
