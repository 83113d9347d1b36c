//! What an encoder-decoder writes about: a text, or a window of audio.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use hotshoe_graph::{PAGE_TOKENS, Packed};
use hotshoe_runtime::Control;
use hotshoe_tensor::{Result, Tensor, TensorView, bail, ensure, error};

use crate::{Adapter, Caller, Engine, Limits, check_tokens};

/// Marks the roots of the page tree that belong to a source. Those of adapters are small numbers.
const SOURCE_ROOT: u64 = 1 << 63;

/// The encoder stores it in KV pages once, and all sequences that have it attend to those.
pub struct Source {
    /// Equal texts have the same one.
    key: u64,
    /// What its pages are filed under, which fill whole ones: its tokens if it has any, and then zeros.
    pub(crate) marks: Vec<u32>,
    pub(crate) length: usize,
    pub(crate) features: Option<Vec<f32>>,
    /// What the encoder made of audio.
    pub(crate) states: OnceLock<Tensor>,
}

/// All that a sequence's keys and values depend on, beside its tokens.
#[derive(Clone, Default)]
pub struct Conditions {
    /// An encoder-decoder needs one, and no other model takes one.
    pub source: Option<Arc<Source>>,
    /// Changes the model's weights.
    pub adapter: Option<Arc<Adapter>>,
}

impl Source {
    /// Its pages stay for later requests with the same text.
    pub fn text(tokens: Vec<u32>) -> Arc<Self> {
        // Keyed at random, so that nobody can make two texts collide.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self::new(HASHER.hash_one(&tokens) | 2, tokens, None)
    }

    /// A spectrogram, `[frames, bands]`, of which the encoder makes this many `positions`. Its pages go with it.
    pub fn audio(features: Vec<f32>, positions: usize) -> Arc<Self> {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        Self::new(NEXT_KEY.fetch_add(4, Ordering::Relaxed), vec![0; positions], Some(features))
    }

    fn new(key: u64, mut marks: Vec<u32>, features: Option<Vec<f32>>) -> Arc<Self> {
        let length = marks.len();
        marks.resize(length.next_multiple_of(PAGE_TOKENS), 0);
        Arc::new(Self { key, marks, length, features, states: OnceLock::new() })
    }

    /// The roots of its own pages, and of those of the sequences that attend to it.
    pub(crate) fn roots(&self) -> [u64; 2] {
        [self.key | SOURCE_ROOT | 1, (self.key | SOURCE_ROOT) & !1]
    }

    /// Those of a text.
    pub fn tokens(&self) -> &[u32] {
        &self.marks[..self.length]
    }
}

impl Limits {
    /// Refuses a source that the model cannot read, and the lack of one that it needs.
    pub(crate) fn check_source(&self, source: Option<&Source>) -> Result<()> {
        let (limits, source) = match (self.source, source) {
            (None, None) => return Ok(()),
            (Some(limits), Some(source)) => (limits, source),
            _ => bail!(
                Unsupported,
                "an encoder-decoder writes only about a source, so it has no logits of its own and no sessions; use generate or score"
            ),
        };
        let (length, most) = (source.length, limits.context);
        let values = limits.spectrogram.map(|[frames, bands]| frames * bands);
        let is_its_kind = source.features.as_ref().map(Vec::len) == values && (values.is_none() || length == most);
        ensure!(is_its_kind, Internal, "the source is not of the model's kind");
        check_tokens("the prompt", source.tokens(), limits.vocabulary)?;
        ensure!(
            length <= most,
            InvalidArgument,
            "the prompt has {length} tokens, but the encoder's context holds {most}; shorten the prompt, or set \
             truncate to drop its end"
        );
        Ok(())
    }
}

impl Engine {
    /// How strongly each of `tokens` attends to each position of some audio, before the softmax, in each `[layer, head]`
    /// of `heads`: `[heads, tokens, positions]`. It runs on this thread.
    pub fn align(
        self: &Arc<Self>,
        source: &Arc<Source>,
        tokens: &[u32],
        heads: &[[usize; 2]],
        caller: &Caller,
    ) -> Result<Vec<f32>> {
        self.limits.check_length("the text", tokens.len())?;
        if source.states.get().is_none() {
            self.last_logits(source, tokens, caller)?;
        }
        let (Some((align, head_dim)), Some(states)) = (&self.runner.functions.align, source.states.get()) else {
            bail!(Unsupported, "only audio can be aligned")
        };
        let (mut packed, shape) = (Packed::default(), [tokens.len(), 2]);
        packed.push_sequence(tokens, None, &[], 0..0);
        let spans = [0, source.length as i32].repeat(tokens.len());
        let (given, control) = ([states.view()?, TensorView::new(&spans, &shape)?], &Control::new(&*caller.interrupt));
        let layers = packed.with_inputs(|inputs| self.runner.context.call(align, &[inputs, &given].concat(), control));
        let layers = layers.or_else(|error| self.check_open().and(Err(error)))?;

        let (mut scores, scale) =
            (Vec::with_capacity(heads.len() * tokens.len() * source.length), (*head_dim as f32).powf(-0.5));
        for &[layer, head] in heads {
            let both = layers.as_chunks().0.get(layer).filter(|[queries, _]| head < queries.shape()[1] / head_dim);
            let [queries, keys] =
                both.ok_or_else(|| error!(Malformed, "the model has no head {head} in layer {layer} to align by"))?;
            let (width, start) = (queries.shape()[1], head * head_dim);
            let (queries, keys) = (queries.view()?.as_slice::<f32>()?, keys.view()?.as_slice::<f32>()?);
            // By dimension, so that a row of scores is a sum of whole rows.
            let turned =
                Vec::from_iter((start..start + head_dim).flat_map(|dim| keys[dim..].iter().step_by(width).copied()));
            for query in queries.chunks(width) {
                let first = scores.len();
                scores.resize(first + source.length, 0.0);
                for (factor, keys) in query[start..].iter().zip(turned.chunks(source.length)) {
                    scores[first..].iter_mut().zip(keys).for_each(|(score, key)| *score += factor * scale * key);
                }
            }
        }
        Ok(scores)
    }
}
