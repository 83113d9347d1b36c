//! Products of block weights and int8 activations: decoding straight from memory, and prefill from the L1 cache.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::{
    Matrix, Sums,
    dots::{add_group, unpack, unpacked_vectors},
    even_pieces,
    fetch::{STREAMS, Step, prefetch_stream},
    groups::{Factors, MAX_SPANS, Panel},
    input::{INTEGER_TILE, Record},
    scheme::{Format, GROUP, VECTOR},
};
use crate::{
    Isa, Scratch,
    isa::with_byte_simd,
    simd::{Lanes, Simd, vectorized},
};

/// From this many tokens on, unpacking the codes once costs less than decoding them in every tile.
const UNPACK_FROM: usize = 3 * INTEGER_TILE;
/// The vectors of codes that are unpacked at a time, which leave half of a 32 KiB L1 cache for the rest.
const UNPACKED_VECTORS: usize = 256;

pub(super) fn multiply<F: Format>(isa: Isa, matrix: Matrix, input: &[u32], sums: &mut Sums, scratch: &mut Scratch) {
    with_byte_simd!(isa, |s| multiply_with::<_, F>(s, matrix, input, sums, scratch))
}

fn multiply_with<S: Simd, F: Format>(s: S, matrix: Matrix, input: &[u32], sums: &mut Sums, scratch: &mut Scratch) {
    let token_words = matrix.columns / GROUP * Record::of(&F::SCHEME).words();
    let tokens = input.len() / token_words;
    let height = if S::ROOMY { 2 * INTEGER_TILE } else { INTEGER_TILE };
    let unpacked_tokens = if tokens >= UNPACK_FROM { tokens - tokens % height } else { 0 };
    let (many, rest) = input.split_at(unpacked_tokens * token_words);
    match S::ROOMY {
        _ if many.is_empty() => {}
        true => prefill::<S, F, { 2 * INTEGER_TILE }>(s, matrix, many, sums, scratch),
        false => prefill::<S, F, INTEGER_TILE>(s, matrix, many, sums, scratch),
    }
    let factors = &mut scratch.take(1)[0];
    for panels in matrix.stream_steps() {
        for (tile, input) in rest.chunks(INTEGER_TILE * token_words).enumerate() {
            let sums = sums.skip(unpacked_tokens + tile * INTEGER_TILE);
            match input.len() / token_words {
                1 => vectorized!(s, decode::<S, F, 1>(s, &panels, input, sums, factors)),
                2 => vectorized!(s, decode::<S, F, 2>(s, &panels, input, sums, factors)),
                3 => vectorized!(s, decode::<S, F, 3>(s, &panels, input, sums, factors)),
                _ => vectorized!(s, decode::<S, F, 4>(s, &panels, input, sums, factors)),
            }
        }
    }
    vectorized!(s, {
        for (index, bytes) in matrix.panels().enumerate() {
            let Some(scale) = Panel::<F>::new(bytes).row_scale(s) else { break };
            for token in 0..tokens {
                *sums.at(token, index) = s.store(s.mul(s.load(sums.at(token, index)), scale));
            }
        }
    });
}

/// One tile of tokens against one panel of each stream, a group of each in turn.
#[inline(always)]
fn decode<S: Simd, F: Format, const TOKENS: usize>(
    s: S,
    panels: &Step,
    input: &[u32],
    mut sums: Sums,
    factors: &mut [[Factors; MAX_SPANS]; STREAMS],
) {
    let (scheme, words) = (&F::SCHEME, const { Record::of(&F::SCHEME).words() });
    let (panels, group_bytes) = (panels.iter(), scheme.block_bytes() / scheme.groups());
    for (group, tile) in input.chunks_exact(TOKENS * words).enumerate() {
        let (records, within) = (records::<TOKENS>([tile, tile], words), group % scheme.groups());
        for (&(index, bytes), factors) in panels.clone().zip(&mut *factors) {
            let block = Panel::<F>::new(bytes).block(group / scheme.groups());
            prefetch_stream(s, block.address().wrapping_add(within * group_bytes), group_bytes);
            if within == 0 {
                block.read_factors(s, factors);
            }
            let group = (&block.group(within), &factors[within * scheme.spans..]);
            add_group::<S, F, TOKENS>(s, &mut sums.tile(index), group, &records);
        }
    }
}

