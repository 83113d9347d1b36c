"""Reading ONNX files: tensor encodings, external data, functions, opsets, signatures, weights and refusals."""

import random

import hotshoe as hs
import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnx_cases import DRIVERS, assert_same, check, declare, load, model, run

X = {"x": np.array([[1, -2, 3], [-4, 5, 6]], np.float32)}
W = np.arange(3 * 40, dtype=np.float32).reshape(3, 40) / 7
DTYPES = [bool, "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
DTYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def holding(tensor, dtype=None):
    """A model that gives its one initializer."""
    output = helper.make_tensor_value_info(tensor.name, dtype or tensor.data_type, None)
    return model([], {}, [output], {tensor.name: tensor})


def product():
    return model(node("MatMul", ["x", "w"], ["y"]), X, ["y"], {"w": W})


def function(name, nodes, inputs=("a",), outputs=("b",), opset=21, **options):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, outputs, nodes, imports, **options)


def call(name, inputs=("x",), outputs=("y",), **options):
    return node(name, inputs, outputs, domain="local", **options)


def referring(message, name, reference, kind):
    message.attribute.append(onnx.AttributeProto(name=name, ref_attr_name=reference, type=kind))
    return message


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", [*map(np.dtype, DTYPES)], ids=str)
def test_each_encoding(dtype, raw):
    if dtype.kind in "iu":
        values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 100], dtype)
    else:
        values = np.array([1, -2, 0, 0.375, -24]).astype(dtype)
    for array in [values[1].reshape(()), values[:0].reshape(2, 0), values, np.tile(values, (7, 1))]:
        code = helper.np_dtype_to_tensor_dtype(dtype)
        # Names of each length put the raw bytes at each alignment.
        for name in ["w", "ww", "www"]:
            tensor = helper.make_tensor(name, code, array.shape, array.tobytes() if raw else array.ravel(), raw)
            assert_same(run(holding(tensor), []), [array], 0, 0)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2])
def test_packed_integers_are_widened(dtype, raw):
    limits, code = ml_dtypes.iinfo(dtype), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    values = np.resize(np.arange(limits.min, limits.max + 1), (3, 7)).astype(dtype)
    stored = numpy_helper.from_array(values, "q") if raw else helper.make_tensor("q", code, (3, 7), values.ravel())
    weights = {"q": stored, "scale": np.float32(0.5), "zero": np.array(1, dtype)}
    built = model(node("DequantizeLinear", list(weights), ["y"]), {}, ["y"], weights, opset=25)
    assert_same(run(built, []), [(values.astype(np.float32) - 1) / 2], 0, 0)

    # As a byte, this zero point would let the result saturate at 127 or 255.
    nodes = [node("QuantizeLinear", ["x", "scale", "zero"], ["r"]), node("DequantizeLinear", ["r", "scale"], ["y"])]
    for refused in [model(nodes, X, ["y"], weights, opset=25), holding(stored, TensorProto.INT8)]:
        with pytest.raises(hs.UnsupportedError, match=f"is {np.dtype(dtype).name}, which is supported only"):
            load(refused)


def sparse(indices, dims=(2, 3)):
    values = numpy_helper.from_array(np.array([10, 20], np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, np.int64)), dims)


def adding(tensor):
    built = model(node("Add", ["x", "w"], ["y"]), X, [declare("y", X["x"])])
    built.graph.sparse_initializer.append(tensor)
    return built


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    check(adding(sparse(indices)), X)


@pytest.mark.parametrize(
    ("attribute", "wanted"),
    [
        ({"value": numpy_helper.from_array(W)}, W),
        ({"value_float": 1.5}, np.array(1.5, np.float32)),
        ({"value_floats": [1.5, 2.0]}, np.array([1.5, 2], np.float32)),
        ({"value_int": -7}, np.array(-7)),
        ({"value_ints": [0, 2**40]}, np.array([0, 2**40])),
        ({"sparse_value": sparse([0, 4])}, np.array([[10, 0, 0], [0, 20, 0]], np.float32)),
    ],
)
def test_constant_nodes(attribute, wanted):
    assert_same(run(model(node("Constant", [], ["y"], **attribute), {}, [declare("y", wanted)]), []), [wanted], 0, 0)


