//! Reads groups of 32 columns out of a panel of blocks, as vectors.

use std::{marker::PhantomData, ops::Range};

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

use super::{
    pack::byte_mask,
    scheme::{Format, GROUP, QUADS, Scale, VECTOR, Values},
};
use crate::simd::{LANES, Lanes, Simd, unrolled};

/// 32 columns of 16 rows, where `weight = scale * (code - zero) + min`.
pub(super) trait Group {
    /// One byte for each code of a quad.
    fn codes<S: Simd>(&self, s: S, quad: usize) -> S::Words;
    fn scale<S: Simd>(&self, s: S, span: usize) -> S::Floats;
    /// Only for schemes that have a min.
    fn min<S: Simd>(&self, s: S, span: usize) -> S::Floats;
}

/// A panel of blocks.
pub(super) struct Panel<'a, F> {
    bytes: &'a [u8],
    format: PhantomData<F>,
}

impl<'a, F: Format> Panel<'a, F> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, format: PhantomData }
    }

    #[inline(always)]
    pub fn group(&self, index: usize) -> PackedGroup<'a, F> {
        let scheme = &F::SCHEME;
        let (block, within) = (index / scheme.groups(), index % scheme.groups());
        let block = &self.bytes[scheme.preamble_bytes() + block * scheme.block_bytes()..][..scheme.block_bytes()];
        let (header, groups) = block.split_at(scheme.header_bytes());
        PackedGroup {
            scales: if matches!(scheme.scale, Scale::PerRow) { &self.bytes[..scheme.preamble_bytes()] } else { header },
            header,
            planes: &groups[within * scheme.group_bytes()..][..scheme.group_bytes()],
            within,
            format: PhantomData,
        }
    }

    /// Decodes `groups` to one byte a code and float scales, for reuse by many tokens.
    #[inline(always)]
    pub fn unpack<S: Simd>(&self, s: S, groups: Range<usize>, out: &mut [UnpackedGroup]) {
        for (index, out) in groups.zip(out) {
            let group = self.group(index);
            unrolled!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                out.codes[quad] = s.store_words(group.codes(s, quad));
            });
            for span in 0..F::SCHEME.spans {
                out.scales[span] = s.store(group.scale(s, span));
                if F::SCHEME.has_min {
                    out.mins[span] = s.store(group.min(s, span));
                }
            }
        }
    }

    /// Decodes `columns`, which are whole groups, to a vector of floats each.
    #[inline(always)]
    pub fn widen<S: Simd>(&self, s: S, columns: Range<usize>, out: &mut [Lanes]) {
        let scheme = &F::SCHEME;
        // Flipping the top bit turns a signed byte into an offset from 128.
        let (flip, zero) = if scheme.is_signed() { (0x80, 128.0) } else { (0, f32::from(scheme.zero())) };
        for (index, out) in (columns.start / GROUP..columns.end / GROUP).zip(out.as_chunks_mut::<GROUP>().0) {
            let group = self.group(index);
            for (quad, out) in out.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let span = quad * scheme.spans / QUADS;
                let (scale, min) =
                    (group.scale(s, span), if scheme.has_min { group.min(s, span) } else { s.splat(0.0) });
                let codes = s.xor(group.codes(s, quad), s.splat_word(flip * 0x0101_0101));
                for byte in 0..4 {
                    let code = s.convert(s.and(s.shift_right(codes, 8 * byte), s.splat_word(0xff)));
                    out[byte] = s.store(s.mul_add(s.sub(code, s.splat(zero)), scale, min));
                }
            }
        }
    }
}

/// A group as it lies in its panel.
pub(super) struct PackedGroup<'a, F> {
    scales: &'a [u8],
    header: &'a [u8],
    planes: &'a [u8],
    /// Which group of its block this is.
    within: usize,
    format: PhantomData<F>,
}

impl<F: Format> PackedGroup<'_, F> {
    #[inline(always)]
    pub fn address(&self) -> *const u8 {
        self.planes.as_ptr()
    }

    /// Field `index` of the sub-scale planes.
    #[inline(always)]
    fn sub_scale<S: Simd>(&self, s: S, index: usize) -> S::Floats {
        let Some(sub_scales) = F::SCHEME.sub_scales else { return s.splat(1.0) };
        let (planes, [low, high, _]) = (sub_scales.planes, F::SCHEME.sub_scale_offsets());
        let mut field = lane_field(s, &self.header[low..], planes.low, index);
        if planes.high > 0 {
            field = s.or(field, s.shift_left(lane_field(s, &self.header[high..], planes.high, index), planes.low));
        }
        s.convert(field)
    }
}

