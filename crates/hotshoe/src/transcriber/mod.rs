//! Speech to text with Whisper.
//!
//! Each recording is a job on a thread of its own, which mostly waits: it hands the engine one window after another,
//! and the engine runs the windows of all recordings together. Read `job.rs`, then `window.rs` and `rules.rs`.

mod cut;
mod job;
mod languages;
mod options;
mod rules;
mod running;
mod segments;
mod transcript;
mod vocabulary;
mod window;
mod words;

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use hotshoe_engine::{Caller, Engine};
use hotshoe_kernels::Isa;
use hotshoe_runtime::Workers;
use hotshoe_tensor::{bail, ensure, error, lock};

pub use self::{
    options::{Task, TranscribeOptions},
    segments::Segments,
    transcript::{AudioProgress, Segment, Transcript, Word},
};
use self::{running::MOST_AT_ONCE, vocabulary::Vocabulary};
use crate::{
    Audio, Info, Invocation, Model, ModelKind, Policy, Progress, Result, Settings, Stats, Tokenizer,
    load::{Loaded, SpeechShape, load},
};

/// The fewest tokens of context that hold a prompt, the instruction and some text.
const LEAST_CONTEXT: usize = 16;

/// A Whisper model that is ready to transcribe. Clones share it.
///
/// ```no_run
/// use hotshoe::{Settings, TranscribeOptions, Transcriber};
///
/// let transcriber = Transcriber::load("openai/whisper-tiny", &Settings::default())?;
/// for segment in transcriber.stream("talk.mp3", &TranscribeOptions::default())? {
///     let segment = segment?;
///     println!("{:.2} {}", segment.start, segment.text);
/// }
/// # Ok::<(), hotshoe::Error>(())
/// ```
#[derive(Clone)]
pub struct Transcriber {
    model: Arc<Whisper>,
    caller: Caller,
}

struct Whisper {
    engine: Arc<Engine>,
    /// None once it is closed.
    tokenizer: Mutex<Option<hotshoe_text::Tokenizer>>,
    vocabulary: Arc<Vocabulary>,
    shape: SpeechShape,
    isa: Isa,
    info: Info,
    workers: Workers,
}

impl Transcriber {
    /// Opens a model, downloading it first if it is a hub id.
    pub fn load(model: impl Into<Model>, settings: &Settings) -> Result<Self> {
        Self::load_with_progress(model, settings, &|_| Ok(()))
    }

