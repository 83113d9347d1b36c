//! What to expect of a reply, worked out from the template and the prompt.

use std::sync::Arc;

use hotshoe_tensor::{Result, bail, ensure, error};
use serde_json::Value;

use super::{
    harmony,
    styles::{CALL_STYLES, CallBody, CallStyle, REASONING_STYLES, ReasoningStyle, marker_parts},
};
use crate::{ChatOptions, Message, Tokenizer, ToolChoice};

/// The parts that a reply may have besides its text. The default has none, which suits a plain prompt.
#[derive(Clone, Debug, Default)]
pub struct ReplyFormat {
    /// Absent if the model is not known to reason, or the prompt has closed its reasoning.
    pub reasoning: Option<ReasoningFormat>,
    /// Absent if no tool may be called.
    pub calls: Option<Arc<CallFormat>>,
}

/// How a reply may begin with reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReasoningFormat {
    /// Its markers.
    pub style: &'static ReasoningStyle,
    /// The prompt ends with the opening marker.
    pub opened: bool,
}

/// The calls that a reply may make.
#[derive(Debug)]
pub struct CallFormat {
    /// How they are written.
    pub style: &'static CallStyle,
    /// At least one.
    pub tools: Vec<Tool>,
    /// The answer must be calls and nothing else.
    pub required: bool,
    /// There may be more than one.
    pub parallel: bool,
}

/// A function that the model may call.
#[derive(Debug)]
pub struct Tool {
    /// What a call names.
    pub name: String,
    /// The JSON schema of its arguments, or null if it takes none.
    pub parameters: Value,
    /// Its arguments must fit that schema, even where the model chooses whether to call.
    pub strict: bool,
}

impl Tokenizer {
    /// The prompt that [`Tokenizer::render_chat`] gives, and the format of the reply to it. Fails if the template
    /// would leave the tools out, or asks for calls that cannot be read.
    pub fn prepare_chat(&self, messages: &[Message], options: &ChatOptions) -> Result<(String, ReplyFormat)> {
        let tools = callable_tools(options)?;
        let template = self.templates().select(options)?;
        let render = |tools| self.templates().render_with(&template, messages, options, tools);
        let prompt = render(options.tools.as_deref())?;
        if options.tools.as_ref().is_some_and(|tools| !tools.is_empty()) {
            ensure!(
                !render(None).is_ok_and(|without| without == prompt),
                InvalidArgument,
                "tools were given, but the chat template leaves them out of the prompt; \
                 pass one that renders them as chat_template, or use a model that was trained to call tools"
            );
        }

        let reasoning = self.reasoning_format(&template.source, &prompt);
        if tools.is_empty() {
            return Ok((prompt, ReplyFormat { reasoning, calls: None }));
        }
        let style = CallStyle::of_template(&template.source).ok_or_else(|| {
            let known = CALL_STYLES.each_ref().map(|style| style.name).join("; ");
            error!(
                Unsupported,
                "tools were given, but the chat template asks for calls in none of the known styles ({known}); \
                 pass one that does as chat_template, or set tool_choice to \"none\" to get calls as text"
            )
        })?;
        ensure!(
            (style.body == CallBody::Addressed) == reasoning.is_some_and(|reasoning| reasoning.style.is_harmony()),
            InvalidArgument,
            "tools were given, but the prompt and its channels leave no way to call one in the style of {}; \
             set tool_choice to \"none\"",
            style.name
        );
        let required = options.tool_choice != ToolChoice::Auto;
        let parallel = options.parallel_tool_calls && !matches!(options.tool_choice, ToolChoice::Function(_));
        Ok((prompt, ReplyFormat { reasoning, calls: Some(Arc::new(CallFormat { style, tools, required, parallel })) }))
    }

    fn reasoning_format(&self, template: &str, prompt: &str) -> Option<ReasoningFormat> {
        let find = |is_sign: &dyn Fn(&str) -> bool| {
            REASONING_STYLES.iter().find(|style| is_sign(style.open) || is_sign(style.close))
        };
        let style = find(&|marker| template.contains(marker))
            .or_else(|| find(&|marker| self.token_id(marker).is_some()))
            .or_else(|| find(&|marker| prompt.contains(marker)))?;
        let end = prompt.trim_end();
        (!end.ends_with(style.close)).then(|| ReasoningFormat { style, opened: end.ends_with(style.open) })
    }
}

impl ReplyFormat {
    pub(super) fn markers(&self) -> impl Iterator<Item = &'static str> {
        let reasoning = self.reasoning.iter().flat_map(|reasoning| [reasoning.style.open, reasoning.style.close]);
        let harmony = self.reasoning.iter().filter(|reasoning| reasoning.style.is_harmony());
        let calls = self.calls.iter().flat_map(|calls| calls.style.markers());
        reasoning.flat_map(marker_parts).chain(harmony.flat_map(|_| harmony::MARKERS)).chain(calls)
    }
}

/// The tools that `tool_choice` leaves.
fn callable_tools(options: &ChatOptions) -> Result<Vec<Tool>> {
    let mut tools = Vec::<Tool>::new();
    for (index, tool) in options.tools.iter().flatten().enumerate() {
        let function = tool.get("function").unwrap_or(tool);
        let Some(name) = function["name"].as_str().filter(|name| !name.is_empty()) else {
            bail!(
                InvalidArgument,
                r#"tools[{index}] has no name; give {{"type": "function", "function": {{"name": …}}}}"#
            );
        };
        let is_new = tools.iter().all(|tool| tool.name != name);
        ensure!(is_new, InvalidArgument, "tools[{index}] is named {name:?}, like an earlier tool; names must differ");
        let (parameters, strict) = (function["parameters"].clone(), function["strict"] == true);
        tools.push(Tool { name: name.to_owned(), parameters, strict });
    }
    match &options.tool_choice {
        ToolChoice::Auto => {}
        ToolChoice::None => tools.clear(),
        ToolChoice::Required => {
            ensure!(!tools.is_empty(), InvalidArgument, "tool_choice is \"required\", but no tools were given");
        }
        ToolChoice::Function(name) => {
            let names = Vec::from_iter(tools.iter().map(|tool| &tool.name));
            ensure!(
                names.contains(&name),
                InvalidArgument,
                "tool_choice is {name:?}, but must be \"auto\", \"none\", \"required\" or one of the tools {names:?}"
            );
            tools.retain(|tool| tool.name == *name);
        }
    }
    Ok(tools)
}
