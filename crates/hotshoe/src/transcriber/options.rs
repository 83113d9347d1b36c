//! What a caller may choose for one transcription.

use std::{fmt, str::FromStr};

use hotshoe_tensor::{Error, Result, ensure, error, setters};

use super::languages;

/// The most beams, and the most samples, of one window.
const MOST_LANES: usize = 256;

/// What is written down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Task {
    /// The speech, in its own language.
    #[default]
    Transcribe,
    /// Its English translation.
    Translate,
}

impl Task {
    /// Every choice.
    pub const ALL: &[Self] = &[Self::Transcribe, Self::Translate];

    /// The lower-case name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Transcribe => "transcribe",
            Self::Translate => "translate",
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Task {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|task| task.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| error!(InvalidArgument, "task is {text:?}, but must be transcribe or translate"))
    }
}

/// How to transcribe. Start from the default, which is that of OpenAI's `whisper` command, and chain what differs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TranscribeOptions {
    /// The language that is spoken, as a code (`de`) or in English (`German`). By default the first window tells.
    pub language: Option<String>,
    /// Whether to translate.
    pub task: Task,
    /// The beams that are searched at temperature 0: 5 by default, and 1 is greedy.
    pub beam_size: usize,
    /// Text that is taken to come before the speech, and so suggests its spellings and style.
    pub prompt: Option<String>,
    /// Fills in each segment's words.
    pub word_timestamps: bool,
    /// Has the model time its segments. Without that, each window is one segment, and may end in the middle of a word.
    pub timestamps: bool,
    /// Tried in turn on a window, until its text passes the thresholds: 0, 0.2 and so on to 1 by default.
    pub temperatures: Vec<f32>,
    /// How many samples are drawn at a temperature above 0, of which the likeliest is kept: 5 by default.
    pub best_of: usize,
    /// A text fails if it compresses by more than this, as one that repeats itself does: 2.4 by default.
    pub compression_ratio_threshold: Option<f32>,
    /// A text fails if its tokens' mean log-probability is below this: -1 by default.
    pub logprob_threshold: Option<f32>,
    /// A window is silent if it has no speech with more than this probability, 0.6 by default, unless its text is
    /// above `logprob_threshold`.
    pub no_speech_threshold: Option<f32>,
    /// Prompts each window with the text before it, as by default.
    pub condition_on_previous_text: bool,
    /// Seeds the sampling. It is 0 by default, so a transcript can be repeated.
    pub seed: u64,
}

impl Default for TranscribeOptions {
    fn default() -> Self {
        Self {
            language: None,
            task: Task::Transcribe,
            beam_size: 5,
            prompt: None,
            word_timestamps: false,
            timestamps: true,
            temperatures: vec![0.0, 0.2, 0.4, 0.6, 0.8, 1.0],
            best_of: 5,
            compression_ratio_threshold: Some(2.4),
            logprob_threshold: Some(-1.0),
            no_speech_threshold: Some(0.6),
            condition_on_previous_text: true,
            seed: 0,
        }
    }
}

impl TranscribeOptions {
    setters!(
        task: Task, beam_size: usize, word_timestamps: bool, timestamps: bool, best_of: usize,
        condition_on_previous_text: bool, seed: u64,
        language: impl Into<String> => Some(language.into()),
        prompt: impl Into<String> => Some(prompt.into()),
        temperatures: impl IntoIterator<Item = f32> => Vec::from_iter(temperatures),
        compression_ratio_threshold: impl Into<Option<f32>> => compression_ratio_threshold.into(),
        logprob_threshold: impl Into<Option<f32>> => logprob_threshold.into(),
        no_speech_threshold: impl Into<Option<f32>> => no_speech_threshold.into(),
    );

    /// Refuses values that no model could run with. Every call checks this first.
    pub fn validate(&self) -> Result<()> {
        self.language.as_deref().map(languages::code).transpose()?;
        for (name, count) in [("beam_size", self.beam_size), ("best_of", self.best_of)] {
            let fits = (1..=MOST_LANES).contains(&count);
            ensure!(fits, InvalidArgument, "{name} is {count}, but must be from 1 to {MOST_LANES}");
        }
        ensure!(
            !self.temperatures.is_empty(),
            InvalidArgument,
            "there is no temperature, but there must be at least 1"
        );
        for value in &self.temperatures {
            let is_valid = value.is_finite() && *value >= 0.0;
            ensure!(is_valid, InvalidArgument, "temperature is {value}, but must be finite and at least 0");
        }
        let check = |name: &str, value: Option<f32>, wanted: &str, is_valid: fn(f32) -> bool| match value {
            Some(value) if !is_valid(value) => Err(error!(InvalidArgument, "{name} is {value}, but must be {wanted}")),
            _ => Ok(()),
        };
        check("compression_ratio_threshold", self.compression_ratio_threshold, "at least 0", |value| value >= 0.0)?;
        check("logprob_threshold", self.logprob_threshold, "at most 0", |value| value <= 0.0)?;
        check("no_speech_threshold", self.no_speech_threshold, "from 0 to 1", |value| (0.0..=1.0).contains(&value))
    }
}