def save_external(folder, **entries):
    """Saves `product()` with its weight in `folder / "data"`, 3 bytes in, and with these entries changed."""
    built = product()
    weight = built.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "data", "offset": 3, "length": W.nbytes, **entries}.items():
        if value is not None:
            weight.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "data").write_bytes(b"abc" + W.tobytes() + b"more")
    (folder / "model.onnx").write_bytes(built.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("entries", [{}, {"length": None}, {"location": "./data"}])
def test_external_data(tmp_path, monkeypatch, entries, mmap):
    path = save_external(tmp_path, **entries)
    monkeypatch.chdir(tmp_path)
    for spelling in [path, path.name]:
        np.testing.assert_allclose(hs.Module.load(spelling, mmap=mmap)(X["x"])[0], X["x"] @ W, rtol=1e-5)


def test_external_data_behind_the_links_of_the_hub_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main" / "onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(product(), snapshot / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for number, path in enumerate(list(snapshot.iterdir())):
        path.rename(blobs / f"{number:040x}")
        path.symlink_to(f"../../../blobs/{number:040x}")
    assert_same(run(snapshot / "model.onnx", X), [X["x"] @ W])


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"location": "../other/data"}, hs.MalformedError, "outside the model's folder"),
        ({"location": "../model/data"}, hs.MalformedError, "outside the model's folder"),
        ({"location": "{root}/other/data"}, hs.MalformedError, "outside the model's folder"),
        ({"location": "file-link"}, hs.MalformedError, "outside the model's folder"),
        ({"location": "folder-link/data"}, hs.MalformedError, "outside the model's folder"),
        ({"location": "absent"}, FileNotFoundError, "the initializer `w`: its external data: .*absent"),
        ({"location": "."}, ValueError, "a folder"),
        ({"location": None}, hs.MalformedError, "has no location"),
        ({"offset": 8}, hs.MalformedError, "data: the file is truncated: the tensor needs 488 bytes, but it has 487"),
        ({"offset": 2**64 - 1}, hs.MalformedError, "truncated"),
        ({"offset": -1}, hs.MalformedError, "the offset `-1`, not a number"),
        ({"length": 4}, hs.MalformedError, "has 4 bytes, but must have 480"),
    ],
)
def test_bad_external_data(tmp_path, entries, error, message):
    save_external(tmp_path / "other")
    entries = {key: value.format(root=tmp_path) if isinstance(value, str) else value for key, value in entries.items()}
    path = save_external(tmp_path / "model", **entries)
    (path.parent / "file-link").symlink_to("../other/data")
    (path.parent / "folder-link").symlink_to("../other")
    with pytest.raises(error, match=message):
        load(path)


