//! One recording's way from audio to a transcript, window by window.

use std::sync::Arc;

use hotshoe_audio::{FRAME_RATE, Spectrogram};
use hotshoe_engine::{Caller, Source};
use hotshoe_tensor::Result;
use hotshoe_text::Tokenizer;

use super::{
    AudioProgress, Segment, TranscribeOptions, Transcript, Whisper,
    cut::{Cut, cut},
    window::{Reading, Window},
};
use crate::Audio;

/// A text that needed more than this temperature is too doubtful to prompt the next window.
const DOUBTFUL_TEMPERATURE: f32 = 0.5;

/// Told the new segments, and how far the transcription has come.
pub(super) type Listener = Box<dyn Fn(&[Segment], AudioProgress) + Send>;

/// Options that have been checked against the model.
#[derive(Clone)]
pub(super) struct Job {
    pub model: Arc<Whisper>,
    pub tokenizer: Tokenizer,
    pub options: TranscribeOptions,
    /// None if it is to be detected.
    pub language: Option<&'static str>,
    pub prompt: Vec<u32>,
    pub caller: Caller,
}

/// Where a transcription has come to.
struct State {
    transcript: Transcript,
    /// The recording's length, and the next window's start.
    frames: usize,
    seek: usize,
    /// The tokens that the next window is to follow.
    context: Vec<u32>,
}

impl Job {
    pub fn run(&self, audio: &Audio, listener: &Listener) -> Result<Transcript> {
        let shape = &self.model.shape;
        let mut spectrogram = Spectrogram::new(audio, shape.bands, shape.frames, &*self.caller.interrupt)?;
        let (duration, frames) = (spectrogram.duration(), spectrogram.frames());
        let language = self.language.unwrap_or_default().to_owned();
        let transcript = Transcript { language, language_probability: 1.0, duration, ..Transcript::default() };
        let mut state = State { transcript, frames, seek: 0, context: self.prompt.clone() };
        listener(&[], AudioProgress { index: 0, seconds: 0.0, duration });
        loop {
            let source = Source::audio(spectrogram.window(state.seek)?, shape.positions);
            let window = Window { job: self, source, seek: state.seek, is_blank: spectrogram.is_blank() };
            let segments = self.hear(&window, &mut state)?;
            let has_ended = state.seek >= frames;
            let seconds = if has_ended { duration } else { seconds(state.seek) };
            listener(&segments, AudioProgress { index: 0, seconds, duration });
            state.transcript.segments.extend(segments);
            if has_ended {
                let text: String = state.transcript.segments.iter().map(|segment| &*segment.text).collect();
                return Ok(Transcript { text: text.trim().to_owned(), ..state.transcript });
            }
        }
    }

    /// Gives a window's segments, and moves `state` past them.
    fn hear(&self, window: &Window, state: &mut State) -> Result<Vec<Segment>> {
        let (Self { model, options, .. }, vocabulary) = (self, &*self.model.vocabulary);
        let lead = Vec::from_iter(state.context.first().map(|_| vocabulary.previous));
        let lead = [&lead[..], &state.context].concat();
        let impression = window.first_impression(&[&lead[..], &[vocabulary.start]].concat())?;
        if state.transcript.language.is_empty() {
            // A prompt would sway it.
            let unprompted = (!lead.is_empty()).then(|| window.first_impression(&[vocabulary.start])).transpose()?;
            (state.transcript.language, state.transcript.language_probability) =
                self.likeliest_language(unprompted.as_ref().unwrap_or(&impression));
        }
        let no_speech_prob = impression[vocabulary.no_speech as usize];
        let prompt = [lead, vocabulary.instruction(&state.transcript.language, options.task, options.timestamps)];
        let frames = model.shape.frames.min(state.frames - window.seek);
        let reading = if frames > 0 { window.read(&prompt.concat(), no_speech_prob)? } else { None };
        let Some(reading) = reading else {
            state.seek += frames;
            return Ok(Vec::new());
        };

        let (cuts, resume) = cut(&reading.tokens, vocabulary);
        let frames = resume.map_or(frames, |position| frames.min(position * model.stride()));
        state.seek += frames;
        self.remember(&reading, &cuts, &mut state.context);
        let time = |position: usize| seconds(window.seek + position * model.stride()).min(state.transcript.duration);
        let segment = |cut: &Cut| {
            let token_ids = reading.tokens[cut.tokens.clone()].to_vec();
            Ok(Segment {
                start: time(cut.start),
                end: time(cut.end.unwrap_or(model.shape.positions).max(cut.start)),
                text: self.text(&token_ids)?,
                words: Vec::new(),
                token_ids,
                seek: window.seek,
                temperature: reading.temperature,
                avg_logprob: reading.avg_logprob,
                compression_ratio: reading.compression_ratio,
                no_speech_prob,
            })
        };
        let mut segments = cuts.iter().map(segment).collect::<Result<Vec<_>>>()?;
        if options.word_timestamps {
            window.add_words(&mut segments, &reading.logprobs, frames, &state.transcript)?;
        }
        segments.retain(|segment| !segment.text.trim().is_empty());
        Ok(segments)
    }

    /// With its share among the languages.
    fn likeliest_language(&self, probabilities: &[f32]) -> (String, f32) {
        let languages = self.model.vocabulary.languages.iter();
        let languages = languages.map(|(code, token)| (code, probabilities[*token as usize]));
        let total: f32 = languages.clone().map(|(_, probability)| probability).sum();
        let best = languages.rev().max_by(|one, other| one.1.total_cmp(&other.1));
        best.map(|(code, probability)| (code.clone(), probability / total.max(f32::MIN_POSITIVE))).unwrap_or_default()
    }

    /// Makes `context` what the next window is to follow.
    fn remember(&self, reading: &Reading, cuts: &[Cut], context: &mut Vec<u32>) {
        if !self.options.condition_on_previous_text || reading.temperature > DOUBTFUL_TEMPERATURE {
            return context.clone_from(&self.prompt);
        }
        for cut in cuts {
            context.extend(match &reading.tokens[cut.tokens.clone()] {
                // That timestamp starts a segment which is yet to be read.
                [finished @ .., _] if finished.len() > 1 && self.ends_in_time(finished) => finished,
                tokens => tokens,
            });
        }
        context.drain(..context.len().saturating_sub(self.model.longest_prompt()));
    }

    fn ends_in_time(&self, tokens: &[u32]) -> bool {
        tokens.last().is_some_and(|&token| self.model.vocabulary.position(token).is_some())
    }

    /// The text of `tokens`, without their timestamps.
    pub fn text(&self, tokens: &[u32]) -> Result<String> {
        let text = tokens.iter().filter(|&&token| self.model.vocabulary.is_text(token));
        let bytes = text.map(|&token| self.tokenizer.token_bytes(token)).collect::<Result<Vec<_>>>()?;
        Ok(String::from_utf8_lossy(&bytes.concat()).into_owned())
    }
}

pub(super) fn seconds(frames: usize) -> f64 {
    frames as f64 / FRAME_RATE as f64
}
