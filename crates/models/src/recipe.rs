//! Weights that are made from stored tensors: parts of one, stacks of several, or another encoding.

use std::{fmt, ops::Range, sync::Arc};

use hotshoe_tensor::{DType, Result, Storage, Tensor};

/// Gives a stored tensor by its key.
pub type Find<'a> = &'a dyn Fn(&str) -> Result<Tensor>;
type Make = Arc<dyn Fn(Vec<Tensor>) -> Result<Tensor> + Send + Sync>;

/// How a weight is made. Nothing is read until it is.
#[derive(Clone)]
pub struct Recipe {
    /// A stored tensor's key. That of a derived one must tell all that decides its bytes: the weight cache goes by it.
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// Absent for a tensor as it is stored.
    made: Option<(Vec<Recipe>, Make)>,
}

/// Some rows of a matrix, or items of a vector: `run` of them from each `period`, starting at `first` within it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub first: usize,
    pub run: usize,
    pub period: usize,
}

impl Rows {
    /// Neighbouring runs of these lengths, which together are the period.
    pub fn split<const N: usize>(runs: [usize; N]) -> [Self; N] {
        let (period, mut end) = (runs.iter().sum(), 0);
        runs.map(|run| {
            end += run;
            Self { first: end - run, run, period }
        })
    }
}

impl Recipe {
    /// The type that the weight has.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The stored tensors that it is made from.
    pub fn keys(&self) -> Vec<&str> {
        self.made.as_ref().map_or_else(|| vec![&*self.name], |(inputs, _)| inputs.iter().flat_map(Self::keys).collect())
    }

    /// The weight, contiguous.
    pub fn make(&self, find: Find) -> Result<Tensor> {
        let Some((inputs, make)) = &self.made else { return find(&self.name)?.contiguous() };
        make(inputs.iter().map(|input| input.make(find)).collect::<Result<_>>()?)
    }

    pub(crate) fn stored(key: String, tensor: &Tensor) -> Self {
        Self { name: key, dtype: tensor.dtype(), shape: tensor.shape().into(), made: None }
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.made.is_none()
    }

    /// A new tensor, whose zeroed bytes `fill` writes from the contiguous `inputs`. Their pages are then let go.
    /// `how` follows the name of the first input.
    pub(crate) fn filled(
        inputs: Vec<Self>,
        how: impl fmt::Display,
        (dtype, shape): (DType, Vec<usize>),
        fill: impl Fn(&[Tensor], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (name, wanted) = (format!("{} {how}", inputs[0].name), shape.clone());
        let make = move |inputs: Vec<Tensor>| {
            let storage = Storage::filled(dtype.byte_len(&wanted)?, |out| fill(&inputs, out))?;
            inputs.iter().for_each(Tensor::release_pages);
            Tensor::from_storage(dtype, &wanted, storage)
        };
        Self { name, dtype, shape, made: Some((inputs, Arc::new(make))) }
    }

    /// The same bytes from `start` on, with no copy.
    fn viewed(self, how: impl fmt::Display, start: usize, shape: Vec<usize>) -> Self {
        let (name, dtype, wanted) = (format!("{} {how}", self.name), self.dtype, shape.clone());
        let make = move |inputs: Vec<Tensor>| {
            Tensor::from_storage(dtype, &wanted, inputs[0].storage()?.slice(start..start + dtype.byte_len(&wanted)?)?)
        };
        Self { name, dtype, shape, made: Some((vec![self], Arc::new(make))) }
    }

    pub(crate) fn reshaped(self, shape: &[usize]) -> Self {
        if self.shape == shape { self } else { self.viewed(format_args!("as {shape:?}"), 0, shape.into()) }
    }

    /// The period must divide the first axis.
    pub(crate) fn rows(self, Rows { first, run, period }: Rows) -> Result<Self> {
        let this = if self.shape.len() == 1 && self.dtype.is_quantized() { self.widened() } else { self };
        let (count, mut shape) = (this.shape[0], this.shape.clone());
        let (row, how) = (this.dtype.byte_len(&shape)? / count, format!("rows {first}..{} of {period}", first + run));
        shape[0] = count / period * run;
        Ok(if period == count {
            this.viewed(how, first * row, shape)
        } else {
            this.picked(how, shape, [first, run, period].map(|rows| rows * row))
        })
    }

    /// Of a matrix. Where that would cut a block, the result is float32.
    pub(crate) fn columns(self, columns: Range<usize>) -> Result<Self> {
        let cuts = [columns.start, columns.end].iter().any(|edge| !edge.is_multiple_of(self.dtype.block_len()));
        let this = if cuts { self.widened() } else { self };
        let [first, run, period] =
            [columns.start, columns.len(), this.shape[1]].map(|count| this.dtype.byte_len(&[count]));
        let shape = vec![this.shape[0], columns.len()];
        Ok(this.picked(format!("columns {columns:?}"), shape, [first?, run?, period?]))
    }

    /// As [`Rows`] says, but in bytes.
    fn picked(self, how: String, shape: Vec<usize>, [first, run, period]: [usize; 3]) -> Self {
        let dtype = self.dtype;
        Self::filled(vec![self], how, (dtype, shape), move |inputs, out| {
            let pairs = out.chunks_exact_mut(run).zip(inputs[0].bytes()?.chunks_exact(period));
            pairs.for_each(|(out, all)| out.copy_from_slice(&all[first..first + run]));
            Ok(())
        })
    }

    /// With its last two axes swapped.
    pub(crate) fn transposed(self) -> Self {
        let this = if self.dtype.is_quantized() { self.widened() } else { self };
        let (name, dtype, mut shape) = (format!("{} transposed", this.name), this.dtype, this.shape.clone());
        let last = shape.len() - 1;
        shape.swap(last - 1, last);
        let wanted = shape.clone();
        let make = move |inputs: Vec<Tensor>| {
            let ((memory, offset), mut strides) = (inputs[0].memory(), inputs[0].strides().to_vec());
            strides.swap(last - 1, last);
            let copy = Tensor::strided(dtype, &wanted, &strides, memory.clone(), offset)?.contiguous();
            inputs[0].release_pages();
            copy
        };
        Self { name, dtype, shape, made: Some((vec![this], Arc::new(make))) }
    }

    /// Matrices of one shape, one below the other.
    pub(crate) fn stacked(mut parts: Vec<Self>) -> Self {
        if parts.iter().any(|part| part.dtype != parts[0].dtype) {
            parts = parts.into_iter().map(Self::widened).collect();
        }
        let (count, result) = (parts.len(), (parts[0].dtype, vec![parts.len() * parts[0].shape[0], parts[0].shape[1]]));
        Self::filled(parts, format_args!("and the rest of {count}"), result, move |parts, out| {
            let mut pairs = out.chunks_exact_mut(out.len() / count).zip(parts);
            pairs.try_for_each(|(out, part)| part.bytes().map(|bytes| out.copy_from_slice(bytes)))
        })
    }

    /// In float32, with `function` applied to each value. `how` describes it.
    pub(crate) fn mapped(self, how: impl fmt::Display, function: impl Fn(f32) -> f32 + Send + Sync + 'static) -> Self {
        let shape = self.shape.clone();
        Self::filled(vec![self], how, (DType::F32, shape), move |inputs, out| {
            let pairs = out.as_chunks_mut().0.iter_mut().zip(inputs[0].to_f32_vec()?);
            pairs.for_each(|(out, value)| *out = function(value).to_le_bytes());
            Ok(())
        })
    }

    fn widened(self) -> Self {
        self.mapped("widened", |value| value)
    }
}

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{:?}", self.name, self.dtype, self.shape)
    }
}
