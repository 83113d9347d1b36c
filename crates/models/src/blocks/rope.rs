//! Rotary position embedding: its config in every spelling, and its nodes.

use hotshoe_graph::{Extra, Op, RopePairing, ValueId};
use hotshoe_tensor::{Result, ensure};

use super::{
    rope_scaling::{DIVISORS, GAIN, LONG_DIVISORS, ORIGINAL_CONTEXT, Scaling},
    window::{FULL_LAYER, SLIDING_LAYER},
};
use crate::{
    config::Config,
    header::Header,
    name::{Format, Name},
    scope::Scope,
};

/// Where `transformers` 5 keeps all of the parameters.
const PARAMETERS: Name = Name::folder("rope_parameters");
/// Where earlier versions keep all but theta. It takes precedence, since model cards tell people to add it.
const OLD_PARAMETERS: Name = Name::folder("rope_scaling");
const THETA: Name = Name::new("rope_theta", "rope.freq_base");
const LOCAL_THETA: Name = Name::new("rope_local_base_freq", "rope.freq_base_swa");
pub(super) const ROTATED_SHARE: Name = Name::folder("partial_rotary_factor");
const ROTATED_WIDTH: Name = Name::gguf("rope.dimension_count");

/// What a family's rope is where its config does not say.
#[derive(Clone, Copy, Debug)]
pub struct RopeStyle {
    pub theta: f64,
    /// The share of a head that rotates, in a family where that need not be all.
    pub share: Option<f64>,
    /// Whether sliding layers have a plain rope with a theta of their own.
    pub has_local: bool,
    /// Folders always pair halves. For some families the GGUF converter reorders the rows of Q and K.
    pub gguf_pairing: RopePairing,
}

impl RopeStyle {
    pub const USUAL: Self = Self { theta: 10_000.0, share: None, has_local: false, gguf_pairing: RopePairing::Halves };
}

/// The rope of one layer.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    head_dim: usize,
    /// How many values of a head rotate.
    width: usize,
    theta: f64,
    scaling: Scaling,
    /// Multiplies the cosines and sines.
    amplitude: f64,
    pairing: RopePairing,
    /// Whether a GGUF's tensors of divisors are for it.
    is_global: bool,
    original_context: Option<usize>,
}

impl Rope {
    /// Reads the rope of a full or a sliding layer, in a model whose config states a `context`.
    pub fn read(config: &Config, head_dim: usize, context: usize, sliding: bool, style: RopeStyle) -> Result<Self> {
        let (is_local, is_gguf) = (sliding && style.has_local, config.format() == Format::Gguf);
        let (old, new) = (for_layer(config.at(OLD_PARAMETERS)?, sliding)?, for_layer(config.at(PARAMETERS)?, sliding)?);
        let parameters = if old.is_empty() || is_local { &new } else { &old };
        // A local rope reads only what is nested under its type of layer.
        let is_plain = is_local && !config.at(PARAMETERS)?.has(Name::folder(SLIDING_LAYER));
        let scaling = if is_plain { Scaling::Linear(1.0) } else { Scaling::read(config, parameters, context)? };

        let (mut theta, mut share) = (None, None);
        for place in [parameters, config, &new] {
            theta = theta.or(place.positive(THETA)?);
            share =
                share.or(place.up_to(ROTATED_SHARE, 1.0)?.filter(|_| !matches!(scaling, Scaling::Proportional { .. })));
            if style.share.is_none() && share.is_some_and(|share| share != 1.0) {
                return Err(place.unsupported(ROTATED_SHARE, "this architecture rotates whole heads"));
            }
        }
        let theta = match is_local {
            true => parameters
                .positive(THETA)?
                .filter(|_| !is_plain)
                .or(config.positive(LOCAL_THETA)?)
                .unwrap_or(RopeStyle::USUAL.theta),
            false => theta.unwrap_or(style.theta),
        };
        let stated = config.integer(ROTATED_WIDTH, 1..=usize::MAX)?.filter(|_| !is_local);
        let width = stated.unwrap_or((head_dim as f64 * share.or(style.share).unwrap_or(1.0)) as usize);
        if width > head_dim || style.share.is_none() && width != head_dim {
            let reason = format_args!("this architecture rotates whole heads of {head_dim}");
            return Err(config.unsupported(ROTATED_WIDTH, reason));
        }
        let is_even = width > 0 && width.is_multiple_of(2);
        ensure!(is_even, Malformed, "a head rotates {width} values, but rope needs an even width");
        Ok(Self {
            head_dim,
            width,
            theta,
            amplitude: scaling.amplitude() * config.positive(GAIN)?.filter(|_| !is_local).unwrap_or(1.0),
            scaling,
            pairing: if is_gguf { style.gguf_pairing } else { RopePairing::Halves },
            is_global: !is_local,
            original_context: config.size(ORIGINAL_CONTEXT)?,
        })
    }

