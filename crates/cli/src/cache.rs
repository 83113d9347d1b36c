//! `hotshoe cache`.

use std::{path::PathBuf, time::UNIX_EPOCH};

use clap::{Args, Subcommand};
use hotshoe::{CacheEntry, CacheFolder};
use indicatif::HumanDuration;
use serde_json::{Value, json};

use crate::{
    output::{Outcome, write, write_line},
    table::{Align, printable, size, table},
};

#[derive(Args)]
pub struct Cache {
    #[command(subcommand)]
    action: Action,
    /// The folder of the weight cache [default: HOTSHOE_CACHE, or else the user's cache folder]
    #[arg(long, global = true, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// Print the entries, listed or removed, as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// List the entries, most recently used first
    List,
    /// Remove every entry, and no other file
    Clear,
}

impl Cache {
    pub fn run(self) -> Outcome {
        let folder = CacheFolder::new(self.cache_dir.as_deref())?;
        let entries = match self.action {
            Action::List => folder.entries()?,
            Action::Clear => folder.clear()?,
        };
        if self.json {
            return write_line(Value::from_iter(entries.iter().map(to_json)));
        }
        let count = format!("{} {}", entries.len(), if entries.len() == 1 { "entry" } else { "entries" });
        let total = size(entries.iter().map(|entry| u128::from(entry.size)).sum());
        let place = printable(&folder.path().to_string_lossy());
        if matches!(self.action, Action::Clear) {
            return write_line(format_args!("Removed {count} ({total}) from {place}"));
        }
        if !entries.is_empty() {
            let [model, settings, used, file] =
                ["model", "settings", "last used", "file"].map(|name| (name, Align::Left));
            write(table([model, settings, ("size", Align::Right), used, file], entries.iter().map(to_row)))?;
        }
        write_line(format_args!("{count} ({total}) in {place}"))
    }
}

fn to_row(entry: &CacheEntry) -> [String; 5] {
    [
        entry.model.as_ref().map_or("unknown".into(), |model| model.display().to_string()),
        entry.settings.clone().unwrap_or_default(),
        size(entry.size.into()),
        format!("{} ago", HumanDuration(entry.last_used.elapsed().unwrap_or_default())),
        entry.path.file_name().unwrap_or_default().to_string_lossy().into(),
    ]
}

fn to_json(entry: &CacheEntry) -> Value {
    json!({
        "path": entry.path.to_string_lossy(),
        "size": entry.size,
        "last_used": entry.last_used.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
        "model": entry.model.as_ref().map(|model| model.to_string_lossy()),
        "settings": entry.settings,
    })
}
