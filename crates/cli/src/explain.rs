//! `hotshoe explain`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use clap::Args;
use hotshoe::{Axis, Context, ExplainedGraph, Explanation, Function, Result, Tensor, TensorSpec};
use serde_json::{Map, Value, json};

use crate::{
    function::{FunctionFlags, by_argument, named},
    invalid,
    output::{Outcome, write, write_line},
    table::{Align, printable, size, table},
};

/// The call is timed this often, or as often as starts within `PATIENCE`, and the fastest is shown.
const RUNS: usize = 10;
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_MADE_UP_BYTES: usize = 1 << 30;

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    function: FunctionFlags,
    /// The shape of an argument that has no --input, such as input_ids=1x16; may be repeated [default: 1 for each open
    /// axis, unless another argument has an axis of the same name]
    #[arg(long, value_name = "NAME=SHAPE", value_parser = named_shape)]
    shape: Vec<(String, Vec<usize>)>,
    /// Print it all as JSON, with times in seconds
    #[arg(long)]
    json: bool,
}

/// The ops of one kind.
struct Kind {
    name: &'static str,
    count: usize,
    time: Duration,
}

impl Explain {
    pub fn run(self) -> Outcome {
        let callee = self.function.open()?;
        let (function, specs) = (&callee.function, &callee.function.signature().arguments);
        let inputs = self.function.inputs(function)?;
        let shapes = shapes(specs, &inputs, &by_argument("--shape", &self.shape, function)?)?;
        let context = callee.register()?;

        let first_call = |value| {
            let argument = |((spec, input), shape): ((_, &Option<Tensor>), &Vec<usize>)| {
                input.clone().map_or_else(|| filled(spec, shape, value), Ok)
            };
            let arguments = specs.iter().zip(&inputs).zip(&shapes).map(argument).collect::<Result<Vec<_>>>()?;
            context.call_tensors(function, &arguments, &|| Ok(())).map(|_| (arguments, value))
        };
        // Ones suit masks, lengths and divisors; zeros suit indices into anything.
        let (arguments, value) = first_call(1).or_else(|error| match inputs.iter().any(Option::is_none) {
            true => first_call(0).map_err(|_| error.within("with made-up arguments, for want of --input")),
            false => Err(error),
        })?;
        let mut explanation = fastest(&context, function, &arguments)?;
        explanation.options.insert(0, ("driver", callee.instance.driver().to_string()));

        let sources =
            inputs.iter().map(|input| if input.is_some() { "file" } else { ["zeros", "ones"][value as usize] });
        let arguments = specs.iter().zip(&arguments).zip(sources);
        if self.json {
            let arguments = arguments.map(|((spec, tensor), source)| {
                json!({"name": spec.name, "dtype": tensor.dtype().name(), "shape": tensor.shape(), "values": source})
            });
            return write_line(to_json(function, arguments.collect(), &explanation));
        }
        write_line(printable(&format!("{function}{}", function.signature())))?;
        let rows = arguments.map(|((spec, tensor), source)| {
            [spec.name.clone(), tensor.dtype().to_string(), format!("{:?}", tensor.shape()), source.into()]
        });
        write(format_args!(
            "\n{}",
            table(["argument", "dtype", "shape", "values"].map(|title| (title, Align::Left)), rows)
        ))?;
        write(to_text(&explanation))
    }
}

fn named_shape(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    let (name, sizes) = named::<String>(text)?;
    let sizes = sizes.split_terminator('x').map(str::parse).collect::<Result<_, _>>();
    Ok((name, sizes.map_err(|_| "the shape must be sizes joined by `x`, such as 1x16, or nothing for a scalar")?))
}

/// The shape of each argument: that of its file, or its `--shape`, or what its signature and the others suggest.
fn shapes(specs: &[TensorSpec], inputs: &[Option<Tensor>], asked: &[Option<&Vec<usize>>]) -> Result<Vec<Vec<usize>>> {
    let (mut given, mut sizes) = (Vec::new(), HashMap::new());
    for ((spec, input), asked) in specs.iter().zip(inputs).zip(asked) {
        if input.is_some() && asked.is_some() {
            return Err(invalid(format!("argument `{}` has both --input and --shape; give one of them", spec.name)));
        }
        let shape = input.as_ref().map(Tensor::shape).or(asked.map(Vec::as_slice));
        for (axis, &size) in spec.shape.iter().flatten().zip(shape.unwrap_or_default()) {
            if let Axis::Named(name) = axis {
                sizes.entry(name).or_insert(size);
            }
        }
        given.push(shape);
    }
    let guess = |axis: &Axis| match axis {
        Axis::Fixed(size) => *size,
        Axis::Named(name) => sizes.get(name).copied().unwrap_or(1),
        _ => 1,
    };
    let shape = |(spec, given): (&TensorSpec, Option<&[usize]>)| {
        let shape = given.map(Vec::from).or_else(|| Some(spec.shape.as_ref()?.iter().map(guess).collect()));
        shape.ok_or_else(|| {
            invalid(format!("the model leaves the rank of `{}` open; give --shape or --input", spec.name))
        })
    };
    specs.iter().zip(given).map(shape).collect()
}

