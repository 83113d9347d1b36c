//! What happens to a product's sums on their way to its result.

use std::ops::Range;

use hotshoe_graph::{Activation, Epilogue};
use hotshoe_kernels::{
    Isa,
    activations::{self, Curve, Finish},
};
use hotshoe_tensor::Result;

use crate::{frame::Operands, memory::Shared};

/// A result of `width` columns, which threads write a rectangle at a time.
pub(super) struct Destination<'a> {
    out: Shared<'a, f32>,
    width: usize,
    bias: Option<&'a [f32]>,
    residual: Option<&'a [f32]>,
    curve: Option<Curve>,
}

impl<'a> Destination<'a> {
    pub fn new(operands: &'a Operands, epilogue: &Epilogue, out: &'a mut [f32], width: usize) -> Result<Self> {
        let slice = |id: Option<_>| id.map(|id| operands.slice(id)).transpose();
        let (bias, residual) = (slice(epilogue.bias)?, slice(epilogue.residual)?);
        Ok(Self { out: Shared::new(out), width, bias, residual, curve: epilogue.activation.map(curve) })
    }

    /// One that only adds `residual`.
    pub fn plain(out: &'a mut [f32], width: usize, residual: Option<&'a [f32]>) -> Self {
        Self { out: Shared::new(out), width, bias: None, residual, curve: None }
    }

    /// Finishes `sums`, which has a row of `stride` for each of `rows`. With `scales`, the sums are int32s' bits.
    ///
    /// # Safety
    /// No other call may be given any of the same rows and columns.
    pub unsafe fn write(
        &self,
        isa: Isa,
        [rows, columns]: [Range<usize>; 2],
        (sums, stride): (&[f32], usize),
        scales: Option<&[f32]>,
    ) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.write_rows(isa, columns, rows.zip(sums.chunks(stride)), scales) }
    }

    /// [`write`](Self::write), for any rows, each with its sums.
    ///
    /// # Safety
    /// As there, and no row may come twice.
    pub unsafe fn write_rows<'s>(
        &self,
        isa: Isa,
        columns: Range<usize>,
        rows: impl Iterator<Item = (usize, &'s [f32])>,
        scales: Option<&[f32]>,
    ) {
        let own = |vector: Option<&'a [f32]>| vector.map(|vector| &vector[columns.clone()]);
        let finish = Finish {
            scales: scales.map(|scales| &scales[columns.clone()]),
            bias: own(self.bias),
            curve: self.curve,
            stride: self.width,
        };
        let rows = &mut rows.map(|(row, sums)| {
            let place = row * self.width + columns.start..row * self.width + columns.end;
            // SAFETY: the caller gives each element to one call.
            (sums, self.residual.map(|residual| &residual[place.clone()]), unsafe { self.out.part_mut(place) })
        });
        activations::finish(isa, finish, rows);
    }
}

/// The kernels' name for an activation.
pub(super) fn curve(activation: Activation) -> Curve {
    match activation {
        Activation::Relu => Curve::Relu,
        Activation::Silu => Curve::Silu,
        Activation::Gelu => Curve::Gelu,
        Activation::GeluTanh => Curve::GeluTanh,
    }
}
