"""Models of one node, for tables of cases. An input is stored in the model unless it is `Fed`."""

import collections

import numpy as np
from onnx import helper
from onnx_cases import DRIVERS, assert_same, expected, model, run

Fed = collections.namedtuple("Fed", ["array"])
rng = np.random.default_rng(4)


class Single:
    """`outputs` has a `y` for each output that the node names, and a `-` for each that it leaves out."""

    def __init__(self, operator, *inputs, outputs="y", version=21, **attributes):
        self.domain, _, self.operator = operator.rpartition(".")
        self.inputs, self.outputs, self.version, self.attributes = inputs, outputs, version, attributes

    def __str__(self):
        given = "".join("-" if value is None else "x" for value in self.inputs)
        return "-".join([self.operator, given, *self.attributes])

    def build(self):
        """The model and its arguments."""
        names = ["" if value is None else f"x{index}" for index, value in enumerate(self.inputs)]
        given = {name: value for name, value in zip(names, self.inputs, strict=True) if name}
        fed = {name: np.asarray(value.array) for name, value in given.items() if isinstance(value, Fed)}
        stored = {name: value for name, value in given.items() if name not in fed}
        outputs = [f"y{index}" if mark == "y" else "" for index, mark in enumerate(self.outputs)]
        node = helper.make_node(self.operator, names, outputs, domain=self.domain, **self.attributes)
        return model(node, fed, [name for name in outputs if name], stored, self.version), fed

    def check(self, reference=expected, rtol=1e-4, atol=1e-5):
        built, fed = self.build()
        wanted = reference(built, fed)
        if wanted[0].dtype == np.float16:
            rtol = atol = 4e-3
        for driver in DRIVERS:
            assert_same(run(built, fed, driver), wanted, rtol, atol, f"on the {driver} driver,")


def floats(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def scales(*shape, size=0.05, dtype=np.float32):
    return np.asarray(rng.uniform(size / 2, size, shape), dtype)


def u8(*shape):
    return rng.integers(0, 256, shape, np.uint8)


def i8(*shape):
    return rng.integers(-128, 128, shape, np.int8)


def i7(*shape):
    """ONNX Runtime's product of uint8 by int8 saturates on some processors, unless the weights are this small."""
    return rng.integers(-64, 64, shape, np.int8)


def i32(*values):
    return np.array(values, np.int32)
