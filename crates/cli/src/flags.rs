//! The flags that commands share: a flag for each setting and each option, of the same name.

use std::{
    fs::File,
    path::{Path, PathBuf},
    str::FromStr,
};

use clap::{
    ArgAction, Args,
    builder::{BoolishValueParser, OsStringValueParser, PossibleValuesParser, TypedValueParser},
};
use hotshoe::{
    Activations, Backend, ChatOptions, Error, GenerateOptions, Generator, KvCacheType, Model, Progress, Result,
    Settings, Weights,
};

use crate::{gpu_flags::GpuFlags, input::text_or_file, output::remark, progress::showing_progress};

const SETTINGS: &str = "Settings";
const OPTIONS: &str = "Generation (defaults come from the model, else greedy)";
const TEMPLATE: &str = "Chat template";
const NO_CACHE: &str = ":nocache";

#[derive(Args)]
pub struct ModelFlags {
    /// A hub id (owner/name, or owner/name:Q4_K_M for a GGUF), a Hugging Face folder or a GGUF file
    pub model: PathBuf,
    /// The branch, tag or commit of a hub id
    #[arg(long, help_heading = SETTINGS)]
    revision: Option<String>,
    /// The device
    #[arg(long, help_heading = SETTINGS, ignore_case = true, value_parser = choice(Backend::ALL, Backend::name))]
    backend: Option<Backend>,
    /// Where tokens are chosen [default: on the back end]
    #[arg(long, help_heading = SETTINGS, value_name = "BACKEND")]
    #[arg(ignore_case = true, value_parser = choice(Backend::ALL, Backend::name))]
    sampler_backend: Option<Backend>,
    /// Convert the matrices as they load [default: as stored]
    #[arg(long, help_heading = SETTINGS, value_name = "TYPE")]
    #[arg(ignore_case = true, value_parser = choice(Weights::ALL, Weights::name))]
    weights: Option<Weights>,
    /// The precision between ops; float16 needs a GPU [default: auto]
    #[arg(long, help_heading = SETTINGS, value_name = "TYPE")]
    #[arg(ignore_case = true, value_parser = choice(Activations::ALL, Activations::name))]
    activations: Option<Activations>,
    /// Let a matmul over quantized weights round its input to int8 [default: true]
    #[arg(long, help_heading = SETTINGS, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    quantize_activations: Option<bool>,
    /// The precision of the KV cache [default: float16]
    #[arg(long, help_heading = SETTINGS, value_name = "TYPE")]
    #[arg(ignore_case = true, value_parser = choice(KvCacheType::ALL, KvCacheType::name))]
    kv_cache: Option<KvCacheType>,
    /// The most tokens in one sequence [default: what the model supports]
    #[arg(long, help_heading = SETTINGS, value_name = "TOKENS")]
    context: Option<usize>,
    /// The most sequences in one step [default: 64]
    #[arg(long, help_heading = SETTINGS, value_name = "N")]
    max_sequences: Option<usize>,
    /// The most requests that wait beyond those [default: 1024]
    #[arg(long, help_heading = SETTINGS, value_name = "N")]
    max_queued: Option<usize>,
    /// The most bytes of weights and KV cache together [default: the device's memory]
    #[arg(long, help_heading = SETTINGS, value_name = "BYTES")]
    memory_limit: Option<u64>,
    /// The most tokens in one step
    #[arg(long, help_heading = SETTINGS, value_name = "TOKENS")]
    prefill_chunk: Option<usize>,
    /// The most threads in a step [default: the cores that affinity and the cgroup quota allow]
    #[arg(short, long, help_heading = SETTINGS, value_name = "N")]
    threads: Option<usize>,
    /// Check guessed tokens several at a time: off, lookup, or a draft model [default: off]
    #[arg(long, help_heading = SETTINGS, value_name = "SOURCE")]
    speculation: Option<PathBuf>,
    /// Fuse the graph's ops; false runs them one by one, for debugging [default: true]
    #[arg(long, help_heading = SETTINGS, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    fuse: Option<bool>,
    /// Map the model's files and its cache entry; false reads them into memory [default: true]
    #[arg(long, help_heading = SETTINGS, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    mmap: Option<bool>,
    /// The folder of the caches; "" is the model's own, and ":nocache" turns them off [default:
    /// HOTSHOE_CACHE, or else the user's cache folder]
    #[arg(long, help_heading = SETTINGS, value_name = "FOLDER", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    cache_dir: Option<PathBuf>,
    /// Keep the packed weights in this file, in place of --cache-dir; what else it holds is overwritten
    #[arg(long, help_heading = SETTINGS, value_name = "FILE")]
    weight_cache_file: Option<PathBuf>,
    /// Keep a GPU's compiled programs in this file, likewise
    #[arg(long, help_heading = SETTINGS, value_name = "FILE")]
    program_cache_file: Option<PathBuf>,
    /// Tell apart the caches of a model's parts
    #[arg(long, help_heading = SETTINGS, value_name = "TEXT", allow_hyphen_values = true)]
    cache_suffix: Option<String>,
    /// Wait for a GPU actively, and honour --wait-for-weights [default: false]
    #[arg(long, help_heading = SETTINGS, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    benchmark: Option<bool>,
    #[command(flatten)]
    gpu: GpuFlags,
}

