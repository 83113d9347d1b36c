//! Waiting, aborting, dependencies and back-pressure.

use std::{
    pin::pin,
    sync::{Arc, Mutex, mpsc},
    task::{Context, Poll, Wake, Waker},
    thread,
    time::Duration,
};

use hotshoe_runtime::{Dependency, Invocation, Policy};
use hotshoe_tensor::{ErrorKind::*, error};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::echo::{FAILS, PANICS, Rig, WAITS, assert_fails};

const BRIEFLY: Option<Duration> = Some(Duration::from_millis(2));

#[test]
fn a_wait_that_runs_out_leaves_the_work_running() {
    let rig = Rig::new(Policy::default());
    let held = rig.hold();
    assert!(!held.query_status().unwrap() && !held.wait_optional(BRIEFLY).unwrap());
    assert_fails(held.wait(BRIEFLY), TimedOut, "0.002 seconds");
    assert_eq!(rig.invoke(5, &[]).result().unwrap(), 5, "another one passes it");
    rig.open();
    held.wait(Some(Duration::MAX)).unwrap();
    held.abort();
    assert!(held.query_status().unwrap());
    assert_eq!([held.result().unwrap(), held.result().unwrap()], [WAITS; 2]);
}

#[test]
fn a_failure_reaches_dependents_and_leaves_the_context_usable() {
    let rig = Rig::new(Policy::default().max_in_flight(1));
    for (value, kind, message) in [(FAILS, Malformed, "went wrong"), (PANICS, Internal, "very wrong")] {
        let failed = rig.invoke(value, &[]);
        assert_fails(rig.invoke(1, &[&failed]).result(), kind, "a dependency failed: ");
        assert_fails(failed.query_status(), kind, message);
        assert_eq!(rig.invoke(2, &[]).result().unwrap(), 2);
    }
    assert_eq!(rig.calls(), 4);
}

#[test]
fn an_abort_ends_a_queued_invocation_at_once_and_a_running_one_at_its_checkpoint() {
    let rig = Rig::new(Policy::default());
    let (held, argument) = (rig.hold(), Arc::new(()));
    let lent = argument.clone();
    let work = move |_: &dyn Fn() -> _| Ok(Arc::strong_count(&lent));
    let queued = rig.context.submit(None, &[Dependency::on(&held)], &|| Ok(()), work).unwrap();
    queued.abort();
    assert_fails(queued.query_status(), Aborted, "aborted");
    assert_eq!(Arc::strong_count(&argument), 1);
    assert!(!held.query_status().unwrap());
    held.abort();
    assert_fails(held.result(), Aborted, "aborted");
}

#[test]
fn arguments_are_released_before_the_end_shows() {
    let (rig, argument) = (Rig::new(Policy::default()), Arc::new(()));
    for _ in 0..100 {
        let lent = argument.clone();
        let invocation = rig.context.submit(None, &[], &|| Ok(()), move |_| Ok(Arc::strong_count(&lent))).unwrap();
        assert_eq!((invocation.result().unwrap(), Arc::strong_count(&argument)), (2, 1));
    }
}

#[test]
fn a_long_chain_across_contexts_runs_or_fails_without_recursion() {
    const LENGTH: i32 = 20_000;
    for aborted in [false, true] {
        let rigs = [(); 2].map(|()| Rig::new(Policy::default()));
        let first = rigs[0].hold();
        let last =
            (0..LENGTH).fold(first.clone(), |earlier, value| rigs[value as usize % 2].invoke(value, &[&earlier]));
        assert_eq!(rigs[0].calls() + rigs[1].calls(), 1);
        if aborted {
            first.abort();
            assert_eq!(last.result().unwrap_err().to_string(), "a dependency failed: the invocation was aborted");
        } else {
            rigs[0].open();
            assert_eq!(last.result().unwrap(), LENGTH - 1);
            assert_eq!(rigs[0].calls() + rigs[1].calls(), 1 + LENGTH as usize, "the dropped ones ran too");
        }
    }
}

