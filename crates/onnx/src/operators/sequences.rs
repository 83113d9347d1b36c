//! The readers of sequences, after the loader has merged the sequence's maker into each.
//!
//! Input 1 is a position, input 2 the sizes of a split, and the rest are the maker's tensors. The attribute `is_split`
//! tells which maker it was, and the maker's own attributes start with `split_`.

use hotshoe_tensor::{Result, bail, ensure, error};

use super::{Attributes, Operation, Operator, Outputs};
use crate::array::{Array, resolve_axis};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("SequenceConstruct", dissolved),
    Operator::exact("SplitToSequence", dissolved),
    Operator::exact("SequenceAt", sequence_at),
    Operator::exact("SequenceLength", sequence_length),
    Operator::exact("ConcatFromSequence", concat_from_sequence),
];

/// The most parts that a tensor is split into.
const PART_LIMIT: usize = 1 << 16;

fn dissolved<'t>(_: &Operation<'t>) -> Outputs<'t> {
    bail!(Internal, "the loader left a sequence in the graph")
}

fn sequence_at<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (position, items) = (op.input(1)?.item::<i64>()?, items(op)?);
    let out_of_range = |_| error!(InvalidArgument, "position {position} is out of range for {} tensors", items.len());
    Ok(vec![items[resolve_axis(position, items.len()).map_err(out_of_range)?]])
}

fn sequence_length<'t>(op: &Operation<'t>) -> Outputs<'t> {
    Ok(vec![op.trace.integers(&[items(op)?.len() as i64])?.reshape(&[])?])
}

fn concat_from_sequence<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (axis, is_new, items) = (op.require("axis", Attributes::int)?, op.flag("new_axis")? == Some(true), items(op)?);
    let first = items.first().ok_or_else(|| error!(InvalidArgument, "the sequence is empty"))?;
    let axis = resolve_axis(axis, first.rank() + usize::from(is_new))?;
    Ok(vec![if is_new { Array::stack(&items, axis)? } else { Array::concat(&items, axis)? }])
}

fn items<'t>(op: &Operation<'t>) -> Outputs<'t> {
    if !op.require("is_split", Attributes::flag)? {
        return Ok((3..).map_while(|index| op.optional(index)).collect());
    }
    let (whole, split, keeps_axis) = (op.input(3)?, op.optional(2), op.flag("split_keepdims")? != Some(false));
    let axis = whole.axis(op.int("split_axis")?.unwrap_or(0))?;
    let mut start = 0;
    let part = |size: usize| {
        let part = whole.narrow(axis, start..start + size)?;
        start += size;
        if keeps_axis || split.is_some() { Ok(part) } else { part.squeeze(axis) }
    };
    part_sizes(whole.shape()[axis], split)?.into_iter().map(part).collect()
}

/// `split` lists the sizes, or is a scalar that gives the size of all but the last. That is 1 by default.
fn part_sizes(len: usize, split: Option<Array>) -> Result<Vec<usize>> {
    let sizes = split.map_or(Ok(vec![1]), Array::contents::<i64>)?;
    let misfit = || error!(InvalidArgument, "an axis of size {len} cannot be split by {sizes:?}");
    if split.is_some_and(|split| split.rank() > 0) {
        let total = sizes.iter().try_fold(0, |total: usize, &size| total.checked_add(size.try_into().ok()?));
        return if total == Some(len) { Ok(sizes.iter().map(|&size| size as usize).collect()) } else { Err(misfit()) };
    }
    let size = usize::try_from(sizes[0]).ok().filter(|&size| size > 0).ok_or_else(misfit)?;
    ensure!(len.div_ceil(size) <= PART_LIMIT, Unsupported, "a sequence may hold at most {PART_LIMIT} tensors");
    Ok((0..len).step_by(size).map(|start| size.min(len - start)).collect())
}
