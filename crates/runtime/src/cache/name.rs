//! The names of the cache's files.
//!
//! A name ends in check digits over the rest of it. So a file is known to be ours whatever has become of its contents,
//! and nobody else's file is taken for one.

use xxhash_rust::xxh3::xxh3_64;

const EXTENSION: &str = ".hotshoe";
/// Ends the name of a file that is being written, after the entry's name, a dot and some random letters.
pub(super) const UNFINISHED: &str = ".part";
const CHECK_DIGITS: usize = 8;
const LONGEST_STEM: usize = 64;

/// Such as `model.encoder-0123456789abcdef01234567.hotshoe`.
pub(super) fn of_entry(stem: &str, suffix: Option<&str>, id: u64) -> String {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() || "-_.".contains(letter) { letter } else { '_' };
    let stem: String = stem.trim_start_matches('.').chars().take(LONGEST_STEM).map(plain).collect();
    let body = format!("{stem}{}-{id:016x}", suffix.map(|suffix| format!(".{suffix}")).unwrap_or_default());
    format!("{body}{}{EXTENSION}", check_digits(&body))
}

pub(super) fn is_entry(name: &str) -> bool {
    let parts =
        name.strip_suffix(EXTENSION).and_then(|rest| rest.split_at_checked(rest.len().checked_sub(CHECK_DIGITS)?));
    parts.is_some_and(|(body, digits)| digits == check_digits(body))
}

pub(super) fn is_unfinished(name: &str) -> bool {
    name.strip_suffix(UNFINISHED).and_then(|rest| rest.rsplit_once('.')).is_some_and(|(entry, _)| is_entry(entry))
}

fn check_digits(body: &str) -> String {
    format!("{:08x}", xxh3_64(body.as_bytes()) as u32)
}
