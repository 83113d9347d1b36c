//! Finds a graph's weights and decides the encoding that each one runs in.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    fmt,
    ops::Range,
};

use hotshoe_graph::{Graph, Op, ValueId};
use hotshoe_params::ParameterIndex;
use hotshoe_tensor::{DType, Result, Tensor, blocks, ensure};

use crate::{Progress, WeightType};

/// How the rows of a weight are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// A float or block type.
    Plain(DType),
    /// Q8_0 blocks, where all blocks of a row have the same scale.
    Int8Rows,
}

impl Encoding {
    /// The type that decodes the rows.
    pub fn dtype(self) -> DType {
        match self {
            Self::Plain(dtype) => dtype,
            Self::Int8Rows => DType::Q8_0,
        }
    }

    /// What `weights=` means for a matrix of this width.
    ///
    /// Where the asked-for blocks do not divide the width, the next more precise type that does is used. A matrix with
    /// a row for each vocabulary entry keeps at least 6 bits, since its errors reach the logits unaveraged.
    pub fn choose(asked: WeightType, stored: DType, width: usize, per_vocabulary: bool) -> Self {
        use {DType::*, Encoding::Plain};
        let preferences: &[Self] = match asked {
            WeightType::Float32 => &[Plain(F32)],
            WeightType::Float16 => &[Plain(F16)],
            WeightType::BFloat16 => &[Plain(BF16)],
            WeightType::Int8 => &[Self::Int8Rows],
            WeightType::Q8_0 => &[Plain(Q8_0)],
            WeightType::Q6K => &[Plain(Q6K), Plain(Q8_0)],
            _ if per_vocabulary => &[Plain(Q6K), Plain(Q8_0)],
            WeightType::Q5K => &[Plain(Q5K), Plain(Q8_0)],
            WeightType::Q5_0 => &[Plain(Q5_0)],
            WeightType::Q4K => &[Plain(Q4K), Plain(Q5_0)],
            WeightType::Q4_0 => &[Plain(Q4_0)],
        };
        let fits = |encoding: &Self| width.is_multiple_of(encoding.dtype().block_len());
        preferences.iter().copied().find(fits).unwrap_or(Plain(stored))
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Int8Rows => WeightType::Int8.fmt(f),
        }
    }
}

/// One weight: its stored bytes, converted a few rows at a time as a back end asks for them.
#[derive(Clone, Debug)]
pub struct Weight {
    key: String,
    stored: Tensor,
    encoding: Encoding,
}

impl Weight {
    /// The shape, as the graph declares it.
    pub fn shape(&self) -> &[usize] {
        self.stored.shape()
    }

    /// The encoding of [`Weight::rows`].
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// Some rows of a matrix, or a vector as row 0. They are borrowed from the file unless they need converting.
    pub fn rows(&self, rows: Range<usize>) -> Result<Cow<'_, [u8]>> {
        let width = self.width();
        let stored_row = self.stored.dtype().byte_len(&[width])?;
        let stored = &self.stored.bytes()?[rows.start * stored_row..rows.end * stored_row];
        if self.encoding == Encoding::Plain(self.stored.dtype()) {
            return Ok(Cow::Borrowed(stored));
        }
        let encoded_row = self.encoding.dtype().byte_len(&[width])?;
        let (mut values, mut encoded) = (vec![0.0; width], vec![0; rows.len() * encoded_row]);
        for (from, to) in stored.chunks(stored_row).zip(encoded.chunks_mut(encoded_row)) {
            blocks::decode(self.stored.dtype(), from, &mut values)?;
            match self.encoding {
                Encoding::Plain(dtype) => blocks::encode(dtype, &values, to)?,
                Encoding::Int8Rows => blocks::encode_int8_row(&values, to)?,
            }
        }
        Ok(Cow::Owned(encoded))
    }

    /// All values, as the encoding rounds them.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.len()];
        blocks::decode(self.encoding.dtype(), &self.rows(0..self.len() / self.width())?, &mut values)?;
        Ok(values)
    }

    fn len(&self) -> usize {
        self.shape().iter().product()
    }

    fn width(&self) -> usize {
        self.shape().last().copied().unwrap_or(1).max(1)
    }
}

/// Every weight of one graph, found and checked but not yet read.
#[derive(Clone, Debug)]
pub struct Weights(BTreeMap<ValueId, Weight>);

impl Weights {
    /// Looks each of `graph`'s weights up in `index`. Matrices are to be converted to `convert_to`, if it is given.
    pub fn bind(graph: &Graph, index: &ParameterIndex, convert_to: Option<WeightType>) -> Result<Self> {
        let per_vocabulary = vocabulary_matrices(graph);
        let mut weights = BTreeMap::new();
        for (id, name) in graph.weights() {
            let key = name.key.clone();
            let stored = index.tensor(&key)?;
            let (dtype, shape) = (stored.dtype(), stored.shape());
            let wanted = graph.value(id).ty.fixed_shape().unwrap_or_default();
            ensure!(shape == wanted, Malformed, "weight `{key}` has shape {shape:?}, but the model needs {wanted:?}");
            ensure!(blocks::can_decode(dtype), Unsupported, "weight `{key}` is stored as {dtype}, which cannot be run");
            let encoding = match (convert_to, shape) {
                (Some(asked), &[_, width]) => Encoding::choose(asked, dtype, width, per_vocabulary.contains(&id)),
                _ => Encoding::Plain(dtype),
            };
            weights.insert(id, Weight { key, stored, encoding });
        }
        Ok(Self(weights))
    }

    /// Each weight in the graph's order, for a back end that sizes its memory first.
    pub fn iter(&self) -> impl Iterator<Item = (ValueId, &Weight)> {
        self.0.iter().map(|(&id, weight)| (id, weight))
    }

    /// Hands over each weight in the graph's order, then lets go of its file pages, so that loading holds one copy.
    pub fn for_each(&self, progress: Progress, mut take: impl FnMut(ValueId, &Weight) -> Result<()>) -> Result<()> {
        let size = |weight: &Weight| weight.stored.bytes().map_or(0, |bytes| bytes.len() as u64);
        let (mut done, total) = (0, self.0.values().map(size).sum());
        for (&id, weight) in &self.0 {
            progress(done, total)?;
            take(id, weight).map_err(|error| error.within(format_args!("weight `{}`", weight.key)))?;
            weight.stored.release_pages();
            done += size(weight);
        }
        progress(done, total)
    }

    /// The encoding that holds the most values, which is how a model's weights are named for short.
    pub fn main_encoding(&self) -> Option<Encoding> {
        let mut counts: Vec<(Encoding, usize)> = Vec::new();
        for weight in self.0.values() {
            match counts.iter_mut().find(|(encoding, _)| *encoding == weight.encoding) {
                Some((_, count)) => *count += weight.len(),
                None => counts.push((weight.encoding, weight.len())),
            }
        }
        counts.into_iter().max_by_key(|&(_, count)| count).map(|(encoding, _)| encoding)
    }
}

/// The embedding tables, and the matrices whose products the graph returns.
fn vocabulary_matrices(graph: &Graph) -> HashSet<ValueId> {
    let is_result = |id: &ValueId| graph.outputs().iter().any(|(_, result)| result == id);
    let mut matrices = HashSet::new();
    for node in graph.nodes() {
        match &node.op {
            Op::Embedding { table, .. } => matrices.extend([*table]),
            Op::MatMul { projections, .. } if node.outputs.iter().any(is_result) => {
                matrices.extend(projections.iter().map(|projection| projection.weight));
            }
            _ => {}
        }
    }
    matrices
}
