//! The sampler against a plain version that sorts the vocabulary in float64.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

const BANNED: f32 = f32::NEG_INFINITY;

/// Each token's probability after the filters. `slack` scales `top_p` and `min_p` towards keeping more.
fn plain_distribution(logits: &[f32], options: &GenerateOptions, slack: f64) -> Vec<f64> {
    let mut sorted: Vec<f64> = logits.iter().map(|&logit| logit.into()).collect();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let best = sorted[0];
    let weight = |logit: f64| ((logit - best) / f64::from(options.temperature.unwrap())).exp();
    if let Some(&kth) = options.top_k.and_then(|k| sorted.get(k.checked_sub(1)?)) {
        sorted.retain(|&logit| logit >= kth);
    }
    let nucleus = sorted.iter().map(|&logit| weight(logit)).sum::<f64>() * f64::from(options.top_p.unwrap_or(1.0));
    let (mut floor, mut mass) = (best, 0.0);
    for &logit in &sorted {
        if mass < nucleus * slack && weight(logit) * slack >= options.min_p.unwrap_or(0.0).into() {
            floor = logit;
        }
        mass += weight(logit);
    }
    let kept = logits.iter().map(|&logit| if f64::from(logit) >= floor { weight(logit.into()) } else { 0.0 });
    let total: f64 = kept.clone().sum();
    kept.map(|weight| weight / total).collect()
}

/// Checks that each of `fractions` draws the token that the plain distribution has there.
fn check_draws(logits: &[f32], options: &GenerateOptions, fractions: impl IntoIterator<Item = f64>) {
    // A token within rounding of a filter's edge may fall on either side.
    let distributions = [1.0 - 1e-5, 1.0, 1.0 + 1e-5].map(|slack| plain_distribution(logits, options, slack));
    let mut filters = Filters::new(Isa::select().unwrap(), options).unwrap();
    for fraction in fractions {
        let token =
            filters.draw(&mut logits.to_vec(), logits.iter().copied().fold(BANNED, f32::max), fraction) as usize;
        let covers = |chances: &Vec<f64>| {
            let before: f64 = chances[..token].iter().sum();
            chances[token] > 0.0 && (before - 1e-5..before + chances[token] + 1e-5).contains(&fraction)
        };
        assert!(distributions.iter().any(covers), "token {token} at {fraction}, with {options:?}");
    }
}

fn sample_once(options: &GenerateOptions, prompt: &[u32], reply: &[u32], logits: &[f32]) -> Result<u32> {
    let mut sampler = Sampler::new(options, logits.len(), prompt.len(), &[0])?;
    Ok(sampler.sample(&[prompt, reply].concat(), &mut logits.to_vec())?.0)
}

