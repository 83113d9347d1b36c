"""Builds small ONNX models, runs them in Hotshoe, and compares the results with ONNX Runtime's."""

import os
import tempfile
from pathlib import Path

import hotshoe as hs
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

DRIVERS = os.environ.get("HOTSHOE_TEST_DRIVERS", "cpu,reference").split(",")
# The newest that ONNX Runtime accepts is older than the newest that the onnx package writes.
IR_VERSION = 10


def declare(name, array):
    """The declaration of a value with the dtype and shape of `array`."""
    array = np.asarray(array)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def model(nodes, inputs, outputs, initializers=None, opset=21, functions=(), dynamic=False):
    """A model of `nodes` that takes arrays like `inputs`, or of any shape if it is `dynamic`.

    An output is a name, whose element type is inferred, or a whole declaration.
    """
    nodes = [nodes] if isinstance(nodes, onnx.NodeProto) else list(nodes)
    graph = helper.make_graph(
        nodes,
        "main",
        [declare(name, array) for name, array in inputs.items()],
        [onnx.ValueInfoProto(name=output) if isinstance(output, str) else output for output in outputs],
        [
            array if isinstance(array, onnx.TensorProto) else numpy_helper.from_array(np.asarray(array), name)
            for name, array in (initializers or {}).items()
        ],
    )
    domains = sorted({part.domain for part in [*nodes, *functions]} - {""})
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    built = helper.make_model(graph, opset_imports=imports, functions=functions, ir_version=IR_VERSION)
    for index, output in enumerate(built.graph.output):
        if not output.HasField("type"):
            output.type.tensor_type.elem_type = _output_type(built, index)
    for declared in built.graph.input if dynamic else []:
        declared.type.tensor_type.ClearField("shape")
    return built


def _output_type(built, index):
    """Asks the onnx package, then ONNX Runtime, which knows its own operators too. A broken model gets float32."""
    try:
        if inferred := onnx.shape_inference.infer_shapes(built).graph.output[index].type.tensor_type.elem_type:
            return inferred
        name = session(built).get_outputs()[index].type.removeprefix("tensor(").removesuffix(")")
        return onnx.TensorProto.DataType.Value(name.upper())
    except Exception:
        return onnx.TensorProto.FLOAT


def load(model, **options):
    """A module of `model`, which is a message, its bytes or a path."""
    if isinstance(model, Path):
        return hs.Module.load(model, **options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return hs.Module.load(path, **{"mmap": False, **options})


def function(model, driver="cpu", **settings):
    """Compiles `model` once, for several calls. Each takes a list or a dict of arrays and gives a list."""
    context = hs.Context(hs.Instance(driver))
    context.register_module(load(model, name="model", **settings))
    main = context.resolve_function("model.main")

    def call(inputs):
        if isinstance(inputs, dict):
            return [to_numpy(result) for result in context.call(main, {k: np.asarray(v) for k, v in inputs.items()})]
        return [to_numpy(result) for result in context.call(main, [np.asarray(array) for array in inputs])]

    return call


def run(model, inputs, driver="cpu", **settings):
    """The results of one call."""
    return function(model, driver, **settings)(inputs)


def to_numpy(tensor):
    """bfloat16 and float8 become ml_dtypes' types."""
    tensor = tensor if tensor.device == "cpu" else tensor.to_device("cpu")
    if dtype := getattr(ml_dtypes, str(tensor.dtype), None):
        return (np.frombuffer(tensor, dtype) if all(tensor.shape) else np.empty(0, dtype)).reshape(tensor.shape)
    return np.asarray(tensor)


def session(model, optimize=False):
    """ONNX Runtime's session for a message or a path. Unless it may `optimize`, it runs the nodes as they are."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def expected(model, inputs):
    """ONNX Runtime's results."""
    return session(model).run(None, {name: np.asarray(array) for name, array in inputs.items()})


def assert_same(found, wanted, rtol=1e-5, atol=1e-6, message=""):
    """Two lists of arrays have the same dtypes and shapes, equal integers and close floats."""
    assert [(array.dtype, array.shape) for array in found] == [(array.dtype, array.shape) for array in wanted], message
    for index, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        where = f"{message} output {index}"
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, err_msg=where)
        else:
            np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), rtol, atol, err_msg=where)


def check(model, inputs, rtol=1e-5, atol=1e-6, **settings):
    """Both drivers give what ONNX Runtime does. Returns its results."""
    wanted = expected(model, inputs)
    for driver in DRIVERS:
        assert_same(run(model, inputs, driver, **settings), wanted, rtol, atol, f"on the {driver} driver,")
    return wanted
