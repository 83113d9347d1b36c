//! Where each field of each block type lies.

use crate::{DType, Error, Result, error};

/// One block taken apart: weight i is `scale * sub_scale * value(codes[i]) + offset`.
///
/// | Type | Value of a code | Sub-scale | Offset |
/// |---|---|---|---|
/// | Q4_0, Q5_0 | `code - 8`, `code - 16` | | |
/// | Q4_1, Q5_1 | `code` | | `min` |
/// | Q8_0 | `code as i8` | | |
/// | Q2K | `code` | `field`, per 16 | `-min * sub_min` |
/// | Q3K | `code - 4` | `field - 32`, per 16 | |
/// | Q4K, Q5K | `code` | `field`, per 32 | `-min * sub_min` |
/// | Q6K | `code - 32` | `field as i8`, per 16 | |
/// | IQ4NL | [`IQ4_VALUES`](super::IQ4_VALUES)`[code]` | | |
/// | IQ4XS | [`IQ4_VALUES`](super::IQ4_VALUES)`[code]` | `field - 32`, per 32 | |
/// | MXFP4 | [`MXFP4_VALUES`](super::MXFP4_VALUES)`[code]` | | |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockParts {
    /// The unsigned codes in element order.
    pub codes: [u8; 256],
    /// The bits of an f16; for MXFP4, the exponent byte that [`mxfp4_scale`](super::mxfp4_scale) takes.
    pub scale: u16,
    /// The bits of an f16.
    pub min: u16,
    /// The raw sub-scale fields in order.
    pub sub_scales: [u8; 16],
    /// The raw sub-minimum fields in order.
    pub sub_mins: [u8; 16],
}

impl Default for BlockParts {
    fn default() -> Self {
        Self { codes: [0; 256], scale: 0, min: 0, sub_scales: [0; 16], sub_mins: [0; 16] }
    }
}

/// Takes one block apart. Only the fields that `dtype` has are written, and of each array only the prefix it fills.
#[inline(always)]
pub fn split(dtype: DType, block: &[u8], parts: &mut BlockParts) -> Result<()> {
    if block.len() != dtype.block_bytes() {
        return Err(wrong_length(dtype, block.len()));
    }
    match dtype {
        DType::Q4_0 | DType::IQ4NL => {
            parts.scale = u16_at(block, 0);
            unpack::<4, 16>(&block[2..18], &mut parts.codes[..32], 0);
        }
        DType::Q4_1 => {
            (parts.scale, parts.min) = (u16_at(block, 0), u16_at(block, 2));
            unpack::<4, 16>(&block[4..20], &mut parts.codes[..32], 0);
        }
        DType::Q5_0 => {
            parts.scale = u16_at(block, 0);
            unpack::<4, 16>(&block[6..22], &mut parts.codes[..32], 0);
            add_fifth_bits(&block[2..6], &mut parts.codes[..32]);
        }
        DType::Q5_1 => {
            (parts.scale, parts.min) = (u16_at(block, 0), u16_at(block, 2));
            unpack::<4, 16>(&block[8..24], &mut parts.codes[..32], 0);
            add_fifth_bits(&block[4..8], &mut parts.codes[..32]);
        }
        DType::Q8_0 => {
            parts.scale = u16_at(block, 0);
            parts.codes[..32].copy_from_slice(&block[2..34]);
        }
        DType::Q2K => {
            for (index, &byte) in block[..16].iter().enumerate() {
                (parts.sub_scales[index], parts.sub_mins[index]) = (byte & 15, byte >> 4);
            }
            unpack::<2, 32>(&block[16..80], &mut parts.codes, 0);
            (parts.scale, parts.min) = (u16_at(block, 80), u16_at(block, 82));
        }
        DType::Q3K => {
            unpack::<2, 32>(&block[32..96], &mut parts.codes, 0);
            unpack::<1, 32>(&block[..32], &mut parts.codes, 2);
            unpack::<4, 8>(&block[96..104], &mut parts.sub_scales, 0);
            unpack::<2, 4>(&block[104..108], &mut parts.sub_scales, 4);
            parts.scale = u16_at(block, 108);
        }
        DType::Q4K => {
            split_scales_and_mins(&block[..16], parts);
            unpack::<4, 32>(&block[16..144], &mut parts.codes, 0);
        }
        DType::Q5K => {
            split_scales_and_mins(&block[..16], parts);
            unpack::<4, 32>(&block[48..176], &mut parts.codes, 0);
            unpack::<1, 32>(&block[16..48], &mut parts.codes, 4);
        }
        DType::Q6K => {
            unpack::<4, 64>(&block[..128], &mut parts.codes, 0);
            unpack::<2, 32>(&block[128..192], &mut parts.codes, 4);
            parts.sub_scales.copy_from_slice(&block[192..208]);
            parts.scale = u16_at(block, 208);
        }
        DType::IQ4XS => {
            parts.scale = u16_at(block, 0);
            unpack::<4, 1>(&block[4..8], &mut parts.sub_scales[..8], 0);
            unpack::<2, 1>(&block[2..4], &mut parts.sub_scales[..8], 4);
            unpack::<4, 16>(&block[8..136], &mut parts.codes, 0);
        }
        DType::MXFP4 => {
            parts.scale = block[0].into();
            unpack::<4, 16>(&block[1..17], &mut parts.codes[..32], 0);
        }
        _ => return Err(no_layout(dtype)),
    }
    Ok(())
}

