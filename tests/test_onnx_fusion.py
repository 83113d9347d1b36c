"""Formulas become the coarse ops, near misses do not, and either way the results are ONNX Runtime's."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from onnx_cases import check, model

CONSTANTS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "root2": 2**0.5,
    "slope": (2 / np.pi) ** 0.5,
    "cubic": 0.044715,
    "eps": 1e-5,
    "infinity": np.inf,
    "lowest": np.finfo(np.float32).min,
}
ARGUMENTS = {
    "x": (2, 24, 24),
    "r": (2, 24, 24),
    "image": (2, 24, 5, 24),
    **dict.fromkeys("qkv", (2, 3, 6, 6)),
    "mask": (2, 1, 1, 6),
}
WEIGHTS = {"w": (24, 24), "u": (24, 24), "b": (24,), "g": (24,), "column": (24, 1), "filters": (24, 24, 3, 3)}

GATE = "d = Div(x, root2) e = Erf(d) gate = Add(e, one)"
TANH = "p = Pow(x, three) c = Mul(p, cubic) s = Add(x, c) i = Mul(s, slope) t = Tanh(i) gate = Add(t, one)"
NORM = """m = ReduceMean<axes=[AXIS]>(x) d = Sub(x, m) p = Pow(d, two) n = ReduceMean<axes=[AXIS]>(p) e = Add(n, eps)
    s = Sqrt(e) t = Div(d, s) a = Mul(t, g) y = Add(a, b)"""
RMS = "p = Mul(x, x) n = ReduceMean<axes=[-1]>(p) e = Add(n, eps) s = Sqrt(e) i = Reciprocal(s)"
SCORES = "kt = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, kt)"
WEIGH = "p = Softmax(z) o = MatMul(p, v) y = Transpose<perm=[0, 2, 1, 3]>(o)"
CONV = "c = Conv<pads=[1, 1, 1, 1]>(image, filters, b)"
QUANTIZED = "a, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(a, codes, z) f = Cast<to=1>(p) t = Mul(s, g)"

FUSED = {
    f"{GATE} h = Mul(x, gate) y = Mul(h, half)": "unary",
    f"{GATE} h = Mul(half, x) y = Mul(gate, h)": "unary",
    f"{TANH} h = Mul(gate, half) y = Mul(x, h)": "unary",
    "s = Sigmoid(x) y = Mul(s, x)": "unary",
    NORM.replace("AXIS", "-1"): "layer_norm",
    f"{RMS} t = Mul(x, i) y = Mul(g, t)": "rms_norm",
    f"{SCORES} d = Div(s, root2) z = Add(d, mask) {WEIGH}": "attention",
    f"{SCORES} z = Where(causal, s, lowest) {WEIGH}": "attention select",
    f"{SCORES} h = Where(causal, s, lowest) z = Add(mask, h) {WEIGH}": "attention binary select",
    """kt = Transpose<perm=[0, 1, 3, 2]>(k) a = Mul(q, half) c = Mul(kt, root2) z = MatMul(a, c) p = Softmax(z)
    n = IsNaN(p) safe = Where(n, zero, p) y = MatMul(safe, v)""": "attention copy",
    "p = MatMul(x, w) s = Mul(p, g) a = Add(b, s) t = Add(r, a) y = Relu(t)": "matmul",
    "p = MatMul(x, w) s = Sigmoid(p) a = Mul(p, s) t = MatMul(x, u) y = Mul(a, t)": "gated_matmul",
    f"{CONV} n = BatchNormalization(c, g, b, g, positive) y = Relu(n)": "conv copy copy",
    f"{QUANTIZED} m = Mul(f, t) c = Add(m, b) y = Add(c, r)": "binary dynamic_quantize integer_matmul",
}
# Each with an op that must survive.
NEAR_MISSES = {
    f"{GATE} h = Mul(x, gate) y = Mul(h, three)": "binary",
    f"{GATE} h = Mul(r, gate) y = Mul(h, half)": "binary",
    f"{GATE.replace('root2', 'two')} h = Mul(x, gate) y = Mul(h, half)": "binary",
    f"{TANH.replace('three', 'two')} h = Mul(gate, half) y = Mul(x, h)": "binary",
    NORM.replace("AXIS", "1"): "reduce",
    f"{RMS} j = Transpose<perm=[0, 2, 1]>(i) y = Mul(x, j)": "reduce",
    f"{SCORES} z = Where(causal, s, zero) {WEIGH}": "softmax",
    f"{SCORES} a = Add(s, mask) z = Mul(a, two) {WEIGH}": "softmax",
    f"{SCORES} p = Softmax<axis=2>(s) y = MatMul(p, v)": "softmax",
    f"{SCORES} p = Softmax(s) t = Transpose<perm=[0, 1, 3, 2]>(p) y = MatMul(t, v)": "softmax",
    "p = MatMul(x, w) y = Add(p, column)": "binary",
    "p = MatMul(x, w) y = Mul(p, infinity)": "binary",
    "n = LayerNormalization(x, g, b) y = Mul(n, infinity)": "binary",
    "p = MatMul(x, w) a = Relu(p) y = Add(a, b)": "binary",
    "p = MatMul(x, w) a = Add(p, r) y = Mul(a, g)": "binary",
    "p = MatMul(x, w) a = Relu(p) y = Sub(a, p)": "unary",
    f"{CONV} y = Add(c, b)": "binary",
}


def build(text):
    nodes = onnx.parser.parse_graph(f"main () => () {{ {text} }}").node
    names, random = {name for node in nodes for name in node.input}, np.random.default_rng(0)
    inputs, weights = (
        {name: random.uniform(-bound, bound, shape).astype("f4") for name, shape in shapes.items() if name in names}
        for shapes, bound in [(ARGUMENTS, 2), (WEIGHTS, 0.3)]
    )
    others = {
        "causal": np.tri(6, dtype=bool),
        "positive": random.uniform(0.5, 2, 24).astype("f4"),
        "codes": random.integers(-64, 64, (24, 24), dtype="i1"),
        **{name: np.float32(value) for name, value in CONSTANTS.items()},
    }
    weights |= {name: array for name, array in others.items() if name in names}
    if "causal" in weights:
        inputs["causal"] = weights.pop("causal")
    return model(nodes, inputs, ["y"], weights, opset=17), inputs


@pytest.fixture
def checked_ops(hotshoe_command, tmp_path):
    """Checks a formula's results, fused and not, and gives the ops that the fused one runs."""

    def run(text):
        built, inputs = build(text)
        for fuse in [True, False]:
            check(built, inputs, rtol=1e-5, atol=1e-5, fuse=fuse)
        onnx.save(built, tmp_path / "model.onnx")
        report = json.loads(subprocess.check_output([hotshoe_command, "explain", tmp_path / "model.onnx", "--json"]))
        return sorted(op["kind"] for graph in report["graphs"] for op in graph["ops"] if op["kind"] != "reshape")

    return run


@pytest.mark.parametrize("text", FUSED)
def test_a_formula_is_fused(checked_ops, text):
    assert checked_ops(text) == FUSED[text].split()


@pytest.mark.parametrize("text", NEAR_MISSES)
def test_a_near_miss_is_left_alone(checked_ops, text):
    assert NEAR_MISSES[text] in checked_ops(text)


@pytest.mark.parametrize("garbage", [np.nan, np.inf])
def test_a_hidden_key_may_hold_anything(garbage):
    built, inputs = build(f"{SCORES} z = Where(causal, s, lowest) {WEIGH}")
    inputs["causal"][:, -1], inputs["k"][:, :, -1] = False, garbage
    (wanted,) = check(built, inputs, rtol=1e-5, atol=1e-5)
    assert np.isfinite(wanted).all()
