//! The files that say what is done before and after a model: audio features, pooling, dense layers and prompts.

use hotshoe_params::read_json;
use hotshoe_tensor::Result;

use super::{CONFIG, WEIGHTS, snapshot::Snapshot};

const MODULES: &str = "modules.json";
const SETTINGS: [&str; 3] =
    ["preprocessor_config.json", "config_sentence_transformers.json", "sentence_bert_config.json"];

/// Gets those that the repository has. Of its subfolders, only the ones that `modules.json` names are looked at.
pub fn get(snapshot: &Snapshot) -> Result<()> {
    let mut names = SETTINGS.map(String::from).to_vec();
    if snapshot.has(MODULES) {
        let modules = read_json(&snapshot.get(MODULES)?)?;
        let folders = modules.as_array().into_iter().flatten().filter_map(|module| module["path"].as_str());
        names.extend(folders.flat_map(|folder| [CONFIG, WEIGHTS].map(|name| format!("{folder}/{name}"))));
    }
    names.iter().filter(|name| snapshot.has(name)).try_for_each(|name| snapshot.get(name).map(drop))
}
