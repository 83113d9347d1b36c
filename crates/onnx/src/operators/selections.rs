//! Selections whose size depends on the data, so that they run on the host.

use hotshoe_tensor::{DType, Result, Storage, Tensor, ensure};

use super::Operator;
use crate::{
    array::resolve_axis,
    run::{Host, elements, tensor_of},
};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::host("Compress", compress), Operator::host("NonZero", non_zero), Operator::host("Unique", unique)];

/// The flat places of the elements that are not zero.
fn true_places(tensor: &Tensor) -> Result<Vec<usize>> {
    Ok(elements::<f64>(tensor)?.iter().enumerate().filter(|(_, value)| **value != 0.0).map(|(at, _)| at).collect())
}

fn non_zero(host: &mut Host) -> Result<Vec<Tensor>> {
    let x = host.input(0)?;
    let (shape, places, mut coordinates) = (x.shape(), true_places(&x)?, Vec::new());
    for (axis, size) in shape.iter().enumerate() {
        let stride: usize = shape[axis + 1..].iter().product();
        coordinates.extend(places.iter().map(|place| (place / stride % size) as i64));
    }
    Ok(vec![tensor_of(DType::I64, &[shape.len(), places.len()], &coordinates)?])
}

/// The first input, taken as slices along the node's `axis`; or as single elements, if it has none.
struct Slices {
    tensor: Tensor,
    axis: usize,
    count: usize,
    /// The elements after the axis.
    inner: usize,
}

impl Slices {
    fn new(host: &Host) -> Result<Self> {
        let x = host.input(0)?;
        let (axis, tensor) = match host.int("axis")? {
            Some(axis) => (resolve_axis(axis, x.shape().len())?, x),
            None => (0, x.reshape(&[x.shape().iter().product()])?),
        };
        Ok(Self { axis, count: tensor.shape()[axis], inner: tensor.shape()[axis + 1..].iter().product(), tensor })
    }

    fn pick(&self, places: &[usize]) -> Result<Tensor> {
        let (dtype, mut shape, bytes) = (self.tensor.dtype(), self.tensor.shape().to_vec(), self.tensor.bytes()?);
        shape[self.axis] = places.len();
        let run = self.inner * dtype.block_bytes();
        let storage = Storage::filled(dtype.byte_len(&shape)?, |out| {
            for (index, out) in out.chunks_exact_mut(run.max(1)).enumerate() {
                let source = index / places.len() * self.count + places[index % places.len()];
                out.copy_from_slice(&bytes[source * run..][..run]);
            }
            Ok(())
        })?;
        Tensor::from_storage(dtype, &shape, storage)
    }
}

fn compress(host: &mut Host) -> Result<Vec<Tensor>> {
    let (slices, condition) = (Slices::new(host)?, host.input(1)?);
    let (shape, places, count) = (condition.shape(), true_places(&condition)?, slices.count);
    ensure!(shape.len() == 1, InvalidArgument, "the condition has shape {shape:?}, but must be a vector");
    let last = places.last().copied().unwrap_or(0);
    ensure!(places.is_empty() || last < count, InvalidArgument, "index {last} is out of range for {count} slices");
    Ok(vec![slices.pick(&places)?])
}

fn unique(host: &mut Host) -> Result<Vec<Tensor>> {
    let slices = Slices::new(host)?;
    let (keys, count, inner) = (sort_keys(&slices.tensor)?, slices.count, slices.inner);
    ensure!(count <= keys.len().max(1 << 20), InvalidArgument, "{count} empty slices are too many to compare");
    let slice = |place: usize| keys.chunks(inner.max(1)).skip(place).step_by(count);
    let mut order: Vec<_> = (0..count).collect();
    order.sort_by(|&a, &b| slice(a).cmp(slice(b)));
    // The sort is stable, so each group begins with its first occurrence.
    let mut groups: Vec<_> = order.chunk_by(|&a, &b| slice(a).eq(slice(b))).collect();
    if host.flag("sorted")? == Some(false) {
        groups.sort_by_key(|group| group[0]);
    }

    let mut inverse = vec![0; count];
    groups.iter().enumerate().for_each(|(index, group)| group.iter().for_each(|&place| inverse[place] = index));
    let (firsts, counts): (Vec<_>, Vec<_>) = groups.iter().map(|group| (group[0], group.len())).unzip();
    let vector = |values: &[usize]| Tensor::from_vec(values.iter().map(|&at| at as i64).collect(), &[values.len()]);
    Ok(vec![slices.pick(&firsts)?, vector(&firsts)?, vector(&inverse)?, vector(&counts)?])
}

/// Integers that are ordered as the elements are. The two zeros are equal, and so are all NaNs, which come last.
fn sort_keys(tensor: &Tensor) -> Result<Vec<i64>> {
    let of_float = |x: f64| if x.is_nan() { i64::MAX } else { x.abs().to_bits() as i64 * x.signum() as i64 };
    Ok(match tensor.dtype() {
        dtype if dtype.is_float() => elements(tensor)?.into_iter().map(of_float).collect(),
        DType::U64 => elements::<i64>(tensor)?.into_iter().map(|bits| bits ^ i64::MIN).collect(),
        _ => elements(tensor)?,
    })
}