    /// Like [`Transcriber::load`], and reports progress on the calling thread. An error from `progress` ends the load.
    pub fn load_with_progress(
        model: impl Into<Model>,
        settings: &Settings,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<Self> {
        let model = model.into();
        let Loaded { engine, tokenizer, info, folder, speech, .. } =
            load(&model, settings, ModelKind::Transcriber, progress)?;
        let (Some(folder), Some(shape)) = (folder, speech) else {
            bail!(Unsupported, "{model} is not the Hugging Face folder of a Whisper model");
        };
        let (tokenizer, limits) = (tokenizer?, engine.limits());
        let context = limits.context;
        ensure!(
            context >= LEAST_CONTEXT,
            InvalidArgument,
            "context is {context}, but must be at least {LEAST_CONTEXT}"
        );
        let vocabulary =
            Vocabulary::read(&folder, &tokenizer, limits.vocabulary).map_err(|error| error.within(&model))?;
        let at_once = limits.max_sequences.min(MOST_AT_ONCE);
        let workers = Workers::new(at_once, Policy::default().max_in_flight(at_once.saturating_add(limits.max_queued)));
        let (tokenizer, vocabulary) = (Mutex::new(Some(tokenizer)), Arc::new(vocabulary));
        let model = Arc::new(Whisper { engine, tokenizer, vocabulary, shape, isa: Isa::select()?, info, workers });
        Ok(Self { model, caller: Caller::default() })
    }

    /// A handle to the same model whose calls and streams can be interrupted, as by Ctrl-C.
    ///
    /// `interrupt` is asked on the calling thread as a call starts, and every 50 ms or more often while it waits. Its
    /// error cancels that call or stream, and the model stays usable.
    #[must_use]
    pub fn with_interrupt(&self, interrupt: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { model: self.model.clone(), caller: Caller { interrupt: Arc::new(interrupt), ..self.caller } }
    }

    /// A handle to the same model whose calls fail with `Busy` where they would wait for room in the queue.
    #[must_use]
    pub fn refusing_when_full(&self) -> Self {
        Self { model: self.model.clone(), caller: Caller { waits_for_room: false, ..self.caller.clone() } }
    }

    /// The text of a recording of any length.
    pub fn transcribe(&self, audio: impl Into<Audio>, options: &TranscribeOptions) -> Result<Transcript> {
        self.transcribe_with_progress(audio, options, &|_| Ok(()))
    }

    /// Like [`Transcriber::transcribe`], and reports on the calling thread once the duration is known and after each
    /// window. An error from `progress` cancels the call.
    pub fn transcribe_with_progress(
        &self,
        audio: impl Into<Audio>,
        options: &TranscribeOptions,
        progress: &dyn Fn(AudioProgress) -> Result<()>,
    ) -> Result<Transcript> {
        Ok(self.run_all(&self.prepare(options)?, vec![audio.into()], progress, |error, _| error)?.remove(0))
    }

    /// What [`Transcriber::transcribe`] gives for each recording, in order. All are opened before any runs.
    pub fn transcribe_batch(
        &self,
        audios: impl IntoIterator<Item = impl Into<Audio>>,
        options: &TranscribeOptions,
    ) -> Result<Vec<Transcript>> {
        self.transcribe_batch_with_progress(audios, options, &|_| Ok(()))
    }

    /// [`Transcriber::transcribe_batch`] with the reports of [`Transcriber::transcribe_with_progress`].
    pub fn transcribe_batch_with_progress(
        &self,
        audios: impl IntoIterator<Item = impl Into<Audio>>,
        options: &TranscribeOptions,
        progress: &dyn Fn(AudioProgress) -> Result<()>,
    ) -> Result<Vec<Transcript>> {
        let (job, audios) = (self.prepare(options)?, audios.into_iter().map(Into::into).collect());
        self.run_all(&job, audios, progress, |error, index| error.within(format_args!("audios[{index}]")))
    }

    /// Like [`Transcriber::transcribe`], a segment at a time. The options and the audio's start are checked first.
    pub fn stream(&self, audio: impl Into<Audio>, options: &TranscribeOptions) -> Result<Segments> {
        let (job, audio) = (self.prepare(options)?, hotshoe_audio::check(audio.into())?);
        Segments::new(|listener| job.start(audio, listener), self.caller.interrupt.clone())
    }

    /// Like [`Transcriber::transcribe`], in the background. The options and the audio's start are checked first.
    pub fn submit(&self, audio: impl Into<Audio>, options: &TranscribeOptions) -> Result<Invocation<Transcript>> {
        self.prepare(options)?.start(hotshoe_audio::check(audio.into())?, Box::new(|_, _| ()))
    }

    /// The codes of the languages that the model knows.
    pub fn languages(&self) -> Vec<&str> {
        match &self.model.vocabulary.languages[..] {
            [] => vec!["en"],
            languages => languages.iter().map(|(code, _)| code.as_str()).collect(),
        }
    }

    /// The model's tokenizer. Fails once it is closed.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let tokenizer = lock(&self.model.tokenizer).clone();
        tokenizer.map(Tokenizer).ok_or_else(|| error!(Aborted, "the transcriber is closed"))
    }

    /// What was loaded, with every default filled in.
    pub fn info(&self) -> Info {
        self.model.info.clone()
    }

    /// The windows that it is decoding, and its KV pages. Fails once it is closed.
    pub fn stats(&self) -> Result<Stats> {
        self.model.check_open().and_then(|()| self.model.engine.stats())
    }

    /// Frees the model, even while clones and streams of it live. What is in flight stops at its next op, and it and
    /// every later call fail with `Aborted`.
    pub fn close(&self) {
        *lock(&self.model.tokenizer) = None;
        self.model.engine.close();
    }
}

impl Whisper {
    fn check_open(&self) -> Result<()> {
        let is_open = lock(&self.tokenizer).is_some();
        ensure!(is_open, Aborted, "the transcriber is closed");
        self.engine.check_open()
    }

    /// The frames from one encoder position, and one timestamp, to the next.
    fn stride(&self) -> usize {
        self.shape.frames / self.shape.positions
    }

    /// Half of the context is left for a window's own tokens.
    fn longest_prompt(&self) -> usize {
        self.engine.limits().context / 2 - 1
    }
}

impl fmt::Debug for Transcriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcriber").field("info", &self.model.info).finish_non_exhaustive()
    }
}
