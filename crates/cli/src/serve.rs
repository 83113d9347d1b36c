//! `hotshoe serve`.

use std::{
    collections::HashSet,
    env::{self, VarError},
    num::NonZero,
    path::PathBuf,
    time::Duration,
};

use clap::Args;
use hotshoe::{ModelKind, Result, Settings};
use hotshoe_server::{Rules, Runner, ServedModel, Server};

use crate::{flags::ModelFlags, invalid, output::Outcome, progress::showing_progress};

const SERVER: &str = "Server";
const KEY_VARIABLE: &str = "HOTSHOE_API_KEY";
/// A day.
const MAX_SECONDS: f64 = 86_400.0;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    first: ModelFlags,
    /// More models, each with the same settings. A model's id is the string that it is given as
    more: Vec<PathBuf>,
    /// The address to listen on; 0.0.0.0 is every network
    #[arg(long, help_heading = SERVER, default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 takes a free one
    #[arg(long, help_heading = SERVER, default_value_t = 8000)]
    port: u16,
    /// The key that clients must send [default: HOTSHOE_API_KEY, which other users cannot see]
    #[arg(long, help_heading = SERVER, value_name = "KEY", allow_hyphen_values = true)]
    api_key: Option<String>,
    /// One more id for a model, or without =MODEL for the first; may be repeated
    #[arg(long, help_heading = SERVER, value_name = "ID[=MODEL]")]
    alias: Vec<String>,
    /// Serve the first model with a LoRA adapter under this id too; may be repeated
    #[arg(long, help_heading = SERVER, value_name = "ID=PATH", value_parser = id_and_path)]
    adapter: Vec<(String, PathBuf)>,
    /// The most bytes in a request's JSON body
    #[arg(long, help_heading = SERVER, value_name = "BYTES", default_value = "4194304")]
    max_body_bytes: NonZero<usize>,
    /// The most bytes in a request's body that holds audio
    #[arg(long, help_heading = SERVER, value_name = "BYTES", default_value = "33554432")]
    max_audio_bytes: NonZero<usize>,
    /// The most connections at a time
    #[arg(long, help_heading = SERVER, value_name = "N", default_value = "2048")]
    max_connections: NonZero<usize>,
    /// How long a client may take to send its headers, to send its body, or to take more of a reply
    #[arg(long, help_heading = SERVER, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    client_timeout: Duration,
    /// How long requests may go on after SIGTERM or Ctrl-C
    #[arg(long, help_heading = SERVER, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    drain_timeout: Duration,
}

impl Serve {
    /// All that can be wrong with the flags is found before a model is loaded.
    pub fn run(self) -> Outcome {
        let rules = Rules {
            api_key: self.api_key()?,
            max_body_bytes: self.max_body_bytes.get(),
            max_audio_bytes: self.max_audio_bytes.get(),
            max_connections: self.max_connections.get(),
            client_timeout: self.client_timeout,
            drain_timeout: self.drain_timeout,
        };
        if let Some(flag) = self.first.flag_of_one_model().filter(|_| !self.more.is_empty()) {
            return Err(invalid(format!("{flag} is for one model, but several are given")).into());
        }
        let paths = [&self.first.model].into_iter().chain(&self.more);
        let mut ids = Vec::from_iter(paths.map(|path| path.to_string_lossy().into_owned()));
        ids.extend(self.adapter.iter().map(|(id, _)| id.clone()));
        let aliases = self.aliases(&ids)?;
        let server = Server::bind(&self.host, self.port)?;

        let mut models = Vec::new();
        for (runner, id) in self.load()?.into_iter().zip(ids) {
            models.push(ServedModel { base: id.clone(), id, runner, adapter: None });
        }
        for (id, path) in &self.adapter {
            let Runner::Generator(generator) = &models[0].runner else {
                return Err(invalid(format!("--adapter is for a text generator, but {} is none", models[0].id)).into());
            };
            generator.load_adapter(id, path)?;
            models.push(ServedModel { id: id.clone(), adapter: Some(id.clone()), ..models[0].clone() });
        }
        for (id, place) in aliases {
            models.push(ServedModel { id: id.into(), ..models[place].clone() });
        }
        Ok(server.run(models, rules)?)
    }

    /// Opens each model as the kind that its files say it is.
    fn load(&self) -> Result<Vec<Runner>> {
        let models = Vec::from_iter([self.first.model()].into_iter().chain(self.more.iter().map(Into::into)));
        let kinds = models.iter().map(|model| showing_progress(|progress| model.kind(progress)));
        let (kinds, settings) = (kinds.collect::<Result<Vec<_>>>()?, self.first.settings());
        let load = |(model, &kind)| {
            let settings = settings_for(kind, &kinds, settings.clone());
            showing_progress(|progress| Runner::load(model, kind, &settings, progress))
        };
        models.into_iter().zip(&kinds).map(load).collect()
    }

    /// Each alias with the place of its model among `ids`. No id may come twice.
    fn aliases(&self, ids: &[String]) -> Result<Vec<(&str, usize)>> {
        let mut aliases = Vec::new();
        for alias in &self.alias {
            let (alias, model) = alias.split_once('=').unwrap_or((alias, &ids[0]));
            let unknown = || invalid(format!("--alias {alias} is for {model:?}, which is not one of {ids:?}"));
            aliases.push((alias, ids.iter().position(|id| id == model).ok_or_else(unknown)?));
        }
        let mut seen = HashSet::new();
        match ids.iter().map(String::as_str).chain(aliases.iter().map(|alias| alias.0)).find(|&id| !seen.insert(id)) {
            Some(id) => Err(invalid(format!("two models have the id {id:?}"))),
            None => Ok(aliases),
        }
    }

    /// An empty key is an error and not the absence of one, since it is what an unset variable expands to.
    fn api_key(&self) -> Result<Option<String>> {
        let (source, key) = match (&self.api_key, env::var(KEY_VARIABLE)) {
            (Some(key), _) => ("--api-key", key.clone()),
            (None, Err(VarError::NotPresent)) => return Ok(None),
            (None, key) => (KEY_VARIABLE, key.unwrap_or_default()),
        };
        match key.trim() {
            key if !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(key.into())),
            _ => Err(invalid(format!("{source} must be one or more visible ASCII characters"))),
        }
    }
}

/// Leaves out the settings that are meant for a model of another of `all` kinds. One that suits none stays, to be refused.
fn settings_for(kind: ModelKind, all: &[ModelKind], mut settings: Settings) -> Settings {
    let unset = Settings::default();
    if kind != ModelKind::Generator && all.contains(&ModelKind::Generator) {
        (settings.context, settings.speculation) = (unset.context, unset.speculation);
    }
    if kind == ModelKind::Encoder && all.iter().any(|&other| other != kind) {
        (settings.max_sequences, settings.kv_cache) = (unset.max_sequences, unset.kv_cache);
        settings.sampler_backend = unset.sampler_backend;
    }
    settings
}

fn id_and_path(text: &str) -> Result<(String, PathBuf), &'static str> {
    let pair = text.split_once('=').filter(|(id, path)| !id.is_empty() && !path.is_empty());
    pair.map(|(id, path)| (id.into(), path.into())).ok_or("it must be an id and a folder or hub id, such as sql=./lora")
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0 && seconds <= MAX_SECONDS);
    seconds.map(Duration::from_secs_f64).ok_or(format!("it must be a number above 0 and up to {MAX_SECONDS}"))
}
