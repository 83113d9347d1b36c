//! Products of block weights and int8 activations.
//!
//! A span's dot product is an exact integer, and spans are added to a float in column order. So a result does not
//! depend on which of the two paths below made it.

use std::ops::Range;

use super::{
    Matrix, Sums,
    groups::{Group, Panel, UnpackedGroup},
    input::{INTEGER_TILE, Record},
    scheme::{Format, GROUP, QUADS},
};
use crate::{
    Scratch,
    simd::{Simd, unrolled, vectorized},
};

/// From this many tokens on, unpacking the codes once costs less than decoding them in every tile.
const UNPACK_FROM: usize = 3 * INTEGER_TILE;
/// The groups that are unpacked at a time, which leave half of a 32 KiB L1 cache for the activations.
const UNPACKED_GROUPS: usize = 24;
/// How far ahead of a decoding tile its weights are asked for, in bytes.
const PREFETCH_DISTANCE: usize = 2048;

pub(super) fn multiply<S: Simd, F: Format>(
    s: S,
    matrix: Matrix,
    input: &[u32],
    sums: &mut Sums,
    scratch: &mut Scratch,
) {
    let token_words = matrix.columns / GROUP * Record::of(&F::SCHEME).words();
    let tokens = input.len() / token_words;
    let unpacked_tokens = if tokens >= UNPACK_FROM { tokens - tokens % INTEGER_TILE } else { 0 };
    let (many, rest) = input.split_at(unpacked_tokens * token_words);
    if !many.is_empty() {
        multiply_unpacked::<S, F>(s, matrix, many, sums, scratch.take(UNPACKED_GROUPS));
    }
    for (index, bytes) in matrix.panels().enumerate() {
        for (tile, input) in rest.chunks(INTEGER_TILE * token_words).enumerate() {
            let (panel, place) = (Panel::<F>::new(bytes), (unpacked_tokens + tile * INTEGER_TILE, index));
            match input.len() / token_words {
                1 => vectorized!(s, packed_tile::<S, F, 1>(s, panel, input, sums, place)),
                2 => vectorized!(s, packed_tile::<S, F, 2>(s, panel, input, sums, place)),
                3 => vectorized!(s, packed_tile::<S, F, 3>(s, panel, input, sums, place)),
                _ => vectorized!(s, packed_tile::<S, F, 4>(s, panel, input, sums, place)),
            }
        }
    }
}

/// Decoding: a few tokens against a whole panel, straight from memory.
#[inline(always)]
fn packed_tile<S: Simd, F: Format, const TOKENS: usize>(
    s: S,
    panel: Panel<F>,
    input: &[u32],
    sums: &mut Sums,
    (token, index): (usize, usize),
) {
    let mut tile = [s.splat(0.0); TOKENS];
    for (group, records) in input.chunks_exact(TOKENS * Record::of(&F::SCHEME).words()).enumerate() {
        let group = panel.group(group);
        for line in 0..(F::SCHEME.block_bytes() / F::SCHEME.groups()).div_ceil(64) {
            s.prefetch(group.address().wrapping_add(PREFETCH_DISTANCE + 64 * line));
        }
        accumulate::<S, F, TOKENS>(s, &mut tile, &group, records);
    }
    for row in 0..TOKENS {
        *sums.at(token + row, index) = s.store(tile[row]);
    }
}

/// Prefill: each piece of a panel is unpacked into the L1 cache, and every tile of tokens runs over it.
fn multiply_unpacked<S: Simd, F: Format>(
    s: S,
    matrix: Matrix,
    input: &[u32],
    sums: &mut Sums,
    unpacked: &mut [UnpackedGroup],
) {
    let (groups, group_words) = (matrix.columns / GROUP, INTEGER_TILE * Record::of(&F::SCHEME).words());
    let tiles = input.chunks_exact(groups * group_words);
    let group_bytes = F::SCHEME.block_bytes() / F::SCHEME.groups();
    for piece in super::even_pieces(groups, UNPACKED_GROUPS) {
        let unpacked = &mut unpacked[..piece.len()];
        let words: Range<usize> = piece.start * group_words..piece.end * group_words;
        for (index, bytes) in matrix.panels().enumerate() {
            vectorized!(s, Panel::<F>::new(bytes).unpack(s, piece.clone(), unpacked));
            let mut upcoming = matrix.upcoming(index, piece.start * group_bytes..piece.end * group_bytes, tiles.len());
            vectorized!(s, {
                for (tile, input) in tiles.clone().enumerate() {
                    upcoming.prefetch_share(s);
                    unpacked_tile::<S, F>(s, unpacked, &input[words.clone()], sums, (tile * INTEGER_TILE, index));
                }
            });
        }
    }
}

#[inline(always)]
fn unpacked_tile<S: Simd, F: Format>(
    s: S,
    groups: &[UnpackedGroup],
    input: &[u32],
    sums: &mut Sums,
    (token, index): (usize, usize),
) {
    let mut tile = [s.splat(0.0); INTEGER_TILE];
    for row in 0..INTEGER_TILE {
        tile[row] = s.load(sums.at(token + row, index));
    }
    for (group, records) in groups.iter().zip(input.chunks_exact(INTEGER_TILE * Record::of(&F::SCHEME).words())) {
        accumulate::<S, F, INTEGER_TILE>(s, &mut tile, group, records);
    }
    for row in 0..INTEGER_TILE {
        *sums.at(token + row, index) = s.store(tile[row]);
    }
}

/// Adds one group's share to each token's sums. `records` holds a [`Record`] for each token.
#[inline(always)]
fn accumulate<S: Simd, F: Format, const TOKENS: usize>(
    s: S,
    sums: &mut [S::Floats; TOKENS],
    group: &impl Group,
    records: &[u32],
) {
    let (scheme, record) = (&F::SCHEME, const { Record::of(&F::SCHEME) });
    let (words, span_quads) = (record.words(), QUADS / scheme.spans);
    let mut dots = [s.splat_word(0); TOKENS];
    unrolled!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
        let span = quad / span_quads;
        if quad.is_multiple_of(span_quads) {
            for token in 0..TOKENS {
                dots[token] = s.splat_word(if scheme.zero() != 0 { records[token * words + Record::STARTS + span] } else { 0 });
            }
        }
        let codes = group.codes(s, quad);
        for token in 0..TOKENS {
            let input = s.splat_word(records[token * words + quad]);
            dots[token] = if scheme.is_signed() { s.dot_signed(dots[token], codes, input) } else { s.chain_link(dots[token], codes, input) };
        }
        if (quad + 1).is_multiple_of(span_quads) {
            finish_span::<S, F, TOKENS>(s, sums, dots, group, records, span);
        }
    });
}

#[inline(always)]
fn finish_span<S: Simd, F: Format, const TOKENS: usize>(
    s: S,
    sums: &mut [S::Floats; TOKENS],
    dots: [S::Words; TOKENS],
    group: &impl Group,
    records: &[u32],
    span: usize,
) {
    let record = const { Record::of(&F::SCHEME) };
    let scale = group.scale(s, span);
    let min = if F::SCHEME.has_min { Some(group.min(s, span)) } else { None };
    for token in 0..TOKENS {
        let words = &records[token * record.words()..];
        let dot = s.convert(if F::SCHEME.is_signed() { dots[token] } else { s.chain_end(dots[token]) });
        sums[token] = s.mul_add(dot, s.mul(scale, s.splat(f32::from_bits(words[Record::SCALE]))), sums[token]);
        if let Some(min) = min {
            sums[token] = s.mul_add(min, s.splat(f32::from_bits(words[record.sums() + span])), sums[token]);
        }
    }
}
