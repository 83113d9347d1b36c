//! Requests that run together: batching, the queue, cancelling, failing and closing.

use std::{sync::Arc, thread};

use hotshoe_engine::{Caller, GenerateOptions, Guesses, Stream};
use hotshoe_tensor::{ErrorKind, error};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::{
    fake::{CONTEXT, FATAL_RUN, Fake, VOCABULARY, reply_to, roomy, tight},
    prompt,
};

fn tokens(stream: Stream) -> Vec<u32> {
    stream.finish().unwrap().token_ids
}

#[test]
fn a_request_joins_the_next_step_and_waits_only_for_a_seat() {
    let fake = Fake::new(roomy(64));
    let first = fake.pause(2, || fake.greedy(&[0; 3], 4));
    let others = [1, 2, 3, 4].map(|token| fake.greedy(&[token; 3], 3));
    let stats = fake.engine.stats().unwrap();
    assert_eq!((stats.running, stats.waiting, stats.used_pages), (1, 4, 1));
    fake.resume();
    assert_eq!(tokens(first), reply_to(&[0; 3], 4));
    assert_eq!(others.map(tokens), [1, 2, 3, 4].map(|token| reply_to(&[token; 3], 3)));
    assert_eq!(fake.take_steps(), [(3, 1), (1, 1), (10, 4), (4, 4), (6, 4), (1, 1), (1, 1)]);
}

#[test]
fn a_cancelled_prefill_frees_its_pages_within_a_step_and_keeps_its_finished_chunks() {
    let fake = Fake::new(roomy(16));
    drop(fake.pause(4, || fake.greedy(&prompt(100, 2), 1)));
    let completion = fake.greedy(&prompt(100, 2), 4).finish().unwrap();
    assert_eq!((completion.token_ids, completion.usage.cached_tokens), (reply_to(&prompt(100, 2), 4), 48));

    let (decoding, reading) = (fake.pause(1, || fake.greedy(&[1], 20)), fake.greedy(&[2; 100], 1));
    fake.pause(10, || ());
    assert_eq!(fake.engine.stats().unwrap().used_pages, 1 + 2);
    drop(reading);
    fake.pause(1, || ());
    assert_eq!(fake.engine.stats().unwrap().used_pages, 1);
    fake.resume();
    assert_eq!(tokens(decoding), reply_to(&[1], 20));
}

#[test]
fn a_full_queue_holds_back_or_refuses() {
    let fake = Fake::new(hotshoe_engine::Limits { max_sequences: 1, max_queued: 1, ..roomy(16) });
    let check = || fake.check(&[1], &GenerateOptions::default().max_tokens(3), &[]).unwrap();
    let queued = [fake.pause(1, || fake.greedy(&[1], 3)), fake.greedy(&[1], 3)];
    let refused = check().submit(&Caller { waits_for_room: false, ..Caller::default() }).unwrap_err();
    assert!(refused.kind() == ErrorKind::Busy && refused.to_string().contains("2 requests"), "{refused}");

    let (engine, polls) = (fake.engine.clone(), std::sync::atomic::AtomicUsize::new(0));
    let interrupt = Arc::new(move || match polls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
        0..3 => engine.stats().map(|stats| assert_eq!(stats.running + stats.waiting, 2)),
        _ => Err(error!(TimedOut, "enough")),
    });
    assert_eq!(check().submit(&Caller { interrupt, waits_for_room: true }).unwrap_err().kind(), ErrorKind::TimedOut);
    fake.resume();
    let batch = fake.engine.complete_all((0..9).map(|_| check()).collect(), &Caller::default()).unwrap();
    let replies = queued.map(tokens).into_iter().chain(batch.into_iter().map(|completion| completion.token_ids));
    assert_eq!(Vec::from_iter(replies), vec![reply_to(&[1], 3); 11]);
}

