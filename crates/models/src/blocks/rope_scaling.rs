//! Rope frequencies, and the scalings that stretch a model's context.
//!
//! An angle is a frequency times a position, so at position 100,000 the last bit of a frequency is a visible error.
//! The arithmetic therefore rounds to float32 at the same steps as `transformers`, with which the models were trained.

use std::f64::consts::TAU;

use hotshoe_tensor::{Result, bail, ensure};

use super::rope::ROTATED_SHARE;
use crate::{
    config::{Config, MAX_SIZE},
    header::Header,
    name::{Format, Name},
};

const TYPE: Name = Name::new("rope_type", "rope.scaling.type");
const OLD_TYPE: Name = Name::folder("type");
const FACTOR: Name = Name::new("factor", "rope.scaling.factor");
const OLD_LINEAR_FACTOR: Name = Name::gguf("rope.scale_linear");
pub(super) const ORIGINAL_CONTEXT: Name =
    Name::new("original_max_position_embeddings", "rope.scaling.original_context_length");
const SLOW: Name = Name::new("beta_slow", "rope.scaling.yarn_beta_slow");
const FAST: Name = Name::new("beta_fast", "rope.scaling.yarn_beta_fast");
const TRUNCATE: Name = Name::new("truncate", "rope.scaling.yarn_truncate");
/// Multiplies the amplitude that the scaling has by itself.
pub(super) const GAIN: Name = Name::gguf("rope.scaling.attn_factor");
/// GGUF's form of llama3 scaling: a divisor for each frequency.
pub(super) const DIVISORS: Name = Name::gguf("rope_freqs.weight");
/// GGUF's form of longrope: those of a short sequence, and of a long one.
pub(super) const LONG_DIVISORS: [Name; 2] =
    [Name::gguf("rope_factors_short.weight"), Name::gguf("rope_factors_long.weight")];
const LONG_FACTORS: [Name; 2] = [Name::folder("short_factor"), Name::folder("long_factor")];

/// How the frequencies are slowed.
#[derive(Clone, Debug, PartialEq)]
pub enum Scaling {
    /// All by one factor, which is 1 for the default rope.
    Linear(f64),
    Llama3(Llama3),
    Yarn(Yarn),
    Long(Long),
    /// Only the first `share` of the pairs turn, as fast as they would if all did.
    Proportional {
        share: f64,
        factor: f64,
    },
}

/// Reads one type of scaling from its parameters, given the original and the stated context.
type Reader = fn(&Config, usize, usize) -> Result<Scaling>;

impl Scaling {
    /// Reads the `parameters` of a `config` that states a `context`.
    pub fn read(config: &Config, parameters: &Config, context: usize) -> Result<Self> {
        let types: [(&str, Reader); 8] = [
            ("default", |_, _, _| Ok(Self::Linear(1.0))),
            ("none", |_, _, _| Ok(Self::Linear(1.0))),
            ("linear", |parameters, _, _| Ok(Self::Linear(parameters.require(FACTOR, Config::positive)?))),
            ("llama3", |parameters, original, _| Ok(Self::Llama3(Llama3::read(parameters, original)?))),
            ("yarn", |parameters, original, context| Ok(Self::Yarn(Yarn::read(parameters, original, context)?))),
            ("longrope", Long::read),
            ("su", Long::read),
            ("proportional", |parameters, _, _| {
                let (share, factor) = (parameters.up_to(ROTATED_SHARE, 1.0)?, parameters.positive(FACTOR)?);
                Ok(Self::Proportional { share: share.unwrap_or(1.0), factor: factor.unwrap_or(1.0) })
            }),
        ];
        let name = if parameters.has(TYPE) { TYPE } else { OLD_TYPE };
        let Some(reader) = parameters.choice(name, &types)? else {
            if config.format() == Format::Folder && parameters.has(FACTOR) {
                return Err(parameters.invalid(TYPE, "the type of scaling that the `factor` is for"));
            }
            // In GGUF a factor with no type is linear.
            let factor = nonzero(parameters, FACTOR)?.or(nonzero(parameters, OLD_LINEAR_FACTOR)?);
            return Ok(Self::Linear(factor.unwrap_or(1.0)));
        };
        let original = config.size(ORIGINAL_CONTEXT)?.or(parameters.size(ORIGINAL_CONTEXT)?);
        // Early Phi-3 configs call it yarn.
        let reader = if parameters.has(LONG_FACTORS[1])
            && parameters.read(name, "", |kind| Some(kind == "yarn"))? == Some(true)
        {
            Long::read
        } else {
            reader
        };
        reader(parameters, original.unwrap_or(context), context)
    }

