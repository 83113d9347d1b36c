//! Branches and loops. A loop's body is a block like any other, which is compiled once for each shape that it meets.

use hotshoe_runtime::{Axis, TensorSpec};
use hotshoe_tensor::{DType, Result, Tensor, ensure, error};

use super::{Attributes, Kind, Operator};
use crate::{
    array::resolve_axis,
    model::Block,
    run::{Host, elements, item, tensor_of},
};

pub(super) const OPERATORS: &[Operator] =
    &[Operator { name: "If", kind: Kind::Branch }, Operator::host("Loop", run_loop), Operator::host("Scan", scan)];

/// The body takes the iteration, the condition and the carried values. It gives the last two, then its scan outputs.
fn run_loop(host: &mut Host) -> Result<Vec<Tensor>> {
    let body = host.require("body", Attributes::block)?;
    let (limit, given) = (host.optional(0)?.as_ref().map(item::<i64>).transpose()?, host.optional(1)?);
    // A count without a condition makes a for loop, whose body cannot break out.
    let can_break = given.is_some() || limit.is_none();
    let mut carried = vec![given.map_or_else(|| tensor_of(DType::Bool, &[], &[1u8]), Ok)?];
    carried.extend(inputs_from(host, 2)?);
    let mut stacks = Stack::for_outputs(body, carried.len())?;
    for iteration in 0..limit.unwrap_or(i64::MAX) {
        if can_break && item::<u8>(&carried[0])? == 0 {
            break;
        }
        carried.insert(0, Tensor::from_vec(vec![iteration], &[])?);
        carried = step(host, body, carried, &mut stacks)?;
    }
    carried.into_iter().skip(1).map(Ok).chain(stacks.into_iter().map(|stack| stack.finish(0, false))).collect()
}

/// The body takes the states and a slice of each sequence. It gives the states, then its scan outputs.
fn scan(host: &mut Host) -> Result<Vec<Tensor>> {
    let (body, count) = (host.require("body", Attributes::block)?, host.require("num_scan_inputs", Attributes::count)?);
    let is_batched = host.opset() < 9;
    let mut states = inputs_from(host, usize::from(is_batched))?;
    let inputs = states.len();
    ensure!((1..=inputs).contains(&count), Malformed, "num_scan_inputs is {count}, but must be from 1 to {inputs}");
    let sequences = states.split_off(inputs - count);
    if is_batched {
        return scan_batches(host, body, &states, &sequences);
    }

    let mut stacks = Stack::for_outputs(body, states.len())?;
    let (axes, directions) = (list(host, "scan_input_axes", count)?, list(host, "scan_input_directions", count)?);
    let output_axes = list(host, "scan_output_axes", stacks.len())?;
    let output_directions = list(host, "scan_output_directions", stacks.len())?;
    let axes = sequences.iter().zip(axes).map(|(sequence, axis)| resolve_axis(axis, sequence.shape().len()));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    let len = common_size(sequences.iter().zip(axes.iter().copied()))?;
    for index in 0..len {
        for ((sequence, &axis), &direction) in sequences.iter().zip(&axes).zip(&directions) {
            states.push(slice(sequence, axis, if direction == 0 { index } else { len - 1 - index })?);
        }
        states = step(host, body, states, &mut stacks)?;
    }
    let stacks = stacks.into_iter().zip(output_axes).zip(output_directions);
    states
        .into_iter()
        .map(Ok)
        .chain(stacks.map(|((stack, axis), direction)| stack.finish(axis, direction != 0)))
        .collect()
}

/// In opset 8 every input and output starts with a batch axis, and each row of the batch has a length of its own.
fn scan_batches(host: &mut Host, body: &Block, states: &[Tensor], sequences: &[Tensor]) -> Result<Vec<Tensor>> {
    let directions = list(host, "directions", sequences.len())?;
    let batch = common_size(states.iter().chain(sequences).map(|input| (input, 0)))?;
    let longest = common_size(sequences.iter().map(|sequence| (sequence, 1)))?;
    let lengths = host.optional(0)?.as_ref().map(elements::<i64>).transpose()?;
    let fits =
        |lengths: &Vec<i64>| lengths.len() == batch && lengths.iter().all(|&len| (1..=longest as i64).contains(&len));
    ensure!(lengths.iter().all(fits), InvalidArgument, "sequence_lens must hold {batch} lengths from 1 to {longest}");

    let mut outputs = Stack::for_outputs(body, 0)?;
    for row in 0..batch {
        let len = lengths.as_ref().map_or(longest, |lengths| lengths[row] as usize);
        let rows = |inputs: &[Tensor]| inputs.iter().map(|input| slice(input, 0, row)).collect::<Result<Vec<_>>>();
        let (mut stacks, mut states, sequences) =
            (Stack::for_outputs(body, states.len())?, rows(states)?, rows(sequences)?);
        for index in 0..len {
            for (sequence, &direction) in sequences.iter().zip(&directions) {
                states.push(slice(sequence, 0, if direction == 0 { index } else { len - 1 - index })?);
            }
            states = step(host, body, states, &mut stacks)?;
        }
        let results =
            states.into_iter().map(Ok).chain(stacks.into_iter().map(|it| it.padded(longest)?.finish(0, false)));
        outputs.iter_mut().zip(results).try_for_each(|(output, result)| output.push(&result?))?;
    }
    outputs.into_iter().map(|output| output.finish(0, false)).collect()
}

