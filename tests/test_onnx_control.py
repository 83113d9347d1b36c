"""If, Loop and Scan, and the segments that data-dependent shapes cut a model into, against ONNX Runtime."""

import itertools

import hotshoe as hs
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnx_cases import DRIVERS, assert_same, check, function, load, model, run, session

FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def graph(nodes, inputs, outputs, **initializers):
    """A nested graph. Inputs and outputs map names to an element type, or to one and a shape."""

    def declared(specs):
        specs = {name: spec if isinstance(spec, tuple) else (spec, None) for name, spec in specs.items()}
        return [helper.make_tensor_value_info(name, *spec) for name, spec in specs.items()]

    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items()]
    return helper.make_graph(nodes, "nested", declared(inputs), declared(outputs), stored)


def loop_body(nodes, carried, outputs, **initializers):
    """A body that sees `i` and `go`, and goes on unless its nodes give `again`."""
    if not any("again" in message.output for message in nodes):
        nodes = [*nodes, node("Identity", ["go"], ["again"])]
    return graph(nodes, {"i": (INT, []), "go": (BOOL, []), **carried}, {"again": BOOL, **outputs}, **initializers)


def check_calls(built, calls):
    """One context meets each of `calls` twice, so that the segments that it keeps must suit them."""
    theirs = session(built)
    for ours in (function(built, driver) for driver in DRIVERS):
        for inputs in [*calls, *calls]:
            inputs = {name: np.asarray(array) for name, array in inputs.items()}
            assert_same(ours(inputs), theirs.run(None, inputs), 1e-4, 1e-5)


def branch(condition, output, then, otherwise):
    return node("If", [condition], [output], then_branch=then, else_branch=otherwise)


def test_branches_have_names_and_weights_of_their_own():
    then = graph([node("MatMul", ["x", "w"], ["r"])], {}, {"r": FLOAT}, w=values(4, 20))
    otherwise = graph([node("MatMul", ["x", "w"], ["r"])], {}, {"r": FLOAT}, w=values(4, 9, seed=1))
    nodes = [
        node("ReduceSum", ["x"], ["sum"], keepdims=0),
        node("Greater", ["sum", "zero"], ["positive"]),
        branch("positive", "y", then, otherwise),
        node("Relu", ["y"], ["z"]),
    ]
    calls = [{"x": sign * np.abs(values(rows, 4))} for rows in (1, 3) for sign in (1, -1)]
    check_calls(model(nodes, calls[0], ["z"], {"zero": np.float32(0)}, dynamic=True), calls)


def test_an_inner_name_hides_an_outer_one():
    inner = graph([node("Add", ["x", "w"], ["r"])], {}, {"r": FLOAT}, w=values(40, seed=1))
    outer = graph([node("Add", ["x", "w"], ["r"])], {}, {"r": FLOAT})
    inputs = {"c": np.array(True), "x": values(40)}
    call = function(model(branch("c", "y", inner, outer), inputs, ["y"], {"w": values(40, seed=2)}))
    for condition, seed in [(True, 1), (False, 2)]:
        assert_same(call([condition, values(40)]), [values(40) + values(40, seed=seed)])


def test_a_branch_that_the_shape_rules_out_is_never_traced():
    then = graph([node("Squeeze", ["x", "axis"], ["r"])], {}, {"r": FLOAT}, axis=[0])
    otherwise = graph([node("Identity", ["x"], ["r"])], {}, {"r": FLOAT})
    nodes = [node("Shape", ["x"], ["n"], end=1), node("Equal", ["n", "one"], ["c"]), branch("c", "y", then, otherwise)]
    calls = [{"x": values(rows, 3)} for rows in (2, 1, 0)]
    check_calls(model(nodes, calls[0], ["y"], {"one": [1]}, dynamic=True), calls)


def test_shapes_that_depend_on_data():
    nodes = [
        node("Relu", ["x"], ["kept"]),
        node("NonZero", ["kept"], ["places"]),
        node("Gather", ["x", "places"], ["chosen"]),
        node("Add", ["n", "n"], ["twice"]),
        node("Tile", ["chosen", "twice"], ["tiled"]),
        node("Mul", ["tiled", "tiled"], ["y"]),
    ]
    calls = [{"x": values(7, seed=seed), "n": np.array([seed % 3, 1])} for seed in range(6)]
    check_calls(model(nodes, calls[0], ["y", "kept"]), calls)


