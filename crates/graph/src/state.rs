//! What a graph keeps from call to call. The graph declares it, and the caller owns it.

use std::{collections::HashSet, ops::Range};

use hotshoe_tensor::{Result, ensure};

/// Names one layer of a graph's KV cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateId(pub(crate) usize);

impl StateId {
    /// The place in [`Graph::kv_layers`](crate::Graph::kv_layers).
    pub fn index(self) -> usize {
        self.0
    }
}

/// Names one of a graph's recurrent layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecurrentId(pub(crate) usize);

impl RecurrentId {
    /// The place in [`Graph::recurrent_layers`](crate::Graph::recurrent_layers).
    pub fn index(self) -> usize {
        self.0
    }
}

/// A set of KV pages with ids of its own. A page has room for each layer of its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// A sequence holds a page for each of its positions.
    Full,
    /// A sequence holds pages only for the positions that its next token sees.
    Window,
}

/// What one attention layer keeps for each position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvLayer {
    /// The number of key and value heads.
    pub kv_heads: usize,
    /// The width of a head.
    pub head_dim: usize,
    /// Whose pages hold it.
    pub pool: Pool,
}

/// What one recurrent layer keeps for a sequence, in float32. A *slot* has room for that of every such layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecurrentLayer {
    /// The latest inputs of a [`CausalConv`](crate::CausalConv).
    History {
        /// One fewer than its taps.
        rows: usize,
        /// The width of each.
        channels: usize,
    },
    /// A matrix `[key_dim, value_dim]` for each head of a [`DeltaRule`](crate::DeltaRule).
    #[allow(missing_docs, reason = "the variant's doc names them")]
    Matrices { heads: usize, key_dim: usize, value_dim: usize },
}

impl RecurrentLayer {
    /// How many floats that is.
    pub fn floats(self) -> usize {
        match self {
            Self::History { rows, channels } => rows.saturating_mul(channels),
            Self::Matrices { heads, key_dim, value_dim } => heads.saturating_mul(key_dim).saturating_mul(value_dim),
        }
    }
}

/// How many ids of each kind a state has. Each takes memory only once it is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    /// Of [`Pool::Full`].
    pub pages: usize,
    /// Of [`Pool::Window`].
    pub window_pages: usize,
    /// Of recurrent state.
    pub slots: usize,
}

impl Capacity {
    /// The pages of one pool.
    pub fn of(self, pool: Pool) -> usize {
        if pool == Pool::Full { self.pages } else { self.window_pages }
    }
}

/// Neighbouring tokens that carry one recurrent state along.
///
/// A recurrent op reads these from its `states`, int32 `[T, 2]`, which has a source and a target for each token. The
/// source is the slot that holds the state before the token, or [`CARRIED`](Self::CARRIED) or [`FRESH`](Self::FRESH).
/// The target is the slot that gets the state after it, or [`UNSAVED`](Self::UNSAVED). No target is a source or comes
/// twice, so a call that fails has spoilt no state, and a caller can keep that of any position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateRun {
    /// Its place on the token axis.
    pub tokens: Range<usize>,
    /// The slot that it starts from, unless it starts from zeros.
    pub source: Option<usize>,
}

impl StateRun {
    /// As a source: the state after the token before.
    pub const CARRIED: i32 = -1;
    /// As a source: zeros.
    pub const FRESH: i32 = -2;
    /// As a target: none.
    pub const UNSAVED: i32 = -1;

    /// The runs of `states`, which are checked against this many `slots`.
    pub fn all(states: &[[i32; 2]], slots: usize) -> Result<Vec<Self>> {
        let (mut runs, mut targets) = (Vec::<Self>::new(), HashSet::new());
        for (token, &[source, target]) in states.iter().enumerate() {
            let is_slot = |id: i32| (id as usize) < slots;
            let has_source = is_slot(source) || source == Self::FRESH || source == Self::CARRIED && token > 0;
            let has_target = target == Self::UNSAVED || is_slot(target) && targets.insert(target as usize);
            ensure!(
                has_source && has_target,
                InvalidArgument,
                "`states` has [{source}, {target}] for token {token}, but slots must be below {slots}, the first \
                 token needs a source, and no target may come twice"
            );
            match runs.last_mut().filter(|_| source == Self::CARRIED) {
                Some(run) => run.tokens.end += 1,
                None => runs.push(Self { tokens: token..token + 1, source: usize::try_from(source).ok() }),
            }
        }
        let reused = runs.iter().filter_map(|run| run.source).find(|source| targets.contains(source));
        ensure!(reused.is_none(), InvalidArgument, "`states` has slot {} as source and target", reused.unwrap_or(0));
        Ok(runs)
    }
}
