//! Checks the arguments that kernels use as indices, so that a language model has nothing to read back but its result.

use std::collections::HashSet;

use hotshoe_graph::{Bindings, Graph, Op, PAGE_TOKENS, Source, ValueId};
use hotshoe_tensor::{Result, bail, ensure, error};

/// Gives the values of an int32 argument, by its ordinal.
pub(crate) type Read<'a> = &'a dyn Fn(usize) -> Result<Vec<i32>>;

/// Fails if an index is out of range, or names a page that is not below `pages`. Gives how many pages the call needs.
pub(crate) fn check(graph: &Graph, bindings: &Bindings, pages: usize, read: Read) -> Result<usize> {
    let argument = |id: ValueId| match graph.value(id).source {
        Source::Input { ordinal, .. } => read(ordinal),
        _ => Ok(Vec::new()),
    };
    let (mut needed, mut seen) = (0, HashSet::new());
    for node in graph.nodes() {
        let checked = match &node.op {
            Op::Embedding { table: matrix, ids: rows } | Op::GatherRows { input: matrix, rows } => {
                check_rows(&argument(*rows)?, bindings.size(graph.value(*matrix).ty.shape[0]))
            }
            // All layers have the same.
            Op::PagedAttention(op) if seen.insert([op.positions, op.page_starts, op.page_table]) => {
                let [positions, starts, table] = [op.positions, op.page_starts, op.page_table].map(argument);
                highest_page(&positions?, &starts?, &table?, pages).map(|highest| needed = needed.max(highest + 1))
            }
            _ => Ok(()),
        };
        checked.map_err(|error| error.within(node.op.name()))?;
    }
    Ok(needed)
}

fn check_rows(rows: &[i32], count: usize) -> Result<()> {
    match rows.iter().find(|&&row| row as usize >= count) {
        Some(row) => bail!(InvalidArgument, "row {row} is out of range: there are {count}"),
        None => Ok(()),
    }
}

fn highest_page(positions: &[i32], starts: &[i32], table: &[i32], pages: usize) -> Result<usize> {
    let (mut highest, mut checked) = (0, 0..0);
    for (token, (&position, &start)) in positions.iter().zip(starts).enumerate() {
        let own =
            (position >= 0 && start >= 0).then(|| start as usize..start as usize + position as usize / PAGE_TOKENS + 1);
        let own = own.filter(|own| own.end <= table.len());
        let own = own.ok_or_else(|| error!(InvalidArgument, "token {token} has no page for position {position}"))?;
        let first = if own.start == checked.start { checked.end.min(own.end) } else { own.start };
        for &page in &table[first..own.end] {
            ensure!((page as usize) < pages, InvalidArgument, "page {page} is out of range: there are {pages}");
            highest = highest.max(page as usize);
        }
        checked = own;
    }
    Ok(highest)
}
