//! The changes that a template's source needs before `minijinja` compiles it. Line numbers stay as they are.

use minijinja::{
    Environment, Error, State, Value,
    machinery::{Token, tokenize},
    syntax::SyntaxConfig,
    value::{Tuple, ValueKind},
};

use super::python::{MAX_DEPTH, invalid};

/// Closes the bracket that is opened after the `=` of an assignment to a namespace.
const SNAPSHOT: &str = ")|hotshoe_snapshot ";

pub(super) fn install(environment: &mut Environment) {
    environment.add_filter("hotshoe_snapshot", |state: &State, value: &Value| snapshot(state, value, 0));
}

/// Makes three changes:
/// - Every line ending becomes `\n`, as in Jinja.
/// - A `generation` block, which marks text for training, becomes a `with` block: a scope and nothing more.
/// - What is assigned to a namespace goes through [`snapshot`].
pub(super) fn rewrite(source: &str, syntax: SyntaxConfig) -> Result<String, Error> {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tokens: Vec<_> = tokenize(&source, false, syntax).collect::<Result<_, _>>()?;

    let mut rewritten = String::new();
    let mut copied = 0;
    let mut replace = |start: u32, end: u32, text: &str| {
        rewritten.extend([&source[copied..start as usize], text]);
        copied = end as usize;
    };
    for tag in tokens.split(|(token, _)| matches!(token, Token::BlockStart)).skip(1) {
        let Some(length) = tag.iter().position(|(token, _)| matches!(token, Token::BlockEnd)) else { continue };
        match &tag[..length] {
            [(Token::Ident("generation"), word)] => replace(word.start_offset, word.end_offset, "with"),
            [(Token::Ident("endgeneration"), word)] => replace(word.start_offset, word.end_offset, "endwith"),
            [(Token::Ident("set"), _), rest @ .., (_, last)] => {
                let targets = rest.iter().take_while(|(token, _)| !matches!(token, Token::Assign | Token::Pipe));
                let has_namespace = targets.clone().any(|(token, _)| matches!(token, Token::Dot));
                if has_namespace && let Some((Token::Assign, sign)) = rest.get(targets.count()) {
                    replace(sign.end_offset, sign.end_offset, "(");
                    replace(last.end_offset, last.end_offset, SNAPSHOT);
                }
            }
            _ => {}
        }
    }
    Ok(rewritten + &source[copied..])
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
