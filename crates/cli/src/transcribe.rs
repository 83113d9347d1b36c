//! `hotshoe transcribe`.

use std::{
    collections::HashMap,
    fs,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum, builder::BoolishValueParser};
use hotshoe::{Audio, Error, Result, Segment, Task, TranscribeOptions, Transcriber, Transcript, Word};
use serde_json::{Value, json};

use crate::{
    AudioDisplay,
    flags::{ModelFlags, choice},
    invalid, item_at_fault,
    output::{Outcome, write},
};

const OPTIONS: &str = "Transcription";
const STDIN: &str = "standard input";
/// Standard input is held whole, since some formats keep their index at the end.
const MAX_STDIN_BYTES: u64 = 1 << 30;

#[derive(Args)]
pub struct Transcribe {
    #[command(flatten)]
    model: ModelFlags,
    /// WAV, FLAC, MP3, Ogg Vorbis or M4A files, which run together [default: standard input]
    #[arg(default_value = "-", hide_default_value = true)]
    audio: Vec<PathBuf>,
    /// What to write for each file
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// The folder to write each transcript to, under its audio's name [default: print the transcripts]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: SpeechFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Srt,
    Vtt,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = OPTIONS)]
struct SpeechFlags {
    /// The spoken language, as a code or an English name [default: detected]
    #[arg(short, long)]
    language: Option<String>,
    /// Write what was said, or its English translation [default: transcribe]
    #[arg(long, ignore_case = true, value_parser = choice(Task::ALL, Task::name))]
    task: Option<Task>,
    /// Search with this many beams; 1 is greedy [default: 5]
    #[arg(long, value_name = "N")]
    beam_size: Option<usize>,
    /// Text that seems to come before the audio, to suggest names and spellings
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Give the JSON a start and an end for each word
    #[arg(long)]
    word_timestamps: bool,
    /// Predict the times of segments; false gives a segment for each window [default: true]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    timestamps: Option<bool>,
    /// The temperatures to try in turn, until a window passes the thresholds [default: 0,0.2,0.4,0.6,0.8,1]
    #[arg(long, value_name = "X,...", value_delimiter = ',', allow_negative_numbers = true)]
    temperature: Option<Vec<f32>>,
    /// The samples to choose among at a temperature above 0 [default: 5]
    #[arg(long, value_name = "N")]
    best_of: Option<usize>,
    /// Try again if the text compresses by more than this; inf is off [default: 2.4]
    #[arg(long, value_name = "X")]
    compression_ratio_threshold: Option<f32>,
    /// Try again if the mean log-probability is below this; -inf is off [default: -1]
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    logprob_threshold: Option<f32>,
    /// Skip an unlikely window whose probability of silence is above this; inf is off [default: 0.6]
    #[arg(long, value_name = "X")]
    no_speech_threshold: Option<f32>,
    /// Give each window the text before it [default: true]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    condition_on_previous_text: Option<bool>,
    /// The seed for temperatures above 0 [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Transcribe {
    /// All that can be wrong with the flags and the paths is found before the model is loaded.
    pub fn run(self) -> Outcome {
        let (options, format) = (self.options.options()?, if self.json { Format::Json } else { self.format });
        let targets = self.output.as_ref().map(|folder| self.targets(folder, format)).transpose()?;
        if targets.is_none() && self.audio.len() > 1 && matches!(format, Format::Srt | Format::Vtt) {
            return Err(invalid(format!("the subtitles of {} files need --output DIR", self.audio.len())).into());
        }
        let audios = self.audio.iter().map(|path| open(path)).collect::<Result<Vec<_>>>()?;
        self.output.iter().try_for_each(|folder| fs::create_dir_all(folder).map_err(|why| Error::io(folder, why)))?;

        let transcriber = self.model.open(Transcriber::load_with_progress)?;
        let display = AudioDisplay::default();
        let transcripts = transcriber.transcribe_batch_with_progress(audios, &options, &|progress| {
            display.show(progress);
            Ok(())
        });
        drop(display);
        // The cause names the file.
        let transcripts =
            transcripts.map_err(|error| item_at_fault(&error, "audios").map_or(error, |(_, cause)| cause))?;

        let mut texts = self.audio.iter().zip(&transcripts).map(|(path, transcript)| format.write(path, transcript));
        let Some(targets) = targets else { return texts.try_for_each(write) };
        Ok(targets
            .iter()
            .zip(texts)
            .try_for_each(|(path, text)| fs::write(path, text).map_err(|why| Error::io(path, why)))?)
    }

