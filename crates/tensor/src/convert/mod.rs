//! Conversion between any two dtypes, rounding as NumPy and ml_dtypes do.
//!
//! Booleans, integers, `f32` and `f64` convert directly. The narrow floats and the block types go through `f32`, in
//! such a way that a narrow float is still the nearest to the original value.
//!
//! The loops have no branches and are all inlined, so a caller that enables vector instructions gets vector code.

mod narrow_floats;
mod primitives;

use half::{f16, slice::HalfFloatSliceExt};

use self::narrow_floats::*;
use crate::{DType, Result, blocks};

/// Elements that pass through `f32` at a time: whole blocks of every type, and a small part of the L1 cache.
const STAGE: usize = 1024;

/// Converts slices of `f16`, for which processors have instructions that no compiler finds by itself.
///
/// The slices are little-endian bytes of equally many elements, and need not be aligned.
pub trait HalfConverter: Copy {
    /// From `f16` to `f32`.
    fn widen(self, halves: &[u8], floats: &mut [u8]);
    /// From `f32` to the nearest `f16`, ties to even.
    fn narrow(self, floats: &[u8], halves: &mut [u8]);
}

/// Fails if `from` cannot be decoded or `to` cannot be encoded.
pub fn check(from: DType, to: DType) -> Result<()> {
    if from != to && from.is_quantized() {
        blocks::check_decodable(from)?;
    }
    if from != to && to.is_quantized() {
        blocks::check_encodable(to)?;
    }
    Ok(())
}

/// Converts the elements in `input` and fills `out` with them. Neither need be aligned.
pub fn convert(from: DType, input: &[u8], to: DType, out: &mut [u8]) -> Result<()> {
    convert_with(HalfCrate, from, input, to, out)
}

/// [`convert`], for inlining into a function that has its own way with `f16`.
#[inline(always)]
pub fn convert_with(half: impl HalfConverter, from: DType, input: &[u8], to: DType, out: &mut [u8]) -> Result<()> {
    check(from, to)?;
    let count = input.len() / from.block_bytes() * from.block_len();
    from.check_byte_len(&[count], input.len())?;
    to.check_byte_len(&[count], out.len())?;
    if from == to {
        out.copy_from_slice(input);
        return Ok(());
    }

    let step = |dtype: DType| STAGE / dtype.block_len() * dtype.block_bytes();
    let (mut widened, mut unrounded) = ([0f32; STAGE], [0f32; STAGE]);
    for (mut input, out) in input.chunks(step(from)).zip(out.chunks_mut(step(to))) {
        let (mut from, count) = (from, input.len() / from.block_bytes() * from.block_len());
        if !primitives::includes(from) {
            let floats = if to == DType::F32 { &mut *out } else { bytemuck::cast_slice_mut(&mut widened[..count]) };
            widen(half, from, input, floats)?;
            if to == DType::F32 {
                continue;
            }
            (from, input) = (DType::F32, bytemuck::cast_slice(&widened[..count]));
        }
        let is_direct = primitives::includes(to);
        if is_direct || from != DType::F32 {
            let floats = bytemuck::cast_slice_mut(&mut unrounded[..count]);
            match from {
                // `f32` cannot hold all values of these types, and rounding twice to nearest would misjudge near-ties.
                DType::U32 | DType::I32 | DType::U64 | DType::I64 | DType::F64 if !is_direct && to.is_float() => {
                    primitives::round_to_odd_f32(from, input, floats);
                }
                _ => {
                    let (to, out) = if is_direct { (to, &mut *out) } else { (DType::F32, floats) };
                    primitives::convert(from, input, to, out);
                }
            }
            input = bytemuck::cast_slice(&unrounded[..count]);
        }
        if !is_direct {
            narrow(half, input, to, out)?;
        }
    }
    Ok(())
}

/// From a narrow float or a block type to `f32`.
#[inline(always)]
fn widen(half: impl HalfConverter, from: DType, input: &[u8], floats: &mut [u8]) -> Result<()> {
    match from {
        DType::F16 => half.widen(input, floats),
        DType::BF16 => map(input, floats, |x| (u32::from(u16::from_le_bytes(x)) << 16).to_le_bytes()),
        DType::F8E4M3 => map(input, floats, |[x]| E4M3.widen(x).to_le_bytes()),
        DType::F8E5M2 => map(input, floats, |[x]| E5M2.widen(x).to_le_bytes()),
        _ => match bytemuck::try_cast_slice_mut(floats) {
            Ok(values) => blocks::decode_blocks(from, input, values)?,
            Err(_) => {
                let values = &mut [0f32; STAGE][..floats.len() / size_of::<f32>()];
                blocks::decode_blocks(from, input, values)?;
                floats.copy_from_slice(bytemuck::cast_slice(values));
            }
        },
    }
    Ok(())
}

/// From `f32` to a narrow float or a block type.
#[inline(always)]
fn narrow(half: impl HalfConverter, floats: &[u8], to: DType, out: &mut [u8]) -> Result<()> {
    match to {
        DType::F16 => half.narrow(floats, out),
        DType::BF16 => map(floats, out, |x| round_to_bf16(f32::from_le_bytes(x)).to_le_bytes()),
        DType::F8E4M3 => map(floats, out, |x| [E4M3.narrow(f32::from_le_bytes(x))]),
        DType::F8E5M2 => map(floats, out, |x| [E5M2.narrow(f32::from_le_bytes(x))]),
        _ => {
            let values = &mut [0f32; STAGE][..floats.len() / size_of::<f32>()];
            bytemuck::cast_slice_mut(values).copy_from_slice(floats);
            blocks::encode(to, values, out)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn map<const IN: usize, const OUT: usize>(input: &[u8], out: &mut [u8], each: impl Fn([u8; IN]) -> [u8; OUT]) {
    for (result, element) in out.as_chunks_mut().0.iter_mut().zip(input.as_chunks().0) {
        *result = each(*element);
    }
}

/// The `half` crate, which detects the processor's instructions but needs aligned slices.
#[derive(Clone, Copy)]
struct HalfCrate;

impl HalfConverter for HalfCrate {
    fn widen(self, halves: &[u8], floats: &mut [u8]) {
        let count = halves.len() / size_of::<f16>();
        let (from, to) = (&mut [f16::ZERO; STAGE][..count], &mut [0f32; STAGE][..count]);
        bytemuck::cast_slice_mut(from).copy_from_slice(halves);
        from.convert_to_f32_slice(to);
        floats.copy_from_slice(bytemuck::cast_slice(to));
    }

    fn narrow(self, floats: &[u8], halves: &mut [u8]) {
        let count = halves.len() / size_of::<f16>();
        let (from, to) = (&mut [0f32; STAGE][..count], &mut [f16::ZERO; STAGE][..count]);
        bytemuck::cast_slice_mut(from).copy_from_slice(floats);
        to.convert_from_f32_slice(from);
        halves.copy_from_slice(bytemuck::cast_slice(to));
    }
}
