//! Compiles a template with `minijinja`, and amends the result so that it acts as Jinja does and stays bounded.
//!
//! The engine's fuel counts the slots of a list, not what is in them. Sixty rounds of `x = [x, x]` are therefore
//! almost free, and printing `x` then never ends. So every list or dict that a template makes goes through
//! [`snapshot`], which charges for all that it holds. Nor does fuel count the bytes that a comparison or an index
//! reads, so the amended code also looks at the clock.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, Value, functions,
    machinery::{self, Instruction, Instructions, Token},
    value::{Object, ObjectRepr, Tuple, ValueKind},
};

use super::python::{self, MAX_DEPTH, invalid};

// The functions that amended code calls. A template cannot spell these names, so it cannot replace them.
const SNAPSHOT: &str = "<snapshot>";
const SNAPSHOT_NAMESPACE: &str = "<snapshot namespace>";
const CONCATENATE: &str = "<concatenate>";
const ESCAPE_OPERANDS: &str = "<escape operands>";
const ITEMS: &str = "<items>";
const MARK_SAFE: &str = "<mark safe>";
const CHECK_CLOCK: &str = "<check clock>";

/// The clock is read in each round of a loop and each call of a macro, and after this many instructions in a row.
const CLOCK_INTERVAL: usize = 32;

/// Filters that give back no more than they were given. Templates use them on the whole conversation in loops.
const SELECTING_FILTERS: [&str; 8] =
    ["select", "reject", "selectattr", "rejectattr", "list", "first", "last", "default"];

pub(super) fn run(
    mut environment: Environment<'static>,
    source: &str,
    variables: Value,
    deadline: Instant,
) -> Result<String, Error> {
    environment.add_function(CHECK_CLOCK, move || match Instant::now() < deadline {
        true => Ok(()),
        false => Err(Error::from(ErrorKind::OutOfFuel)),
    });
    environment.add_function(SNAPSHOT, |state: &State, value: &Value| snapshot(state, value, 0));
    environment.add_function(SNAPSHOT_NAMESPACE, |state: &State, value: &Value| {
        functions::namespace(Some(snapshot(state, value, 0)?.into()))
    });
    environment.add_function(CONCATENATE, |state: &State, left: &Value, right: &Value| {
        Ok(python::str(state, left)? + &python::str(state, right)?)
    });
    environment.add_function(ITEMS, items);
    environment.add_function(ESCAPE_OPERANDS, escape_operands);
    environment.add_function(MARK_SAFE, |is_safe: bool, sum: Value| match sum.as_str() {
        Some(text) if is_safe => Value::from_safe_string(text.to_owned()),
        _ => sum,
    });

    let source = prepare(&environment, source)?;
    let template = environment.template_from_str(&source)?;
    let compiled = machinery::get_compiled_template(&template);
    let main = amend(&compiled.instructions);
    let blocks: BTreeMap<_, _> = compiled.blocks.iter().map(|(&name, block)| (name, amend(block))).collect();

    let mut text = String::new();
    let mut output = machinery::make_string_output(&mut text);
    machinery::eval(&environment, &main, variables, &blocks, &mut output, AutoEscape::None)?;
    Ok(text)
}

/// Makes every line ending `\n`, as Jinja does. Turns each `generation` block, which marks text for training, into
/// a `with` block: a scope and nothing more.
fn prepare(environment: &Environment, source: &str) -> Result<String, Error> {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tokens: Vec<_> = machinery::tokenize(&source, false, environment.syntax().clone()).collect::<Result<_, _>>()?;
    let mut prepared = String::new();
    let mut copied = 0;
    for pair in tokens.windows(2) {
        if let [(Token::BlockStart, _), (Token::Ident(word @ ("generation" | "endgeneration")), span)] = pair {
            prepared.extend([&source[copied..span.start_offset as usize], &word.replace("generation", "with")]);
            copied = span.end_offset as usize;
        }
    }
    Ok(prepared + &source[copied..])
}

/// Puts each instruction's [`replacement`] in its place, keeping jumps and line numbers right.
fn amend<'a>(original: &Instructions<'a>) -> Instructions<'a> {
    use Instruction::*;
    let instructions = || (0..).map_while(|index| original.get(index));
    let has_markup = instructions().any(|instruction| matches!(instruction, ApplyFilter("safe" | "e" | "escape", ..)));
    let group = |(index, instruction): (usize, &Instruction<'a>)| {
        let is_due = matches!(instruction, Iterate(_) | Return) || index % CLOCK_INTERVAL == CLOCK_INTERVAL - 1;
        let check = is_due.then_some([CallFunction(CHECK_CLOCK, Some(0)), DiscardTop]);
        Vec::from_iter(check.into_iter().flatten().chain(replacement(instruction, has_markup)))
    };
    let groups: Vec<_> = instructions().enumerate().map(group).collect();
    let mut new_index = vec![0];
    new_index.extend(groups.iter().scan(0, |end, group| {
        *end += group.len() as u32;
        Some(*end)
    }));

    let mut amended = Instructions::new(original.name(), original.source());
    for (index, group) in (0..).zip(groups) {
        for mut instruction in group {
            if let Iterate(target)
            | Jump(target)
            | JumpIfFalse(target)
            | JumpIfFalseOrPop(target)
            | JumpIfTrueOrPop(target)
            | BuildMacro(_, target, _) = &mut instruction
            {
                *target = new_index[*target as usize];
            }
            amended.add_with_line(instruction, original.get_line(index).unwrap_or(1) as u16);
        }
    }
    amended
}