@pytest.mark.parametrize("given", [("count", "start"), ("", "start"), ("count", "")])
def test_loops_end_by_count_or_condition(given):
    nodes = [
        node("MatMul", ["h", "w"], ["product"]),
        node("Add", ["product", "bias"], ["sum"]),
        node("Tanh", ["sum"], ["next"]),
        node("Identity", ["i"], ["index"]),
        *([node("Less", ["i", "stop"], ["again"])] if given[1] else []),
    ]
    body = loop_body(nodes, {"h": FLOAT}, {"next": FLOAT, "sum": (FLOAT, [2, 8]), "index": (INT, [])})
    nodes = [node("Neg", ["x"], ["bias"]), node("Loop", [*given, "x"], ["y", "sums", "indices"], body=body)]
    calls = [
        {"x": values(2, 8), "count": count, "start": start, "stop": stop}
        for count, start, stop in [(3, True, 9), (9, True, 1), (0, True, 2), (-1, True, 0), (4, False, 2)]
    ]
    check_calls(model(nodes, calls[0], ["y", "sums", "indices"], {"w": values(8, 8)}), calls)


def test_a_carried_value_may_grow_and_the_iteration_may_decide_a_shape():
    nodes = [
        node("Unsqueeze", ["i", "zero"], ["end"]),
        node("Slice", ["x", "zero", "end"], ["part"]),
        node("Concat", ["so_far", "part"], ["longer"], axis=0),
    ]
    body, calls = loop_body(nodes, {"so_far": FLOAT}, {"longer": FLOAT}, zero=[0]), [{"n": 40, "x": values(5)}]
    check_calls(model(node("Loop", ["n", "", "x"], ["y"], body=body), calls[0], ["y"], dynamic=True), calls)


def test_loops_and_branches_nest():
    nodes = [node("Add", ["b", "x"], ["b2"]), node("Identity", ["on"], ["on2"])]
    inner = graph(nodes, {"k": (INT, []), "on": (BOOL, []), "b": FLOAT}, {"on2": BOOL, "b2": FLOAT})
    then = graph([node("Loop", ["j", "", "a"], ["r"], body=inner)], {}, {"r": FLOAT})
    otherwise = graph([node("Neg", ["a"], ["r"])], {}, {"r": FLOAT})
    nodes = [node("Identity", ["i"], ["j"]), node("Less", ["i", "turn"], ["c"]), branch("c", "a2", then, otherwise)]
    outer = loop_body(nodes, {"a": FLOAT}, {"a2": FLOAT})
    calls = [{"n": n, "turn": turn, "x": values(3)} for n, turn in [(5, 3), (2, 0), (4, 9)]]
    check_calls(model(node("Loop", ["n", "", "x"], ["y"], body=outer), calls[0], ["y"]), calls)


def test_an_endless_loop_can_be_aborted():
    body, x = loop_body([node("Neg", ["a"], ["b"])], {"a": FLOAT}, {"b": FLOAT}), values(2)
    context = hs.Context(hs.Instance("cpu"))
    context.register_module(load(model(node("Loop", ["n", "", "x"], ["y"], body=body), {"n": 1, "x": x}, ["y"])))
    main = context.resolve_function("model.main")
    invocation = context.invoke(main, [np.array(2**62), x])
    assert not invocation.wait_optional(0.05)
    invocation.abort()
    with pytest.raises(hs.AbortedError):
        invocation.result()
    np.testing.assert_array_equal(context.call(main, [np.array(3), x])[0], -x)


SCAN_BODY = graph(
    [node("Mul", ["state", "a"], ["product"]), node("Add", ["product", "b"], ["next"]), node("Neg", ["next"], ["out"])],
    {"state": FLOAT, "a": FLOAT, "b": FLOAT},
    {"next": (FLOAT, [2, 3]), "out": (FLOAT, [2, 3])},
)


@pytest.mark.parametrize(
    ("axis", "out_axis", "back", "out_back"), [*itertools.product([0, 1, -1], [0, -1, 1], *[[0, 1]] * 2)]
)
def test_scan_axes_and_directions(axis, out_axis, back, out_back):
    inputs = {
        "s": values(2, 3),
        "p": np.moveaxis(values(4, 2, 3, seed=1), 0, axis).copy(),
        "q": values(4, 2, 3, seed=2),
    }
    options = {"scan_input_axes": [axis, 0], "scan_input_directions": [back, 0], "scan_output_axes": [out_axis]}
    scan = node(
        "Scan", inputs, ["y", "z"], body=SCAN_BODY, num_scan_inputs=2, scan_output_directions=[out_back], **options
    )
    check(model(scan, inputs, ["y", "z"]), inputs)