def test_functions_take_attributes_defaults_and_optional_inputs():
    kind = onnx.AttributeProto.FLOAT
    leaky = [referring(node("LeakyRelu", ["a"], ["b"]), "alpha", "slope", kind)]
    functions = [
        function("Leaky", leaky, attributes=["slope"]),
        function("Half", leaky, attribute_protos=[helper.make_attribute("slope", 0.5)]),
        function("Outer", [referring(call("Half", ["a"], ["b"]), "slope", "k", kind)], attributes=["k"]),
        function("Clamp", [node("Clip", ["a", "low", "high"], ["b"])], ["a", "low", "high"], ["b", "a"]),
        function("Number", [referring(node("Constant", [], ["b"]), "value_float", "k", kind)], [], attributes=["k"]),
    ]
    x = X["x"]
    calls = [
        (call("Leaky", outputs=["y0"], slope=0.25), np.where(x < 0, x / 4, x)),
        (call("Leaky", outputs=["y1"]), np.where(x < 0, x * 0.01, x)),
        (call("Half", outputs=["y2"]), np.where(x < 0, x / 2, x)),
        (call("Outer", outputs=["y3"], k=2.0), np.where(x < 0, x * 2, x)),
        (call("Outer", outputs=["y4"]), np.where(x < 0, x / 2, x)),
        (call("Number", [], ["a"], k=2.0), np.array(2, np.float32)),
        (call("Number", [], ["b"], k=-3.0), np.array(-3, np.float32)),
        (call("Clamp", ["x", "", "a"], ["y5"]), np.minimum(x, 2)),
        (call("Clamp", ["x", "b"], ["y6"]), np.maximum(x, -3)),
        (call("Clamp", ["x", "b"], ["", "y7"]), x),
    ]
    outputs = [declare(message.output[-1], wanted) for message, wanted in calls]
    built = model([message for message, _ in calls], X, outputs, functions=functions)
    for driver in DRIVERS:
        assert_same(run(built, X, driver), [wanted for _, wanted in calls])


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 12), (13, 1 / 4)])
def test_an_operator_means_what_it_did_in_the_models_opset(opset, share):
    zeros = {"x": np.zeros((2, 3, 4), np.float32)}
    built = model(node("Softmax", ["x"], ["y"]), zeros, ["y"], opset=opset)
    assert_same(check(built, zeros), [zeros["x"] + share])


def test_a_function_has_its_own_opset_and_overloads():
    softmax, zeros = [node("Softmax", ["a"], ["b"])], np.zeros((2, 3, 4), np.float32)
    functions = [function("F", softmax, opset=11, overload="old"), function("F", softmax, opset=13)]
    nodes = [call("F", outputs=["old"], overload="old"), call("F", outputs=["new"])]
    built = model(nodes, {"x": zeros}, [declare("old", zeros), declare("new", zeros)], functions=functions)
    assert_same(run(built, [zeros]), [zeros + 1 / 12, zeros + 1 / 4])


def test_a_graph_that_is_handed_to_a_function_reads_the_callers_names():
    branch = node("If", ["a"], ["b"])
    for name in ["then_branch", "else_branch"]:
        referring(branch, name, "body", onnx.AttributeProto.GRAPH)
    body = helper.make_graph([node("Neg", ["a"], ["r"])], "body", [], [declare("r", X["x"])])
    functions, inputs = [function("Run", [branch], attributes=["body"])], {"a": X["x"], "c": np.array(True)}
    built = model(call("Run", ["c"], body=body), inputs, [declare("y", X["x"])], functions=functions)
    assert_same(run(built, inputs), [-X["x"]])


def test_nesting_to_the_limit_fits_a_worker_threads_stack():
    declared, functions = [declare("i", 0), declare("go", True), declare("v", X["x"])], []
    for level in range(23):
        body = helper.make_graph(
            [call(f"F{level + 1}", ["v"], ["r"])], "body", declared, [declared[1], declare("r", X["x"])]
        )
        nodes = [node("Constant", [], ["once"], value_int=1), node("Loop", ["once", "", "a"], ["b"], body=body)]
        functions.append(function(f"F{level}", nodes))
    functions.append(function("F23", [node("Neg", ["a"], ["b"])]))
    context = hs.Context(hs.Instance("cpu"))
    context.register_module(load(graph_of(call("F0"), functions=functions)))
    np.testing.assert_array_equal(context.invoke(context.resolve_function("model.main"), X).result()[0], -X["x"])


@pytest.mark.parametrize("seed", range(5))
def test_nodes_may_come_in_any_order(seed):
    choice, names, nodes = random.Random(seed), ["x"], []
    for index in range(30):
        nodes.append(node(choice.choice(["Add", "Sub", "Max"]), choice.choices(names[-4:], k=2), [f"v{index}"]))
        names.append(f"v{index}")
    wanted = check(built := model(nodes, X, names[-2:]), X)
    choice.shuffle(nodes)
    built.graph.ClearField("node")
    built.graph.node.extend(nodes)
    assert_same(run(built, X), wanted, 0, 0)


