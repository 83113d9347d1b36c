//! The files of sentence-transformers, which say how a text's hidden states become one vector.

use std::{
    collections::BTreeMap,
    path::{Component, Path},
};

use hotshoe_graph::{Op, Unary, ValueId};
use hotshoe_params::{LoadOptions, ParameterIndex, read_json};
use hotshoe_tensor::{Result, bail, ensure, error};
use serde_json::Value;

use crate::{
    blocks::{Linear, add},
    config::{Config, quote, read_optional},
    name::Name,
    scope::Scope,
};

const MODULES: &str = "modules.json";
const TRANSFORMER: &str = "sentence_bert_config.json";
const SETTINGS: &str = "config_sentence_transformers.json";
const TOKENIZER: &str = "tokenizer_config.json";
const MODULE_CONFIG: &str = "config.json";
const MODULE_WEIGHTS: &str = "model.safetensors";

/// How the states of a text's tokens become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// That of the first token.
    First,
    /// The largest of each dimension.
    Max,
    /// Their mean.
    Mean,
    /// Their sum, over the root of their number.
    RootMean,
    /// Their mean, with each weighed by its place from 1.
    WeightedMean,
    /// That of the last token.
    Last,
}

/// Each with its name, and the flag that older files have in place of that. Several are joined in this order.
const POOLINGS: [(&str, &str, Pooling); 6] = [
    ("cls", "pooling_mode_cls_token", Pooling::First),
    ("max", "pooling_mode_max_tokens", Pooling::Max),
    ("mean", "pooling_mode_mean_tokens", Pooling::Mean),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::RootMean),
    ("weightedmean", "pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("lasttoken", "pooling_mode_lasttoken", Pooling::Last),
];

/// How a model's authors have it embed a text.
#[derive(Clone, Debug, Default)]
pub struct Sentences {
    /// Their results lie side by side.
    pub poolings: Vec<Pooling>,
    /// Whether a prompt's tokens are left out of the pooling.
    pub skips_prompt: bool,
    /// Whether an embedding has a length of 1.
    pub normalizes: bool,
    /// Whether texts are made lower case first.
    pub lowers_case: bool,
    /// The most tokens of a text.
    pub max_tokens: Option<usize>,
    /// What may go before a text, by name.
    pub prompts: BTreeMap<String, String>,
    /// The name of the one that does unless another is asked for.
    pub default_prompt: Option<String>,
    /// Whether a query and a document are compared by their dot product, and not by their cosine.
    pub compares_by_dot: bool,
    /// An embedding keeps only this many values, after it is normalized.
    pub cut_to: Option<usize>,
    is_cross_encoder: bool,
    /// What a cross-encoder's score passes through, as PyTorch names it.
    pub(crate) activation: Option<String>,
    /// They come between the pooling and the normalizing.
    pub(crate) dense: Vec<Dense>,
}

/// A linear layer in a folder of its own.
#[derive(Clone, Debug)]
pub(crate) struct Dense {
    path: String,
    linear: Linear,
    activation: Option<Unary>,
    /// Whether its input is added to its result, through a second matrix if their widths differ.
    has_residual: bool,
}

/// Whether a folder has the files of sentence-transformers.
pub(crate) fn is_described(folder: &Path) -> bool {
    folder.join(MODULES).exists()
}

/// The pooling that a GGUF asks for.
pub(crate) fn gguf_pooling(config: &Config) -> Result<Option<Pooling>> {
    let (name, known) =
        (Name::gguf("pooling_type"), [None, Some(Pooling::Mean), Some(Pooling::First), Some(Pooling::Last)]);
    let number = config.integer(name, 0..=usize::MAX)?.unwrap_or(0);
    known
        .get(number)
        .copied()
        .ok_or_else(|| config.unsupported(name, "only the mean, the first and the last token are supported"))
}

impl Sentences {
    /// A GGUF says only how to pool.
    pub(crate) fn of_gguf() -> Self {
        Self { normalizes: true, ..Self::default() }
    }

