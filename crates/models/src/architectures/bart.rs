//! BART, and its layers as Marian, M2M100 (which NLLB is) and Whisper have them too.

use hotshoe_graph::{Activation, Op, ValueId};
use hotshoe_tensor::{DType, Result};

use super::Defined;
use crate::{
    blocks::{
        Cross, EncoderDecoder, FeedForward, LayerNorm, Linear, MAX_DEPTH, MultiHead, Sight, Tables, WEIGHT, add,
        read_activation, scaled,
    },
    config::Config,
    name::Name,
    recipe::{Recipe, Rows},
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "d_model": 1024, "encoder_layers": 12, "decoder_layers": 12, "encoder_attention_heads": 16,
    "decoder_attention_heads": 16, "encoder_ffn_dim": 4096, "decoder_ffn_dim": 4096, "max_position_embeddings": 1024
}"#;
/// The rows of BART's positions start here, and so do M2M100's.
const FIRST_POSITION: usize = 2;
/// No stored tensor bounds a table that is computed.
const MOST_SINUSOIDS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Bart,
    Marian,
    M2m100,
}

/// The layers of the encoder or of the decoder.
pub struct Side<'a> {
    pub scope: Scope<'a>,
    pub attention: MultiHead,
    pub norm: LayerNorm,
    depth: usize,
    mlp: FeedForward,
    /// Whether each part normalizes its input and one more norm comes last, or each normalizes its sum.
    norms_first: bool,
}

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    Family::Bart.define(&config.with_defaults(r#"{"vocab_size": 50265}"#)?, root)
}

pub fn define_marian(config: &Config, root: &Scope) -> Result<Defined> {
    Family::Marian.define(&config.with_defaults(r#"{"vocab_size": 58101}"#)?, root)
}

pub fn define_m2m100(config: &Config, root: &Scope) -> Result<Defined> {
    let defaults = r#"{"vocab_size": 128112, "activation_function": "relu", "scale_embedding": true}"#;
    Family::M2m100.define(&config.with_defaults(defaults)?, root)
}

impl Family {
    fn define(self, config: &Config, root: &Scope) -> Result<Defined> {
        let (config, body) = (&config.with_defaults(DEFAULTS)?, &root.within("model"));
        let sides = Side::read(config, body, self == Self::M2m100)?;
        let (size, is_on) = (
            |key| config.require(Name::folder(key), Config::size),
            |key| config.boolean(Name::folder(key)).map(|flag| flag.unwrap_or(true)),
        );
        let (vocabulary, context, width) = (size("vocab_size")?, size("max_position_embeddings")?, sides[0].norm.width);
        if self != Self::Bart && context > MOST_SINUSOIDS {
            return Err(
                config.invalid(Name::folder("max_position_embeddings"), format_args!("at most {MOST_SINUSOIDS}"))
            );
        }
        let [is_shared, is_tied] = [is_on("share_encoder_decoder_embeddings")?, is_on("tie_word_embeddings")?];
        let targets = config.size(Name::folder("decoder_vocab_size"))?.filter(|_| !is_shared).unwrap_or(vocabulary);
        let tables =
            Tables::find(body, root.at(Name::folder("lm_head")), [is_shared, is_tied], ([vocabulary, targets], width))?;

        let is_scaled = config.flag(Name::folder("scale_embedding"))?;
        let embed = |side: usize| {
            let (Side { scope, norm, .. }, tokens) = (&sides[side], tables.embed(side)?);
            let tokens = if is_scaled { scaled(root, tokens, (width as f64).sqrt())? } else { tokens };
            let table = scope.declare(self.positions(scope, [context, width])?)?;
            let x = add(root, tokens, root.push(Op::Embedding { table, ids: root.tokens().positions })?)?;
            if self == Self::Bart { norm.apply(&scope.at(Name::folder("layernorm_embedding")), x) } else { Ok(x) }
        };
        let [encoder, decoder] = &sides;
        let model = EncoderDecoder {
            contexts: [context; 2],
            vocabulary,
            spectrogram: None,
            cross: decoder.attention,
            cross_scopes: decoder.cross_scopes(),
            encode: &|| encoder.finish(encoder.run(embed(0)?, None)?),
            decode: &|cross| decoder.run(embed(1)?, Some(cross)),
        };
        model.define(root, |states| {
            let bias = Name::folder("final_logits_bias");
            let bias = root.has(bias).then(|| root.declare(root.squeezed(bias, &[targets])?)).transpose()?;
            tables.logits(decoder.finish(states)?, bias)
        })
    }

    /// The embeddings of positions: learnt, or sines and then cosines, which `transformers` recomputes too.
    fn positions(self, side: &Scope, [context, width]: [usize; 2]) -> Result<Recipe> {
        let (stored, period) = (side.at(Name::folder("embed_positions")), FIRST_POSITION + context);
        if self == Self::Bart {
            return stored.stored_as(WEIGHT, &[period, width])?.rows(Rows {
                first: FIRST_POSITION,
                run: context,
                period,
            });
        }
        stored.ignore();
        let half = if self == Self::Marian { width.div_ceil(2) } else { width / 2 };
        let angle = move |position: usize, pair: usize| match self {
            Self::Marian => position as f64 / 1e4f64.powf((2 * pair) as f64 / width as f64),
            _ => ((FIRST_POSITION + position) as f32
                * (pair as f32 * -(1e4f64.ln() / (half as f64 - 1.0)) as f32).exp())
            .into(),
        };
        // A recipe is named after a stored tensor, which this one does not read.
        let namesake = side.at(Name::folder("layers.0.final_layer_norm")).stored_as(WEIGHT, &[width])?;
        let how = if self == Self::Marian { "for Marian's sinusoids" } else { "for M2M100's sinusoids" };
        Ok(Recipe::filled(vec![namesake], how, (DType::F32, vec![context, width]), move |_, out| {
            for (index, out) in
                out.as_chunks_mut().0.iter_mut().enumerate().filter(|(index, _)| index % width < 2 * half)
            {
                let (position, column) = (index / width, index % width);
                let wave =
                    if column < half { angle(position, column).sin() } else { angle(position, column - half).cos() };
                *out = (wave as f32).to_le_bytes();
            }
            Ok(())
        }))
    }
}

impl<'a> Side<'a> {
    /// The encoder's and the decoder's.
    pub fn read(config: &Config, body: &Scope<'a>, norms_first: bool) -> Result<[Self; 2]> {
        let width = config.require(Name::folder("d_model"), Config::size)?;
        let activation = read_activation(config, Name::folder("activation_function"))?.unwrap_or(Activation::Gelu);
        let side = |keys: [&'static str; 4]| -> Result<_> {
            let [name, depth, heads, hidden] = keys.map(Name::folder);
            let up = Linear::new(width, config.require(hidden, Config::size)?, true);
            Ok(Self {
                scope: body.at(name),
                attention: MultiHead::read(config, heads, width, ["q_proj", "k_proj", "v_proj", "out_proj"])?,
                norm: LayerNorm::new(width, 1e-5),
                depth: config.require(depth, |config, name| config.integer(name, 1..=MAX_DEPTH))?,
                mlp: FeedForward { up, activation, names: ["fc1", "fc2"].map(Name::folder) },
                norms_first,
            })
        };
        Ok([
            side(["encoder", "encoder_layers", "encoder_attention_heads", "encoder_ffn_dim"])?,
            side(["decoder", "decoder_layers", "decoder_attention_heads", "decoder_ffn_dim"])?,
        ])
    }

    /// Passes `input` through all layers, which are a decoder's if there is a `cross`.
    pub fn run(&self, input: ValueId, cross: Option<&Cross>) -> Result<ValueId> {
        let sight = if cross.is_some() { Sight::CAUSAL } else { Sight::default() };
        (0..self.depth).try_fold(input, |x, number| {
            let layer = self.layer(number);
            let norm =
                |is_due: bool, name, x| if is_due { self.norm.apply(&layer.at(Name::folder(name)), x) } else { Ok(x) };
            let (before, after) =
                (|name, x| norm(self.norms_first, name, x), |name, x| norm(!self.norms_first, name, x));
            let (x, state) = self.attention.apply(
                &layer.at(Name::folder("self_attn")),
                before("self_attn_layer_norm", x)?,
                sight,
                x,
            )?;
            let mut x = after("self_attn_layer_norm", x)?;
            if let Some(cross) = cross {
                x = after(
                    "encoder_attn_layer_norm",
                    cross.apply((number, state), before("encoder_attn_layer_norm", x)?, x)?,
                )?;
            }
            after("final_layer_norm", self.mlp.apply(&layer, before("final_layer_norm", x)?, Some(x))?)
        })
    }

    /// The last norm, if there is one.
    pub fn finish(&self, input: ValueId) -> Result<ValueId> {
        if self.norms_first { self.norm.apply(&self.scope.at(Name::folder("layer_norm")), input) } else { Ok(input) }
    }

    pub fn cross_scopes(&self) -> Vec<Scope<'a>> {
        (0..self.depth).map(|number| self.layer(number).at(Name::folder("encoder_attn"))).collect()
    }

    fn layer(&self, number: usize) -> Scope<'a> {
        self.scope.at(Name::folder("layers")).nth(number)
    }
}