impl ModelFlags {
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.backend = self.backend.unwrap_or(settings.backend);
        settings.sampler_backend = self.sampler_backend;
        settings.weights = self.weights;
        settings.activations = self.activations.unwrap_or(settings.activations);
        settings.max_sequences = self.max_sequences;
        settings.max_queued = self.max_queued;
        settings.memory_limit = self.memory_limit;
        settings.benchmark = self.benchmark.unwrap_or(settings.benchmark);
        settings.gpu = self.gpu.settings();
        settings.quantize_activations = self.quantize_activations.unwrap_or(settings.quantize_activations);
        settings.kv_cache = self.kv_cache.unwrap_or(settings.kv_cache);
        settings.context = self.context;
        settings.prefill_chunk = self.prefill_chunk;
        settings.threads = self.threads;
        settings.speculation = self.speculation.clone().map(hotshoe::Speculation::parse).unwrap_or_default();
        settings.fuse = self.fuse.unwrap_or(settings.fuse);
        settings.mmap = self.mmap.unwrap_or(settings.mmap);
        settings.cache_dir = self.cache_dir.clone();
        settings.cache_suffix = self.cache_suffix.clone();
        let is_off = self.cache_dir.as_deref() == Some(Path::new(NO_CACHE));
        let open = |path: &Option<PathBuf>| path.as_deref().filter(|_| !is_off).map(open_cache_file).transpose();
        match (open(&self.weight_cache_file), open(&self.program_cache_file)) {
            (Ok(weights), Ok(programs)) => {
                (settings.weight_cache_file, settings.program_cache_file) =
                    (weights.map(Into::into), programs.map(Into::into));
                settings
            }
            (weights, programs) => {
                for (cache, error) in [("weight", weights.err()), ("program", programs.err())] {
                    error.inspect(|error| {
                        remark(format_args!("warning: the {cache} cache cannot be used, so nothing is cached: {error}"))
                    });
                }
                settings.cache_dir(NO_CACHE)
            }
        }
    }

    pub fn model(&self) -> Model {
        self.revision.iter().fold(Model::from(&self.model), Model::revision)
    }

    /// The first flag given that can apply to only one model.
    pub fn flag_of_one_model(&self) -> Option<&'static str> {
        let flags = [
            ("--revision", self.revision.is_some()),
            ("--weight-cache-file", self.weight_cache_file.is_some()),
            ("--program-cache-file", self.program_cache_file.is_some()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }

    pub fn load(&self) -> Result<Generator> {
        self.open(Generator::load_with_progress)
    }

    /// Runs `load` on the model with these settings, and shows its progress.
    pub fn open<T>(
        &self,
        load: impl FnOnce(Model, &Settings, &dyn Fn(Progress) -> Result<()>) -> Result<T>,
    ) -> Result<T> {
        showing_progress(|progress| load(self.model(), &self.settings(), progress))
    }
}

