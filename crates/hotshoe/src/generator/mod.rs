//! Text generation.

mod adapters;
mod prepare;
mod session;
mod translate;

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use hotshoe_engine::{Caller, Conditions, Constraints, Engine};
use hotshoe_models::GenerationDefaults;
use hotshoe_tensor::{ensure, lock};

pub(crate) use self::adapters::Base;
pub use self::session::Session;
use crate::{
    Completion, GenerateOptions, Info, Invocation, Message, Model, ModelKind, Progress, Prompt, Result, Settings,
    Stats, Stream, Tensor, Tokenizer,
    load::{Loaded, load},
};

/// A language model, or an encoder-decoder such as T5, that is ready to generate. Clones share it.
///
/// Requests from any number of threads and tasks run together, on a thread that the generator has only while it is
/// busy. Each reuses the keys and values of the longest prefix that any earlier one has left.
#[derive(Clone)]
pub struct Generator {
    shared: Arc<Shared>,
    caller: Caller,
}

struct Shared {
    engine: Arc<Engine>,
    /// Or why there is none: the model lacks one, or is closed.
    tokenizer: Mutex<Result<hotshoe_text::Tokenizer>>,
    /// There while the tokenizer is.
    constraints: Mutex<Option<Arc<Constraints>>>,
    defaults: GenerationDefaults,
    info: Info,
    base: Base,
}

impl Generator {
    /// Opens a model, downloading it first if it is a hub id.
    pub fn load(model: impl Into<Model>, settings: &Settings) -> Result<Self> {
        Self::load_with_progress(model, settings, &|_| Ok(()))
    }

    /// Like [`Generator::load`], and reports progress on the calling thread. An error from `progress` ends the load.
    pub fn load_with_progress(
        model: impl Into<Model>,
        settings: &Settings,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<Self> {
        let Loaded { engine, tokenizer, defaults, info, base, .. } =
            load(&model.into(), settings, ModelKind::Generator, progress)?;
        let constraints = |tokenizer| Arc::new(Constraints::new(tokenizer, info.vocabulary, &defaults.end_tokens));
        let constraints = Mutex::new(tokenizer.as_ref().ok().map(constraints));
        let shared = Arc::new(Shared { engine, tokenizer: Mutex::new(tokenizer), constraints, defaults, info, base });
        Ok(Self { shared, caller: Caller::default() })
    }

    /// A handle to the same model whose calls and streams can be interrupted, as by Ctrl-C.
    ///
    /// `interrupt` is asked on the calling thread as a call starts, and every 50 ms or more often while it waits. Its
    /// error cancels that call or stream, and the model stays usable.
    #[must_use]
    pub fn with_interrupt(&self, interrupt: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { shared: self.shared.clone(), caller: Caller { interrupt: Arc::new(interrupt), ..self.caller } }
    }

    /// A handle to the same model whose requests fail with `Busy` where they would wait for room in the queue.
    #[must_use]
    pub fn refusing_when_full(&self) -> Self {
        Self { shared: self.shared.clone(), caller: Caller { waits_for_room: false, ..self.caller.clone() } }
    }

    /// Continues a text or token ids, or answers a conversation.
    pub fn generate(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Completion> {
        self.prepare(prompt.into(), options)?.complete(&self.caller)
    }

    /// The assistant's next turn in a conversation.
    pub fn chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Completion> {
        self.generate(messages, options)
    }

    /// Like [`Generator::generate`], a token at a time. The prompt and the options are checked before this returns.
    pub fn stream(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Stream> {
        self.prepare(prompt.into(), options)?.stream(&self.caller)
    }

    /// Like [`Generator::generate`], in the background. The prompt and the options are checked before this returns.
    pub fn submit(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Invocation<Completion>> {
        self.prepare(prompt.into(), options)?.submit(&self.caller)
    }

    /// What [`Generator::generate`] gives for each prompt, in order. All are checked before any runs.
    pub fn generate_batch(
        &self,
        prompts: impl IntoIterator<Item = impl Into<Prompt>>,
        options: &GenerateOptions,
    ) -> Result<Vec<Completion>> {
        self.shared.engine.check_open().and_then(|()| options.validate())?;
        let prepare = |(index, prompt)| {
            (self.caller.interrupt)()?;
            self.prepare(prompt, options).map_err(|error| error.within(format_args!("prompts[{index}]")))
        };
        let requests = prompts.into_iter().map(Into::into).enumerate().map(prepare).collect::<Result<_>>()?;
        self.shared.engine.complete_all(requests, &self.caller)
    }

    /// The natural-log probability of each token of each continuation, which is text or token ids, after `prompt`.
    ///
    /// The `options` may give the adapter and those of the chat template. An encoder-decoder also takes the languages,
    /// `truncate` and a `target_prefix` that all continuations follow, and scores a text with its end token.
    pub fn score(
        &self,
        prompt: impl Into<Prompt>,
        continuations: impl IntoIterator<Item = impl Into<Prompt>>,
        options: &GenerateOptions,
    ) -> Result<Vec<Vec<f32>>> {
        let engine = &self.shared.engine;
        engine.check_open()?;
        ensure!(
            !options.steers_decoding(),
            InvalidArgument,
            "score chooses no tokens, so its options are only adapter, chat, truncate, target_prefix and the languages"
        );
        if let Some(target) = &self.shared.defaults.target {
            return self.score_targets(target, prompt.into(), continuations.into_iter().map(Into::into), options);
        }
        translate::refuse_options(options)?;
        ensure!(
            !options.truncate,
            InvalidArgument,
            "score truncates only the source of an encoder-decoder, such as T5"
        );
        let prompt = self.encode(prompt.into(), options)?;
        let continuations = continuations.into_iter().map(|text| self.encode_continuation(text.into()));
        let adapter = engine.adapter(options.adapter.as_deref())?;
        engine.score(
            (&prompt, continuations.collect::<Result<_>>()?),
            Conditions { source: None, adapter },
            &self.caller,
        )
    }

    /// The logits after each token, as float32 `[token_ids.len(), vocabulary]`, by the kernels that generation uses.
    pub fn logits(&self, token_ids: &[u32]) -> Result<Tensor> {
        self.shared.engine.logits(token_ids, None, &self.caller).map(Tensor::new)
    }

    /// [`Generator::logits`] with a loaded adapter.
    pub fn logits_with_adapter(&self, token_ids: &[u32], adapter: &str) -> Result<Tensor> {
        let engine = &self.shared.engine;
        engine.logits(token_ids, engine.adapter(Some(adapter))?, &self.caller).map(Tensor::new)
    }

    /// The model's tokenizer. Fails with `NotFound` if it has none, in which case prompts must be token ids.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        lock(&self.shared.tokenizer).clone().map(Tokenizer)
    }

    /// What was loaded, with every default filled in.
    pub fn info(&self) -> Info {
        self.shared.info.clone()
    }

    /// Its requests and its KV pages as they are now. Fails once it is closed.
    pub fn stats(&self) -> Result<Stats> {
        self.shared.engine.stats()
    }

    /// Frees the model, even while clones and streams of it live. What is in flight stops at its next op, and it and
    /// every later call fail with `Aborted`.
    pub fn close(&self) {
        self.shared.engine.close();
        if let Err(closed) = self.shared.engine.check_open() {
            *lock(&self.shared.tokenizer) = Err(closed);
            *lock(&self.shared.constraints) = None;
        }
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator").field("info", &self.shared.info).finish_non_exhaustive()
    }
}
