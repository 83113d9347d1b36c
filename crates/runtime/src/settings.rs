//! What a user may choose.

use std::{fmt, path::PathBuf, str::FromStr};

use hotshoe_tensor::{DType, Error, Result, ensure, error, setters};

use crate::{CacheFile, GpuSettings, Machine};

/// The most threads that a model may ask for.
pub(crate) const MAX_THREADS: usize = 1024;
/// In bytes. It becomes part of a file's name.
const LONGEST_SUFFIX: usize = 100;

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
        /// A GPU, through Vulkan, Metal or DX12.
        Gpu = "gpu",
    }
}

choice! {
    /// The precision of the values that pass from one op to the next.
    Activations for "activations" {
        /// Float16 where the device has it and the model is known to tolerate it.
        Auto = "auto",
        /// 32-bit floats.
        Float32 = "float32",
        /// 16-bit floats, on a GPU. Overflow is capped at the largest finite value, and sums are taken in float32.
        Float16 = "float16",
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
    #[doc(hidden)]
    pub fn dtype(self) -> DType {
        match self {
            Self::Float16 => DType::F16,
            Self::Float32 => DType::F32,
            Self::Q8_0 => DType::Q8_0,
        }
    }
}

/// Where a generator finds guesses at its next tokens, to check several in one step. Its replies stay the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Speculation {
    /// Nowhere.
    #[default]
    Off,
    /// In the prompt and the reply so far.
    Lookup,
    /// In a smaller model with the same vocabulary: its hub id, folder or GGUF file.
    Draft(PathBuf),
}

impl Speculation {
    /// `off`, `lookup`, or else a draft model.
    #[doc(hidden)]
    pub fn parse(text: PathBuf) -> Self {
        match text.as_os_str().to_ascii_lowercase().to_str() {
            Some("off") => Self::Off,
            Some("lookup") => Self::Lookup,
            _ => Self::Draft(text),
        }
    }
}

impl fmt::Display for Speculation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::Lookup => f.write_str("lookup"),
            Self::Draft(model) => model.display().fmt(f),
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
    /// Where tokens are chosen; by default on the back end. On a GPU, the logits then stay there.
    pub sampler_backend: Option<BackendKind>,
    /// Converts the matrices as they load. By default they stay as stored.
    pub weights: Option<WeightType>,
    /// The precision between ops.
    pub activations: Activations,
    /// Lets a matmul over quantized weights round its input to int8.
    pub quantize_activations: bool,
    /// The precision of the KV cache.
    pub kv_cache: KvCacheType,
    /// The most tokens in one sequence. By default what the model supports and `memory_limit` has room for.
    pub context: Option<usize>,
    /// The most sequences in one step. If it is given, the KV cache may grow to a whole context for each.
    pub max_sequences: Option<usize>,
    /// The most requests that a generator holds beyond `max_sequences`. Past that, a new one waits for room.
    pub max_queued: Option<usize>,
    /// The most tokens in one step.
    pub prefill_chunk: Option<usize>,
    /// The most bytes of weights and KV cache together; by default the device's memory.
    pub memory_limit: Option<u64>,
    /// By default, the cores that affinity and the cgroup quota allow.
    pub threads: Option<usize>,
    /// Lets a generator take several tokens from one step.
    pub speculation: Speculation,
    /// False runs a graph without fusing its ops, for debugging.
    pub fuse: bool,
    /// Maps the model's files and its cache entry; false reads them into memory.
    pub mmap: bool,
    /// The folder of the caches; by default `HOTSHOE_CACHE`, or else the user's cache folder. `""` is the model's
    /// own folder, and `":nocache"` turns every cache off.
    pub cache_dir: Option<PathBuf>,
    /// Holds the weight cache's entry in place of `cache_dir`. What else it holds is overwritten.
    pub weight_cache_file: Option<CacheFile>,
    /// The same for the program cache, which only a GPU has.
    pub program_cache_file: Option<CacheFile>,
    /// Tells apart the caches of a model's parts.
    pub cache_suffix: Option<String>,
    /// Waits for a GPU actively, and honours [`GpuSettings::wait_for_weights`](field@GpuSettings::wait_for_weights).
    pub benchmark: bool,
    /// How to use a GPU.
    pub gpu: GpuSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: BackendKind::Cpu,
            sampler_backend: None,
            weights: None,
            activations: Activations::Auto,
            quantize_activations: true,
            kv_cache: KvCacheType::Float16,
            context: None,
            max_sequences: None,
            max_queued: None,
            prefill_chunk: None,
            memory_limit: None,
            threads: None,
            speculation: Speculation::Off,
            fuse: true,
            mmap: true,
            cache_dir: None,
            weight_cache_file: None,
            program_cache_file: None,
            cache_suffix: None,
            benchmark: false,
            gpu: GpuSettings::default(),
        }
    }
}

