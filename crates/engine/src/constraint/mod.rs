//! Holds a reply to a JSON schema, a regular expression, a grammar or a choice of tool, by `llguidance`.

mod choices;
mod harmony;
mod lark;
mod layout;
mod matcher;
mod notation;
mod schema;
mod strings;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::{sync::OnceLock, thread};

use hotshoe_tensor::{Error, Result, bail, ensure, error};
use hotshoe_text::{ReplyFormat, Tokenizer};
use llguidance::{
    ParserFactory,
    api::{GrammarWithLexer, TopLevelGrammar},
};

use self::layout::Layout;
pub use self::matcher::Matcher;

/// For the pattern and the schemas of the tools together.
const MAX_SOURCE_BYTES: usize = 256 << 10;

/// The compiler recurses along a chain of references or rules, which can be as long as the source.
const BASE_STACK_BYTES: usize = 16 << 20;
const STACK_PER_SOURCE_BYTE: usize = 2 << 10;

/// What the text of a reply must match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern<'a> {
    /// A JSON schema, as text.
    JsonSchema(&'a str),
    /// A regular expression for the whole text.
    Regex(&'a str),
    /// A grammar in `llguidance`'s dialect of Lark.
    Grammar(&'a str),
}

impl<'a> Pattern<'a> {
    /// The one of the three options that is given, if any.
    pub fn one_of(
        json_schema: Option<&'a str>,
        regex: Option<&'a str>,
        grammar: Option<&'a str>,
    ) -> Result<Option<Self>> {
        let mut given = [json_schema.map(Self::JsonSchema), regex.map(Self::Regex), grammar.map(Self::Grammar)]
            .into_iter()
            .flatten();
        match (given.next(), given.next()) {
            (Some(first), Some(second)) => {
                let (first, second) = (first.option(), second.option());
                bail!(InvalidArgument, "{first} and {second} are both given, but a reply can follow only one")
            }
            (pattern, _) => Ok(pattern),
        }
    }

    /// The name of its option.
    pub fn option(self) -> &'static str {
        match self {
            Self::JsonSchema(_) => "json_schema",
            Self::Regex(_) => "regex",
            Self::Grammar(_) => "grammar",
        }
    }

    fn source(self) -> &'a str {
        let (Self::JsonSchema(source) | Self::Regex(source) | Self::Grammar(source)) = self;
        source
    }
}

/// Makes the [`Matcher`]s for one model. The tables over its vocabulary are built for the first of them.
pub struct Constraints {
    tokenizer: Tokenizer,
    logits: usize,
    end_tokens: Vec<u32>,
    factory: OnceLock<Result<ParserFactory>>,
}

impl Constraints {
    /// For a model that gives `logits` logits, and whose `end_tokens` are never part of a text.
    pub fn new(tokenizer: &Tokenizer, logits: usize, end_tokens: &[u32]) -> Self {
        Self { tokenizer: tokenizer.clone(), logits, end_tokens: end_tokens.to_vec(), factory: OnceLock::new() }
    }

    /// The matcher for a reply in `format` whose text follows `pattern`, or none if the reply is free.
    pub fn matcher(&self, pattern: Option<Pattern>, format: &ReplyFormat) -> Result<Option<Matcher>> {
        let calls = format.calls.as_deref();
        let subject = match pattern {
            _ if calls.is_some_and(|calls| calls.required) => "tool_choice",
            Some(pattern) => pattern.option(),
            None if calls.is_some_and(|calls| calls.tools.iter().any(|tool| tool.strict)) => "tools",
            None => return Ok(None),
        };
        let schemas = calls.iter().flat_map(|calls| &calls.tools).map(|tool| tool.parameters.to_string().len());
        let length = pattern.map_or(0, |pattern| pattern.source().len()) + schemas.sum::<usize>();
        ensure!(
            length <= MAX_SOURCE_BYTES,
            InvalidArgument,
            "{subject} has {length} bytes, with the schemas of any tools; the limit is {MAX_SOURCE_BYTES}"
        );
        // On a thread of its own, how deep a grammar may go does not depend on the caller's stack.
        thread::scope(|scope| {
            let thread = thread::Builder::new()
                .stack_size(BASE_STACK_BYTES + STACK_PER_SOURCE_BYTE * length)
                .spawn_scoped(scope, || self.compile(subject, Layout::new(&self.tokenizer, pattern, format)?))
                .map_err(|why| error!(OutOfMemory, "cannot start a thread to compile {subject}: {why}"))?;
            thread.join().unwrap_or_else(|_| Err(error!(Internal, "{subject}: the grammar compiler failed"))).map(Some)
        })
    }

    fn compile(&self, subject: &'static str, layout: Layout) -> Result<Matcher> {
        let factory = self.factory.get_or_init(|| vocabulary::factory(&self.tokenizer, self.logits, &self.end_tokens));
        let factory = factory.as_ref().map_err(Clone::clone)?;
        let parser = |grammars: Vec<GrammarWithLexer>, subject: &str| {
            factory.create_parser(TopLevelGrammar { grammars, max_tokens: None }).map_err(|why| refusal(subject, why))
        };
        match parser(layout.grammars(), subject) {
            Ok(parser) => Matcher::new(subject, parser, &self.end_tokens),
            Err(error) if layout.outline.is_none() => Err(error),
            // The compiler does not say which part is at fault, so each is tried alone.
            Err(error) => {
                let mut alone = layout.parts.into_iter().map(|part| parser(vec![part.grammar], &part.subject));
                Err(alone.find_map(Result::err).unwrap_or(error))
            }
        }
    }
}

/// The error for what `llguidance` has to say of `subject`, without its notes for debugging.
fn refusal(subject: &str, why: impl std::fmt::Display) -> Error {
    const KEPT_BYTES: usize = 300;
    let mut why = format!("{why:#}").replace("Unimplemented keys", "these keywords are not supported");
    let notes = ["\n<non-verbose/>", "\n<backtrace>"].iter().filter_map(|note| why.find(note)).min();
    why.truncate(notes.unwrap_or(why.len()));
    // It may quote the whole pattern, with the reason before or after it.
    if why.len() > 3 * KEPT_BYTES {
        why.replace_range(why.floor_char_boundary(KEPT_BYTES)..why.floor_char_boundary(why.len() - KEPT_BYTES), " … ");
    }
    error!(InvalidArgument, "{subject} cannot be enforced: {}", why.trim_end())
}
