//! Functions of single elements, each as one WGSL expression.

use hotshoe_graph::{Activation, Binary, Graph, Node, Op, Source, Unary, ValueId};
use hotshoe_tensor::{
    DType::{self, *},
    Result, error,
};

use super::{
    Lowering, MAP_THREADS,
    strided::{MOST_AXES, Walk, repeating},
};
use crate::{
    kernel::{function_of, is_signed},
    shaders,
};

/// Of the operands, in order.
const NAMES: [&str; 3] = ["a", "b", "c"];

/// Gives the result from the elements `a`, `b` and `c`.
pub(super) struct Formula(String);

impl Formula {
    /// `None` where the device cannot match the reference: in float64, for integer division, and for rare functions.
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let dtype = |id: &ValueId| graph.value(*id).ty.dtype;
        let shape = &graph.value(node.outputs[0]).ty.shape;
        let text = match &node.op {
            _ if shape.iter().filter(|dim| dim.fixed() != Some(1)).count() > MOST_AXES => None,
            Op::Unary { function, input } => unary(*function, dtype(input)),
            Op::Binary { function: Binary::Pow, left, right } if dtype(left) == F32 => power(graph, *right),
            Op::Binary { function, left, .. } => binary(*function, dtype(left)),
            Op::Select { .. } => Some("select(c, b, a.x != 0)".into()),
            Op::Cast { input, dtype: to } => cast(dtype(input), *to),
            _ => None,
        };
        text.map(Self)
    }
}

fn unary(function: Unary, dtype: DType) -> Option<String> {
    let is_negative = format!("wide_less(a, vec2u(), {})", is_signed(dtype));
    let text = match (function, dtype) {
        (_, F64) => return None,
        (Unary::Abs, F32) => "abs(a)",
        (Unary::Neg, F32) => "-a",
        (Unary::Sign, F32) => "select(sign(a), a, is_nan(a))",
        (Unary::Floor, _) => "floor(a)",
        (Unary::Ceil, _) => "ceil(a)",
        (Unary::Round, _) => "nearest_even(a)",
        (Unary::Sqrt, _) => "select(sqrt(a), not_a_number(), a < 0.0)",
        (Unary::Exp, _) => "exponential(a)",
        (Unary::Expm1, _) => "expm1(a)",
        (Unary::Log, _) => "logarithm(a)",
        (Unary::Cos, _) => "cosine_and_sine(a).x",
        (Unary::Sin, _) => "cosine_and_sine(a).y",
        (Unary::Tanh, _) => "hyperbolic_tangent(a)",
        (Unary::Erf, _) => "erf(a)",
        (Unary::Sigmoid, _) => "sigmoid(a)",
        (Unary::Activate(activation), _) => &format!("{}(a)", function_of(activation)),
        (Unary::Not, Bool) => "wide_bool(a.x == 0)",
        (Unary::Not, _) => "~a",
        (Unary::Abs | Unary::Neg | Unary::Sign, Bool) => "wide_truth(a)",
        (Unary::Abs, _) => &format!("select(a, wide_neg(a), {is_negative})"),
        (Unary::Neg, _) => "wide_neg(a)",
        (Unary::Sign, _) => &format!("select(wide_truth(a), ~vec2u(), {is_negative})"),
        _ => return None,
    };
    Some(text.into())
}

fn binary(function: Binary, dtype: DType) -> Option<String> {
    let ordered = |test: &str| format!("wide_bool({test} && !is_nan(a) && !is_nan(b))");
    let with_nan = |name: &str| format!("select({name}(a, b), not_a_number(), is_nan(a) || is_nan(b))");
    let (a, b) = if dtype == Bool { ("wide_truth(a)", "wide_truth(b)") } else { ("a", "b") };
    let less = |a: &str, b: &str| format!("wide_less({a}, {b}, {})", is_signed(dtype));
    let text = match (function, dtype) {
        (_, F64) => return None,
        (Binary::Add, F32) => "a + b".into(),
        (Binary::Sub, F32) => "a - b".into(),
        (Binary::Mul, F32) => "a * b".into(),
        (Binary::Div, F32) => "a / b".into(),
        (Binary::Min, F32) => with_nan("min"),
        (Binary::Max, F32) => with_nan("max"),
        (Binary::Equal, F32) => ordered("a == b"),
        (Binary::Less, F32) => ordered("a < b"),
        (Binary::LessOrEqual, F32) => ordered("a <= b"),
        (Binary::Add, _) => format!("wide_add({a}, {b})"),
        (Binary::Sub, _) => format!("wide_add({a}, wide_neg({b}))"),
        (Binary::Mul, _) => format!("wide_mul({a}, {b})"),
        (Binary::Min, _) => format!("select({b}, {a}, {})", less(a, b)),
        (Binary::Max, _) => format!("select({a}, {b}, {})", less(a, b)),
        (Binary::And, _) => format!("{a} & {b}"),
        (Binary::Or, _) => format!("{a} | {b}"),
        (Binary::Xor, _) => format!("{a} ^ {b}"),
        (Binary::Equal, _) => format!("wide_bool(all({a} == {b}))"),
        (Binary::Less, _) => format!("wide_bool({})", less(a, b)),
        (Binary::LessOrEqual, _) => format!("wide_bool(!{})", less(b, a)),
        _ => return None,
    };
    Some(if dtype == Bool { format!("({text}) & vec2u(1, 0)") } else { text })
}

