//! GPT-2: learnt positions, layer norms, and an MLP with no gate.

use hotshoe_graph::{Activation, Op, ValueId};
use hotshoe_tensor::Result;

use super::Defined;
use crate::{
    blocks::{Attention, FeedForward, Heads, LayerNorm, Level, Linear, Stack, WEIGHT, add, read_activation},
    config::Config,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12, "layer_norm_epsilon": 1e-5,
    "tie_word_embeddings": true
}"#;

const SIZES: [Name; 4] = [
    Name::new("n_layer", "block_count"),
    Name::new("n_positions", "context_length"),
    Name::new("n_embd", "embedding_length"),
    Name::new("layer_norm_epsilon", "attention.layer_norm_epsilon"),
];
const HEADS: Name = Name::new("n_head", "attention.head_count");

struct Gpt2 {
    stack: Stack,
    attention: Attention,
    /// Whether a layer's scores are divided by its number from 1, too.
    damps_by_depth: bool,
    up: Linear,
    activation: Activation,
}

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let gpt2 = Gpt2::read(&config.with_defaults(DEFAULTS)?)?;
    let body = gpt2.stack.open(root)?;
    let positions = body.scope.at(Name::new("wpe", "position_embd"));
    let table = positions.weight(WEIGHT, &[gpt2.stack.context, gpt2.stack.width])?;
    positions.expose(table, None);
    let x = add(root, body.embed()?, root.push(Op::Embedding { table, ids: root.tokens().positions })?)?;
    let x = body.run(x, |level, x| gpt2.block(level, x))?;
    body.finish(gpt2.norm(&body.scope.at(Name::new("ln_f", "output_norm")), x)?)
}

impl Gpt2 {
    fn read(config: &Config) -> Result<Self> {
        let mut stack = Stack::read_as(config, SIZES)?;
        (stack.levels, stack.vocabulary.embedding) = (Name::new("h", "blk"), Name::new("wte", "token_embd"));
        let hidden = config.size(Name::new("n_inner", "feed_forward_length"))?.unwrap_or(4 * stack.width);
        let up = Linear { is_transposed: true, ..Linear::new(stack.width, hidden, true) };

        let count = config.require(HEADS, Config::size)?;
        let heads = Heads { queries: count, kv: count, head_dim: stack.width / count };
        if !stack.width.is_multiple_of(count) || heads.head_dim > Heads::MAX_DIM {
            return Err(
                config.invalid(HEADS, format_args!("a number that divides the width {} into heads", stack.width))
            );
        }
        let mut attention = Attention::new(heads, stack.width);
        (attention.query, attention.output_bias) = (Linear { outputs: attention.query.outputs, ..up }, true);
        (attention.names.fused, attention.names.output) =
            (Name::new("c_attn", "attn_qkv"), Name::new("c_proj", "attn_output"));
        if config.boolean(Name::folder("scale_attn_weights"))? == Some(false) {
            attention.scale = 1.0;
        }
        let damps_by_depth = config.flag(Name::folder("scale_attn_by_inverse_layer_idx"))?;
        let activation = read_activation(config, Name::folder("activation_function"))?.unwrap_or(Activation::GeluTanh);
        Ok(Self { stack, attention, damps_by_depth, up, activation })
    }

    fn block(&self, level: &Level, x: ValueId) -> Result<ValueId> {
        let (scope, divisor) =
            (&level.scope.at(Name::folder("attn")), if self.damps_by_depth { level.number + 1 } else { 1 });
        // Older checkpoints store the causal mask.
        for mask in ["bias", "masked_bias"].map(Name::folder).into_iter().filter(|&mask| scope.has(mask)) {
            scope.take(mask)?;
        }
        let attention = Attention { scale: self.attention.scale / divisor as f64, ..self.attention.clone() };
        let x =
            attention.apply(level, scope, self.norm(&level.scope.at(Name::new("ln_1", "attn_norm")), x)?, Some(x))?;

        let (scope, input) =
            (level.scope.at(Name::folder("mlp")), self.norm(&level.scope.at(Name::new("ln_2", "ffn_norm")), x)?);
        let names = [Name::new("c_fc", "ffn_up"), Name::new("c_proj", "ffn_down")];
        FeedForward { up: self.up, activation: self.activation, names }.apply(&scope, input, Some(x))
    }

    fn norm(&self, scope: &Scope, input: ValueId) -> Result<ValueId> {
        LayerNorm::new(self.stack.width, self.stack.norm.epsilon).apply(scope, input)
    }
}
