//! Recurrent layers, unrolled over their steps. The input's share of the gates is one product for all steps.

use hotshoe_graph::{Activation, Binary, Unary};
use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{
    Operation, Operator, Outputs,
    integer_products::{Codes, scaled},
    quantize::dynamic_quantize,
};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::math("RNN", |op| unroll(op, &RNN)),
    Operator::math("GRU", |op| unroll(op, &GRU)),
    Operator::math("LSTM", |op| unroll(op, &LSTM)),
    Operator::math("com.microsoft.DynamicQuantizeLSTM", |op| unroll(op, &Cell { is_quantized: true, ..LSTM })),
];

/// The most steps that are unrolled.
const LONGEST: usize = 1 << 14;

/// What sets one kind of layer apart.
struct Cell {
    gates: usize,
    /// How many arrays of `[batch, hidden]` pass from step to step. The first is also the step's output.
    states: usize,
    activations: &'static [&'static str],
    /// The new states, from the input's share of the gates and the old states.
    step: for<'t> fn(&Layer<'t>, Array<'t>, &[Array<'t>]) -> Outputs<'t>,
    /// The attribute that picks the cell's other form.
    variant: Option<&'static str>,
    /// Whether the weights are 8-bit codes, stored transposed.
    is_quantized: bool,
}

const RNN: Cell = Cell { gates: 1, states: 1, activations: &["Tanh"], step: rnn, variant: None, is_quantized: false };
const GRU: Cell = Cell {
    gates: 3,
    states: 1,
    activations: &["Sigmoid", "Tanh"],
    step: gru,
    variant: Some("linear_before_reset"),
    ..RNN
};
const LSTM: Cell = Cell {
    gates: 4,
    states: 2,
    activations: &["Sigmoid", "Tanh", "Tanh"],
    step: lstm,
    variant: Some("input_forget"),
    ..RNN
};

type Function = Box<dyn for<'t> Fn(Array<'t>) -> Result<Array<'t>>>;

/// One direction's weights.
#[derive(Clone, Copy)]
struct Matrix<'t> {
    /// `[inputs, gates * hidden]`.
    values: Array<'t>,
    /// The scale and the zero of values that are codes: one, or one for each column.
    quantization: Option<[Array<'t>; 2]>,
}

impl<'t> Matrix<'t> {
    /// From input 1 or 2, whose scale and zero are inputs 8 and 9 or 10 and 11.
    fn read(op: &Operation<'t>, cell: &Cell, index: usize, direction: usize) -> Result<Self> {
        let own = |index| op.input(index)?.at(0, direction);
        if !cell.is_quantized {
            return Ok(Self { values: own(index)?.transposed()?, quantization: None });
        }
        let Codes { values, zero } = Codes::read(op, index, 2 * index + 7)?;
        let zero = if zero.rank() == 0 { zero } else { zero.at(0, direction)? };
        Ok(Self { values: values.at(0, direction)?, quantization: Some([own(2 * index + 6)?, zero]) })
    }

    /// `rows · self`. Rows that meet codes are quantized first.
    fn project(self, rows: Array<'t>) -> Result<Array<'t>> {
        let Some([scale, zero]) = self.quantization else { return rows.matmul(self.values) };
        let [values, row_scale, row_zero] = dynamic_quantize(rows)?;
        scaled(Codes { values, zero: row_zero }.matmul(Codes { values: self.values, zero })?, row_scale.mul(scale)?)
    }
}

/// One direction of a layer.
struct Layer<'t> {
    hidden: usize,
    recurrence: Matrix<'t>,
    /// The recurrence's own bias, where it cannot join the input's.
    bias: Option<Array<'t>>,
    peepholes: Option<Array<'t>>,
    activations: Vec<Function>,
    clip: Option<f64>,
    is_variant: bool,
}

impl<'t> Layer<'t> {
    /// One gate's columns.
    fn part(&self, gates: Array<'t>, index: usize) -> Result<Array<'t>> {
        gates.slice(gates.axis(-1)?, index * self.hidden, self.hidden, 1)
    }

    fn activate(&self, function: usize, sum: Array<'t>) -> Result<Array<'t>> {
        self.activations[function](self.clip.map_or(Ok(sum), |clip| sum.max(-clip)?.min(clip))?)
    }
}

fn rnn<'t>(layer: &Layer<'t>, input: Array<'t>, states: &[Array<'t>]) -> Outputs<'t> {
    Ok(vec![layer.activate(0, layer.recurrence.project(states[0])?.add(input)?)?])
}

