"""Small ONNX models for the tests of modules and invocations, and the contexts that run them."""

import subprocess
import sys
import textwrap
from pathlib import Path

import hotshoe as hs
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

DRIVERS = ["cpu", "reference"]
# The longest that a test waits for what must happen.
PATIENCE = 60

W = np.arange(12, dtype="f4").reshape(4, 3) - 5
B = np.array([1, -2, 3], "f4")
X = np.arange(8, dtype="f4").reshape(2, 4)
# Trip counts for `counter`. The first is work that ends only when it is aborted.
FOREVER, THRICE = np.array(2**62), np.array(3)
ZERO = np.zeros(1, "f4")


def tensor(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def save(path, nodes, inputs, outputs, **weights):
    weights = [numpy_helper.from_array(value, key) for key, value in weights.items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return Path(path)


def affine(path):
    """y = x @ w + b, where the weights are `W` and `B`. All are small integers, so every result is exact."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["product"]), helper.make_node("Add", ["product", "b"], ["y"])]
    return save(path, nodes, [tensor("x", ["batch", 4])], [tensor("y", ["batch", 3])], w=W, b=B)


def pair(path):
    """sum, difference = a + b, a - b"""
    nodes = [helper.make_node("Add", ["a", "b"], ["sum"]), helper.make_node("Sub", ["a", "b"], ["difference"])]
    inputs = [tensor("a", ["rows", None]), tensor("b", ["rows", None])]
    return save(path, nodes, inputs, [tensor("sum", ["rows", None]), tensor("difference", ["rows", None])])


def lookup(path):
    """y = table[indices], which fails as it runs if an index is out of range."""
    nodes = [helper.make_node("Gather", ["table", "indices"], ["y"])]
    return save(path, nodes, [tensor("indices", ["n"], TensorProto.INT64)], [tensor("y", ["n"])], table=B)


def counter(path):
    """end = start + trips, by a Loop that adds 1 each time."""
    nodes = [
        helper.make_node("Identity", ["go"], ["go_on"]),
        helper.make_node("Constant", [], ["one"], value=numpy_helper.from_array(np.ones(1, "f4"))),
        helper.make_node("Add", ["before", "one"], ["after"]),
    ]
    inputs = [tensor("trip", [], TensorProto.INT64), tensor("go", [], TensorProto.BOOL), tensor("before", [1])]
    body = helper.make_graph(nodes, "body", inputs, [tensor("go_on", [], TensorProto.BOOL), tensor("after", [1])])
    loop = helper.make_node("Loop", ["trips", "", "start"], ["end"], body=body)
    return save(path, [loop], [tensor("trips", [], TensorProto.INT64), tensor("start", [1])], [tensor("end", [1])])


def save_all(folder):
    for make in affine, pair, lookup, counter:
        make(folder / f"{make.__name__}.onnx")
    return folder


def index_of(**arrays):
    index = hs.ParameterIndex()
    for key, array in arrays.items():
        index.add_buffer(key, array)
    return index


def context_with(*modules, providers=(), driver=None, policy=None):
    """A context with `providers`, and then `modules`, each of which is a module or the path of one."""
    instance = hs.Instance(driver)
    context = hs.Context(instance, policy)
    context.register_module(hs.create_io_parameters_module(instance, *providers))
    context.register_modules([each if isinstance(each, hs.Module) else hs.Module.load(each) for each in modules])
    return context


def start(context, module, *arguments, **options):
    return context.invoke(context.resolve_function(f"{module}.main"), arguments, **options)


def run(context, module, *arguments):
    """The first result, as an array."""
    return np.asarray(start(context, module, *arguments).result(PATIENCE)[0])


def run_script(folder, source):
    """Runs `source` in a new interpreter, where `context` holds the `counter` in `folder`, and gives what it prints."""
    prelude = """
        import hotshoe as hs, numpy as np
        FOREVER, THRICE, ZERO = np.array(2**62), np.array(3), np.zeros(1, "f4")
        module = hs.Module.load("counter.onnx")
        context = hs.Context(hs.Instance())
        context.register_module(module)
        count = context.resolve_function("counter.main")
    """
    command = [sys.executable, "-c", textwrap.dedent(prelude) + textwrap.dedent(source)]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == 0 and not ended.stderr, ended
    return ended.stdout.strip()
