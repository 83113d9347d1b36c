//! Entries, file handles and providers.

mod concurrency;
mod entries;
mod transfers;

use std::fmt::Debug;

use hotshoe_params::{Entry, ParameterIndex, Provider};
use hotshoe_tensor::{ErrorKind, Result};

const NEVER: &dyn Fn() -> Result<()> = &|| Ok(());

fn provider<K: Into<String>>(entries: impl IntoIterator<Item = (K, Entry)>, limit: usize) -> Provider {
    let mut index = ParameterIndex::new();
    entries.into_iter().for_each(|(key, entry)| index.insert(key, entry));
    Provider::new(index.into(), "", Some(limit)).unwrap()
}

/// Bytes whose period divides no size that the code under test works in.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

#[track_caller]
fn assert_fails(result: Result<impl Debug>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
