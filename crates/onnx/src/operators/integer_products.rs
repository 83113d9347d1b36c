//! Matrix products and convolutions of 8-bit codes, whose sums are exact.

use hotshoe_graph::{Binary, IntegerMatMul, Op};
use hotshoe_tensor::{DType, Result, ensure};

use super::{
    Operation, Operator, Outputs,
    quantize::{Granularity, check_zero, to_codes},
    windows::read_windows,
};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("ConvInteger", |op| Ok(vec![convolve(op, Codes::read(op, 0, 2)?, Codes::read(op, 1, 3)?)?])),
    Operator::exact("MatMulInteger", |op| Ok(vec![Codes::read(op, 0, 2)?.matmul(Codes::read(op, 1, 3)?)?])),
    Operator::exact("QLinearConv", qlinear_conv),
    Operator::exact("QLinearMatMul", qlinear_matmul),
];

/// One scale or zero for each filter.
const BY_FILTER: Granularity = Granularity { axis: 0, block: 0 };

/// 8-bit integers and the zero that they count from.
#[derive(Clone, Copy)]
pub(super) struct Codes<'t> {
    pub values: Array<'t>,
    pub zero: Array<'t>,
}

impl<'t> Codes<'t> {
    /// From these two inputs, of which the zero may be absent.
    pub fn read(op: &Operation<'t>, values: usize, zero: usize) -> Result<Self> {
        let values = op.input(values)?;
        let (dtype, zero) = (values.dtype(), op.optional(zero).map_or_else(|| values.like(0.0), Ok)?);
        ensure!(matches!(dtype, DType::U8 | DType::I8), Unsupported, "codes must be uint8 or int8, not {dtype}");
        check_zero(zero, dtype)?;
        Ok(Self { values, zero: if zero.len() == 1 { zero.reshape(&[])? } else { zero } })
    }

    /// The int32 product. The left side may have a zero for each row, and the right side one for each column.
    pub fn matmul(self, other: Self) -> Result<Array<'t>> {
        let left = Self { zero: by_row(self.zero)?, ..self };
        let (rows, columns) = (left.values, other.values);
        if columns.rank() != 2 || rows.rank() == 0 || left.zero.rank() > 0 || rows.len().min(columns.len()) == 0 {
            return left.centred(DType::I32)?.matmul(other.centred(DType::I32)?);
        }
        let zeros = other.zero.broadcast_to(&[1, columns.size(1)?])?.squeeze(0)?;
        let fits = rows.shape().last() == columns.shape().first();
        ensure!(fits, InvalidArgument, "cannot multiply shapes {:?} and {:?}", rows.shape(), columns.shape());
        rows.trace().push(Op::IntegerMatMul(IntegerMatMul {
            input: moved_to(DType::U8, rows)?.dense()?,
            input_zero: moved_to(DType::U8, left.zero)?.dense()?,
            weight: moved_to(DType::I8, columns.transposed()?)?.dense()?,
            weight_zero: moved_to(DType::I8, zeros)?.dense()?,
            scaled: None,
        }))
    }

    fn centred(self, dtype: DType) -> Result<Array<'t>> {
        self.values.cast(dtype)?.sub(self.zero.cast(dtype)?.broadcast_to(self.values.shape())?)
    }
}

/// Moves codes of the other signedness by 128, which keeps their differences.
fn moved_to(dtype: DType, codes: Array<'_>) -> Result<Array<'_>> {
    if codes.dtype() == dtype {
        return Ok(codes);
    }
    codes.bitcast(DType::U8)?.binary(Binary::Xor, 128.0)?.bitcast(dtype)
}

/// A scale or a zero of a product's left side, where a vector has one for each row.
fn by_row(parameter: Array<'_>) -> Result<Array<'_>> {
    match parameter.shape() {
        _ if parameter.len() == 1 => parameter.reshape(&[]),
        [_] => parameter.unsqueeze(1),
        _ => Ok(parameter),
    }
}

/// Float32 `sums * factor`, where the factor repeats.
pub(super) fn scaled<'t>(sums: Array<'t>, factor: Array<'t>) -> Result<Array<'t>> {
    let factor = if factor.len() == 1 { factor.reshape(&[])? } else { factor };
    sums.cast(DType::F32)?.mul(factor.broadcast_to(sums.shape())?)
}

/// The codes of `sums * factor`, in the scale that is input `first` and the zero that follows it.
pub(super) fn requantized<'t>(op: &Operation<'t>, sums: Array<'t>, factor: Array<'t>, first: usize) -> Outputs<'t> {
    let (scale, zero) = (op.input(first)?.reshape(&[])?.widened()?, op.input(first + 1)?.reshape(&[])?);
    Ok(vec![to_codes(scaled(sums, factor.div(scale)?)?, Some(zero), zero.dtype())?])
}