#[test]
fn past_the_bound_a_caller_waits_until_there_is_room_or_it_gives_up() {
    let rig = Rig::new(Policy::default().max_in_flight(1));
    let held = rig.hold();
    assert_fails(rig.try_invoke(1, &[], &|| Err(error!(TimedOut, "enough"))), TimedOut, "enough");
    let unbound = rig.context.submit(Some(&Policy::default()), &[], &|| Ok(()), |_| Ok(7)).unwrap();
    assert_eq!(unbound.result().unwrap(), 7);
    assert_fails(
        rig.context.submit(Some(&Policy::default().max_in_flight(0)), &[], &|| Ok(()), |_| Ok(())),
        InvalidArgument,
        "is 0",
    );
    let make_room = || {
        rig.open();
        Ok(())
    };
    assert_eq!(rig.try_invoke(2, &[], &make_room).unwrap().result().unwrap(), 2);
    assert_eq!(held.result().unwrap(), WAITS);
}

#[test]
fn closing_ends_what_runs_what_is_queued_and_who_is_held_back() {
    let (rig, other) = (Rig::new(Policy::default().max_in_flight(2)), Rig::new(Policy::default()));
    let elsewhere = other.hold();
    let (running, queued) = (rig.hold(), rig.invoke(1, &[&elsewhere]));
    let close = || {
        rig.context.close();
        Ok(())
    };
    assert_fails(rig.try_invoke(2, &[], &close), Aborted, "closed");
    assert_fails(queued.query_status(), Aborted, "closed");
    assert_fails(running.result(), Aborted, "closed");
    assert_fails(rig.context.register(&[], &|_, _, _| Ok(())), Aborted, "closed");
    other.open();
    assert_eq!(elsewhere.result().unwrap(), WAITS);
}

#[test]
fn futures_are_woken_and_callbacks_called_even_after_one_panics() {
    struct Signal(mpsc::Sender<&'static str>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.send("woken").unwrap();
        }
    }
    let (rig, (sender, events)) = (Rig::new(Policy::default()), mpsc::channel());
    let (held, waker) = (rig.hold(), Waker::from(Arc::new(Signal(sender.clone()))));
    let mut future = pin!(held.clone());
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending() && poll().is_pending());
    held.on_done(|| panic!("a caller's bug"));
    let early = sender.clone();
    held.on_done(move || early.send("called").unwrap());
    rig.open();
    assert_eq!([events.recv().unwrap(), events.recv().unwrap()], ["woken", "called"]);
    assert!(matches!(poll(), Poll::Ready(Ok(WAITS))));
    held.on_done(move || sender.send("late").unwrap());
    assert_eq!(events.try_iter().collect::<Vec<_>>(), ["late"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn each_runs_after_its_dependencies_and_only_if_they_ended_well(
        nodes in prop::collection::vec((prop::collection::vec(0..40usize, 0..3), 0..10), 1..40),
        bound in 1..6usize,
    ) {
        let (rig, order) = (Rig::new(Policy::default().max_in_flight(bound)), Arc::new(Mutex::new(Vec::new())));
        let (mut invocations, mut expected) = (Vec::<Invocation<()>>::new(), Vec::new());
        for (number, (picks, luck)) in nodes.into_iter().enumerate() {
            let earlier: Vec<_> = picks.iter().filter_map(|pick| pick.checked_rem(number)).collect();
            let dependencies: Vec<_> = earlier.iter().map(|&other| Dependency::on(&invocations[other])).collect();
            expected.push(luck > 0 && earlier.iter().all(|&other| expected[other]));
            let order = order.clone();
            let work = move |_: &dyn Fn() -> _| {
                assert!(earlier.iter().all(|other| order.lock().unwrap().contains(other)));
                thread::yield_now();
                (luck > 0).then(|| order.lock().unwrap().push(number)).ok_or_else(|| error!(Malformed, "unlucky"))
            };
            invocations.push(rig.context.submit(None, &dependencies, &|| Ok(()), work).unwrap());
            prop_assert!(invocations.iter().filter(|other| matches!(other.query_status(), Ok(false))).count() <= bound);
        }
        for (invocation, ends_well) in invocations.iter().zip(expected) {
            prop_assert_eq!(invocation.result().map_err(|error| error.kind()), ends_well.then_some(()).ok_or(Malformed));
        }
    }
}
