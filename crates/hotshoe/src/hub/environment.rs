//! The environment variables that `huggingface_hub` reads, with the same meanings.

use std::{env, fs, path::PathBuf, time::Duration};

use hotshoe_tensor::{Result, ensure, error};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Environment {
    /// The hub's address, without a slash at the end.
    pub endpoint: String,
    /// The folder that holds every cached repository.
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    /// How long a connection may stay silent.
    pub timeout: Duration,
}

impl Environment {
    pub fn read() -> Result<Self> {
        let home = path("HF_HOME").or_else(|| {
            Some(path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?.join("huggingface"))
        });
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let cache = (path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| in_home("hub")))
            .ok_or_else(|| error!(NotFound, "there is no home folder to keep downloads in; set HF_HOME"))?;

        let token = text("HF_TOKEN").or_else(|| {
            let stored = fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok()?;
            trimmed(stored.trim_start_matches('\u{feff}'))
        });
        ensure!(
            token.iter().flat_map(|token| token.bytes()).all(|byte| byte.is_ascii_graphic()),
            InvalidArgument,
            "the Hugging Face token (HF_TOKEN, or the one that `hf auth login` stored) must be one word of ASCII"
        );

        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        ensure!(
            endpoint.starts_with("https://") || endpoint.starts_with("http://"),
            InvalidArgument,
            "HF_ENDPOINT is {endpoint:?}, but must start with https:// or http://"
        );

        let offline = (text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")))
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str()));
        let timeout =
            text("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT), |value| match value.parse::<u32>() {
                Ok(seconds @ 1..) => Ok(Duration::from_secs(seconds.into())),
                _ => Err(error!(
                    InvalidArgument,
                    "HF_HUB_DOWNLOAD_TIMEOUT is {value:?}, but must be a number of seconds"
                )),
            })?;
        Ok(Self { endpoint: endpoint.trim_end_matches('/').into(), cache, token, offline, timeout })
    }
}

/// A variable's value. An empty one counts as unset.
fn text(name: &str) -> Option<String> {
    trimmed(&env::var(name).ok()?)
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A variable's value as a path, in which a leading `~` is the home folder.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}
