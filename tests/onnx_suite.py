"""ONNX's own node tests: how each is run and judged, and the table of operators that the results make."""

import collections
import functools
import os
import pickle
import warnings
from pathlib import Path

import hotshoe as hs
import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx_cases import DRIVERS, assert_same, run

ROOT = Path(__file__).parent.parent
Case = collections.namedtuple("Case", ["name", "model", "data_sets", "rtol", "atol"])


@functools.cache
def cases():
    """By name. The onnx package takes a quarter of a minute to compute them, so they are kept under target/."""
    path = ROOT / "target" / f"onnx-{onnx.__version__}-node-cases.pickle"
    if not path.exists():
        from onnx.backend.test.loader import load_model_tests

        with warnings.catch_warnings(action="ignore"):
            found = [Case(it.name, it.model, it.data_sets, it.rtol, it.atol) for it in load_model_tests(kind="node")]
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(found))
        partial.replace(path)
    return {case.name.removeprefix("test_"): case for case in pickle.loads(path.read_bytes())}


def arrays(values):
    """A case's inputs or outputs, with each tensor as an array. Sequences and absent optionals stay as they are."""
    values = [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]
    return [np.asarray(value) if isinstance(value, np.generic) else value for value in values]


def with_initializers(model, inputs):
    """`model` with its inputs after the first stored in it, and the inputs that remain."""
    stored = onnx.ModelProto()
    stored.CopyFrom(model)
    for declared, array in zip(model.graph.input[1:], inputs[1:], strict=True):
        stored.graph.initializer.append(numpy_helper.from_array(array, declared.name))
    del stored.graph.input[1:]
    return stored, inputs[:1]


def is_random(case):
    """Whether the expected values came from NumPy's generator, which no runtime is bound to."""
    if "training_dropout" in case.name:
        return "zero_ratio" not in case.name
    return any(node.op_type.startswith(("Random", "Bernoulli", "Multinomial")) for node in case.model.graph.node)


def exact_inverse_dft(signal):
    """What the `dft_inverse` cases should expect. Where this is 0 they hold rounding noise over their own tolerance."""
    result = np.fft.ifft(signal.astype(np.float64) @ [1, 1j], axis=1)
    return np.stack([result.real, result.imag], -1).astype(signal.dtype)


def judge(case, model, inputs, wanted, driver):
    """The reason for which `model` is refused, or None if it gives what is wanted. Anything else raises."""
    try:
        found = run(model, inputs, driver)
    except hs.UnsupportedError as refusal:
        return str(refusal).split("model.onnx: ")[-1]
    if is_random(case):
        found, wanted = ([np.zeros_like(array) for array in results] for results in (found, wanted))
    assert len(found) == len(wanted)
    for index, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        # The suite's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if theirs.dtype == ml_dtypes.bfloat16 else case.rtol
        assert_same([ours], [theirs], rtol, case.atol, f"on the {driver} driver, result {index}:")
    return None


@functools.cache
def refusal(name):
    """Why a case is refused, or None if it passes. Both drivers must agree, and storing its inputs must not hurt."""
    case, reasons = cases()[name], set()
    for inputs, wanted in (map(arrays, data_set) for data_set in case.data_sets):
        if name in ("dft_inverse", "dft_inverse_opset19"):
            wanted = [exact_inverse_dft(inputs[0])]
        for driver in DRIVERS:
            reason = judge(case, case.model, inputs, wanted, driver)
            reasons.add(reason)
            if len(inputs) > 1 and all(isinstance(array, np.ndarray) for array in inputs):
                stored = judge(case, *with_initializers(case.model, inputs), wanted, driver)
                assert reason or not stored, f"with initializers it is refused: {stored}"
    assert len(reasons) == 1, f"the drivers disagree: {reasons}"
    return reasons.pop()
