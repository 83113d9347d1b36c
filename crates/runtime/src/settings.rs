//! What a user may choose, and what a back end receives once the defaults are filled in.

use std::{fmt, path::PathBuf, str::FromStr, thread};

use hotshoe_tensor::{DType, Error, Result, ensure, error};

use crate::CacheFile;

/// The most threads that a model may ask for.
const MAX_THREADS: usize = 1024;
/// In bytes. It becomes part of a file's name.
const LONGEST_SUFFIX: usize = 100;
/// Enough tokens to amortize unpacking the weights, and few enough to keep the arena small.
const DEFAULT_PREFILL_CHUNK: usize = 512;

/// An enum that parses from, and prints as, its lower-case names.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident for $setting:literal { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl $name {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The lower-case name.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::ALL.iter().copied().find(|choice| choice.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
                    error!(InvalidArgument, "{} is {text:?}, but must be one of: {}", $setting, [$($text),+].join(", "))
                })
            }
        }
    };
}

pub(crate) use choice;

choice! {
    /// The device that runs a model.
    BackendKind for "backend" {
        /// This machine's processor.
        Cpu = "cpu",
    }
}

choice! {
    /// The encoding that a model's matrices are converted to as they load.
    WeightType for "weights" {
        /// 32-bit floats.
        Float32 = "float32",
        /// IEEE 16-bit floats.
        Float16 = "float16",
        /// 16-bit floats with float32's range.
        BFloat16 = "bfloat16",
        /// 8 bits a weight, with one scale for each row.
        Int8 = "int8",
        /// 8.5 bits a weight.
        Q8_0 = "q8_0",
        /// 6.6 bits a weight.
        Q6K = "q6_k",
        /// 5.5 bits a weight, in blocks of 256.
        Q5K = "q5_k",
        /// 5.5 bits a weight, in blocks of 32.
        Q5_0 = "q5_0",
        /// 4.5 bits a weight, in blocks of 256.
        Q4K = "q4_k",
        /// 4.5 bits a weight, in blocks of 32.
        Q4_0 = "q4_0",
    }
}

choice! {
    /// The precision of cached keys and values.
    KvCacheType for "kv_cache" {
        /// Half the memory and bandwidth of float32. Values past its range saturate.
        Float16 = "float16",
        /// Exact.
        Float32 = "float32",
        /// 8.5 bits a value: int8, with a scale for each 32 dimensions of a head. Values past its range saturate.
        Q8_0 = "q8_0",
    }
}

impl KvCacheType {
    /// The element type that is stored.
    pub fn dtype(self) -> DType {
        match self {
            Self::Float16 => DType::F16,
            Self::Float32 => DType::F32,
            Self::Q8_0 => DType::Q8_0,
        }
    }
}

/// How to load and run a model. Start from the default and chain what differs.
///
/// A field that is `None` takes its default from the model and the machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Settings {
    /// The device.
    pub backend: BackendKind,
    /// Converts the matrices as they load. By default they stay as stored.
    pub weights: Option<WeightType>,
    /// Lets a matmul over quantized weights round its input to int8.
    pub quantize_activations: bool,
    /// The precision of the KV cache.
    pub kv_cache: KvCacheType,
    /// The most tokens in one sequence. By default, and at most, what the model supports.
    pub context: Option<usize>,
    /// The most prompt tokens in one step.
    pub prefill_chunk: Option<usize>,
    /// By default, the cores that affinity and the cgroup quota allow.
    pub threads: Option<usize>,
    /// False runs an imported graph without fusing its ops, for debugging.
    pub fuse: bool,
    /// Maps the model's files and its cache entry; false reads them into memory.
    pub mmap: bool,
    /// The folder of the weight cache; by default `HOTSHOE_CACHE`, or else the user's cache folder. `""` is the model's
    /// own folder, and `":nocache"` turns the cache off.
    pub cache_dir: Option<PathBuf>,
    /// Holds the cache entry in place of `cache_dir`. What else it holds is overwritten.
    pub weight_cache_file: Option<CacheFile>,
    /// Tells apart the caches of a model's parts.
    pub cache_suffix: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: BackendKind::Cpu,
            weights: None,
            quantize_activations: true,
            kv_cache: KvCacheType::Float16,
            context: None,
            prefill_chunk: None,
            threads: None,
            fuse: true,
            mmap: true,
            cache_dir: None,
            weight_cache_file: None,
            cache_suffix: None,
        }
    }
}

