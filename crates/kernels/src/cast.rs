//! Conversion between dtypes: the plain loops of `hotshoe_tensor::convert`, compiled for each instruction set.

use bytemuck::{Pod, bytes_of, bytes_of_mut, pod_read_unaligned};
use hotshoe_tensor::{
    DType, Result,
    convert::{HalfConverter, convert_with},
};

use crate::{Isa, isa::with_simd, simd::Simd};

/// Converts the elements in `input` and fills `out` with them. Neither need be aligned.
pub fn cast(isa: Isa, from: DType, input: &[u8], to: DType, out: &mut [u8]) -> Result<()> {
    with_simd!(isa, |s| convert_with(Halves(s), from, input, to, out))
}

#[derive(Clone, Copy)]
struct Halves<S>(S);

impl<S: Simd> HalfConverter for Halves<S> {
    #[inline(always)]
    fn widen(self, halves: &[u8], floats: &mut [u8]) {
        map_vectors(
            halves,
            floats,
            #[inline(always)]
            |lanes| self.0.store(self.0.load_f16(lanes)),
        );
    }

    #[inline(always)]
    fn narrow(self, floats: &[u8], halves: &mut [u8]) {
        map_vectors(
            floats,
            halves,
            #[inline(always)]
            |lanes| self.0.store_f16(self.0.load(lanes)),
        );
    }
}

/// A ragged end is padded with zeros.
#[inline(always)]
fn map_vectors<In: Pod, Out: Pod>(input: &[u8], out: &mut [u8], each: impl Fn(&In) -> Out) {
    let (mut inputs, mut outs) = (input.chunks_exact(size_of::<In>()), out.chunks_exact_mut(size_of::<Out>()));
    for (input, out) in inputs.by_ref().zip(outs.by_ref()) {
        out.copy_from_slice(bytes_of(&each(&pod_read_unaligned(input))));
    }
    let (input, out, mut padded) = (inputs.remainder(), outs.into_remainder(), In::zeroed());
    if !input.is_empty() {
        bytes_of_mut(&mut padded)[..input.len()].copy_from_slice(input);
        out.copy_from_slice(&bytes_of(&each(&padded))[..out.len()]);
    }
}
