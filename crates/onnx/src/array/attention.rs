//! Attention and rotary positions, over arrays that are `[batch, heads, tokens, dim]`.

use hotshoe_graph::{Attention, Binary, Op, RopePairing};
use hotshoe_tensor::{DType, Result, ensure};

use super::Array;

/// `softmax(softcap(query · keyᵀ * scale) + mask) · value`, where neighbouring heads share a key and a value.
#[derive(Clone, Copy)]
pub(crate) struct Attending<'t> {
    query: Array<'t>,
    key: Array<'t>,
    value: Array<'t>,
    scale: f64,
    /// 0 where the scores have no bound.
    softcap: f64,
    /// Repeats to the shape of the scores.
    mask: Option<Array<'t>>,
    /// Whether a query that sees no key gives zeros, as opposed to NaN.
    zeroes_blind: bool,
}

impl<'t> Attending<'t> {
    /// The scale is `1 / sqrt(dim)` unless one is given.
    pub fn new(query: Array<'t>, key: Array<'t>, value: Array<'t>, scale: Option<f64>) -> Result<Self> {
        let (q, k, v) = (query.sizes::<4>()?, key.sizes::<4>()?, value.sizes::<4>()?);
        let fits = (q[0], q[3]) == (k[0], k[3]) && k[1] > 0 && q[1].is_multiple_of(k[1]) && k[..3] == v[..3];
        ensure!(fits, InvalidArgument, "the query {q:?}, the key {k:?} and the value {v:?} do not fit");
        let scale = scale.unwrap_or(1.0 / (q[3].max(1) as f64).sqrt());
        Ok(Self { query, key, value, scale, softcap: 0.0, mask: None, zeroes_blind: false })
    }

    pub fn softcap(self, softcap: f64) -> Self {
        Self { softcap, ..self }
    }

    pub fn zero_blind_queries(self) -> Self {
        Self { zeroes_blind: true, ..self }
    }

    /// `[batch, heads, queries, keys]`, the shape of the scores.
    pub fn sizes(self) -> [usize; 4] {
        let query = self.query.shape();
        [query[0], query[1], query[2], self.key.shape()[2]]
    }

    /// Adds `mask` to the scores. Booleans hide a key where they are false.
    pub fn mask(self, mask: Array<'t>) -> Result<Self> {
        let mask = mask.broadcast_to(&self.sizes())?;
        let mask = match (mask.dtype(), self.mask) {
            (DType::Bool, old) => mask.select(old.map_or_else(|| self.query.like(0.0), Ok)?, f64::NEG_INFINITY)?,
            (_, Some(old)) => old.add(mask.cast(old.dtype())?)?,
            (_, None) => mask.cast(self.query.dtype())?,
        };
        Ok(Self { mask: Some(mask), ..self })
    }

    /// Lets a query see only the keys from `behind` before its own position to `ahead` after it.
    ///
    /// `first` is the int64 position of the first query: one, or one for each sequence.
    pub fn band(mut self, first: Array<'t>, behind: Option<usize>, ahead: Option<usize>) -> Result<Self> {
        let ([_, _, queries, keys], trace) = (self.sizes(), first.trace());
        let own = || first.reshape(&[first.len(), 1, 1, 1])?.add(trace.iota(queries)?.unsqueeze(1)?);
        let reach = |count: usize| count.min(1 << 52) as f64;
        if let Some(behind) = behind {
            self = self.mask(own()?.sub(reach(behind))?.less_or_equal(trace.iota(keys)?)?)?;
        }
        if let Some(ahead) = ahead {
            self = self.mask(trace.iota(keys)?.less_or_equal(own()?.add(reach(ahead))?)?)?;
        }
        Ok(self)
    }

