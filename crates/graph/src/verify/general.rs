//! The typing rules of the general ops.

use std::ops::Range;

use hotshoe_tensor::{DType, Result, bail, ensure};

use super::Checker;
use crate::{Binary, Dim, Unary, ValueId, ValueType, View};

/// The classes of dtypes that arithmetic is defined on.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Boolean,
    Integer,
    Float,
}
use Class::*;

impl Checker<'_> {
    fn of_class(&self, id: ValueId, classes: &[Class]) -> Result<()> {
        let class = match self.ty(id).dtype {
            DType::Bool => Some(Boolean),
            DType::F32 | DType::F64 => Some(Float),
            dtype => (!dtype.is_float() && !dtype.is_quantized()).then_some(Integer),
        };
        if class.is_some_and(|class| classes.contains(&class)) {
            return Ok(());
        }
        let names = classes.iter().map(|class| ["booleans", "integers", "float32 or float64"][*class as usize]);
        self.refuse(id, &names.collect::<Vec<_>>().join(" or "))
    }

    pub(super) fn unary(&self, function: Unary, input: ValueId) -> Result<ValueType> {
        let classes: &[Class] = match function {
            Unary::Abs | Unary::Neg | Unary::Sign => &[Integer, Float],
            Unary::Not => &[Boolean, Integer],
            _ => &[Float],
        };
        self.of_class(input, classes).map(|()| self.ty(input).clone())
    }

    fn takes(&self, function: Binary, id: ValueId) -> Result<()> {
        use Binary::*;
        let classes: &[Class] = match function {
            Min | Max | Equal | Less | LessOrEqual => &[Boolean, Integer, Float],
            Add | Sub | Mul | Div | Rem | Mod | Pow => &[Integer, Float],
            And | Or | Xor => &[Boolean, Integer],
            ShiftLeft | ShiftRight => &[Integer],
            LogAddExp => &[Float],
        };
        self.of_class(id, classes)
    }

    pub(super) fn binary(&self, function: Binary, left: ValueId, right: ValueId) -> Result<ValueType> {
        self.takes(function, left)?;
        let dtype = self.of_dtype(right, self.ty(left).dtype)?.dtype;
        Ok(ValueType {
            dtype: if function.compares() { DType::Bool } else { dtype },
            shape: self.broadcast(&[left, right])?,
        })
    }

    pub(super) fn broadcast(&self, operands: &[ValueId]) -> Result<Vec<Dim>> {
        let mut shape = self.ty(operands[0]).shape.clone();
        for &operand in &operands[1..] {
            let other = &self.ty(operand).shape;
            let repeats = |(a, b): (&Dim, &Dim)| a == b || *a == Dim::Fixed(1) || *b == Dim::Fixed(1);
            if shape.len() != other.len() || !shape.iter().zip(other).all(repeats) {
                return self.refuse(operand, &format!("able to pair with {}", self.0.describe(self.ty(operands[0]))));
            }
            shape
                .iter_mut()
                .zip(other)
                .filter(|(dim, _)| **dim == Dim::Fixed(1))
                .for_each(|(dim, other)| *dim = *other);
        }
        Ok(shape)
    }

    pub(super) fn reshape(&self, input: ValueId, ty: &ValueType) -> Result<ValueType> {
        let size = |ty: &ValueType| {
            let symbols: Vec<_> = ty.shape.iter().filter(|dim| dim.fixed().is_none()).copied().collect();
            let fixed = ty.shape.iter().filter_map(|dim| dim.fixed()).fold(1usize, usize::saturating_mul);
            (symbols, fixed, ty.dtype.block_bytes())
        };
        if size(ty) != size(self.ty(input)) {
            return self.refuse(input, &format!("as large as {}", self.0.describe(ty)));
        }
        Ok(ty.clone())
    }

    pub(super) fn concat(&self, inputs: &[ValueId], axis: usize) -> Result<ValueType> {
        let Some(&first) = inputs.first() else { bail!(InvalidArgument, "there is nothing to join") };
        let (mut result, mut total) = (self.ty(first).clone(), 0usize);
        for &input in inputs {
            let Some(&Dim::Fixed(size)) = self.ty(input).shape.get(axis) else {
                return self.refuse(input, &format!("of a fixed size along axis {axis}"));
            };
            result.shape[axis] = Dim::Fixed(size);
            result = self.same(self.ty(input).clone(), &result, "a part")?;
            total = total.saturating_add(size);
        }
        result.shape[axis] = Dim::Fixed(total);
        Ok(result)
    }

    pub(super) fn gather(&self, input: ValueId, axis: usize, indices: &[ValueId]) -> Result<ValueType> {
        let Some(&first) = indices.first() else { bail!(InvalidArgument, "there are no indices") };
        let (ValueType { dtype, shape }, picked) = (self.ty(input), &self.ty(first).shape);
        for &index in indices {
            if !matches!(self.ty(index).dtype, DType::I32 | DType::I64) || self.ty(index).shape != *picked {
                return self.refuse(index, "int32 or int64, and of the shape of the other indices");
            }
        }
        match shape.get(axis + indices.len()..) {
            Some(rest) => Ok(ValueType { dtype: *dtype, shape: [&shape[..axis], picked, rest].concat() }),
            None => self.refuse(input, &format!("of rank {} or more", axis + indices.len())),
        }
    }

    pub(super) fn folds(&self, function: Binary, input: ValueId) -> Result<()> {
        ensure!(function.is_fold(), InvalidArgument, "{function:?} cannot fold elements");
        self.takes(function, input)
    }

    /// `size` is what the folded axes are left with, if it changes.
    pub(super) fn fold(
        &self,
        by: Binary,
        input: ValueId,
        axes: Range<usize>,
        size: Option<usize>,
    ) -> Result<ValueType> {
        self.folds(by, input)?;
        let mut result = self.ty(input).clone();
        let Some(folded) = result.shape.get_mut(axes.clone()) else {
            return self.refuse(input, &format!("of rank {} or more", axes.end));
        };
        size.into_iter().for_each(|size| folded.fill(Dim::Fixed(size)));
        Ok(result)
    }

    pub(super) fn top_k(&self, input: ValueId, count: usize) -> Result<ValueType> {
        self.of_class(input, &[Boolean, Integer, Float])?;
        match self.ty(input).shape.split_last() {
            Some((&Dim::Fixed(width), leading)) if width >= count => {
                Ok(ValueType { dtype: DType::I64, shape: [leading, &[Dim::Fixed(count)]].concat() })
            }
            _ => self.refuse(input, &format!("rows of {count} elements or more")),
        }
    }

    pub(super) fn batch_matmul(&self, left: &View, right: &View) -> Result<ValueType> {
        self.of_class(left.input, &[Integer, Float])?;
        self.view(right)?;
        let dtype = self.of_dtype(right.input, self.view(left)?)?.dtype;
        match (left.shape.split_last_chunk(), right.shape.split_last_chunk()) {
            (Some((batch, [m, k])), Some((other, [rows, n]))) if (batch, k) == (other, rows) => {
                Ok(ValueType::fixed(dtype, &[batch, &[*m, *n]].concat()))
            }
            _ => bail!(InvalidArgument, "cannot multiply matrices of shapes {:?} and {:?}", left.shape, right.shape),
        }
    }
}
