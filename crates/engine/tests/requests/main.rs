//! Requests against a fake model: chunks, prefix reuse, endings, interleaving and aborts.

mod fake;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use fake::{CONTEXT, Fake, VOCABULARY, logits_after, reply_to};
use hotshoe_engine::{FinishReason, GenerateOptions, Guesses, Interrupt, Stream};
use hotshoe_tensor::{ErrorKind, ensure};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

/// Prompts with the same `branch` share all of the shorter one; others share 40 tokens.
fn prompt(tokens: usize, branch: u32) -> Vec<u32> {
    (0..tokens as u32).map(|index| (index * 7 + if index < 40 { 0 } else { branch }) % VOCABULARY as u32).collect()
}

/// Lets `polls` polls pass, then aborts.
fn abort_after(polls: usize) -> Interrupt {
    let polled = AtomicUsize::new(0);
    Arc::new(move || {
        ensure!(polled.fetch_add(1, Ordering::Relaxed) < polls, Aborted, "interrupted");
        Ok(())
    })
}

#[test]
fn right_guesses_grow_longer_and_save_steps() {
    let fake = Fake { guesses: Some(Guesses::Draft(Fake::new(16).engine)), ..Fake::new(16) };
    assert_eq!(fake.greedy(&prompt(5, 0), 42).finish().unwrap().token_ids, reply_to(&prompt(5, 0), 42));
    assert_eq!(fake.take_steps(), [(5, 1), (3, 3), (6, 6), (12, 12), (16, 16), (4, 4)]);
}

#[test]
fn a_lookup_continues_a_pattern_and_wrong_guesses_change_nothing() {
    let fake = Fake { guesses: Some(Guesses::Lookup), ..Fake::new(16) };
    let options = GenerateOptions::default().max_tokens(20).logit_bias([(4, 1e3)]);
    assert_eq!(fake.request(&[4; 4], &options, &[]).unwrap().finish().unwrap().token_ids, [4; 20]);
    assert_eq!(fake.take_steps(), [(4, 1), (3, 3), (6, 6), (10, 10)]);

    // Two requests that outgrow the cache together, so that each loses its pages to the other.
    let prompts = [prompt(50, 1), prompt(50, 2)];
    let [first, second] =
        prompts.each_ref().map(|prompt| fake.greedy(prompt, 70).map(|chunk| chunk.unwrap().token_ids[0]));
    let (first, second): (Vec<_>, Vec<_>) = first.zip(second).unzip();
    assert_eq!([first, second], prompts.map(|prompt| reply_to(&prompt, 70)));
    assert!(fake.take_steps().iter().any(|&(_, rows)| rows > 1));
}

#[test]
fn prefill_is_chunked_and_the_last_token_is_never_run() {
    let fake = Fake::new(16);
    let completion = fake.greedy(&prompt(40, 0), 3).finish().unwrap();
    assert_eq!(completion.token_ids, reply_to(&prompt(40, 0), 3));
    assert_eq!(fake.take_steps(), [(16, 0), (16, 0), (8, 1), (1, 1), (1, 1)]);
}

#[test]
fn a_request_runs_only_what_the_previous_one_did_not() {
    let fake = Fake::new(CONTEXT);
    let second_turn = [prompt(50, 0), reply_to(&prompt(50, 0), 5), vec![1, 2, 3]].concat();
    let cases = [
        (prompt(50, 0), 0),
        (second_turn.clone(), 54),
        (second_turn, 57),
        (prompt(70, 1), 40),
        (prompt(33, 0), 32),
        (vec![5, 5], 0),
    ];
    for (prompt, cached) in cases {
        let completion = fake.greedy(&prompt, 5).finish().unwrap();
        assert_eq!(completion.token_ids, reply_to(&prompt, 5));
        assert_eq!((completion.usage.prompt_tokens, completion.usage.cached_tokens), (prompt.len(), cached));
        assert_eq!(fake.take_steps()[0], (prompt.len() - cached, 1));
    }
}

