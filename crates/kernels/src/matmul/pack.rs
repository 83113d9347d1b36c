//! Writes stored rows into a panel. `groups` reads them back.

use hotshoe_tensor::{
    DType, Result,
    blocks::{self, BlockParts},
};

use super::scheme::{Format, GROUP, QUADS, Scale, VECTOR};
use crate::simd::LANES;

/// Transposes rows of `SIZE`-byte floats, so that each column is one vector.
pub(super) fn floats<const SIZE: usize>(rows: &[u8], columns: usize, panel: &mut [u8]) {
    let vectors = panel.as_chunks_mut::<SIZE>().0.as_chunks_mut::<LANES>().0;
    let rows: Vec<_> = rows.as_chunks::<SIZE>().0.chunks_exact(columns).collect();
    for (column, vector) in vectors[..columns].iter_mut().enumerate() {
        for (lane, row) in vector.iter_mut().zip(&rows) {
            *lane = row[column];
        }
    }
}

/// Interleaves rows of `dtype` blocks into a panel that holds zeros.
pub(super) fn blocks<F: Format>(dtype: DType, rows: &[u8], columns: usize, panel: &mut [u8]) -> Result<()> {
    let scheme = &F::SCHEME;
    let (preamble, panel) = panel.split_at_mut(scheme.preamble_bytes());
    let mut parts = BlockParts::default();
    for (lane, row) in rows.chunks_exact(dtype.byte_len(&[columns])?).enumerate() {
        for (stored, block) in row.chunks_exact(dtype.block_bytes()).zip(panel.chunks_exact_mut(scheme.block_bytes())) {
            blocks::split(dtype, stored, &mut parts)?;
            let (header, groups) = block.split_at_mut(scheme.header_bytes());
            match scheme.scale {
                Scale::Half => header.as_chunks_mut().0[lane] = parts.scale.to_le_bytes(),
                Scale::PerRow => preamble.as_chunks_mut().0[lane] = parts.scale.to_le_bytes(),
                // The table's values are doubled, so the scale is halved. Scales below 2^-126 become zero.
                Scale::Exponent => header[lane] = (parts.scale as u8).saturating_sub(1),
            }
            if scheme.has_min {
                header[scheme.min_offset()..].as_chunks_mut().0[lane] = parts.min.to_le_bytes();
            }
            put_sub_scales::<F>(&parts, lane, header);
            for (codes, group) in parts.codes.as_chunks().0.iter().zip(groups.chunks_exact_mut(scheme.group_bytes())) {
                let (low, high) = group.split_at_mut(scheme.codes.low * VECTOR);
                put_code_plane(codes, 0, scheme.codes.low, lane, low);
                put_code_plane(codes, scheme.codes.low, scheme.codes.high, lane, high);
            }
        }
    }
    Ok(())
}

/// Writes bits `skip..skip + bits` of each code. Successive quads fill a vector's bytes from the low end.
#[inline(always)]
fn put_code_plane(codes: &[u8; GROUP], skip: usize, bits: usize, lane: usize, plane: &mut [u8]) {
    let quads: [u32; QUADS] = bytemuck::cast(*codes);
    for vector in 0..bits {
        let mut word = 0;
        for slot in 0..8 / bits {
            word |= (quads[vector * (8 / bits) + slot] >> skip & byte_mask(bits)) << (slot * bits);
        }
        plane.as_chunks_mut().0[vector * LANES + lane] = word.to_le_bytes();
    }
}

/// Writes the sub-scales and then the sub-mins. Successive fields fill a lane from the low end.
#[inline(always)]
fn put_sub_scales<F: Format>(parts: &BlockParts, lane: usize, header: &mut [u8]) {
    let Some(sub_scales) = F::SCHEME.sub_scales else { return };
    let (spans, planes) = (F::SCHEME.block_spans(), sub_scales.planes);
    // Signed bytes become offsets from 128.
    let scales = parts.sub_scales[..spans].iter().map(|field| field ^ (sub_scales.zero & 0x80));
    let mins = parts.sub_mins[..if F::SCHEME.has_min { spans } else { 0 }].iter().copied();
    let [low, high, _] = F::SCHEME.sub_scale_offsets();
    for (index, field) in scales.chain(mins).enumerate() {
        for (plane, skip, bits) in [(low, 0, planes.low), (high, planes.low, planes.high)] {
            if bits > 0 {
                let bit = index * bits;
                let part = u32::from(field) >> skip & byte_mask(bits);
                header[plane + bit / 32 * VECTOR + 4 * lane + bit % 32 / 8] |= (part << (bit % 8)) as u8;
            }
        }
    }
}

/// The low `bits` of every byte.
#[inline(always)]
pub(super) const fn byte_mask(bits: usize) -> u32 {
    ((1 << bits) - 1) * 0x0101_0101
}
