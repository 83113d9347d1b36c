//! Gemma 4: Gemma 3 with wider heads in its full layers, late layers that read the keys and values of earlier ones,
//! an embedding for each layer, and perhaps experts beside the MLP.

use std::f64::consts::FRAC_1_SQRT_2;

use hotshoe_graph::{Gating, Op, ValueId};
use hotshoe_tensor::Result;

use super::{
    Defined,
    gemma::{self, AFTER_ATTENTION, AFTER_MLP, BEFORE_ATTENTION, BEFORE_MLP, Gemma},
};
use crate::{
    blocks::{
        Attention, Body, Entries, Heads, Level, Linear, Mixture, Mlp, Rope, Sliding, WEIGHT, add, multiply, project,
        scaled,
    },
    config::Config,
    name::{Format, Name},
    recipe::Rows,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 262144, "num_hidden_layers": 30, "max_position_embeddings": 131072, "sliding_window": 512,
    "global_head_dim": 512, "hidden_size_per_layer_input": 256,
    "rope_parameters": {
        "sliding_attention": {"rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}
    }
}"#;

const BORROWING_LAYERS: Name = Name::new("num_kv_shared_layers", "attention.shared_kv_layers");
const OWN_WIDTH: Name = Name::new("hidden_size_per_layer_input", "embedding_length_per_layer_input");

struct Gemma4 {
    gemma: Gemma,
    layers: Vec<Layer>,
    /// The width of each layer's own embedding, if there is one.
    own_width: Option<usize>,
    mixture: Option<Mixture>,
}

struct Layer {
    attention: Attention,
    /// Whether it reads the keys and values of the last layer of its kind that has any.
    borrows: bool,
    /// Whether its values come from the projection of its keys.
    has_joint_values: bool,
    mlp: Mlp,
}

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let model = Gemma4::read(&config.with_defaults(DEFAULTS)?.with_defaults(gemma::DEFAULTS)?, root)?;
    // For full and for sliding layers.
    let mut stored = [None; 2];
    model.gemma.model(root, |body, embedded| {
        body.run(embedded, |level, x| {
            let x = model.attend(level, x, &mut stored)?;
            let x = model.feed(level, x)?;
            let x =
                model.own_width.map_or(Ok(x), |width| model.add_own_embedding((body, level), width, [embedded, x]))?;
            let factor = level.scope.stored_as(Name::new("layer_scalar", "layer_output_scale.weight"), &[1])?;
            multiply(root, x, root.declare(factor.reshaped(&[1, 1]))?)
        })
    })
}

impl Gemma4 {
    fn read(config: &Config, root: &Scope) -> Result<Self> {
        let (gemma, mut layers) = (Gemma::read(config)?, Vec::new());
        let (stack, flag) = (gemma.stack, |key| config.flag(Name::folder(key)));
        let first_borrowing = stack.depth - config.integer(BORROWING_LAYERS, 0..=stack.depth - 1)?.unwrap_or(0);
        let mut windows = Sliding::Period(6).windows(config, stack.depth)?;
        windows[stack.depth - 1] = None;
        for (number, &window) in windows.iter().enumerate() {
            let (config, borrows) = (&config.for_layer(number), number >= first_borrowing);
            if !windows[..first_borrowing].contains(&window) {
                return Err(config.invalid(BORROWING_LAYERS, "few enough to leave a layer of each type before them"));
            }
            let has_joint_values = match root.format() {
                Format::Folder => window.is_none() && flag("attention_k_eq_v")?,
                Format::Gguf => ["attn_v", "attn_qkv"]
                    .iter()
                    .all(|name| !root.at(stack.levels).nth(number).has(&*format!("{name}.weight"))),
            };
            let heads = read_heads(config, stack.width, window.is_some(), has_joint_values)?;
            let rope = Some(Rope::read(config, heads.head_dim, stack.context, window.is_some(), gemma::ROPE)?);
            let mut attention =
                Attention { rope, window, scale: 1.0, qk_norm: Some(stack.norm), ..Attention::new(heads, stack.width) };
            (attention.query.bias, attention.output_bias) = (flag("attention_bias")?, flag("attention_bias")?);
            let mut mlp = gemma.mlp(config)?;
            mlp.up.outputs *= if borrows && flag("use_double_wide_mlp")? { 2 } else { 1 };
            layers.push(Layer { attention, borrows, has_joint_values, mlp });
        }

        let is_sparse =
            flag("enable_moe_block")? || config.integer(Name::gguf("expert_count"), 0..=usize::MAX)? > Some(0);
        let mut mixture = is_sparse.then(|| Mixture::read(config, &stack, Mixture::WIDTH)).transpose()?;
        if let Some(mixture) = &mut mixture {
            (mixture.gating, mixture.router) =
                (Gating::Plain(gemma.activation), Name::new("router.proj", "ffn_gate_inp"));
        }
        let own_width = config.nullable(OWN_WIDTH, |config, name| config.integer(name, 0..=Heads::MAX_DIM))?;
        Ok(Self { gemma, layers, own_width: own_width.filter(|&width| width > 0), mixture })
    }

