use std::{collections::HashSet, sync::Barrier};

use super::*;

#[test]
fn every_item_runs_once_while_callers_compete() {
    thread::scope(|scope| {
        for (threads, streaming) in [(1, false), (2, false), (3, true), (8, false), (64, false), (64, true)] {
            scope.spawn(move || {
                for items in (0..300).chain([5000]) {
                    let mut counts = vec![0u8; items];
                    let team = if streaming { Team::new(threads).streaming() } else { Team::new(threads) };
                    team.run_chunks(&mut counts, 3, |_, run| run.iter_mut().for_each(|count| *count += 1));
                    assert!(counts.iter().all(|&count| count == 1), "{items} items on {threads} threads");
                }
            });
        }
    });
}

#[test]
fn more_items_than_a_share_can_count_are_all_covered() {
    let (items, covered) = (3 * Share::MAX_ITEMS + 2, AtomicUsize::new(0));
    Team::new(2).run(items, |range| _ = covered.fetch_add(range.len(), Relaxed));
    assert_eq!(covered.into_inner(), items);
}

#[test]
fn sleeping_workers_wake_for_a_phase() {
    for _ in 0..3 {
        let (meeting, met) = (Barrier::new(3), Mutex::new(HashSet::new()));
        Team::new(3).run(3, |_| {
            meeting.wait();
            met.lock().unwrap().insert(thread::current().id());
        });
        assert_eq!(met.into_inner().unwrap().len(), 3);
        thread::sleep(3 * AWAKE_TIME);
    }
}

#[test]
fn a_team_keeps_to_its_size_in_a_larger_pool() {
    let met = Mutex::new(HashSet::new());
    for _ in 0..200 {
        Team::new(6).run(6, |_| {});
        Team::new(2).run(64, |_| _ = met.lock().unwrap().insert(thread::current().id()));
    }
    assert!(met.into_inner().unwrap().len() <= 2);
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
    assert!(panic::catch_unwind(|| Team::new(2).run(8, |items| assert!(!items.contains(&7)))).is_err());
    let done = AtomicUsize::new(0);
    Team::new(2).run(8, |items| _ = done.fetch_add(items.len(), Relaxed));
    assert_eq!(done.into_inner(), 8);
}
