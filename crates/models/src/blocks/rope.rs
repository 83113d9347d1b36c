//! Rotary position embedding: its config in every spelling, and its nodes.

use hotshoe_graph::{Op, RopePairing, ValueId};
use hotshoe_tensor::{Result, ensure};

use super::{
    rope_scaling::{DIVISORS, GAIN, Scaling},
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
const ROTATED_SHARE: Name = Name::folder("partial_rotary_factor");
const ROTATED_WIDTH: Name = Name::gguf("rope.dimension_count");

/// The rope of one layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope {
    head_dim: usize,
    theta: f64,
    scaling: Scaling,
    /// Multiplies the cosines and sines.
    amplitude: f64,
}

impl Rope {
    /// Reads the rope of a full or a sliding layer, in a model whose config states a `context`.
    pub fn read(config: &Config, head_dim: usize, context: usize, sliding: bool) -> Result<Self> {
        ensure!(head_dim.is_multiple_of(2), Malformed, "a head is {head_dim} wide, but rope needs an even width");
        let (old, new) = (for_layer(config.at(OLD_PARAMETERS)?, sliding)?, for_layer(config.at(PARAMETERS)?, sliding)?);
        let parameters = if old.is_empty() { &new } else { &old };

        let mut theta = None;
        for place in [parameters, config, &new] {
            theta = theta.or(place.positive(THETA)?);
            if place.positive(ROTATED_SHARE)?.is_some_and(|share| share != 1.0) {
                return Err(place.unsupported(ROTATED_SHARE, "this architecture rotates whole heads"));
            }
        }
        if config.size(ROTATED_WIDTH)?.is_some_and(|width| width != head_dim) {
            let reason = format_args!("this architecture rotates whole heads of {head_dim}");
            return Err(config.unsupported(ROTATED_WIDTH, reason));
        }

        let scaling = Scaling::read(config, parameters, context)?;
        let amplitude = scaling.amplitude() * config.positive(GAIN)?.unwrap_or(1.0);
        Ok(Self { head_dim, theta: theta.unwrap_or(10_000.0), scaling, amplitude })
    }

    /// Writes the rope of a folder.
    pub fn write(&self, header: &mut Header) {
        header.set(THETA, self.theta as f32);
        header.set_size(ROTATED_WIDTH, self.head_dim);
        self.scaling.write(header, self.theta, self.head_dim);
    }

    /// The longest sequence. Configs often go on stating the context from before the scaling.
    pub fn context(&self, stated: usize) -> usize {
        self.scaling.context(stated)
    }

    /// Radians per position, for each pair.
    fn frequencies(&self, root: &Scope) -> Result<Vec<f32>> {
        let mut frequencies = self.scaling.frequencies(self.theta, self.head_dim);
        if root.has(DIVISORS) {
            let divisors = root.take_shaped(DIVISORS, &[frequencies.len()])?.to_f32_vec()?;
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

/// The rope tables of a graph. Layers with the same rope share one.
pub struct RopeTables<'a> {
    root: Scope<'a>,
    pairing: RopePairing,
    tables: Vec<(Rope, ValueId)>,
}

impl<'a> RopeTables<'a> {
    /// Folders always pair halves. For some architectures the GGUF converter reorders the rows of Q and K.
    pub fn new(root: &Scope<'a>, gguf_pairing: RopePairing) -> Self {
        let pairing = if root.format() == Format::Gguf { gguf_pairing } else { RopePairing::Halves };
        Self { root: root.clone(), pairing, tables: Vec::new() }
    }

    pub fn get(&mut self, rope: Rope) -> Result<Rotary> {
        let table = match self.tables.iter().find(|(known, _)| *known == rope) {
            Some(&(_, table)) => table,
            None => {
                let (positions, amplitude) = (self.root.step().positions, rope.amplitude as f32);
                let frequencies = self.root.constant(rope.frequencies(&self.root)?)?;
                let table = self.root.push(Op::RopeTable { positions, frequencies, amplitude })?;
                self.tables.push((rope, table));
                table
            }
        };
        Ok(Rotary { table, head_dim: rope.head_dim, pairing: self.pairing })
    }
}

/// Rotates queries and keys by the positions of the step's tokens.
#[derive(Clone, Copy, Debug)]
pub struct Rotary {
    table: ValueId,
    head_dim: usize,
    pairing: RopePairing,
}

impl Rotary {
    pub fn rotate(self, scope: &Scope, input: ValueId) -> Result<ValueId> {
        let Self { table, head_dim, pairing } = self;
        scope.push(Op::Rope { input, table, head_dim, pairing })
    }
}