/// Rows with ties, bans and ragged lengths. The first logit is finite.
fn rows() -> impl Strategy<Value = Vec<f32>> {
    let logit = prop_oneof![8 => -12f32..12.0, 2 => (-3..3).prop_map(|tie| tie as f32), 1 => Just(BANNED)];
    (-12f32..12.0, vec(logit, 0..400)).prop_map(|(first, rest)| [vec![first], rest].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn a_draw_lands_where_the_sorted_distribution_says(
        logits in rows(),
        temperature in prop_oneof![0.05f32..3.0, Just(1e-30), Just(50.0)],
        top_k in prop_oneof![Just(0), 1..8usize, 1..500usize],
        top_p in prop_oneof![Just(1.0), Just(0.0), 0f32..1.0],
        min_p in prop_oneof![3 => Just(0.0), 1 => Just(1.0), 3 => 0f32..0.3],
        fractions in vec(prop_oneof![8 => 0f64..1.0, 1 => Just(0.0), 1 => Just(1f64.next_down())], 8),
    ) {
        let options = GenerateOptions::default().temperature(temperature).top_k(top_k).top_p(top_p).min_p(min_p);
        check_draws(&logits, &options, fractions);
    }

    #[test]
    fn greedy_takes_the_first_of_the_best(logits in rows()) {
        let best = logits.iter().copied().fold(BANNED, f32::max);
        let token = sample_once(&GenerateOptions::default(), &[1], &[], &logits).unwrap();
        prop_assert_eq!(Some(token as usize), logits.iter().position(|&logit| logit == best));
    }

    #[test]
    fn logprobs_come_from_the_raw_logits(logits in rows(), count in 0..20usize, padding in 0..3usize) {
        let candidates = logits.len().saturating_sub(padding).max(1);
        let count = count.min(candidates);
        let options = GenerateOptions::default().logprobs(count).temperature(0.5).top_k(3).repetition_penalty(2.0);
        let mut sampler = Sampler::new(&options.seed(1).logit_bias([(0, 5.0)]), candidates, 2, &[]).unwrap();
        let (token, logprobs) = sampler.sample(&[0, 1], &mut logits.clone()).unwrap();
        let TokenLogprobs { token_id, logprob, top } = logprobs.unwrap();

        let mut ranked = Vec::from_iter(0..candidates as u32);
        ranked.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
        prop_assert_eq!(token_id, token);
        prop_assert_eq!(&top.iter().map(|&(id, _)| id).collect::<Vec<_>>(), &ranked[..count]);
        let log_total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
        for (id, logprob) in top.into_iter().chain([(token, logprob)]) {
            let expected = (f64::from(logits[id as usize]) - log_total) as f32;
            prop_assert!(logprob == expected || (logprob - expected).abs() < 1e-5, "{logprob} is not {expected}");
        }
    }
}

/// Only in long rows is the nucleus bisected. Coarse steps make more ties at its edge than bisecting can part.
#[test]
fn draws_from_long_rows_land_where_the_sorted_distribution_says() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut uniform = || (random.next_u64() >> 40) as f32 / (1 << 24) as f32;
    for (spread, step) in [(0.01, 1e-9), (1.0, 1e-6), (8.0, 1e-6), (40.0, 1e-6), (2.0, 1.0), (0.0, 1.0)] {
        let logits = Vec::from_iter((0..6000).map(|_| ((uniform() + uniform()) * spread / step).round() * step));
        let plain = || GenerateOptions::default().temperature(0.8);
        let nuclei = [0.0, 0.3, 0.9, 0.99].map(|top_p| plain().top_p(top_p));
        for options in nuclei.into_iter().chain([plain().top_k(3000).top_p(0.7), plain().min_p(0.1)]) {
            check_draws(&logits, &options, (0..50).map(|_| uniform().into()));
        }
    }
}

#[test]
fn samples_follow_the_distribution() {
    const DRAWS: usize = 20_000;
    let logits = [2.0, -1.0, 0.5, 1.5, BANNED, 0.0, -3.0, 1.0];
    let plain = GenerateOptions::default().temperature(1.3).seed(3);
    for options in [plain.clone(), plain.clone().top_k(3), plain.clone().top_p(0.8), plain.clone().min_p(0.2)] {
        let mut sampler = Sampler::new(&options, logits.len(), 1, &[]).unwrap();
        let mut counts = [0.0; 8];
        for _ in 0..DRAWS {
            counts[sampler.sample(&[0], &mut logits.clone()).unwrap().0 as usize] += 1.0;
        }
        for (count, chance) in counts.into_iter().zip(plain_distribution(&logits, &options, 1.0)) {
            let (mean, deviation) = (DRAWS as f64 * chance, (DRAWS as f64 * chance * (1.0 - chance)).sqrt());
            assert!((count - mean).abs() <= 4.0 * deviation, "{count} draws where {mean} were due, with {options:?}");
        }
    }
}

#[test]
fn only_a_seed_makes_sampling_repeat() {
    let draws = |options: GenerateOptions| {
        let mut sampler = Sampler::new(&options.temperature(1.0), 256, 1, &[]).unwrap();
        [(); 16].map(|()| sampler.sample(&[0], &mut [0.0; 256]).unwrap().0)
    };
    let unseeded = GenerateOptions::default;
    assert_eq!(draws(unseeded().seed(1)), draws(unseeded().seed(1)));
    assert_ne!(draws(unseeded().seed(1)), draws(unseeded().seed(2)));
    assert_ne!(draws(unseeded()), draws(unseeded()));
}

