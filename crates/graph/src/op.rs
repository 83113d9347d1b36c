//! The closed set of operations.

use crate::{StateId, ValueId};

/// The positions that one page of a KV cache holds.
pub const PAGE_TOKENS: usize = 32;

/// One operation. Shapes below use `T` for the flat token axis that all sequences share.
///
/// Matrices of weights are `[outputs, inputs]`, as PyTorch stores them.
#[derive(Clone, Debug)]
pub enum Op {
    /// Looks up rows of a weight: `[T, width]`.
    Embedding {
        /// A weight, `[vocabulary, width]`.
        table: ValueId,
        /// int32 `[T]`.
        ids: ValueId,
    },
    /// Picks rows of a computed matrix: `[picked, width]`.
    GatherRows {
        /// `[T, width]`.
        input: ValueId,
        /// int32 `[picked]`.
        rows: ValueId,
    },
    /// Divides each run of `n` values by its root mean square and multiplies it by `scale`.
    RmsNorm {
        /// `[T, a multiple of n]`: a whole row, or each head on its own.
        input: ValueId,
        /// A weight, `[n]`.
        scale: ValueId,
        /// Added to the mean square.
        epsilon: f32,
    },
    /// Projects one input through several weights, with one result `[T, outputs]` for each.
    MatMul {
        /// `[T, inputs]`.
        input: ValueId,
        /// At least one.
        projections: Vec<Projection>,
        /// Added to the result of a sole projection.
        residual: Option<ValueId>,
    },
    /// `activation(gate(input)) * up(input)`: `[T, outputs]`.
    GatedMatMul {
        /// `[T, inputs]`.
        input: ValueId,
        /// The projection that passes through the activation.
        gate: Projection,
        /// The projection that is gated.
        up: Projection,
        /// The gate's non-linearity.
        activation: Activation,
    },
    /// The rotations of each position: `[T, 2 * pairs]`, all cosines and then all sines, times `amplitude`.
    ///
    /// The angle is the float32 product of position and frequency, as in `transformers`.
    RopeTable {
        /// int32 `[T]`.
        positions: ValueId,
        /// A weight or constant, `[pairs]`, in radians per position.
        frequencies: ValueId,
        /// 1 unless the rope scaling says otherwise.
        amplitude: f32,
    },
    /// Rotates the first `2 * pairs` values of every head and keeps the rest.
    Rope {
        /// `[T, heads * head_dim]`.
        input: ValueId,
        /// The result of [`Op::RopeTable`].
        table: ValueId,
        /// The width of a head.
        head_dim: usize,
        /// Which two values rotate together.
        pairing: RopePairing,
    },
    /// Stores the new keys and values, then attends causally: `[T, heads * head_dim]`.
    PagedAttention(PagedAttention),
}

/// `input · weightᵀ + bias`.
#[derive(Clone, Copy, Debug)]
pub struct Projection {
    /// A weight, `[outputs, inputs]`.
    pub weight: ValueId,
    /// A weight, `[outputs]`.
    pub bias: Option<ValueId>,
}

/// A non-linearity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x * sigmoid(x)`.
    Silu,
    /// GELU in its tanh form.
    GeluTanh,
}

/// Which two values of a head form rotated pair `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopePairing {
    /// `i` and `i + pairs`, as in Hugging Face checkpoints.
    Halves,
    /// `2i` and `2i + 1`, as in Llama GGUF files.
    Adjacent,
}

/// Grouped-query attention over a paged KV cache.
///
/// Position `p` of token `t`'s sequence lives in page `page_table[page_starts[t] + p / PAGE_TOKENS]`. Token `t` sees
/// the positions up to `positions[t]`, which this call or an earlier one must have stored.
#[derive(Clone, Copy, Debug)]
pub struct PagedAttention {
    /// `[T, heads * head_dim]`, where the heads are a multiple of the KV heads.
    pub query: ValueId,
    /// `[T, kv_heads * head_dim]`.
    pub key: ValueId,
    /// `[T, kv_heads * head_dim]`.
    pub value: ValueId,
    /// int32 `[T]`.
    pub positions: ValueId,
    /// int32 `[T]`.
    pub page_starts: ValueId,
    /// int32 `[pages]`.
    pub page_table: ValueId,
    /// The cache, which gives `kv_heads` and `head_dim`.
    pub state: StateId,
    /// Multiplies the scores before the softmax.
    pub scale: f32,
    /// How many of the latest positions a token sees, its own included; all of them if absent.
    pub window: Option<usize>,
}

impl Op {
    /// The name used in printed graphs and errors.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Embedding { .. } => "embedding",
            Op::GatherRows { .. } => "gather_rows",
            Op::RmsNorm { .. } => "rms_norm",
            Op::MatMul { .. } => "matmul",
            Op::GatedMatMul { .. } => "gated_matmul",
            Op::RopeTable { .. } => "rope_table",
            Op::Rope { .. } => "rope",
            Op::PagedAttention(_) => "paged_attention",
        }
    }

    /// Every value that the op reads.
    pub fn inputs(&self) -> Vec<ValueId> {
        let weights = |projection: &Projection| [projection.weight].into_iter().chain(projection.bias);
        match self {
            Op::Embedding { table, ids } => vec![*table, *ids],
            Op::GatherRows { input, rows } => vec![*input, *rows],
            Op::RmsNorm { input, scale, .. } => vec![*input, *scale],
            Op::MatMul { input, projections, residual } => {
                [*input].into_iter().chain(projections.iter().flat_map(weights)).chain(*residual).collect()
            }
            Op::GatedMatMul { input, gate, up, .. } => {
                [*input].into_iter().chain(weights(gate)).chain(weights(up)).collect()
            }
            Op::RopeTable { positions, frequencies, .. } => vec![*positions, *frequencies],
            Op::Rope { input, table, .. } => vec![*input, *table],
            Op::PagedAttention(op) => vec![op.query, op.key, op.value, op.positions, op.page_starts, op.page_table],
        }
    }
}