    /// Without the files, `poolings` is empty. The weights of dense layers are added to `index`.
    pub(crate) fn read(folder: &Path, index: &mut ParameterIndex, options: &LoadOptions) -> Result<Self> {
        let mut this = Self::default();
        if let Some(json) = read_optional(&folder.join(SETTINGS))? {
            this.read_settings(&Config::json(SETTINGS, &json)?)?;
        }
        if let Some(json) = read_optional(&folder.join(TRANSFORMER))? {
            let config = Config::json(TRANSFORMER, &json)?;
            this.max_tokens = config.size(Name::folder("max_seq_length"))?;
            refuse_other_inputs(&config)?;
            this.lowers_case = config.flag(Name::folder("do_lower_case"))?;
        }
        if let (None, Some(json)) = (this.max_tokens, read_optional(&folder.join(TOKENIZER))?) {
            // A tokenizer with no limit has a huge number here.
            this.max_tokens = Config::json(TOKENIZER, &json)?.size(Name::folder("model_max_length")).ok().flatten();
        }
        let modules = read_optional(&folder.join(MODULES))?.unwrap_or(Value::Array(Vec::new()));
        let modules =
            modules.as_array().ok_or_else(|| error!(Malformed, "{MODULES} holds {}, not a list", quote(&modules)))?;
        for module in modules {
            let module = Config::json(MODULES, module)?;
            let (class, path) = (
                module.require(Name::folder("type"), Config::text)?,
                module.text(Name::folder("path"))?.unwrap_or_default(),
            );
            if !Path::new(&path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(module.invalid(Name::folder("path"), "a folder within the model's"));
            }
            let config = |read: &mut dyn FnMut(&Config) -> Result<()>| {
                let json = read_json(&folder.join(&path).join(MODULE_CONFIG))?;
                Config::json(MODULE_CONFIG, &json).and_then(|config| read(&config)).map_err(|error| error.within(&path))
            };
            match (last_part(&class), !this.poolings.is_empty()) {
                ("Transformer", false) if matches!(&*path, "" | ".") => {}
                ("Pooling", false) => config(&mut |config| this.read_pooling(config))?,
                ("Dense", true) if !this.normalizes => {
                    config(&mut |config| Dense::read(config, &path).map(|dense| this.dense.push(dense)))?;
                    let mut own = ParameterIndex::new();
                    own.load(&folder.join(&path).join(MODULE_WEIGHTS), options)?;
                    index.merge(own.prefixed(&format!("{path}.")));
                }
                ("Normalize", true) => this.normalizes = true,
                ("Dropout", _) => {}
                _ => bail!(
                    Unsupported,
                    "{MODULES} has {class} at {path:?}, but only a Transformer in the model's own folder, a Pooling, \
                     Dense layers and a Normalize can run, in that order"
                ),
            }
        }
        ensure!(
            !this.is_cross_encoder || this.poolings.is_empty(),
            Unsupported,
            "{MODULES} pools, but only a cross-encoder whose head is part of its transformer can run"
        );
        Ok(this)
    }

    fn read_settings(&mut self, config: &Config) -> Result<()> {
        let texts = |prompts: &Value| serde_json::from_value::<BTreeMap<String, Option<String>>>(prompts.clone()).ok();
        let prompts = config.read(Name::folder("prompts"), "an object of strings", texts)?.unwrap_or_default();
        self.prompts = prompts.into_iter().map(|(name, text)| (name, text.unwrap_or_default())).collect();
        let default = Name::folder("default_prompt_name");
        self.default_prompt = config.text(default)?;
        if self.default_prompt.as_ref().is_some_and(|name| !self.prompts.contains_key(name)) {
            return Err(config.invalid(default, "the name of one of its `prompts`"));
        }
        self.compares_by_dot =
            config.text(Name::folder("similarity_fn_name"))?.is_some_and(|name| name.starts_with("dot"));
        self.cut_to = config.size(Name::folder("truncate_dim"))?;
        self.is_cross_encoder = config.text(Name::folder("model_type"))?.is_some_and(|kind| kind == "CrossEncoder");
        self.activation = config.text(Name::folder("activation_fn"))?;
        Ok(())
    }