def test_signature():
    built = product()
    built.ir_version = 1000
    built.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", None, -1, 3]))
    built.graph.input.insert(0, declare("w", W))
    signature = load(built).lookup_function_by_name("main").signature
    found = [(spec.name, str(spec.dtype), spec.shape) for spec in [*signature.arguments, *signature.results]]
    assert found == [("x", "float32", ("batch", None, None, 3)), ("y", "float32", None)]
    x = np.ones((2, 1, 4, 3), np.float32)
    assert_same(run(built, [x]), [x @ W])


def test_results_share_no_memory():
    built = model(node("Neg", ["x"], ["y"]), X, ["y", "y", declare("x", X["x"]), declare("w", W)], {"w": W})
    module = load(built)
    for _ in range(2):
        results = [np.asarray(result) for result in module(X["x"])]
        assert_same(results, [-X["x"], -X["x"], X["x"], W], 0, 0)
        for index, result in enumerate(results):
            assert not any(np.shares_memory(result, other) for other in [X["x"], *results[:index]])
            result[...] = 0


def test_parameters_are_the_weights_and_not_the_structure():
    weights = {"w": W, "bias": np.float32(2), "counts": np.array([3, 4])}
    structure = {"zero": np.array([0]), "rest": np.array([1, 5, 8]), "scales": np.array([1, 1, 2, 2], np.float32)}
    nodes = [
        node("MatMul", ["x", "w"], ["product"]),
        node("Add", ["product", "bias"], ["sum"]),
        node("Shape", ["sum"], ["shape"]),
        node("Gather", ["shape", "zero"], ["batch"]),
        node("Concat", ["batch", "rest"], ["wanted"], axis=0),
        node("Reshape", ["sum", "wanted"], ["image"]),
        node("Resize", ["image", "", "scales"], ["y"]),
        node("Add", ["shape", "counts"], ["z"]),
        node("Neg", ["dead"], ["never"]),
    ]
    built = model(nodes, X, ["y", "z"], {**weights, **structure, "unused": W, "dead": W})
    found = [(spec.key, str(spec.dtype), spec.shape) for spec in load(built).parameters]
    assert found == [(key, str(array.dtype), array.shape) for key, array in weights.items()]

    index = hs.ParameterIndex()
    for key, array in weights.items():
        index.add_buffer(key, np.ones_like(array))
    y, z = load(built, parameters=index)(X["x"])
    rows = (X["x"].sum(1) + 1).reshape(2, 1, 1, 1)
    assert_same([np.asarray(y), np.asarray(z)], [np.broadcast_to(rows, (2, 1, 10, 16)), np.array([3, 41])])


def test_every_unsupported_operator_is_listed_at_once():
    branch = helper.make_graph([node("InBranch", ["x"], ["r"])], "branch", [], [declare("r", X["x"])])
    nodes = [
        node("Zeta", ["x"], ["a"]),
        node("Zeta", ["a"], ["b"]),
        node("Relu", ["b"], ["c"], domain="org.example"),
        node("If", ["c"], ["d"], then_branch=branch, else_branch=branch),
        call("Used", ["d"]),
    ]
    functions = [function(name, [node(f"In{name}", ["a"], ["b"])]) for name in ["Used", "Unused"]]
    with pytest.raises(hs.UnsupportedError, match=r"not supported: InBranch, InUsed, Zeta, org\.example\.Relu$"):
        load(model(nodes, X, [declare("y", X["x"])], functions=functions))


def graph_of(*nodes, **options):
    return model(nodes, X, [declare("y", X["x"])], **options)


def taking(kind):
    built = graph_of(node("Identity", ["x"], ["y"]))
    built.graph.input[0].type.CopyFrom(kind)
    return built


def doubling(levels):
    """Functions that each call the next one twice."""
    twice = [[call(f"F{level + 1}", ["a"], ["t"]), call(f"F{level + 1}", ["t"], ["b"])] for level in range(levels)]
    functions = [function(f"F{level}", nodes) for level, nodes in enumerate([*twice, [node("Neg", ["a"], ["b"])]])]
    return graph_of(call("F0"), functions=functions)


