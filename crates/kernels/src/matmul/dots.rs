//! The inner step of every integer product: one group of 32 columns, by a few tokens.
//!
//! A span's dot product is an exact integer whichever [`Method`] made it, and spans are added to a float in column
//! order. So a result depends on neither the method nor the tile.

use super::{
    groups::{Factors, PackedGroup},
    input::Record,
    scheme::{Format, QUADS, Scale, VECTOR, Values},
};
use crate::simd::{ByteProduct, Lanes, Simd, unrolled};

/// How codes are multiplied.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// Unsigned codes, in a chain that starts at minus their zero's share.
    Chain,
    /// Signed codes. Where products saturate, their signs first move to the input.
    Signed,
    /// `Signed` with less work for each token. As `-x` is `!x + 1`, the input is only flipped where a code is negative,
    /// and the sums start at the magnitudes of those codes.
    Flipped,
    /// Two quads by two tokens at a time.
    Matrices,
}

impl Method {
    const fn of<S: Simd, F: Format>(unpacked: bool) -> Self {
        match (S::BYTE_PRODUCT, F::SCHEME.values) {
            (ByteProduct::Signed, _) if unpacked => Self::Matrices,
            _ if !F::SCHEME.is_signed() => Self::Chain,
            (ByteProduct::Mixed, _) | (ByteProduct::Saturating, Values::Bounded) => Self::Chain,
            _ if unpacked => Self::Flipped,
            _ => Self::Signed,
        }
    }
}

/// The codes of a group, packed or not.
pub(super) trait Codes {
    const UNPACKED: bool;

    /// Vector `index` of those that [`unpack`] writes; packed codes have only the first [`QUADS`].
    fn vector<S: Simd>(&self, s: S, index: usize) -> S::Words;
}

impl<F: Format> Codes for PackedGroup<'_, F> {
    const UNPACKED: bool = false;

    #[inline(always)]
    fn vector<S: Simd>(&self, s: S, quad: usize) -> S::Words {
        self.codes(s, quad, Method::of::<S, F>(false) == Method::Chain)
    }
}

impl Codes for [[u8; VECTOR]] {
    const UNPACKED: bool = true;

    #[inline(always)]
    fn vector<S: Simd>(&self, s: S, index: usize) -> S::Words {
        s.load_words(&self[index])
    }
}

/// The vectors of an unpacked group: its quads, and for [`Method::Flipped`] their signs and the sums' start.
pub(super) const fn unpacked_vectors<S: Simd, F: Format>() -> usize {
    if matches!(Method::of::<S, F>(true), Method::Flipped) { 2 * QUADS + 1 } else { QUADS }
}

/// Decodes a group, for reuse by many tokens.
#[inline(always)]
pub(super) fn unpack<S: Simd, F: Format>(s: S, group: &PackedGroup<F>, out: &mut [[u8; VECTOR]]) {
    let (method, mut start) = (const { Method::of::<S, F>(true) }, s.splat_word(0));
    unrolled!(pair in [0, 1, 2, 3] {
        let mut codes = [group.vector(s, 2 * pair), group.vector(s, 2 * pair + 1)];
        if method == Method::Matrices {
            codes = s.interleave_codes(codes);
        }
        for (quad, mut codes) in [(2 * pair, codes[0]), (2 * pair + 1, codes[1])] {
            if method == Method::Flipped {
                let ones = s.splat_word(0x0101_0101);
                let signs = s.move_signs(s.and(codes, s.splat_word(0x8080_8080)), ones)[1];
                codes = s.move_signs(codes, ones)[0];
                start = s.dot_bytes(start, codes, s.and(signs, ones));
                out[QUADS + quad] = s.store_words(signs);
            }
            out[quad] = s.store_words(codes);
        }
    });
    if method == Method::Flipped {
        out[2 * QUADS] = s.store_words(start);
    }
}

/// One panel's codes of a group, with the factors of each span.
pub(super) type Group<'a, C> = (&'a C, &'a [Factors]);

/// Adds one group's share to each token's sums, for each of some panels. Each token has a [`Record`].
///
/// With one panel the sums stay in memory, since the dot products fill the registers.
#[inline(always)]
pub(super) fn add_group<S: Simd, F: Format, C: Codes + ?Sized, const TOKENS: usize, const PANELS: usize>(
    s: S,
    sums: &mut [[&mut Lanes; TOKENS]; PANELS],
    groups: [Group<C>; PANELS],
    records: &[&[u32]; TOKENS],
) {
    add_span::<S, F, C, TOKENS, PANELS>(s, sums, groups, records, 0);
    if const { F::SCHEME.spans == 2 } {
        add_span::<S, F, C, TOKENS, PANELS>(s, sums, groups, records, 1);
    }
}

