//! The inverse of [`split`](super::split), for the types that are encoded or transcoded into.

use super::BlockParts;
use crate::DType;

/// Lays `parts` out as one block.
#[inline(always)]
pub(super) fn join(dtype: DType, parts: &BlockParts, block: &mut [u8]) {
    match dtype {
        DType::Q4_0 => {
            block[..2].copy_from_slice(&parts.scale.to_le_bytes());
            pack::<4, 16>(&parts.codes[..32], 0, &mut block[2..18]);
        }
        DType::Q4_1 => {
            block[..2].copy_from_slice(&parts.scale.to_le_bytes());
            block[2..4].copy_from_slice(&parts.min.to_le_bytes());
            pack::<4, 16>(&parts.codes[..32], 0, &mut block[4..20]);
        }
        DType::Q5_0 => {
            block[..2].copy_from_slice(&parts.scale.to_le_bytes());
            pack::<1, 1>(&parts.codes[..32], 4, &mut block[2..6]);
            pack::<4, 16>(&parts.codes[..32], 0, &mut block[6..22]);
        }
        DType::Q8_0 => {
            block[..2].copy_from_slice(&parts.scale.to_le_bytes());
            block[2..34].copy_from_slice(&parts.codes[..32]);
        }
        DType::Q2K => {
            for (index, byte) in block[..16].iter_mut().enumerate() {
                *byte = parts.sub_scales[index] | parts.sub_mins[index] << 4;
            }
            pack::<2, 32>(&parts.codes, 0, &mut block[16..80]);
            block[80..82].copy_from_slice(&parts.scale.to_le_bytes());
            block[82..84].copy_from_slice(&parts.min.to_le_bytes());
        }
        DType::Q4K => {
            join_scales_and_mins(parts, &mut block[..16]);
            pack::<4, 32>(&parts.codes, 0, &mut block[16..144]);
        }
        DType::Q5K => {
            join_scales_and_mins(parts, &mut block[..16]);
            pack::<1, 32>(&parts.codes, 4, &mut block[16..48]);
            pack::<4, 32>(&parts.codes, 0, &mut block[48..176]);
        }
        DType::Q6K => {
            pack::<4, 64>(&parts.codes, 0, &mut block[..128]);
            pack::<2, 32>(&parts.codes, 4, &mut block[128..192]);
            block[192..208].copy_from_slice(&parts.sub_scales);
            block[208..210].copy_from_slice(&parts.scale.to_le_bytes());
        }
        _ => unreachable!("{dtype} has no encoder"),
    }
}

/// Writes bits `shift..shift + BITS` of each field, in the order that `split`'s `unpack` reads them.
#[inline(always)]
fn pack<const BITS: usize, const RUN: usize>(fields: &[u8], shift: usize, packed: &mut [u8]) {
    for (run, planes) in packed.as_chunks_mut::<RUN>().0.iter_mut().zip(fields.chunks_exact(RUN * 8 / BITS)) {
        *run = [0; RUN];
        for (level, plane) in planes.as_chunks::<RUN>().0.iter().enumerate() {
            for (byte, field) in run.iter_mut().zip(plane) {
                *byte |= ((field >> shift) & ((1 << BITS) - 1)) << (level * BITS);
            }
        }
    }
}

fn join_scales_and_mins(parts: &BlockParts, head: &mut [u8]) {
    head[..2].copy_from_slice(&parts.scale.to_le_bytes());
    head[2..4].copy_from_slice(&parts.min.to_le_bytes());
    for index in 0..4 {
        let (late_scale, late_min) = (parts.sub_scales[4 + index], parts.sub_mins[4 + index]);
        head[4 + index] = parts.sub_scales[index] | (late_scale >> 4) << 6;
        head[8 + index] = parts.sub_mins[index] | (late_min >> 4) << 6;
        head[12 + index] = (late_scale & 15) | (late_min & 15) << 4;
    }
}
