//! The names that end up in URLs and in the cache's paths.

use hotshoe_params::Format;

/// `owner/name`, or `owner/name:TAG` for one of a repository's GGUF or ONNX files.
#[derive(Debug, PartialEq, Eq)]
pub struct Id<'a> {
    pub repository: &'a str,
    pub tag: Option<&'a str>,
}

impl<'a> Id<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (repository, tag) = text.split_once(':').map_or((text, None), |(repository, tag)| (repository, Some(tag)));
        let (owner, name) = repository.split_once('/')?;
        // `models/llama.gguf` is a mistyped path, which the hub need not hear of.
        let has_extension = [".index.json", ".onnx"].iter().any(|extension| name.ends_with(extension));
        let is_file = tag.is_none() && (Format::from_extension(name.as_ref()).is_some() || has_extension);
        (is_name(owner) && is_name(name) && tag != Some("") && !is_file).then_some(Self { repository, tag })
    }
}

/// The hub's rule for either half of an id. It reserves `--`, which joins the halves in the cache.
fn is_name(text: &str) -> bool {
    (1..=96).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !text.starts_with(['-', '.'])
        && !text.ends_with(['-', '.'])
        && !text.contains("--")
        && !text.contains("..")
}

/// Whether `text`, joined to a folder, stays inside it on every platform.
pub fn is_plain_path(text: &str) -> bool {
    !text.contains(['\\', ':', '\0']) && text.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Whether `text` is a digest of `bytes` bytes in lower-case hexadecimal.
pub fn is_digest(text: &str, bytes: usize) -> bool {
    text.len() == 2 * bytes && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether a revision is a whole commit hash, whose files can never change.
pub fn is_commit(revision: &str) -> bool {
    is_digest(revision, 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_told_from_paths() {
        assert_eq!(Id::parse("Qwen/Qwen3-0.6B"), Some(Id { repository: "Qwen/Qwen3-0.6B", tag: None }));
        assert_eq!(Id::parse("a/b:Q8_0/x.gguf"), Some(Id { repository: "a/b", tag: Some("Q8_0/x.gguf") }));
        for text in
            ["", "gpt2", "a/b/c", "/a", "a/", "./a", "../a", "~/a", "a/b:", "a b/c", "a--b/c", "a/b.gguf", r"C:\a/b"]
        {
            assert_eq!(Id::parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn plain_paths_stay_inside_their_folder() {
        for text in ["main", "refs/pr/1", "v1.0", "Q8_0/a b.gguf"] {
            assert!(is_plain_path(text), "{text:?}");
        }
        for text in ["", "/a", "a/", "..", "a/../../b", r"..\a", "C:a"] {
            assert!(!is_plain_path(text), "{text:?}");
        }
    }
}