#[inline(always)]
fn add_span<S: Simd, F: Format, C: Codes + ?Sized, const TOKENS: usize, const PANELS: usize>(
    s: S,
    sums: &mut [[&mut Lanes; TOKENS]; PANELS],
    groups: [Group<C>; PANELS],
    records: &[&[u32]; TOKENS],
    span: usize,
) {
    let dots = match const { matches!(Method::of::<S, F>(C::UNPACKED), Method::Matrices) } {
        true => [dots_by_matrices::<S, F, C, TOKENS>(s, groups[0].0, records, span); PANELS],
        false => dots_by_quads::<S, F, C, TOKENS, PANELS>(s, groups, records, span),
    };
    s.keep_order();
    let (record, mut factors) = (const { Record::of(&F::SCHEME) }, [[s.splat(0.0); 2]; PANELS]);
    for panel in 0..PANELS {
        factors[panel] = [s.load(&groups[panel].1[span].scale), s.load(&groups[panel].1[span].min)];
    }
    for token in 0..TOKENS {
        let input_scale = s.splat(f32::from_bits(records[token][Record::SCALE]));
        for panel in 0..PANELS {
            let [weight_scale, min] = factors[panel];
            let scale =
                if matches!(F::SCHEME.scale, Scale::PerRow) { input_scale } else { s.mul(weight_scale, input_scale) };
            let mut sum = s.mul_add(s.convert(dots[panel][token]), scale, s.load(sums[panel][token]));
            if F::SCHEME.has_min {
                let total = s.splat(f32::from_bits(records[token][record.sums() + span]));
                sum = s.mul_add(min, total, sum);
            }
            *sums[panel][token] = s.store(sum);
        }
    }
}

#[inline(always)]
fn dots_by_quads<S: Simd, F: Format, C: Codes + ?Sized, const TOKENS: usize, const PANELS: usize>(
    s: S,
    groups: [Group<C>; PANELS],
    records: &[&[u32]; TOKENS],
    span: usize,
) -> [[S::Words; TOKENS]; PANELS] {
    let (method, quads) = (const { Method::of::<S, F>(C::UNPACKED) }, QUADS / F::SCHEME.spans);
    let mut dots = [[s.splat_word(0); TOKENS]; PANELS];
    if method == Method::Flipped {
        for panel in 0..PANELS {
            dots[panel] = [groups[panel].0.vector(s, 2 * QUADS); TOKENS];
        }
    }
    unrolled!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
        if step < quads {
            let (quad, mut vectors) = (span * quads + step, [[s.splat_word(0); 2]; PANELS]);
            for panel in 0..PANELS {
                let codes = groups[panel].0.vector(s, quad);
                vectors[panel] = [codes, if method == Method::Flipped { groups[panel].0.vector(s, QUADS + quad) } else { codes }];
            }
            for token in 0..TOKENS {
                let input = s.splat_word(records[token][quad]);
                for panel in 0..PANELS {
                    let ([codes, signs], dot) = (vectors[panel], &mut dots[panel][token]);
                    *dot = if const { matches!(Method::of::<S, F>(C::UNPACKED), Method::Flipped) } {
                        s.dot_bytes(*dot, codes, s.xor(input, signs))
                    } else if const { matches!(Method::of::<S, F>(C::UNPACKED), Method::Signed) } {
                        let [codes, input] = s.move_signs(codes, input);
                        s.dot_bytes(*dot, codes, input)
                    } else if step > 0 {
                        s.chain_link(*dot, codes, input)
                    } else if const { F::SCHEME.zero() == 0 } {
                        s.first_link(codes, input)
                    } else {
                        s.chain_link(s.splat_word(records[token][Record::STARTS + span]), codes, input)
                    };
                }
            }
            if PANELS > 1 {
                s.keep_order();
            }
        }
    });
    if method == Method::Chain {
        for panel in 0..PANELS {
            for token in 0..TOKENS {
                dots[panel][token] = s.chain_end(dots[panel][token]);
            }
        }
    }
    dots
}

/// For an even number of tokens, and one panel.
#[inline(always)]
fn dots_by_matrices<S: Simd, F: Format, C: Codes + ?Sized, const TOKENS: usize>(
    s: S,
    group: &C,
    records: &[&[u32]; TOKENS],
    span: usize,
) -> [S::Words; TOKENS] {
    let (mut dots, quads) = ([s.splat_word(0); TOKENS], QUADS / F::SCHEME.spans);
    if !F::SCHEME.is_signed() && F::SCHEME.zero() != 0 {
        for token in 0..TOKENS {
            dots[token] = s.splat_word(records[token][Record::STARTS + span]);
        }
    }
    let (pairs, records) = (dots.as_chunks_mut::<2>().0, records.as_chunks::<2>().0);
    for pair in 0..TOKENS / 2 {
        pairs[pair] = s.interleave_sums(pairs[pair]);
    }
    for step in 0..quads / 2 {
        let quad = span * quads + 2 * step;
        let codes = [group.vector(s, quad), group.vector(s, quad + 1)];
        for pair in 0..TOKENS / 2 {
            let [first, second] = records[pair];
            let input = [[first[quad], first[quad + 1]], [second[quad], second[quad + 1]]];
            pairs[pair] = s.dot_matrices(pairs[pair], codes, input);
        }
    }
    for pair in 0..TOKENS / 2 {
        pairs[pair] = s.interleave_sums(pairs[pair]);
    }
    dots
}