    fn attend(&self, level: &Level, x: ValueId, stored: &mut [Option<Entries>; 2]) -> Result<ValueId> {
        let Layer { attention, borrows, has_joint_values, .. } = &self.layers[level.number];
        let (scope, normed) = (&level.scope.at(Name::folder("self_attn")), level.norm(BEFORE_ATTENTION, x)?);
        let (Heads { kv, head_dim, .. }, rows) = (attention.heads, attention.query.outputs);
        let stored = &mut stored[usize::from(attention.window.is_some())];
        let (query, entries) = if let Some(entries) = stored.filter(|_| *borrows) {
            // Checkpoints may have these all the same.
            let idle = [("k_proj", "attn_k"), ("v_proj", "attn_v"), ("k_norm", "attn_k_norm")];
            idle.into_iter().for_each(|(folder, gguf)| scope.at(Name::new(folder, gguf)).ignore());
            (project(scope, normed, [attention.open_one(scope, 0, rows)?])?[0], entries)
        } else {
            let [query, key, value] = if *has_joint_values {
                let both = [attention.open_one(scope, 0, rows)?, attention.open_one(scope, 1, kv * head_dim)?];
                project(scope, normed, both).map(|[query, key]| [query, key, key])?
            } else {
                project(scope, normed, attention.open(scope, rows)?)?
            };
            let value = self.gemma.stack.norm.with(scope, value, scope.constant(vec![1.0; head_dim])?)?;
            (query, Entries::Own([attention.place(level, scope, key, 1)?, value]))
        };
        let (attended, entries) = attention.attend(level, scope, attention.place(level, scope, query, 0)?, entries)?;
        *stored = Some(entries);
        let attended = attention.output(scope, level.keep(attended)?, None)?;
        add(scope, level.keep(x)?, level.norm(AFTER_ATTENTION, attended)?)
    }

    fn feed(&self, level: &Level, x: ValueId) -> Result<ValueId> {
        let (scope, stack) = (&level.scope, self.gemma.stack);
        let mut fed =
            self.layers[level.number].mlp.apply(&scope.at(Name::folder("mlp")), level.norm(BEFORE_MLP, x)?, None)?;
        if let Some(mixture) = self.mixture {
            let (factors, shrink) = (
                scope.stored_as(Name::new("router.scale", "ffn_gate_inp.scale"), &[stack.width])?,
                (stack.width as f32).sqrt(),
            );
            let factors = scope.declare(factors.mapped("/ sqrt(width)", move |factor| factor / shrink))?;
            let scales = scope.weight(Name::new("router.per_expert_scale", "ffn_down_exps.scale"), &[mixture.count])?;
            let routes = mixture.route(scope, stack.norm.with(scope, x, factors)?, Some(scales))?;
            let mixed = mixture.mix(
                scope,
                level.norm(Name::new("pre_feedforward_layernorm_2", "pre_ffw_norm_2"), x)?,
                routes,
                None,
            )?;
            let dense = level.norm(Name::new("post_feedforward_layernorm_1", "post_ffw_norm_1"), fed)?;
            fed = add(scope, dense, level.norm(Name::new("post_feedforward_layernorm_2", "post_ffw_norm_2"), mixed)?)?;
        }
        add(scope, x, level.norm(AFTER_MLP, fed)?)
    }

    /// The table and the projection hold all layers side by side, and each layer takes its own part as a weight.
    fn add_own_embedding(
        &self,
        (body, level): (&Body, &Level),
        width: usize,
        [embedded, x]: [ValueId; 2],
    ) -> Result<ValueId> {
        let (scope, stack, first) = (&level.scope, self.gemma.stack, level.number * width);
        let tables = body.scope.at(Name::new("embed_tokens_per_layer", "per_layer_token_embd"));
        let tokens = tables.take(WEIGHT)?.shape().first().copied().unwrap_or_default();
        let table =
            scope.declare(tables.stored_as(WEIGHT, &[tokens, stack.depth * width])?.columns(first..first + width)?)?;
        let looked_up = scope.push(Op::Embedding { table, ids: scope.tokens().ids })?;
        let all = Linear::new(stack.width, stack.depth * width, false)
            .open(&body.scope.at(Name::new("per_layer_model_projection", "per_layer_model_proj")))?;
        let [projected] =
            project(scope, embedded, [all.part(Rows { first, run: width, period: stack.depth * width })?])?;
        let norm = body.scope.at(Name::new("per_layer_projection_norm", "per_layer_proj_norm"));
        let projected =
            stack.norm.of_width(width).apply(&norm, scaled(scope, projected, (stack.width as f64).powf(-0.5))?)?;
        let own =
            scaled(scope, add(scope, projected, scaled(scope, looked_up, (width as f64).sqrt())?)?, FRAC_1_SQRT_2)?;

        let narrow = Linear::new(stack.width, width, false);
        let gate = narrow.apply(&scope.at(Name::new("per_layer_input_gate", "inp_gate")), x, None)?;
        let gated = scope.push(Op::Gate { gate, up: level.keep(own)?, activation: self.gemma.activation })?;
        let widened = narrow.reversed().apply(&scope.at(Name::new("per_layer_projection", "proj")), gated, None)?;
        add(scope, x, level.norm(Name::new("post_per_layer_input_norm", "post_norm"), widened)?)
    }
}

/// A folder's plain keys are for the sliding layers, unless it lists each layer's. A GGUF's are for the full ones.
fn read_heads(config: &Config, width: usize, slides: bool, has_joint_values: bool) -> Result<Heads> {
    let mut heads = Heads::read(config, width)?;
    let has_own_keys = match config.format() {
        Format::Folder => !slides && !config.has(Name::folder("per_layer_config")),
        Format::Gguf => slides,
    };
    let (dim, kv) =
        (Name::new("global_head_dim", "attention.key_length_swa"), Name::folder("num_global_key_value_heads"));
    if has_own_keys {
        heads.head_dim = config.integer(dim, 1..=Heads::MAX_DIM)?.unwrap_or(heads.head_dim);
        heads.kv = config.integer(kv, 1..=heads.queries)?.filter(|_| has_joint_values).unwrap_or(heads.kv);
    }
    Ok(heads)
}
