//! Chooses the threads of each product of a decode step, by timing them on the model's own weights.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use hotshoe_graph::{Bindings, Capacity};
use hotshoe_runtime::Checkpoint;
use hotshoe_tensor::Result;

use crate::{
    device::Waiting,
    lock,
    ops::{Lowered, Shape, THREAD_CHOICES},
    program::GpuProgram,
    recording::Bound,
};

/// Settles each choice that the program's library has not.
pub(crate) fn tune(program: &GpuProgram, bindings: &Bindings, checkpoint: Checkpoint) -> Result<()> {
    let (gpu, mut workspace) = (&*program.gpu, program.workspace(Capacity::default()));
    let layouts = workspace.buffers.stores.layouts.clone();
    let lower = |tuning: &BTreeMap<_, _>| program.blueprint.lower(Shape { bindings, layouts: &layouts, tuning });
    let keys = lower(&BTreeMap::new())?.dispatches.into_iter().filter_map(|(_, dispatch)| dispatch.tuning_key);
    let open: BTreeSet<_> = keys.filter(|key| !lock(&program.library.tuning).contains_key(key)).collect();
    // Many layers in a row, so that the weights come from memory and not from a cache.
    let (layers, rounds) = if gpu.abilities().is_software { (1, 2) } else { (32, 4) };

    let mut best = BTreeMap::<&String, (Duration, usize)>::new();
    for (threads, key) in THREAD_CHOICES.into_iter().flat_map(|threads| open.iter().map(move |key| (threads, key))) {
        // Time falls and then rises with the threads, so a choice that lost ends the search.
        if best.get(key).is_some_and(|&(_, leader)| leader < threads / 2) {
            continue;
        }
        let lowered = lower(&BTreeMap::from([(key.clone(), threads)]))?;
        let own = lowered.dispatches.into_iter().filter(|(_, dispatch)| dispatch.tuning_key.as_ref() == Some(key));
        let trial = workspace.record(
            program,
            (bindings.clone(), false),
            Lowered { dispatches: own.take(layers).collect(), ..lowered },
        )?;
        for _ in 0..rounds {
            let commands = gpu.encode(|encoder| Bound::encode(&trial.dispatches, encoder));
            let start = Instant::now();
            gpu.wait(&gpu.submit(Some(commands))?, Waiting { checkpoint, is_active: !gpu.abilities().is_software })?;
            let outcome = (start.elapsed(), threads);
            best.entry(key).and_modify(|best| *best = outcome.min(*best)).or_insert(outcome);
        }
        gpu.count(|counters| counters.trials += 1);
    }
    lock(&program.library.tuning).extend(best.into_iter().map(|(key, (_, threads))| (key.clone(), threads)));
    Ok(())
}
