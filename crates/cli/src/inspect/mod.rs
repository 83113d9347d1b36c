//! `hotshoe inspect`.

mod metadata;

use std::{collections::BTreeMap, path::PathBuf};

use clap::Args;
use hotshoe::{LoadOptions, Metadata, Model, ParameterEntry, ParameterIndex};
use serde_json::{Map, Value, json};

use crate::{
    output::{Outcome, write, write_line},
    progress::showing_progress,
    table::{Align::*, disturbs, grouped, size, table},
};

/// Stands for the type of an entry that has none.
const BARE_BYTES: &str = "bytes";

#[derive(Args)]
pub struct Inspect {
    /// A weight file, a shard index, a Hugging Face folder or a hub id
    file: PathBuf,
    /// The branch, tag or commit of a hub id
    #[arg(long)]
    revision: Option<String>,
    /// Print everything as JSON, with no value shortened
    #[arg(long)]
    json: bool,
}

/// Sums over entries. Splats take no room in a file, so these can outgrow any file's size.
#[derive(Clone, Copy, Default)]
struct Total {
    tensors: u128,
    parameters: u128,
    bytes: u128,
}

/// What a file's header says.
struct Listing {
    entries: Vec<(String, ParameterEntry)>,
    /// The largest first.
    by_type: Vec<(String, Total)>,
    total: Total,
    metadata: Metadata,
}

impl Inspect {
    pub fn run(self) -> Outcome {
        let model = self.revision.iter().fold(Model::from(&self.file), Model::revision);
        let path = showing_progress(|progress| model.fetch_parameters(progress))?;

        let index = ParameterIndex::new();
        index.load(&path, &LoadOptions::default())?;
        let listing = Listing::of(&index);
        if self.json { write_line(listing.json()) } else { write(listing.tables()) }
    }
}

impl Total {
    fn add(&mut self, entry: &ParameterEntry) {
        self.tensors += 1;
        self.parameters += parameters(entry).unwrap_or(0);
        self.bytes += entry.length() as u128;
    }

    fn row(self, name: &str) -> [String; 4] {
        [name.into(), grouped(self.tensors), grouped(self.parameters), size(self.bytes)]
    }

    fn json(self) -> Value {
        json!({"tensors": count(self.tensors), "parameters": count(self.parameters), "bytes": count(self.bytes)})
    }
}

impl Listing {
    fn of(index: &ParameterIndex) -> Self {
        let entries = index.items();
        let (mut by_type, mut total) = (BTreeMap::<String, Total>::new(), Total::default());
        for (_, entry) in &entries {
            by_type.entry(entry.type_name().unwrap_or(BARE_BYTES).into()).or_default().add(entry);
            total.add(entry);
        }
        let mut by_type = Vec::from_iter(by_type);
        by_type.sort_by_key(|(_, total)| std::cmp::Reverse(total.bytes));
        Self { entries, by_type, total, metadata: index.metadata() }
    }

    /// The totals come last, where they stay on the screen.
    fn tables(&self) -> String {
        let mut tables = Vec::new();
        if !self.metadata.is_empty() {
            let rows = self.metadata.iter().map(|(key, value)| [key.into(), metadata::brief(value)]);
            tables.push(table([("metadata", Left), ("value", Left)], rows));
        }
        if !self.entries.is_empty() {
            let columns = [("name", Left), ("type", Left), ("shape", Left), ("size", Right), ("", Left)];
            tables.push(table(columns, self.entries.iter().map(|(name, entry)| row(name, entry))));
        }
        let rows = self.by_type.iter().map(|(name, total)| total.row(name)).chain([self.total.row("total")]);
        tables.push(table([("type", Left), ("tensors", Right), ("parameters", Right), ("size", Right)], rows));
        tables.join("\n")
    }

    fn json(&self) -> String {
        let tensors = self.entries.iter().map(|(name, entry)| {
            json!({
                "name": name, "dtype": entry.type_name(), "shape": entry.shape(), "bytes": entry.length(),
                "splat": entry.splat_pattern().map(metadata::hex),
                "metadata": entry.metadata().map(metadata::bytes_json),
            })
        });
        let types = self.by_type.iter().map(|(name, total)| (name.clone(), total.json()));
        let metadata = self.metadata.iter().map(|(key, value)| (key.to_owned(), metadata::json(value)));
        let listing = json!({
            "tensors": Value::from_iter(tensors), "types": Map::from_iter(types), "total": self.total.json(),
            "metadata": Map::from_iter(metadata),
        });
        // JSON itself escapes only the first 32 control characters.
        let mut text = String::new();
        for character in listing.to_string().chars() {
            match disturbs(character) {
                true => text += &format!("\\u{:04x}", u32::from(character)),
                false => text.push(character),
            }
        }
        text
    }
}

fn row(name: &str, entry: &ParameterEntry) -> [String; 5] {
    let splat = entry.splat_pattern().map(|pattern| format!("splat of 0x{}", metadata::hex(pattern)));
    // An entry that has a type got it from its metadata.
    let own = entry.metadata().filter(|_| entry.type_name().is_none()).map(metadata::brief_bytes);
    [
        name.into(),
        entry.type_name().unwrap_or(BARE_BYTES).into(),
        entry.shape().map(|shape| format!("{shape:?}")).unwrap_or_default(),
        size(entry.length() as u128),
        Vec::from_iter(splat.into_iter().chain(own)).join(", "),
    ]
}

/// The shape of an unknown type is unchecked, so the product is held to what cannot overflow a sum.
fn parameters(entry: &ParameterEntry) -> Option<u128> {
    Some(entry.shape()?.iter().fold(1u64, |product, &size| product.saturating_mul(size as u64)).into())
}

fn count(count: u128) -> Value {
    u64::try_from(count).map_or((count as f64).into(), Value::from)
}
