//! The nodes that run between segments.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Deref,
};

use hotshoe_tensor::{DType, Element, Result, Tensor, convert, ensure, error};
use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};

use super::{Held, Run, lock, tracer};
use crate::{
    model::{Block, Node},
    operators::{Attributes, Kind},
};

/// What a host operator sees of its node and of the call. It derefs to the node's [`Attributes`].
pub(crate) struct Host<'r, 'a> {
    run: &'r mut Run<'a>,
    node: &'r Node,
    attributes: Attributes<'r>,
}

/// Runs a host operator, or an `If` whose branch holds one.
pub(super) fn run(run: &mut Run, node: &Node) -> Result<()> {
    let mut host = Host { run, node, attributes: Attributes::new(node) };
    host.checkpoint()?;
    let outputs = match node.operator.kind {
        Kind::Host(operator) => {
            operator(&mut host)?.into_iter().map(|tensor| tensor.dense().map(Held::Computed)).collect::<Result<_>>()?
        }
        _ => host.run.block(tracer::branch(&host.attributes, item::<u8>(&host.input(0)?)? != 0)?, Vec::new())?,
    };
    host.check_used(outputs.len())?;
    node.outputs
        .iter()
        .zip(outputs)
        .for_each(|(name, held)| name.iter().for_each(|&name| run.values.set(name, held.clone())));
    Ok(())
}

impl Host<'_, '_> {
    /// How many inputs the node lists.
    pub fn input_count(&self) -> usize {
        self.node.inputs.len()
    }

    /// An input, contiguous and aligned.
    pub fn optional(&self, index: usize) -> Result<Option<Tensor>> {
        let name = self.node.inputs.get(index).copied().flatten();
        name.map(|name| self.run.values.get(name)?.clone().into_tensor()).transpose()
    }

    pub fn input(&self, index: usize) -> Result<Tensor> {
        self.optional(index)?.ok_or_else(|| error!(Malformed, "input {index} is missing"))
    }

    /// Runs one of the node's blocks. Its segments are compiled once for each shape, however often it runs.
    pub fn call(&mut self, block: &Block, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.checkpoint()?;
        let inputs = inputs.iter().map(|input| input.dense().map(Held::Computed)).collect::<Result<_>>()?;
        self.run.block(block, inputs)?.into_iter().map(Held::into_tensor).collect()
    }

    /// Fails if the call was aborted. Long work asks now and then.
    pub fn checkpoint(&self) -> Result<()> {
        (self.run.control.checkpoint)()
    }

    /// Lends the node's generator, which starts from its `seed` attribute, if it has one, in each context.
    pub fn with_generator<T>(&self, draw: impl FnOnce(&mut Xoshiro256PlusPlus) -> T) -> Result<T> {
        let seed = self.float("seed")?.map_or_else(|| RandomState::new().hash_one(0), f64::to_bits);
        let mut generators = lock(&self.run.session.generators);
        Ok(draw(generators.entry(self.node.id).or_insert_with(|| Xoshiro256PlusPlus::seed_from_u64(seed))))
    }
}

impl<'r> Deref for Host<'r, '_> {
    type Target = Attributes<'r>;

    fn deref(&self) -> &Self::Target {
        &self.attributes
    }
}

/// The elements of a contiguous tensor, cast to `T`.
pub(crate) fn elements<T: Element>(tensor: &Tensor) -> Result<Vec<T>> {
    let mut values = vec![T::zeroed(); tensor.shape().iter().product()];
    convert::convert(tensor.dtype(), tensor.bytes()?, T::DTYPE, bytemuck::cast_slice_mut(&mut values))?;
    Ok(values)
}

/// [`elements`], for a tensor that must have one.
pub(crate) fn item<T: Element>(tensor: &Tensor) -> Result<T> {
    let shape = tensor.shape();
    ensure!(
        shape.iter().all(|&size| size == 1),
        InvalidArgument,
        "a tensor has shape {shape:?}, but must hold one element"
    );
    Ok(elements(tensor)?[0])
}

/// A tensor of `values`, cast to `dtype`.
pub(crate) fn tensor_of<T: Element>(dtype: DType, shape: &[usize], values: &[T]) -> Result<Tensor> {
    let fill = |out: &mut [u8]| convert::convert(T::DTYPE, bytemuck::cast_slice(values), dtype, out);
    Tensor::from_storage(dtype, shape, hotshoe_tensor::Storage::filled(dtype.byte_len(shape)?, fill)?)
}