impl Settings {
    setters!(
        backend: BackendKind, sampler_backend: BackendKind, weights: WeightType, activations: Activations,
        quantize_activations: bool, kv_cache: KvCacheType, context: usize, max_sequences: usize, max_queued: usize,
        prefill_chunk: usize, memory_limit: u64, threads: usize, speculation: Speculation, fuse: bool, mmap: bool,
        benchmark: bool, gpu: GpuSettings,
        cache_dir: impl Into<PathBuf> => Some(cache_dir.into()),
        weight_cache_file: impl Into<CacheFile> => Some(weight_cache_file.into()),
        program_cache_file: impl Into<CacheFile> => Some(program_cache_file.into()),
        cache_suffix: impl Into<String> => Some(cache_suffix.into()),
    );

    /// Refuses values that no model could run with. Loading checks this first.
    pub fn validate(&self) -> Result<()> {
        for (name, count) in [
            ("context", self.context),
            ("max_sequences", self.max_sequences),
            ("prefill_chunk", self.prefill_chunk),
            ("memory_limit", self.memory_limit.map(|bytes| bytes.min(1) as usize)),
            ("threads", self.threads),
        ] {
            ensure!(count != Some(0), InvalidArgument, "{name} is 0, but must be at least 1");
        }
        for (name, threads) in [
            ("threads", self.threads.unwrap_or(1)),
            ("upload_threads", self.gpu.upload_threads.max(0) as usize),
            ("compile_threads", self.gpu.compile_threads.max(0) as usize),
        ] {
            ensure!(threads <= MAX_THREADS, InvalidArgument, "{name} is {threads}, but must be at most {MAX_THREADS}");
        }
        ensure!(
            self.weight_cache_file.is_none() || self.weight_cache_file != self.program_cache_file,
            InvalidArgument,
            "weight_cache_file and program_cache_file are the same file, but each needs its own"
        );
        let suffix = self.cache_suffix.as_deref().unwrap_or_default();
        ensure!(
            suffix.len() <= LONGEST_SUFFIX
                && !suffix.contains(|letter: char| letter.is_control() || "/\\".contains(letter)),
            InvalidArgument,
            "cache_suffix is {suffix:?}, but must have at most {LONGEST_SUFFIX} bytes, and no slash or control character"
        );
        Ok(())
    }

    /// [`validate`](Self::validate), and refuses what `machine` cannot honour.
    #[doc(hidden)]
    pub fn validate_for(&self, machine: &Machine) -> Result<()> {
        self.validate()?;
        let (device, is_float16) = (&machine.device, self.activations == Activations::Float16);
        for (what, needs_gpu) in [
            ("backend is gpu", self.backend == BackendKind::Gpu),
            ("sampler_backend is gpu", self.sampler_backend == Some(BackendKind::Gpu)),
            ("activations is float16", is_float16),
            ("gpu settings are given", self.gpu.with_default_threads() != GpuSettings::default()),
        ] {
            ensure!(
                !needs_gpu || machine.backend == BackendKind::Gpu,
                InvalidArgument,
                "{what}, but the model is to run on the CPU; choose the gpu back end for it and for its instance"
            );
        }
        ensure!(
            machine.has_float16 || !is_float16,
            Unavailable,
            "activations is float16, but {device} has only float32"
        );
        let wanted = self.gpu.device.as_deref().unwrap_or_default();
        let is_it = device.to_lowercase().contains(&wanted.to_lowercase());
        ensure!(is_it, InvalidArgument, "gpu.device is {wanted:?}, but the instance runs on {device}");
        Ok(())
    }
}
