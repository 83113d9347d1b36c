//! A repository's ONNX files.

use std::path::PathBuf;

use hotshoe_tensor::{ErrorKind, Result, error};

use super::snapshot::Snapshot;

const EXTENSION: &str = ".onnx";

pub fn is_model(name: &str) -> bool {
    name.ends_with(EXTENSION)
}

/// Gets the file `name`, and its external data if that is named as exporters name it: `model.onnx_data`,
/// `model.onnx.data` or `model.data`, with anything after that.
pub fn get(snapshot: &Snapshot, repository: &str, name: &str) -> Result<PathBuf> {
    let path = snapshot.get(name).map_err(|error| match choices(snapshot, repository) {
        choices if error.kind() == ErrorKind::NotFound && !choices.is_empty() => {
            error!(NotFound, "{error}; name one of: {choices}")
        }
        _ => error,
    })?;
    let stem = name.strip_suffix(EXTENSION).unwrap_or(name);
    let starts = [format!("{name}_data"), format!("{name}.data"), format!("{stem}.data")];
    for data in snapshot.names().filter(|other| starts.iter().any(|start| other.starts_with(start))) {
        snapshot.get(data)?;
    }
    Ok(path)
}

/// The id of each one, for a message.
pub fn choices(snapshot: &Snapshot, repository: &str) -> String {
    let ids = snapshot.names().filter(|name| is_model(name)).map(|name| format!("{repository}:{name}"));
    ids.collect::<Vec<_>>().join(", ")
}
