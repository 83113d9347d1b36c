//! The ways in which families of models mark their reasoning and their tool calls. A new one is a new row.

/// The markers around a model's reasoning, with which its reply may begin.
#[derive(Debug, PartialEq, Eq)]
pub struct ReasoningStyle {
    /// Comes before the reasoning, in the reply or at the end of the prompt.
    pub open: &'static str,
    /// Comes between the reasoning and the answer.
    pub close: &'static str,
}

pub(super) static REASONING_STYLES: [ReasoningStyle; 2] =
    [ReasoningStyle { open: "<think>", close: "</think>" }, ReasoningStyle { open: "[THINK]", close: "[/THINK]" }];

/// How a model writes a tool call: `open`, `padding`, the body, `padding`, `close`.
#[derive(Debug)]
pub struct CallStyle {
    pub(super) name: &'static str,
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
}

/// The first that fits a template is taken.
pub(super) static CALL_STYLES: [CallStyle; 4] = [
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
];

impl CallStyle {
    pub(super) fn of_template(source: &str) -> Option<&'static Self> {
        let source = source.replace('\\', "");
        CALL_STYLES.iter().find(|style| (style.fits)(&source))
    }

    pub(super) fn markers(&self) -> Vec<&'static str> {
        match self.body {
            CallBody::Named { id, arguments } => vec![self.open, self.close, id, arguments],
            CallBody::Object { .. } | CallBody::List => vec![self.open, self.close],
        }
    }
}
