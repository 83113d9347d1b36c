//! What a format has no place for.

use hotshoe_params::{Entry, Format, MetadataValue, ParameterIndex};

/// A warning for each kind of metadata that saving `index` as `format` loses.
pub fn warnings(index: &ParameterIndex, format: Format) -> Vec<String> {
    // These keys only describe the file that they were read from.
    let is_about_weights = |key: &str| key != "format" && !key.starts_with("split.");
    let values = index.metadata().iter().filter(|(key, _)| is_about_weights(key));
    let of_the_file = match format {
        Format::Gguf => None,
        Format::Safetensors => {
            let typed = values.filter(|(_, value)| !matches!(value, MetadataValue::String(_)));
            some_of(typed.map(|(key, _)| key))
                .map(|keys| format!("safetensors holds only text as metadata, so {keys} became JSON"))
        }
        _ => some_of(values.map(|(key, _)| key))
            .map(|keys| format!("{format} has no place for a file's metadata, and lacks {keys}")),
    };

    // Where an entry has a type, that is what its metadata says.
    let has_own = |entry: &Entry| format != Format::Irpa && entry.type_name().is_none() && entry.metadata().is_some();
    let of_entries = some_of(index.iter().filter(|(_, entry)| has_own(entry)).map(|(key, _)| key))
        .map(|keys| format!("{format} has no place for an entry's metadata, and lacks that of {keys}"));
    of_the_file.into_iter().chain(of_entries).collect()
}

/// The first key and the number of others, if there are any keys.
fn some_of<'a>(mut keys: impl Iterator<Item = &'a str>) -> Option<String> {
    let first = keys.next()?;
    Some(match keys.count() {
        0 => format!("{first:?}"),
        others => format!("{first:?} and {others} more"),
    })
}