fn gru<'t>(layer: &Layer<'t>, input: Array<'t>, states: &[Array<'t>]) -> Outputs<'t> {
    let (state, first_two) = (states[0], |gates: Array<'t>| gates.narrow(1, 0..2 * layer.hidden));
    let recurrence = layer.recurrence.values;
    let product = state.matmul(if layer.is_variant { recurrence } else { first_two(recurrence)? })?;
    let product = layer.bias.map_or(Ok(product), |bias| product.add(bias))?;
    let gates = layer.activate(0, first_two(product)?.add(first_two(input)?)?)?;
    let (update, reset) = (layer.part(gates, 0)?, layer.part(gates, 1)?);
    let recalled = match layer.is_variant {
        true => reset.mul(layer.part(product, 2)?)?,
        false => reset.mul(state)?.matmul(layer.part(recurrence, 2)?)?,
    };
    let fresh = layer.activate(1, recalled.add(layer.part(input, 2)?)?)?;
    Ok(vec![state.sub(fresh)?.mul(update)?.add(fresh)?])
}

fn lstm<'t>(layer: &Layer<'t>, input: Array<'t>, states: &[Array<'t>]) -> Outputs<'t> {
    let (sums, memory) = (layer.recurrence.project(states[0])?.add(input)?, states[1]);
    let gate = |index, memory: Array<'t>| {
        let sum = layer.part(sums, index)?;
        layer.activate(0, layer.peepholes.map_or(Ok(sum), |all| sum.add(memory.mul(layer.part(all, index)?)?))?)
    };
    let admit = gate(0, memory)?;
    let keep = if layer.is_variant { admit.like(1.0)?.sub(admit)? } else { gate(2, memory)? };
    let memory = keep.mul(memory)?.add(admit.mul(layer.activate(1, layer.part(sums, 3)?)?)?)?;
    Ok(vec![gate(1, memory)?.mul(layer.activations[2](memory)?)?, memory])
}

fn unroll<'t>(op: &Operation<'t>, cell: &Cell) -> Outputs<'t> {
    let reversals: &[bool] = match op.text("direction")?.unwrap_or("forward") {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => bail!(Unsupported, "`direction` is {other:?}, but must be forward, reverse or bidirectional"),
    };
    let batch_axis = if op.flag("layout")?.unwrap_or(false) { 0 } else { 1 };
    let (input, directions) = (op.input(0)?.move_axis(batch_axis, 1)?, reversals.len());
    let ([steps, batch, width], hidden) = (input.sizes()?, op.input(2)?.size(if cell.is_quantized { 1 } else { 2 })?);
    ensure!(steps <= LONGEST, Unsupported, "a sequence has {steps} steps, but at most {LONGEST} are supported");
    let declared = op.count("hidden_size")?.unwrap_or(hidden);
    ensure!(declared == hidden, InvalidArgument, "`hidden_size` is {declared}, but the weights have {hidden}");
    let shaped = |index: usize, shape: &[usize]| match op.optional(index).map(Array::shape) {
        Some(found) if found != shape => bail!(InvalidArgument, "input {index} is {found:?}, but must be {shape:?}"),
        _ => Ok(op.optional(index)),
    };
    let rows = hidden.saturating_mul(cell.gates);
    let stored = |inputs| if cell.is_quantized { [directions, inputs, rows] } else { [directions, rows, inputs] };
    shaped(1, &stored(width)).and(shaped(2, &stored(hidden)))?;
    let biases = shaped(3, &[directions, 2 * rows])?;
    let running = shaped(4, &[batch])?.map(|lengths| running(lengths, steps)).transpose()?;
    let state_shape = if batch_axis == 0 { [batch, directions, hidden] } else { [directions, batch, hidden] };
    let zeros = input.like(0.0)?.broadcast_to(&state_shape)?;
    let initial =
        (0..cell.states).map(|state| shaped(5 + state, &state_shape)?.unwrap_or(zeros).move_axis(batch_axis, 1));
    let initial = initial.collect::<Result<Vec<_>>>()?;
    let peepholes = if cell.states == 2 { shaped(7, &[directions, 3 * hidden])? } else { None };
    let is_variant = cell.variant.map_or(Ok(None), |name| op.flag(name))?.unwrap_or(false);
    let mut activations = read_activations(op, cell, directions)?.into_iter();

    // For each direction: the outputs of all steps, and then the last states.
    let mut results = Vec::new();
    for (direction, &reverses) in reversals.iter().enumerate() {
        let mut layer = Layer {
            hidden,
            recurrence: Matrix::read(op, cell, 2, direction)?,
            bias: None,
            peepholes: peepholes.map(|all| all.at(0, direction)).transpose()?,
            activations: activations.by_ref().take(cell.activations.len()).collect(),
            clip: op.float("clip")?,
            is_variant,
        };
        let mut shares = Matrix::read(op, cell, 1, direction)?.project(input)?;
        if let Some(biases) = biases {
            let both = biases.at(0, direction)?.reshape(&[2, rows])?;
            layer.bias = (cell.gates == GRU.gates && is_variant).then_some(both.at(0, 1)?);
            shares = shares.add(if layer.bias.is_some() { both.at(0, 0)? } else { both.sum(&[0])? })?;
        }
        let mut states = initial.iter().map(|state| state.at(0, direction)).collect::<Result<Vec<_>>>()?;
        let mut outputs = vec![input; steps];
        for step in (0..steps).map(|step| if reverses { steps - 1 - step } else { step }) {
            let next = (cell.step)(&layer, shares.at(0, step)?, &states)?;
            outputs[step] = next[0];
            for (state, next) in states.iter_mut().zip(next) {
                *state = running.map_or(Ok(next), |running| running.at(0, step)?.select(next, *state))?;
            }
        }
        let all = if steps == 0 { states[0].broadcast_to(&[0, batch, hidden])? } else { Array::stack(&outputs, 0)? };
        results.push([vec![running.map_or(Ok(all), |running| running.select(all, 0.0))?], states].concat());
    }
    let joined = |output: usize| {
        let (parts, axis): (Vec<_>, _) =
            (results.iter().map(|result| result[output]).collect(), usize::from(output == 0));
        let joined = Array::stack(&parts, axis)?;
        if batch_axis == 0 { joined.move_axis(axis + 1, 0) } else { Ok(joined) }
    };
    (0..=cell.states).map(joined).collect()
}

