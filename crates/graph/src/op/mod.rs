//! The closed set of operations.

mod attention;
mod experts;
mod functions;
mod inputs;
mod parts;
mod recurrent;

use std::ops::Range;

pub use attention::{Attention, PackedAttention, PagedAttention, Store};
pub use experts::{Experts, Gating, Route};
pub use functions::{Activation, Binary, Unary};
use hotshoe_tensor::DType;
pub use parts::{Conv, Epilogue, IntegerMatMul, LowRank, Projection, RopePairing, Sample, Update, Window};
pub use recurrent::{CausalConv, DeltaRule};

use crate::{ValueId, ValueType, View};

/// The positions that one page of a KV cache holds.
pub const PAGE_TOKENS: usize = 32;

/// One operation. Shapes below use `T` for the flat token axis that all sequences share.
///
/// Matrices of weights are `[outputs, inputs]`, as PyTorch stores them. The ops down to [`Op::DynamicQuantize`] are
/// coarse and work on float32. The general ones after them take booleans, integers, float32 and float64, or any dtype
/// if they only move elements. An index is int32 or int64, and counts from the end if it is negative.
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
        /// `[..., a multiple of n]`: a whole row, or each head on its own.
        input: ValueId,
        /// `[n]`.
        scale: ValueId,
        /// Added to the mean square.
        epsilon: f32,
    },
    /// Projects one input through several weights, with one result `[..., outputs]` for each.
    MatMul {
        /// `[..., inputs]`.
        input: ValueId,
        /// At least one.
        projections: Vec<Projection>,
        /// Added to the result of a sole projection.
        residual: Option<ValueId>,
        /// Applied last.
        activation: Option<Activation>,
    },
    /// `activation(gate(input)) * up(input)`: `[..., outputs]`.
    GatedMatMul {
        /// `[..., inputs]`.
        input: ValueId,
        /// The projection that passes through the activation.
        gate: Projection,
        /// The projection that is gated.
        up: Projection,
        /// The gate's non-linearity.
        activation: Activation,
    },
    /// `activation(gate) * up`, with the bits that [`Op::GatedMatMul`] would give.
    Gate {
        /// `[T, width]`.
        gate: ValueId,
        /// `[T, width]`.
        up: ValueId,
        /// The gate's non-linearity.
        activation: Activation,
    },
    /// Chooses each token's experts, and weighs them.
    Route(Route),
    /// A gated product of each token by each of its experts, side by side: `[T, top * outputs]`.
    RoutedGate {
        /// `[T, inputs]`.
        input: ValueId,
        /// Which experts each token has.
        experts: Experts,
        /// The projection that opens the gate.
        gate: Projection,
        /// The projection that is gated.
        up: Projection,
        /// How the two are joined.
        gating: Gating,
    },
    /// Projects each part of a token's row by its expert, and sums them by weight in that order: `[T, outputs]`.
    RoutedMatMul {
        /// `[T, top * inputs]`.
        input: ValueId,
        /// Which experts each token has.
        experts: Experts,
        /// Its bias is weighed too.
        projection: Projection,
        /// `[T, top]`.
        weights: ValueId,
        /// Added last.
        residual: Option<ValueId>,
    },
    /// Adds to each token's row the low-rank product that its slot selects: `[T, outputs]`.
    LowRank(LowRank),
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
        /// A switch for each token, int32 `[T]`, and the frequencies that it has instead where that is not 0.
        other: Option<[ValueId; 2]>,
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
    /// Only stores keys and values. It is the one op with no result.
    Store(Store),
    /// Attends within each sequence of the call: `[T, heads * head_dim]`.
    PackedAttention(PackedAttention),
    /// A short convolution along each sequence.
    CausalConv(CausalConv),
    /// Linear attention, whose memory of a sequence has a fixed size.
    DeltaRule(DeltaRule),
    /// Attends with no cache: `[batch, queries, heads, value_dim]`.
    Attention(Attention),
    /// Gives the last axis a mean of 0 and a variance of 1, then scales and shifts it.
    LayerNorm {
        /// `[..., n]`.
        input: ValueId,
        /// `[n]`.
        scale: ValueId,
        /// `[n]`.
        bias: Option<ValueId>,
        /// Added to the variance.
        epsilon: f32,
    },
    /// Along the last axis. A row that is all negative infinity gives NaN.
    Softmax {
        /// `[..., n]`.
        input: ValueId,
    },
    /// A convolution with channels last: `[batch, positions..., outputs]`.
    Conv(Conv),
    /// An exact product of 8-bit integers: `[..., outputs]`.
    IntegerMatMul(IntegerMatMul),
    /// Chooses a token from each row of logits: int32 `[rows]`.
    Sample(Sample),
    /// Rounds to uint8 over the range that holds zero and all elements. Gives the codes, their scale and their zero.
    DynamicQuantize {
        /// Of any shape.
        input: ValueId,
    },

    /// A function of each element.
    Unary {
        /// The function.
        function: Unary,
        /// Its argument.
        input: ValueId,
    },
    /// A function of each pair of elements. The operands have one dtype and one rank, and an axis of size 1 repeats.
    Binary {
        /// The function.
        function: Binary,
        /// Its first argument.
        left: ValueId,
        /// Its second argument.
        right: ValueId,
    },
    /// Chooses each element. The operands repeat as those of [`Op::Binary`] do.
    Select {
        /// Booleans.
        condition: ValueId,
        /// Taken where the condition holds.
        then: ValueId,
        /// Taken elsewhere.
        otherwise: ValueId,
    },
    /// Converts each element, as [`hotshoe_tensor::convert`] does.
    Cast {
        /// Of any dtype.
        input: ValueId,
        /// The result's.
        dtype: DType,
    },
    /// The same bytes as another type. It takes no memory and no time, unless it is a result of the graph.
    Reshape {
        /// Of any dtype.
        input: ValueId,
        /// Of as many bytes, and with elements of the same size.
        ty: ValueType,
    },
    /// Makes a view dense. Every transposition, slice, flip and repetition is one of these.
    Copy(View),
    /// Joins its inputs, which differ only along `axis`.
    Concat {
        /// At least one.
        inputs: Vec<ValueId>,
        /// Of fixed size in each.
        axis: usize,
    },
    /// NumPy's `input[:, ..., indices[0], indices[1], ...]`: the indexed axes give way to the shape of the indices.
    Gather {
        /// Of any dtype.
        input: ValueId,
        /// The first axis that is indexed.
        axis: usize,
        /// All of one shape, and one for each indexed axis.
        indices: Vec<ValueId>,
    },
    /// A copy of `input` with `input[indices[0], indices[1], ...] = updates`, done in order.
    Scatter {
        /// Of any dtype, unless elements are combined.
        input: ValueId,
        /// All of one shape, and one for each leading axis that is indexed.
        indices: Vec<ValueId>,
        /// The shape of the indices, then the axes of `input` that are left.
        updates: ValueId,
        /// Joins an element and its update. Without it the update replaces the element.
        combine: Option<Binary>,
    },
    /// Folds neighbouring axes, each of which is left with size 1.
    Reduce {
        /// One that [has an identity](Binary::is_fold), which is the fold of nothing.
        function: Binary,
        /// What is folded.
        input: ValueId,
        /// Along which axes.
        axes: Range<usize>,
    },
    /// Folds each prefix along one axis.
    Cumulative {
        /// As for [`Op::Reduce`].
        function: Binary,
        /// What is folded.
        input: ValueId,
        /// Along which axis.
        axis: usize,
    },
    /// Folds each place of a window that slides along one axis. Padding takes no part.
    Pool {
        /// As for [`Op::Reduce`].
        function: Binary,
        /// What is folded.
        input: ValueId,
        /// Along which axis.
        axis: usize,
        /// How the window slides.
        window: Window,
    },
    /// The int64 places of the best elements of the last axis, best first. NaN is the largest; ties keep their order.
    TopK {
        /// What is ranked.
        input: ValueId,
        /// How many places are given.
        count: usize,
        /// Whether the largest are the best, or the smallest.
        largest: bool,
    },
    /// Matrix products of computed values: `[..., m, n]`.
    BatchMatMul {
        /// `[..., m, k]`.
        left: View,
        /// `[..., k, n]`, with the same leading axes.
        right: View,
    },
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
            Op::Gate { .. } => "gate",
            Op::Route(_) => "route",
            Op::RoutedGate { .. } => "routed_gate",
            Op::RoutedMatMul { .. } => "routed_matmul",
            Op::CausalConv(_) => "causal_conv",
            Op::DeltaRule(_) => "delta_rule",
            Op::LowRank(_) => "low_rank",
            Op::RopeTable { .. } => "rope_table",
            Op::Rope { .. } => "rope",
            Op::PagedAttention(_) => "paged_attention",
            Op::Store(_) => "store",
            Op::PackedAttention(_) => "packed_attention",
            Op::Attention(_) => "attention",
            Op::LayerNorm { .. } => "layer_norm",
            Op::Softmax { .. } => "softmax",
            Op::Conv(_) => "conv",
            Op::IntegerMatMul(_) => "integer_matmul",
            Op::Sample(_) => "sample",
            Op::DynamicQuantize { .. } => "dynamic_quantize",
            Op::Unary { .. } => "unary",
            Op::Binary { .. } => "binary",
            Op::Select { .. } => "select",
            Op::Cast { .. } => "cast",
            Op::Reshape { .. } => "reshape",
            Op::Copy(_) => "copy",
            Op::Concat { .. } => "concat",
            Op::Gather { .. } => "gather",
            Op::Scatter { .. } => "scatter",
            Op::Reduce { .. } => "reduce",
            Op::Cumulative { .. } => "cumulative",
            Op::Pool { .. } => "pool",
            Op::TopK { .. } => "top_k",
            Op::BatchMatMul { .. } => "batch_matmul",
        }
    }
}