def test_a_scan_of_nothing():
    inputs = {"s": values(2, 3), "p": values(0, 2, 3), "q": values(0, 2, 3)}
    scan = node("Scan", inputs, ["y", "z"], body=SCAN_BODY, num_scan_inputs=2, scan_output_axes=[1])
    assert_same(run(model(scan, inputs, ["y", "z"]), inputs), [inputs["s"], values(2, 0, 3)])


def test_the_batched_scan_of_opset_8():
    inputs = {"n": np.array([4, 2]), "s": values(2, 2, 3), "p": values(2, 4, 2, 3, seed=1), "q": values(2, 4, 2, 3)}
    scan = node("Scan", inputs, ["y", "z"], body=SCAN_BODY, num_scan_inputs=2, directions=[1, 0])
    check(model(scan, inputs, ["y", "z"], opset=8), inputs)


GROWING = loop_body(
    [node("Concat", ["a", "a"], ["b"], axis=0), node("Neg", ["b"], ["c"])], {"a": FLOAT}, {"b": FLOAT, "c": FLOAT}
)
EMPTY = graph([], {}, {"s": FLOAT})


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (
            node("Loop", ["n", "", "s"], ["last", "y"], body=GROWING),
            r"shape \[8, 3\], but was float32 of shape \[4, 3\]",
        ),
        (node("Loop", ["n", "", "s", "s"], ["y"], body=GROWING), "takes 3 inputs, but is given 4"),
        (node("Loop", ["n", "", "s"], ["y"], body=EMPTY), "the body has 1 outputs, but must have at least 2"),
        (node("Loop", ["s", "", "s"], ["y"], body=GROWING), "must hold one element"),
        (node("Scan", ["s", "p", "s"], ["y"], body=SCAN_BODY, num_scan_inputs=2), r"differ in size: \[4, 2\]"),
        (node("Scan", ["s"], ["y"], body=SCAN_BODY, num_scan_inputs=2), "num_scan_inputs is 2"),
        (node("If", ["n"], ["y"], then_branch=EMPTY), "`else_branch` is missing"),
    ],
)
def test_errors_name_the_node(broken, message):
    broken.name, inputs = (
        "it",
        {"n": np.array(0 if broken.op_type == "If" else 3), "s": values(2, 3), "p": values(4, 2, 3)},
    )
    with pytest.raises(ValueError, match=rf"node `it` \({broken.op_type}\): .*{message}"):
        run(model(broken, inputs, [helper.make_tensor_value_info("y", FLOAT, None)]), inputs)


@pytest.mark.parametrize(
    ("split", "options"),
    [(None, {}), (None, {"axis": -1, "keepdims": 0}), (2, {"axis": 1}), ([1, 0, 4], {"axis": 1, "keepdims": 0})],
)
def test_sequences_that_are_read_where_they_are_made(split, options):
    stored = {"first": 0, "last": -1} | ({} if split is None else {"split": split})
    nodes = [
        node("SplitToSequence", ["x", "split"] if "split" in stored else ["x"], ["parts"], **options),
        node("SequenceAt", ["parts", "last"], ["a"]),
        node("SequenceLength", ["parts"], ["count"]),
        node("ConcatFromSequence", ["parts"], ["joined"], axis=1),
        node("Neg", ["a"], ["b"]),
        node("SequenceConstruct", ["a", "b", "a"], ["list"]),
        node("SequenceAt", ["list", "place"], ["chosen"]),
        node("ConcatFromSequence", ["list"], ["stacked"], axis=-1, new_axis=1),
    ]
    calls = [{"x": values(rows, 5, 3), "place": place} for rows, place in [(2, 1), (4, 1), (4, -1)]]
    built = model(nodes, calls[0], ["count", "joined", "chosen", "stacked"], stored, dynamic=True)
    check_calls(built, calls)
    assert load(built).parameters == []


def test_a_sequence_that_goes_anywhere_else_is_refused():
    made, inputs = node("SequenceConstruct", ["x"], ["list"]), {"x": values(2)}
    for nodes in [
        [node("Identity", ["list"], ["y"])],
        [node("Identity", ["list"], ["same"]), node("SequenceLength", ["same"], ["y"])],
    ]:
        with pytest.raises(hs.UnsupportedError, match="sequence types are not supported, except"):
            load(model([made, *nodes], inputs, ["y"]))
