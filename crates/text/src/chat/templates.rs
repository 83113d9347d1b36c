//! Finds a model's chat templates, and picks the one for a conversation.

use std::{borrow::Cow, collections::BTreeMap, fs, path::Path};

use hotshoe_params::{Metadata, read_json, read_text};
use hotshoe_tensor::{ErrorKind, Result, bail, ensure, error};
use serde_json::Value;

use super::{ChatOptions, Message, Object, describe, forms::best_form, gaps, jinja::Template};

const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";
/// The key that lists a GGUF's templates other than the default.
const GGUF_NAMES: &str = "tokenizer.chat_templates";

type ByName = BTreeMap<String, Template>;

/// A model's templates. An error in finding them is kept for the first chat, so that the model still loads.
pub(crate) struct Templates {
    by_name: Result<ByName>,
    /// The variables `bos_token`, `eos_token` and so on.
    special_tokens: Vec<(String, String)>,
}

impl Templates {
    /// Takes the first there is of: the `.jinja` files, the tokenizer config's entry, a processor's entry.
    pub fn from_folder(folder: &Path, in_config: Option<&Value>, special_tokens: Vec<(String, String)>) -> Self {
        let by_name = read_jinja_files(folder).and_then(|files| match in_config {
            _ if !files.is_empty() => Ok(files),
            Some(entry) => parse_entry(entry, &folder.join("tokenizer_config.json")),
            None => read_processor_entry(folder),
        });
        Self { by_name, special_tokens }
    }

    pub fn from_gguf(metadata: &Metadata, special_tokens: Vec<(String, String)>) -> Self {
        Self { by_name: read_gguf(metadata), special_tokens }
    }

    /// The inverse of [`Templates::from_gguf`].
    pub fn write_gguf(&self, metadata: &mut Metadata) -> Result<()> {
        let all = self.by_name.as_ref().map_err(Clone::clone)?;
        for (name, template) in all {
            metadata.insert(gguf_key(name), template.source.as_str());
        }
        let others: Vec<String> = all.keys().filter(|&name| name != DEFAULT).cloned().collect();
        if !others.is_empty() {
            metadata.insert(GGUF_NAMES, others);
        }
        Ok(())
    }

    /// The text of a variable such as `bos_token`.
    pub fn special_token(&self, variable: &str) -> Option<&str> {
        self.special_tokens.iter().find(|(name, _)| name == variable).map(|(_, text)| text.as_str())
    }

    /// Whether the source of any of them has `text`.
    pub fn mention(&self, text: &str) -> bool {
        self.by_name.iter().flat_map(ByName::values).any(|template| template.source.contains(text))
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.as_ref().is_ok_and(ByName::is_empty)
    }

    pub fn render(&self, messages: &[Message], options: &ChatOptions) -> Result<String> {
        self.render_with(&*self.select(options)?, messages, options, options.tools.as_deref())
    }

