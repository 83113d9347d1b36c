//! Printing a tensor: its values with the middle of long axes left out, then its device, dtype and shape.

use std::fmt;

use crate::{DType, Result, Tensor};

/// How many items are printed at each end of a long axis.
const EDGE_ITEMS: usize = 3;
/// Where more values than this would be printed, the outer axes show only their first item.
const MAX_VALUES: usize = 1300;
const OPENING: &str = "Tensor(";

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = if self.byte_len() == 0 { Ok("[]".into()) } else { self.listing(0, 0) };
        let sizes: Vec<_> = self.shape().iter().map(usize::to_string).collect();
        let shape = sizes.join(", ") + if sizes.len() == 1 { "," } else { "" };
        // Values that cannot be decoded or fetched are no reason to print nothing.
        let (values, device, dtype) = (values.unwrap_or_else(|_| "...".into()), self.device(), self.dtype());
        write!(f, "{OPENING}{values}, device={device}, dtype={dtype}, shape=({shape}))")
    }
}

impl Tensor {
    /// Nested lists for the axes from `axis` on, starting at element `first` in row-major order.
    fn listing(&self, axis: usize, first: usize) -> Result<String> {
        let Some((&length, inner)) = self.shape()[axis..].split_first() else { return self.element(first) };
        let shown =
            inner.iter().fold(length.min(2 * EDGE_ITEMS), |n, &size| n.saturating_mul(size.min(2 * EDGE_ITEMS)));
        let (head, tail) = match length {
            _ if shown > MAX_VALUES => (0..1, length..length),
            _ if length > 2 * EDGE_ITEMS => (0..EDGE_ITEMS, length - EDGE_ITEMS..length),
            _ => (0..length, length..length),
        };
        let step: usize = inner.iter().product();
        let item = |index: usize| self.listing(axis + 1, first + index * step);
        let gap = (head.end < tail.start).then(|| Ok("...".into()));
        let items = head.map(item).chain(gap).chain(tail.map(item)).collect::<Result<Vec<_>>>()?;
        let indent = OPENING.len() + axis + 1;
        let separator = if inner.is_empty() { ", ".into() } else { format!(",\n{:indent$}", "") };
        Ok(format!("[{}]", items.join(&separator)))
    }

    /// Fetches and decodes only the block that holds the element.
    fn element(&self, index: usize) -> Result<String> {
        let (dtype, block_len) = (self.dtype(), self.dtype().block_len());
        let block = self.block(index / block_len)?.on_cpu()?;
        Ok(match dtype {
            DType::Bool => if block.bytes()?[0] == 0 { "False" } else { "True" }.into(),
            DType::U64 => block.to_vec::<u64>()?[0].to_string(),
            DType::F64 => float(block.to_vec::<f64>()?[0]),
            _ if dtype.is_float() || dtype.is_quantized() => float(block.to_vec::<f32>()?[index % block_len]),
            _ => block.to_vec::<i64>()?[0].to_string(),
        })
    }

    /// A view of one block, or element, by its number in row-major order.
    fn block(&self, mut number: usize) -> Result<Self> {
        let (dtype, (memory, mut offset)) = (self.dtype(), self.0.memory());
        for (depth, (&size, &stride)) in self.shape().iter().zip(self.strides()).rev().enumerate() {
            let steps = if depth == 0 { size / dtype.block_len() } else { size };
            offset = offset.wrapping_add_signed((number % steps) as isize * stride);
            number /= steps;
        }
        let strides = [dtype.block_bytes() as isize];
        hotshoe_tensor::Tensor::strided(dtype, &[dtype.block_len()], &strides, memory.clone(), offset)
            .map(|block| Self(block, self.1))
    }
}

/// The fewest digits that tell the value apart, with `nan` spelt as in Python.
fn float(value: impl fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}