impl<F: Format> Group for PackedGroup<'_, F> {
    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, quad: usize) -> S::Words {
        let planes = F::SCHEME.codes;
        let mut codes = byte_fields(s, self.planes, planes.low, quad, 0);
        if planes.high > 0 {
            codes = s.or(codes, byte_fields(s, &self.planes[planes.low * VECTOR..], planes.high, quad, planes.low));
        }
        match F::SCHEME.values {
            Values::Table(_) | Values::SmallTable(..) => s.lookup(&const { code_table::<F>() }, codes),
            _ => codes,
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, span: usize) -> S::Floats {
        let scale = match F::SCHEME.scale {
            Scale::Half | Scale::PerRow => halves(s, self.scales),
            Scale::Exponent => s.as_floats(s.shift_left(s.widen_u8(&pod_read_unaligned(&self.scales[..LANES])), 23)),
        };
        let Some(sub_scales) = F::SCHEME.sub_scales else { return scale };
        let factor = self.sub_scale(s, self.within * F::SCHEME.spans + span);
        s.mul(scale, s.sub(factor, s.splat(sub_scales.zero.into())))
    }

    #[inline(always)]
    fn min<S: Simd>(&self, s: S, span: usize) -> S::Floats {
        let scheme = &F::SCHEME;
        let mut min = halves(s, &self.header[scheme.min_offset()..]);
        if scheme.sub_scales.is_some() {
            // Types with sub-scales subtract their min.
            let factor = self.sub_scale(s, (scheme.groups() + self.within) * scheme.spans + span);
            min = s.mul(s.mul(min, s.splat(-1.0)), factor);
        }
        match scheme.values {
            Values::Recentred(zero) => s.mul_add(self.scale(s, span), s.splat(zero.into()), min),
            _ => min,
        }
    }
}

/// A group with nothing left to decode.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct UnpackedGroup {
    codes: [[u8; VECTOR]; QUADS],
    scales: [Lanes; 2],
    mins: [Lanes; 2],
}

impl Group for UnpackedGroup {
    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, quad: usize) -> S::Words {
        s.load_words(&self.codes[quad])
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, span: usize) -> S::Floats {
        s.load(&self.scales[span])
    }

    #[inline(always)]
    fn min<S: Simd>(&self, s: S, span: usize) -> S::Floats {
        s.load(&self.mins[span])
    }
}

/// The decoded code of each table index.
const fn code_table<F: Format>() -> [u8; 16] {
    let (mut codes, mut index) = ([0; 16], 0);
    if let Values::Table(values) | Values::SmallTable(values, _) = F::SCHEME.values {
        while index < codes.len() {
            codes[index] = (values[index] as u8).wrapping_add(F::SCHEME.zero());
            index += 1;
        }
    }
    codes
}

#[inline(always)]
fn halves<S: Simd>(s: S, bytes: &[u8]) -> S::Floats {
    s.load_f16(&pod_read_unaligned(&bytes[..2 * LANES]))
}

/// The `index`th field of `bits` bits of every byte of a plane, moved to bit `to`.
#[inline(always)]
fn byte_fields<S: Simd>(s: S, plane: &[u8], bits: usize, index: usize, to: usize) -> S::Words {
    let (vector, from) = (s.load_words(&plane.as_chunks().0[index * bits / 8]), index * bits % 8);
    let moved = if from >= to { s.shift_right(vector, from - to) } else { s.shift_left(vector, to - from) };
    s.and(moved, s.splat_word(byte_mask(bits) << to))
}

/// The `index`th field of `bits` bits of every lane of a plane.
#[inline(always)]
fn lane_field<S: Simd>(s: S, plane: &[u8], bits: usize, index: usize) -> S::Words {
    let vector = s.load_words(&plane.as_chunks().0[index * bits / 32]);
    s.and(s.shift_right(vector, index * bits % 32), s.splat_word((1 << bits) - 1))
}
