//! Embeddings, ranking and classification.

mod passages;
mod pooling;
mod types;

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use hotshoe_engine::{Batcher, Caller, Reading, Sequence};
use hotshoe_models::{Classifier, Reader};
use hotshoe_params::FileReading;
use hotshoe_runtime::Definition;
use hotshoe_tensor::{ensure, error, lock};

use self::pooling::{dot, normalize, pooled, squash};
pub use self::types::{Classification, EmbedOptions, Embeddings, Passage, ScoreOptions};
use crate::{
    Axis, CompileOptions, Function, Info, Instance, Invocation, Model, Progress, Result, Settings, Stats, Tensor,
    Tokenizer, link::Ready, modules::EncoderDefinition, progress::while_reading,
};

/// The names that models give to the prompt of a query, and to that of a document.
const QUERY_PROMPTS: [&str; 1] = ["query"];
const DOCUMENT_PROMPTS: [&str; 3] = ["document", "passage", "corpus"];

/// A model that embeds, ranks or classifies text. Clones share it.
///
/// The texts of calls from any number of threads and tasks run together, with no padding. On the CPU a text's result
/// has the same bits whatever it runs with.
#[derive(Clone)]
pub struct Encoder {
    shared: Arc<Shared>,
    caller: Caller,
}

struct Shared {
    batcher: Arc<Batcher>,
    /// Or why there is none: the model lacks one, or is closed.
    tokenizer: Mutex<Result<hotshoe_text::Tokenizer>>,
    reader: Reader,
    dense: Option<Function>,
    classify: Option<Function>,
    /// Of a token's state, and of an embedding before any cut.
    widths: [usize; 2],
    info: Info,
}

impl Encoder {
    /// Opens a model, downloading it first if it is a hub id.
    pub fn load(model: impl Into<Model>, settings: &Settings) -> Result<Self> {
        Self::load_with_progress(model, settings, &|_| Ok(()))
    }

