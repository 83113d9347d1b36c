//! The plain evaluator: slow, obvious, and the oracle for every back end.
//!
//! Within an op, sums and functions are taken in float64.

mod attention;
mod cache;
mod experts;
mod general;
mod number;
mod products;
mod recurrent;
mod rows;
mod sample;

use std::collections::HashMap;

pub use cache::Cache;
use hotshoe_tensor::{DType, Element, Result, Storage, Tensor, TensorView, TensorViewMut, bail, convert, error};

use self::{
    general::{moved, repeated},
    number::{Number, activate},
};
use crate::{Epilogue, Graph, Op, Source, ValueId};

/// Runs `graph`, given each of its weights in the dtype that it declares. `checkpoint` is asked before each node.
pub fn evaluate(
    graph: &Graph,
    weights: &HashMap<ValueId, Tensor>,
    cache: &mut Cache,
    (inputs, outputs): (&[TensorView], &mut [TensorViewMut]),
    checkpoint: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let (bindings, last_readers) = (graph.bind(inputs, outputs)?, graph.last_readers());
    let mut computed: HashMap<ValueId, Tensor> = HashMap::new();
    for (index, node) in graph.nodes().iter().enumerate() {
        checkpoint()?;
        let find = |id| match &graph.value(id).source {
            Source::Input { ordinal, .. } => Ok(inputs[*ordinal]),
            Source::Constant(tensor) => tensor.view(),
            Source::Weight(name) => {
                weights.get(&id).ok_or_else(|| error!(MissingKey, "no weight `{}`", name.key))?.view()
            }
            Source::Computed(_) => computed[&id].view(),
        };
        let operands = Operands { graph, find: &find };
        let shapes: Vec<_> = node.outputs.iter().map(|&id| bindings.shape(&graph.value(id).ty)).collect();
        let sole = |result| Ok(vec![Tensor::from_vec::<f32>(result, &shapes[0])?]);
        let results = match &node.op {
            Op::PagedAttention(op) => attention::paged(&operands, op, cache).and_then(sole),
            Op::Store(op) => attention::store(&operands, op, cache).map(|()| Vec::new()),
            Op::CausalConv(op) => recurrent::causal_conv(&operands, op, cache).and_then(sole),
            Op::DeltaRule(op) => recurrent::delta_rule(&operands, op, cache).and_then(sole),
            op => operands.apply(op, &shapes),
        };
        computed.extend(node.outputs.iter().copied().zip(results.map_err(|error| error.within(node.op.name()))?));
        for id in node.op.inputs().into_iter().filter(|id| last_readers[id.index()] == index) {
            computed.remove(&id);
        }
    }
    for ((_, id), output) in graph.outputs().iter().zip(outputs) {
        output.bytes_mut().copy_from_slice(computed[id].bytes()?);
    }
    Ok(())
}

/// What one op reads.
pub struct Operands<'a, 'data> {
    /// The graph that the op was verified against.
    pub graph: &'a Graph,
    /// Gives each input of the op, aligned and in the type that the graph declares.
    pub find: &'a dyn Fn(ValueId) -> Result<TensorView<'data>>,
}

