//! Grouped-query attention over the paged KV cache.

use hotshoe_graph::{KvLayer, Op, PagedAttention, StepValues, ValueId};
use hotshoe_tensor::Result;

use super::Linear;
use crate::{config::Config, header::Header, name::Name, scope::Scope};

const HEADS: Name = Name::new("num_attention_heads", "attention.head_count");
const KV_HEADS: Name = Name::new("num_key_value_heads", "attention.head_count_kv");
const HEAD_DIM: Name = Name::new("head_dim", "attention.key_length");
const VALUE_HEAD_DIM: Name = Name::gguf("attention.value_length");

const MAX_HEADS: usize = 4096;
const MAX_HEAD_DIM: usize = 4096;

/// How the attention of a model is divided into heads.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// The model's width, which need not be `queries * head_dim`.
    width: usize,
    queries: usize,
    kv: usize,
    pub head_dim: usize,
}

impl Heads {
    pub fn read(config: &Config, width: usize) -> Result<Self> {
        let queries = config.require(HEADS, |config, name| config.integer(name, 1..=MAX_HEADS))?;
        let kv = config.nullable(KV_HEADS, Config::size)?.unwrap_or(queries);
        if !queries.is_multiple_of(kv) {
            return Err(config.invalid(KV_HEADS, format_args!("a divisor of the {queries} attention heads")));
        }
        let head_dim = config.integer(HEAD_DIM, 1..=MAX_HEAD_DIM)?.unwrap_or(width / queries);
        if !(1..=MAX_HEAD_DIM).contains(&head_dim) {
            let wanted = format_args!("a number that divides the width {width} into heads of 1 to {MAX_HEAD_DIM}");
            return Err(config.invalid(HEADS, wanted));
        }
        Ok(Self { width, queries, kv, head_dim })
    }

    pub fn write(self, header: &mut Header) {
        header.set_size(HEADS, self.queries);
        header.set_size(KV_HEADS, self.kv);
        header.set_size(HEAD_DIM, self.head_dim);
        header.set_size(VALUE_HEAD_DIM, self.head_dim);
    }

    /// The query, key and value of `input`, from one op.
    pub fn project(self, scope: &Scope, input: ValueId, bias: bool) -> Result<[ValueId; 3]> {
        let projection = |name, heads| {
            Linear { inputs: self.width, outputs: heads * self.head_dim, bias }.projection(&scope.at(name))
        };
        let projections = vec![
            projection(Name::new("q_proj", "attn_q"), self.queries)?,
            projection(Name::new("k_proj", "attn_k"), self.kv)?,
            projection(Name::new("v_proj", "attn_v"), self.kv)?,
        ];
        scope.push_many(Op::MatMul { input, projections, residual: None, activation: None })
    }

    /// Causal attention over a new layer of the KV cache.
    pub fn attend(self, scope: &Scope, [query, key, value]: [ValueId; 3], window: Option<usize>) -> Result<ValueId> {
        let StepValues { positions, page_starts, page_table, .. } = scope.step();
        let state = scope.kv_layer(KvLayer { kv_heads: self.kv, head_dim: self.head_dim });
        let scale = (self.head_dim as f64).powf(-0.5) as f32;
        let op = PagedAttention { query, key, value, positions, page_starts, page_table, state, scale, window };
        scope.push(Op::PagedAttention(op))
    }

    /// Projects the result of [`Heads::attend`] back to the model's width, and adds `residual`.
    pub fn output(self, scope: &Scope, attended: ValueId, bias: bool, residual: Option<ValueId>) -> Result<ValueId> {
        let output = Linear { inputs: self.queries * self.head_dim, outputs: self.width, bias };
        output.apply(&scope.at(Name::new("o_proj", "attn_output")), attended, residual)
    }
}