    /// Like [`Encoder::load`], and reports progress on the calling thread. An error from `progress` ends the load.
    pub fn load_with_progress(
        model: impl Into<Model>,
        settings: &Settings,
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<Self> {
        let (model, instance) = (&model.into(), &Instance::new(None, settings)?);
        let files = &model.locate_built_in(progress)?;
        let interrupt = while_reading(model, progress);
        let definition = Arc::new(EncoderDefinition::open(model, files, FileReading::new(settings.mmap, &interrupt))?);
        let options = &CompileOptions::resolve(settings, &definition.facts(settings)?, &instance.backend.machine())?;
        let ready =
            Ready::link((model, files), (definition.clone(), &definition.stored), (instance, options), progress)?;

        let (main, reader) = (ready.function("main")?, definition.reader.clone());
        let [dense, classify] = ["dense", "classify"].map(|name| ready.module.lookup_function_by_name(name));
        let widths =
            [width_of(&main), dense.as_ref().map_or(width_of(&main) * reader.sentences.poolings.len(), width_of)];
        let Ready { context, tokenizer, info, .. } = ready;
        let batcher = Batcher::new(context.0, (main, widths[0]), options);
        let shared = Shared { batcher, tokenizer: Mutex::new(tokenizer), reader, dense, classify, widths, info };
        Ok(Self { shared: Arc::new(shared), caller: Caller::default() })
    }

    /// A handle to the same model whose calls can be interrupted, as [those of a generator](crate::Generator::with_interrupt).
    #[must_use]
    pub fn with_interrupt(&self, interrupt: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { shared: self.shared.clone(), caller: Caller { interrupt: Arc::new(interrupt), ..self.caller } }
    }

    /// A handle to the same model whose calls fail with `Busy` where they would wait for room in the queue.
    #[must_use]
    pub fn refusing_when_full(&self) -> Self {
        Self { shared: self.shared.clone(), caller: Caller { waits_for_room: false, ..self.caller.clone() } }
    }

    /// A vector for each passage, pooled and normalized as the model's files say. All are checked before any runs.
    pub fn embed(
        &self,
        texts: impl IntoIterator<Item = impl Into<Passage>>,
        options: &EmbedOptions,
    ) -> Result<Embeddings> {
        self.wait(self.submit(texts, options))
    }

    /// Like [`Encoder::embed`], in the background.
    pub fn submit(
        &self,
        texts: impl IntoIterator<Item = impl Into<Passage>>,
        options: &EmbedOptions,
    ) -> Result<Invocation<Embeddings>> {
        let (width, kept) = (self.shared.widths[1], options.dimensions.unwrap_or(self.width()));
        let normalizes = self.shared.reader.sentences.normalizes;
        // The model's own cut comes after it normalizes, and a caller's before.
        let normalized = if options.dimensions.is_some() { kept } else { width };
        ensure!((1..=width).contains(&kept), InvalidArgument, "dimensions is {kept}, but must be from 1 to {width}");
        let sequences =
            self.to_embed(("texts", texts.into_iter().map(Into::into)), self.prompt(options)?, options.truncate)?;
        let (count, tokens) = (sequences.len(), sequences.iter().map(|sequence| sequence.tokens.len()).sum());
        let finish = move |mut values: Vec<f32>| {
            values.chunks_mut(width).filter(|_| normalizes).for_each(|vector| normalize(&mut vector[..normalized]));
            if kept < width {
                values = values.chunks(width).flat_map(|vector| &vector[..kept]).copied().collect();
            }
            Ok(Embeddings { vectors: Tensor::from_vec(values, &[count, kept])?, tokens })
        };
        self.shared.batcher.submit(self.embedding(sequences), finish, &self.caller)
    }

    /// How well each document answers the query, in the order given.
    ///
    /// A cross-encoder reads each pair. A model with no head gives the similarity of their embeddings.
    pub fn rerank(
        &self,
        query: &str,
        documents: impl IntoIterator<Item = impl Into<String>>,
        options: &ScoreOptions,
    ) -> Result<Vec<f32>> {
        self.wait(self.submit_rerank(query, documents, options))
    }

    /// Like [`Encoder::rerank`], in the background.
    pub fn submit_rerank(
        &self,
        query: &str,
        documents: impl IntoIterator<Item = impl Into<String>>,
        options: &ScoreOptions,
    ) -> Result<Invocation<Vec<f32>>> {
        let (documents, Shared { batcher, reader, .. }) = (documents.into_iter().map(Into::into), &*self.shared);
        let truncate = options.truncate;
        if let Some(Classifier { labels, rank_squash, .. }) = &reader.classifier {
            let (count, how) = (labels.len(), *rank_squash);
            ensure!(
                count <= 2,
                InvalidArgument,
                "the model has {count} labels, so it gives no one score; use classify"
            );
            let pairs = documents.map(|document| Passage::Pair(query.into(), document));
            let finish =
                move |logits: Vec<f32>| Ok(logits.chunks(count).map(|logits| squash(how, logits)[count - 1]).collect());
            return batcher.submit(self.classification(("documents", pairs), truncate)?, finish, &self.caller);
        }
        let mut sequences =
            self.to_embed(("query", [query.into()].into_iter()), self.first_prompt(&QUERY_PROMPTS), truncate)?;
        sequences.extend(self.to_embed(
            ("documents", documents.map(Passage::Text)),
            self.first_prompt(&DOCUMENT_PROMPTS),
            truncate,
        )?);
        let (width, kept, sentences) = (self.shared.widths[1], self.width(), &reader.sentences);
        let normalized = if sentences.compares_by_dot { sentences.normalizes.then_some(width) } else { Some(kept) };
        let finish = move |mut values: Vec<f32>| {
            normalized.inspect(|&length| values.chunks_mut(width).for_each(|vector| normalize(&mut vector[..length])));
            Ok(values[width..].chunks(width).map(|document| dot(&values[..kept], document)).collect())
        };
        batcher.submit(self.embedding(sequences), finish, &self.caller)
    }

    /// The label of each text, or of each pair of texts.
    pub fn classify(
        &self,
        texts: impl IntoIterator<Item = impl Into<Passage>>,
        options: &ScoreOptions,
    ) -> Result<Vec<Classification>> {
        let reading = self.classification(("texts", texts.into_iter().map(Into::into)), options.truncate)?;
        let (logits, Classifier { labels, squash: how, .. }) = (self.read(reading)?, self.classifier()?);
        let classify = |logits: &[f32]| {
            let best =
                (0..logits.len()).rev().max_by(|&one, &other| logits[one].total_cmp(&logits[other])).unwrap_or(0);
            let scores = squash(*how, logits);
            Classification { label: labels[best].clone(), score: scores[best], scores, logits: logits.into() }
        };
        Ok(logits.chunks(labels.len()).map(classify).collect())
    }

    /// The last hidden states of each list of token ids, as float32 `[tokens, hidden]`.
    pub fn forward(&self, token_ids: &[Vec<u32>]) -> Result<Vec<Tensor>> {
        let sequences = self.sequences(("token_ids", token_ids.iter().cloned().map(Passage::Tokens)), "", false)?;
        let pool = Box::new(|_: &Sequence, states: &[f32], kept: &mut Vec<f32>| kept.extend_from_slice(states));
        let (values, width) = (self.read(Reading { sequences, pool, head: None })?, self.shared.widths[0]);
        let mut rest = &values[..];
        let next = |ids: &Vec<u32>| {
            Tensor::from_vec(rest.split_off(..ids.len() * width).unwrap_or_default().into(), &[ids.len(), width])
        };
        token_ids.iter().map(next).collect()
    }

    /// What its classifier tells apart, in the order of the scores. There are none without a classifier.
    pub fn labels(&self) -> &[String] {
        self.classifier().map_or(&[], |classifier| &classifier.labels)
    }

    /// The length of an embedding.
    pub fn width(&self) -> usize {
        self.shared.reader.sentences.cut_to.unwrap_or(usize::MAX).min(self.shared.widths[1])
    }

    /// The model's tokenizer. Fails with `NotFound` if it has none, in which case passages must be token ids.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        lock(&self.shared.tokenizer).clone().map(Tokenizer)
    }

