//! From what a caller gives to the sequences that an encoder takes.

use hotshoe_engine::{Sequence, check_tokens, spread};
use hotshoe_tensor::{bail, ensure, error};
use hotshoe_text::Encoded;

use super::{EmbedOptions, Encoder, Passage};
use crate::Result;

/// Tokenizing this many takes far longer than starting a thread.
const PASSAGES_PER_THREAD: usize = 32;

impl Encoder {
    /// What goes before each text.
    pub(super) fn prompt<'a>(&'a self, options: &'a EmbedOptions) -> Result<&'a str> {
        let prompts = &self.shared.reader.sentences.prompts;
        match (&options.prompt, &options.prompt_name) {
            (Some(_), Some(_)) => bail!(InvalidArgument, "prompt and prompt_name are both given; give one"),
            (Some(prompt), None) => Ok(prompt),
            (None, Some(name)) => prompts.get(name).map(String::as_str).ok_or_else(|| {
                let names = Vec::from_iter(prompts.keys());
                error!(InvalidArgument, "prompt_name is {name:?}, but the model's prompts are {names:?}")
            }),
            (None, None) => Ok(self.first_prompt(&[])),
        }
    }

    /// The first of these that the model has, or else its default.
    pub(super) fn first_prompt(&self, names: &[&str]) -> &str {
        let sentences = &self.shared.reader.sentences;
        let mut names = names.iter().copied().chain(sentences.default_prompt.as_deref());
        names.find_map(|name| sentences.prompts.get(name)).map_or("", String::as_str)
    }

    /// [`sequences`](Self::sequences), whose rows are those that the model pools.
    pub(super) fn to_embed(
        &self,
        passages: (&str, impl Iterator<Item = Passage>),
        prompt: &str,
        truncate: bool,
    ) -> Result<Vec<Sequence>> {
        let mut sequences = self.sequences(passages, prompt, truncate)?;
        if self.shared.reader.sentences.skips_prompt && !prompt.is_empty() {
            let (alone, tokenizer) = (self.encode(Passage::Text(String::new()), prompt, None)?.ids, self.tokenizer()?);
            let skipped = alone.len() - usize::from(alone.last().is_some_and(|&last| tokenizer.is_special(last)));
            sequences.iter_mut().for_each(|sequence| sequence.rows.start = skipped.min(sequence.rows.end - 1));
        }
        Ok(sequences)
    }

    /// Encodes and checks the passages of the argument with this `name`. All rows are wanted.
    pub(super) fn sequences(
        &self,
        (name, passages): (&str, impl Iterator<Item = Passage>),
        prompt: &str,
        truncate: bool,
    ) -> Result<Vec<Sequence>> {
        self.shared.batcher.check_open()?;
        let sequence = |index, passage| {
            self.sequence(passage, prompt, truncate).map_err(|error| error.within(format_args!("{name}[{index}]")))
        };
        let passages = Vec::from_iter(passages);
        let threads = self.shared.info.threads.min(passages.len() / PASSAGES_PER_THREAD);
        spread::try_map(passages, threads, &*self.caller.interrupt, sequence)
    }

    fn sequence(&self, passage: Passage, prompt: &str, truncate: bool) -> Result<Sequence> {
        let (reader, context) = (&self.shared.reader, self.shared.info.context);
        let Encoded { ids, mut types, .. } = self.encode(passage, prompt, truncate.then_some(context))?;
        let count = ids.len();
        ensure!(
            count <= context,
            InvalidArgument,
            "it has {count} tokens, but the context holds {context}; shorten it, or set truncate to drop its end"
        );
        check_tokens("it", &ids, self.shared.info.vocabulary)?;
        // A tokenizer may mark the second of a pair for a model that has only one type.
        types.iter_mut().filter(|kind| **kind as usize >= reader.types).for_each(|kind| *kind = 0);
        let positions = reader.padding.map(|padding| {
            let mut last = padding;
            let position = |&id: &u32| {
                last += u32::from(id != padding);
                if id == padding { padding } else { last }
            };
            ids.iter().map(position).collect()
        });
        Ok(Sequence { tokens: ids, positions, types, rows: 0..count })
    }

    fn encode(&self, passage: Passage, prompt: &str, limit: Option<usize>) -> Result<Encoded> {
        let (first, second) = match passage {
            Passage::Text(text) => (text, None),
            Passage::Pair(first, second) => (first, Some(second)),
            Passage::Tokens(ids) => {
                let mut encoded = Encoded::default();
                encoded.ids = ids;
                encoded.ids.truncate(limit.unwrap_or(usize::MAX));
                return Ok(encoded);
            }
        };
        let cased = |text: String| if self.shared.reader.sentences.lowers_case { text.to_lowercase() } else { text };
        let tokenizer =
            self.tokenizer().map_err(|error| error.within("a passage that is not token ids needs a tokenizer"))?;
        let (first, second) = (cased(format!("{prompt}{first}")), second.map(cased));
        for text in [&first].into_iter().chain(&second).filter(|_| limit.is_none()) {
            tokenizer.0.refuse_overlong("it", text, self.shared.info.context)?;
        }
        tokenizer.0.encode_passage(&first, second.as_deref(), limit)
    }
}
