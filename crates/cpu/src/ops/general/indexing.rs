//! The ops that read or write the rows that indices name. Every index is checked before anything moves.

use hotshoe_kernels::{
    Scratch,
    general::{Fold, pick_rows, put_rows},
};
use hotshoe_tensor::{DType, Element, Result, TensorView, bail};

use super::{ITEM, team};
use crate::ops::Machine;

/// Fetching a row costs about as much as this many more bytes of it.
const ROW_BYTES: usize = 16;

pub(super) fn gather(
    machine: &Machine,
    input: TensorView,
    axis: usize,
    indices: &[TensorView],
    out: &mut [u8],
    staging: &mut Scratch,
) -> Result<()> {
    let (sizes, inner) = input.shape()[axis..].split_at(indices.len());
    let places = places(machine, indices, sizes, staging)?;
    let width = inner.iter().product::<usize>() * input.dtype().block_bytes();
    let (table_bytes, rows) = (sizes.iter().product::<usize>() * width, ITEM.div_ceil(width));
    team(machine, out.len() / width, width + ROW_BYTES).run_chunks(out, rows * width, |item, mut out| {
        let (mut table, mut pick) = (item * rows / places.len(), item * rows % places.len());
        while !out.is_empty() {
            let (part, rest) = out.split_at_mut(out.len().min((places.len() - pick) * width));
            pick_rows(&input.bytes()[table * table_bytes..], width, &places[pick..], part);
            (table, pick, out) = (table + 1, 0, rest);
        }
    });
    Ok(())
}

/// The updates go in on one thread, since their order matters.
pub(super) fn scatter(
    machine: &Machine,
    input: TensorView,
    indices: &[TensorView],
    (updates, combine): (TensorView, Option<Fold>),
    out: &mut [u8],
    staging: &mut Scratch,
) -> Result<()> {
    let (sizes, inner) = input.shape().split_at(indices.len());
    let (places, width) = (places(machine, indices, sizes, staging)?, inner.iter().product::<usize>());
    team(machine, out.len(), 1).run_chunks(out, ITEM, |item, out| {
        out.copy_from_slice(&input.bytes()[item * ITEM..][..out.len()]);
    });
    match combine {
        Some(fold) => (fold.merge)(updates.bytes(), width, places, out),
        None => put_rows(updates.bytes(), width * input.dtype().block_bytes(), places, out),
    }
    Ok(())
}

/// For each pick, the row that the `indices` name among axes of these `sizes`.
fn places<'a>(
    machine: &Machine,
    indices: &[TensorView],
    sizes: &[usize],
    staging: &'a mut Scratch,
) -> Result<&'a [usize]> {
    let places = staging.take::<usize>(indices[0].shape().iter().product());
    let locate = |first: usize, places: &mut [usize]| {
        places.fill(0);
        indices.iter().zip(sizes).try_for_each(|(&indices, &size)| match indices.dtype() {
            DType::I32 => add_axis::<i32>(indices, size, first, places),
            _ => add_axis::<i64>(indices, size, first, places),
        })
    };
    let team = team(machine, size_of_val(places), indices.len());
    if team.try_run_chunks(places, ITEM, |item, places| locate(item * ITEM, places)).is_err() {
        // The error is that of the earliest pick, whichever was met first.
        (0..places.len()).try_for_each(|pick| locate(pick, &mut [0]))?;
    }
    Ok(places)
}

/// Refines `places`, which are those from pick `first` on, by one more axis of this `size`.
fn add_axis<T: Element + Into<i64>>(
    indices: TensorView,
    size: usize,
    first: usize,
    places: &mut [usize],
) -> Result<()> {
    for (place, &index) in places.iter_mut().zip(&indices.as_slice::<T>()?[first..]) {
        let index: i64 = index.into();
        let step = if index < 0 { index + size as i64 } else { index };
        if step as u64 >= size as u64 {
            bail!(InvalidArgument, "index {index} is out of range for an axis of size {size}");
        }
        *place = *place * size + step as usize;
    }
    Ok(())
}
