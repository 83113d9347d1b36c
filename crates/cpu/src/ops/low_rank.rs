//! Low-rank updates. Each run of tokens that share a slot takes two thin products.

use std::{cell::RefCell, ops::Range, slice};

use hotshoe_graph::{LowRank, Update};
use hotshoe_kernels::Scratch;
use hotshoe_tensor::Result;

use super::{
    Machine, THREAD_SCRATCH,
    epilogue::Destination,
    matmul::{Factor, multiply},
    patches::GRAIN,
};
use crate::{forms::Form, frame::Operands, memory::Shared};

/// The most tokens of a piece: whole tiles, whose rows stay in the cache from one product to the other.
const PIECE_TOKENS: usize = 24;

thread_local! {
    /// A piece's narrow rows, and the staging of its products.
    static PIECE_SCRATCH: RefCell<[Scratch; 2]> = RefCell::default();
}

/// Neighbouring tokens of one slot.
struct Piece<'a> {
    tokens: Range<usize>,
    /// The down and the up factor and the scale, unless the slot has no update.
    update: Option<([Factor<'a>; 2], f32)>,
}

pub(super) fn run(machine: &Machine, op: &LowRank, operands: &Operands, result: &mut [f32]) -> Result<()> {
    let ((input, inputs), (base, outputs)) = (operands.matrix(op.input)?, operands.matrix(op.base)?);
    let machine = &Machine { quantize_activations: false, ..*machine };
    let (pieces, result) = (pieces(machine, op, operands)?, Shared::new(result));
    let work = |machine: &Machine, Piece { tokens, update }: &Piece| {
        let rows = |width: usize| tokens.start * width..tokens.end * width;
        // SAFETY: pieces do not overlap, and each is worked on once.
        let out = unsafe { result.part_mut(rows(outputs)) };
        let Some(([down, up], scale)) = update else { return out.copy_from_slice(&base[rows(outputs)]) };
        PIECE_SCRATCH.with_borrow_mut(|[narrow, staging]| {
            let narrow = narrow.take(tokens.len() * down.rows);
            product(machine, &input[rows(inputs)], down, Destination::plain(narrow, down.rows, None), staging);
            narrow.iter_mut().for_each(|value| *value *= scale);
            product(machine, narrow, up, Destination::plain(out, outputs, Some(&base[rows(outputs)])), staging);
        });
    };

    // Threads take whole pieces if there are enough to go round, and otherwise share the panels of each.
    let ranks = pieces.iter().filter_map(|piece| Some(piece.tokens.len() * piece.update.as_ref()?.0[0].rows));
    if ranks.clone().count() < machine.team.threads() {
        pieces.iter().for_each(|piece| work(machine, piece));
        return Ok(());
    }
    let alone = Machine { team: machine.team.alone(), ..*machine };
    let team = machine.team.limited(ranks.sum::<usize>() * (inputs + outputs), GRAIN);
    team.run(pieces.len(), |claimed| pieces[claimed].iter().for_each(|piece| work(&alone, piece)));
    Ok(())
}

fn pieces<'a>(machine: &Machine, op: &LowRank, operands: &'a Operands) -> Result<Vec<Piece<'a>>> {
    let factor = |id| operands.packed(id, Form::Panels)?.matrix().map(|matrix| Factor::new(machine, matrix));
    let factors = |update: &Update| Result::Ok(([factor(update.down)?, factor(update.up)?], update.scale));
    let (mut pieces, mut start) = (Vec::new(), 0);
    for slots in operands.slice::<i32>(op.slots)?.chunk_by(i32::eq).flat_map(|run| run.chunks(PIECE_TOKENS)) {
        let update = op.updates.iter().find(|update| update.slot == slots[0]).map(factors).transpose()?;
        pieces.push(Piece { tokens: start..start + slots.len(), update });
        start += slots.len();
    }
    Ok(pieces)
}

fn product(machine: &Machine, input: &[f32], factor: &Factor, destination: Destination, staging: &mut Scratch) {
    multiply(machine, (input, factor.matrix.columns), (slice::from_ref(factor), 1), staging, &|patch| {
        THREAD_SCRATCH.with_borrow_mut(|[sums, scratch, _]| {
            let sums = factor.multiply(machine.isa, patch, 0, sums, scratch);
            let place = [patch.tokens.clone(), patch.columns(factor.rows)];
            // SAFETY: patches do not overlap.
            unsafe { destination.write(machine.isa, place, (sums, patch.width()), None) };
        });
    });
}
