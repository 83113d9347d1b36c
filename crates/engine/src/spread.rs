//! Spreads a caller's list over threads that last for the call. The pool would make a running model wait for it.

use std::{panic, sync::Mutex, thread};

use hotshoe_tensor::{Result, lock};

/// The results of `each` in order, or the earliest item's error. Only the calling thread calls `interrupt`.
pub fn try_map<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    interrupt: &dyn Fn() -> Result<()>,
    each: impl Fn(usize, T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let queue = Mutex::new(items.into_iter().enumerate());
    let (next, give_up) = (|| lock(&queue).next(), || lock(&queue).by_ref().for_each(drop));
    let work = |interrupt: &dyn Fn() -> Result<()>| {
        let mut results = Vec::new();
        while let Some((index, item)) = next() {
            interrupt().inspect_err(|_| give_up())?;
            results.push((index, each(index, item).inspect_err(|_| give_up())));
        }
        Result::Ok(results)
    };
    thread::scope(|scope| {
        // The items of a thread that cannot start fall to the others.
        let start = |_| thread::Builder::new().spawn_scoped(scope, || work(&|| Ok(()))).ok();
        let helpers = Vec::from_iter((1..threads).map_while(start));
        let mut results = work(interrupt)?;
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?);
        }
        results.sort_unstable_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    })
}
