//! From real numbers to codes and back, where `real = (code - zero) * scale`.

use hotshoe_graph::Op;
use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Attributes, Operation, Operator, Outputs};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::exact("DequantizeLinear", dequantize_linear),
    Operator::exact("DynamicQuantizeLinear", |op| Ok(dynamic_quantize(op.input(0)?)?.to_vec())),
    Operator::exact("QuantizeLinear", quantize_linear),
];

pub(super) fn quantize_linear<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (input, scale, zero) = (op.input(0)?, op.input(1)?, op.optional(2));
    let dtype = dtype_attribute(op, "output_dtype")?.or(zero.map(Array::dtype)).unwrap_or(DType::U8);
    zero.map_or(Ok(()), |zero| check_zero(zero, dtype))?;
    let precision = dtype_attribute(op, "precision")?.unwrap_or(scale.dtype());
    let precision = if precision.is_float() { precision } else { DType::F64 };
    let rounded = |array: Array<'t>| array.cast(precision)?.widened();

    let granularity = Granularity::read(op)?;
    let steps = rounded(rounded(input)?.div(granularity.spread(rounded(scale)?, input)?)?)?;
    let zero = zero.map(|zero| granularity.spread(zero, input)).transpose()?;
    let saturates = op.flag("saturate")?.unwrap_or(true) || !dtype.is_float();
    Ok(vec![if saturates { to_codes(steps, zero, dtype)? } else { shifted(steps, zero)?.cast(dtype)? }])
}

pub(super) fn dequantize_linear<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (codes, scale, granularity) = (op.input(0)?, op.input(1)?, Granularity::read(op)?);
    let dtype = dtype_attribute(op, "output_dtype")?.unwrap_or(scale.dtype());
    ensure!(dtype.is_float(), InvalidArgument, "the result must be of a float type, not {dtype}");
    let zero = op.optional(2).map(|zero| granularity.spread(zero, codes)).transpose()?;
    Ok(vec![dequantize(codes, granularity.spread(scale, codes)?, zero)?.cast(dtype)?])
}

/// The uint8 codes, their scale and their zero.
pub(super) fn dynamic_quantize(input: Array<'_>) -> Result<[Array<'_>; 3]> {
    input.trace().push_many(Op::DynamicQuantize { input: input.dense()? })
}

/// Gives float32. The scale and the zero repeat by NumPy's rules.
pub(super) fn dequantize<'t>(codes: Array<'t>, scale: Array<'t>, zero: Option<Array<'t>>) -> Result<Array<'t>> {
    let mut steps = codes.cast(DType::F32)?;
    if let Some(zero) = zero {
        steps = steps.sub(zero.cast(DType::F32)?)?;
    }
    steps.mul(scale.cast(DType::F32)?)
}

/// The nearest codes of `dtype` that lie so many `steps` from the zero.
pub(super) fn to_codes<'t>(steps: Array<'t>, zero: Option<Array<'t>>, dtype: DType) -> Result<Array<'t>> {
    let (lowest, highest) = match dtype {
        DType::U8 => (0.0, 255.0),
        DType::I8 => (-128.0, 127.0),
        DType::U16 => (0.0, 65535.0),
        DType::I16 => (-32768.0, 32767.0),
        DType::F8E4M3 => (-448.0, 448.0),
        DType::F8E5M2 => (-57344.0, 57344.0),
        _ => bail!(Unsupported, "quantizing to {dtype} is not supported"),
    };
    shifted(if dtype.is_float() { steps } else { steps.round()? }, zero)?.max(lowest)?.min(highest)?.cast(dtype)
}

fn shifted<'t>(steps: Array<'t>, zero: Option<Array<'t>>) -> Result<Array<'t>> {
    zero.map_or(Ok(steps), |zero| steps.add(zero.cast(steps.dtype())?))
}

pub(super) fn check_zero(zero: Array, dtype: DType) -> Result<()> {
    ensure!(zero.dtype() == dtype, InvalidArgument, "a zero point is {}, but its codes are {dtype}", zero.dtype());
    Ok(())
}

/// An attribute that names a dtype, unless it is 0.
pub(super) fn dtype_attribute(op: &Attributes, name: &str) -> Result<Option<DType>> {
    if op.int(name)? == Some(0) { Ok(None) } else { op.dtype(name) }
}

/// Which elements share a scale and a zero: all, those at one index of `axis`, or a block of neighbours along it.
#[derive(Clone, Copy)]
pub(super) struct Granularity {
    pub axis: i64,
    /// 0 where there are no blocks.
    pub block: usize,
}

impl Granularity {
    fn read(op: &Operation) -> Result<Self> {
        Ok(Self { axis: op.int("axis")?.unwrap_or(1), block: op.count("block_size")?.unwrap_or(0) })
    }

    /// A scale or a zero in a shape that repeats to that of `data`.
    pub fn spread<'t>(self, parameter: Array<'t>, data: Array<'t>) -> Result<Array<'t>> {
        if parameter.len() == 1 && (self.block == 0 || parameter.rank() < data.rank()) {
            return parameter.reshape(&[]);
        }
        let axis = data.axis(self.axis)?;
        let (size, mut shape) = (data.shape()[axis], data.shape().to_vec());
        match self.block {
            0 => shape = vec![size],
            block => shape[axis] = size.div_ceil(block),
        }
        ensure!(
            parameter.shape() == shape,
            InvalidArgument,
            "a scale or zero point has shape {:?}, but data of shape {:?} needs {shape:?}",
            parameter.shape(),
            data.shape()
        );
        if self.block == 0 {
            shape.resize(data.rank() - axis, 1);
            return parameter.reshape(&shape);
        }
        parameter.repeat_each(axis, self.block.min(size))?.narrow(axis, 0..size)
    }
}