/// Each piece of a panel is unpacked into the L1 cache, and all tokens run over it, `TOKENS` at a time.
fn prefill<S: Simd, F: Format, const TOKENS: usize>(
    s: S,
    matrix: Matrix,
    input: &[u32],
    sums: &mut Sums,
    scratch: &mut Scratch,
) {
    let (scheme, vectors) = (&F::SCHEME, unpacked_vectors::<S, F>());
    let group_words = INTEGER_TILE * Record::of(scheme).words();
    let tile_words = matrix.columns / GROUP * group_words;
    let tiles = input.chunks_exact(TOKENS / INTEGER_TILE * tile_words);
    for blocks in even_pieces(scheme.blocks(matrix.columns), UNPACKED_VECTORS.div_ceil(vectors * scheme.groups())) {
        let groups = blocks.start * scheme.groups()..blocks.end * scheme.groups();
        let (codes, factors) =
            scratch.take(groups.len() * (vectors + 2 * scheme.spans)).split_at_mut(groups.len() * vectors);
        let factors: &mut [Factors] = cast_slice_mut(factors);
        let words = groups.start * group_words..groups.end * group_words;
        let bytes = blocks.start * scheme.block_bytes()..blocks.end * scheme.block_bytes();
        for (index, panel) in matrix.panels().enumerate() {
            vectorized!(s, unpack_blocks::<S, F>(s, Panel::new(panel), blocks.clone(), codes, factors));
            let mut upcoming = matrix.upcoming(index, bytes.clone(), tiles.len());
            vectorized!(s, {
                for (number, input) in tiles.clone().enumerate() {
                    upcoming.prefetch_share(s);
                    let input = [&input[words.clone()], &input[input.len() - tile_words..][words.clone()]];
                    unpacked_tile::<S, F, TOKENS>(s, sums.skip(number * TOKENS).tile(index), (codes, factors), input);
                }
            });
        }
    }
}

#[inline(always)]
fn unpack_blocks<S: Simd, F: Format>(
    s: S,
    panel: Panel<F>,
    blocks: Range<usize>,
    codes: &mut [[u8; VECTOR]],
    factors: &mut [Factors],
) {
    let (scheme, vectors) = (&F::SCHEME, unpacked_vectors::<S, F>());
    let room = codes.chunks_exact_mut(scheme.groups() * vectors).zip(factors.chunks_exact_mut(scheme.block_spans()));
    for (index, (codes, factors)) in blocks.zip(room) {
        let block = panel.block(index);
        block.read_factors(s, factors);
        for (group, codes) in codes.chunks_exact_mut(vectors).enumerate() {
            unpack(s, &block.group(group), codes);
        }
    }
}

/// Adds a piece's share to `sums`. Its tokens are those of the first of `input`, and then of the second.
#[inline(always)]
fn unpacked_tile<S: Simd, F: Format, const TOKENS: usize>(
    s: S,
    mut sums: [&mut Lanes; TOKENS],
    (codes, factors): (&[[u8; VECTOR]], &[Factors]),
    input: [&[u32]; 2],
) {
    let words = const { Record::of(&F::SCHEME).words() };
    let groups = codes.chunks_exact(unpacked_vectors::<S, F>()).zip(factors.chunks_exact(F::SCHEME.spans));
    let tiles = input[0].chunks_exact(INTEGER_TILE * words).zip(input[1].chunks_exact(INTEGER_TILE * words));
    for (group, (first, second)) in groups.zip(tiles) {
        add_group::<S, F, TOKENS>(s, &mut sums, group, &records([first, second], words));
    }
}

/// Each token's record, out of one group of one or two prepared tiles.
#[inline(always)]
fn records<const TOKENS: usize>(tiles: [&[u32]; 2], words: usize) -> [&[u32]; TOKENS] {
    let mut records = [tiles[0]; TOKENS];
    for token in 0..TOKENS {
        records[token] = &tiles[token / INTEGER_TILE][token % INTEGER_TILE * words..][..words];
    }
    records
}
