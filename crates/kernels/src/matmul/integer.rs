//! Products of block weights and int8 activations: decoding straight from memory, and prefill from the L1 cache.

use std::{array, ops::Range};

use bytemuck::cast_slice_mut;

use super::{
    Matrix, Sums,
    dots::{Group, add_group, unpack, unpacked_vectors},
    even_pieces,
    fetch::{STREAMS, Step},
    groups::{Factors, MAX_SPANS, Panel},
    input::{INTEGER_TILE, Record},
    scheme::{Format, GROUP, VECTOR},
};
use crate::{
    Isa, Scratch,
    isa::with_byte_simd,
    simd::{LANES, Lanes, Simd, vectorized},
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
    let unpacked_tokens = if tokens >= UNPACK_FROM { tokens - tokens % INTEGER_TILE } else { 0 };
    let ((many, rest), panels) = (input.split_at(unpacked_tokens * token_words), matrix.panels().len());
    if !many.is_empty() {
        // Where registers allow, each word of the input that is loaded serves two panels.
        let paired = if S::ROOMY { panels - panels % 2 } else { 0 };
        if S::ROOMY {
            prefill::<S, F, 2>(s, (matrix, 0..paired), many, sums, scratch);
        }
        prefill::<S, F, 1>(s, (matrix, paired..panels), many, sums, scratch);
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
    let (streams, group_bytes) = (panels.iter(), scheme.block_bytes() / scheme.groups());
    for (group, tile) in input.chunks_exact(TOKENS * words).enumerate() {
        let (records, within) = (records::<TOKENS>(tile, words), group % scheme.groups());
        for (&(index, bytes), factors) in streams.clone().zip(&mut *factors) {
            let block = Panel::<F>::new(bytes).block(group / scheme.groups());
            panels.prefetch(s, block.address().wrapping_add(within * group_bytes), group_bytes);
            if within == 0 {
                block.read_factors(s, factors);
            }
            let group = (&block.group(within), &factors[within * scheme.spans..]);
            add_group::<S, F, _, TOKENS, 1>(s, &mut [sums.tile(index)], [group], &records);
        }
    }
}

/// Each piece of `PANELS` of these `panels` is unpacked into the L1 cache, and all tokens run over it, a tile at a time.
fn prefill<S: Simd, F: Format, const PANELS: usize>(
    s: S,
    (matrix, panels): (Matrix, Range<usize>),
    input: &[u32],
    sums: &mut Sums,
    scratch: &mut Scratch,
) {
    let (scheme, vectors) = (&F::SCHEME, unpacked_vectors::<S, F>());
    let group_words = INTEGER_TILE * Record::of(scheme).words();
    let tiles = input.chunks_exact(matrix.columns / GROUP * group_words);
    let longest = (UNPACKED_VECTORS / PANELS).div_ceil(vectors * scheme.groups());
    for blocks in even_pieces(scheme.blocks(matrix.columns), longest) {
        let groups = blocks.start * scheme.groups()..blocks.end * scheme.groups();
        let room = groups.len() * (vectors + 2 * scheme.spans);
        let words = groups.start * group_words..groups.end * group_words;
        let bytes = blocks.start * scheme.block_bytes()..blocks.end * scheme.block_bytes();
        for first in panels.clone().step_by(PANELS) {
            let mut pieces: [Group<_>; PANELS] = [(&[][..], &[]); PANELS];
            let rooms = scratch.take(PANELS * room).chunks_exact_mut(room);
            for ((piece, room), panel) in pieces.iter_mut().zip(rooms).zip(matrix.panels().skip(first)) {
                let (codes, factors) = room.split_at_mut(groups.len() * vectors);
                let factors: &mut [Factors] = cast_slice_mut(factors);
                vectorized!(s, unpack_blocks::<S, F>(s, Panel::new(panel), blocks.clone(), codes, factors));
                *piece = (codes, factors);
            }
            let mut upcoming: [_; PANELS] =
                array::from_fn(|index| matrix.upcoming(first + PANELS - 1 + index, bytes.clone(), tiles.len()));
            vectorized!(s, {
                for (number, input) in tiles.clone().enumerate() {
                    upcoming.iter_mut().for_each(|upcoming| upcoming.prefetch_share(s));
                    unpacked_tile::<S, F, PANELS>(
                        s,
                        (sums.skip(number * INTEGER_TILE), first),
                        pieces,
                        &input[words.clone()],
                    );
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

/// Adds the share of a piece of each panel from `first` on to one tile's `sums`, which stay in registers if they can.
#[inline(always)]
fn unpacked_tile<S: Simd, F: Format, const PANELS: usize>(
    s: S,
    (mut sums, first): (Sums, usize),
    pieces: [Group<[[u8; VECTOR]]>; PANELS],
    input: &[u32],
) {
    if PANELS == 1 {
        return add_groups::<S, F, 1>(s, [sums.tile(first)], [pieces[0]], input);
    }
    let mut own = [[[0.0; LANES]; INTEGER_TILE]; PANELS];
    for panel in 0..PANELS {
        for token in 0..INTEGER_TILE {
            own[panel][token] = s.store(s.load(sums.at(token, first + panel)));
        }
    }
    add_groups::<S, F, PANELS>(s, own.each_mut().map(|tile| tile.each_mut()), pieces, input);
    for panel in 0..PANELS {
        for token in 0..INTEGER_TILE {
            *sums.at(token, first + panel) = s.store(s.load(&own[panel][token]));
        }
    }
}

/// For one panel or two.
#[inline(always)]
fn add_groups<S: Simd, F: Format, const PANELS: usize>(
    s: S,
    mut sums: [[&mut Lanes; INTEGER_TILE]; PANELS],
    pieces: [Group<[[u8; VECTOR]]>; PANELS],
    input: &[u32],
) {
    let (words, vectors, spans) =
        (const { Record::of(&F::SCHEME).words() }, unpacked_vectors::<S, F>(), F::SCHEME.spans);
    let [(codes, factors), (last_codes, last_factors)] = [pieces[0], pieces[PANELS - 1]];
    let first = codes.chunks_exact(vectors).zip(factors.chunks_exact(spans));
    let last = last_codes.chunks_exact(vectors).zip(last_factors.chunks_exact(spans));
    for ((first, last), tile) in first.zip(last).zip(input.chunks_exact(INTEGER_TILE * words)) {
        let mut groups = [first; PANELS];
        groups[PANELS - 1] = last;
        add_group::<S, F, _, INTEGER_TILE, PANELS>(s, &mut sums, groups, &records(tile, words));
    }
}

/// Each token's record, out of one group of a prepared tile.
#[inline(always)]
fn records<const TOKENS: usize>(tile: &[u32], words: usize) -> [&[u32]; TOKENS] {
    let mut records = [tile; TOKENS];
    for token in 0..TOKENS {
        records[token] = &tile[token * words..][..words];
    }
    records
}
