//! Reads a panel of blocks as vectors: each block's factors, and its codes a quad at a time.

use std::{marker::PhantomData, ops::Range};

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

use super::{
    pack::byte_mask,
    scheme::{Format, GROUP, QUADS, Scale, VECTOR, Values},
};
use crate::simd::{LANES, Lanes, Simd, unrolled};

/// The most spans of a block.
pub(super) const MAX_SPANS: usize = 16;

/// What makes one span's codes into weights: `weight = scale * (code - zero) + min`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Factors {
    pub scale: Lanes,
    /// Only for schemes that have a min.
    pub min: Lanes,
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
    pub fn block(&self, index: usize) -> Block<'a, F> {
        let scheme = &F::SCHEME;
        let bytes = &self.bytes[scheme.preamble_bytes() + index * scheme.block_bytes()..][..scheme.block_bytes()];
        Block { bytes, format: PhantomData }
    }

    /// The scale of whole rows, which their blocks' [`Factors`] leave out.
    #[inline(always)]
    pub fn row_scale<S: Simd>(&self, s: S) -> Option<S::Floats> {
        if matches!(F::SCHEME.scale, Scale::PerRow) { Some(halves(s, self.bytes)) } else { None }
    }

    /// Decodes `columns`, which are whole blocks, to a vector of floats each.
    #[inline(always)]
    pub fn widen<S: Simd>(&self, s: S, columns: Range<usize>, out: &mut [Lanes]) {
        let (scheme, mut factors) = (&F::SCHEME, [Factors::zeroed(); MAX_SPANS]);
        let zero = s.splat(scheme.zero().into());
        for (index, out) in (columns.start / GROUP..columns.end / GROUP).zip(out.as_chunks_mut::<GROUP>().0) {
            let (block, within) = (self.block(index / scheme.groups()), index % scheme.groups());
            if within == 0 {
                block.read_factors(s, &mut factors);
            }
            for (quad, out) in out.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let factors = &factors[(within * QUADS + quad) * scheme.spans / QUADS];
                let (scale, min) = (self.row_scale(s).unwrap_or(s.load(&factors.scale)), s.load(&factors.min));
                let codes = block.group(within).codes(s, quad, true);
                for byte in 0..4 {
                    let code = s.convert(s.and(s.shift_right(codes, 8 * byte), s.splat_word(0xff)));
                    out[byte] = s.store(s.mul_add(s.sub(code, zero), scale, min));
                }
            }
        }
    }
}

/// One block of each of 16 rows.
pub(super) struct Block<'a, F> {
    bytes: &'a [u8],
    format: PhantomData<F>,
}

impl<'a, F: Format> Block<'a, F> {
    #[inline(always)]
    pub fn address(&self) -> *const u8 {
        self.bytes.as_ptr()
    }

