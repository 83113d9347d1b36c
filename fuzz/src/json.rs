//! Mutations that keep JSON well formed, so that they reach the code behind its parser.

use std::{fs, sync::LazyLock};

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
use serde_json::{Value, json};

use crate::{heading, prepared};

/// The names that the product's source spells out. A fuzzer cannot guess a key that is looked up by its hash.
static WORDS: LazyLock<Vec<String>> =
    LazyLock::new(|| serde_json::from_slice(&fs::read(prepared().join("words.json")).unwrap()).unwrap());

/// A mutator for a [`heading`] and JSON. It leaves a fifth of its calls, and all other text, to libFuzzer.
pub fn mutate_json(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let random = &mut Rng::with_seed(seed.into());
    let changed = heading(&data[..size]).filter(|_| random.usize(..5) > 0).and_then(|(line, rest)| {
        let mut value: Value = serde_json::from_slice(rest).ok()?;
        let other = pick(&mut value, random).clone();
        change(pick(&mut value, random), other, random);
        Some(format!("{line}\n{value}")).filter(|text| text.len() <= max_size)
    });
    let Some(text) = changed else { return fuzzer_mutate(data, size, max_size) };
    data[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

/// A value at any depth. Each level is about as likely, so that a vocabulary does not draw all the attention.
fn pick<'a>(value: &'a mut Value, random: &mut Rng) -> &'a mut Value {
    let count = value.as_array().map_or_else(|| value.as_object().map_or(0, |fields| fields.len()), Vec::len);
    if count == 0 || random.usize(..4) == 0 {
        return value;
    }
    let place = random.usize(..count);
    match value {
        Value::Array(items) => pick(&mut items[place], random),
        Value::Object(fields) => pick(fields.values_mut().nth(place).unwrap(), random),
        _ => value,
    }
}

fn change(value: &mut Value, other: Value, random: &mut Rng) {
    match (random.usize(..6), &mut *value) {
        (0, _) => *value = other,
        (1, _) => *value = awkward(random),
        (2, Value::Array(items)) if !items.is_empty() => drop(items.remove(random.usize(..items.len()))),
        (2, Value::Object(fields)) => fields.retain(|_, _| random.usize(..8) > 0),
        (_, Value::Array(items)) => items.push(items.last().cloned().filter(|_| random.bool()).unwrap_or(other)),
        (_, Value::Object(fields)) => drop(fields.insert(word(random), awkward(random))),
        (_, Value::Bool(flag)) => *flag ^= true,
        (2 | 3, Value::String(text)) => {
            let (mut bytes, len) = ([text.as_bytes(), &[0; 32]].concat(), text.len());
            let len = fuzzer_mutate(&mut bytes, len, len + 32);
            *text = String::from_utf8_lossy(&bytes[..len]).into();
        }
        (_, Value::String(text)) => *text = word(random),
        _ => *value = number(random),
    }
}

fn awkward(random: &mut Rng) -> Value {
    match random.usize(..10) {
        0 => random.choice([json!(null), json!(""), json!([]), json!({})]).unwrap(),
        1 | 2 => json!(random.bool()),
        3 => json!(word(random)),
        4 => json!([awkward(random), awkward(random)]),
        5 => json!({word(random): awkward(random)}),
        _ => number(random),
    }
}

fn number(random: &mut Rng) -> Value {
    match random.usize(..5) {
        0 => json!(random.choice([0.0, -1.5, 0.01, 0.5, 1.5, 1e-300, 1e30, 1e300])),
        1 => json!((1u64 << random.u32(..64)).wrapping_mul(2).wrapping_sub(random.u64(..2))),
        2 => json!(random.i64(-2..3)),
        _ => json!(random.u32(..130)),
    }
}

fn word(random: &mut Rng) -> String {
    random.choice(&*WORDS).unwrap().clone()
}
