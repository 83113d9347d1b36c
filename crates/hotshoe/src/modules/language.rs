//! A built-in decoder or encoder-decoder as the definition of a module.

use std::sync::{Arc, OnceLock, Weak};

use hotshoe_engine::{Compiled, Decoder, Limits, SourceLimits, Variants};
use hotshoe_graph::{Graph, PAGE_TOKENS};
use hotshoe_models::{AdapterTargets, GenerationDefaults, LanguageModel, SourceGraphs};
use hotshoe_params::FileReading;
use hotshoe_runtime::{
    CachePlan, CompileOptions, Definition, FunctionSpec, LanguageFacts, Linked, Linking, ModelFacts, Origin,
};
use hotshoe_tensor::ensure;

use super::stored::{Stored, origin_of, widest_row};
use crate::{
    Instance, Model, ModelKind, ParameterSpec, Result, Settings, Speculation,
    model::Files,
    progress::{Report, while_reading},
};

/// A finding that the weight cache remembers.
const HEAD_IS_COPY: &str = "the head is a copy of the embedding";

pub(crate) struct LanguageDefinition {
    /// Its graphs are the step, and then an encoder-decoder's `encode` and `align`.
    pub stored: Stored,
    pub generation: GenerationDefaults,
    pub targets: AdapterTargets,
    /// Those of its engine, once that has linked it.
    pub variants: OnceLock<Weak<Variants>>,
    long_after: Option<usize>,
    source: Option<SourceLimits>,
    functions: Vec<FunctionSpec>,
    /// How many of those any module has. The rest are for an engine alone.
    public_functions: usize,
}

impl LanguageDefinition {
    /// Reads the config and the headers of the weight files. Where it must know whether the head is a copy of the
    /// embedding it asks `head_is_copy`, and if that does not say so, compares them.
    pub fn open(
        (model, kind): (&Model, ModelKind),
        files: &Files,
        reading: FileReading,
        head_is_copy: &dyn Fn(&Origin) -> bool,
    ) -> Result<Self> {
        let index = files.checked_index(reading)?;
        let origin = origin_of(files, &index);
        let LanguageModel { common, graph, source, long_after, generation, head_is_copy, targets } = match files {
            Files::Folder(folder) => {
                LanguageModel::from_folder_knowing((folder, kind), &index, &|| head_is_copy(&origin))?
            }
            _ => LanguageModel::from_gguf(&index, kind).map_err(|error| error.within(model))?,
        };
        let origin = if head_is_copy { origin.with_finding(HEAD_IS_COPY) } else { origin };
        let (mut functions, mut graphs) = (Decoder::functions(common.vocabulary, &graph.extras()), vec![graph]);
        let source = source.map(|SourceGraphs { encode, align, context, spectrogram, vocabulary }| {
            functions[0] = Compiled::function("encode", &encode);
            functions.extend(align.as_ref().map(|align| Compiled::function("align", align)));
            graphs.extend([encode].into_iter().chain(align));
            SourceLimits { context, vocabulary, spectrogram }
        });
        let (stored, public_functions) = (Stored::new(model, common, graphs, (index, origin))?, functions.len());
        Ok(Self {
            stored,
            generation,
            targets,
            variants: OnceLock::new(),
            long_after,
            source,
            functions,
            public_functions,
        })
    }

    /// [`open`](Self::open), which asks the cache entry that `settings` would use.
    pub fn open_for(model: (&Model, ModelKind), files: &Files, settings: &Settings, report: Report) -> Result<Self> {
        let plan = |origin: &Origin| {
            CachePlan::for_weights(Some(origin), &Instance::new(None, settings)?.backend.machine(), settings)
        };
        let interrupt = while_reading(model.0, report);
        let reading = FileReading::new(settings.mmap, &interrupt);
        Self::open(model, files, reading, &|origin| plan(origin).is_ok_and(|plan| plan.recalls(HEAD_IS_COPY)))
    }

    /// Adds the functions that are for an engine alone: a decoder's `adapted_step`, and `sample` if it `samples` on the
    /// device.
    pub fn for_engine(mut self, samples: bool) -> Self {
        let (extras, vocabulary) = (&self.step().extras(), self.stored.common.vocabulary);
        self.functions.extend(self.source.is_none().then(|| Decoder::adapted_function(vocabulary, extras)));
        self.functions.extend(samples.then(|| Decoder::sample_function(extras)));
        self
    }

    /// The sizes in `options`, which were resolved for this model.
    pub fn limits(&self, options: &CompileOptions) -> Limits {
        let size = |size: Option<usize>| size.unwrap_or(1);
        Limits {
            vocabulary: self.stored.common.vocabulary,
            context: size(options.context),
            prefill_chunk: size(options.prefill_chunk),
            max_sequences: size(options.max_sequences),
            max_queued: size(options.max_queued),
            cache_tokens: size(options.kv_pages) * PAGE_TOKENS,
            spare_pages: size(options.spare_pages),
            window: self.step().window(),
            trails: options.trails,
            long_after: self.long_after,
            source: self.source,
        }
    }

    pub fn step(&self) -> &Arc<Graph> {
        &self.stored.graphs[0]
    }

    fn has_function(&self, name: &str) -> bool {
        self.functions.iter().any(|function| function.name == name)
    }
}

impl Definition for LanguageDefinition {
    fn functions(&self) -> &[FunctionSpec] {
        &self.functions
    }

    fn parameters(&self) -> &[ParameterSpec] {
        &self.stored.parameters
    }

    fn facts(&self, settings: &Settings) -> Result<ModelFacts> {
        let graph = self.step();
        let language = LanguageFacts {
            context: self.stored.common.context,
            source_context: self.source.map_or(0, |source| source.context),
            kv_layers: graph.kv_layers().into(),
            window: graph.window(),
            recurrent_layers: graph.recurrent_layers().into(),
            widest_row: widest_row(graph),
            step_arguments: graph.inputs().map(|(name, _)| name.into()).collect(),
        };
        Ok(ModelFacts {
            language: Some(language),
            ..self.stored.facts(&self.functions[..self.public_functions], settings)?
        })
    }

    fn link(&self, linking: Linking) -> Result<Box<dyn Linked>> {
        let Linking { backend, options, progress, .. } = &linking;
        let is_plain = options.speculation == Some(Speculation::Off);
        ensure!(is_plain, InvalidArgument, "the setting speculation is for a Generator, not for a module");
        let (compiled, weights) = self.stored.compile(&linking)?;
        let Compiled(step, program) = compiled[0].clone();
        let mut decoder = Decoder::new(step.clone(), program, backend.clone(), self.limits(options));
        if let Some(encode) = compiled.get(1) {
            decoder.add_source(encode.clone(), compiled.get(2).cloned());
        }
        if self.has_function("adapted_step") {
            let variants = Arc::new(Variants::new(self.step().clone(), &weights[0], backend.clone(), options));
            self.variants.get_or_init(|| Arc::downgrade(&variants));
            decoder.add_variants(variants);
        }
        if self.has_function("sample") {
            let graph = Arc::new(step.with_sampler()?);
            decoder.add_sampling(Compiled(graph.clone(), backend.compile(graph, &weights[0], options, *progress)?));
        }
        Ok(Box::new(decoder))
    }
}
