//! Weights of few bits, with a scale for each block of neighbours.

use hotshoe_tensor::{DType, Result, ensure};

use super::{plus, refuse_set};
use crate::{
    array::Array,
    operators::{
        Attributes, Operation, Operator, Outputs,
        packing::split_bytes,
        quantize::{Granularity, dequantize},
    },
};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::exact("com.microsoft.GatherBlockQuantized", gather_block_quantized),
    Operator::math("com.microsoft.MatMulNBits", matmul_n_bits),
];

fn read_bits(op: &Operation) -> Result<usize> {
    let bits = op.count("bits")?.unwrap_or(4);
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "the attribute `bits` is {bits}, but must be 2, 4 or 8");
    Ok(bits)
}

/// The zero of packed codes that come without one.
fn middle<'t>(op: &Operation<'t>, bits: usize) -> Result<Array<'t>> {
    op.trace.scalar(DType::U8, f64::from(1 << (bits - 1)))
}

/// The weight is dequantized once, so that the product is an ordinary one.
fn matmul_n_bits<'t>(op: &Operation<'t>) -> Outputs<'t> {
    // It allows less precision, and asks for none.
    op.ignore(&["accuracy_level"]);
    refuse_set(op, &["weight_prepacked"])?;
    let (inputs, outputs) = (op.require("K", Attributes::count)?, op.require("N", Attributes::count)?);
    let (bits, block) = (read_bits(op)?, op.require("block_size", Attributes::count)?);
    ensure!(block >= 16 && block.is_power_of_two(), Malformed, "`block_size` is {block}, but must be 16, 32, 64...");
    let blocks = inputs.div_ceil(block);
    let by_block = |array: Array<'t>| array.reshape(&[outputs, blocks, 1]);

    let codes = split_bytes(op.input(1)?.reshape(&[outputs, blocks, block / 8 * bits])?, bits)?;
    let zeros = match op.optional(3) {
        None => middle(op, bits)?,
        Some(zeros) if zeros.dtype().is_float() => by_block(zeros)?,
        Some(packed) => {
            let zeros = split_bytes(packed.reshape(&[outputs, (blocks * bits).div_ceil(8)])?, bits)?;
            by_block(zeros.narrow(1, 0..blocks)?)?
        }
    };
    let weight = dequantize(codes, by_block(op.input(2)?)?, Some(zeros))?.merge_axes(1)?.narrow(1, 0..inputs)?;
    Ok(vec![plus(op.input(0)?.matmul(weight.transposed()?)?, op.optional(5))?])
}

/// Only the picked rows are dequantized, so that the table stays small.
fn gather_block_quantized<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (table, indices, scales, bits) = (op.input(0)?, op.input(1)?, op.input(2)?, read_bits(op)?);
    let (axis, last) = (table.axis(op.int("gather_axis")?.unwrap_or(0))?, table.axis(-1)?);
    let blocked = table.axis(op.int("quantize_axis")?.unwrap_or(1))?;
    let block = op.count("block_size")?.unwrap_or(128);
    let fits = scales.rank() == table.rank() && scales.dtype().is_float();
    ensure!(fits, InvalidArgument, "the scales must be floats of the rank of the data, which is {}", table.rank());
    let is_packed = is_packed(table, scales, bits, if blocked == last { block.max(1) } else { 1 })?;
    let is_supported = !is_packed || bits == 8 || blocked == last && axis != last;
    ensure!(is_supported, Unsupported, "packed codes must be in blocks along the last axis, and picked along another");

    // An index that is out of range gives zeros.
    let size = table.size(axis)? as f64;
    let is_inside = indices.less(size)?.and(indices.greater_or_equal(-size)?)?;
    let indices = is_inside.select(indices, 0.0)?;
    let flat = indices.reshape(&[indices.len()])?;
    let (early, late) = if axis == blocked { (None, Some(flat)) } else { (Some(flat), None) };
    let picked = |array: Array<'t>, indices: Option<_>| indices.map_or(Ok(array), |indices| array.take(axis, indices));
    let unpacked =
        |array| picked(array, early).and_then(|part| if is_packed { split_bytes(part, bits) } else { Ok(part) });

    let codes = unpacked(table)?;
    let block = if block == 0 { codes.size(blocked)?.max(1) } else { block };
    let mut shape = table.shape().to_vec();
    shape[blocked] = scales.size(blocked)?;
    let spread = |parameter| Granularity { axis: blocked as i64, block }.spread(parameter, codes);
    let zeros = match op.optional(3) {
        Some(zeros) => Some(spread(unpacked(zeros)?.narrow(blocked, 0..shape[blocked])?)?),
        None => is_packed.then(|| middle(op, bits)).transpose()?,
    };
    let values = picked(dequantize(codes, spread(picked(scales.broadcast_to(&shape)?, early)?)?, zeros)?, late)?;
    let values = is_inside.reshape(&[&[indices.len()], &vec![1; last - axis][..]].concat())?.select(values, 0.0)?;
    let shape = [&values.shape()[..axis], indices.shape(), &values.shape()[axis + 1..]].concat();
    Ok(vec![values.reshape(&shape)?.cast(scales.dtype())?])
}

/// Whether `table` is uint8 in the file, and not uint4 that was widened on loading. Only the number of scales tells:
/// there is one for each `block` of codes along the last axis.
fn is_packed(table: Array, scales: Array, bits: usize, block: usize) -> Result<bool> {
    if table.dtype() != DType::U8 || bits != 4 {
        return Ok(table.dtype() == DType::U8);
    }
    let (width, blocks) = (table.size(table.axis(-1)?)?, scales.size(scales.axis(-1)?)?);
    ensure!(2 * width > block, Unsupported, "rows of {width} elements are too short for a `block_size` of {block}");
    Ok(blocks != width.div_ceil(block))
}