macro_rules! setters {
    ($($field:ident: $type:ty),+) => {
        $(
            #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
            #[must_use]
            pub fn $field(mut self, $field: $type) -> Self {
                self.$field = $field.into();
                self
            }
        )+
    };
}

impl Settings {
    setters!(
        backend: BackendKind, weights: WeightType, quantize_activations: bool, kv_cache: KvCacheType, context: usize,
        prefill_chunk: usize, threads: usize, fuse: bool, mmap: bool
    );

    /// Sets [`cache_dir`](field@Self::cache_dir).
    #[must_use]
    pub fn cache_dir(self, cache_dir: impl Into<PathBuf>) -> Self {
        Self { cache_dir: Some(cache_dir.into()), ..self }
    }

    /// Sets [`weight_cache_file`](field@Self::weight_cache_file).
    #[must_use]
    pub fn weight_cache_file(self, file: impl Into<CacheFile>) -> Self {
        Self { weight_cache_file: Some(file.into()), ..self }
    }

    /// Sets [`cache_suffix`](field@Self::cache_suffix).
    #[must_use]
    pub fn cache_suffix(self, cache_suffix: impl Into<String>) -> Self {
        Self { cache_suffix: Some(cache_suffix.into()), ..self }
    }

    /// Refuses values that no model could run with. Loading checks this first.
    pub fn validate(&self) -> Result<()> {
        for (name, count) in
            [("context", self.context), ("prefill_chunk", self.prefill_chunk), ("threads", self.threads)]
        {
            ensure!(count != Some(0), InvalidArgument, "{name} is 0, but must be at least 1");
        }
        let threads = self.threads.unwrap_or(1);
        ensure!(threads <= MAX_THREADS, InvalidArgument, "threads is {threads}, but must be at most {MAX_THREADS}");
        let suffix = self.cache_suffix.as_deref().unwrap_or_default();
        ensure!(
            suffix.len() <= LONGEST_SUFFIX
                && !suffix.contains(|letter: char| letter.is_control() || "/\\".contains(letter)),
            InvalidArgument,
            "cache_suffix is {suffix:?}, but must have at most {LONGEST_SUFFIX} bytes, and no slash or control character"
        );
        Ok(())
    }
}

/// The settings with every default filled in for one model on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is the setting of the same name")]
pub struct CompileOptions {
    pub backend: BackendKind,
    pub weights: Option<WeightType>,
    pub quantize_activations: bool,
    pub kv_cache: KvCacheType,
    pub context: usize,
    pub prefill_chunk: usize,
    pub threads: usize,
    pub fuse: bool,
}

impl CompileOptions {
    /// Resolves `settings` for a model that supports sequences of `model_context` tokens.
    pub fn resolve(settings: &Settings, model_context: usize) -> Result<Self> {
        settings.validate()?;
        let context = settings.context.unwrap_or(model_context);
        ensure!(
            context <= model_context,
            InvalidArgument,
            "context is {context}, but the model supports {model_context}"
        );
        Ok(Self {
            backend: settings.backend,
            weights: settings.weights,
            quantize_activations: settings.quantize_activations,
            kv_cache: settings.kv_cache,
            context,
            prefill_chunk: settings.prefill_chunk.unwrap_or(DEFAULT_PREFILL_CHUNK).min(context),
            threads: settings.threads.unwrap_or_else(default_threads),
            fuse: settings.fuse,
        })
    }
}

/// The cores that affinity and the cgroup quota allow.
pub fn default_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
}
