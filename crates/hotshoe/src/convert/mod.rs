//! Converts weight files. The result is an index whose entries are computed as it is saved, a tensor at a time.

mod file_type;
mod losses;
mod recode;

use std::{
    fmt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use hotshoe_models::{GgufExport, check_folder};
use hotshoe_params::{Entry, FileReading, Format, LoadOptions, ParameterIndex, SaveOptions};
use hotshoe_tensor::{DType, Error, ErrorKind, Result, bail, ensure, error};
use hotshoe_text::GgufTokenizer;

use self::recode::Recoder;
use crate::{
    Model, Progress, Stage, Weights,
    model::{Files, Needs},
};

type Observer = Arc<dyn Fn(Progress) -> Result<()> + Send + Sync>;

/// How [`convert`] writes.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ConvertOptions {
    /// What the matrices become, by the rules of [`Settings::weights`](crate::Settings). By default they are copied.
    pub weights: Option<Weights>,
    /// By default, what the output's extension names.
    pub format: Option<Format>,
    /// Spreads safetensors over shards with at most this many bytes of data, but for a larger tensor.
    pub max_shard_size: Option<u64>,
    progress: Option<Observer>,
}

impl ConvertOptions {
    /// Sets [`weights`](#structfield.weights).
    #[must_use]
    pub fn weights(self, weights: Weights) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Sets [`format`](#structfield.format).
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Sets [`max_shard_size`](#structfield.max_shard_size).
    #[must_use]
    pub fn max_shard_size(self, bytes: u64) -> Self {
        Self { max_shard_size: Some(bytes), ..self }
    }

    /// Reports on the calling thread. An error from `progress` ends the conversion, and leaves no file behind.
    #[must_use]
    pub fn progress(self, progress: impl Fn(Progress) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// Settled first, so that a mistake does not wait for a download.
    fn format_for(&self, output: &Path) -> Result<Format> {
        let is_shard_index = output.to_string_lossy().ends_with(".safetensors.index.json");
        let named = if is_shard_index { Some(Format::Safetensors) } else { Format::from_extension(output) };
        let Some(format) = self.format.or(named) else {
            let known = Vec::from_iter(Format::ALL.iter().map(|format| format.name())).join(", ");
            bail!(
                InvalidArgument,
                "{}: the extension must be one of {known}, unless a format is given",
                output.display()
            )
        };
        ensure!(
            self.max_shard_size.is_none() || format == Format::Safetensors,
            InvalidArgument,
            "max_shard_size applies only to safetensors, not to {format}"
        );
        Ok(format)
    }
}

impl fmt::Debug for ConvertOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { weights, format, max_shard_size, .. } = self;
        let mut fields = f.debug_struct("ConvertOptions");
        fields.field("weights", weights).field("format", format).field("max_shard_size", max_shard_size);
        fields.finish_non_exhaustive()
    }
}

/// What [`convert`] has to tell.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Conversion {
    /// Each thing that the output lacks, or holds otherwise than was asked.
    pub warnings: Vec<String>,
}

/// Writes the parameters of a file, a folder or a hub id to `output`, which may be the input itself.
///
/// The folder of a model becomes a whole GGUF model, with its config and tokenizer, that llama.cpp runs too.
///
/// ```no_run
/// use hotshoe::{ConvertOptions, Weights};
///
/// let options = ConvertOptions::default().weights(Weights::Q8_0);
/// hotshoe::convert("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2.gguf", &options)?;
/// # Ok::<(), hotshoe::Error>(())
/// ```
pub fn convert(input: impl Into<Model>, output: impl AsRef<Path>, options: &ConvertOptions) -> Result<Conversion> {
    let (input, output) = (input.into(), output.as_ref());
    let format = options.format_for(output)?;
    let meter = Arc::new(Meter::new(output, options.progress.clone()));
    let mut recoder = Recoder::new(options.weights, format, meter.clone())?;

    let needs = if format == Format::Gguf { Needs::Weights } else { Needs::Parameters };
    let mut conversion = Conversion::default();
    let files = input.locate(needs, &|progress| meter.tell(progress));
    let mut target = match files.map_err(|error| if format == Format::Gguf { advise(error) } else { error })? {
        Files::Folder(folder) if format == Format::Gguf && folder.join("config.json").exists() => {
            export_model(&folder, &mut recoder, &mut conversion.warnings)?
        }
        Files::Folder(path) | Files::Single(path) => {
            recode_all(&ParameterIndex::from_path(&path, &LoadOptions::default(), &|| meter.repeat())?, &mut recoder)?
        }
        open => recode_all(&open.index(FileReading::Mapped)?, &mut recoder)?,
    };
    conversion.warnings.extend(recoder.warnings());
    if recoder.has_changed_a_type() {
        file_type::update(&mut target, format);
    }
    conversion.warnings.extend(losses::warnings(&target, format));

    let (progress, max_shard_size) = (|done, total| meter.advance(done, total), options.max_shard_size);
    target.save(output, &SaveOptions { format: Some(format), max_shard_size, progress: Some(&progress) })?;
    Ok(conversion)
}

