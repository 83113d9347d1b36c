//! Rounding `f32` to narrower floats and to blocks.

use half::{bf16, f16};

use super::{BlockParts, fit, join::join};
use crate::{DType, Error, Result, convert::convert, dtype::names_of, ensure, error};

/// Whether [`encode`] takes this type.
pub fn can_encode(dtype: DType) -> bool {
    use DType::*;
    matches!(dtype, F32 | F16 | BF16 | Q8_0 | Q6K | Q5K | Q5_0 | Q4K | Q4_0)
}

pub(crate) fn check_encodable(dtype: DType) -> Result<()> {
    ensure!(
        can_encode(dtype),
        Unsupported,
        "cannot encode {dtype}; the types that encode are {}",
        names_of(can_encode)
    );
    Ok(())
}

/// Encodes weights into `out`, which need not be aligned and must be exactly their encoded size.
///
/// Fails on a weight that is not finite or that `dtype` cannot reach.
pub fn encode(dtype: DType, values: &[f32], out: &mut [u8]) -> Result<()> {
    check_encodable(dtype)?;
    dtype.check_byte_len(&[values.len()], out.len())?;
    let largest = largest_magnitude(values)?;
    match dtype {
        DType::F16 if f16::from_f32(largest).is_infinite() => return Err(too_large(dtype, largest)),
        DType::BF16 if bf16::from_f32(largest).is_infinite() => return Err(too_large(dtype, largest)),
        DType::F32 | DType::F16 | DType::BF16 => convert(DType::F32, bytemuck::cast_slice(values), dtype, out)?,
        DType::Q8_0 => quantize(dtype, values, out, fit::q8_0)?,
        DType::Q5_0 => quantize(dtype, values, out, fit::symmetric_block::<16>)?,
        DType::Q4_0 => quantize(dtype, values, out, fit::symmetric_block::<8>)?,
        DType::Q6K => quantize(dtype, values, out, fit::q6_k)?,
        DType::Q5K => quantize(dtype, values, out, fit::affine_block::<31>)?,
        DType::Q4K => quantize(dtype, values, out, fit::affine_block::<15>)?,
        _ => unreachable!("can_encode refuses {dtype}"),
    }
    Ok(())
}

/// The largest Euclidean norm of the 16 codes in the even pairs, or in the odd pairs, of a block of an int8 row.
///
/// It lets a kernel sum their products in 16 bits. Rows of bell-shaped weights seldom reach it.
pub const INT8_ROW_NORM: u16 = 240;

/// Encodes one matrix row as Q8_0 blocks that all have the same scale: int8 weights with a scale per row.
///
/// The scale reaches the largest weight, and keeps the codes within [`INT8_ROW_NORM`].
pub fn encode_int8_row(values: &[f32], out: &mut [u8]) -> Result<()> {
    DType::Q8_0.check_byte_len(&[values.len()], out.len())?;
    // Rounding 16 codes adds at most 2 to their norm.
    let reach = largest_magnitude(values)?.max(largest_half_norm(values) * (127.0 / f32::from(INT8_ROW_NORM - 2)));
    quantize(DType::Q8_0, values, out, |block, parts| fit::int8(block, reach, parts))
}

/// Among the even pairs and the odd pairs of each block.
fn largest_half_norm(values: &[f32]) -> f32 {
    let largest_square = |block: &[f32; 32]| {
        let mut squares = [0.0; 4];
        for quad in block.as_chunks::<4>().0 {
            squares.iter_mut().zip(quad).for_each(|(square, value)| *square += value * value);
        }
        f32::max(squares[0] + squares[1], squares[2] + squares[3])
    };
    values.as_chunks().0.iter().map(largest_square).fold(0.0, f32::max).sqrt()
}

/// Fails unless every value is finite.
fn largest_magnitude(values: &[f32]) -> Result<f32> {
    let largest = fit::largest_magnitude(values);
    ensure!(
        largest.is_finite(),
        InvalidArgument,
        "a weight is {largest} in magnitude; only finite weights can be encoded"
    );
    Ok(largest)
}

#[inline(always)]
fn quantize<const N: usize>(
    dtype: DType,
    values: &[f32],
    out: &mut [u8],
    fit_block: impl Fn(&[f32; N], &mut BlockParts),
) -> Result<()> {
    let mut parts = BlockParts::default();
    for (block, out) in values.as_chunks().0.iter().zip(out.chunks_exact_mut(dtype.block_bytes())) {
        fit_block(block, &mut parts);
        if !(f16::from_bits(parts.scale).is_finite() && f16::from_bits(parts.min).is_finite()) {
            return Err(too_large(dtype, fit::largest_magnitude(values)));
        }
        join(dtype, &parts, out);
    }
    Ok(())
}

fn too_large(dtype: DType, magnitude: f32) -> Error {
    error!(InvalidArgument, "a weight of magnitude {magnitude:e} is too large for {dtype}; keep the weights as float32")
}
