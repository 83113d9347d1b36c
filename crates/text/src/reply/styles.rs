//! The ways in which families of models mark their reasoning and their tool calls. A new one is a new row.

use super::harmony;

/// The markers around a model's reasoning, with which its reply may begin.
#[derive(Debug, PartialEq, Eq)]
pub struct ReasoningStyle {
    /// Comes before the reasoning, in the reply or at the end of the prompt.
    pub open: &'static str,
    /// Comes between the reasoning and the answer.
    pub close: &'static str,
}

pub(super) static REASONING_STYLES: [ReasoningStyle; 4] = [
    ReasoningStyle { open: "<think>", close: "</think>" },
    ReasoningStyle { open: "[THINK]", close: "[/THINK]" },
    ReasoningStyle { open: "<|channel>thought", close: "<channel|>" },
    HARMONY,
];

/// The ends of the headers of gpt-oss's reasoning and of its answer.
const HARMONY: ReasoningStyle =
    ReasoningStyle { open: "<|channel|>analysis<|message|>", close: "<|channel|>final<|message|>" };

impl ReasoningStyle {
    /// Whether the whole reply is a row of messages in the format of [`harmony`].
    pub fn is_harmony(&self) -> bool {
        *self == HARMONY
    }
}

/// The parts of a marker, each of which may be a special token: `<|channel>thought` has two.
pub fn marker_parts(mut marker: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = if marker.starts_with('<') { marker.find('>').map(|last| last + 1) } else { marker.find('<') };
        let part;
        (part, marker) = marker.split_at(end.unwrap_or(marker.len()));
        (!part.is_empty()).then_some(part)
    })
}

/// How a model writes a tool call: `open`, `padding`, the body, `padding`, `close`.
#[derive(Debug)]
pub struct CallStyle {
    /// The families that use it, for error messages.
    pub name: &'static str,
    /// Whether a template asks for this style, given its source without backslashes.
    pub(super) fits: fn(&str) -> bool,
    /// The marker that starts a call.
    pub open: &'static str,
    /// The marker that ends a call, or nothing.
    pub close: &'static str,
    /// The white space that the model was trained to write inside the markers. Any other is read as well.
    pub padding: &'static str,
    /// What holds the name and the arguments.
    pub body: CallBody,
    /// The model usually leaves `open` out where a call starts its answer.
    pub bare: bool,
    /// What comes between two calls. With none, the template takes one call in a turn.
    pub separator: Option<&'static str>,
}

/// What stands between the markers of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallBody {
    /// A JSON object with the key `name`.
    Object {
        /// The key of the arguments.
        arguments: &'static str,
    },
    /// A JSON list of objects with the keys `name` and `arguments`, which holds all the calls of a turn.
    List,
    /// The name as plain text, then a marker and a JSON object.
    Named {
        /// The marker of an id that may follow the name.
        id: &'static str,
        /// The marker of the arguments.
        arguments: &'static str,
    },
    /// `<function=name>`, then `<parameter=key>value</parameter>` for each argument, then `</function>`. A string has
    /// no quotes, so only the tool's schema tells it from other values.
    Tags,
    /// `call:name{key:value}`, where a string stands unescaped between two of [`CallBody::QUOTE`].
    Braces,
    /// `[name(key=value), …]` with Python's literals, which holds all the calls of a turn.
    Python,
    /// A JSON object, as a message of [`harmony`] whose header has the name.
    Addressed,
}

impl CallBody {
    /// Opens and closes a string in [`CallBody::Braces`].
    pub const QUOTE: &str = "<|\"|>";

    /// Whether one pair of markers holds all the calls of a turn, in square brackets.
    pub fn is_list(self) -> bool {
        matches!(self, Self::List | Self::Python)
    }
}

/// The first that fits a template is taken.
pub(super) static CALL_STYLES: [CallStyle; 9] = [
    CallStyle {
        name: "Hermes and Qwen",
        // Other families put XML between the same markers.
        fits: |source| {
            source.contains("<tool_call>") && !source.contains("<function=") && !source.contains("<arg_key>")
        },
        open: "<tool_call>",
        close: "</tool_call>",
        padding: "\n",
        body: CallBody::Object { arguments: "arguments" },
        bare: false,
        separator: Some("\n"),
    },
    CallStyle {
        name: "Mistral with [ARGS]",
        fits: |source| source.contains("[TOOL_CALLS]") && source.contains("[ARGS]"),
        open: "[TOOL_CALLS]",
        close: "",
        padding: "",
        body: CallBody::Named { id: "[CALL_ID]", arguments: "[ARGS]" },
        bare: false,
        separator: Some(""),
    },
    CallStyle {
        name: "Mistral with a list",
        fits: |source| source.contains("[TOOL_CALLS]"),
        open: "[TOOL_CALLS]",
        close: "",
        padding: "",
        body: CallBody::List,
        bare: false,
        separator: Some(", "),
    },
    CallStyle {
        name: "Llama 3",
        fits: |source| {
            source.contains("<|python_tag|>") || source.contains(r#"{"name":"#) && source.contains(r#""parameters":"#)
        },
        open: "<|python_tag|>",
        close: "",
        padding: "",
        body: CallBody::Object { arguments: "parameters" },
        bare: true,
        separator: None,
    },
    CallStyle {
        name: "Qwen3.5 and Qwen3-Coder",
        fits: |source| ["<tool_call>", "<function=", "<parameter="].iter().all(|sign| source.contains(sign)),
        open: "<tool_call>",
        close: "</tool_call>",
        padding: "\n",
        body: CallBody::Tags,
        bare: false,
        separator: Some("\n"),
    },
    CallStyle {
        name: "Gemma 4",
        fits: |source| source.contains("<|tool_call>call:"),
        open: "<|tool_call>",
        close: "<tool_call|>",
        padding: "",
        body: CallBody::Braces,
        bare: false,
        separator: Some(""),
    },
    CallStyle {
        name: "LFM2",
        // Most of its templates write no calls.
        fits: |source| source.contains("<|tool_call_start|>") || source.contains("List of tools: "),
        open: "<|tool_call_start|>",
        close: "<|tool_call_end|>",
        padding: "",
        body: CallBody::Python,
        bare: false,
        separator: Some(", "),
    },
    CallStyle {
        name: "Phi-4-mini",
        fits: |source| source.contains("<|/tool|>") || source.contains("<|/tool_call|>"),
        open: "<|tool_call|>",
        close: "<|/tool_call|>",
        padding: "",
        body: CallBody::List,
        bare: false,
        separator: Some(", "),
    },
    CallStyle {
        name: "gpt-oss",
        fits: |source| source.contains(HARMONY.open) && source.contains(harmony::FUNCTIONS),
        open: harmony::RECIPIENT,
        close: "",
        padding: "",
        body: CallBody::Addressed,
        bare: false,
        separator: None,
    },
];

impl CallStyle {
    pub(crate) fn of_template(source: &str) -> Option<&'static Self> {
        let source = source.replace('\\', "");
        CALL_STYLES.iter().find(|style| (style.fits)(&source))
    }

    pub(super) fn markers(&self) -> Vec<&'static str> {
        match self.body {
            CallBody::Named { id, arguments } => vec![self.open, self.close, id, arguments],
            CallBody::Braces => vec![self.open, self.close, CallBody::QUOTE],
            _ => vec![self.open, self.close],
        }
    }
}
