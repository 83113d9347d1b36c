//! What is different for an encoder-decoder: the prompt is a source, and the reply has conventions of its own.

use std::sync::Arc;

use hotshoe_engine::{Checked, Conditions, Conventions, Request, Source, Stopping};
use hotshoe_models::TargetDefaults;
use hotshoe_tensor::{bail, ensure};

use super::{Generator, Shared};
use crate::{ChatOptions, GenerateOptions, Prefix, Prompt, Result};

/// Refuses the options that only an encoder-decoder has.
pub(super) fn refuse_options(options: &GenerateOptions) -> Result<()> {
    for (name, is_given) in [
        ("target_prefix", options.target_prefix.is_some()),
        ("source_language", options.source_language.is_some()),
        ("target_language", options.target_language.is_some()),
    ] {
        ensure!(
            !is_given,
            InvalidArgument,
            "{name} is for an encoder-decoder, such as T5, but this model is a decoder"
        );
    }
    Ok(())
}

impl Generator {
    pub(super) fn prepare_target(
        &self,
        target: &TargetDefaults,
        prompt: Prompt,
        options: &GenerateOptions,
    ) -> Result<Checked> {
        let (source, opening) = (self.source(prompt, options)?, self.opening(target, options)?);
        let is_constrained = options.pattern()?.is_some();
        let is_free = options.target_prefix.is_none() || !is_constrained;
        ensure!(
            is_free,
            InvalidArgument,
            "target_prefix cannot go with json_schema, regex or grammar; begin those with it"
        );
        let stopping = match target.early_stopping {
            Some(true) => Stopping::Early,
            Some(false) => Stopping::Likely,
            None => Stopping::Certain,
        };
        let (closing, mut banned, renormalizes) = (target.last_token, target.banned.clone(), target.renormalizes);
        if target.source_ngram_size > 0 {
            banned.extend(source.tokens().windows(target.source_ngram_size).map(<[u32]>::to_vec));
        }
        let Shared { defaults, info, .. } = &*self.shared;
        let most = options.max_tokens.or(defaults.max_tokens.map(|most| most.max(options.min_tokens)));
        let (most, forced) =
            (most.unwrap_or(usize::MAX).min(info.context - 1), opening.len() + usize::from(closing.is_some()));
        ensure!(
            options.target_prefix.is_none() || forced <= most,
            InvalidArgument,
            "target_prefix takes {forced} tokens with those that the model adds, but the reply may have only {most}"
        );
        let conventions = Conventions { opening, closing, banned, renormalizes, stopping };

        // The model's habits give way to options that cannot go with them.
        let (mut options, temperature) = (options.clone(), options.temperature.or(defaults.temperature));
        if temperature.is_none_or(|temperature| temperature == 0.0) && options.stop.is_empty() {
            options.beam_size = options.beam_size.or(target.beam_size.map(|beams| beams.max(options.n.unwrap_or(1))));
        }
        options.length_penalty = options.length_penalty.or(target.length_penalty.filter(|_| options.searches_beams()));
        if options.min_tokens == 0 && !is_constrained {
            options.min_tokens = target.min_tokens.min(most);
        }
        self.check(Request { source: Some(source), conventions, ..Request::new(vec![target.start_token], &options) })
    }

    pub(super) fn score_targets(
        &self,
        target: &TargetDefaults,
        prompt: Prompt,
        continuations: impl Iterator<Item = Prompt>,
        options: &GenerateOptions,
    ) -> Result<Vec<Vec<f32>>> {
        let (engine, end_token) = (&self.shared.engine, self.shared.defaults.end_tokens.first());
        let (source, adapter) = (Some(self.source(prompt, options)?), engine.adapter(options.adapter.as_deref())?);
        let encode = |continuation| match continuation {
            Prompt::Text(text) => Ok([self.target(&text)?, Vec::from_iter(end_token.copied())].concat()),
            other => self.encode_continuation(other),
        };
        let start = [vec![target.start_token], self.opening(target, options)?].concat();
        engine.score(
            (&start, continuations.map(encode).collect::<Result<_>>()?),
            Conditions { source, adapter },
            &self.caller,
        )
    }

    fn source(&self, prompt: Prompt, options: &GenerateOptions) -> Result<Arc<Source>> {
        let context = self.shared.engine.limits().source.map(|source| source.context);
        let limit = context.filter(|_| options.truncate);
        let is_plain = options.chat == ChatOptions::default();
        let tokens = match prompt {
            Prompt::Text(text) if is_plain => {
                let tokenizer = self.needed_tokenizer()?.0;
                let language = if tokenizer.names_target_in_source() {
                    let is_unset = options.source_language.is_none();
                    ensure!(
                        is_unset,
                        InvalidArgument,
                        "source_language is given, but this model is told only the target's"
                    );
                    &options.target_language
                } else {
                    &options.source_language
                };
                if let Some(context) = context.filter(|_| !options.truncate) {
                    tokenizer.refuse_overlong("the prompt", &text, context)?;
                }
                tokenizer.encode_source(&text, language.as_deref(), limit)?
            }
            Prompt::Tokens(mut tokens) if is_plain => {
                let names_language = options.source_language.is_some()
                    || options.target_language.is_some() && self.needed_tokenizer()?.0.names_target_in_source();
                ensure!(
                    !names_language,
                    InvalidArgument,
                    "a prompt of token ids must hold the token of its language itself"
                );
                // The last is the end token.
                tokens.drain(
                    limit.unwrap_or(usize::MAX).min(tokens.len()).saturating_sub(1)..tokens.len().saturating_sub(1),
                );
                tokens
            }
            _ => bail!(InvalidArgument, "an encoder-decoder takes text or token ids, not messages or chat options"),
        };
        Ok(Source::text(tokens))
    }

    fn target(&self, text: &str) -> Result<Vec<u32>> {
        let tokenizer = self.needed_tokenizer()?.0;
        tokenizer.refuse_overlong("the target", text, self.shared.info.context)?;
        tokenizer.encode_target(text)
    }

    /// What every reply starts with: the model's first token or that of the language, and then the prefix.
    fn opening(&self, target: &TargetDefaults, options: &GenerateOptions) -> Result<Vec<u32>> {
        let first = match &options.target_language {
            Some(code) => {
                let tokenizer = self.needed_tokenizer()?.0;
                if tokenizer.names_target_in_source() { target.first_token } else { Some(tokenizer.language_id(code)?) }
            }
            None => target.first_token,
        };
        let prefix = match &options.target_prefix {
            Some(Prefix::Text(text)) => self.target(text)?,
            Some(Prefix::Tokens(tokens)) => tokens.clone(),
            _ => Vec::new(),
        };
        // Tokens from an earlier reply already start with it.
        Ok(first.filter(|first| prefix.first() != Some(first)).into_iter().chain(prefix).collect())
    }
}