    #[inline(always)]
    pub fn group(&self, index: usize) -> PackedGroup<'a, F> {
        let scheme = &F::SCHEME;
        let planes = &self.bytes[scheme.header_bytes() + index * scheme.group_bytes()..][..scheme.group_bytes()];
        PackedGroup { planes, format: PhantomData }
    }

    /// Writes the factors of each span.
    #[inline(always)]
    pub fn read_factors<S: Simd>(&self, s: S, out: &mut [Factors]) {
        let (scheme, out) = (&F::SCHEME, &mut out[..F::SCHEME.block_spans()]);
        let scale = match scheme.scale {
            Scale::Half => halves(s, self.bytes),
            Scale::Exponent => s.as_floats(s.shift_left(s.widen_u8(&pod_read_unaligned(&self.bytes[..LANES])), 23)),
            Scale::PerRow => return,
        };
        let min = if scheme.has_min { halves(s, &self.bytes[scheme.min_offset()..]) } else { s.splat(0.0) };
        if const { F::SCHEME.sub_scales.is_none() } {
            return Self::write_factors(s, scale, min, &mut out[0]);
        }
        // Types with sub-scales subtract their min.
        let min = s.sub(s.splat(0.0), min);
        for first in (0..out.len()).step_by(8) {
            unrolled!(within in [0, 1, 2, 3, 4, 5, 6, 7] {
                let span = first + within;
                let min = if scheme.has_min { s.mul(min, self.sub_scale(s, out.len() + span)) } else { min };
                Self::write_factors(s, s.mul(scale, self.sub_scale(s, span)), min, &mut out[span]);
            });
        }
    }

    #[inline(always)]
    fn write_factors<S: Simd>(s: S, scale: S::Floats, min: S::Floats, out: &mut Factors) {
        out.scale = s.store(scale);
        match F::SCHEME.values {
            Values::Recentred(zero) => out.min = s.store(s.mul_add(scale, s.splat(zero.into()), min)),
            _ if F::SCHEME.has_min => out.min = s.store(min),
            _ => {}
        }
    }

    /// Field `index` of the sub-scale planes, less its zero.
    #[inline(always)]
    fn sub_scale<S: Simd>(&self, s: S, index: usize) -> S::Floats {
        let Some(sub_scales) = F::SCHEME.sub_scales else { return s.splat(1.0) };
        let (planes, [low, high, _]) = (sub_scales.planes, F::SCHEME.sub_scale_offsets());
        let mut field = fields(s, &self.bytes[low..], Cell::Lane, planes.low, index, 0);
        if planes.high > 0 {
            field = s.or(field, fields(s, &self.bytes[high..], Cell::Lane, planes.high, index, planes.low));
        }
        if sub_scales.zero == 0 { s.convert(field) } else { s.sub(s.convert(field), s.splat(sub_scales.zero.into())) }
    }
}

/// The codes of 32 columns, as they lie in their block.
pub(super) struct PackedGroup<'a, F> {
    planes: &'a [u8],
    format: PhantomData<F>,
}

impl<F: Format> PackedGroup<'_, F> {
    /// One byte for each code of a quad. Those of a signed scheme stay signed, unless they are to be `unsigned`.
    #[inline(always)]
    pub fn codes<S: Simd>(&self, s: S, quad: usize, unsigned: bool) -> S::Words {
        let planes = F::SCHEME.codes;
        let mut codes = fields(s, self.planes, Cell::Byte, planes.low, quad, 0);
        if planes.high > 0 {
            let high = &self.planes[planes.low * VECTOR..];
            codes = s.or(codes, fields(s, high, Cell::Byte, planes.high, quad, planes.low));
        }
        match F::SCHEME.values {
            Values::Table(values) if !unsigned => s.lookup(bytemuck::cast_ref(values), codes),
            Values::Table(_) | Values::SmallTable(..) => s.lookup(&const { unsigned_table::<F>() }, codes),
            Values::Signed | Values::Bounded if unsigned => s.xor(codes, s.splat_word(0x8080_8080)),
            _ => codes,
        }
    }
}

/// The unsigned code of each table index.
const fn unsigned_table<F: Format>() -> [u8; 16] {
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

/// What successive fields of a plane fill from the low end, and its bits.
#[derive(Clone, Copy)]
enum Cell {
    Byte = 8,
    Lane = 32,
}

/// The `index`th field of `bits` bits of every cell of a plane, moved to bit `to`.
#[inline(always)]
fn fields<S: Simd>(s: S, plane: &[u8], cell: Cell, bits: usize, index: usize, to: usize) -> S::Words {
    let (vector, from) = (index * bits / cell as usize, index * bits % cell as usize);
    let vector = s.load_words(&plane.as_chunks().0[vector]);
    let moved = if from >= to { s.shift_right(vector, from - to) } else { s.shift_left(vector, to - from) };
    let mask = match cell {
        Cell::Byte => byte_mask(bits),
        Cell::Lane => (1 << bits) - 1,
    };
    s.and(moved, s.splat_word(mask << to))
}
