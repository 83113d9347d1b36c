//! A lock that serves its callers in order, and whose waiters can be interrupted.

use std::{
    collections::VecDeque,
    process,
    sync::{Condvar, Mutex, PoisonError},
    thread::{self, ThreadId},
    time::Duration,
};

use hotshoe_runtime::Checkpoint;
use hotshoe_tensor::{Result, ensure};

use crate::lock;

/// How often a waiter asks its checkpoint whether to give up.
const POLL: Duration = Duration::from_millis(20);

/// Lends a value to one thread at a time.
///
/// No caller's code runs under the inner mutex, so a checkpoint may take other locks, such as Python's.
pub(crate) struct Turns<T> {
    /// What errors call the value's owner.
    owner: &'static str,
    line: Mutex<Line<T>>,
    moved: Condvar,
}

struct Line<T> {
    /// The first has the turn.
    callers: VecDeque<Caller>,
    /// Absent while it is lent.
    value: Option<T>,
}

#[derive(Clone, Copy, PartialEq)]
struct Caller {
    process: u32,
    thread: ThreadId,
}

/// A place in the line, which is given up on every way out, with the value if it was lent.
struct Place<'a, T> {
    turns: &'a Turns<T>,
    caller: Caller,
    value: Option<T>,
}

impl<T> Turns<T> {
    pub fn new(owner: &'static str, value: T) -> Self {
        let line = Mutex::new(Line { callers: VecDeque::new(), value: Some(value) });
        Self { owner, line, moved: Condvar::new() }
    }

    /// Waits for the callers ahead, then lends the value to `work`. An error from `checkpoint` ends the wait.
    pub fn take<R>(&self, checkpoint: Checkpoint, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut place = self.join()?;
        loop {
            let is_waiting = |line: &mut Line<T>| line.callers.front() != Some(&place.caller);
            let waited = self.moved.wait_timeout_while(lock(&self.line), POLL, is_waiting);
            let (mut line, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if !is_waiting(&mut line)
                && let Some(value) = line.value.take()
            {
                drop(line);
                return work(place.value.insert(value));
            }
            drop(line);
            checkpoint()?;
        }
    }

    /// Refuses the two waits that could never end.
    fn join(&self) -> Result<Place<'_, T>> {
        let (caller, owner) = (Caller { process: process::id(), thread: thread::current().id() }, self.owner);
        let mut line = lock(&self.line);
        ensure!(
            line.callers.front().is_none_or(|first| first.process == caller.process),
            Aborted,
            "the {owner} was running when this process was forked; fork while it is idle, or load it again here"
        );
        ensure!(
            !line.callers.contains(&caller),
            Aborted,
            "the {owner} was called from a signal handler that interrupted it; call it after the handler returns"
        );
        line.callers.push_back(caller);
        Ok(Place { turns: self, caller, value: None })
    }
}

impl<T> Drop for Place<'_, T> {
    fn drop(&mut self) {
        let mut line = lock(&self.turns.line);
        line.callers.retain(|&caller| caller != self.caller);
        if self.value.is_some() {
            line.value = self.value.take();
        }
        if !line.callers.is_empty() {
            self.turns.moved.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        panic::{AssertUnwindSafe, catch_unwind},
        sync::mpsc,
    };

    use hotshoe_tensor::{ErrorKind, error};

    use super::*;

    const GO_ON: Checkpoint = &|| Ok(());

    #[test]
    fn callers_are_served_in_order() {
        let turns = &Turns::new("value", Vec::new());
        thread::scope(|scope| {
            let line_up_others = |_: &mut _| {
                for number in 0..4 {
                    let (joined, has_joined) = mpsc::channel();
                    let announce = move || joined.send(()).or(Ok(()));
                    let sign = move |order: &mut Vec<i32>| {
                        order.push(number);
                        Ok(())
                    };
                    scope.spawn(move || turns.take(&announce, sign).unwrap());
                    has_joined.recv().unwrap();
                }
                Ok(())
            };
            turns.take(GO_ON, line_up_others).unwrap();
            assert_eq!(turns.take(GO_ON, |order| Ok(order.clone())).unwrap(), [0, 1, 2, 3]);
        });
    }

    #[test]
    fn a_waiter_can_give_up() {
        let turns = Turns::new("value", ());
        let wait = || {
            let polls = std::cell::Cell::new(0);
            let give_up = || if polls.replace(polls.get() + 1) < 2 { Ok(()) } else { Err(error!(TimedOut, "enough")) };
            turns.take(&give_up, |()| Ok(()))
        };
        let waited = turns.take(GO_ON, |()| thread::scope(|scope| scope.spawn(wait).join().unwrap()));
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::TimedOut);
        turns.take(GO_ON, |()| Ok(())).unwrap();
    }

    #[test]
    fn waiting_for_oneself_is_an_error() {
        let turns = Turns::new("value", ());
        let nested = turns.take(GO_ON, |()| turns.take(GO_ON, |()| Ok(())));
        assert!(nested.unwrap_err().to_string().contains("signal handler"));
    }

    #[test]
    fn a_panic_gives_the_turn_back() {
        let turns = Turns::new("value", 5);
        assert!(catch_unwind(AssertUnwindSafe(|| turns.take::<()>(GO_ON, |_| panic!("a bug")))).is_err());
        assert_eq!(turns.take(GO_ON, |value| Ok(*value)).unwrap(), 5);
    }
}
