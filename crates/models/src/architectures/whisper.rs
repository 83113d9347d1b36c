//! Whisper: BART's layers, with two convolutions over a spectrogram in place of the encoder's embedding.

use hotshoe_graph::{Activation, Conv, Epilogue, Op, ValueId, ValueType, Window};
use hotshoe_tensor::{DType, Result};

use super::{Defined, bart::Side};
use crate::{
    blocks::{BIAS, EncoderDecoder, Tables, WEIGHT, add},
    config::Config,
    name::Name,
    scope::Scope,
};

const DEFAULTS: &str = r#"{
    "vocab_size": 51865, "num_mel_bins": 80, "d_model": 384, "encoder_layers": 4, "decoder_layers": 4,
    "encoder_attention_heads": 6, "decoder_attention_heads": 6, "encoder_ffn_dim": 1536, "decoder_ffn_dim": 1536,
    "max_source_positions": 1500, "max_target_positions": 448
}"#;
const TAPS: usize = 3;

pub fn define(config: &Config, root: &Scope) -> Result<Defined> {
    let (config, body) = (&config.with_defaults(DEFAULTS)?, &root.within("model"));
    let mut sides = Side::read(config, body, true)?;
    sides.iter_mut().for_each(|side| side.attention.has_key_bias = false);
    let (size, [encoder, decoder]) = (|key| config.require(Name::folder(key), Config::size), &sides);
    let (width, bands, vocabulary) = (encoder.norm.width, size("num_mel_bins")?, size("vocab_size")?);
    let contexts @ [positions, _] = [size("max_source_positions")?, size("max_target_positions")?];
    let is_tied = config.boolean(Name::folder("tie_word_embeddings"))?.unwrap_or(true);
    let tables = Tables::find(body, root.at(Name::folder("proj_out")), [false, is_tied], ([vocabulary; 2], width))?;
    let table =
        |side: usize| sides[side].scope.at(Name::folder("embed_positions")).weight(WEIGHT, &[contexts[side], width]);

    let encode = &|| {
        let [first, second] = ["conv1", "conv2"].map(|name| encoder.scope.at(Name::folder(name)));
        let x = convolve(&first, root.tokens().ids, [bands, width], (1, 2 * positions))?;
        let input = convolve(&second, x, [width, width], (2, positions))?;
        let x = root.push(Op::Reshape { input, ty: ValueType::fixed(DType::F32, &[positions, width]) })?;
        encoder.finish(encoder.run(add(root, x, table(0)?)?, None)?)
    };
    let model = EncoderDecoder {
        contexts,
        vocabulary,
        spectrogram: Some([2 * positions, bands]),
        cross: decoder.attention,
        cross_scopes: decoder.cross_scopes(),
        encode,
        decode: &|cross| {
            let places = root.push(Op::Embedding { table: table(1)?, ids: root.tokens().positions })?;
            decoder.run(add(root, tables.embed(1)?, places)?, Some(cross))
        },
    };
    model.define(root, |states| tables.logits(decoder.finish(states)?, None))
}

/// Along time, and then GELU.
fn convolve(
    scope: &Scope,
    input: ValueId,
    [channels, outputs]: [usize; 2],
    (stride, places): (usize, usize),
) -> Result<ValueId> {
    let filters =
        scope.stored_as(WEIGHT, &[outputs, channels, TAPS])?.transposed().reshaped(&[outputs, TAPS * channels]);
    let epilogue =
        Epilogue { bias: Some(scope.weight(BIAS, &[outputs])?), residual: None, activation: Some(Activation::Gelu) };
    let windows = vec![Window { size: TAPS, stride, dilation: 1, padding: TAPS / 2, places }];
    scope.push(Op::Conv(Conv { input, weight: scope.declare(filters)?, windows, groups: 1, epilogue }))
}