/// Reads `BITS`-wide fields from runs of `RUN` bytes: the lowest field of every byte in a run comes first, then the
/// next field of every byte, and so on. With a `shift`, the fields become the high bits of those already in `fields`.
#[inline(always)]
pub(super) fn unpack<const BITS: usize, const RUN: usize>(packed: &[u8], fields: &mut [u8], shift: usize) {
    for (run, planes) in packed.as_chunks::<RUN>().0.iter().zip(fields.chunks_exact_mut(RUN * 8 / BITS)) {
        for (level, plane) in planes.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            for (field, byte) in plane.iter_mut().zip(run) {
                let bits = (byte >> (level * BITS)) & ((1 << BITS) - 1);
                *field = if shift == 0 { bits } else { *field | bits << shift };
            }
        }
    }
}

/// Does what `unpack::<1, 1>(packed, codes, 4)` does, eight codes at a time.
#[inline(always)]
fn add_fifth_bits(packed: &[u8], codes: &mut [u8]) {
    const EVERY_BYTE: u64 = u64::from_le_bytes([1; 8]);
    const BIT_PER_BYTE: u64 = u64::from_le_bytes([1, 2, 4, 8, 16, 32, 64, 128]);
    for (&byte, eight) in packed.iter().zip(codes.as_chunks_mut::<8>().0) {
        let isolated = (u64::from(byte) * EVERY_BYTE) & BIT_PER_BYTE;
        // Adding 127 carries into a byte's top bit exactly when the byte is not zero.
        let fifth_bits = ((isolated + 127 * EVERY_BYTE) >> 3) & (16 * EVERY_BYTE);
        *eight = (u64::from_le_bytes(*eight) | fifth_bits).to_le_bytes();
    }
}

/// The 16 bytes that start Q4K and Q5K: two f16, then eight 6-bit sub-scales and sub-minimums. The first four of each
/// have a byte of their own, whose spare two bits are the high bits of the last four.
#[inline(always)]
fn split_scales_and_mins(head: &[u8], parts: &mut BlockParts) {
    (parts.scale, parts.min) = (u16_at(head, 0), u16_at(head, 2));
    for index in 0..4 {
        let (scale, min, low_bits) = (head[4 + index], head[8 + index], head[12 + index]);
        parts.sub_scales[index] = scale & 63;
        parts.sub_mins[index] = min & 63;
        parts.sub_scales[4 + index] = (low_bits & 15) | (scale >> 6) << 4;
        parts.sub_mins[4 + index] = (low_bits >> 4) | (min >> 6) << 4;
    }
}

#[inline(always)]
pub(super) fn u16_at(bytes: &[u8], offset: usize) -> u16 {
    u16::from_le_bytes([bytes[offset], bytes[offset + 1]])
}

#[cold]
fn wrong_length(dtype: DType, found: usize) -> Error {
    error!(InvalidArgument, "a {dtype} block is {} bytes, not {found}", dtype.block_bytes())
}

#[cold]
fn no_layout(dtype: DType) -> Error {
    super::check_decodable(dtype).err().unwrap_or_else(|| error!(InvalidArgument, "no kernel reads {dtype} blocks"))
}