fn recode_all(source: &ParameterIndex, recoder: &mut Recoder) -> Result<ParameterIndex> {
    let mut target = ParameterIndex::new();
    *target.metadata_mut() = source.metadata().clone();
    for (key, entry) in source.iter() {
        target.insert(key, recoder.recode(key, entry)?);
    }
    Ok(target)
}

/// A folder's model, laid out as llama.cpp expects it.
fn export_model(folder: &Path, recoder: &mut Recoder, warnings: &mut Vec<String>) -> Result<ParameterIndex> {
    check_folder(folder).map_err(advise)?;
    let source = Files::Folder(folder.into()).index(FileReading::Mapped)?;
    let export = GgufExport::from_folder(folder, &source).map_err(advise)?;
    let (size, ends) = (export.model.common.vocabulary, &export.model.generation.end_tokens);
    let tokenizer = GgufTokenizer::from_folder(folder, size, ends).map_err(advise)?;
    warnings.extend(export.warnings.into_iter().chain(tokenizer.warnings));

    let mut target = ParameterIndex::new();
    for (key, value) in export.metadata.iter().chain(tokenizer.metadata.iter()) {
        target.metadata_mut().insert(key, value.clone());
    }
    for tensor in export.tensors {
        let (key, stored) = (tensor.key.clone(), Entry::from_tensor(tensor.stored.clone()));
        let mut entry = recoder.recode(&key, &stored)?;
        // llama.cpp computes with float32 vectors only, and takes no other matrices than of these types.
        let is_matrix = tensor.stored.shape().len() > 1;
        if !entry.dtype().is_some_and(|dtype| is_matrix && file_type::has_code(dtype)) {
            entry = recoder.cast(&key, &stored, DType::F32)?;
        }
        if let (Some(_), Some(dtype)) = (tensor.interleaved_head, entry.dtype()) {
            let shape = tensor.stored.shape().to_vec();
            entry = Entry::computed(dtype, &shape, move || {
                entry.tensor().and_then(|rows| tensor.arrange(rows)).inspect(|_| tensor.stored.release_pages())
            })?;
        }
        target.insert(key, entry);
    }
    file_type::update(&mut target, Format::Gguf);
    Ok(target)
}

/// Adds the way out to the reason why a folder cannot become a GGUF model.
fn advise(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unsupported => error!(
            Unsupported,
            "{error}. To copy the tensors alone, give the .safetensors file or shard index, or write another format; \
             for a model that llama.cpp runs, use its convert_hf_to_gguf.py"
        ),
        _ => error,
    }
}

/// Passes progress on. It remembers the last, so that a long computation between two writes can be interrupted too.
struct Meter {
    observer: Option<Observer>,
    name: String,
    done: AtomicU64,
    total: AtomicU64,
}

impl Meter {
    fn new(output: &Path, observer: Option<Observer>) -> Self {
        Self { observer, name: output.display().to_string(), done: 0.into(), total: 0.into() }
    }

    fn advance(&self, done: u64, total: u64) -> Result<()> {
        self.done.store(done, Relaxed);
        self.total.store(total, Relaxed);
        self.repeat()
    }

    fn repeat(&self) -> Result<()> {
        let (done, total) = (self.done.load(Relaxed), self.total.load(Relaxed));
        self.tell(Progress { stage: Stage::Write, name: &self.name, done, total })
    }

    fn tell(&self, progress: Progress) -> Result<()> {
        self.observer.as_ref().map_or(Ok(()), |observer| observer(progress))
    }
}