    /// The inverse of [`Scaling::read`], for a rope that rotates `width` values.
    pub fn write(&self, header: &mut Header, theta: f64, width: usize) -> Result<()> {
        match self {
            Self::Linear(1.0) => {}
            Self::Linear(factor) => {
                header.set(TYPE, "linear");
                header.set(FACTOR, *factor as f32);
            }
            Self::Llama3(_) => {
                let (plain, scaled) =
                    (Self::Linear(1.0).frequencies(theta, width, false)?, self.frequencies(theta, width, false)?);
                header.set_table(DIVISORS, plain.iter().zip(scaled).map(|(plain, scaled)| plain / scaled).collect());
            }
            Self::Yarn(yarn) => yarn.write(header),
            Self::Long(_) | Self::Proportional { .. } => {
                bail!(Unsupported, "GGUF has no such `rope_type` for this family")
            }
        }
        Ok(())
    }

    /// The longer of the stated context and the one that the scaling reaches.
    pub fn context(&self, stated: usize) -> usize {
        let reached = match self {
            Self::Linear(factor) => factor * stated as f64,
            // Their factors are no measure of length, and their configs state the new context.
            Self::Llama3(_) | Self::Long(_) | Self::Proportional { .. } => 0.0,
            Self::Yarn(yarn) => yarn.factor * yarn.original_context,
        };
        (reached as usize).clamp(stated, MAX_SIZE)
    }

    /// Multiplies the cosines and sines.
    pub fn amplitude(&self) -> f64 {
        if let Self::Yarn(Yarn { amplitude, .. }) | Self::Long(Long { amplitude, .. }) = self {
            *amplitude
        } else {
            1.0
        }
    }

    /// Radians per position, for each pair of the `width` values that rotate.
    pub fn frequencies(&self, theta: f64, width: usize, is_long: bool) -> Result<Vec<f32>> {
        if let Self::Long(Long { factors, .. }) = self {
            let (found, pairs) = (factors.each_ref().map(Vec::len), width / 2);
            ensure!(
                found == [pairs; 2],
                Malformed,
                "the short and long factors are {found:?} long, but the rope has {pairs} pairs"
            );
        }
        let frequency = |pair: usize| {
            // Positions per radian. Taking the power in float64 rounds it the same on every platform.
            let period = f64::from(theta as f32).powf(f64::from((2 * pair) as f32 / width as f32)) as f32;
            match self {
                Self::Linear(factor) => period.recip() / *factor as f32,
                Self::Llama3(llama3) => llama3.scale(period.recip()),
                Self::Yarn(yarn) => yarn.scale(period, yarn.slowed_share(pair, theta, width)),
                Self::Long(long) => (long.factors[usize::from(is_long)][pair] * period).recip(),
                Self::Proportional { share, .. } if pair >= (share * width as f64) as usize / 2 => 0.0,
                Self::Proportional { factor, .. } => period.recip() / *factor as f32,
            }
        };
        Ok((0..width / 2).map(frequency).collect())
    }
}

/// A number for which 0 means the same as no value.
fn nonzero(parameters: &Config, name: Name) -> Result<Option<f64>> {
    Ok(parameters.non_negative(name)?.filter(|&number| number > 0.0))
}

/// LongRoPE: slows each pair by a factor of its own, and by another once a sequence is past the original context.
#[derive(Clone, Debug, PartialEq)]
pub struct Long {
    factors: [Vec<f32>; 2],
    pub original_context: usize,
    amplitude: f64,
}

impl Long {
    fn read(parameters: &Config, original_context: usize, context: usize) -> Result<Scaling> {
        let list = |config: &Config, name| {
            config.read(name, "a list of numbers", |list| serde_json::from_value(list.clone()).ok())
        };
        if parameters.format() == Format::Gguf {
            return Err(parameters.unsupported(TYPE, "a GGUF gives that by its tensors of factors alone"));
        }
        let factors = [parameters.require(LONG_FACTORS[0], list)?, parameters.require(LONG_FACTORS[1], list)?];
        let stretch = parameters.positive(FACTOR)?.unwrap_or(context as f64 / original_context as f64);
        let usual = (1.0 + stretch.max(1.0).ln() / (original_context as f64).ln()).sqrt();
        let amplitude = parameters.positive(Name::folder("attention_factor"))?.unwrap_or(usual);
        Ok(Scaling::Long(Self { factors, original_context, amplitude }))
    }
}