#[test]
fn a_request_that_fails_harms_no_other() {
    let fake = Fake::new(roomy(64));
    let first = fake.pause(1, || fake.greedy(&[1], 9));
    let fatal = fake.greedy(&[VOCABULARY as u32 - 1; FATAL_RUN], 9);
    let all_banned = GenerateOptions::default().logit_bias((0..VOCABULARY as u32).map(|id| (id, f32::NEG_INFINITY)));
    let (choiceless, last) = (fake.request(&[2], &all_banned, &[]).unwrap(), fake.greedy(&[3], 9));
    fake.resume();
    assert_eq!(fatal.finish().unwrap_err().to_string(), "a fatal step");
    assert!(choiceless.finish().unwrap_err().to_string().contains("no token to choose"));
    assert_eq!([first, last].map(tokens), [reply_to(&[1], 9), reply_to(&[3], 9)]);
    assert_eq!(fake.engine.stats().unwrap().used_pages, 0);
}

#[test]
fn closing_aborts_a_running_step_and_frees_the_program() {
    let fake = Fake::new(tight(16));
    let (running, mut waiting) = (fake.pause(3, || fake.greedy(&prompt(100, 0), 10)), fake.greedy(&[1], 10));
    fake.engine.close();
    let later = fake.request(&[1], &GenerateOptions::default(), &[]);
    for error in [running.finish().unwrap_err(), waiting.next().unwrap().unwrap_err(), later.unwrap_err()] {
        assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Aborted, "the generator is closed"));
    }
    assert_eq!(fake.take_steps(), [(16, 0), (16, 0)]);
    assert_eq!(Arc::strong_count(&fake.program), 1);
}

#[test]
fn threads_that_compete_for_pages_all_get_their_own_reply() {
    let fake = &Fake::new(tight(16));
    thread::scope(|scope| {
        for branch in 0..6 {
            scope.spawn(move || {
                for prompt in [100, 45, 70].map(|tokens| prompt(tokens, branch)) {
                    assert_eq!(tokens(fake.greedy(&prompt, 20)), reply_to(&prompt, 20));
                }
            });
        }
    });
}

/// Plain, seeded with several replies, or a beam search.
fn options(kind: usize) -> GenerateOptions {
    let plain = GenerateOptions::default().max_tokens(30).logprobs(1);
    [plain.clone(), plain.clone().temperature(3.0).seed(1).n(3), plain.beam_size(5).n(2)][kind].clone()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::with_cases(40) })]

    #[test]
    fn any_mix_of_requests_gives_what_each_would_alone(
        (chunk, guesses) in (1..50usize, any::<bool>()),
        requests in vec((1..CONTEXT - 8, 0..3u32, 0..3usize, prop::bool::weighted(0.2)), 1..8),
    ) {
        let fake = Fake::guessing(tight(chunk), guesses.then_some(Guesses::Lookup));
        let start = |fake: &Fake, &(tokens, branch, kind, _): &_| fake.request(&prompt(tokens, branch), &options(kind), &[0]).unwrap();
        let streams = Vec::from_iter(requests.iter().map(|request| start(&fake, request)));
        let mut abandoned = Vec::new();
        for (mut stream, request) in streams.into_iter().zip(&requests).rev() {
            if request.3 {
                stream.next();
                abandoned.push(stream.invocation());
                continue;
            }
            let chunks = Vec::from_iter(stream.map(Result::unwrap));
            let together = chunks.last().unwrap().completion.clone().unwrap().candidates;
            let alone = start(&Fake::new(roomy(64)), request).finish().unwrap().candidates;
            prop_assert_eq!(together.len(), alone.len());
            for (index, (together, alone)) in together.into_iter().zip(alone).enumerate() {
                let streamed = chunks.iter().filter(|chunk| chunk.index == index).flat_map(|chunk| chunk.token_ids.clone());
                prop_assert_eq!((Vec::from_iter(streamed), together.logprobs), (alone.token_ids, alone.logprobs));
            }
        }
        abandoned.iter().for_each(|request| drop(request.wait(None)));
        prop_assert_eq!(fake.engine.stats().unwrap().used_pages, 0);
    }
}