#[test]
fn logits_gives_every_row_and_leaves_the_prefix() {
    let fake = Fake::new(16);
    fake.greedy(&prompt(20, 0), 1).finish().unwrap();
    let tokens = prompt(50, 3);
    let logits = fake.engine.logits(&tokens, &|| Ok(())).unwrap();
    assert_eq!(logits.shape(), [50, VOCABULARY]);
    assert_eq!(logits.to_f32_vec().unwrap(), Vec::from_iter((1..=50).flat_map(|end| logits_after(&tokens[..end]))));
    assert_eq!(fake.greedy(&prompt(30, 0), 1).finish().unwrap().usage.cached_tokens, 20);
}

#[test]
fn an_interrupted_prefill_keeps_only_its_finished_chunks() {
    let fake = Fake::new(16);
    fake.greedy(&prompt(100, 1), 1).finish().unwrap();
    // One poll before the turn, then one in each step.
    let mut stream = fake.interruptible(&prompt(100, 2), 1, abort_after(2));
    assert_eq!(stream.next().unwrap().unwrap_err().to_string(), "interrupted");
    assert!(stream.next().is_none());
    let completion = fake.greedy(&prompt(100, 2), 4).finish().unwrap();
    assert_eq!((completion.token_ids, completion.usage.cached_tokens), (reply_to(&prompt(100, 2), 4), 40 + 16));
}

#[test]
fn replies_end_for_the_right_reason() {
    use FinishReason::{Length, Stop};
    let (fake, prompt) = (Fake::new(64), prompt(CONTEXT - 20, 0));
    let reply = reply_to(&prompt, 20);
    let ends = [reply[5], reply[3]];
    let first_end = reply.iter().position(|token| ends.contains(token)).unwrap() + 1;
    let plain = GenerateOptions::default;
    let cases = [
        (plain(), first_end, Stop),
        (plain().max_tokens(first_end), first_end, Stop),
        (plain().max_tokens(first_end - 1), first_end - 1, Length),
        (plain().max_tokens(0), 0, Length),
        (plain().ignore_eos(true), 20, Length),
        (plain().ignore_eos(true).max_tokens(usize::MAX), 20, Length),
    ];
    for (options, count, reason) in cases {
        let completion = fake.request(&prompt, &options, &ends).unwrap().finish().unwrap();
        assert_eq!((&completion.token_ids[..], completion.finish_reason), (&reply[..count], reason), "{options:?}");
        assert_eq!(completion.usage.completion_tokens, count);
    }
    let long = fake.request(&prompt, &plain().min_tokens(12), &ends).unwrap().finish().unwrap();
    assert!(long.token_ids.len() > 12 && long.token_ids[..12].iter().all(|token| !ends.contains(token)));
}

#[test]
fn bad_requests_are_refused_before_anything_runs() {
    let (fake, plain) = (Fake::new(16), GenerateOptions::default);
    let cases = [
        (vec![], plain(), "the prompt is empty"),
        (vec![1, 11], plain(), "token id 11 at index 1, but ids must be below 11"),
        (prompt(200, 0), plain(), "the prompt has 200 tokens, but the context holds 128"),
        (prompt(CONTEXT, 0), plain(), "the prompt has 128 tokens"),
        (vec![1], plain().temperature(-1.0), "temperature is -1"),
        (vec![1], plain().temperature(f32::NAN), "temperature is NaN"),
        (vec![1], plain().top_p(1.5), "top_p is 1.5"),
        (vec![1], plain().min_p(-0.5), "min_p is -0.5"),
        (vec![1], plain().repetition_penalty(0.0), "repetition_penalty is 0"),
        (vec![1], plain().presence_penalty(f32::INFINITY), "presence_penalty is inf"),
        (vec![1], plain().frequency_penalty(f32::NAN), "frequency_penalty is NaN"),
        (vec![1], plain().logit_bias([(2, f32::NAN)]), "logit_bias[2] is NaN"),
        (vec![1], plain().logit_bias([(11, 1.0)]), "logit_bias has token id 11"),
        (vec![1], plain().min_tokens(3).max_tokens(2), "min_tokens is 3"),
        (vec![1], plain().logprobs(12), "logprobs is 12"),
        (vec![1], plain().stop([""]), "empty string"),
        (vec![1], plain().stop(["."]), "stop needs a tokenizer"),
    ];
    for (prompt, options, message) in cases {
        let error = fake.request(&prompt, &options, &[]).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(message), "{error}");
    }
    let error = fake.engine.logits(&prompt(CONTEXT + 1, 0), &|| Ok(())).unwrap_err();
    assert!(error.to_string().contains("129 tokens, but the context holds 128"), "{error}");
    assert_eq!(fake.take_steps(), []);
}