fn filled(spec: &TensorSpec, shape: &[usize], value: u8) -> Result<Tensor> {
    let (name, dtype) = (&spec.name, spec.dtype);
    let bytes = dtype.byte_len(shape).ok().filter(|&bytes| bytes <= MAX_MADE_UP_BYTES).ok_or_else(|| {
        invalid(format!(
            "`{name}` is to be {dtype}{shape:?}, but a made-up argument has at most {MAX_MADE_UP_BYTES} bytes"
        ))
    })?;
    let element = Tensor::from_vec(vec![value], &[1])?.to(dtype)?;
    Tensor::from_bytes(dtype, shape, element.bytes()?.repeat(bytes / element.byte_len()))
}

fn fastest(context: &Context, function: &Function, arguments: &[Tensor]) -> Result<Explanation> {
    let (start, mut best) = (Instant::now(), context.explain(function, arguments)?);
    for _ in (1..RUNS).take_while(|_| start.elapsed() < PATIENCE) {
        best = std::cmp::min_by_key(best, context.explain(function, arguments)?, |explanation| explanation.time);
    }
    Ok(best)
}

/// The slowest first.
fn kinds(explanation: &Explanation) -> Vec<Kind> {
    let mut kinds = BTreeMap::new();
    for op in explanation.graphs.iter().flat_map(|graph| &graph.ops) {
        let kind = kinds.entry(op.kind).or_insert(Kind { name: op.kind, count: 0, time: Duration::ZERO });
        (kind.count, kind.time) = (kind.count + 1, kind.time + op.time);
    }
    let mut kinds = Vec::from_iter(kinds.into_values());
    kinds.sort_by_key(|kind| Reverse(kind.time));
    kinds
}

fn to_text(explanation: &Explanation) -> String {
    let micros = |time: Duration| format!("{:.1}", time.as_secs_f64() * 1e6);
    let options = explanation.options.iter().map(|(name, value)| [name.to_string(), value.clone()]);
    let mut parts = vec![table([("option", Align::Left), ("value", Align::Left)], options)];
    for (number, ExplainedGraph { signature, plan_bytes, runs, ops, .. }) in (1..).zip(&explanation.graphs) {
        let (signature, plan) = (printable(signature), size(*plan_bytes as u128));
        let rows = table(
            [("µs", Align::Right), ("op", Align::Left)],
            ops.iter().map(|op| {
                [micros(op.time), format!("{}{}", op.text, if op.is_fallback { " [on the CPU]" } else { "" })]
            }),
        );
        parts.push(format!("graph {number}{signature}\nops: {}, plan: {plan}, runs: {runs}\n{rows}", ops.len()));
    }

    if !explanation.host_operators.is_empty() {
        let rows = explanation.host_operators.iter().map(|label| [label.clone()]);
        parts.push(table([("on the CPU, between graphs", Align::Left)], rows));
    }

    let (kinds, total) = (kinds(explanation), explanation.time);
    let outside = total.saturating_sub(kinds.iter().map(|kind| kind.time).sum());
    let row = |name: &str, count: String, time: Duration| {
        [name.into(), count, micros(time), format!("{:.1}%", 100.0 * time.div_duration_f64(total))]
    };
    let rows = kinds.iter().map(|kind| row(kind.name, kind.count.to_string(), kind.time));
    let count: usize = kinds.iter().map(|kind| kind.count).sum();
    let rows = rows.chain([row("outside ops", String::new(), outside), row("total", count.to_string(), total)]);
    parts.push(table(
        [("kind", Align::Left), ("ops", Align::Right), ("µs", Align::Right), ("share", Align::Right)],
        rows,
    ));
    parts.iter().flat_map(|part| ["\n", part]).collect()
}

fn to_json(function: &Function, arguments: Value, explanation: &Explanation) -> Value {
    // Numbers and booleans are given as such.
    let option = |(name, value): &(&str, String)| (name.to_string(), value.parse().unwrap_or_else(|_| json!(value)));
    let graph = |graph: &ExplainedGraph| {
        let ops =
            graph.ops.iter().map(|op| json!({"kind": op.kind, "text": op.text, "fallback": op.is_fallback, "seconds": op.time.as_secs_f64()}));
        json!({"signature": graph.signature, "plan_bytes": graph.plan_bytes, "runs": graph.runs, "ops": Value::from_iter(ops)})
    };
    let kind = |kind: Kind| json!({"kind": kind.name, "ops": kind.count, "seconds": kind.time.as_secs_f64()});
    json!({
        "function": function.to_string(),
        "arguments": arguments,
        "options": Map::from_iter(explanation.options.iter().map(option)),
        "graphs": Value::from_iter(explanation.graphs.iter().map(graph)),
        "host_operators": explanation.host_operators,
        "kinds": Value::from_iter(kinds(explanation).into_iter().map(kind)),
        "seconds": explanation.time.as_secs_f64(),
    })
}
