//! `max_concurrent_operations`, watched from inside computed entries.

use std::{
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use hotshoe_params::{Entry, Provider, Span};
use hotshoe_tensor::{DType, ErrorKind, Storage, Tensor, error};

use crate::{NEVER, assert_fails, provider};

/// Runs out only in a test that fails.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Counts {
    started: usize,
    running: usize,
    peak: usize,
}

/// Serves `len` one-byte entries. A read ends only when `limit` have started together, so too few at once fail.
fn watched(len: usize, limit: usize) -> (Provider, Arc<(Mutex<Counts>, Condvar)>) {
    let watch = Arc::new((Mutex::new(Counts::default()), Condvar::new()));
    let entries = (0..len).map(|number| {
        let watch = watch.clone();
        let make = move || {
            let mut counts = watch.0.lock().unwrap();
            (counts.started, counts.running) = (counts.started + 1, counts.running + 1);
            counts.peak = counts.peak.max(counts.running);
            let group_end = counts.started.next_multiple_of(limit);
            watch.1.notify_all();
            let waited = watch.1.wait_timeout_while(counts, PATIENCE, |counts| counts.started < group_end).unwrap();
            assert!(!waited.1.timed_out(), "fewer than {limit} reads ran at once");
            drop(waited.0);
            // Gives a read that should be waiting every chance to start.
            thread::sleep(Duration::from_millis(2));
            watch.0.lock().unwrap().running -= 1;
            Tensor::from_vec(vec![number as u8], &[1])
        };
        (number.to_string(), Entry::computed(DType::U8, &[1], make).unwrap())
    });
    (provider(entries, limit), watch)
}

fn one_byte_of_each(len: usize) -> Vec<Span> {
    (0..len).map(|number| Span::new(number.to_string(), 0, number, 1)).collect()
}

#[test]
fn one_gather_reaches_the_limit_and_no_more() {
    for limit in [1, 2, 3, 6] {
        let ((provider, watch), mut target) = (watched(12, limit), [0; 12]);
        provider.gather(&one_byte_of_each(12), &mut target, NEVER).unwrap();
        assert_eq!(target, std::array::from_fn(|number| number as u8));
        assert_eq!(watch.0.lock().unwrap().peak, limit);
    }
}

#[test]
fn threads_and_clones_share_the_limit() {
    for limit in [1, 2, 4] {
        let (provider, watch) = watched(4, limit);
        thread::scope(|scope| {
            for _ in 0..4 {
                let (gatherer, loader) = (provider.clone(), provider.clone());
                scope.spawn(move || gatherer.gather(&one_byte_of_each(4), &mut [0; 4], NEVER).unwrap());
                scope.spawn(move || loader.load("0").unwrap());
            }
        });
        let counts = watch.0.lock().unwrap();
        assert_eq!((counts.peak, counts.started), (limit, 20));
    }
}

#[test]
fn one_large_span_is_shared_between_threads() {
    const LEN: usize = 16 << 20;
    let provider = provider([("w", Entry::from_bytes(Storage::from_vec(vec![7u8; LEN])))], 4);
    let target = Tensor::from_vec(vec![0u8; LEN], &[LEN]).unwrap();
    // The caller dawdles before each of its pieces, so it would be asked 8 times only if it worked alone.
    let asked = AtomicUsize::new(0);
    let dawdle = || {
        asked.fetch_add(1, SeqCst);
        thread::sleep(Duration::from_millis(500));
        Ok(())
    };
    // SAFETY: nothing else uses `target`.
    unsafe { provider.gather_into(&[Span::new("w", 0, 0, LEN)], &target, &dawdle) }.unwrap();
    assert!(asked.into_inner() < 8 && target.bytes().unwrap() == vec![7; LEN]);
}

#[test]
fn a_failure_or_an_interrupt_gives_its_turn_back() {
    let broken = Entry::computed(DType::U8, &[1], || Err(error!(Io, "the disk broke"))).unwrap();
    let provider = provider([("0", broken), ("1", Entry::splat(&[9], 1).unwrap())], 1);
    let (spans, mut target) = (one_byte_of_each(2), [0; 2]);
    assert_fails(provider.gather(&spans, &mut target, &|| Err(error!(Aborted, "stop"))), ErrorKind::Aborted, "stop");
    assert_eq!(target, [0, 0]);
    assert_fails(provider.gather(&spans, &mut target, NEVER), ErrorKind::Io, "\"0\": the disk broke");
    // A signal handler may use the provider that it interrupts.
    provider.gather(&spans[1..], &mut target, &|| provider.load("1").map(drop)).unwrap();
    assert_eq!(target, [0, 9]);
}

#[test]
fn a_gather_computes_an_entry_once() {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let make = || Tensor::from_vec(vec![MADE.fetch_add(1, SeqCst) as u8 + 1; 100], &[100]);
    let provider = provider([("w", Entry::computed(DType::U8, &[100], make).unwrap())], 4);
    let (spans, mut target): (Vec<_>, _) = ((0..50).map(|row| Span::new("w", 2 * row, row, 1)).collect(), [0; 50]);
    provider.gather(&spans, &mut target, NEVER).unwrap();
    assert_eq!((target, MADE.load(SeqCst)), ([1; 50], 1));
}
