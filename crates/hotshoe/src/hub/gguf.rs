//! Finds the GGUF file that a tag such as `Q4_K_M` means among a repository's files.

use std::collections::BTreeMap;

use hotshoe_tensor::{Result, bail, ensure};

/// Each model's path, without `.gguf` or a split's numbers, and its files in order.
pub type Models<'a> = BTreeMap<&'a str, Vec<&'a str>>;

/// Groups split files. Vision projectors and importance matrices are GGUF files too, but not models.
pub fn models<'a>(sorted_names: impl Iterator<Item = &'a str>) -> Models<'a> {
    let mut models = Models::new();
    for name in sorted_names {
        let Some(stem) = name.strip_suffix(".gguf") else { continue };
        let lower = stem.to_ascii_lowercase();
        if !lower.contains("mmproj") && !lower.starts_with("imatrix") && !lower.ends_with(".imatrix") {
            models.entry(split_model(stem).unwrap_or(stem)).or_default().push(name);
        }
    }
    models
}

/// The files of the one model that `tag` names: by its whole name, else by its last words, else by any of its words.
pub fn choose<'a>(models: &Models<'a>, repository: &str, tag: &str) -> Result<Vec<&'a str>> {
    ensure!(!models.is_empty(), NotFound, "{repository} has no GGUF files; leave out \":{tag}\" to load its folder");
    let found = matches(models, tag);
    let parts = match found[..] {
        [] => {
            bail!(NotFound, "{repository} has no GGUF file for {tag:?}; name one of: {}", choices(models, repository))
        }
        [model] => &models[model],
        _ => {
            let ids: Vec<_> = found.iter().map(|model| format!("{repository}:{model}")).collect();
            bail!(InvalidArgument, "{repository} has several GGUF files for {tag:?}; name one of: {}", ids.join(", "))
        }
    };
    // Some repositories hold a model both whole and split.
    let whole = parts.iter().find(|part| split_model(part.trim_end_matches(".gguf")).is_none());
    Ok(whole.map_or_else(|| parts.clone(), |&whole| vec![whole]))
}

/// An id for each model, with the shortest tag that is its alone.
pub fn choices(models: &Models, repository: &str) -> String {
    let id = |model: &str| {
        let mut endings = model.rmatch_indices(['-', '.', '/']).map(|(at, _)| &model[at + 1..]);
        format!("{repository}:{}", endings.find(|tag| matches(models, tag) == [model]).unwrap_or(model))
    };
    models.keys().copied().map(id).collect::<Vec<_>>().join(", ")
}

fn matches<'a>(models: &Models<'a>, tag: &str) -> Vec<&'a str> {
    let tag = tag.strip_suffix(".gguf").unwrap_or(tag);
    let tag = words(split_model(tag).unwrap_or(tag));
    let after_underscore = format!("_{}", &tag[1..]);
    let rules: [&dyn Fn(&str) -> bool; 4] =
        [&|model| model == tag, &|model| model.ends_with(&tag), &|model| model.contains(&tag), &|model| {
            model.ends_with(&after_underscore)
        }];
    let passing = |rule: &dyn Fn(&str) -> bool| models.keys().copied().filter(|model| rule(&words(model))).collect();
    rules.into_iter().map(passing).find(|found: &Vec<_>| !found.is_empty()).unwrap_or_default()
}

/// `name` in lower case with a dash on each side of every word. An underscore is part of a word, as in `Q4_0`.
fn words(name: &str) -> String {
    format!("-{}-", name.to_ascii_lowercase().replace(['.', '/'], "-"))
}

/// The model in `MODEL-00001-of-00003`.
fn split_model(stem: &str) -> Option<&str> {
    let (rest, count) = stem.rsplit_once("-of-")?;
    let (model, number) = rest.rsplit_once('-')?;
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    (is_number(number) && is_number(count)).then_some(model)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: &[&str] = &[
        "Q8_0/m-1.5B-Q8_0-00001-of-00002.gguf",
        "Q8_0/m-1.5B-Q8_0-00002-of-00002.gguf",
        "README.md",
        "m-1.5B-BF16.gguf",
        "m-1.5B-IQ4_XS-imat.gguf",
        "m-1.5B-Q4_0.gguf",
        "m-1.5B-Q4_0_4_4.gguf",
        "m-1.5B-Q4_K_M.gguf",
        "m-1.5B-Q6_K-00001-of-00002.gguf",
        "m-1.5B-Q6_K-00002-of-00002.gguf",
        "m-1.5B-Q6_K.gguf",
        "m-1.5B-UD-Q4_K_M.gguf",
        "m-1.5B.f16.gguf",
        "m_q5_1.gguf",
        "mmproj-F16.gguf",
    ];

    #[test]
    fn a_tag_picks_one_model() {
        let models = models(NAMES.iter().copied());
        let cases: &[(&str, &[&str])] = &[
            ("q4_0", &["m-1.5B-Q4_0.gguf"]),
            ("F16", &["m-1.5B.f16.gguf"]),
            ("IQ4_XS", &["m-1.5B-IQ4_XS-imat.gguf"]),
            ("Q5_1", &["m_q5_1.gguf"]),
            ("Q6_K", &["m-1.5B-Q6_K.gguf"]),
            ("Q8_0", &NAMES[..2]),
            (NAMES[1], &NAMES[..2]),
            ("UD-Q4_K_M", &["m-1.5B-UD-Q4_K_M.gguf"]),
            ("m-1.5B-Q4_K_M.gguf", &["m-1.5B-Q4_K_M.gguf"]),
        ];
        for (tag, files) in cases {
            assert_eq!(choose(&models, "a/b", tag).unwrap(), *files, "{tag}");
        }
        assert!(choose(&models, "a/b", "Q4_K_M").unwrap_err().to_string().contains("several"));
        assert!(choose(&models, "a/b", "Q4").unwrap_err().to_string().contains("a/b:Q4_0, "));
    }

    #[test]
    fn every_choice_that_is_offered_picks_a_different_model() {
        let models = models(NAMES.iter().copied());
        let offered = choices(&models, "a/b");
        let picked: Vec<_> = offered.split(", ").flat_map(|id| matches(&models, &id["a/b:".len()..])).collect();
        assert_eq!(picked, models.keys().copied().collect::<Vec<_>>());
    }
}