    /// Writes the rope of a folder.
    pub fn write(&self, header: &mut Header) -> Result<()> {
        header.set(THETA, self.theta as f32);
        header.set_size(ROTATED_WIDTH, self.width);
        self.scaling.write(header, self.theta, self.width)
    }

    /// The longest sequence. Configs often go on stating the context from before the scaling.
    pub fn context(&self, stated: usize) -> usize {
        self.scaling.context(stated)
    }

    /// The length past which a sequence has other frequencies at all its positions.
    pub fn long_after(&self, root: &Scope) -> Option<usize> {
        match &self.scaling {
            Scaling::Long(long) => Some(long.original_context),
            _ => self.original_context.filter(|_| root.has(LONG_DIVISORS[1])),
        }
    }

    /// The rotations of the step's tokens.
    pub fn table(&self, root: &Scope) -> Result<ValueId> {
        let (positions, amplitude) = (root.tokens().positions, self.amplitude as f32);
        let frequencies = root.constant(self.frequencies(root, false)?)?;
        let other = match self.long_after(root) {
            Some(_) => Some([root.extra(Extra::IsLong)?, root.constant(self.frequencies(root, true)?)?]),
            None => None,
        };
        root.push(Op::RopeTable { positions, frequencies, amplitude, other })
    }

    pub fn rotate(&self, scope: &Scope, table: ValueId, input: ValueId) -> Result<ValueId> {
        scope.push(Op::Rope { input, table, head_dim: self.head_dim, pairing: self.pairing })
    }

    /// Radians per position, for each pair.
    fn frequencies(&self, root: &Scope, is_long: bool) -> Result<Vec<f32>> {
        let mut frequencies = self.scaling.frequencies(self.theta, self.width, is_long)?;
        for name in
            [DIVISORS, LONG_DIVISORS[usize::from(is_long)]].into_iter().filter(|&name| self.is_global && root.has(name))
        {
            let divisors = root.take_shaped(name, &[frequencies.len()])?.to_f32_vec()?;
            frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
        }
        let finite = frequencies.iter().all(|frequency| frequency.is_finite()) && (self.amplitude as f32).is_finite();
        ensure!(
            finite,
            Malformed,
            "the rope's theta of {} and its scaling give rotations that are not finite",
            self.theta
        );
        Ok(frequencies)
    }
}

/// The parameters themselves, or one layer type's if they are nested by type.
fn for_layer(parameters: Config<'_>, sliding: bool) -> Result<Config<'_>> {
    let (full_layer, sliding_layer) = (Name::folder(FULL_LAYER), Name::folder(SLIDING_LAYER));
    let layer_type = if sliding { sliding_layer } else { full_layer };
    if parameters.has(layer_type) {
        parameters.at(layer_type)
    } else if parameters.has(full_layer) || parameters.has(sliding_layer) {
        Err(parameters.invalid(layer_type, "the rope parameters of that type of layer"))
    } else {
        Ok(parameters)
    }
}