#[derive(Args)]
pub struct OptionFlags {
    /// The most tokens to generate
    #[arg(short = 'n', long, help_heading = OPTIONS, value_name = "N")]
    max_tokens: Option<usize>,
    /// Do not end before this many tokens
    #[arg(long, help_heading = OPTIONS, value_name = "N")]
    min_tokens: Option<usize>,
    /// Divide the logits by this; 0 is greedy
    #[arg(long, help_heading = OPTIONS, value_name = "X", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Sample among this many of the likeliest tokens; 0 is all
    #[arg(long, help_heading = OPTIONS, value_name = "N")]
    top_k: Option<usize>,
    /// Sample among the likeliest tokens that hold this share of the probability
    #[arg(long, help_heading = OPTIONS, value_name = "X", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Sample among the tokens with at least this share of the likeliest one's probability
    #[arg(long, help_heading = OPTIONS, value_name = "X", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Make sampling repeatable
    #[arg(long, help_heading = OPTIONS, value_name = "N")]
    seed: Option<u64>,
    /// End the reply at this text; may be repeated
    #[arg(long, help_heading = OPTIONS, value_name = "TEXT", allow_hyphen_values = true, action = ArgAction::Append)]
    stop: Vec<String>,
    /// Treat end tokens like any other
    #[arg(long, help_heading = OPTIONS)]
    ignore_eos: bool,
    /// Scale down the tokens that the prompt or reply holds; 1 is off
    #[arg(long, help_heading = OPTIONS, value_name = "X", allow_negative_numbers = true)]
    repetition_penalty: Option<f32>,
    /// Subtract this from the logit of each token that the reply holds
    #[arg(long, help_heading = OPTIONS, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// Subtract this from a token's logit for each time that the reply holds it
    #[arg(long, help_heading = OPTIONS, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
    /// Never repeat a run of this many tokens; 0 is off
    #[arg(long, help_heading = OPTIONS, value_name = "N")]
    no_repeat_ngram_size: Option<usize>,
    /// Add to a token's logit, where -inf bans it; may be repeated
    #[arg(long, help_heading = OPTIONS, value_name = "ID=BIAS", value_parser = token_and_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Search for the likeliest reply with this many beams
    #[arg(long, help_heading = OPTIONS, value_name = "N")]
    beam_size: Option<usize>,
    /// Divide a beam's log-probability by its length to this power [default: 1]
    #[arg(long, help_heading = OPTIONS, value_name = "X", allow_negative_numbers = true)]
    length_penalty: Option<f32>,
    /// Reply in JSON that fits this schema; @FILE reads it from a file
    #[arg(long, help_heading = OPTIONS, value_name = "JSON", group = "constraint")]
    json_schema: Option<String>,
    /// Reply with a whole match of this regular expression
    #[arg(long, help_heading = OPTIONS, value_name = "REGEX", group = "constraint", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Reply as this Lark grammar allows; @FILE reads it from a file
    #[arg(long, help_heading = OPTIONS, value_name = "LARK", group = "constraint")]
    grammar: Option<String>,
    /// Drop the start of a prompt that is too long, rather than fail
    #[arg(long, help_heading = OPTIONS)]
    truncate: bool,

    /// A system message to open the conversation with
    #[arg(long, help_heading = TEMPLATE, value_name = "TEXT")]
    pub system: Option<String>,
    /// Jinja source to use in place of the model's template, or the name of one of its templates
    #[arg(long, help_heading = TEMPLATE, value_name = "JINJA")]
    pub chat_template: Option<String>,
    /// More variables for the template, such as '{"enable_thinking": false}'
    #[arg(long, help_heading = TEMPLATE, value_name = "JSON")]
    template_args: Option<String>,
}

impl OptionFlags {
    /// Checked, so that a mistake does not wait for a download.
    pub fn options(&self) -> Result<GenerateOptions> {
        let mut options = GenerateOptions::default().stop(&self.stop).logit_bias(self.logit_bias.iter().copied());
        options.max_tokens = self.max_tokens;
        options.min_tokens = self.min_tokens.unwrap_or_default();
        options.temperature = self.temperature;
        options.top_k = self.top_k;
        options.top_p = self.top_p;
        options.min_p = self.min_p;
        options.seed = self.seed;
        options.ignore_eos = self.ignore_eos;
        options.repetition_penalty = self.repetition_penalty;
        options.presence_penalty = self.presence_penalty.unwrap_or_default();
        options.frequency_penalty = self.frequency_penalty.unwrap_or_default();
        options.no_repeat_ngram_size = self.no_repeat_ngram_size;
        options.beam_size = self.beam_size;
        options.length_penalty = self.length_penalty;
        options.json_schema = self.json_schema.as_deref().map(text_or_file).transpose()?;
        options.regex.clone_from(&self.regex);
        options.grammar = self.grammar.as_deref().map(text_or_file).transpose()?;
        options.truncate = self.truncate;
        options.chat = self.chat_template.iter().fold(options.chat, ChatOptions::chat_template);
        if let Some(json) = &self.template_args {
            options.chat = options.chat.template_args_json(json)?;
        }
        options.validate()?;
        Ok(options)
    }

    /// Whether any flag that only a conversation can honour was given.
    pub fn ask_for_chat(&self) -> bool {
        self.system.is_some() || self.chat_template.is_some() || self.template_args.is_some()
    }
}

/// Parses one of an enum's names, and lists them in the help.
pub fn choice<T>(all: &[T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = Error> + Copy + Send + Sync + 'static,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|name| name.parse())
}

/// Makes the file if need be. One that cannot be written can still be read.
fn open_cache_file(path: &Path) -> Result<File> {
    let writable = File::options().read(true).write(true).create(true).truncate(false).open(path);
    writable.or_else(|error| File::open(path).map_err(|_| Error::io(path, error)))
}

fn token_and_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let pair = text.split_once('=').and_then(|(id, bias)| id.parse().ok().zip(bias.parse().ok()));
    pair.ok_or("it must be a token id and a number, such as 1234=-2.5")
}
