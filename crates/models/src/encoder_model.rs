//! Turns the files of a model that embeds, ranks or classifies into graphs.

use std::path::Path;

use hotshoe_graph::{Graph, Op};
use hotshoe_params::{LoadOptions, ParameterIndex};
use hotshoe_tensor::{Result, bail};

use crate::{
    Common, ModelKind, Pooling, Sentences,
    architectures::Defined,
    blocks::{Linear, classifier, labels_of, over_pooled},
    config::Config,
    draft::{Arguments, Draft, HeadCopy},
    kind::with_config,
    name::Name,
    scope::Scope,
    sentence::{gguf_pooling, last_part},
};

/// The heads of other tasks, such as filling in masked words, that a checkpoint may have beside its body.
const OTHER_HEADS: [&str; 10] = [
    "classifier",
    "cls",
    "decoder",
    "head",
    "lm_head",
    "qa_outputs",
    "score",
    "vocab_layer_norm",
    "vocab_projector",
    "vocab_transform",
];

/// An encoder, ready to be compiled with the index that it was built from.
#[derive(Clone, Debug)]
pub struct EncoderModel {
    /// What every model has.
    pub common: Common,
    /// By name. `main` takes [`PackedValues`](hotshoe_graph::PackedValues) and gives `hidden`. If there are layers after
    /// the pooling, `dense` makes `embeddings` of `pooled`. If there is a head, `classify` makes `logits` of `pooled`.
    pub graphs: Vec<(&'static str, Graph)>,
    /// What is left to the caller of those.
    pub reader: Reader,
}

/// How a text goes into an encoder, and what is made of its states.
#[derive(Clone, Debug)]
pub struct Reader {
    /// How many types of token it tells apart. It is 0 if it ignores them.
    pub types: usize,
    /// The padding token of a model whose positions count on from its id, and skip it.
    pub padding: Option<u32>,
    /// How it embeds.
    pub sentences: Sentences,
    /// Its head, if it has one.
    pub classifier: Option<Classifier>,
}

/// A head that gives a text, or a pair of them, a logit for each label.
#[derive(Clone, Debug)]
pub struct Classifier {
    /// What it is given of a text.
    pub pooling: Pooling,
    /// A decoder's head reads the last token that is not this one.
    pub padding: Option<u32>,
    /// One for each logit.
    pub labels: Vec<String>,
    /// What makes the scores of labels.
    pub squash: Squash,
    /// What makes the score of a query and a document.
    pub rank_squash: Squash,
}

/// How logits become scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Squash {
    /// They stay as they are.
    Identity,
    /// Each on its own.
    Sigmoid,
    /// All together.
    Softmax,
}

impl EncoderModel {
    /// The model of a folder whose weights are in `index`. Those in its subfolders are added with `options`.
    pub fn from_folder(folder: &Path, index: &mut ParameterIndex, options: &LoadOptions) -> Result<Self> {
        with_config(folder, |config| {
            let sentences = Sentences::read(folder, index, options)?;
            Self::build(config, index, sentences)
        })
    }

    /// The model of a GGUF file, all of whose shards are in `index`.
    pub fn from_gguf(index: &ParameterIndex) -> Result<Self> {
        Self::build(&Config::gguf(index.metadata()), index, Sentences::of_gguf())
    }