/// `[steps, batch, 1]`: whether a step is within its sequence.
fn running(lengths: Array<'_>, steps: usize) -> Result<Array<'_>> {
    // Looking each length up refuses one that is too long, or negative.
    let (lengths, counts) = (lengths.cast(DType::I64)?, lengths.trace().iota(steps + 1)?);
    let lengths = counts.take(0, lengths.less(0.0)?.select(lengths.sub(steps as f64 + 1.0)?, lengths)?)?;
    counts.narrow(0, 0..steps)?.reshape(&[steps, 1, 1])?.less(lengths.unsqueeze(1)?)
}

/// The functions of one direction, and then those of the other. Those with parameters take them in turn.
fn read_activations(op: &Operation, cell: &Cell, directions: usize) -> Result<Vec<Function>> {
    let defaults = cell.activations.repeat(directions);
    let names: Vec<_> =
        op.texts("activations")?.map_or(defaults.clone(), |names| names.iter().map(|name| &**name).collect());
    // The default of `RNN` lists both directions, and files repeat it.
    let fits = names.len() == defaults.len() || (cell.gates, names.len()) == (1, 2);
    ensure!(fits, Malformed, "`activations` is {names:?}, but must name {} functions", defaults.len());
    let parameters = |name| op.floats(name).map(|values| values.unwrap_or_default().iter().copied().map(f64::from));
    let (mut alphas, mut betas) = (parameters("activation_alpha")?, parameters("activation_beta")?);
    let function = |name: &str| -> Result<Function> {
        let (mut alpha, mut beta) = (|or| alphas.next().unwrap_or(or), |or| betas.next().unwrap_or(or));
        Ok(match name.to_ascii_lowercase().as_str() {
            "relu" => Box::new(|x| x.unary(Unary::Activate(Activation::Relu))),
            "tanh" => Box::new(|x| x.tanh()),
            "sigmoid" => Box::new(|x| x.sigmoid()),
            "softsign" => Box::new(|x| x.div(x.abs()?.add(1.0)?)),
            "softplus" => Box::new(|x| x.binary(Binary::LogAddExp, 0.0)),
            "affine" => with([alpha(1.0), beta(0.0)], |x, [alpha, beta]| x.mul(alpha)?.add(beta)),
            "scaledtanh" => with([alpha(1.0), beta(1.0)], |x, [alpha, beta]| x.mul(beta)?.tanh()?.mul(alpha)),
            "hardsigmoid" => with([alpha(0.2), beta(0.5)], |x, [a, b]| x.mul(a)?.add(b)?.max(0.0)?.min(1.0)),
            "leakyrelu" => with(alpha(0.01), |x, alpha| x.less(0.0)?.select(x.mul(alpha)?, x)),
            "thresholdedrelu" => with(alpha(1.0), |x, alpha| x.greater_or_equal(alpha)?.select(x, 0.0)),
            "elu" => with(alpha(1.0), |x, alpha| x.less(0.0)?.select(x.unary(Unary::Expm1)?.mul(alpha)?, x)),
            _ => bail!(Unsupported, "`activations` holds {name:?}, which is not supported"),
        })
    };
    names.into_iter().map(function).collect()
}

fn with<P: Copy + 'static>(parameters: P, function: for<'t> fn(Array<'t>, P) -> Result<Array<'t>>) -> Function {
    Box::new(move |x| function(x, parameters))
}
