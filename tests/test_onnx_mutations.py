"""Damaged versions of the node suite's models may run or get any clear error, but never crash, hang or fill memory.

The mutants run in a child process, which is this file as a script: `python test_onnx_mutations.py FIRST END`.
"""

import faulthandler
import random
import resource
import subprocess
import sys

import hotshoe as hs
import numpy as np
import onnx
import onnx_suite
from onnx import helper
from onnx_cases import DRIVERS, declare, run

MUTANTS = 5000
MEMORY_LIMIT = 3 << 30
# The large ones are too large for any machine, so that no mutant is a sound model that is merely slow.
INTEGERS = [-(2**63), -(2**50), -7, -3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 9, 2**50, 2**62, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e30, float("inf"), float("nan")]
DTYPES = [bool, np.uint8, np.int8, np.int32, np.int64, np.uint64, np.float16, np.float32, np.float64]


def changed_list(choice, values, pool):
    values, place = list(values), choice.randrange(len(values) + 1)
    values[place : place + choice.randrange(2)] = choice.choices(pool, k=choice.choice([0, 1, 1, 1]))
    return values


def change_attribute(choice, model, inputs):
    """Sets one of the attributes that the operator has in some opset."""
    node = choice.choice(model.graph.node)
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    kinds = {name: int(it.type) for name, it in known.items()} | {it.name: it.type for it in node.attribute}
    if not kinds:
        return change_shape(choice, model, inputs)
    name, types = choice.choice(sorted(kinds)), onnx.AttributeProto
    old = next((it for it in node.attribute if it.name == name), None) or node.attribute.add(name=name)
    value = {
        types.INT: choice.choice(INTEGERS),
        types.FLOAT: choice.choice(FLOATS),
        types.INTS: changed_list(choice, old.ints or [1, 1], INTEGERS),
        types.FLOATS: changed_list(choice, old.floats, FLOATS),
        types.STRINGS: changed_list(choice, old.strings, [b"Relu", b""]),
        types.STRING: bytes(changed_list(choice, old.s, b".,->ijk")),
    }.get(kinds[name])
    if value is None or choice.random() < 0.1:
        node.attribute.remove(old)
    else:
        old.CopyFrom(helper.make_attribute(name, value, attr_type=kinds[name]))
    return None


def change_wiring(choice, model, inputs):
    node = choice.choice(model.graph.node)
    names = choice.choice([node.input, node.input, node.output])
    names[:] = changed_list(choice, names, ["", *node.input] if names is node.input else ["", "extra"])


def change_opset(choice, model, inputs):
    model.opset_import[0].version = choice.randrange(7, 30)


def change_shape(choice, model, inputs):
    name = choice.choice(sorted(inputs))
    inputs[name] = np.resize(inputs[name], changed_list(choice, inputs[name].shape, [0, 0, 1, 2, 3, 5]))


def change_dtype(choice, model, inputs):
    name = choice.choice(sorted(inputs))
    inputs[name] = inputs[name].astype(np.float64).clip(-100, 100).astype(np.int8).astype(choice.choice(DTYPES))


def change_element(choice, model, inputs):
    name = choice.choice(sorted(inputs))
    array = inputs[name] = inputs[name].copy()
    if array.size:
        pool = INTEGERS if array.dtype == np.int64 else range(-3, 9) if array.dtype.kind in "biu" else FLOATS
        array.flat[choice.randrange(array.size)] = np.array(choice.choice(pool)).astype(array.dtype)


CHANGES = [change_attribute, change_shape, change_element] * 2 + [change_wiring, change_opset, change_dtype]


def mutant(seed, originals):
    """The name of a case, and its model's bytes and its arguments after a change or two."""
    choice, model = random.Random(seed), onnx.ModelProto()
    case = choice.choice(choice.choice(originals))
    model.CopyFrom(case.model)
    inputs = dict(zip((it.name for it in model.graph.input), onnx_suite.arrays(case.data_sets[0][0]), strict=True))
    if seed % 10 == 0:
        damaged = bytearray(model.SerializeToString())
        damaged[choice.randrange(len(damaged))] = choice.randrange(256)
        return case.name, bytes(damaged), list(inputs.values())
    for change in choice.choices(CHANGES, k=choice.choice([1, 1, 2])):
        change(choice, model, inputs)
    for declared in model.graph.input:
        declared.CopyFrom(declare(declared.name, inputs[declared.name]))
    arguments = list(inputs.values())
    if choice.random() < 0.5:
        model, arguments = onnx_suite.with_initializers(model, arguments)
    return case.name, model.SerializeToString(), arguments


def originals():
    """The small cases of plain tensors, by operator. A loop with a large count would rightly never end."""
    groups = {}
    for case in onnx_suite.cases().values():
        inputs, operators = onnx_suite.arrays(case.data_sets[0][0]), [node.op_type for node in case.model.graph.node]
        is_plain = all(isinstance(it, np.ndarray) and it.dtype.kind in "biuf" and it.size < 5000 for it in inputs)
        if inputs and is_plain and "Loop" not in operators and len(operators) < 5:
            groups.setdefault(operators[-1], []).append(case)
    return list(groups.values())


def main(first, end):
    groups = originals()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    np.seterr(all="ignore")
    for seed in range(first, end):
        name, model, arguments = mutant(seed, groups)
        print(f"start {seed} {name}", flush=True)
        faulthandler.dump_traceback_later(30, exit=True)
        try:
            run(model, arguments, DRIVERS[seed % 7 == 0])
            print("ran")
        except hs.InternalError as error:
            print(f"bug {seed} {name}: {error!r}")
        except hs.Error:
            print("refused")


def test_mutants():
    first, bugs, lines = 0, [], []
    while first < MUTANTS and len(bugs) < 10:
        child = subprocess.run([sys.executable, __file__, str(first), str(MUTANTS)], capture_output=True, text=True)
        lines += child.stdout.splitlines()
        if child.returncode == 0:
            break
        assert child.stdout, child.stderr
        last = next(line for line in reversed(lines) if line.startswith("start"))
        bugs.append(f"{last}: exit status {child.returncode}: {child.stderr[-500:]}")
        first = int(last.split()[1]) + 1
    assert bugs + [line for line in lines if line.startswith("bug")] == []
    assert min(lines.count("ran"), lines.count("refused")) > MUTANTS // 10


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
