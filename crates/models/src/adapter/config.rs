//! `adapter_config.json`, as `peft` writes it.

use hotshoe_tensor::{Result, bail};
use regex::Regex;
use serde_json::Value;

use super::{Lora, targets::is_table};
use crate::{
    config::{Config, MAX_SIZE, quote},
    name::Name,
};

const PEFT_TYPE: Name = Name::folder("peft_type");
const INITIALIZATION: Name = Name::folder("init_lora_weights");
const LAYERS: Name = Name::folder("layers_to_transform");

/// The keys that are read here.
const READ: &str = "peft_type r lora_alpha use_rslora rank_pattern alpha_pattern target_modules exclude_modules \
                    layers_to_transform init_lora_weights ensure_weight_tying";
/// The keys that change nothing in a decoder's logits. Every other key must be switched off, known or not.
const HARMLESS: &str = "auto_mapping base_model_name_or_path revision peft_version task_type inference_mode \
                        lora_dropout fan_in_fan_out layers_pattern megatron_core qalora_group_size runtime_config \
                        loftq_config eva_config corda_config astra_config lora_ga_config";

/// Which modules an adapter changes, and how much.
pub(super) struct LoraConfig {
    rank: usize,
    alpha: f64,
    is_rank_stabilized: bool,
    /// The first pattern that matches a module overrides `rank`, or `alpha`.
    ranks: Vec<(Regex, usize)>,
    alphas: Vec<(Regex, f64)>,
    targeted: Option<Modules>,
    excluded: Option<Modules>,
    /// Empty means all.
    layers: Vec<u64>,
    ties_weights: bool,
}

/// A choice of modules.
enum Modules {
    /// Matches a whole name.
    Pattern(Regex),
    /// Whole names, or their last parts.
    Listed(Vec<String>),
}

impl LoraConfig {
    pub fn read(json: &Value) -> Result<Self> {
        let config = &Config::json(Lora::CONFIG, json)?.with_defaults(r#"{"r": 8, "lora_alpha": 8}"#)?;
        config.require(PEFT_TYPE, |config, name| config.choice(name, &[("LORA", ())]))?;
        refuse_other_features(json)?;
        let keeps_base = |value: &Value| {
            Some(value.is_boolean() || ["gaussian", "eva", "orthogonal"].iter().any(|&known| value == known))
        };
        if config.read(INITIALIZATION, "", keeps_base)? == Some(false) {
            let reason = "that changes the model's own weights; have peft convert the adapter to a plain LoRA";
            return Err(config.unsupported(INITIALIZATION, reason));
        }

        let rank =
            |value: &Value| value.as_u64().map(|rank| rank as usize).filter(|rank| (1..=MAX_SIZE).contains(rank));
        let layers = config.read(LAYERS, "a layer's number, or a list of them", |value| {
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(Value::as_u64).collect()
        })?;
        Ok(Self {
            rank: config.require(Name::folder("r"), Config::size)?,
            alpha: config.require(Name::folder("lora_alpha"), Config::non_negative)?,
            is_rank_stabilized: config.flag(Name::folder("use_rslora"))?,
            ranks: patterns(config, "rank_pattern", "ranks", rank)?,
            alphas: patterns(config, "alpha_pattern", "numbers", Value::as_f64)?,
            targeted: Modules::read(config, "target_modules")?,
            excluded: Modules::read(config, "exclude_modules")?,
            layers: layers.unwrap_or_default(),
            ties_weights: config.flag(Name::folder("ensure_weight_tying"))?,
        })
    }

    /// The rank and the scale of a module for which the adapter has tensors.
    pub fn of_module(&self, module: &str) -> Result<(usize, f32)> {
        let file = Lora::CONFIG;
        if let Some(key) = self.left_out_by(module) {
            bail!(Malformed, "there are tensors for `{module}`, but `{key}` in {file} leaves that module out");
        }
        if self.ties_weights && is_table(module) {
            bail!(Unsupported, "`ensure_weight_tying` in {file} is true, but that is not supported for `{module}`");
        }
        let rank = first_match(&self.ranks, module).unwrap_or(self.rank);
        let divisor = if self.is_rank_stabilized { (rank as f64).sqrt() } else { rank as f64 };
        Ok((rank, (first_match(&self.alphas, module).unwrap_or(self.alpha) / divisor) as f32))
    }

    /// The key by which `peft` would leave `module` as it is.
    fn left_out_by(&self, module: &str) -> Option<&'static str> {
        let layer = module.split('.').find_map(|part| part.parse().ok());
        let is_in_layers = self.layers.is_empty() || layer.is_some_and(|layer| self.layers.contains(&layer));
        match &self.targeted {
            _ if self.excluded.as_ref().is_some_and(|excluded| excluded.has(module)) => Some("exclude_modules"),
            Some(targeted) if !targeted.has(module) => Some("target_modules"),
            // A module that is listed by its whole name is taken in any layer.
            Some(Modules::Listed(names)) if names.iter().any(|name| name == module) => None,
            _ => (!is_in_layers).then_some("layers_to_transform"),
        }
    }
}

impl Modules {
    fn read(config: &Config, key: &'static str) -> Result<Option<Self>> {
        config.read(Name::folder(key), "a list of names, or a regular expression without look-around", |value| {
            match value.as_str() {
                Some(all) if all.eq_ignore_ascii_case("all-linear") => Regex::new("").ok().map(Self::Pattern),
                Some(pattern) => Regex::new(&format!("^(?:{pattern})$")).ok().map(Self::Pattern),
                None => {
                    let names = value.as_array()?.iter().map(|name| name.as_str().map(String::from));
                    names.collect::<Option<_>>().map(Self::Listed)
                }
            }
        })
    }

    fn has(&self, module: &str) -> bool {
        let ends_it =
            |name: &String| module.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        match self {
            Self::Pattern(pattern) => pattern.is_match(module),
            Self::Listed(names) => names.iter().any(ends_it),
        }
    }
}

fn refuse_other_features(json: &Value) -> Result<()> {
    let is_off = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => value.is_null() || value == false || value == "none",
    };
    let is_known = |key: &str| [READ, HARMLESS].iter().any(|keys| keys.split(' ').any(|known| known == key));
    match json.as_object().into_iter().flatten().find(|(key, value)| !is_known(key) && !is_off(value)) {
        Some((key, value)) => bail!(
            Unsupported,
            "`{key}` in {} is {}, but only plain LoRA is supported; merge this adapter into its model with peft",
            Lora::CONFIG,
            quote(value)
        ),
        None => Ok(()),
    }
}

/// An object whose keys are regular expressions for the last parts of a module's name.
fn patterns<T>(
    config: &Config,
    key: &'static str,
    values: &str,
    convert: impl Fn(&Value) -> Option<T>,
) -> Result<Vec<(Regex, T)>> {
    let pair =
        |(key, value): (&String, &Value)| Some((Regex::new(&format!(r"^(?:.*\.)?(?:{key})$")).ok()?, convert(value)?));
    let wanted = format_args!("an object from regular expressions without look-around to {values}");
    config
        .read(Name::folder(key), wanted, |value| value.as_object()?.iter().map(pair).collect())
        .map(Option::unwrap_or_default)
}

fn first_match<T: Copy>(patterns: &[(Regex, T)], module: &str) -> Option<T> {
    patterns.iter().find(|(pattern, _)| pattern.is_match(module)).map(|&(_, value)| value)
}