/// Slows the pairs that turn fewer than `low` times in the original context, and keeps those above `high`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Llama3 {
    factor: f64,
    original_context: f64,
    low: f64,
    high: f64,
}

impl Llama3 {
    fn read(parameters: &Config, original_context: usize) -> Result<Self> {
        Ok(Self {
            factor: parameters.require(FACTOR, Config::positive)?,
            original_context: original_context as f64,
            low: parameters.require(Name::folder("low_freq_factor"), Config::positive)?,
            high: parameters.require(Name::folder("high_freq_factor"), Config::positive)?,
        })
    }

    fn scale(&self, frequency: f32) -> f32 {
        let Self { factor, original_context, low, high } = *self;
        let wavelength = frequency.recip() * TAU as f32;
        if wavelength > (original_context / low) as f32 {
            frequency / factor as f32
        } else if wavelength < (original_context / high) as f32 {
            frequency
        } else {
            let kept = (wavelength.recip() * original_context as f32 - low as f32) / (high - low) as f32;
            (1.0 - kept) * frequency / factor as f32 + kept * frequency
        }
    }
}

/// YaRN: slows the pairs that turn fewer than `slow` times in the original context, and keeps those above `fast`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Yarn {
    factor: f64,
    original_context: f64,
    slow: f64,
    fast: f64,
    /// Whether the blend starts and ends on whole pairs.
    truncate: bool,
    amplitude: f64,
}

impl Yarn {
    const USUAL_SLOW: f64 = 1.0;
    const USUAL_FAST: f64 = 32.0;

    fn read(parameters: &Config, original_context: usize, context: usize) -> Result<Self> {
        let original_context = original_context as f64;
        let factor = parameters.positive(FACTOR)?.unwrap_or(context as f64 / original_context);
        let nonzero = |name| nonzero(parameters, name);
        let gain = |strength| Self::gain(factor, strength);
        let usual_amplitude = match (nonzero(Name::folder("mscale"))?, nonzero(Name::folder("mscale_all_dim"))?) {
            (Some(rotated), Some(all)) => gain(rotated) / gain(all),
            _ => gain(1.0),
        };
        let amplitude = parameters.positive(Name::new("attention_factor", "rope.scaling.yarn_attn_factor"))?;
        Ok(Self {
            factor,
            original_context,
            slow: nonzero(SLOW)?.unwrap_or(Self::USUAL_SLOW),
            fast: nonzero(FAST)?.unwrap_or(Self::USUAL_FAST),
            truncate: parameters.boolean(TRUNCATE)?.unwrap_or(true),
            amplitude: amplitude.unwrap_or(usual_amplitude),
        })
    }

    fn write(&self, header: &mut Header) {
        header.set(TYPE, "yarn");
        header.set(FACTOR, self.factor as f32);
        header.set_size(ORIGINAL_CONTEXT, self.original_context as usize);
        // Of the two keys for the amplitude, llama.cpp heeds only this one.
        let gain = self.amplitude / Self::gain(self.factor, 1.0);
        if gain != 1.0 {
            header.set(GAIN, gain as f32);
        }
        if (self.slow, self.fast, self.truncate) != (Self::USUAL_SLOW, Self::USUAL_FAST, true) {
            header.set(SLOW, self.slow as f32);
            header.set(FAST, self.fast as f32);
            header.set(TRUNCATE, self.truncate);
            header.warn("llama.cpp ignores this model's `beta_fast`, `beta_slow` and `truncate`, so its rope differs");
        }
    }

    fn gain(factor: f64, strength: f64) -> f64 {
        0.1 * strength * factor.max(1.0).ln() + 1.0
    }

    /// Rises from 0 at the pair that turns `fast` times to 1 at the pair that turns `slow` times.
    fn slowed_share(&self, pair: usize, theta: f64, width: usize) -> f32 {
        let width = width as f64;
        let pair_turning = |turns: f64| width * (self.original_context / (turns * TAU)).ln() / (2.0 * theta.ln());
        let (start, end) = (pair_turning(self.fast), pair_turning(self.slow));
        let (start, end) = if self.truncate { (start.floor(), end.ceil()) } else { (start, end) };
        let (start, end) = (start.max(0.0), end.min(width - 1.0));
        let length = if start == end { 0.001 } else { end - start };
        ((pair as f32 - start as f32) / length as f32).clamp(0.0, 1.0)
    }

    fn scale(&self, period: f32, slowed_share: f32) -> f32 {
        let kept = 1.0 - slowed_share;
        (self.factor as f32 * period).recip() * (1.0 - kept) + period.recip() * kept
    }
}