    /// What was loaded, with every default filled in.
    pub fn info(&self) -> Info {
        self.shared.info.clone()
    }

    /// Its calls as they are now. Fails once it is closed.
    pub fn stats(&self) -> Result<Stats> {
        self.shared.batcher.stats()
    }

    /// Frees the model, even while clones of it live. What is in flight, and every later call, fails with `Aborted`.
    pub fn close(&self) {
        self.shared.batcher.close();
        if let Err(closed) = self.shared.batcher.check_open() {
            *lock(&self.shared.tokenizer) = Err(closed);
        }
    }

    fn classifier(&self) -> Result<&Classifier> {
        let none = || error!(InvalidArgument, "the model has no head that classifies texts; use embed or rerank");
        self.shared.reader.classifier.as_ref().ok_or_else(none)
    }

    fn embedding(&self, sequences: Vec<Sequence>) -> Reading {
        let Shared { reader, dense, widths: [width, _], .. } = &*self.shared;
        pooled(sequences, (reader.sentences.poolings.clone(), *width), dense.clone())
    }

    fn classification(&self, passages: (&str, impl Iterator<Item = Passage>), truncate: bool) -> Result<Reading> {
        let (&Classifier { pooling, padding, .. }, shared) = (self.classifier()?, &*self.shared);
        let mut sequences = self.sequences(passages, self.first_prompt(&[]), truncate)?;
        for Sequence { tokens, rows, .. } in &mut sequences {
            rows.end = 1 + tokens.iter().rposition(|&id| Some(id) != padding).unwrap_or(0);
        }
        Ok(pooled(sequences, (vec![pooling], shared.widths[0]), shared.classify.clone()))
    }

    fn read(&self, reading: Reading) -> Result<Arc<Vec<f32>>> {
        self.wait(self.shared.batcher.submit(reading, |values| Ok(Arc::new(values)), &self.caller))
    }

    fn wait<T: Clone>(&self, invocation: Result<Invocation<T>>) -> Result<T> {
        self.shared.batcher.wait(&invocation?, &self.caller)
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").field("info", &self.shared.info).finish_non_exhaustive()
    }
}

/// That of its one result.
fn width_of(function: &Function) -> usize {
    match function.signature().results[0].shape.as_deref() {
        Some([.., Axis::Fixed(width)]) => *width,
        _ => 0,
    }
}
