//! The causal, grouped-query attention of a decoder.

use hotshoe_graph::{
    Extra, KvLayer, Op, PackedAttention, PackedValues, PagedAttention, Pool, StateId, StepValues, ValueId,
};
use hotshoe_tensor::{Result, bail};

use super::{Level, Linear, Matrix, Norm, Rope, RopeStyle, Stack, project};
use crate::{
    config::Config,
    draft::Arguments,
    header::Header,
    name::{Format, Name},
    scope::Scope,
};

const HEADS: Name = Name::new("num_attention_heads", "attention.head_count");
const HEAD_DIM: Name = Name::new("head_dim", "attention.key_length");
const VALUE_HEAD_DIM: Name = Name::gguf("attention.value_length");
const PROJECTIONS: [Name; 3] =
    [Name::new("q_proj", "attn_q"), Name::new("k_proj", "attn_k"), Name::new("v_proj", "attn_v")];

pub(super) const MAX_HEADS: usize = 4096;

/// How the attention of a model is divided into heads.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub queries: usize,
    pub kv: usize,
    pub head_dim: usize,
}

/// One attention layer. [`Attention::read`] fills in the sizes and leaves the switches off.
#[derive(Clone, Debug)]
pub struct Attention {
    pub heads: Heads,
    /// From the model's width to that of all query heads, which need not be the same. Keys and values are like it.
    pub query: Linear,
    pub output_bias: bool,
    /// Normalizes each head of the queries and keys before it is rotated.
    pub qk_norm: Option<Norm>,
    pub rope: Option<Rope>,
    pub window: Option<usize>,
    /// Multiplies the scores.
    pub scale: f64,
    /// Then bounds them softly.
    pub cap: Option<f64>,
    /// Whether each head has a learnt score that goes to no position.
    pub has_sinks: bool,
    pub names: AttentionNames,
}

/// The names that differ between families.
#[derive(Clone, Copy, Debug)]
pub struct AttentionNames {
    pub qk_norms: [Name; 2],
    /// That of one matrix for the queries, keys and values. Only GGUF has it, unless `transformers` does too.
    pub fused: Name,
    pub output: Name,
}

/// The keys and values that a layer attends to.
#[derive(Clone, Copy)]
pub enum Entries {
    /// Its own, which it stores in a new layer of the cache.
    Own([ValueId; 2]),
    /// Those of an earlier layer.
    Stored(StateId),
}

impl Heads {
    pub const MAX_DIM: usize = 4096;
    pub const KV: Name = Name::new("num_key_value_heads", "attention.head_count_kv");

    pub fn read(config: &Config, width: usize) -> Result<Self> {
        let queries = config.require(HEADS, |config, name| config.integer(name, 1..=MAX_HEADS))?;
        let kv = config.nullable(Self::KV, Config::size)?.unwrap_or(queries);
        if !queries.is_multiple_of(kv) {
            return Err(config.invalid(Self::KV, format_args!("a divisor of the {queries} attention heads")));
        }
        let head_dim = config.integer(HEAD_DIM, 1..=Self::MAX_DIM)?.unwrap_or(width / queries);
        if !(1..=Self::MAX_DIM).contains(&head_dim) {
            let wanted = format_args!("a number that divides the width {width} into heads of 1 to {}", Self::MAX_DIM);
            return Err(config.invalid(HEADS, wanted));
        }
        Ok(Self { queries, kv, head_dim })
    }

    pub fn write(self, header: &mut Header) {
        header.set_size(HEADS, self.queries);
        header.set_size(Self::KV, self.kv);
        header.set_size(HEAD_DIM, self.head_dim);
        header.set_size(VALUE_HEAD_DIM, self.head_dim);
    }
}

impl Attention {
    pub fn read(config: &Config, stack: &Stack, window: Option<usize>, style: RopeStyle) -> Result<Self> {
        let heads = Heads::read(config, stack.width)?;
        let rope = Rope::read(config, heads.head_dim, stack.context, window.is_some(), style)?;
        Ok(Self { rope: Some(rope), window, ..Self::new(heads, stack.width) })
    }

    /// With no rope and no window.
    pub fn new(heads: Heads, width: usize) -> Self {
        let names = AttentionNames {
            qk_norms: [Name::new("q_norm", "attn_q_norm"), Name::new("k_norm", "attn_k_norm")],
            fused: Name::gguf("attn_qkv"),
            output: Name::new("o_proj", "attn_output"),
        };
        let (query, scale) =
            (Linear::new(width, heads.queries * heads.head_dim, false), (heads.head_dim as f64).powf(-0.5));
        Self {
            heads,
            query,
            output_bias: false,
            qk_norm: None,
            rope: None,
            window: None,
            scale,
            cap: None,
            has_sinks: false,
            names,
        }
    }