#[test]
fn closing_aborts_a_running_step_and_frees_the_program() {
    let fake = Fake::new(16);
    let mut idle = fake.greedy(&prompt(5, 0), 10);
    idle.next().unwrap().unwrap();
    let (engine, running) = (fake.engine.clone(), abort_after(2));
    let close_in_a_step = Arc::new(move || {
        if running().is_err() {
            engine.close();
        }
        Ok(())
    });
    let aborted = fake.interruptible(&prompt(100, 0), 10, close_in_a_step).finish();

    assert_eq!(fake.take_steps(), [(5, 1), (16, 0), (16, 0)]);
    assert_eq!(Arc::strong_count(&fake.program), 1);
    let later = fake.request(&[1], &GenerateOptions::default(), &[]);
    for error in [aborted.unwrap_err(), idle.next().unwrap().unwrap_err(), later.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Aborted);
    }
}

#[test]
fn threads_that_compete_for_pages_all_get_their_own_reply() {
    let fake = &Fake::new(16);
    thread::scope(|scope| {
        for branch in 0..6 {
            scope.spawn(move || {
                for tokens in [100, 45, 70] {
                    let prompt = prompt(tokens, branch);
                    assert_eq!(fake.greedy(&prompt, 20).finish().unwrap().token_ids, reply_to(&prompt, 20));
                }
            });
        }
    });
}

#[derive(Clone, Debug)]
enum Action {
    Start { tokens: usize, branch: u32, polls: usize },
    Read(usize),
    Abandon(usize),
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let start = (1..CONTEXT - 8, 0..3u32, 0..40usize);
    let start = start.prop_map(|(tokens, branch, polls)| Action::Start { tokens, branch, polls });
    vec(
        prop_oneof![2 => start, 10 => (0..8usize).prop_map(Action::Read), 1 => (0..8usize).prop_map(Action::Abandon)],
        80,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::with_cases(100) })]

    #[test]
    fn interleaved_interrupted_and_abandoned_streams_never_mislead(chunk in 1..50usize, actions in actions()) {
        let fake = Fake::new(chunk);
        let mut live: Vec<(Stream, Vec<u32>)> = Vec::new();
        for action in actions {
            let count = live.len();
            match action {
                Action::Start { tokens, branch, polls } => {
                    let prompt = prompt(tokens, branch);
                    live.push((fake.interruptible(&prompt, 8, abort_after(polls)), prompt));
                }
                Action::Read(pick) if count > 0 => {
                    let (stream, tokens) = &mut live[pick % count];
                    match stream.next() {
                        Some(Ok(chunk)) => {
                            prop_assert_eq!(&chunk.token_ids, &reply_to(tokens, 1));
                            tokens.extend(chunk.token_ids);
                        }
                        Some(Err(error)) => prop_assert_eq!(error.to_string(), "interrupted"),
                        None => drop(live.swap_remove(pick % count)),
                    }
                }
                Action::Abandon(pick) if count > 0 => drop(live.swap_remove(pick % count)),
                _ => {}
            }
        }
        let whole_cache = prompt(CONTEXT - 1, 0);
        prop_assert_eq!(fake.greedy(&whole_cache, 1).finish().unwrap().token_ids, reply_to(&whole_cache, 1));
    }
}