    fn build(config: &Config, index: &ParameterIndex, mut sentences: Sentences) -> Result<Self> {
        let ((architecture, quantization), head_copy) =
            (ModelKind::Encoder.recognize(config)?, HeadCopy::new(&|| false));
        let (config, draft) = (
            &config.at(Name::gguf(architecture.name))?,
            Draft::new((index, config.format()), Arguments::packed, quantization, &head_copy),
        );
        let root = &Scope::root(&draft);
        let Defined { result, context, tolerates_float16, classifier, padding, .. } =
            (architecture.define)(config, root)?;
        let (width, is_causal) = (draft.builder.borrow().graph().width(result), architecture.is_decoder);
        if sentences.poolings.is_empty() {
            sentences.poolings.push(gguf_pooling(config)?.unwrap_or(if is_causal {
                Pooling::Last
            } else {
                Pooling::Mean
            }));
        }
        let layers = |pooled| sentences.dense.iter().try_fold(pooled, |x, layer| layer.apply(root, x));
        let dense = (!sentences.dense.is_empty())
            .then(|| over_pooled(root, width * sentences.poolings.len(), "embeddings", layers));
        let classifier = if is_causal { score_head(config, root, width)? } else { classifier };
        let read = |(graph, pooling): &(Graph, _)| Classifier::read(config, (graph, *pooling), &sentences);
        let (labels, dense) = (classifier.as_ref().map(read).transpose()?, dense.transpose()?);
        OTHER_HEADS.into_iter().for_each(|name| root.at(Name::both(name)).ignore());

        let (graph, keys) = draft.finish(("hidden", result))?;
        let [vocabulary, types] = ["tokens", "types"].map(|argument| rows_looked_up_by(&graph, argument));
        let (architecture, recipes, quant_method) = (architecture.name, keys.recipes, quantization.method());
        let common = Common { architecture, vocabulary, context, tolerates_float16, recipes, quant_method };
        let graphs = [("main", Some(graph)), ("dense", dense), ("classify", classifier.map(|(graph, _)| graph))];
        let graphs = graphs.into_iter().filter_map(|(name, graph)| Some((name, graph?))).collect();
        Ok(Self { common, graphs, reader: Reader { types, padding, sentences, classifier: labels } })
    }
}

impl Classifier {
    /// As the pipelines of `transformers` and the cross-encoders of sentence-transformers read a config.
    fn read(config: &Config, (graph, pooling): (&Graph, Pooling), sentences: &Sentences) -> Result<Self> {
        let count = graph.width(graph.outputs()[0].1);
        let named = config
            .read(Name::folder("id2label"), "an object", |labels| labels.as_object().cloned())?
            .unwrap_or_default();
        let label = |id: usize| {
            named.get(&id.to_string()).and_then(|label| label.as_str()).map_or(format!("LABEL_{id}"), String::from)
        };
        let usual = if count == 1 { Squash::Sigmoid } else { Squash::Softmax };
        let problems = [
            ("regression", Squash::Identity),
            ("multi_label_classification", Squash::Sigmoid),
            ("single_label_classification", usual),
        ];
        let squash = config.choice(Name::folder("problem_type"), &problems)?.unwrap_or(usual);

        let stated = config.at(Name::folder("sentence_transformers"))?.text(Name::folder("activation_fn"))?;
        let stated = sentences
            .activation
            .clone()
            .or(stated)
            .or(config.text(Name::folder("sbert_ce_default_activation_function"))?);
        let rank_squash = match stated.as_deref().map(last_part) {
            Some("Identity") if count == 1 => Squash::Identity,
            None | Some("Identity" | "Sigmoid") => usual,
            Some(other) => {
                bail!(Unsupported, "the cross-encoder's activation is {other}, but must be Identity or Sigmoid")
            }
        };
        let padding = config.read(Name::folder("pad_token_id"), "a token id", serde_json::Value::as_i64)?;
        let padding = padding.and_then(|id| u32::try_from(id).ok()).filter(|_| pooling == Pooling::Last);
        Ok(Self { pooling, padding, labels: (0..count).map(label).collect(), squash, rank_squash })
    }
}

/// The classifier of a decoder, which reads the last token.
fn score_head(config: &Config, root: &Scope, width: usize) -> Result<Option<(Graph, Pooling)>> {
    let last = root.at(Name::both("score"));
    let layer = |pooled| Linear::new(width, labels_of(&last)?, false).apply(&last, pooled, None);
    Ok(classifier(config, (&last, width), layer)?.map(|graph| (graph, Pooling::Last)))
}

/// The rows of the table that an argument looks up, or 0.
fn rows_looked_up_by(graph: &Graph, argument: &str) -> usize {
    let argument = graph.inputs().find(|&(name, _)| name == argument).map(|(_, id)| id);
    let rows = |op: &Op| match *op {
        Op::Embedding { table, ids } if Some(ids) == argument => graph.value(table).ty.shape[0].fixed(),
        _ => None,
    };
    graph.nodes().iter().find_map(|node| rows(&node.op)).unwrap_or(0)
}
