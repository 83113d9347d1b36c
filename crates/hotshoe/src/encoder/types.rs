//! What an encoder takes and gives.

use crate::Tensor;

/// A text, a pair of texts or token ids. Functions take anything that converts into one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Passage {
    /// Encoded with the special tokens that the model expects around it.
    Text(String),
    /// Encoded as one, with the model's separator between.
    Pair(String, String),
    /// Used as they are.
    Tokens(Vec<u32>),
}

macro_rules! from_texts {
    ($($text:ty),+) => {
        $(
            impl From<$text> for Passage {
                fn from(text: $text) -> Self {
                    Self::Text(text.to_string())
                }
            }
        )+
    };
}

from_texts!(&str, &&str, &String);

impl From<String> for Passage {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl<A: Into<String>, B: Into<String>> From<(A, B)> for Passage {
    fn from((first, second): (A, B)) -> Self {
        Self::Pair(first.into(), second.into())
    }
}

impl From<Vec<u32>> for Passage {
    fn from(tokens: Vec<u32>) -> Self {
        Self::Tokens(tokens)
    }
}

/// How to embed. Start from the default and chain what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EmbedOptions {
    /// Puts one of the model's prompts, such as `query`, before each text. Without it the model's default does.
    pub prompt_name: Option<String>,
    /// Puts this there instead.
    pub prompt: Option<String>,
    /// Drops the end of a text that is longer than the context, rather than refusing it.
    pub truncate: bool,
    /// Keeps only the start of each vector, before it is normalized.
    pub dimensions: Option<usize>,
}

impl EmbedOptions {
    /// Sets [`prompt_name`](field@Self::prompt_name).
    #[must_use]
    pub fn prompt_name(self, prompt_name: impl Into<String>) -> Self {
        Self { prompt_name: Some(prompt_name.into()), ..self }
    }

    /// Sets [`prompt`](field@Self::prompt).
    #[must_use]
    pub fn prompt(self, prompt: impl Into<String>) -> Self {
        Self { prompt: Some(prompt.into()), ..self }
    }

    /// Sets [`truncate`](field@Self::truncate).
    #[must_use]
    pub fn truncate(self, truncate: bool) -> Self {
        Self { truncate, ..self }
    }

    /// Sets [`dimensions`](field@Self::dimensions).
    #[must_use]
    pub fn dimensions(self, dimensions: usize) -> Self {
        Self { dimensions: Some(dimensions), ..self }
    }
}

/// How to rerank or classify. Start from the default and chain what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScoreOptions {
    /// Shortens what is longer than the context, rather than refusing it.
    pub truncate: bool,
}

impl ScoreOptions {
    /// Sets [`truncate`](field@Self::truncate).
    #[must_use]
    pub fn truncate(self, truncate: bool) -> Self {
        Self { truncate }
    }
}

/// The vectors of some passages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// float32 `[passages, width]`.
    pub vectors: Tensor,
    /// How many tokens the model read for all of them.
    pub tokens: usize,
}

/// What a classifier makes of one passage.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Classification {
    /// The one with the highest score.
    pub label: String,
    /// Its score.
    pub score: f32,
    /// That of each label: a softmax, or a sigmoid where there is one label or several may hold.
    pub scores: Vec<f32>,
    /// What those are made from.
    pub logits: Vec<f32>,
}
