"""Makes random ONNX graphs out of the formulas that fuse, near misses of them, and nodes that end a segment."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import IR_VERSION

# An open size is a large prime, so that shapes multiply as plain numbers. The last two depend on contents.
BATCH, TOKENS, COUNT, FOUND = OPEN = 1009, 1013, 1019, 1021
LOWEST = float(np.finfo(np.float32).min)


class Value(str):
    """The name of a float32 value, with its shape."""

    def __new__(cls, name, shape):
        value = super().__new__(cls, name)
        value.shape = tuple(shape)
        return value


def is_fixed(size):
    return all(size % prime for prime in OPEN)


class RandomGraph:
    """A graph in `model`, which takes the arguments that `arguments` draws."""

    def __init__(self, seed):
        self.random, self.count, self.depth = np.random.default_rng(seed), 0, 0
        self.nodes, self.weights, self.inputs, self.results = [], [], {}, []
        self.values = [self.argument((BATCH, TOKENS, self.size()))]
        shape = self.node("Shape", self.values[0])
        self.sizes = {
            BATCH: self.node("Gather", shape, self.integers(0)),
            TOKENS: self.node("Gather", shape, self.integers(1)),
            COUNT: self.argument((1,), "count"),
        }
        for _ in range(self.random.integers(2, 7)):
            x = self.values[-1] if self.chance(0.7) else self.pick(*self.values)
            self.values.append(self.pick(*SHAPE_KEEPING, *SHAPE_CHANGING)(self, x))
        self.results += [self.values[-1], *(value for value in self.values[1:-1] if self.chance(0.2))]
        kinds = {"float": TensorProto.FLOAT, "mask": TensorProto.FLOAT, "count": TensorProto.INT64}
        inputs = [
            helper.make_tensor_value_info(
                name, kinds.get(kind, TensorProto.BOOL), [size if is_fixed(size) else f"s{size}" for size in shape]
            )
            for name, (kind, shape) in self.inputs.items()
        ]
        graph = helper.make_graph(self.nodes, "main", inputs, declared(dict.fromkeys(self.results)), self.weights)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=IR_VERSION)

    def arguments(self, batch, tokens):
        sizes = dict(zip(OPEN, [batch, tokens, self.pick(1, 2, 3), self.pick(1, 2, 3)], strict=True))
        makers = {
            "float": lambda shape: self.random.uniform(-1, 1, shape).astype("f4"),
            "mask": lambda shape: np.where(self.random.random(shape) < 0.7, 0, LOWEST).astype("f4"),
            "bool": lambda shape: np.asarray(self.random.random(shape) < 0.6),
            "count": lambda _: np.array([sizes[COUNT]]),
            "flags": lambda _: self.random.permutation(4) < sizes[FOUND],
        }

        def sized(size):
            return next((sizes[prime] * sized(size // prime) for prime in OPEN if size % prime == 0), size)

        return {name: makers[kind]([sized(size) for size in shape]) for name, (kind, shape) in self.inputs.items()}

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self):
        """Few, so that axes which have nothing to do with each other are often as long."""
        return self.pick(1, 2, 3, 3, 4, 4, 4, 6, 20)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def node(self, op, *inputs, shape=(), **attributes):
        self.nodes.append(helper.make_node(op, inputs, [name := self.name()], **attributes))
        return Value(name, shape)

    def stored(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), name := self.name()))
        return Value(name, np.shape(array))

    def integers(self, *values):
        return self.stored(np.array(values, "i8"))

    def number(self, value):
        """Now and then the wrong one."""
        return self.stored(np.float32(value * 2 if self.chance(0.05) else value))

    def argument(self, shape, kind="float"):
        self.inputs[name := self.name()] = kind, shape
        return Value(name, shape)

    def weight(self, shape):
        """Stored, or else computed from what is stored."""
        bound = 1 if len(shape) < 2 else max(shape) ** -0.5
        weight = self.stored(self.random.uniform(-bound, bound, shape).astype("f4"))
        if shape and self.chance(0.15):
            return self.binary("Div", weight, self.node("Cast", self.sizes[TOKENS], to=1))
        return self.disturbed(weight)

    def operand(self, shape):
        """An earlier value, a weight or an argument."""
        earlier = [value for value in self.values if value.shape == tuple(shape)]
        if earlier and self.chance(0.5):
            return self.pick(*earlier)
        return self.weight(shape) if all(map(is_fixed, shape)) and self.chance(0.8) else self.argument(shape)

    def repeating(self, shape):
        """A shape that repeats to `shape`."""
        some = [size if self.chance(0.5) else 1 for size in shape]
        return tuple(self.pick(shape, shape[-1:], shape[-1:], (), some, some[1:]))

    def shape_of(self, shape):
        """As the model computes it."""

        def computed(size):
            prime = next((prime for prime in OPEN if size % prime == 0), None)
            return self.node("Mul", self.sizes[prime], computed(size // prime)) if prime else self.integers(size)

        return self.node("Concat", *map(computed, shape), axis=0) if shape else self.integers()

    def reshape(self, x, shape):
        return self.node("Reshape", x, self.shape_of(shape), shape=shape)

    def transpose(self, x, order):
        return self.node("Transpose", x, perm=order, shape=[x.shape[axis] for axis in order]) if len(order) else x

    def unary(self, op, x, **attributes):
        return self.disturbed(self.node(op, x, shape=x.shape, **attributes))

    def binary(self, op, a, b):
        rank = max(len(a.shape), len(b.shape))
        shape = map(max, *((1,) * (rank - len(x.shape)) + x.shape for x in (a, b)))
        a, b = (b, a) if op in ("Add", "Mul") and self.chance(0.5) else (a, b)
        return self.disturbed(self.node(op, a, b, shape=shape))

    def disturbed(self, x):
        """Mostly `x` itself. Else it is also a result, or its elements move while its shape stays."""
        if self.chance(0.1) and x.shape:
            self.values.append(x)
        if self.chance(0.04) and self.depth == 0:
            self.results.append(x)
        if self.chance(0.9) or not x.shape:
            return x
        order = self.random.permutation(len(x.shape)).tolist()
        match self.random.integers(6):
            case 0:
                return self.reshape(self.transpose(x, order), x.shape)
            case 1:
                return self.transpose(self.reshape(x, [x.shape[axis] for axis in order]), np.argsort(order).tolist())
            case 2:
                return self.node("Slice", x, *map(self.integers, [-1, -(2**62), order[0], -1]), shape=x.shape)
            case 3:
                first = self.node("Slice", x, *map(self.integers, [0, 1, order[0]]))
                return self.node("Expand", first, self.shape_of(x.shape), shape=x.shape)
            case 4:
                return self.reshape(self.node("Neg", self.reshape(x, [math.prod(x.shape)])), x.shape)
        # A shape that is computed from contents ends the segment.
        zero = self.node("Sub", self.sizes[COUNT], self.sizes[COUNT])
        return self.node("Reshape", x, self.node("Add", self.node("Shape", x), zero), shape=x.shape)

    def block(self, x, inputs=(), outputs=()):
        """A nested graph that computes a value like `x` from it."""
        outer, self.nodes, self.values = (self.nodes, self.values), [], list(self.values)
        self.depth += 1
        result = self.node("Identity", self.pick(*SHAPE_KEEPING)(self, x) if self.chance(0.8) else x)
        flags = [helper.make_tensor_value_info(self.node("Identity", name), TensorProto.BOOL, []) for name in outputs]
        graph = helper.make_graph(self.nodes, self.name(), inputs, [*flags, *declared([result])])
        self.depth -= 1
        self.nodes, self.values = outer
        return graph


def declared(names):
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]


def activation(g, x):
    other = g.operand(x.shape) if g.chance(0.1) else x
    match g.random.integers(4):
        case 0:
            return g.unary(g.pick("Relu", "Relu", "Tanh", "Softmax", "Identity"), x)
        case 1:
            return g.binary("Mul", other, g.unary("Sigmoid", x))
        case 2:
            curve = g.unary("Erf", g.binary("Div", x, g.number(2**0.5)))
        case _:
            cube = g.binary("Mul", x, g.binary("Mul", x, x)) if g.chance(0.5) else g.binary("Pow", x, g.number(3))
            inner = g.binary("Add", x, g.binary("Mul", cube, g.number(0.044715)))
            curve = g.unary("Tanh", g.binary("Mul", inner, g.number((2 / np.pi) ** 0.5)))
    factors = [other, g.binary("Add", curve, g.number(1)), g.number(0.5)]
    g.random.shuffle(factors)
    return g.binary("Mul", g.binary("Mul", *factors[:2]), factors[2])


def epilogue(g, x):
    shape = x.shape
    for _ in range(g.random.integers(4)):
        if g.chance(0.1):
            x = g.reshape(x, g.random.permutation(x.shape).tolist())
        if g.chance(0.25):
            x = activation(g, x)
        else:
            x = g.binary(g.pick("Add", "Add", "Mul", "Mul", "Sub"), x, g.operand(g.repeating(x.shape)))
    return x if x.shape == shape else g.reshape(x, shape)


def norm(g, x):
    def mean(value):
        axes = usual if g.chance(0.9) else [g.pick(*range(len(x.shape)))]
        shape = [1 if axis in axes else size for axis, size in enumerate(value.shape)]
        return g.disturbed(g.node("ReduceMean", value, axes=axes, shape=shape))

    last = len(x.shape) - 1
    usual = g.pick([last], [last], [last], sorted({max(last - 1, 0), last}), [0])
    if g.chance(0.2):
        scale = g.operand(x.shape[-1:])
        return epilogue(g, g.node("LayerNormalization", x, scale, epsilon=0.1, shape=x.shape))
    x = g.binary("Sub", x, mean(x)) if g.chance(0.6) else x
    squares = g.binary("Mul", x, x) if g.chance(0.5) else g.binary("Pow", x, g.number(2))
    spread = g.node("Add", variance := mean(squares), g.number(0.1), shape=variance.shape)
    root = g.unary("Sqrt", spread)
    return epilogue(g, g.binary("Div", x, root) if g.chance(0.5) else g.binary("Mul", x, g.unary("Reciprocal", root)))


def product(g, x, width=None):
    width = width or x.shape[-1]
    matrix = g.operand((x.shape[-1], width)) if g.chance(0.7) else g.transpose(g.operand((width, x.shape[-1])), [1, 0])
    return epilogue(g, g.disturbed(g.node("MatMul", x, matrix, shape=(*x.shape[:-1], width))))


def gated(g, x):
    return g.binary("Mul", activation(g, product(g, x)), product(g, x if g.chance(0.8) else g.operand(x.shape)))


def quantized(g, x):
    """Of an argument, because rounding would turn a last-bit difference into a whole step."""
    outputs, inner = [g.name() for _ in range(3)], g.size()
    if not is_fixed(width := x.shape[-1]):
        return product(g, x)
    g.nodes.append(helper.make_node("DynamicQuantizeLinear", [g.argument((*x.shape[:-1], inner))], outputs))
    codes = g.stored(g.random.integers(-60, 60, (inner, width), "i1"))
    sums = g.node("Cast", g.node("MatMulInteger", outputs[0], codes, outputs[2]), to=1, shape=x.shape)
    scale = g.binary("Mul", Value(outputs[1], ()), g.stored(g.random.random(g.pick((), width), "f4") / np.float32(60)))
    return g.binary("Add", x, epilogue(g, g.binary("Mul", sums, scale)))


def attention(g, x):
    def scaled(value):
        return g.binary(g.pick("Mul", "Div"), value, g.number(g.pick(0.5, 2, -0.7))) if g.chance(0.3) else value

    if len(x.shape) < 2:
        return norm(g, x)
    *batch, queries, dim = x.shape
    keys, shared = g.pick(queries, queries, g.size(), 37), [size if g.chance(0.85) else 1 for size in batch]
    key, value = g.operand((*shared, keys, dim)), g.operand((*shared, keys, dim))
    key = g.transpose(key, [*range(len(batch)), len(batch) + 1, len(batch)])
    scores = scaled(g.disturbed(g.node("MatMul", scaled(x), scaled(key), shape=(*batch, queries, keys))))
    flat = scores.shape
    if g.chance(0.2):
        scores = g.reshape(scores, (*g.pick([math.prod(batch)], [1, math.prod(batch)], batch[::-1]), queries, keys))
    if g.chance(0.3):
        pair = [scores, g.stored(np.float32(g.pick(LOWEST, LOWEST, -np.inf, -3)))][:: g.pick(1, -1)]
        scores = g.node("Where", g.argument(g.repeating(scores.shape), "bool"), *pair, shape=scores.shape)
    for kind in ["float", "mask"]:
        if g.chance(0.4):
            scores = g.node("Add", scores, g.argument(g.repeating(scores.shape), kind), shape=scores.shape)
    weights = g.node("Softmax", scores, axis=g.pick(-1, -1, -1, -1, -1, -2), shape=scores.shape)
    if g.chance(0.4):
        weights = g.node("Where", g.node("IsNaN", weights), g.number(0), weights, shape=scores.shape)
    return epilogue(g, g.node("MatMul", g.disturbed(g.reshape(weights, flat)), value, shape=x.shape))


def branch(g, x):
    by_shape = g.node("Greater", g.sizes[g.pick(BATCH, TOKENS, COUNT)], g.integers(2))
    condition = by_shape if g.chance(0.5) else g.argument((), "bool")
    return g.node("If", condition, then_branch=g.block(x), else_branch=g.block(x), shape=x.shape)


def loop(g, x):
    index, going, carried = g.name(), g.name(), Value(g.name(), x.shape)
    scalars = [(index, TensorProto.INT64), (going, TensorProto.BOOL)]
    inputs = [*(helper.make_tensor_value_info(*scalar, []) for scalar in scalars), *declared([carried])]
    trips = g.node("Squeeze", g.node("Sub", g.sizes[g.pick(TOKENS, COUNT)], g.integers(1)))
    return g.node("Loop", trips, g.stored(True), x, body=g.block(carried, inputs, [going]), shape=x.shape)


def projection(g, x):
    return product(g, x, g.size())


def convolution(g, x):
    if len(x.shape) not in (3, 4):
        return rearranged(g, x)
    x = x if is_fixed(x.shape[1]) else g.transpose(x, [0, len(x.shape) - 1, *range(1, len(x.shape) - 1)])
    if not is_fixed(channels := x.shape[1]):
        return x
    groups, taps = g.pick(1, 1, channels), [g.pick(1, 3) for _ in x.shape[2:]]
    outputs, pads = channels if groups > 1 else g.size(), [tap // 2 for tap in taps] * 2
    operands = [g.operand((outputs, channels // groups, *taps)), g.operand((outputs,))][: g.pick(1, 2)]
    x = g.node("Conv", x, *operands, group=groups, pads=pads, shape=(x.shape[0], outputs, *x.shape[2:]))
    if g.chance(0.5):
        x = g.binary(g.pick("Add", "Mul"), x, g.operand((outputs, *[1] * len(taps))))
    return epilogue(g, x)


def rearranged(g, x):
    rank = len(x.shape)
    axis, order = g.pick(*range(rank)), g.random.permutation(rank).tolist()
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    match g.random.integers(6):
        case 0 if size % 2 == 0:
            return g.reshape(x, (*before, 2, size // 2, *after))
        case 1 if after:
            return g.reshape(x, (*before, size * after[0], *after[1:]))
        case 2:
            return g.node("Concat", x, g.operand(x.shape), axis=axis, shape=(*before, 2 * size, *after))
        case 3 if rank < 4:
            return g.node("Expand", x, g.shape_of(shape := (g.pick(2, COUNT), *x.shape)), shape=shape)
        case 4 if rank < 4 and FOUND not in g.sizes:
            rows = g.node("Squeeze", g.node("NonZero", g.argument((4,), "flags")), g.integers(0))
            g.sizes[FOUND] = g.node("Shape", rows)
            table = g.binary("Mul", x, g.operand((4, *[1] * rank)))
            return g.node("Gather", table, rows, shape=(FOUND, *x.shape))
    return g.transpose(x, order)


SHAPE_KEEPING = [activation, epilogue, norm, norm, product, gated, quantized, attention, attention, branch, loop]
SHAPE_CHANGING = [projection, convolution, convolution, rearranged, rearranged, rearranged]