fn qlinear_matmul<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let sums = Codes::read(op, 0, 2)?.matmul(Codes::read(op, 3, 5)?)?;
    requantized(op, sums, by_row(op.input(1)?)?.widened()?.mul(op.input(4)?.widened()?)?, 6)
}

fn qlinear_conv<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let mut sums = convolve(op, Codes::read(op, 0, 2)?, Codes::read(op, 3, 5)?)?;
    let by_channel = Granularity { axis: 1, block: 0 };
    if let Some(bias) = op.optional(8) {
        sums = sums.add(by_channel.spread(bias, sums)?)?;
    }
    requantized(op, sums, op.input(1)?.reshape(&[])?.mul(by_channel.spread(op.input(4)?, sums)?)?, 6)
}

/// Gives int32 `[batch, outputs, places...]`.
fn convolve<'t>(op: &Operation<'t>, input: Codes<'t>, filters: Codes<'t>) -> Result<Array<'t>> {
    /// So many products of two differences of codes stay below 2^24, and so are exact in float32.
    const EXACT_TERMS: usize = (1 << 24) / (255 * 255);
    let (groups, shapes) = (op.count("group")?.unwrap_or(1), (input.values.shape(), filters.values.shape()));
    let fits = shapes.0.len() > 2 && shapes.0.len() == shapes.1.len() && filters.values.len() > 0;
    ensure!(
        fits && shapes.1[0].is_multiple_of(groups) && shapes.1[1].checked_mul(groups) == Some(shapes.0[1]),
        InvalidArgument,
        "cannot convolve {:?} with filters of shape {:?} in {groups} groups",
        shapes.0,
        shapes.1
    );
    let (sizes, kernel, terms) = (&shapes.0[2..], &shapes.1[2..], filters.values.len() / shapes.1[0]);
    let windows = read_windows(op, sizes, kernel, false)?;
    let input = Codes { zero: input.zero.reshape(&[])?, ..input };
    let filters = Codes { zero: BY_FILTER.spread(filters.zero, filters.values)?, ..filters };
    if groups > 1 && terms <= EXACT_TERMS {
        return input.centred(DType::F32)?.conv(filters.centred(DType::F32)?, None, &windows, groups)?.cast(DType::I32);
    }

    let mut patches = input.values;
    for (axis, (window, size)) in (2..).zip(windows.iter().zip(sizes)) {
        let reach = window.places.saturating_sub(1) * window.stride + (window.size - 1) * window.dilation + 1;
        patches = patches.pad(axis, [window.padding, reach.saturating_sub(window.padding + size)], input.zero)?;
    }
    for (axis, window) in (2..).zip(&windows) {
        patches = patches.windows(axis, (window.places, window.stride), (window.size, window.dilation))?;
    }
    // A row holds one group's channels for each tap of one place.
    let (last, outputs, channels) = (shapes.0.len() - 1, shapes.1[0] / groups, shapes.1[1]);
    let patches = patches.move_axis(1, patches.rank() - 1)?;
    let rows = [&patches.shape()[..last], &[terms]].concat();
    let columns = filters.values.move_axis(1, last)?.reshape(&[groups, outputs, terms])?.transposed()?;
    let zeros =
        filters.zero.reshape(&[filters.zero.len()])?.broadcast_to(&shapes.1[..1])?.reshape(&[groups, outputs])?;
    let product = |group: usize| {
        let values = patches.slice(patches.rank() - 1, group * channels, channels, 1)?.reshape(&rows)?;
        Codes { values, ..input }.matmul(Codes { values: columns.at(0, group)?, zero: zeros.at(0, group)? })
    };
    Array::concat(&(0..groups).map(product).collect::<Result<Vec<_>>>()?, last)?.move_axis(last, 1)
}
