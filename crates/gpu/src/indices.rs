//! Checks the arguments that kernels use as indices, so that a language model has nothing to read back but its result.

use std::collections::HashSet;

use hotshoe_graph::{
    Bindings, Capacity, CausalConv, DeltaRule, Graph, Op, PAGE_TOKENS, PagedAttention, Source, StateRun, Store, ValueId,
};
use hotshoe_tensor::{Result, bail, error};

use crate::stores::need_pages;

/// Gives the values of an int32 argument, by its ordinal.
pub(crate) type Read<'a> = &'a dyn Fn(usize) -> Result<Vec<i32>>;

/// Fails if an index is out of range, or names a page or a slot beyond `capacity`. Gives how many the call needs.
pub(crate) fn check(graph: &Graph, bindings: &Bindings, capacity: Capacity, read: Read) -> Result<Capacity> {
    let argument = |id: ValueId| match graph.value(id).source {
        Source::Input { ordinal, .. } => read(ordinal),
        _ => Ok(Vec::new()),
    };
    // Most layers have the same arguments.
    let (mut needed, mut seen_pages, mut seen_states) = (Capacity::default(), HashSet::new(), HashSet::new());
    for node in graph.nodes() {
        let checked = match &node.op {
            Op::Embedding { table: matrix, ids: rows } | Op::GatherRows { input: matrix, rows } => {
                check_below("row", &argument(*rows)?, bindings.size(graph.value(*matrix).ty.shape[0]))
            }
            Op::RoutedGate { experts, .. } | Op::RoutedMatMul { experts, .. } => {
                check_below("expert", &argument(experts.chosen)?, experts.count)
            }
            Op::PackedAttention(op) => {
                let keys = bindings.size(graph.value(op.entries[0]).ty.shape[0]);
                op.check_spans(argument(op.spans)?.as_chunks().0, keys)
            }
            &Op::PagedAttention(PagedAttention { positions, page_starts, page_table, state, .. })
            | &Op::Store(Store { positions, page_starts, page_table, state, .. }) => {
                let (lists, pool) = ([positions, page_starts, page_table], graph.kv_layers()[state.index()].pool);
                let window = if let Op::PagedAttention(op) = node.op { op.window } else { Some(1) };
                if !seen_pages.insert((lists, window, pool as usize)) {
                    continue;
                }
                let [positions, starts, table] = lists.map(argument);
                let pages = pages_needed([&positions?, &starts?, &table?], window, capacity.of(pool));
                pages.map(|pages| need_pages(&mut needed, pool, pages))
            }
            Op::CausalConv(CausalConv { states, .. }) | Op::DeltaRule(DeltaRule { states, .. })
                if seen_states.insert(*states) =>
            {
                slots_needed(&argument(*states)?, capacity.slots).map(|slots| needed.slots = needed.slots.max(slots))
            }
            _ => Ok(()),
        };
        checked.map_err(|error| error.within(node.op.name()))?;
    }
    Ok(needed)
}

fn check_below(what: &str, indices: &[i32], count: usize) -> Result<()> {
    match indices.iter().find(|&&index| index as usize >= count) {
        Some(index) => bail!(InvalidArgument, "{what} {index} is out of range: there are {count}"),
        None => Ok(()),
    }
}

/// Only the entries that a token sees count. The others may hold anything.
fn pages_needed([positions, starts, table]: [&[i32]; 3], window: Option<usize>, pages: usize) -> Result<usize> {
    let (mut needed, mut checked) = (0, 0..0);
    for (token, (&position, &start)) in positions.iter().zip(starts).enumerate() {
        let own = (position >= 0 && start >= 0).then(|| {
            let earliest = window.map_or(0, |window| (position as usize + 1).saturating_sub(window));
            start as usize + earliest / PAGE_TOKENS..start as usize + position as usize / PAGE_TOKENS + 1
        });
        let own = own.filter(|own| own.end <= table.len());
        let own = own.ok_or_else(|| error!(InvalidArgument, "token {token} has no page for position {position}"))?;
        let first = if checked.contains(&own.start) { checked.end.min(own.end) } else { own.start };
        check_below("page", &table[first..own.end], pages)?;
        needed = table[first..own.end].iter().fold(needed, |needed, &page| needed.max(page as usize + 1));
        checked = own;
    }
    Ok(needed)
}

fn slots_needed(states: &[i32], slots: usize) -> Result<usize> {
    StateRun::all(states.as_chunks().0, slots)?;
    // An empty state is read from no slot, but its kernels still bind one.
    Ok(states.iter().fold(0, |highest, &slot| slot.max(highest)) as usize + 1)
}
