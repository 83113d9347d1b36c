//! `/v1/audio/transcriptions` and `/v1/audio/translations`.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use hotshoe::{Audio, Segment, Task, TranscribeOptions, Transcript, Word};
use serde_json::{Value, json};

use crate::{
    ServedModel,
    failure::Outcome,
    fields::Fields,
    metrics::ModelMetrics,
    reply::{finite, json_response},
    work::{Pending, Respond},
};

const GRANULARITIES: &str = "timestamp_granularities";

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Text,
    Srt,
    Vtt,
    Verbose,
}

const FORMATS: &[(&str, Format)] = &[
    ("json", Format::Json),
    ("text", Format::Text),
    ("srt", Format::Srt),
    ("vtt", Format::Vtt),
    ("verbose_json", Format::Verbose),
];

pub struct Transcribe {
    task: Task,
    format: Format,
    with_words: bool,
}

pub fn start(model: &ServedModel, mut fields: Fields, audio: Audio, task: Task) -> Outcome<Pending<Transcribe>> {
    let (transcriber, format) = (model.transcriber()?, fields.choice("response_format", FORMATS)?);
    let with_words = take_granularities(&mut fields, format)?;
    let mut options = TranscribeOptions::default().task(task).word_timestamps(with_words);
    options.language = fields.take("language")?;
    options.prompt = fields.take("prompt")?;
    // In OpenAI's API, 0 asks for the whole ladder of temperatures.
    if let Some(temperature) = fields.take("temperature")?.filter(|&temperature| temperature != 0.0) {
        options.temperatures = vec![temperature];
    }
    options.beam_size = fields.take("beam_size")?.unwrap_or(options.beam_size);
    options.seed = fields.take::<i128>("seed")?.map_or(options.seed, |seed| seed as u64);
    options.condition_on_previous_text =
        fields.take("condition_on_previous_text")?.unwrap_or(options.condition_on_previous_text);
    fields.only("stream", false)?;
    fields.ignore(&["user"]);
    fields.finish()?;
    Ok(Pending::new(Transcribe { task, format, with_words }, transcriber.submit(audio, &options)?))
}

impl Transcribe {
    fn verbose(&self, transcript: &Transcript) -> Value {
        let mut reply = json!({
            "task": self.task.name(),
            // OpenAI gives the language of the text, and not of the speech.
            "language": if self.task == Task::Translate { "english" } else { transcript.language_name() },
            "duration": transcript.duration,
            "text": transcript.text,
            "segments": Value::from_iter(transcript.segments.iter().enumerate().map(segment)),
            "usage": usage(transcript),
        });
        if self.with_words {
            let word = |word: &Word| json!({"word": word.text.trim(), "start": word.start, "end": word.end});
            reply["words"] = transcript.segments.iter().flat_map(|segment| &segment.words).map(word).collect();
        }
        reply
    }
}

impl Respond for Transcribe {
    type Answer = Transcript;

    fn respond(self, transcript: Transcript, metrics: ModelMetrics) -> Outcome<Response> {
        metrics.audio_seconds.inc_by(transcript.duration);
        metrics.generated_tokens.inc_by(transcript.segments.iter().map(|part| part.token_ids.len() as u64).sum());
        Ok(match self.format {
            Format::Json => json_response(&json!({"text": transcript.text, "usage": usage(&transcript)})),
            Format::Verbose => json_response(&self.verbose(&transcript)),
            Format::Text => (transcript.text + "\n").into_response(),
            Format::Srt => transcript.to_srt().into_response(),
            Format::Vtt => ([(header::CONTENT_TYPE, "text/vtt; charset=utf-8")], transcript.to_vtt()).into_response(),
        })
    }
}

/// Whether the times of words are wanted. Those of segments cost nothing, and always come.
fn take_granularities(fields: &mut Fields, format: Format) -> Outcome<bool> {
    let wanted = match fields.take(GRANULARITIES)? {
        Some(Value::Array(items)) => items,
        item => Vec::from_iter(item),
    };
    if !wanted.iter().all(|item| item == "word" || item == "segment") {
        return Err(fields.refuse(GRANULARITIES, "must be word, segment or both"));
    }
    let with_words = wanted.iter().any(|item| item == "word");
    if with_words && format != Format::Verbose {
        return Err(fields.refuse(GRANULARITIES, "asks for words, which only the response_format verbose_json holds"));
    }
    Ok(with_words)
}

fn segment((id, segment): (usize, &Segment)) -> Value {
    json!({
        "id": id,
        "seek": segment.seek,
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": segment.token_ids,
        "temperature": segment.temperature,
        "avg_logprob": finite(segment.avg_logprob),
        "compression_ratio": segment.compression_ratio,
        "no_speech_prob": segment.no_speech_prob,
    })
}

fn usage(transcript: &Transcript) -> Value {
    json!({"type": "duration", "seconds": transcript.duration.ceil() as u64})
}
