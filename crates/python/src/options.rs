//! The keywords of the methods that generate and score, and of `render_chat`.

use std::{collections::BTreeMap, mem};

use hotshoe::{ChatOptions, GenerateOptions, Prefix, ToolChoice};
use pyo3::{
    prelude::*,
    types::{PyDict, PyString},
};

use crate::{
    arguments::{Argument, for_each_keyword},
    error::Raise,
};

const OPTIONS: &[&str] = &[
    "max_tokens",
    "min_tokens",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "seed",
    "stop",
    "ignore_eos",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "no_repeat_ngram_size",
    "logit_bias",
    "logprobs",
    "n",
    "beam_size",
    "length_penalty",
    "json_schema",
    "regex",
    "grammar",
    "adapter",
    "truncate",
    "target_prefix",
    "source_language",
    "target_language",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "add_generation_prompt",
    "chat_template",
    "template_args",
];

const SCORE_OPTIONS: &[&str] = &[
    "adapter",
    "truncate",
    "target_prefix",
    "source_language",
    "target_language",
    "tools",
    "add_generation_prompt",
    "chat_template",
    "template_args",
];

pub fn generate_options(keywords: Option<&Bound<PyDict>>) -> PyResult<GenerateOptions> {
    read_options(keywords, OPTIONS)
}

pub fn score_options(keywords: Option<&Bound<PyDict>>) -> PyResult<GenerateOptions> {
    read_options(keywords, SCORE_OPTIONS)
}

fn read_options(keywords: Option<&Bound<PyDict>>, known: &[&str]) -> PyResult<GenerateOptions> {
    let mut options = GenerateOptions::default();
    for_each_keyword(keywords, "options", known, |option| {
        match option.name {
            "max_tokens" => options.max_tokens = Some(option.count()?),
            "min_tokens" => options.min_tokens = option.count()?,
            "temperature" => options.temperature = Some(option.number()?),
            "top_k" => options.top_k = Some(option.count()?),
            "top_p" => options.top_p = Some(option.number()?),
            "min_p" => options.min_p = Some(option.number()?),
            "seed" => options.seed = Some(option.count()?),
            "stop" if option.value.is_instance_of::<PyString>() => options.stop = vec![option.text()?],
            "stop" => options.stop = option.each("a str or a list of them", |stop| stop.text())?,
            "ignore_eos" => options.ignore_eos = option.flag()?,
            "repetition_penalty" => options.repetition_penalty = Some(option.number()?),
            "presence_penalty" => options.presence_penalty = option.number()?,
            "frequency_penalty" => options.frequency_penalty = option.number()?,
            "no_repeat_ngram_size" => options.no_repeat_ngram_size = Some(option.count()?),
            "logit_bias" => options.logit_bias = logit_bias(option)?,
            "logprobs" => {
                options.logprobs = option.flag().map_or_else(|_| option.count().map(Some), |on| Ok(on.then_some(0)))?;
            }
            "n" => options.n = Some(option.count()?),
            "beam_size" => options.beam_size = Some(option.count()?),
            "length_penalty" => options.length_penalty = Some(option.number()?),
            "json_schema" => options.json_schema = Some(json_schema(option)?),
            "regex" => options.regex = Some(option.text()?),
            "grammar" => options.grammar = Some(option.text()?),
            "adapter" => options.adapter = Some(option.text()?),
            "truncate" => options.truncate = option.flag()?,
            "target_prefix" => options.target_prefix = Some(target_prefix(option)?),
            "source_language" => options.source_language = Some(option.text()?),
            "target_language" => options.target_language = Some(option.text()?),
            _ => options.chat = with_chat_option(mem::take(&mut options.chat), option)?,
        }
        Ok(())
    })?;
    Ok(options)
}

pub fn with_chat_option(chat: ChatOptions, option: Argument) -> PyResult<ChatOptions> {
    match option.name {
        "tools" => chat.tools_json(&option.json()?).or_raise(option.py()),
        "tool_choice" => Ok(chat.tool_choice(ToolChoice::from_json(&option.json()?).or_raise(option.py())?)),
        "parallel_tool_calls" => Ok(chat.parallel_tool_calls(option.flag()?)),
        "add_generation_prompt" => Ok(chat.add_generation_prompt(option.flag()?)),
        "chat_template" => Ok(chat.chat_template(option.text()?)),
        _ => chat.template_args_json(&option.json()?).or_raise(option.py()),
    }
}

/// From JSON text, a class such as a Pydantic model, or plain data.
fn json_schema(option: Argument) -> PyResult<String> {
    if option.value.is_instance_of::<PyString>() {
        option.text()
    } else if option.value.hasattr("model_json_schema")? {
        Argument::new(option.name, &option.value.call_method0("model_json_schema")?).json()
    } else {
        option.json()
    }
}

fn target_prefix(option: Argument) -> PyResult<Prefix> {
    match option.value.is_instance_of::<PyString>() {
        true => option.text().map(Prefix::Text),
        false => option.each("a str or a list of token ids", |id| id.count()).map(Prefix::Tokens),
    }
}

fn logit_bias(option: Argument) -> PyResult<BTreeMap<u32, f32>> {
    let biases = option.mapping("a dict from token id to bias")?;
    let read = |item: Bound<PyAny>| {
        let id: u32 = Argument::new("a key of logit_bias", &item.get_item(0)?).count()?;
        Ok((id, Argument::new(&format!("logit_bias[{id}]"), &item.get_item(1)?).number()?))
    };
    biases.items().iter().map(read).collect()
}
