//! The engine's work on one window of audio: its language, and its tokens with the fallback to higher temperatures.

use std::{io::Write, sync::Arc};

use flate2::{Compression, write::ZlibEncoder};
use hotshoe_engine::{Request, Source};
use hotshoe_kernels::sampling;
use hotshoe_tensor::{Result, error};

use super::{job::Job, rules::SpeechRules};
use crate::{Completion, GenerateOptions};

/// Every request that shares a window shares the encoder's work on it.
pub(super) struct Window<'a> {
    pub job: &'a Job,
    pub source: Arc<Source>,
    /// Its first frame.
    pub seek: usize,
    /// Whether it has no sound at all.
    pub is_blank: bool,
}

/// What the model has written for a window.
pub(super) struct Reading {
    /// Without the end token.
    pub tokens: Vec<u32>,
    /// One for each token, if words are wanted.
    pub logprobs: Vec<f32>,
    pub temperature: f32,
    pub avg_logprob: f32,
    pub compression_ratio: f32,
}

impl Window<'_> {
    /// The probability of each token after the start token, which ends `prompt`. This is where the model names the
    /// language, or says that nothing is spoken.
    pub fn first_impression(&self, prompt: &[u32]) -> Result<Vec<f32>> {
        let Job { model, caller, .. } = self.job;
        let mut logits = model.engine.last_logits(&self.source, prompt, caller)?;
        let best = sampling::max(model.isa, &logits);
        let total = sampling::weigh(model.isa, &mut logits, best, 1.0) as f32;
        logits.iter_mut().for_each(|weight| *weight /= total);
        Ok(logits)
    }

    /// The first reading that passes the thresholds, or else the last; none if the window is silent.
    pub fn read(&self, prompt: &[u32], no_speech_prob: f32) -> Result<Option<Reading>> {
        let options = &self.job.options;
        // The model would write a word such as "you", and be fairly sure of it.
        if self.is_blank && options.no_speech_threshold.is_some() {
            return Ok(None);
        }
        let may_be_silent = options.no_speech_threshold.is_some_and(|most| no_speech_prob > most);
        let mut last = None;
        for (attempt, &temperature) in options.temperatures.iter().enumerate() {
            let reading = self.read_at(temperature, attempt, prompt)?;
            let is_unsure = options.logprob_threshold.is_some_and(|least| reading.avg_logprob < least);
            if may_be_silent && (is_unsure || options.logprob_threshold.is_none()) {
                return Ok(None);
            }
            let repeats = options.compression_ratio_threshold.is_some_and(|most| reading.compression_ratio > most);
            last = Some(reading);
            if !is_unsure && !repeats {
                break;
            }
        }
        Ok(last)
    }

    fn read_at(&self, temperature: f32, attempt: usize, prompt: &[u32]) -> Result<Reading> {
        let Job { model, options, caller, .. } = self.job;
        let mut decoding = GenerateOptions::default().temperature(temperature);
        decoding = match temperature > 0.0 {
            // Each sample adds 1 to the seed, so that every draw of a transcription has a seed of its own.
            true => decoding.n(options.best_of).seed(options.seed ^ ((self.seek as u64) << 24 | (attempt as u64) << 8)),
            false => decoding.beam_size(options.beam_size),
        };
        if options.word_timestamps || !decoding.searches_beams() {
            decoding = decoding.logprobs(0);
        }
        let rules =
            SpeechRules { vocabulary: model.vocabulary.clone(), timestamps: options.timestamps, isa: model.isa };
        let request = Request {
            source: Some(self.source.clone()),
            rules: Some(Arc::new(rules)),
            end_tokens: &[model.vocabulary.end],
            ..Request::new(prompt.to_vec(), &decoding)
        };
        let candidates = model.engine.check(request)?.complete(caller)?.candidates.into_iter();
        let best = candidates.max_by(|one, other| avg_logprob(one).total_cmp(&avg_logprob(other)));
        let best = best.ok_or_else(|| error!(Internal, "a bug in Hotshoe: a request gave no reply"))?;

        let (avg_logprob, mut tokens) = (avg_logprob(&best), best.token_ids);
        tokens.pop_if(|token| *token == model.vocabulary.end);
        let logprobs = best.logprobs.iter().flatten().map(|entry| entry.logprob).collect();
        let compression_ratio = compression_ratio(self.job.text(&tokens)?.trim());
        Ok(Reading { tokens, logprobs, temperature, avg_logprob, compression_ratio })
    }
}

/// Over all tokens, the end token included. That is also a beam's score.
fn avg_logprob(reply: &Completion) -> f32 {
    let sum = || reply.logprobs.iter().flatten().map(|entry| entry.logprob).sum::<f32>();
    reply.score.unwrap_or_else(|| sum() / reply.token_ids.len() as f32)
}

fn compression_ratio(text: &str) -> f32 {
    // At lower levels this encoder misses the three-byte matches that zlib finds.
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::best());
    let compressed = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
    compressed.map_or(0.0, |bytes| text.len() as f32 / bytes.len() as f32)
}
