//! The three kinds of attention: over a paged cache, among packed sequences, and between strided views.

use std::ops::Range;

use hotshoe_tensor::{Result, ensure};

use crate::{StateId, ValueId, View};

/// Grouped-query attention over a paged KV cache.
///
/// Position `p` of token `t`'s sequence lives in page `page_table[page_starts[t] + p / PAGE_TOKENS]`. Token `t` sees
/// the positions up to `positions[t]`, which this call or an earlier one must have stored. The entries of pages that no
/// token sees are not read. A NaN in a key or a value spoils the whole head for each token that sees it, and no other.
#[derive(Clone, Copy, Debug)]
pub struct PagedAttention {
    /// `[T, heads * head_dim]`, where the heads are a multiple of the KV heads.
    pub query: ValueId,
    /// The keys and the values to store, each `[T, kv_heads * head_dim]`; unless an earlier op of the call has.
    pub entries: Option<[ValueId; 2]>,
    /// int32 `[T]`.
    pub positions: ValueId,
    /// int32 `[T]`.
    pub page_starts: ValueId,
    /// int32 `[pages]`, of the layer's pool.
    pub page_table: ValueId,
    /// The cache, which gives `kv_heads` and `head_dim`.
    pub state: StateId,
    /// Multiplies the scores before the softmax.
    pub scale: f32,
    /// How many of the latest positions a token sees, its own included; all of them if absent.
    pub window: Option<usize>,
    /// Turns each scaled score into `cap * tanh(score / cap)`.
    pub cap: Option<f32>,
    /// `[heads]`: for each head one more score, which takes its share of the softmax and has no value.
    pub sinks: Option<ValueId>,
    /// As in [`PackedAttention`].
    pub bias: Option<ValueId>,
}

/// Stores keys and values as [`PagedAttention`] does, for later calls to attend to.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are those of `PagedAttention`")]
pub struct Store {
    pub entries: [ValueId; 2],
    pub positions: ValueId,
    pub page_starts: ValueId,
    pub page_table: ValueId,
    pub state: StateId,
}

impl PagedAttention {
    /// What it does before it attends, if anything.
    pub fn store(&self) -> Option<Store> {
        let Self { positions, page_starts, page_table, state, .. } = *self;
        self.entries.map(|entries| Store { entries, positions, page_starts, page_table, state })
    }
}

/// Grouped-query attention with no cache, among whole sequences that lie end to end.
#[derive(Clone, Copy, Debug)]
pub struct PackedAttention {
    /// `[T, heads * head_dim]`, where the heads are a multiple of the KV heads.
    pub query: ValueId,
    /// The keys and the values, each `[S, kv_heads * head_dim]`. With a `reach` or a `bias`, `S` is `T`.
    pub entries: [ValueId; 2],
    /// int32 `[T, 2]`: where the keys of each token's sequence start and end.
    pub spans: ValueId,
    /// The width of a head.
    pub head_dim: usize,
    /// Multiplies the scores before the softmax.
    pub scale: f32,
    /// How many tokens before and after its own a token sees; all of its span if absent.
    pub reach: [Option<usize>; 2],
    /// `[heads, 2 * radius + 1]`, added to the scaled scores. A key that is `d` places after the query has column
    /// `radius + d`, or the nearest that exists.
    pub bias: Option<ValueId>,
}

impl PackedAttention {
    /// The keys that a token sees within its checked `span`. There is at least one.
    pub fn visible(&self, token: usize, span: [i32; 2]) -> Range<usize> {
        let ([start, end], [before, after]) =
            (span.map(|edge| edge as usize), self.reach.map(|r| r.unwrap_or(usize::MAX)));
        start.max(token.saturating_sub(before))..end.min(token.saturating_add(after).saturating_add(1))
    }

    /// Refuses a span that is empty or lies outside this many `keys`, or that lacks its own token where distances count.
    pub fn check_spans(&self, spans: &[[i32; 2]], keys: usize) -> Result<()> {
        let counts_distances = self.bias.is_some() || self.reach != [None; 2];
        for (token, &[start, end]) in spans.iter().enumerate() {
            let fits = 0 <= start && start < end && end as usize <= keys;
            ensure!(
                fits && (!counts_distances || (start as usize..end as usize).contains(&token)),
                InvalidArgument,
                "token {token} has the span {start}..{end}, which is not its sequence among {keys} tokens"
            );
        }
        Ok(())
    }
}

/// `softmax(query · keyᵀ * scale + mask) · value`, for each head.
#[derive(Clone, Debug)]
pub struct Attention {
    /// `[batch, heads, queries, dim]`.
    pub query: View,
    /// `[batch, kv_heads, keys, dim]`. Neighbouring heads share a KV head.
    pub key: View,
    /// `[batch, kv_heads, keys, value_dim]`.
    pub value: View,
    /// `[batch, heads, queries, keys]`.
    pub mask: Option<View>,
    /// Multiplies the scores before the mask is added.
    pub scale: f32,
    /// Whether weights that are NaN count as 0, as those of a query that sees no key would be.
    pub zero_nan: bool,
}

impl Attention {
    /// An element of the mask below this replaces its score. Added, it would swallow any finite score, but not a NaN.
    pub const HIDES: f32 = -1e30;
}
