"""Instances, contexts, lookups, signatures, results and the short way."""

import pickle
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import numpy as np
import onnxruntime
import pytest
import torch
from module_models import (
    DRIVERS,
    FOREVER,
    PATIENCE,
    THRICE,
    ZERO,
    B,
    W,
    X,
    affine,
    context_with,
    run,
    save,
    save_all,
    tensor,
)
from numpy.testing import assert_array_equal
from onnx import helper


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_all(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def pair(folder):
    return hs.Module.load(folder / "pair.onnx")


@pytest.mark.parametrize(
    ("arguments", "driver"),
    [
        ((), "cpu"),
        ((None, hs.Settings(backend="cpu")), "cpu"),
        (("cpu",), "cpu"),
        (("reference",), "reference"),
        ((hs.Driver.reference, hs.Settings(threads=1)), "reference"),
    ],
)
def test_an_instance_has_the_driver_asked_for(arguments, driver):
    instance = hs.Instance(*arguments)
    assert instance.driver is hs.Driver(driver) and str(instance.driver) == driver and driver in repr(instance)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda _: hs.Instance("tpu"), ValueError, "tpu.*cpu, gpu, reference"),
        (lambda _: hs.Instance(3), TypeError, "driver has type int"),
        (lambda _: hs.Instance(thread=1), TypeError, "thread"),
        (lambda _: hs.Driver("tpu"), ValueError, "tpu.*cpu, gpu, reference"),
        (lambda _: hs.Device("tpu"), ValueError, "tpu.*cpu, gpu, cuda"),
        (lambda _: hs.DType("int7"), ValueError, "int7.*bool, uint8"),
        (lambda _: hs.Context("cpu"), TypeError, "instance has type str, but must be an hs.Instance"),
        (lambda _: hs.Context(hs.Instance(), 2), TypeError, "policy has type int"),
        (lambda _: hs.Policy(max_in_flight=0), ValueError, "max_in_flight is 0"),
        (lambda _: hs.Policy(max_in_flight=-1), ValueError, "max_in_flight is -1"),
        (lambda _: hs.Policy(max_in_flight=1.5), TypeError, "max_in_flight has type float"),
        (lambda _: hs.Settings(fuse="no"), TypeError, "fuse has type str"),
        (lambda _: hs.create_io_parameters_module(hs.Instance(), hs.ParameterIndex()), TypeError, r"providers\[0\]"),
        (lambda path: hs.Context(hs.Instance()).register_module(path), TypeError, "must be an hs.Module"),
        (lambda path: hs.Context(hs.Instance()).register_modules([path]), TypeError, r"modules\[0\]"),
        (lambda path: hs.Module.load(path.with_name("absent.onnx")), FileNotFoundError, "absent.onnx"),
        (lambda path: hs.Module.load(path, name=""), ValueError, "name is empty"),
        (lambda path: hs.Module.load(path, nmae="a"), TypeError, "nmae"),
        (lambda path: hs.Module.load(path, parameters=3), TypeError, "parameters has type int"),
        (lambda path: hs.Module.load(path, parameters=[path, 3]), TypeError, r"parameters\[1\] has type int"),
        (lambda path: hs.Module.load(path).lookup_function_by_ordinal("0"), TypeError, "ordinal has type str"),
        (lambda _: hs.create_io_parameters_module(hs.Instance())(), TypeError, "no function"),
    ],
)
def test_what_cannot_be_used_is_named(folder, make, error, words):
    with pytest.raises(error, match=words) as caught:
        make(folder / "affine.onnx")
    assert isinstance(caught.value, hs.Error)


def test_context_ids_are_unique_across_instances_threads_and_time():
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda _: hs.Context(hs.Instance()).context_id, range(40)))
    assert len(set(ids)) == 40 and all(isinstance(id, int) for id in ids)


def test_lookups_give_the_thing_or_none(folder):
    context = context_with(folder / "affine.onnx", hs.Module.load(folder / "pair.onnx", name="v1.5"))
    module = context.lookup_module_by_name("affine")
    main = context.resolve_function("affine.main")
    assert (module.name, main.name) == ("affine", "main")
    assert {module.lookup_function_by_name("main"), module.lookup_function_by_ordinal(0), *module.functions} == {main}
    assert context.resolve_function("v1.5.main") not in (None, main)

    assert context.lookup_module_by_name("pair") is None and module.lookup_function_by_name("forward") is None
    assert [module.lookup_function_by_ordinal(ordinal) for ordinal in (1, -1, 2**70)] == [None] * 3
    assert [context.resolve_function(name) for name in ("main", "affine", "affine.x", "x.main", "")] == [None] * 5


