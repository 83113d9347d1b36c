//! Divides a matrix product among threads: its input is prepared once, and then multiplied by every panel.
//!
//! An item of work is one block of tokens against one panel or two. Decoding has a single block, so each thread streams a
//! contiguous run of weights. With many blocks a thread takes whole ones, and prepares them in its own cache.

use std::{cell::RefCell, ops::Range};

use hotshoe_kernels::{Scratch, matmul::PANEL_ROWS};

use super::LIGHT_GRAIN;
use crate::pool::Team;

/// All tile heights divide this.
const WHOLE_TILES: usize = 12;
/// The tokens that run over a piece of unpacked weights. Their activations stay in L2.
pub(super) const BLOCK_TOKENS: usize = 11 * WHOLE_TILES;
/// From this many blocks for each thread on, taking whole ones leaves the threads evenly loaded.
const BLOCKS_PER_THREAD: usize = 3;
/// With no more weights than this, moving activations between cores costs more than an uneven finish does.
const FEW_WEIGHTS: usize = 640 << 10;
/// The most sums of one kernel call, in vectors: 8 panels for a full block, and more for fewer tokens.
pub(super) const CALL_SUMS: usize = 8 * BLOCK_TOKENS;
/// The multiplications that a product must have for each thread, to be worth handing to it.
pub(super) const GRAIN: usize = 32 << 10;

thread_local! {
    static OWN_STAGING: RefCell<Scratch> = RefCell::default();
}

/// One of the matrices that the input is multiplied by.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub panels: usize,
    /// The first side whose kernel reads the input in the same form.
    pub form_of: usize,
    /// The prepared input can be cut at multiples of this.
    pub tile_tokens: usize,
    pub token_words: usize,
}

/// A rectangle of one side's results.
pub(super) struct Patch<'a> {
    pub side: usize,
    pub tokens: Range<usize>,
    pub panels: Range<usize>,
    /// By side, the prepared input from token `first` on.
    inputs: &'a [&'a [u32]],
    first: usize,
    sides: &'a [Side],
}

impl Patch<'_> {
    /// The patch's tokens, in the form that `side` wants.
    pub fn input(&self, side: usize) -> &[u32] {
        let words = self.sides[side].token_words;
        &self.inputs[side][(self.tokens.start - self.first) * words..(self.tokens.end - self.first) * words]
    }

    /// The patch's columns among this many `outputs`, which the last panel may overhang.
    pub fn columns(&self, outputs: usize) -> Range<usize> {
        self.panels.start * PANEL_ROWS..outputs.min(self.panels.end * PANEL_ROWS)
    }

    /// The sums that a kernel writes for each token.
    pub fn width(&self) -> usize {
        self.panels.len() * PANEL_ROWS
    }
}

/// Writes some tokens in the form that a side wants.
type Prepare<'a> = &'a (dyn Fn(usize, Range<usize>, &mut [u32]) + Sync);

/// A product of `[tokens, columns]` by each of `sides`.
pub(super) struct Product<'a> {
    pub tokens: usize,
    pub columns: usize,
    pub sides: &'a [Side],
    /// How many of the sides get patches. The others are computed along with those.
    pub patched: usize,
    pub prepare: Prepare<'a>,
    /// Is called on patches that cover the results once.
    pub work: &'a (dyn Fn(&Patch) + Sync),
}

impl Product<'_> {
    pub fn run(&self, team: Team, staging: &mut Scratch) {
        let blocks = self.tokens.div_ceil(BLOCK_TOKENS);
        let weights = self.sides.iter().map(|side| side.panels * PANEL_ROWS * self.columns).sum::<usize>();
        let is_brief = weights <= FEW_WEIGHTS && self.tokens >= BLOCK_TOKENS / 2 * team.threads();
        if blocks < BLOCKS_PER_THREAD * team.threads() && !is_brief {
            return self.run_tokens(0..self.tokens, team, staging);
        }
        let (blocks, units) = (blocks.next_multiple_of(team.threads()), self.tokens.div_ceil(WHOLE_TILES));
        let start = |block: usize| self.tokens.min(units * block / blocks * WHOLE_TILES);
        team.run(blocks, |claimed| {
            OWN_STAGING.with_borrow_mut(|staging| {
                claimed.for_each(|block| self.run_tokens(start(block)..start(block + 1), team.alone(), staging));
            });
        });
    }

    fn run_tokens(&self, tokens: Range<usize>, team: Team, staging: &mut Scratch) {
        let (inputs, sides) = (self.prepare_all(tokens.clone(), team, staging), self.sides);
        let panels: usize = sides[..self.patched].iter().map(|side| side.panels).sum();
        let team = team.limited((tokens.len() * self.columns).saturating_mul(panels * PANEL_ROWS), GRAIN);
        // The widest tiles of a prefill take two panels.
        let (team, unit) = if tokens.len() < WHOLE_TILES { (team.streaming(), 1) } else { (team, 2) };
        let units = |side: &Side| side.panels.div_ceil(unit);
        let all_units: usize = sides[..self.patched].iter().map(units).sum();
        team.run(tokens.len().div_ceil(BLOCK_TOKENS) * all_units, |mut items| {
            while !items.is_empty() {
                let (start, mut first, mut side) =
                    (tokens.start + items.start / all_units * BLOCK_TOKENS, items.start % all_units, 0);
                while first >= units(&sides[side]) {
                    first -= units(&sides[side]);
                    side += 1;
                }
                let block = start..tokens.end.min(start + BLOCK_TOKENS);
                let count = items.len().min(units(&sides[side]) - first).min(CALL_SUMS / block.len() / unit);
                let panels = first * unit..sides[side].panels.min((first + count) * unit);
                (self.work)(&Patch { side, tokens: block, panels, inputs: &inputs, first: tokens.start, sides });
                items.start += count;
            }
        });
    }

    /// By side. Each form is prepared once.
    fn prepare_all<'s>(&self, tokens: Range<usize>, team: Team, staging: &'s mut Scratch) -> Vec<&'s [u32]> {
        let own_words =
            |(index, side): (usize, &Side)| if side.form_of == index { tokens.len() * side.token_words } else { 0 };
        let (mut free, mut inputs) = (staging.take(self.sides.iter().enumerate().map(own_words).sum()), Vec::new());
        for (index, side) in self.sides.iter().enumerate() {
            let prepared;
            (prepared, free) = free.split_at_mut(own_words((index, side)));
            let team = team.limited(tokens.len() * self.columns, LIGHT_GRAIN);
            team.run_chunks(prepared, side.tile_tokens * side.token_words, |tile, out| {
                let start = tokens.start + tile * side.tile_tokens;
                (self.prepare)(index, start..start + out.len() / side.token_words, out);
            });
            inputs.push(if side.form_of == index { &*prepared } else { inputs[side.form_of] });
        }
        inputs
    }
}
