//! ONNX's element types, and what a graph declares of its inputs and outputs.

use hotshoe_runtime::{Axis, TensorSpec};
use hotshoe_tensor::{DType, Result, bail, error};

use super::proto;

/// By the number that ONNX gives each.
const ELEMENT_TYPES: [Result<DType, &str>; 29] = [
    Err("undefined"),
    Ok(DType::F32),
    Ok(DType::U8),
    Ok(DType::I8),
    Ok(DType::U16),
    Ok(DType::I16),
    Ok(DType::I32),
    Ok(DType::I64),
    Err("string"),
    Ok(DType::Bool),
    Ok(DType::F16),
    Ok(DType::F64),
    Ok(DType::U32),
    Ok(DType::U64),
    Err("complex64"),
    Err("complex128"),
    Ok(DType::BF16),
    Ok(DType::F8E4M3),
    Err("float8e4m3fnuz"),
    Ok(DType::F8E5M2),
    Err("float8e5m2fnuz"),
    Err("uint4"),
    Err("int4"),
    Err("float4e2m1"),
    Err("float8e8m0"),
    Err("uint2"),
    Err("int2"),
    Err("float6e2m3"),
    Err("float6e3m2"),
];

/// The dtype that ONNX gives this number.
pub(crate) fn element_type(code: i64) -> Result<DType> {
    match usize::try_from(code).ok().and_then(|code| ELEMENT_TYPES.get(code)) {
        Some(&Ok(dtype)) => Ok(dtype),
        Some(Err(name)) => bail!(Unsupported, "the element type {name} is not supported"),
        None => bail!(Unsupported, "the element type number {code} is not supported"),
    }
}

/// An integer type of which several elements share a byte, the first in its low bits.
#[derive(Clone, Copy)]
pub(super) struct Packed {
    pub name: &'static str,
    pub bits: usize,
    /// What it is widened to.
    pub dtype: DType,
}

impl Packed {
    pub fn of(code: i32) -> Option<Self> {
        let name = ELEMENT_TYPES.get(usize::try_from(code).ok()?)?.err()?;
        let bits = name.trim_start_matches('u').strip_prefix("int")?.parse().ok()?;
        Some(Self { name, bits, dtype: if name.starts_with('u') { DType::U8 } else { DType::I8 } })
    }
}

/// What `info` declares, unless it leaves the type open.
pub(super) fn spec(info: &proto::ValueInfo) -> Result<Option<TensorSpec>> {
    let proto::Type { tensor, sequence, map, opaque, sparse_tensor, optional } = &info.ty;
    let others =
        [(sequence, "sequence"), (map, "map"), (opaque, "opaque"), (sparse_tensor, "sparse"), (optional, "optional")];
    let within = |error: hotshoe_tensor::Error| error.within(format_args!("`{}`", info.name));
    if let Some((_, kind)) = others.iter().find(|(field, _)| field.is_some()) {
        return Err(within(error!(Unsupported, "{kind} types are not supported, only tensors")));
    }
    let Some(tensor) = tensor.as_ref().filter(|tensor| tensor.element != 0) else { return Ok(None) };
    let shape = tensor.shape.as_ref().map(|shape| shape.dims.iter().map(axis).collect());
    Ok(Some(TensorSpec::new(&info.name, element_type(tensor.element.into()).map_err(within)?, shape)))
}

/// Some exporters write -1 for a size that is left open.
fn axis(dimension: &proto::Dimension) -> Axis {
    match dimension.size.map(usize::try_from) {
        Some(Ok(size)) => Axis::Fixed(size),
        _ if dimension.name.is_empty() => Axis::Unknown,
        _ => Axis::Named(dimension.name.clone()),
    }
}