    /// The whole layer, plus `residual`. In the last level it gives only the rows whose logits are wanted.
    pub fn apply(&self, level: &Level, scope: &Scope, input: ValueId, residual: Option<ValueId>) -> Result<ValueId> {
        let [query, key, value] = project(scope, input, self.open(scope, self.query.outputs)?)?;
        let (query, key) = (self.place(level, scope, query, 0)?, self.place(level, scope, key, 1)?);
        let (attended, _) = self.attend(level, scope, query, Entries::Own([key, value]))?;
        self.output(scope, level.keep(attended)?, residual.map(|residual| level.keep(residual)).transpose()?)
    }

    /// The projections of the queries, which have these many `rows`, of the keys and of the values.
    pub fn open<'a>(&self, scope: &Scope<'a>, rows: usize) -> Result<[Matrix<'a>; 3]> {
        let (kv_rows, fused) = (self.heads.kv * self.heads.head_dim, scope.at(self.names.fused));
        if !self.names.fused.is_spelled(scope.format()) || !fused.is_present() {
            return Ok([
                self.open_one(scope, 0, rows)?,
                self.open_one(scope, 1, kv_rows)?,
                self.open_one(scope, 2, kv_rows)?,
            ]);
        }
        let parts =
            Linear { outputs: rows + 2 * kv_rows, ..self.query }.open(&fused)?.split([rows, kv_rows, kv_rows])?;
        if self.names.fused.is_spelled(Format::Folder) {
            return Ok(parts);
        }
        Ok(std::array::from_fn(|side| parts[side].clone().known_as(scope.at(PROJECTIONS[side]))))
    }

    /// The projection of the queries, the keys or the values, as `side` is 0, 1 or 2.
    pub fn open_one<'a>(&self, scope: &Scope<'a>, side: usize, outputs: usize) -> Result<Matrix<'a>> {
        Linear { outputs, ..self.query }.open(&scope.at(PROJECTIONS[side]))
    }

    /// Normalizes and rotates the queries or the keys, as `side` is 0 or 1.
    pub fn place(&self, level: &Level, scope: &Scope, mut input: ValueId, side: usize) -> Result<ValueId> {
        if let Some(norm) = self.qk_norm {
            input = norm.of_width(self.heads.head_dim).apply(&scope.at(self.names.qk_norms[side]), input)?;
        }
        self.rope.as_ref().map_or(Ok(input), |rope| level.rotate(rope, input))
    }

    /// Attends causally. Gives the result, and the entries for a later layer that shares them.
    pub fn attend(&self, level: &Level, scope: &Scope, query: ValueId, entries: Entries) -> Result<(ValueId, Entries)> {
        let (Heads { queries, kv, head_dim }, window, scale) = (self.heads, self.window, self.scale as f32);
        let StepValues { positions, page_starts, page_table, .. } = match (scope.arguments(), entries) {
            (Arguments::Step(step), _) => step,
            (Arguments::Packed(PackedValues { spans, .. }), Entries::Own(both))
                if self.cap.is_none() && !self.has_sinks =>
            {
                let reach = [window.map(|window| window - 1), Some(0)];
                let op = PackedAttention { query, entries: both, spans, head_dim, scale, reach, bias: None };
                return Ok((scope.push(Op::PackedAttention(op))?, entries));
            }
            _ => bail!(Unsupported, "a model with attention sinks or capped scores is no Encoder"),
        };
        let context = self.rope.as_ref().map_or(level.context(), |rope| rope.context(level.context()));
        let (pool, page_table) = match window.is_some_and(|window| window < context) {
            true => (Pool::Window, scope.extra(Extra::WindowTable)?),
            false => (Pool::Full, page_table),
        };
        let (entries, state) = match entries {
            Entries::Own(both) => (Some(both), scope.kv_layer(KvLayer { kv_heads: kv, head_dim, pool })),
            Entries::Stored(state) => (None, state),
        };
        let sinks =
            self.has_sinks.then(|| scope.weight(Name::new("sinks", "attn_sinks.weight"), &[queries])).transpose()?;
        let (cap, bias) = (self.cap.map(|cap| cap as f32), None);
        let op = PagedAttention {
            query,
            entries,
            positions,
            page_starts,
            page_table,
            state,
            scale,
            window,
            cap,
            sinks,
            bias,
        };
        Ok((scope.push(Op::PagedAttention(op))?, Entries::Stored(state)))
    }

    /// Projects what was attended back to the model's width, and adds `residual`.
    pub fn output(&self, scope: &Scope, attended: ValueId, residual: Option<ValueId>) -> Result<ValueId> {
        Linear { bias: self.output_bias, ..self.query.reversed() }.apply(
            &scope.at(self.names.output),
            attended,
            residual,
        )
    }
}
