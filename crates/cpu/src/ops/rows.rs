//! The ops that make each token's row on its own.

use hotshoe_graph::{Activation, RopePairing};
use hotshoe_kernels::{activations, rows};
use hotshoe_tensor::{Result, bail};

use super::{LIGHT_GRAIN, Machine, THREAD_SCRATCH, epilogue::curve};
use crate::forms::Packed;

/// Calls `fill` on each row of `out`, with its index. `cost` is how many light passes a row is worth.
fn fill_rows(machine: &Machine, out: &mut [f32], width: usize, cost: usize, fill: impl Fn(usize, &mut [f32]) + Sync) {
    machine.team.limited(out.len() * cost, LIGHT_GRAIN).run_chunks(out, width, |first, rows| {
        (first..).zip(rows.chunks_exact_mut(width)).for_each(|(index, row)| fill(index, row));
    });
}

fn check_rows(rows: &[i32], count: usize) -> Result<()> {
    match rows.iter().find(|&&row| row as usize >= count) {
        Some(row) => bail!(InvalidArgument, "row {row} is out of range: there are {count}"),
        None => Ok(()),
    }
}

pub(super) fn embed(machine: &Machine, table: &Packed, ids: &[i32], out: &mut [f32]) -> Result<()> {
    let (table, rows) = table.matrix()?;
    check_rows(ids, rows)?;
    fill_rows(machine, out, table.columns, 16, |token, row| {
        THREAD_SCRATCH.with_borrow_mut(|[scratch, ..]| table.read_row(machine.isa, ids[token] as usize, row, scratch));
    });
    Ok(())
}

pub(super) fn gather((input, width): (&[f32], usize), rows: &[i32], out: &mut [f32]) -> Result<()> {
    check_rows(rows, input.len() / width)?;
    for (out, &row) in out.chunks_exact_mut(width).zip(rows) {
        out.copy_from_slice(&input[row as usize * width..][..width]);
    }
    Ok(())
}

pub(super) fn rms_norm(machine: &Machine, input: &[f32], scale: &[f32], epsilon: f32, out: &mut [f32]) {
    machine.team.limited(out.len(), LIGHT_GRAIN).run_chunks(out, scale.len(), |first, runs| {
        rows::rms_norm(machine.isa, &input[first * scale.len()..][..runs.len()], scale, epsilon, runs);
    });
}

pub(super) fn gate(
    machine: &Machine,
    (gate, width): (&[f32], usize),
    up: &[f32],
    activation: Activation,
    out: &mut [f32],
) {
    fill_rows(machine, out, width, 2, |token, row| {
        let [gate, up] = [gate, up].map(|all| &all[token * width..][..width]);
        activations::gate(machine.isa, curve(activation), gate, up, row);
    });
}

/// A switch for each token, and the frequencies that it has where that is on.
type OtherRope<'a> = Option<(&'a [i32], &'a [f32])>;

pub(super) fn rope_table(
    machine: &Machine,
    positions: &[i32],
    (usual, other): (&[f32], OtherRope),
    amplitude: f32,
    out: &mut [f32],
) {
    fill_rows(machine, out, 2 * usual.len(), 32, |token, row| {
        let frequencies = other.filter(|(switches, _)| switches[token] != 0).map_or(usual, |(_, other)| other);
        let (cosines, sines) = row.split_at_mut(frequencies.len());
        for ((cosine, sine), frequency) in cosines.iter_mut().zip(sines).zip(frequencies) {
            let (sin, cos) = (positions[token] as f32 * frequency).sin_cos();
            (*cosine, *sine) = (cos * amplitude, sin * amplitude);
        }
    });
}

pub(super) fn rope(
    machine: &Machine,
    (input, width): (&[f32], usize),
    (table, table_width): (&[f32], usize),
    head_dim: usize,
    pairing: RopePairing,
    out: &mut [f32],
) {
    let rotate = match pairing {
        RopePairing::Halves => rows::rope_halves,
        RopePairing::Adjacent => rows::rope_adjacent,
    };
    fill_rows(machine, out, width, 1, |token, row| {
        rotate(
            machine.isa,
            &input[token * width..][..width],
            &table[token * table_width..][..table_width],
            head_dim,
            row,
        );
    });
}