/// Runs the body once, stacks its last outputs and gives the others.
fn step(host: &mut Host, body: &Block, inputs: Vec<Tensor>, stacks: &mut [Stack]) -> Result<Vec<Tensor>> {
    let mut outputs = host.call(body, inputs)?;
    let scanned = outputs.split_off(outputs.len() - stacks.len());
    stacks.iter_mut().zip(&scanned).try_for_each(|(stack, output)| stack.push(output))?;
    Ok(outputs)
}

fn inputs_from(host: &Host, first: usize) -> Result<Vec<Tensor>> {
    (first..host.input_count()).map(|index| host.input(index)).collect()
}

/// An attribute of `count` integers, which are 0 by default.
fn list(attributes: &Attributes, name: &str, count: usize) -> Result<Vec<i64>> {
    let values = attributes.ints(name)?.map_or_else(|| vec![0; count], <[i64]>::to_vec);
    ensure!(values.len() == count, Malformed, "{name} has {} entries, but must have {count}", values.len());
    Ok(values)
}

/// The size that each tensor must have along the axis that it comes with.
fn common_size<'a>(tensors: impl Iterator<Item = (&'a Tensor, usize)>) -> Result<usize> {
    let sizes = tensors.map(|(tensor, axis)| Ok(tensor.shape()[resolve_axis(axis as i64, tensor.shape().len())?]));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;
    ensure!(sizes.iter().all(|&size| size == sizes[0]), InvalidArgument, "the scanned axes differ in size: {sizes:?}");
    Ok(sizes[0])
}

/// A copy of `tensor` at `index` along `axis`, without that axis.
fn slice(tensor: &Tensor, axis: usize, index: usize) -> Result<Tensor> {
    let (mut shape, mut strides, (memory, start)) =
        (tensor.shape().to_vec(), tensor.strides().to_vec(), tensor.memory());
    shape.remove(axis);
    let stride = if shape.contains(&0) { 0 } else { strides[axis] as usize };
    strides.remove(axis);
    let part = Tensor::strided(tensor.dtype(), &shape, &strides, memory.clone(), start + index * stride)?;
    part.contiguous()?.view()?.to_tensor()
}

/// What one output of a body has been in each iteration.
struct Stack<'m> {
    declared: Option<&'m TensorSpec>,
    /// The dtype and shape of every item.
    item: Option<(DType, Vec<usize>)>,
    count: usize,
    bytes: Vec<u8>,
}

impl<'m> Stack<'m> {
    /// One for each output of `body` after the first `carried`.
    fn for_outputs(body: &'m Block, carried: usize) -> Result<Vec<Self>> {
        let count = body.outputs.len();
        ensure!(count >= carried, Malformed, "the body has {count} outputs, but must have at least {carried}");
        let stack = |spec: &'m Option<_>| Self { declared: spec.as_ref(), item: None, count: 0, bytes: Vec::new() };
        Ok(body.output_specs[carried..].iter().map(stack).collect())
    }

    fn push(&mut self, item: &Tensor) -> Result<()> {
        let (dtype, shape) = self.item.get_or_insert_with(|| (item.dtype(), item.shape().to_vec()));
        ensure!(
            (item.dtype(), item.shape()) == (*dtype, shape),
            InvalidArgument,
            "a scan output is {} of shape {:?}, but was {dtype} of shape {shape:?} before",
            item.dtype(),
            item.shape()
        );
        self.reserve(item.byte_len())?;
        self.bytes.extend_from_slice(item.bytes()?);
        self.count += 1;
        Ok(())
    }

    /// Adds items of zeros, up to `count`.
    fn padded(mut self, count: usize) -> Result<Self> {
        let len = self.bytes.len().checked_div(self.count).unwrap_or(0).saturating_mul(count);
        self.reserve(len - self.bytes.len())?;
        self.bytes.resize(len, 0);
        Ok(Self { count, ..self })
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        self.bytes
            .try_reserve(more)
            .map_err(|_| error!(OutOfMemory, "cannot allocate {more} more bytes for a scan output"))
    }

    /// The items along a new `axis`. If there are none, the body's declaration stands in, with 0 for its open sizes.
    fn finish(self, axis: i64, reversed: bool) -> Result<Tensor> {
        let size = |axis: &Axis| if let Axis::Fixed(size) = axis { *size } else { 0 };
        let declared = self.declared.map(|spec| (spec.dtype, spec.shape.iter().flatten().map(size).collect()));
        let (dtype, mut shape) = (self.item.or(declared))
            .ok_or_else(|| error!(Unsupported, "the body never ran, and does not declare the type of a scan output"))?;
        let axis = resolve_axis(axis, shape.len() + 1)?;
        shape.insert(0, self.count);
        let stacked = Tensor::from_bytes(dtype, &shape, self.bytes)?;
        let (mut strides, (memory, mut start)) = (stacked.strides().to_vec(), stacked.memory());
        if reversed && stacked.byte_len() > 0 {
            start += (self.count - 1) * strides[0] as usize;
            strides[0] = -strides[0];
        }
        shape[..=axis].rotate_left(1);
        strides[..=axis].rotate_left(1);
        Tensor::strided(dtype, &shape, &strides, memory.clone(), start)?.contiguous()
    }
}