    /// Gives each head one more key, which has the score `logits[head]` and a value of zero. It comes after the masks.
    pub fn sink(self, logits: Array<'t>) -> Result<Self> {
        let mask = self.mask.map_or_else(|| self.query.like(0.0), Ok)?.broadcast_to(&self.sizes())?;
        let [batch, heads, queries, _] = self.sizes();
        let logits = logits.reshape(&[logits.len(), 1, 1])?.broadcast_to(&[batch, heads, queries, 1])?;
        let (key, value) = (self.key.pad(2, [0, 1], 0.0)?, self.value.pad(2, [0, 1], 0.0)?);
        Ok(Self { key, value, mask: Some(Array::concat(&[mask, logits], 3)?), ..self })
    }

    /// The scores as they are scaled, capped and masked, and then the weights.
    pub fn stages(self) -> Result<[Array<'t>; 4]> {
        let scaled = self.by_group(self.query, self.key.transposed()?)?.mul(self.scale)?;
        let capped = if self.softcap > 0.0 { scaled.div(self.softcap)?.tanh()?.mul(self.softcap)? } else { scaled };
        let masked = self.mask.map_or(Ok(capped), |mask| capped.add(mask))?;
        Ok([scaled, capped, masked, self.without_blind(masked.softmax(3)?)?])
    }

    /// The mix of the values that these weights give.
    pub fn mix(self, weights: Array<'t>) -> Result<Array<'t>> {
        self.by_group(weights, self.value)
    }

    pub fn output(self) -> Result<Array<'t>> {
        let operands = [self.query, self.key, self.value];
        if self.softcap > 0.0 || operands.iter().any(|operand| operand.dtype() != DType::F32 || operand.len() == 0) {
            return self.mix(self.stages()?[3]);
        }
        let [query, key, value] = operands.map(|operand| operand.view().clone());
        let mask = self.mask.map(|mask| mask.view().clone());
        let op = Attention { query, key, value, mask, scale: self.scale as f32, zero_nan: false };
        self.without_blind(self.query.trace.push(Op::Attention(op))?.move_axis(2, 1)?)
    }

    /// Multiplies each head of `left` by the matrix of its group.
    fn by_group(self, left: Array<'t>, right: Array<'t>) -> Result<Array<'t>> {
        let groups = right.size(1)?;
        left.split_axis(1, [groups, left.size(1)? / groups])?.matmul(right.unsqueeze(2)?)?.merge_axes(1)
    }

    /// The mask decides which rows are zeroed, so that a NaN in the operands still shows.
    fn without_blind(self, rows: Array<'t>) -> Result<Array<'t>> {
        let Some(mask) = self.mask.filter(|_| self.zeroes_blind) else { return Ok(rows) };
        let blind = mask.without_repeats().reduce(Binary::Max, &[3])?.equal(f64::NEG_INFINITY)?;
        blind.select(rows.like(0.0)?, rows)
    }
}

impl Array<'_> {
    /// Rotates the first `2 * pairs` values of each float32 head. The waves repeat to `[batch, tokens, pairs]`.
    pub fn rotate(self, [cos, sin]: [Self; 2], pairs: usize, interleaved: bool) -> Result<Self> {
        let [batch, heads, tokens, head_dim] = self.sizes()?;
        let fits = cos.shape() == sin.shape() && cos.shape().last() == Some(&pairs);
        let shapes = (cos.shape(), sin.shape());
        ensure!(fits, InvalidArgument, "the cosines and sines have shapes {shapes:?}, but must be {pairs} wide");
        if self.len() == 0 {
            return Ok(self);
        }
        let table = Self::concat(&[cos, sin], cos.rank() - 1)?.broadcast_to(&[batch, tokens, 2 * pairs])?;
        let op = Op::Rope {
            input: self.merge_heads()?.merge_axes(0)?.dense()?,
            table: table.merge_axes(0)?.dense()?,
            head_dim,
            pairing: if interleaved { RopePairing::Adjacent } else { RopePairing::Halves },
        };
        self.trace.push(op)?.split_axis(0, [batch, tokens])?.split_heads(heads)
    }
}