impl<'data> Operands<'_, 'data> {
    /// The results of an op that needs no state, which have these `shapes`.
    pub fn apply(&self, op: &Op, shapes: &[Vec<usize>]) -> Result<Vec<Tensor>> {
        let (shape, width) = (&shapes[0], |id: &ValueId| self.graph.width(*id));
        let floats = match op {
            Op::Embedding { table: matrix, ids: rows } | Op::GatherRows { input: matrix, rows } => {
                rows::gather_rows(self.slice(*matrix)?, width(matrix), self.slice(*rows)?)?
            }
            Op::RmsNorm { input, scale, epsilon } => rows::rms_norm(self.slice(*input)?, self.slice(*scale)?, *epsilon),
            Op::MatMul { input, projections, residual, activation } => {
                let epilogue = Epilogue { bias: None, residual: *residual, activation: *activation };
                let results =
                    projections.iter().map(|projection| products::project(self, *input, projection, epilogue));
                return results.zip(shapes).map(|(result, shape)| Tensor::from_vec(result?, shape)).collect();
            }
            Op::GatedMatMul { input, gate, up, activation } => {
                let activated = Epilogue { activation: Some(*activation), ..Epilogue::default() };
                let up = products::project(self, *input, up, Epilogue::default())?;
                products::project(self, *input, gate, activated)?.iter().zip(up).map(|(gate, up)| gate * up).collect()
            }
            Op::Gate { gate, up, activation } => {
                let pairs = self.slice::<f32>(*gate)?.iter().zip(self.slice::<f32>(*up)?);
                pairs.map(|(&gate, up)| activate(*activation, gate.into()) as f32 * up).collect()
            }
            Op::LowRank(op) => products::low_rank(self, op)?,
            Op::Route(op) => return experts::route(self, op, shape),
            Op::RoutedGate { input, experts, gate, up, gating } => {
                experts::gate(self, *input, experts, ([gate, up], *gating))?
            }
            Op::RoutedMatMul { input, experts, projection, weights, residual } => {
                experts::matmul(self, [*input, *weights], experts, (projection, *residual))?
            }
            Op::RopeTable { positions, frequencies, amplitude, other } => {
                let mut table = Vec::new();
                for (token, &position) in self.slice(*positions)?.iter().enumerate() {
                    let frequencies = match *other {
                        Some([switches, other]) if self.slice::<i32>(switches)?[token] != 0 => other,
                        _ => *frequencies,
                    };
                    table.extend(rows::rotations(position, self.slice(frequencies)?, *amplitude));
                }
                table
            }
            Op::Rope { input, table, head_dim, pairing } => {
                let mut result = self.slice(*input)?.to_vec();
                for (row, rotations) in result.chunks_mut(width(input)).zip(self.slice(*table)?.chunks(width(table))) {
                    row.chunks_mut(*head_dim).for_each(|head| rows::rotate(head, rotations, *pairing));
                }
                result
            }
            Op::PackedAttention(op) => attention::packed(self, op)?,
            Op::Attention(op) => attention::dense(self, op)?,
            Op::LayerNorm { input, scale, bias, epsilon } => {
                let bias = bias.map(|bias| self.slice(bias)).transpose()?;
                rows::layer_norm(self.slice(*input)?, self.slice(*scale)?, bias, *epsilon)
            }
            Op::Softmax { input } => {
                let rows = self.slice::<f32>(*input)?.chunks(width(input));
                rows.flat_map(|row| rows::softmax(row.iter().map(|&x| x.into()))).map(|x| x as f32).collect()
            }
            Op::Conv(op) => products::conv(self, op, shape)?,
            Op::DynamicQuantize { input } => {
                let (codes, scale, zero) = rows::dynamic_quantize(self.slice(*input)?);
                let (scale, zero) = (Tensor::from_vec(vec![scale], &[])?, Tensor::from_vec(vec![zero], &[])?);
                return Ok(vec![Tensor::from_vec(codes, shape)?, scale, zero]);
            }
            _ => return Ok(vec![self.apply_general(op, shape)?]),
        };
        Ok(vec![Tensor::from_vec(floats, shape)?])
    }

    /// The ops whose result may be of another dtype than float32.
    fn apply_general(&self, op: &Op, shape: &[usize]) -> Result<Tensor> {
        let all = |ids: &[ValueId]| ids.iter().map(|&id| self.view(id)).collect::<Result<Vec<_>>>();
        match op {
            Op::IntegerMatMul(op) => products::integer_matmul(self, op, shape),
            Op::Sample(op) => Tensor::from_vec(sample::sample(self, op)?, shape),
            Op::Unary { function, input } => {
                let input = self.view(*input)?;
                Number::collect(input.dtype(), shape, |index| Ok(Number::at(input, index).unary(*function)))
            }
            Op::Binary { function, left, right } => {
                let (left, right) = (self.view(*left)?, self.view(*right)?);
                let at = |operand, index| Number::at(operand, repeated(operand, shape, index));
                let dtype = if function.compares() { DType::Bool } else { left.dtype() };
                Number::collect(dtype, shape, |index| at(left, index).binary(*function, at(right, index)))
            }
            Op::Select { condition, then, otherwise } => {
                let (condition, then, otherwise) = (self.view(*condition)?, self.view(*then)?, self.view(*otherwise)?);
                moved(then.dtype(), shape, |index| {
                    let chosen =
                        if condition.bytes()[repeated(condition, shape, index)] != 0 { then } else { otherwise };
                    Ok((chosen, repeated(chosen, shape, index)))
                })
            }
            Op::Cast { input, dtype } => {
                let input = self.view(*input)?;
                let fill = |out: &mut [u8]| convert::convert(input.dtype(), input.bytes(), *dtype, out);
                Tensor::from_storage(*dtype, shape, Storage::filled(dtype.byte_len(shape)?, fill)?)
            }
            Op::Reshape { input, ty } => {
                TensorView::from_bytes(ty.dtype, shape, self.view(*input)?.bytes())?.to_tensor()
            }
            Op::Copy(view) => {
                let input = self.view(view.input)?;
                moved(input.dtype(), shape, |index| Ok((input, view.source(index))))
            }
            Op::Concat { inputs, axis } => general::concat(&all(inputs)?, *axis, shape),
            Op::Gather { input, axis, indices } => general::gather(self.view(*input)?, *axis, &all(indices)?, shape),
            Op::Scatter { input, indices, updates, combine } => {
                general::scatter(self.view(*input)?, &all(indices)?, self.view(*updates)?, *combine)
            }
            Op::Reduce { function, input, axes } => general::reduce(*function, self.view(*input)?, axes.clone(), shape),
            Op::Cumulative { function, input, axis } => general::cumulative(*function, self.view(*input)?, *axis),
            Op::Pool { function, input, axis, window } => {
                general::pool(*function, self.view(*input)?, *axis, *window, shape)
            }
            Op::TopK { input, count, largest } => general::top_k(self.view(*input)?, *count, *largest, shape),
            Op::BatchMatMul { left, right } => {
                general::batch_matmul((left, self.view(left.input)?), (right, self.view(right.input)?), shape)
            }
            _ => bail!(Internal, "{} needs state", op.name()),
        }
    }

    fn view(&self, id: ValueId) -> Result<TensorView<'data>> {
        (self.find)(id)
    }

    fn slice<T: Element>(&self, id: ValueId) -> Result<&'data [T]> {
        self.view(id)?.as_slice()
    }
}