def test_a_module_describes_its_weights_and_functions(folder, pair):
    module = hs.Module.load(folder / "affine.onnx")
    weights = {each.key: (each.dtype, each.shape) for each in module.parameters}
    assert weights == {"w": (hs.DType.float32, (4, 3)), "b": (hs.DType.float32, (3,))}
    assert module.functions[0].signature == hs.Signature(
        (hs.TensorSpec("x", hs.DType.float32, ("batch", 4)),), (hs.TensorSpec("y", hs.DType.float32, ("batch", 3)),)
    )
    signature = pair.functions[0].signature
    assert [(each.name, each.shape) for each in signature.arguments] == [("a", ("rows", None)), ("b", ("rows", None))]
    assert pickle.loads(pickle.dumps(signature)) == signature


def test_a_shape_of_unknown_rank_is_none(tmp_path):
    nodes = [helper.make_node("Neg", ["x"], ["y"])]
    module = hs.Module.load(save(tmp_path / "m.onnx", nodes, [tensor("x", None)], [tensor("y", None)]))
    assert module.functions[0].signature.arguments[0].shape is None
    for x in X, B, np.float32(2):
        assert_array_equal(module(x)[0], -x, strict=True)


def test_everything_has_a_useful_repr(folder):
    module = hs.Module.load(folder / "affine.onnx")
    context, main = context_with(module), module.functions[0]
    invocation = context.invoke(main, [X])
    results = invocation.result()
    signature = "(x: float32[batch, 4]) -> (y: float32[batch, 3])"
    assert [repr(each) for each in (context, module, main, main.signature, invocation, results)] == [
        f"<hotshoe.Context {context.context_id}>",
        f'<hotshoe.Module "affine" main{signature}>',
        f"<hotshoe.Function affine.main{signature}>",
        f"<hotshoe.Signature {signature}>",
        "<hotshoe.Invocation of affine.main, done>",
        "<hotshoe.Results y: float32[2, 3]>",
    ]


def test_registration_adds_all_modules_or_none(folder, pair):
    context = context_with(pair)
    with pytest.raises(ValueError, match='already has a module named "pair"'):
        context.register_modules([hs.Module.load(folder / "affine.onnx"), pair])
    assert context.lookup_module_by_name("affine") is None
    context.register_module(hs.Module.load(folder / "affine.onnx"))
    assert_array_equal(run(context, "affine", X), X @ W + B)


def test_a_function_runs_only_where_its_module_is_registered(folder, pair):
    with pytest.raises(ValueError, match="pair.main.*not registered"):
        context_with(folder / "pair.onnx").invoke(pair.functions[0], [X, X])


def test_results_are_a_sequence_with_names(pair):
    results = pair(X, 3 * X)
    total, difference = results
    assert_array_equal(total, 4 * X, strict=True)
    assert_array_equal(difference, -2 * X, strict=True)
    assert isinstance(results, Sequence) and (results.index(difference), results.count(total)) == (1, 1)
    assert len(results) == 2 and results.keys() == ["sum", "difference"]
    assert results[0] is results["sum"] is total and results[-1] is results[np.int64(1)] is difference
    assert results[::-1] == tuple(reversed(results)) == (difference, total)
    assert results.items() == [*dict(results).items()] == [*zip(results.keys(), results.values(), strict=True)]
    assert "sum" in results and total in results and "a" not in results and 0 not in results
    for key, error, words in [
        ("a", KeyError, "`a`.*`sum`, `difference`"),
        (2, IndexError, "2"),
        (1.0, TypeError, "key"),
    ]:
        with pytest.raises(error, match=words):
            results[key]


def test_results_outlive_their_module_and_later_calls(folder):
    with hs.Module.load(folder / "affine.onnx") as module:
        (first,) = module(X)
        module(2 * X)
    del module
    assert_array_equal(first, X @ W + B)


