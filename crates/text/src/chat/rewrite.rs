//! The changes that a template's source needs before `minijinja` compiles it. Line numbers stay as they are.

use std::ops::Range;

use minijinja::{
    Environment, Error, State, Value,
    machinery::{Span, Token, tokenize},
    syntax::SyntaxConfig,
    value::{Tuple, ValueKind},
};

use super::python::{MAX_DEPTH, invalid};

/// Closes the bracket that is opened after the `=` of an assignment to a namespace.
const SNAPSHOT: &str = ")|hotshoe_snapshot ";

pub(super) fn install(environment: &mut Environment) {
    environment.add_filter("hotshoe_snapshot", |state: &State, value: &Value| snapshot(state, value, 0));
}

/// Replaces a range of the source with a text.
type Edit = (Range<u32>, &'static str);

/// Makes these changes:
/// - Every line ending becomes `\n`, as in Jinja.
/// - A `generation` block, which marks text for training, becomes a `with` block: a scope and nothing more.
/// - What is assigned to a namespace goes through [`snapshot`].
/// - A variable after `~` goes through the `string` filter, as the operator spells some numbers unlike Python.
pub(super) fn rewrite(source: &str, syntax: SyntaxConfig) -> Result<String, Error> {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tokens: Vec<_> = tokenize(&source, false, syntax).collect::<Result<_, _>>()?;

    let operands = tokens.split(|(token, _)| matches!(token, Token::Tilde)).skip(1);
    let tags = tokens.split(|(token, _)| matches!(token, Token::BlockStart)).skip(1);
    let mut edits: Vec<Edit> = operands.filter_map(edit_operand).chain(tags.flat_map(edit_tag)).collect();
    edits.sort_by_key(|(range, _)| range.start);

    let mut rewritten = String::new();
    let mut copied = 0;
    for (range, text) in edits {
        rewritten.extend([&source[copied..range.start as usize], text]);
        copied = range.end as usize;
    }
    Ok(rewritten + &source[copied..])
}

/// `tokens` are those after a `{%`.
fn edit_tag(tokens: &[(Token, Span)]) -> Vec<Edit> {
    let length = tokens.iter().position(|(token, _)| matches!(token, Token::BlockEnd)).unwrap_or(0);
    match &tokens[..length] {
        [(Token::Ident("generation"), word)] => vec![(word.start_offset..word.end_offset, "with")],
        [(Token::Ident("endgeneration"), word)] => vec![(word.start_offset..word.end_offset, "endwith")],
        [(Token::Ident("set"), _), rest @ .., (_, last)] => {
            let targets = rest.iter().take_while(|(token, _)| !matches!(token, Token::Assign | Token::Pipe));
            let has_namespace = targets.clone().any(|(token, _)| matches!(token, Token::Dot));
            match rest.get(targets.count()) {
                Some((Token::Assign, sign)) if has_namespace => vec![append(sign, "("), append(last, SNAPSHOT)],
                _ => Vec::new(),
            }
        }
        _ => Vec::new(),
    }
}

/// `tokens` are those after a `~`, up to the next one. Only an operand such as `a.b['c']` is changed.
fn edit_operand(tokens: &[(Token, Span)]) -> Option<Edit> {
    use Token::*;
    let [(Ident(_), first), rest @ ..] = tokens else { return None };
    let (mut last, mut rest) = (first, rest);
    loop {
        (last, rest) = match rest {
            [(Dot, _), (Ident(_), end), rest @ ..] | [(BracketOpen, _), _, (BracketClose, end), rest @ ..] => {
                (end, rest)
            }
            // These bind tighter than `~`, so the operand goes on.
            [(Dot | BracketOpen | ParenOpen | Pipe | Mul | Div | FloorDiv | Mod | Pow | Ident("is"), _), ..] => {
                return None;
            }
            _ => return Some(append(last, "|string ")),
        };
    }
}

fn append(token: &Span, text: &'static str) -> Edit {
    (token.end_offset..token.end_offset, text)
}

/// Copies lists and dicts. Only a namespace carries a value from one turn of a loop to the next, so this keeps a
/// template from building a cycle, or a chain so deep that printing or dropping it overflows the stack.
fn snapshot(state: &State, value: &Value, depth: usize) -> Result<Value, Error> {
    if depth > MAX_DEPTH {
        return Err(invalid(format!("a value is nested more than {MAX_DEPTH} deep")));
    }
    state.consume_fuel(1)?;
    let copy = |item: Value| snapshot(state, &item, depth + 1);
    Ok(match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.map(copy).collect::<Result<Vec<_>, _>>()?;
            if value.is_tuple() { Tuple::from(items).into() } else { items.into() }
        }
        ValueKind::Map => {
            let entry = |key: Value| Ok((copy(key.clone())?, copy(value.get_item(&key)?)?));
            Value::from_pairs(value.try_iter()?.map(entry).collect::<Result<Vec<_>, Error>>()?)
        }
        _ => value.clone(),
    })
}
