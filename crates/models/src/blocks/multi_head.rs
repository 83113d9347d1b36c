//! The attention of encoders and encoder-decoders, in which every head has keys and values of its own.

use hotshoe_graph::{KvLayer, Op, PackedAttention, PackedValues, PagedAttention, Pool, StateId, StepValues, ValueId};
use hotshoe_tensor::Result;

use super::{Heads, Linear, Matrix, attention::MAX_HEADS, project};
use crate::{config::Config, draft::Arguments, name::Name, scope::Scope};

/// One attention layer.
#[derive(Clone, Copy, Debug)]
pub struct MultiHead {
    pub heads: usize,
    pub head_dim: usize,
    /// From the model's width to that of all heads. Keys and values are like it, and the output leads back.
    pub query: Linear,
    pub has_key_bias: bool,
    /// Multiplies the scores.
    pub scale: f32,
    /// Of the query, key, value and output projections.
    pub names: [&'static str; 4],
}

/// Which tokens of its sequence a token sees, and what their distance adds to their scores.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sight {
    /// As in [`PackedAttention`]. A step is always [causal](Self::CAUSAL).
    pub reach: [Option<usize>; 2],
    pub bias: Option<ValueId>,
}

impl Sight {
    pub const CAUSAL: Self = Self { reach: [None, Some(0)], bias: None };
}

impl MultiHead {
    /// With biases, and with as many heads as the key `heads` says, which share the `width`.
    pub fn read(config: &Config, heads: Name, width: usize, names: [&'static str; 4]) -> Result<Self> {
        let count = config.require(heads, |config, name| config.integer(name, 1..=MAX_HEADS))?;
        if !width.is_multiple_of(count) || width / count > Heads::MAX_DIM {
            return Err(config.invalid(heads, format_args!("a number that divides the width {width} into heads")));
        }
        let (head_dim, query) = (width / count, Linear::new(width, width, true));
        Ok(Self {
            heads: count,
            head_dim,
            query,
            has_key_bias: true,
            scale: (head_dim as f64).powf(-0.5) as f32,
            names,
        })
    }

    /// Self-attention, plus `residual`. In a step it also gives the new layer of the cache.
    pub fn apply(
        &self,
        scope: &Scope,
        input: ValueId,
        sight: Sight,
        residual: ValueId,
    ) -> Result<(ValueId, Option<StateId>)> {
        let [query, key, value] =
            project(scope, input, [self.open(scope, 0)?, self.open(scope, 1)?, self.open(scope, 2)?])?;
        let (attended, state) = match scope.arguments() {
            Arguments::Packed(PackedValues { spans, .. }) => {
                (self.packed(scope, query, ([key, value], spans), sight)?, None)
            }
            Arguments::Step(step) => {
                let state = self.kv_layer(scope);
                let op =
                    PagedAttention { entries: Some([key, value]), bias: sight.bias, ..self.paged(query, step, state) };
                (scope.push(Op::PagedAttention(op))?, Some(state))
            }
        };
        Ok((self.output(scope, attended, residual)?, state))
    }

    /// The projection of the queries, the keys or the values, as `side` is 0, 1 or 2.
    pub fn open<'a>(&self, scope: &Scope<'a>, side: usize) -> Result<Matrix<'a>> {
        let bias = self.query.bias && (side != 1 || self.has_key_bias);
        Linear { bias, ..self.query }.open(&scope.at(Name::folder(self.names[side])))
    }

    /// Attends to `entries`, each query within its span.
    pub fn packed(
        &self,
        scope: &Scope,
        query: ValueId,
        (entries, spans): ([ValueId; 2], ValueId),
        sight: Sight,
    ) -> Result<ValueId> {
        let (Self { head_dim, scale, .. }, Sight { reach, bias }) = (*self, sight);
        scope.push(Op::PackedAttention(PackedAttention { query, entries, spans, head_dim, scale, reach, bias }))
    }

    /// Attends to what `state` holds up to the positions of `step`, and stores nothing.
    pub fn paged(&self, query: ValueId, step: StepValues, state: StateId) -> PagedAttention {
        let (StepValues { positions, page_starts, page_table, .. }, scale) = (step, self.scale);
        let (entries, window, cap, sinks, bias) = Default::default();
        PagedAttention { query, entries, positions, page_starts, page_table, state, scale, window, cap, sinks, bias }
    }

    pub fn kv_layer(&self, scope: &Scope) -> StateId {
        scope.kv_layer(KvLayer { kv_heads: self.heads, head_dim: self.head_dim, pool: Pool::Full })
    }

    /// Projects what was attended back to the model's width, and adds `residual`.
    pub fn output(&self, scope: &Scope, attended: ValueId, residual: ValueId) -> Result<ValueId> {
        self.query.reversed().apply(&scope.at(Name::folder(self.names[3])), attended, Some(residual))
    }
}