    pub fn select(&self, options: &ChatOptions) -> Result<Cow<'_, Template>> {
        Ok(match &options.chat_template {
            None => Cow::Borrowed(self.choose(options.tools.is_some())?),
            Some(name) if let Some(named) = self.by_name.as_ref().ok().and_then(|all| all.get(name)) => {
                Cow::Borrowed(named)
            }
            Some(source) => Cow::Owned(Template::new("chat_template", source)),
        })
    }

    /// Renders with `template` and `tools`, whatever `options` says of either.
    pub fn render_with(
        &self,
        template: &Template,
        messages: &[Message],
        options: &ChatOptions,
        tools: Option<&[Value]>,
    ) -> Result<String> {
        ensure!(!messages.is_empty(), InvalidArgument, "messages is empty; a chat needs at least one");
        let mut variables: Object =
            self.special_tokens.iter().map(|(name, text)| (name.clone(), text.as_str().into())).collect();
        variables.insert("tools".into(), tools.into());
        variables.insert("documents".into(), Value::Null);
        variables.insert("add_generation_prompt".into(), options.add_generation_prompt.into());
        variables.extend(options.template_args.clone());

        let mut messages = messages.iter().map(|message| message.0.clone()).collect();
        gaps::offer_tools(&template.source, tools.unwrap_or_default(), &mut messages, &mut variables);
        let messages = gaps::replay_calls(&template.source, messages)?;
        let messages = best_form(messages, |trial| template.render(trial, &variables).ok());
        let prompt = template.render(&messages, &variables)?;
        Ok(if options.add_generation_prompt { gaps::open_turn(prompt) } else { prompt })
    }

    fn choose(&self, has_tools: bool) -> Result<&Template> {
        let all = self.by_name.as_ref().map_err(Clone::clone)?;
        ensure!(
            !all.is_empty(),
            InvalidArgument,
            "the model has no chat template; give it a plain prompt, or pass one as chat_template"
        );
        all.get(TOOL_USE).filter(|_| has_tools).or(all.get(DEFAULT)).ok_or_else(|| {
            let names = Vec::from_iter(all.keys());
            error!(InvalidArgument, "the model has no default chat template; pass one of {names:?} as chat_template")
        })
    }
}

fn read_jinja_files(folder: &Path) -> Result<ByName> {
    let mut paths = vec![(DEFAULT.to_owned(), folder.join("chat_template.jinja"))];
    for entry in fs::read_dir(folder.join("additional_chat_templates")).into_iter().flatten().flatten() {
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".jinja") {
            paths.push((name.to_owned(), entry.path()));
        }
    }
    let mut by_name = ByName::new();
    for (name, path) in paths {
        by_name.extend(if_present(read_text(&path))?.map(|source| (name, Template::new(path.display(), &source))));
    }
    Ok(by_name)
}

/// A multimodal checkpoint may keep its template with its processor alone.
fn read_processor_entry(folder: &Path) -> Result<ByName> {
    let path = folder.join("chat_template.json");
    if let Some(file) = if_present(read_json(&path))? {
        return parse_entry(&file["chat_template"], &path);
    }
    let path = folder.join("processor_config.json");
    let config = if_present(read_json(&path))?.filter(|config| !config["chat_template"].is_null());
    config.map_or(Ok(ByName::new()), |config| parse_entry(&config["chat_template"], &path))
}

/// Reads a `chat_template` entry: one template, an object of them by name, or a list of `{name, template}`.
fn parse_entry(entry: &Value, path: &Path) -> Result<ByName> {
    let origin = format!("{}: chat_template", path.display());
    let sources: Vec<(Option<&str>, &Value)> = match entry {
        Value::Array(list) => list.iter().map(|item| (item["name"].as_str(), &item["template"])).collect(),
        Value::Object(object) => object.iter().map(|(name, source)| (Some(name.as_str()), source)).collect(),
        source => vec![(Some(DEFAULT), source)],
    };
    let templates = sources.into_iter().map(|named| match named {
        (Some(name), Value::String(source)) => Ok((name.to_owned(), Template::new(&origin, source))),
        (Some(name), other) => bail!(Malformed, "{origin}: {name:?} is {}; it must be a string", describe(other)),
        (None, _) => bail!(Malformed, "{origin}: each item of the list must have a name and a template"),
    });
    templates.collect()
}

fn read_gguf(metadata: &Metadata) -> Result<ByName> {
    let others = metadata.strings(GGUF_NAMES)?.unwrap_or_default();
    let mut by_name = ByName::new();
    for name in others.iter().map(String::as_str).chain([DEFAULT]) {
        let key = gguf_key(name);
        by_name.extend(metadata.string(&key)?.map(|source| (name.to_owned(), Template::new(&key, source))));
    }
    Ok(by_name)
}

fn gguf_key(name: &str) -> String {
    if name == DEFAULT { "tokenizer.chat_template".into() } else { format!("tokenizer.chat_template.{name}") }
}

fn if_present<T>(file: Result<T>) -> Result<Option<T>> {
    match file {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => file.map(Some),
    }
}