/// Squares and cubes, which unfused norms and activations have.
fn power(graph: &Graph, exponent: ValueId) -> Option<String> {
    let Source::Constant(exponent) = &graph.value(graph.root(exponent)).source else { return None };
    match exponent.as_slice::<f32>().ok()? {
        [2.0] => Some("a * a".into()),
        [3.0] => Some("a * a * a".into()),
        _ => None,
    }
}

fn cast(from: DType, to: DType) -> Option<String> {
    let float = match from {
        _ if from == to => return Some("a".into()),
        F32 => "a",
        F16 => "unpack2x16float(a.x).x",
        BF16 => "from_bits(a.x << 16)",
        _ if from.is_float() => return None,
        _ if to == Bool || from == Bool && !to.is_float() => return Some("wide_truth(a)".into()),
        _ if !to.is_float() => return Some("a".into()),
        Bool => "f32(a.x != 0)",
        // Rounding twice could miss the nearest bfloat16.
        _ if to == BF16 && from.block_bytes() > 2 => return None,
        _ => &format!("wide_to_float(a, {})", is_signed(from)),
    };
    match to {
        F32 => Some(float.into()),
        F16 => Some(format!("vec2u(half_bits({float}), 0)")),
        BF16 => Some(format!("vec2u(brain_bits({float}), 0)")),
        Bool => Some(format!("wide_bool(magnitude_bits({float}) != 0)")),
        _ => (!to.is_float()).then(|| format!("float_to_wide({float})")),
    }
}

/// The WGSL type of an element.
pub(super) fn item_type(dtype: DType) -> &'static str {
    if dtype == F32 { "f32" } else { "vec2u" }
}

impl Lowering<'_> {
    pub(super) fn gate(&mut self, [gate, up]: [ValueId; 2], activation: Activation, result: ValueId) -> Result<()> {
        let mut kernel = self.kernel(MAP_THREADS);
        kernel.read("gate", self.operand(gate)?).read("up", self.operand(up)?).activation(Some(activation));
        kernel.add("fn item(index: u32) -> f32 { return activate(gate_at(index)) * up_at(index); }");
        self.map(&mut kernel, self.len(result), result)
    }

    pub(super) fn elementwise(&mut self, node: &Node) -> Result<()> {
        let (inputs, result) = (node.op.inputs(), node.outputs[0]);
        let strides: Vec<_> = inputs.iter().map(|&id| repeating(self.plan.shape(id))).collect();
        let walk = Walk::new(self.plan.shape(result), &Vec::from_iter(strides.iter().map(Vec::as_slice)));
        let (Formula(formula), walk) =
            Formula::of(self.graph, node).zip(walk).ok_or_else(|| error!(Internal, "no formula"))?;

        let (mut kernel, mut loads) = (self.kernel(MAP_THREADS), String::new());
        let names = NAMES.map(|name| format!("{name}_all"));
        for ((name, all), &id) in NAMES.iter().zip(&names).zip(&inputs) {
            kernel.read(all, self.operand(id)?);
            loads += &format!("let {name} = {all}_at({all}_place(index)); ");
        }
        walk.add_to(&mut kernel, names.iter().take(inputs.len()).map(|name| (name.as_str(), 0)));
        kernel.add(shaders::WIDE);
        if matches!(node.op, Op::Unary { .. }) {
            kernel.add(shaders::FUNCTIONS).add(shaders::WAVES);
        }
        let ty = item_type(self.graph.value(result).ty.dtype);
        kernel.add(format!("fn item(index: u32) -> {ty} {{ {loads}return {formula}; }}"));
        self.map(&mut kernel, self.len(result), result)
    }
}
