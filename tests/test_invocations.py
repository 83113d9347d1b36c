"""Invocations: status, waits, aborts, dependencies, preallocated results and back-pressure."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import numpy as np
import pytest
from module_models import DRIVERS, FOREVER, PATIENCE, THRICE, ZERO, B, W, X, context_with, run, save_all, start
from numpy.testing import assert_array_equal

ONE_AT_A_TIME = hs.Policy(max_in_flight=1)


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    return [hs.Module.load(path) for path in save_all(tmp_path_factory.mktemp("models")).iterdir()]


@pytest.fixture(params=DRIVERS)
def context(request, modules):
    with context_with(*modules, driver=request.param) as context:
        yield context


def endless(context, **options):
    return start(context, "counter", FOREVER, ZERO, **options)


def test_a_result_can_be_asked_for_again(context):
    invocation = start(context, "pair", X, 3 * X)
    assert invocation.wait() is None
    invocation.abort()
    assert invocation.query_status() is invocation.done() is invocation.wait_optional(0) is True
    for _ in range(2):
        assert_array_equal(invocation.result()[0], 4 * X, strict=True)
        assert_array_equal(invocation.result()["difference"], -2 * X, strict=True)


def test_arguments_are_a_list_a_dict_or_earlier_results(context):
    main = context.resolve_function("pair.main")
    for arguments in [2 * X, X], {"b": X, "a": 2 * X}, context.call(main, (1.5 * X, 0.5 * X)):
        assert_array_equal(context.invoke(main, arguments).result()["difference"], X)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "missing argument `x`"),
        ([X, X], "arguments is 2, but must be 1.*`x`"),
        ({"x": X, "mask": X}, "`mask`"),
        ({0: X}, "0 is not among"),
        ([X.astype("f8")], "`x`.*float64.*float32"),
        ([X[0]], r"`x`.*\[4\].*\[batch, 4\]"),
        ([X[:, :3]], r"`x`.*\[2, 3\].*\[batch, 4\]"),
        ([None], "`x`.*NoneType"),
        (X[None], "arguments has type ndarray, but must be a list"),
    ],
)
def test_a_wrong_argument_fails_at_the_call_by_name(context, arguments, words):
    for call in context.invoke, context.call:
        with pytest.raises(ValueError, match=words):
            call(context.resolve_function("affine.main"), arguments)
    assert_array_equal(run(context, "affine", X), X @ W + B)


def test_invoke_returns_before_the_work_ends_and_a_timeout_ends_only_the_wait(context):
    invocation = endless(context)
    for wait in invocation.wait, invocation.result:
        with pytest.raises(TimeoutError, match="counter.main.*0.01"):
            wait(timeout=0.01)
    assert invocation.wait_optional(0) is invocation.wait_optional(0.06) is False
    assert invocation.query_status() is invocation.done() is False and "pending" in repr(invocation)
    assert run(context, "counter", THRICE, ZERO) == [3]

    invocation.abort()
    with pytest.raises(hs.AbortedError):
        invocation.wait(float("inf"))
    assert run(context, "counter", THRICE, ZERO) == [3]


@pytest.mark.parametrize(("timeout", "error"), [(-1, ValueError), (float("nan"), ValueError), ("1", TypeError)])
def test_a_timeout_is_a_time(context, timeout, error):
    with pytest.raises(error, match="timeout"):
        start(context, "affine", X).wait(timeout)


def test_a_failure_is_raised_by_every_query_and_leaves_the_context_usable(context):
    invocation = start(context, "lookup", np.array([0, 77]))
    for query in invocation.wait, invocation.wait_optional, invocation.query_status, invocation.result:
        with pytest.raises(ValueError, match="77"):
            query()
    assert invocation.done() and "failed" in repr(invocation)
    assert_array_equal(run(context, "lookup", np.array([2, 0])), B[[2, 0]])


def test_arguments_are_held_until_the_end_and_no_longer(context):
    zero = ZERO.copy()
    invocation, held = start(context, "counter", FOREVER, zero), weakref.ref(zero)
    del zero
    gc.collect()
    assert held() is not None
    invocation.abort()
    with pytest.raises(hs.AbortedError):
        invocation.wait(PATIENCE)
    assert held() is None


def test_an_invocation_outlives_its_handle_and_its_context(modules):
    context, end = context_with(*modules), ZERO.copy()
    start(context, "counter", np.array(300), ZERO, results=[end])
    # The bound makes this wait for the dropped one.
    last = start(context, "counter", THRICE, end, policy=ONE_AT_A_TIME)
    del context
    assert last.result(PATIENCE)[0].tolist() == [303]


@pytest.mark.parametrize("by_name", [False, True])
def test_preallocated_results_are_filled_and_given_back(context, by_name):
    total, difference = np.empty_like(X), np.empty_like(X)
    results = {"difference": difference, "sum": total} if by_name else [total, difference]
    given = start(context, "pair", X, 3 * X, results=results).result()
    assert_array_equal([total, difference], [4 * X, -2 * X])
    assert np.shares_memory(given["sum"], total) and np.shares_memory(given["difference"], difference)


def test_results_may_be_the_arguments(context):
    a, b = X.copy(), 3 * X
    start(context, "pair", a, b, results=[a, b]).wait()
    assert_array_equal([a, b], [4 * X, -2 * X])


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ([], "missing result `y`"),
        ({"z": np.empty((2, 3), "f4")}, "`z` is not among the results"),
        ([np.empty((2, 3), "f8")], "`y`.*float64"),
        ([np.empty((2, 4), "f4")], r"`y`.*\[2, 4\]"),
        ([np.empty((3, 3), "f4")], r"`y`.*\[3, 3\].*\[2, 3\]"),
        ([np.empty((3, 2), "f4").T], "`y`.*contiguous"),
        ([np.frombuffer(bytes(24), "f4").reshape(2, 3)], "`y`.*read-only"),
    ],
)
def test_a_result_that_does_not_fit_is_named(context, results, words):
    with pytest.raises(ValueError, match=words):
        start(context, "affine", X, results=results).wait()


def test_each_link_of_a_chain_reads_what_the_last_one_wrote(context, modules):
    contexts, values, last = [context, context_with(*modules)], np.zeros((41, 1), "f4"), []
    for link in range(40):
        last = [
            start(contexts[link % 2], "counter", THRICE, values[link], results=[values[link + 1]], dependencies=last)
        ]
    last[0].wait(PATIENCE)
    assert_array_equal(values[:, 0], 3 * np.arange(41))


def test_a_dependent_does_not_start_early_and_fails_with_its_dependency(context):
    done, gate, y = start(context, "affine", X), endless(context), np.zeros((2, 3), "f4")
    dependent = start(context, "affine", X, results=[y], dependencies=[done, gate])
    further = start(context, "affine", X, dependencies=(dependent,))
    run(context, "affine", X)
    assert not dependent.wait_optional(0.02)
    gate.abort()
    for invocation in dependent, further:
        with pytest.raises(hs.AbortedError, match="dependency"):
            invocation.wait(PATIENCE)
    assert not y.any()


def test_a_dependency_that_has_already_failed_fails_its_dependent(context):
    failed = start(context, "lookup", np.array([77]))
    with pytest.raises(ValueError):
        failed.wait()
    dependent = start(context, "affine", X, dependencies=[failed])
    with pytest.raises(ValueError, match="dependency.*77"):
        dependent.wait(PATIENCE)
    with pytest.raises(TypeError, match=r"dependencies\[1\] has type NoneType"):
        start(context, "affine", X, dependencies=[failed, None])


def test_aborting_a_dependent_spares_its_dependency(context):
    gate = endless(context)
    dependent = start(context, "affine", X, dependencies=[gate])
    dependent.abort()
    with pytest.raises(hs.AbortedError):
        dependent.wait(PATIENCE)
    assert not gate.query_status()


@pytest.mark.parametrize(("of_context", "of_call"), [(ONE_AT_A_TIME, None), (None, ONE_AT_A_TIME)])
def test_past_the_bound_invoke_waits_for_room(modules, of_context, of_call):
    with ThreadPoolExecutor(1) as pool, context_with(*modules, policy=of_context) as context:
        first = endless(context)
        second = pool.submit(start, context, "affine", X, policy=of_call)
        with pytest.raises(TimeoutError):
            second.result(0.05)
        start(context, "affine", X, policy=hs.Policy()).wait(PATIENCE)
        first.abort()
        assert_array_equal(second.result(PATIENCE).result(PATIENCE)[0], X @ W + B)


def test_closing_aborts_what_is_in_flight_and_spares_what_is_done(context, modules):
    done, main = start(context, "affine", X), context.resolve_function("affine.main")
    done.wait()
    with ThreadPoolExecutor(1) as pool, context_with(*modules) as other:
        bystander, running = endless(other), endless(context)
        waiting = start(context, "affine", X, dependencies=[bystander])
        held_back = pool.submit(context.invoke, main, [X], policy=ONE_AT_A_TIME)
        context.close()
        for use in running.wait, waiting.wait, held_back.result, lambda: context.invoke(main, [X]):
            with pytest.raises(hs.AbortedError, match="closed"):
                use()
        assert not bystander.query_status()
    assert_array_equal(done.result()[0], X @ W + B)


def test_threads_share_a_context_while_some_abort(context):
    def work(seed):
        random = np.random.default_rng(seed)
        xs = [random.integers(-9, 9, (random.integers(1, 9), 4)).astype("f4") for _ in range(30)]
        invocations = [start(context, "affine", x.copy(), policy=hs.Policy(8)) for x in xs]
        for invocation in invocations[::3]:
            invocation.abort()
        for place, (x, invocation) in enumerate(zip(xs, invocations, strict=True)):
            try:
                assert_array_equal(invocation.result(PATIENCE)[0], x @ W + B)
            except hs.AbortedError:
                assert place % 3 == 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
