//! The fields that chat and text completions share.

use hotshoe::{GenerateOptions, Prefix};
use serde_json::{Map, Value};

use crate::{
    failure::Outcome,
    fields::{Field, Fields},
};

/// They concern accounts, storage and speed, and never the answer.
const HARMLESS: &[&str] = &[
    "metadata",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
];
/// As in OpenAI's API. Each costs a dozen bytes of JSON for every token.
const MAX_TOP_LOGPROBS: usize = 20;
/// Each is compared with the text of every token, on the thread that all requests share.
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

/// How a reply travels.
#[derive(Clone, Copy)]
pub enum Delivery {
    Whole,
    Stream { with_usage: bool },
}

impl Delivery {
    pub fn take(fields: &mut Fields) -> Outcome<Self> {
        let mut with_usage = false;
        if let Some(mut options) = fields.object("stream_options")? {
            with_usage = options.flag("include_usage")?;
            options.ignore(&["include_obfuscation"]);
            options.finish()?;
        }
        Ok(if fields.flag("stream")? { Self::Stream { with_usage } } else { Self::Whole })
    }
}

/// OpenAI's fields, and Hotshoe's own options under their names. The engine checks their values.
pub fn take_options(fields: &mut Fields) -> Outcome<GenerateOptions> {
    fields.ignore(HARMLESS);
    let mut options = GenerateOptions::default();
    options.max_tokens = match (fields.take("max_completion_tokens")?, fields.take("max_tokens")?) {
        (Some(new), Some(old)) if new != old => {
            return Err(fields.refuse("max_tokens", "differs from max_completion_tokens; give only one"));
        }
        (new, old) => new.or(old),
    };
    options.temperature = fields.take("temperature")?;
    options.top_p = fields.take("top_p")?;
    options.n = fields.take("n")?;
    // A negative seed wraps around.
    options.seed = fields.take::<i128>("seed")?.map(|seed| seed as u64);
    options.presence_penalty = fields.take("presence_penalty")?.unwrap_or_default();
    options.frequency_penalty = fields.take("frequency_penalty")?.unwrap_or_default();
    options.stop = take_stop(fields)?;
    for (id, bias) in fields.take::<Map<_, _>>("logit_bias")?.unwrap_or_default() {
        let (id, bias) = (id.parse().ok().zip(f32::from_value(bias)))
            .ok_or_else(|| fields.refuse("logit_bias", "must map token ids to numbers"))?;
        options.logit_bias.insert(id, bias);
    }

    options.min_tokens = fields.take("min_tokens")?.unwrap_or_default();
    options.top_k = fields.take("top_k")?;
    options.min_p = fields.take("min_p")?;
    options.ignore_eos = fields.flag("ignore_eos")?;
    options.repetition_penalty = fields.take("repetition_penalty")?;
    options.no_repeat_ngram_size = fields.take("no_repeat_ngram_size")?;
    options.beam_size = fields.take("beam_size")?;
    options.length_penalty = fields.take("length_penalty")?;
    options.regex = fields.take("regex")?;
    options.grammar = fields.take("grammar")?;
    options.truncate = fields.flag("truncate")?;
    options.target_prefix = fields.take("target_prefix")?.map(Prefix::Text);
    options.source_language = fields.take("source_language")?;
    options.target_language = fields.take("target_language")?;
    options.json_schema = fields.object("response_format")?.map(json_schema).transpose()?.flatten();
    Ok(options)
}

/// How many of the likeliest tokens to report.
pub fn take_top_count(fields: &mut Fields, name: &str) -> Outcome<Option<usize>> {
    match fields.take(name)? {
        Some(count) if count > MAX_TOP_LOGPROBS => {
            Err(fields.refuse(name, format_args!("is {count}, but must be at most {MAX_TOP_LOGPROBS}")))
        }
        count => Ok(count),
    }
}

fn take_stop(fields: &mut Fields) -> Outcome<Vec<String>> {
    let stops = match fields.take("stop")? {
        Some(Value::Array(stops)) => stops,
        stop => Vec::from_iter(stop),
    };
    let is_sound =
        |stops: &Vec<String>| stops.len() <= MAX_STOPS && stops.iter().all(|stop| stop.len() <= MAX_STOP_BYTES);
    stops.into_iter().map(String::from_value).collect::<Option<_>>().filter(is_sound).ok_or_else(|| {
        fields.refuse("stop", format_args!("must be up to {MAX_STOPS} strings of up to {MAX_STOP_BYTES} bytes"))
    })
}

/// The schema that a `response_format` asks for. It is enforced whether or not it is `strict`.
fn json_schema(mut format: Fields) -> Outcome<Option<String>> {
    const ANY_OBJECT: &str = r#"{"type": "object"}"#;
    let schema = match format.require::<String>("type")?.as_str() {
        "text" => None,
        "json_object" => Some(ANY_OBJECT.into()),
        "json_schema" => {
            let mut named = format.object("json_schema")?.ok_or_else(|| format.refuse("json_schema", "is missing"))?;
            let schema = named.take::<Value>("schema")?;
            named.ignore(&["name", "description", "strict"]);
            named.finish()?;
            Some(schema.map_or(ANY_OBJECT.into(), |schema| schema.to_string()))
        }
        _ => return Err(format.refuse("type", "must be text, json_object or json_schema")),
    };
    format.finish().map(|()| schema)
}