def weight(dims, code=TensorProto.FLOAT, **fields):
    return holding(TensorProto(name="w", dims=dims, data_type=code, **fields), TensorProto.FLOAT)


RELU, FLOATS = node("Relu", ["x"], ["y"], name="first"), helper.make_tensor_type_proto(TensorProto.FLOAT, None)
UNSUPPORTED = {
    "node `first` \\(Relu\\): opset 30 is not supported, only 7 to 29": lambda: graph_of(RELU, opset=30),
    "opset 6 is not supported": lambda: graph_of(node("Add", ["x", "x"], ["y"]), opset=6),
    "`x`: sequence types": lambda: taking(helper.make_sequence_type_proto(FLOATS)),
    "`x`: optional types": lambda: taking(helper.make_optional_type_proto(FLOATS)),
    "`x`: the element type int4": lambda: taking(helper.make_tensor_type_proto(TensorProto.INT4, None)),
    "`w`: the element type string": lambda: weight([1], TensorProto.STRING, string_data=[b"a"]),
    "`w`: the element type float8e5m2fnuz": lambda: weight([1], TensorProto.FLOAT8E5M2FNUZ, raw_data=b"a"),
    "the element type number 99": lambda: weight([], 99),
    "the attribute `novel` is not supported": lambda: graph_of(node("Relu", ["x"], ["y"], novel=1)),
    "may not call itself": lambda: graph_of(call("F"), functions=[function("F", [call("F", ["a"], ["b"])])]),
    "with its functions inlined, the model is too large": lambda: doubling(40),
    "fill out to more than the limit": lambda: adding(sparse([0, 1], [2**20, 2**20])),
}
MALFORMED = {
    "the file is empty": lambda: b"",
    "Git LFS pointer, not the file of 90387606 bytes": lambda: (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n"
    ),
    r"truncated: the model needs \d+ bytes, but it has 300": lambda: product().SerializeToString()[:300],
    "not an ONNX model": lambda: b"\xff" * 100,
    "the value `z` is not defined": lambda: graph_of(node("Relu", ["z"], ["y"])),
    "the value `y` is not defined": lambda: graph_of(),
    "the value `y` is defined twice": lambda: graph_of(RELU, RELU),
    "a cycle of nodes": lambda: graph_of(node("Neg", ["z"], ["y"]), node("Neg", ["y"], ["z"])),
    "it has 2 inputs, but the function has 1": lambda: graph_of(call("F", ["x", "x"]), functions=[function("F", [])]),
    "it has 4 bytes, but float32 of shape \\[1099511627776\\] takes": lambda: weight([2**40], float_data=[1]),
    "it has 3 bytes": lambda: weight([1], raw_data=b"abc"),
    "impossible shape \\[-1\\]": lambda: weight([-1]),
    "impossible shape \\[4611686018427387904, 8\\]": lambda: weight([2**62, 8]),
    "its index \\[6\\] is outside": lambda: adding(sparse([0, 6])),
    "its index \\[0, 3\\] is outside": lambda: adding(sparse([[0, 0], [0, 3]])),
    "does not declare the element type of `x`": lambda: taking(onnx.TypeProto()),
    "`y` is declared as float32, but is bool": lambda: graph_of(node("IsNaN", ["x"], ["y"])),
}


@pytest.mark.parametrize("message", [*UNSUPPORTED, *MALFORMED])
def test_refusals(message):
    source = (UNSUPPORTED | MALFORMED)[message]()
    with pytest.raises(hs.UnsupportedError if message in UNSUPPORTED else hs.MalformedError, match=message):
        run(source, X)


def test_a_file_that_is_cut_anywhere_is_refused():
    whole = product().SerializeToString()
    for end in range(len(whole)):
        with pytest.raises(hs.MalformedError, match=r"model\.onnx: .*(truncated|empty|damaged)"):
            load(whole[:end])