fn replacement<'a>(instruction: &Instruction<'a>, has_markup: bool) -> Vec<Instruction<'a>> {
    use Instruction::*;
    let (same, snapshot) = (instruction.clone(), CallFunction(SNAPSHOT, Some(1)));
    match instruction {
        // The engine's `~` spells some numbers unlike Python.
        StringConcat => vec![CallFunction(CONCATENATE, Some(2))],
        Add if has_markup => {
            vec![
                CallFunction(ESCAPE_OPERANDS, Some(2)),
                UnpackList(3),
                same,
                CallFunction(MARK_SAFE, Some(2)),
                snapshot,
            ]
        }
        GetAttr("items") => vec![CallFunction(ITEMS, Some(1))],
        // The value lies under the namespace on the stack. Copying it rules out a namespace that holds itself.
        SetAttr(_) => vec![Swap, snapshot, Swap, same],
        CallFunction("namespace", _) => vec![same, CallFunction(SNAPSHOT_NAMESPACE, Some(1))],
        ApplyFilter(name, ..) if SELECTING_FILTERS.contains(name) => vec![same],
        BuildList(Some(_)) | BuildTuple(_) | BuildMap(_) | Add | Mul | Lookup("varargs" | "kwargs") => {
            vec![same, snapshot]
        }
        ApplyFilter(..) | CallFunction(..) | CallMethod(..) | CallObject(_) => vec![same, snapshot],
        _ => vec![same],
    }
}

/// In Jinja, `schema.items` is the method of the dict and not its entry. Models were trained on what comes of that.
fn items(value: &Value) -> Result<Value, Error> {
    #[derive(Debug)]
    struct Method;
    impl Object for Method {
        fn repr(self: &Arc<Self>) -> ObjectRepr {
            ObjectRepr::Plain
        }
    }
    let is_namespace = value.as_object().is_some_and(|object| object.type_name().ends_with("::Namespace"));
    if value.kind() == ValueKind::Map && !is_namespace {
        Ok(Value::from_object(Method))
    } else {
        value.get_attr("items")
    }
}

/// In Jinja, text that is added to a `safe` string is escaped for HTML, and the sum is safe. Gives the operands and
/// whether that applies, in the order that unpacks to leave the right operand on top of the stack.
fn escape_operands(state: &State, left: Value, right: Value) -> Result<Vec<Value>, Error> {
    let is_safe = left.is_safe() || right.is_safe();
    let escape = |operand: Value| match operand.as_str() {
        Some(text) if is_safe && !operand.is_safe() => {
            let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&#39;"), ('"', "&#34;")];
            state.consume_fuel(text.len() as u64 / 8)?;
            Ok(entities.iter().fold(text.to_owned(), |text, (sign, entity)| text.replace(*sign, entity)).into())
        }
        _ => Ok::<_, Error>(operand),
    };
    Ok(vec![escape(right)?, escape(left)?, is_safe.into()])
}

/// A copy of `value` in plain lists and dicts, paid for in full and at most [`MAX_DEPTH`] deep.
fn snapshot(state: &State, value: &Value, depth: usize) -> Result<Value, Error> {
    if depth > MAX_DEPTH {
        return Err(invalid(format!("a value is nested more than {MAX_DEPTH} deep")));
    }
    let copy = |item: Value| {
        state.consume_fuel(1 + item.as_str().map_or(0, str::len) as u64 / 64)?;
        snapshot(state, &item, depth + 1)
    };
    Ok(match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.checked().map(|item| copy(item?)).collect::<Result<Vec<_>, _>>()?;
            if value.is_tuple() { Tuple::from(items).into() } else { items.into() }
        }
        ValueKind::Map if !is_macro(value) => {
            let entry = |key: Value| Ok((copy(key.clone())?, copy(value.get_item(&key)?)?));
            Value::from_pairs(value.try_iter()?.map(entry).collect::<Result<Vec<_>, Error>>()?)
        }
        _ => value.clone(),
    })
}

/// The engine presents a macro as a dict, and keeps its type private.
fn is_macro(value: &Value) -> bool {
    value.as_object().is_some_and(|object| object.type_name().ends_with("::Macro"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_way_to_run_long_ends_at_the_deadline() {
        let straight = "{{ a == b }}".repeat(CLOCK_INTERVAL);
        for source in ["{% for a in 'a' %}{% endfor %}", "{% macro f() %}{% endmacro %}{{ f() }}", &straight] {
            let run_until = |deadline| run(Environment::new(), source, Value::UNDEFINED, deadline);
            assert!(run_until(Instant::now() + Duration::from_secs(3600)).is_ok());
            assert_eq!(run_until(Instant::now()).unwrap_err().kind(), ErrorKind::OutOfFuel);
        }
    }
}
