//! `hotshoe bench`, whose flags and tests are llama-bench's.

use std::time::Instant;

use clap::{Args, value_parser};
use hotshoe::{GenerateOptions, Generator, Result};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::json;

use crate::{
    flags::ModelFlags,
    invalid,
    output::{Outcome, write_line},
    progress,
};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    model: ModelFlags,
    /// The lengths of the prompts to read; 0 is none
    #[arg(short = 'p', long, value_name = "N,...", value_delimiter = ',', default_value = "512")]
    n_prompt: Vec<u32>,
    /// The numbers of tokens to generate; 0 is none
    #[arg(short = 'n', long, value_name = "N,...", value_delimiter = ',', default_value = "128")]
    n_gen: Vec<u32>,
    /// The tokens that the context already holds when a test starts
    #[arg(short = 'd', long, value_name = "N,...", value_delimiter = ',', default_value = "0")]
    n_depth: Vec<u32>,
    /// The timed runs of each test, after one to warm up
    #[arg(short, long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    repetitions: u32,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

/// Reads `n_prompt` tokens or generates `n_gen`, after `n_depth` others. One of the first two is 0.
#[derive(Clone, Copy)]
struct Test {
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
}

impl Bench {
    pub fn run(self) -> Outcome {
        let tests = self.tests();
        if tests.is_empty() {
            return Err(invalid("-p and -n are both 0, but one must be at least 1".into()).into());
        }
        let generator = self.model.load()?;
        let (info, model) = (generator.info(), self.model.model.to_string_lossy());
        if let Some(test) = tests.iter().find(|test| test.context() > info.context) {
            let (name, needed, context) = (test.name(), test.context(), info.context);
            return Err(invalid(format!("{name} needs a context of {needed} tokens, but it holds {context}")).into());
        }

        if !self.json {
            write_line(format_args!(
                "{model}: {}, {} on {}, {} threads",
                info.weights, info.isa, info.device, info.threads
            ))?;
            write_line(format_args!("{:<16} {:>10}", "test", "tokens/s"))?;
        }
        let mut runner = Runner::new(&generator);
        let mut results = Vec::new();
        for test in tests {
            let rates = runner.measure(test, self.repetitions)?;
            let (mean, deviation) = mean_and_deviation(&rates);
            if !self.json {
                write_line(format_args!("{:<16} {mean:>10.2} ± {deviation:.2}", test.name()))?;
            }
            results.push(json!({
                "test": test.name(), "n_prompt": test.n_prompt, "n_gen": test.n_gen, "n_depth": test.n_depth,
                "tokens_per_second": mean, "standard_deviation": deviation, "samples": rates,
            }));
        }
        if self.json {
            write_line(json!({
                "model": model, "architecture": info.architecture, "weights": info.weights,
                "backend": info.backend.name(), "device": info.device, "isa": info.isa, "threads": info.threads,
                "results": results,
            }))?;
        }
        Ok(())
    }

    fn tests(&self) -> Vec<Test> {
        let sizes = self.n_prompt.iter().map(|&n| (n, 0)).chain(self.n_gen.iter().map(|&n| (0, n)));
        let at_depth = |&depth: &u32| {
            let test = move |(p, n)| Test { n_prompt: p as usize, n_gen: n as usize, n_depth: depth as usize };
            sizes.clone().filter(|&size| size != (0, 0)).map(test)
        };
        self.n_depth.iter().flat_map(at_depth).collect()
    }
}

impl Test {
    fn name(self) -> String {
        let name = if self.n_gen == 0 { format!("pp{}", self.n_prompt) } else { format!("tg{}", self.n_gen) };
        if self.n_depth == 0 { name } else { format!("{name} @ d{}", self.n_depth) }
    }

    /// The last token that is sampled takes a place too.
    fn context(self) -> usize {
        self.n_depth + self.n_prompt + self.n_gen + 1
    }
}

struct Runner<'a> {
    generator: &'a Generator,
    random: Xoshiro256PlusPlus,
    /// The last run's prompt. Its first `n_depth` tokens are kept for the next, which finds them in the KV cache.
    tokens: Vec<u32>,
}

impl<'a> Runner<'a> {
    fn new(generator: &'a Generator) -> Self {
        Self { generator, random: Xoshiro256PlusPlus::seed_from_u64(0), tokens: Vec::new() }
    }

    /// The tokens per second of each repetition.
    fn measure(&mut self, test: Test, repetitions: u32) -> Result<Vec<f64>> {
        let bar = progress::bar("{msg} {wide_bar} {pos}/{len}").with_message(test.name());
        bar.set_length(repetitions.into());
        // This one also fills the context to the test's depth.
        self.run_once(test)?;
        (0..repetitions).map(|_| self.run_once(test).inspect(|_| bar.inc(1))).collect()
    }

    /// Generating starts from a prompt of one new token, so that `n_gen` tokens take `n_gen` steps of one token each.
    fn run_once(&mut self, test: Test) -> Result<f64> {
        let vocabulary = self.generator.info().vocabulary as u32;
        let previous = self.tokens.get(test.n_depth).copied();
        self.tokens.truncate(test.n_depth);
        self.tokens.resize_with(test.n_depth + test.n_prompt.max(1), || self.random.random_range(0..vocabulary));
        // The timed tokens must differ from the last run's at once, or the cache would answer for them.
        if let Some(first) = self.tokens.get_mut(test.n_depth).filter(|first| Some(**first) == previous) {
            *first = (*first + 1) % vocabulary;
        }

        let greedy = GenerateOptions::default().temperature(0.0).repetition_penalty(1.0).no_repeat_ngram_size(0);
        let (options, start) = (greedy.ignore_eos(true).max_tokens(test.n_gen.max(1)), Instant::now());
        self.generator.generate(&self.tokens, &options)?;
        Ok((test.n_prompt + test.n_gen) as f64 / start.elapsed().as_secs_f64())
    }
}

/// The deviation is the sample's, and 0 for a single value.
fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, (squares / (count - 1.0).max(1.0)).sqrt())
}
