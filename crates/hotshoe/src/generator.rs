//! Text generation.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use hotshoe_engine::{Engine, Guesses, Interrupt, Request};
use hotshoe_models::GenerationDefaults;
use hotshoe_tensor::ensure;

use crate::{
    Activations, Backend, ChatOptions, Completion, EncodeOptions, GenerateOptions, Message, Model, Progress, Prompt,
    Result, Settings, Stream, Tensor, Tokenizer,
    load::{Loaded, load},
};

/// A language model that is ready to generate. Clones share it.
///
/// Work runs on the calling thread and the back end's pool. Requests from several threads take turns, a token at a
/// time. Each request reuses the keys and values of the prefix that it shares with the previous one, so a chat turn
/// costs only its new tokens.
#[derive(Clone)]
pub struct Generator {
    shared: Arc<Shared>,
    interrupt: Interrupt,
}

struct Shared {
    engine: Arc<Engine>,
    guesses: Option<Guesses>,
    /// Or why there is none: the model lacks one, or is closed.
    tokenizer: Mutex<Result<hotshoe_text::Tokenizer>>,
    defaults: GenerationDefaults,
    info: Info,
}

/// What a [`Generator`] runs, and on what.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The model's `model_type`, or its GGUF `general.architecture`.
    pub architecture: &'static str,
    /// The encoding that most of the weights run in, such as `q8_0`.
    pub weights: String,
    /// The precision between ops.
    pub activations: Activations,
    /// The back end.
    pub backend: Backend,
    /// Where tokens are chosen. A request for log-probabilities is sampled on the CPU regardless.
    pub sampler_backend: Backend,
    /// The name of the device.
    pub device: String,
    /// The instruction set that the kernels use, or a GPU's interface.
    pub isa: &'static str,
    /// The most threads that a step uses.
    pub threads: usize,
    /// The most tokens in a prompt and its reply together.
    pub context: usize,
    /// The width of the logits. It may exceed the tokenizer's size.
    pub vocabulary: usize,
    /// What the weight cache did for this load: `hit`, `built` or `off`.
    pub cache: &'static str,
    /// The cache entry, if one was used. A supplied file has no path.
    pub cache_path: Option<PathBuf>,
    /// Why the cache is off, or why an entry that was there had to be built again.
    pub cache_reason: Option<String>,
    /// The same three for the program cache, which only a GPU has.
    pub program_cache: &'static str,
    /// Its entry.
    pub program_cache_path: Option<PathBuf>,
    /// Why it is off or was built again.
    pub program_cache_reason: Option<String>,
    /// Whether the setting of this name is honoured.
    pub benchmark: bool,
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
        let Loaded { engine, guesses, tokenizer, defaults, info } = load(&model.into(), settings, progress)?;
        let shared = Arc::new(Shared { engine, guesses, tokenizer: Mutex::new(tokenizer), defaults, info });
        Ok(Self { shared, interrupt: Arc::new(|| Ok(())) })
    }

    /// A handle to the same model whose calls and streams can be interrupted, as by Ctrl-C.
    ///
    /// `interrupt` is asked on the calling thread between ops and while waiting for a turn, so it must be cheap. Its
    /// error ends that call or stream, and the model stays usable.
    #[must_use]
    pub fn with_interrupt(&self, interrupt: Arc<dyn Fn() -> Result<()> + Send + Sync>) -> Self {
        Self { shared: self.shared.clone(), interrupt }
    }

    /// Continues a text or token ids, or answers a conversation.
    pub fn generate(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Completion> {
        self.stream(prompt, options)?.finish()
    }

    /// The assistant's next turn in a conversation.
    pub fn chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Completion> {
        self.generate(messages, options)
    }

    /// Like [`Generator::generate`], a token at a time. The prompt and the options are checked before this returns.
    pub fn stream(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Stream> {
        self.shared.engine.check_open()?;
        self.shared.engine.stream(Request {
            prompt: self.encode(prompt.into(), &options.chat)?,
            options: &with_defaults(options.clone(), &self.shared.defaults),
            end_tokens: &self.shared.defaults.end_tokens,
            tokenizer: self.tokenizer().ok().as_ref().map(|tokenizer| &tokenizer.0),
            guesses: self.shared.guesses.as_ref(),
            interrupt: self.interrupt.clone(),
        })
    }

    /// The logits after each token, as float32 `[token_ids.len(), vocabulary]`, by the kernels that generation uses.
    pub fn logits(&self, token_ids: &[u32]) -> Result<Tensor> {
        self.shared.engine.logits(token_ids, &*self.interrupt).map(Tensor::new)
    }

    /// The model's tokenizer. Fails with `NotFound` if it has none, in which case prompts must be token ids.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        self.shared.tokenizer.lock().unwrap_or_else(PoisonError::into_inner).clone().map(Tokenizer)
    }

    /// What was loaded, with every default filled in.
    pub fn info(&self) -> Info {
        self.shared.info.clone()
    }

    /// Frees the model, even while clones and streams of it live. What is in flight stops at its next op, and it and
    /// every later call fail with `Aborted`.
    pub fn close(&self) {
        self.shared.engine.close();
        if let Some(Guesses::Draft(draft)) = &self.shared.guesses {
            draft.close();
        }
        if let Err(closed) = self.shared.engine.check_open() {
            *self.shared.tokenizer.lock().unwrap_or_else(PoisonError::into_inner) = Err(closed);
        }
    }

    fn encode(&self, prompt: Prompt, chat: &ChatOptions) -> Result<Vec<u32>> {
        ensure!(
            matches!(prompt, Prompt::Messages(_)) || *chat == ChatOptions::default(),
            InvalidArgument,
            "chat options, such as tools and template_args, apply to messages, but the prompt is text or token ids"
        );
        let tokenizer =
            || self.tokenizer().map_err(|error| error.within("a prompt that is not token ids needs a tokenizer"));
        match prompt {
            Prompt::Tokens(tokens) => Ok(tokens),
            Prompt::Text(text) => tokenizer()?.encode(&text, EncodeOptions::default()),
            Prompt::Messages(messages) => {
                let tokenizer = tokenizer()?;
                let text = tokenizer.render_chat(&messages, chat)?;
                tokenizer.encode(&text, EncodeOptions::default().add_special_tokens(false))
            }
        }
    }
}

/// Fills in what `options` leaves open.
fn with_defaults(mut options: GenerateOptions, defaults: &GenerationDefaults) -> GenerateOptions {
    options.max_tokens = options.max_tokens.or(defaults.max_tokens.map(|most| most.max(options.min_tokens)));
    options.temperature = options.temperature.or(defaults.temperature);
    options.top_k = options.top_k.or(defaults.top_k);
    options.top_p = options.top_p.or(defaults.top_p);
    options.min_p = options.min_p.or(defaults.min_p);
    options.repetition_penalty = options.repetition_penalty.or(defaults.repetition_penalty);
    options.no_repeat_ngram_size = options.no_repeat_ngram_size.or(defaults.no_repeat_ngram_size);
    options
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator").field("info", &self.shared.info).finish_non_exhaustive()
    }
}