    /// The file that each transcript goes to. No two may share one.
    fn targets(&self, folder: &Path, format: Format) -> Result<Vec<PathBuf>> {
        let mut taken = HashMap::new();
        let target = |audio| {
            let stem = if audio == "-" { "stdin".as_ref() } else { Path::file_stem(audio).unwrap_or_default() };
            let target = folder.join(stem).with_added_extension(format.extension());
            let Some(other) = taken.insert(target.clone(), audio) else { return Ok(target) };
            let [other, audio, target] = [other, audio, &target].map(Path::display);
            Err(invalid(format!("the transcripts of {other} and {audio} would both be {target}")))
        };
        self.audio.iter().map(PathBuf::as_path).map(target).collect()
    }
}

impl SpeechFlags {
    fn options(&self) -> Result<TranscribeOptions> {
        let mut options = TranscribeOptions::default();
        options.language.clone_from(&self.language);
        options.task = self.task.unwrap_or(options.task);
        options.beam_size = self.beam_size.unwrap_or(options.beam_size);
        options.prompt.clone_from(&self.prompt);
        options.word_timestamps = self.word_timestamps;
        options.timestamps = self.timestamps.unwrap_or(options.timestamps);
        options.temperatures = self.temperature.clone().unwrap_or(options.temperatures);
        options.best_of = self.best_of.unwrap_or(options.best_of);
        for (threshold, flag, off) in [
            (&mut options.compression_ratio_threshold, self.compression_ratio_threshold, f32::INFINITY),
            (&mut options.logprob_threshold, self.logprob_threshold, f32::NEG_INFINITY),
            (&mut options.no_speech_threshold, self.no_speech_threshold, f32::INFINITY),
        ] {
            *threshold = flag.or(*threshold).filter(|&value| value != off);
        }
        options.condition_on_previous_text =
            self.condition_on_previous_text.unwrap_or(options.condition_on_previous_text);
        options.seed = self.seed.unwrap_or(options.seed);
        options.validate().map(|()| options)
    }
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Text => "txt",
            Self::Srt => "srt",
            Self::Vtt => "vtt",
            Self::Json => "json",
        }
    }

    /// Text and JSON take one line.
    fn write(self, path: &Path, transcript: &Transcript) -> String {
        match self {
            Self::Text => transcript.text.replace('\n', " ") + "\n",
            Self::Srt => transcript.to_srt(),
            Self::Vtt => transcript.to_vtt(),
            Self::Json => format!("{}\n", to_json(path, transcript)),
        }
    }
}

/// `-` is stdin.
fn open(path: &Path) -> Result<Audio> {
    if path != "-" {
        return fs::metadata(path).map(|_| Audio::path(path)).map_err(|why| Error::io(path, why));
    }
    if io::stdin().is_terminal() {
        return Err(invalid("there is no audio; name a file, or pipe one in".into()));
    }
    let mut bytes = Vec::new();
    match io::stdin().take(MAX_STDIN_BYTES + 1).read_to_end(&mut bytes) {
        Ok(length) if length as u64 > MAX_STDIN_BYTES => {
            Err(invalid(format!("{STDIN} holds over {MAX_STDIN_BYTES} bytes; name a file, which may have any length")))
        }
        Ok(_) => Ok(Audio::encoded(bytes).named(STDIN)),
        Err(why) => Err(Error::io(Path::new(STDIN), why)),
    }
}

/// The fields have the names that they have in Python and Rust.
fn to_json(path: &Path, transcript: &Transcript) -> Value {
    let word =
        |word: &Word| json!({"start": word.start, "end": word.end, "text": word.text, "probability": word.probability});
    let segment = |segment: &Segment| {
        json!({
            "start": segment.start,
            "end": segment.end,
            "text": segment.text,
            "words": Value::from_iter(segment.words.iter().map(word)),
            "token_ids": segment.token_ids,
            "seek": segment.seek,
            "temperature": segment.temperature,
            "avg_logprob": segment.avg_logprob,
            "compression_ratio": segment.compression_ratio,
            "no_speech_prob": segment.no_speech_prob,
        })
    };
    json!({
        "file": path.to_string_lossy(),
        "text": transcript.text,
        "language": transcript.language,
        "language_probability": transcript.language_probability,
        "duration": transcript.duration,
        "segments": Value::from_iter(transcript.segments.iter().map(segment)),
    })
}
