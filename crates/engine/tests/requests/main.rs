//! Single requests against a fake model: chunks, prefix reuse, endings and speculation.

mod fake;
mod together;

use fake::{CONTEXT, Fake, VOCABULARY, logits_after, reply_to, roomy, tight};
use hotshoe_engine::{Caller, FinishReason, GenerateOptions, Guesses};
use hotshoe_tensor::ErrorKind;

/// Prompts with the same `branch` share all of the shorter one; others share 40 tokens.
fn prompt(tokens: usize, branch: u32) -> Vec<u32> {
    (0..tokens as u32).map(|index| (index * 7 + if index < 40 { 0 } else { branch }) % VOCABULARY as u32).collect()
}

#[test]
fn right_guesses_grow_longer_and_save_steps() {
    let fake = Fake::guessing(tight(16), Some(Guesses::Draft(Fake::new(tight(16)).engine)));
    assert_eq!(fake.greedy(&prompt(5, 0), 42).finish().unwrap().token_ids, reply_to(&prompt(5, 0), 42));
    assert_eq!(fake.take_steps(), [(5, 1), (4, 4), (8, 8), (16, 16), (13, 13)]);
}

#[test]
fn a_lookup_continues_a_pattern_and_wrong_guesses_change_nothing() {
    let fake = Fake::guessing(tight(16), Some(Guesses::Lookup));
    let options = GenerateOptions::default().max_tokens(20).logit_bias([(4, 1e3)]);
    assert_eq!(fake.request(&[4; 4], &options, &[]).unwrap().finish().unwrap().token_ids, [4; 20]);
    assert_eq!(fake.take_steps(), [(4, 1), (4, 4), (8, 8), (7, 7)]);

    // Two requests that outgrow the cache together, so that one loses its pages.
    let prompts = [prompt(50, 1), prompt(50, 2)];
    let [first, second] =
        prompts.each_ref().map(|prompt| fake.greedy(prompt, 70).map(|chunk| chunk.unwrap().token_ids[0]));
    let (first, second): (Vec<_>, Vec<_>) = first.zip(second).unzip();
    assert_eq!([first, second], prompts.map(|prompt| reply_to(&prompt, 70)));
    assert!(fake.take_steps().iter().any(|&(_, rows)| rows > 1));
}

#[test]
fn prefill_is_chunked_and_the_last_token_is_never_run() {
    let fake = Fake::new(tight(16));
    let completion = fake.greedy(&prompt(40, 0), 3).finish().unwrap();
    assert_eq!(completion.token_ids, reply_to(&prompt(40, 0), 3));
    assert_eq!(fake.take_steps(), [(16, 0), (16, 0), (8, 1), (1, 1), (1, 1)]);
}

#[test]
fn a_request_runs_only_what_no_earlier_one_did() {
    let fake = Fake::new(roomy(CONTEXT));
    let second_turn = [prompt(50, 0), reply_to(&prompt(50, 0), 5), vec![1, 2, 3]].concat();
    let cases = [
        (prompt(50, 0), 0),
        (second_turn.clone(), 54),
        (second_turn, 57),
        (prompt(70, 1), 40),
        (prompt(33, 0), 32),
        (vec![5, 5], 0),
        (prompt(75, 1), 70),
    ];
    for (prompt, cached) in cases {
        let completion = fake.greedy(&prompt, 5).finish().unwrap();
        assert_eq!(completion.token_ids, reply_to(&prompt, 5));
        assert_eq!((completion.usage.prompt_tokens, completion.usage.cached_tokens), (prompt.len(), cached));
        assert_eq!(fake.take_steps()[0], (prompt.len() - cached, 1));
    }
}

#[test]
fn logits_and_scores_give_every_row() {
    let (fake, tokens) = (Fake::new(tight(16)), prompt(50, 3));
    fake.greedy(&prompt(20, 0), 1).finish().unwrap();
    let logits = fake.engine.logits(&tokens, None, &Caller::default()).unwrap();
    assert_eq!(logits.shape(), [50, VOCABULARY]);
    assert_eq!(logits.to_f32_vec().unwrap(), Vec::from_iter((1..=50).flat_map(|end| logits_after(&tokens[..end]))));

    let continuations = vec![prompt(70, 1), vec![], vec![3]];
    let scores = fake.engine.score((&tokens, continuations.clone()), Default::default(), &Caller::default()).unwrap();
    for (scores, continuation) in scores.iter().zip(&continuations) {
        assert_eq!(scores.len(), continuation.len());
        for (place, score) in scores.iter().enumerate() {
            let row = logits_after(&[&tokens, &continuation[..place]].concat());
            let expected = row[continuation[place] as usize] - row.iter().map(|logit| logit.exp()).sum::<f32>().ln();
            assert!((score - expected).abs() < 1e-5, "{score} is not {expected}");
        }
    }
}

#[test]
fn replies_end_for_the_right_reason() {
    use FinishReason::{Length, Stop};
    let (fake, prompt) = (Fake::new(tight(64)), prompt(CONTEXT - 20, 0));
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
    let (fake, plain) = (Fake::new(tight(16)), GenerateOptions::default);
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
        (vec![1], plain().n(0), "n is 0"),
        (vec![1], plain().beam_size(257), "beam_size is 257"),
        (vec![1], plain().beam_size(2).n(3), "n is 3, but must be at most beam_size"),
        (vec![1], plain().beam_size(2).temperature(1.0), "temperature is given"),
        (vec![1], plain().length_penalty(2.0), "length_penalty is for beam search"),
        (vec![1], plain().stop([""]), "empty string"),
        (vec![1], plain().stop(["."]), "stop needs a tokenizer"),
    ];
    for (prompt, options, message) in cases {
        let error = fake.request(&prompt, &options, &[]).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(message), "{error}");
    }
    let error = fake.engine.logits(&prompt(CONTEXT + 1, 0), None, &Caller::default()).unwrap_err();
    assert!(error.to_string().contains("129 tokens, but the context holds 128"), "{error}");
    assert_eq!(fake.take_steps(), []);
}
