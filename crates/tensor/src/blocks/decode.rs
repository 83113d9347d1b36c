//! Widening to `f32`.

use half::f16;

use super::{
    BlockParts,
    levels::{Levels, expand_nvfp4},
    running_type, split,
};
use crate::{DType, Result, convert::convert, dtype::names_of, ensure};

/// What the codes of IQ4NL and IQ4XS stand for.
pub const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// What the codes of MXFP4 stand for, doubled to make them integers.
pub const MXFP4_VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The factor for [`MXFP4_VALUES`] in a block with this exponent byte: 2<sup>exponent - 128</sup>.
#[inline]
pub fn mxfp4_scale(exponent: u8) -> f32 {
    let exponent = u32::from(exponent);
    // The two smallest are subnormal.
    f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 })
}

/// Whether [`decode`] takes this type.
pub fn can_decode(dtype: DType) -> bool {
    use DType::*;
    dtype.is_float()
        || running_type(dtype) != dtype
        || matches!(dtype, Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | Q2K | Q3K | Q4K | Q5K | Q6K | IQ4NL | IQ4XS | MXFP4)
}

pub(crate) fn check_decodable(dtype: DType) -> Result<()> {
    ensure!(
        can_decode(dtype),
        Unsupported,
        "cannot decode {dtype}; the types that decode are {}",
        names_of(can_decode)
    );
    Ok(())
}

/// Decodes `bytes`, which need not be aligned and must hold exactly `out.len()` elements.
pub fn decode(dtype: DType, bytes: &[u8], out: &mut [f32]) -> Result<()> {
    check_decodable(dtype)?;
    dtype.check_byte_len(&[out.len()], bytes.len())?;
    if dtype.is_quantized() {
        decode_blocks(dtype, bytes, out)
    } else {
        convert(dtype, bytes, DType::F32, bytemuck::cast_slice_mut(out))
    }
}

#[inline(always)]
pub(crate) fn decode_blocks(dtype: DType, bytes: &[u8], out: &mut [f32]) -> Result<()> {
    if running_type(dtype) != dtype {
        decode_unsplit(dtype, bytes, out);
        return Ok(());
    }
    let mut parts = BlockParts::default();
    for (block, out) in bytes.chunks_exact(dtype.block_bytes()).zip(out.chunks_exact_mut(dtype.block_len())) {
        split(dtype, block, &mut parts)?;
        expand(dtype, &parts, out);
    }
    Ok(())
}

/// For the types that [`split`] does not take.
#[inline(never)]
fn decode_unsplit(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    for (block, out) in bytes.chunks_exact(dtype.block_bytes()).zip(out.chunks_exact_mut(dtype.block_len())) {
        if Levels::takes(dtype) { Levels::of(dtype, block).expand(out) } else { expand_nvfp4(block, out) }
    }
}

/// The table on [`BlockParts`], for a type that [`split`] took.
#[inline(always)]
fn expand(dtype: DType, parts: &BlockParts, out: &mut [f32]) {
    let scale = match dtype {
        DType::MXFP4 => mxfp4_scale(parts.scale as u8),
        _ => f16::from_bits(parts.scale).to_f32(),
    };
    let min = || f16::from_bits(parts.min).to_f32();
    let centred = |field: u8, zero: i8| f32::from((field as i8).wrapping_sub(zero));
    let sub_scale = |group: usize, zero: i8| scale * centred(parts.sub_scales[group], zero);
    let lookup = |table: &[i8; 16], code: u8| f32::from(table[usize::from(code & 15)]);
    let codes = &parts.codes;
    match dtype {
        DType::Q4_0 => fill::<32>(codes, out, |_, code| scale * centred(code, 8)),
        DType::Q5_0 => fill::<32>(codes, out, |_, code| scale * centred(code, 16)),
        DType::Q8_0 => fill::<32>(codes, out, |_, code| scale * centred(code, 0)),
        DType::Q4_1 | DType::Q5_1 => {
            let min = min();
            fill::<32>(codes, out, |_, code| scale * f32::from(code) + min);
        }
        DType::Q2K | DType::Q4K | DType::Q5K => {
            let min = min();
            let weight = |group, code| sub_scale(group, 0) * f32::from(code) - min * f32::from(parts.sub_mins[group]);
            if dtype == DType::Q2K { fill::<16>(codes, out, weight) } else { fill::<32>(codes, out, weight) }
        }
        DType::Q3K => fill::<16>(codes, out, |group, code| sub_scale(group, 32) * centred(code, 4)),
        DType::Q6K => fill::<16>(codes, out, |group, code| sub_scale(group, 0) * centred(code, 32)),
        DType::IQ4NL => fill::<32>(codes, out, |_, code| scale * lookup(&IQ4_VALUES, code)),
        DType::IQ4XS => fill::<32>(codes, out, |group, code| sub_scale(group, 32) * lookup(&IQ4_VALUES, code)),
        DType::MXFP4 => fill::<32>(codes, out, |_, code| scale * lookup(&MXFP4_VALUES, code)),
        _ => unreachable!("split refuses {dtype}"),
    }
}

/// Sets each of `out` to `weight(its group of GROUP, its code)`.
#[inline(always)]
fn fill<const GROUP: usize>(codes: &[u8; 256], out: &mut [f32], weight: impl Fn(usize, u8) -> f32) {
    for (group, (codes, out)) in codes.as_chunks::<GROUP>().0.iter().zip(out.as_chunks_mut::<GROUP>().0).enumerate() {
        for (value, &code) in out.iter_mut().zip(codes) {
            *value = weight(group, code);
        }
    }
}