@pytest.mark.parametrize(("args", "kwargs"), [((X, -X), {}), ((X,), {"b": -X}), ((), {"b": -X, "a": X})])
def test_the_short_way_takes_arguments_by_position_and_by_name(pair, args, kwargs):
    assert_array_equal(pair(*args, **kwargs)["difference"], 2 * X)


def test_an_argument_may_have_any_name(tmp_path):
    nodes = [helper.make_node("Sub", ["self", "input.1"], ["y"])]
    path = save(tmp_path / "m.onnx", nodes, [tensor("self", [3]), tensor("input.1", [3])], [tensor("y", [3])])
    assert_array_equal(hs.Module.load(path)(**{"input.1": B, "self": 3 * B})[0], 2 * B)


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((), {}, "missing argument `a`, `b`"),
        ((X,), {}, "missing argument `b`"),
        ((), {"b": X}, "missing argument `a`"),
        ((X, X, X), {}, "arguments is 3, but must be 2"),
        ((X,), {"c": X}, "`c` is not among the arguments of pair.main; they are `a`, `b`"),
        ((X,), {"a": X}, "`a` is given both by position and by name"),
        ((X, [1.0]), {}, "argument `b`.*type list"),
    ],
)
def test_the_short_way_names_an_argument_that_is_amiss(pair, args, kwargs, words):
    with pytest.raises(TypeError, match=words) as caught:
        pair(*args, **kwargs)
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, hs.Error)


LAYOUTS = {
    "transposed": np.asfortranarray(X),
    "reversed": X[::-1],
    "broadcast": np.broadcast_to(X[0], (5, 4)),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), "f4", offset=1).reshape(2, 4),
    "empty": np.zeros((0, 4), "f4"),
    "torch": torch.from_numpy(X),
    "tensor": hs.Tensor.from_array(X),
}


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_way_to_call_takes_any_array(folder, driver, layout):
    x, context = LAYOUTS[layout], context_with(folder / "affine.onnx", driver=driver)
    main, module = context.resolve_function("affine.main"), context.lookup_module_by_name("affine")
    for results in module(x), context.call(main, [x]), context.invoke(main, {"x": x}).result():
        assert_array_equal(results["y"], np.asarray(x) @ W + B, strict=True)


@pytest.mark.parametrize("settings", [{}, {"fuse": False}, {"settings": hs.Settings(threads=1), "mmap": False}])
def test_the_short_way_matches_onnx_runtime_as_shapes_change(folder, settings):
    module, peer = (
        hs.Module.load(folder / "affine.onnx", **settings),
        onnxruntime.InferenceSession(folder / "affine.onnx"),
    )
    random = np.random.default_rng(0)
    for rows in random.integers(1, 40, 20):
        x = random.integers(-99, 99, (rows, 4)).astype("f4")
        assert_array_equal(module(x)[0], peer.run(None, {"x": x})[0], strict=True)


def test_a_modules_settings_replace_its_instances(folder):
    context = hs.Context(hs.Instance(context=8))
    with pytest.raises(ValueError, match="context"):
        context.register_module(hs.Module.load(folder / "affine.onnx"))
    context.register_module(hs.Module.load(folder / "affine.onnx", threads=1))
    assert_array_equal(run(context, "affine", X), X @ W + B)


def test_threads_may_make_the_first_call_together(tmp_path):
    module, barrier = hs.Module.load(affine(tmp_path / "m.onnx")), threading.Barrier(6)

    def call(scale):
        barrier.wait(PATIENCE)
        for rows in range(1, 30):
            x = np.full((rows, 4), scale, "f4")
            assert_array_equal(module(x)[0], x @ W + B)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(call, range(6)))


def test_the_short_way_releases_the_gil_and_closing_ends_it(folder):
    with ThreadPoolExecutor(1) as pool, hs.Module.load(folder / "counter.onnx") as module:
        context = context_with(module)
        endless = pool.submit(module, FOREVER, ZERO)
        for _ in range(100):
            assert module(THRICE, ZERO)[0].tolist() == [3]
    assert isinstance(endless.exception(), hs.AbortedError)

    for use in lambda: module(THRICE, ZERO), lambda: context_with(module):
        with pytest.raises(RuntimeError, match="closed"):
            use()
    module.close()
    context.lookup_module_by_name("counter").close()
    assert run(context, "counter", THRICE, ZERO) == [3]