#[test]
fn penalties_change_the_logits_that_they_should() {
    let (prompt, reply) = ([1, 2, 3], [1, 4, 4, 1]);
    let plain = GenerateOptions::default;
    let cases = [
        (plain(), [4.0, 4.0, -4.0, 4.0, 4.0, 4.0]),
        (plain().repetition_penalty(2.0), [4.0, 2.0, -8.0, 2.0, 2.0, 4.0]),
        (plain().presence_penalty(0.5), [4.0, 3.5, -4.0, 4.0, 3.5, 4.0]),
        (plain().frequency_penalty(0.5), [4.0, 3.0, -4.0, 4.0, 3.0, 4.0]),
        (plain().logit_bias([(1, 2.0), (5, BANNED)]).repetition_penalty(2.0), [4.0, 3.0, -8.0, 2.0, 2.0, BANNED]),
        (plain().no_repeat_ngram_size(1), [4.0, BANNED, BANNED, BANNED, BANNED, 4.0]),
        (plain().no_repeat_ngram_size(2), [4.0, 4.0, BANNED, 4.0, BANNED, 4.0]),
        (plain().no_repeat_ngram_size(3), [4.0, 4.0, -4.0, 4.0, 4.0, 4.0]),
        (plain().no_repeat_ngram_size(usize::MAX), [4.0, 4.0, -4.0, 4.0, 4.0, 4.0]),
        (plain().min_tokens(5), [BANNED, 4.0, -4.0, 4.0, 4.0, 4.0]),
        (plain().min_tokens(4), [4.0, 4.0, -4.0, 4.0, 4.0, 4.0]),
    ];
    for (options, expected) in cases {
        let mut logits = [4.0, 4.0, -4.0, 4.0, 4.0, 4.0];
        Penalties::new(&options, prompt.len(), &[0]).apply(&[&prompt[..], &reply].concat(), &mut logits);
        assert_eq!(logits, expected, "{options:?}");
    }
}

#[test]
fn padding_is_never_sampled() {
    for temperature in [0.0, 5.0] {
        let options = GenerateOptions::default().temperature(temperature).logit_bias([(3, 100.0)]).seed(0);
        let mut sampler = Sampler::new(&options.repetition_penalty(1.1), 2, 1, &[3]).unwrap();
        assert!((0..50).all(|_| sampler.sample(&[3], &mut [0.0, 1.0, 50.0, 60.0]).unwrap().0 < 2));
    }
}

#[test]
fn unusable_logits_are_errors() {
    for (at, bad) in [(0, f32::NAN), (70, f32::NAN), (99, f32::INFINITY)] {
        let mut logits = [0.0; 100];
        logits[at] = bad;
        let error = sample_once(&GenerateOptions::default(), &[1], &[], &logits).unwrap_err();
        assert!(error.to_string().contains(&format!("token {at} the logit {bad}")), "{error}");
    }
    let error = sample_once(&GenerateOptions::default().no_repeat_ngram_size(1), &[0], &[1], &[1.0, 2.0]).unwrap_err();
    assert!(error.to_string().contains("leave no token"), "{error}");
}

#[test]
fn extreme_options_still_give_a_token() {
    let sampling = || GenerateOptions::default().seed(0).temperature(1.0);
    let cases = [
        sampling().repetition_penalty(1e-40),
        sampling().frequency_penalty(f32::MIN).presence_penalty(f32::MIN),
        sampling().logit_bias([(1, f32::MAX)]).min_p(0.5),
        sampling().logit_bias([(1, 10.0)]).temperature(f32::from_bits(1)).min_p(1.0),
        sampling().logit_bias([(0, BANNED), (2, BANNED)]).temperature(f32::MAX).min_p(1e-30),
    ];
    for options in cases {
        assert_eq!(sample_once(&options, &[3], &[1, 1], &[5.0, 1.0, 5.0]).unwrap(), 1, "{options:?}");
    }
}