    fn read_pooling(&mut self, config: &Config) -> Result<()> {
        let find = |name: &Value| POOLINGS.iter().find(|pooling| name == pooling.0).map(|pooling| pooling.2);
        let wanted = format_args!("one or a list of {}", POOLINGS.map(|pooling| pooling.0).join(", "));
        let named = |names: &Value| {
            names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice).iter().map(find).collect()
        };
        self.poolings = config.read(Name::folder("pooling_mode"), wanted, named)?.unwrap_or_default();
        if self.poolings.is_empty() {
            for (_, flag, pooling) in POOLINGS {
                self.poolings.extend(config.flag(Name::folder(flag))?.then_some(pooling));
            }
        }
        ensure!(!self.poolings.is_empty(), Malformed, "{MODULE_CONFIG} names no way of pooling");
        self.skips_prompt = config.boolean(Name::folder("include_prompt"))? == Some(false);
        Ok(())
    }
}

impl Dense {
    fn read(config: &Config, path: &str) -> Result<Self> {
        use hotshoe_graph::Activation::{Gelu, Relu, Silu};
        let (size, name) = (|key| config.require(Name::folder(key), Config::size), Name::folder("activation_function"));
        let activation = match last_part(config.text(name)?.as_deref().unwrap_or("Tanh")) {
            "Identity" => None,
            "Tanh" => Some(Unary::Tanh),
            "Sigmoid" => Some(Unary::Sigmoid),
            "ReLU" => Some(Unary::Activate(Relu)),
            "GELU" => Some(Unary::Activate(Gelu)),
            "SiLU" => Some(Unary::Activate(Silu)),
            _ => {
                return Err(
                    config.unsupported(name, "the supported ones are Identity, Tanh, Sigmoid, ReLU, GELU and SiLU")
                );
            }
        };
        for key in ["module_input_name", "module_output_name"] {
            config.choice(Name::folder(key), &[("sentence_embedding", ())])?;
        }
        let has_residual = config.flag(Name::folder("use_residual"))?;
        let has_bias = config.boolean(Name::folder("bias"))?.unwrap_or(true);
        Ok(Self {
            path: path.into(),
            linear: Linear::new(size("in_features")?, size("out_features")?, has_bias),
            activation,
            has_residual,
        })
    }

    pub fn apply(&self, root: &Scope, input: ValueId) -> Result<ValueId> {
        let (scope, linear) = (root.join(&self.path), self.linear);
        let projected = linear.apply(&scope.at(Name::folder("linear")), input, None)?;
        let result =
            self.activation.map_or(Ok(projected), |function| root.push(Op::Unary { function, input: projected }))?;
        match (self.has_residual, linear.inputs == linear.outputs) {
            (false, _) => Ok(result),
            (true, true) => add(root, result, input),
            (true, false) => {
                Linear { bias: false, ..linear }.apply(&scope.at(Name::folder("residual")), input, Some(result))
            }
        }
    }
}

/// Refuses a transformer that is given more than a prompt and a text, or is asked for more than states or labels.
fn refuse_other_inputs(config: &Config) -> Result<()> {
    config.choice(Name::folder("transformer_task"), &[("feature-extraction", ()), ("sequence-classification", ())])?;
    let (modalities, options) = (Name::folder("modality_config"), Name::folder("processing_kwargs"));
    if config.at(modalities)?.has(Name::folder("message")) {
        return Err(config.unsupported(modalities, "texts cannot be sent through a chat template, as `message` asks"));
    }
    if config.at(options)?.is_empty() { Ok(()) } else { Err(config.unsupported(options, "none are supported")) }
}

/// A Python class without its module, which moves from release to release.
pub(crate) fn last_part(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}
