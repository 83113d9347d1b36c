//! Runs one template in the Jinja dialect of `transformers`, within a budget.

use std::{
    error::Error as _,
    fmt::{Display, Write},
    thread,
    time::{Duration, Instant},
};

use hotshoe_tensor::{Error, Result, ensure, error};
use minijinja::{Environment, ErrorKind, Value, syntax::SyntaxConfig};
use serde_json::Value as Json;

use super::{Object, program, python};

/// Ten times the longest templates in use.
const MAX_SOURCE_BYTES: usize = 1 << 20;

/// A unit of fuel pays for one instruction, or for 64 bytes that the template makes.
const BASE_FUEL: u64 = 2_000_000;
const FUEL_PER_INPUT_BYTE: u64 = 32;
/// Many templates look through the whole conversation for each message.
const FUEL_PER_MESSAGE_PAIR: u64 = 32;
const MAX_FUEL: u64 = 100_000_000;
/// Far more than a unit takes, so that the clock stops only the work that fuel does not count.
const NANOSECONDS_PER_FUEL: u64 = 2000;

/// The compiler recurses along a chain of operators, which can be as long as the source.
const BASE_STACK_BYTES: usize = 16 << 20;
const STACK_PER_SOURCE_BYTE: usize = 1 << 10;

/// A template. It is compiled for each use, so a broken one does no harm before then.
#[derive(Clone)]
pub(crate) struct Template {
    /// The file or key that it came from, for error messages.
    origin: String,
    pub source: String,
}

impl Template {
    pub fn new(origin: impl Display, source: &str) -> Self {
        Self { origin: origin.to_string(), source: source.to_owned() }
    }

    pub fn render(&self, messages: &[Object], variables: &Object) -> Result<String> {
        let (origin, length) = (&self.origin, self.source.len());
        ensure!(
            length <= MAX_SOURCE_BYTES,
            Unsupported,
            "{origin} has {length} bytes; the limit is {MAX_SOURCE_BYTES}"
        );
        // On a thread of its own, how deep a template may go does not depend on the caller's stack.
        thread::scope(|scope| {
            let thread = thread::Builder::new()
                .stack_size(BASE_STACK_BYTES + STACK_PER_SOURCE_BYTE * length)
                .spawn_scoped(scope, || self.render_here(messages, variables))
                .map_err(|why| error!(OutOfMemory, "cannot start a thread to render {origin}: {why}"))?;
            thread.join().unwrap_or_else(|_| Err(error!(Internal, "{origin}: the template engine failed")))
        })
    }

    fn render_here(&self, messages: &[Object], variables: &Object) -> Result<String> {
        let fuel = fuel(messages, variables);
        let messages = ("messages", messages.iter().map(python::from_json_object).collect());
        let variables = variables.iter().map(|(name, value)| (name.as_str(), python::from_json(value)));
        let variables = Value::from_pairs(variables.chain([messages]));
        let deadline = Instant::now() + Duration::from_nanos(fuel * NANOSECONDS_PER_FUEL);
        let text =
            environment(fuel).and_then(|environment| program::run(environment, &self.source, variables, deadline));
        text.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &minijinja::Error) -> Error {
        if let Some(Raised(reason)) = error.source().and_then(|source| source.downcast_ref()) {
            return error!(InvalidArgument, "the chat template refuses this conversation: {reason}");
        }
        let place = error.line().map_or(self.origin.clone(), |line| format!("{}, line {line}", self.origin));
        let what = error.detail().map_or(error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()));
        match error.kind() {
            ErrorKind::SyntaxError => error!(Malformed, "{place}: {what}; pass a working template as chat_template"),
            ErrorKind::OutOfFuel => error!(InvalidArgument, "{place}: the template needs too much time or memory"),
            _ => error!(InvalidArgument, "{place}: {what}"),
        }
    }
}

fn environment(fuel: u64) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_debug(false);
    environment.set_fuel(Some(fuel));
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    python::install(&mut environment);
    Ok(environment)
}

fn fuel(messages: &[Object], variables: &Object) -> u64 {
    fn object_size(object: &Object) -> u64 {
        object.iter().map(|(key, value)| key.len() as u64 + size(value)).sum()
    }
    fn size(value: &Json) -> u64 {
        match value {
            Json::String(text) => 1 + text.len() as u64,
            Json::Array(items) => 1 + items.iter().map(size).sum::<u64>(),
            Json::Object(object) => 1 + object_size(object),
            _ => 1,
        }
    }
    let bytes: u64 = messages.iter().chain([variables]).map(object_size).sum();
    let pairs = (messages.len() as u64).saturating_pow(2).min(MAX_FUEL);
    (BASE_FUEL + FUEL_PER_INPUT_BYTE * bytes + FUEL_PER_MESSAGE_PAIR * pairs).min(MAX_FUEL)
}

/// A template's own reason for refusing its input.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

fn raise_exception(reason: &Value) -> Result<Value, minijinja::Error> {
    let reason = reason.as_str().unwrap_or("no reason given").to_owned();
    Err(minijinja::Error::from(ErrorKind::InvalidOperation).with_source(Raised(reason)))
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    const MAX_FORMAT_BYTES: usize = 1024;
    if format.len() > MAX_FORMAT_BYTES {
        return Err(python::invalid(format!("the format of strftime_now may have at most {MAX_FORMAT_BYTES} bytes")));
    }
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| python::invalid(format!("strftime_now cannot use the format {format:?}")))?;
    Ok(text)
}
