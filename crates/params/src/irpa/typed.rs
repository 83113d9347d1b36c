//! IREE's convention for an entry that is a tensor: its metadata is a prefix, then its type and shape as JSON.

use hotshoe_tensor::DType;
use serde::Deserialize;

use crate::{Entry, OpaqueType};

const PREFIX: &str = "TENSORv0:";
const TURBINE_PREFIX: &str = "PYTORCH:";
const MAX_RANK: usize = 64;
/// Room for that many axes many times over. Longer metadata is someone's own.
const MAX_JSON_BYTES: usize = 1 << 16;

/// A type by its name, which may be that of a [`DType`], and a shape.
pub(crate) struct TensorType(pub(crate) OpaqueType);

#[derive(Deserialize)]
struct Description {
    r#type: String,
    dtype: String,
    shape: Vec<usize>,
    /// Our own addition, with which a block type that we do not know can return to GGUF.
    gguf_type: Option<u32>,
}

impl TensorType {
    /// `None` unless `metadata` follows the convention.
    pub(crate) fn parse(metadata: &[u8]) -> Option<Self> {
        let json = [PREFIX, TURBINE_PREFIX].iter().find_map(|prefix| metadata.strip_prefix(prefix.as_bytes()))?;
        let found: Description =
            serde_json::from_slice(Some(json).filter(|json| json.len() <= MAX_JSON_BYTES)?).ok()?;
        (found.r#type == "Tensor" && found.shape.len() <= MAX_RANK).then_some(Self(OpaqueType {
            name: found.dtype,
            gguf_id: found.gguf_type,
            shape: found.shape,
        }))
    }

    /// `None` for bare bytes.
    pub(crate) fn of(entry: &Entry) -> Option<Self> {
        let gguf_id = entry.opaque_type().and_then(|opaque| opaque.gguf_id);
        Some(Self(OpaqueType { name: entry.type_name()?.into(), gguf_id, shape: entry.shape()?.into() }))
    }

    pub(crate) fn dtype(&self) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == self.0.name)
    }

    /// For NumPy's own types this is what IREE writes, to the byte.
    pub(crate) fn to_metadata(&self) -> Vec<u8> {
        let OpaqueType { name, gguf_id, shape } = &self.0;
        let mut fields =
            format!(r#""type": "Tensor", "dtype": {}, "shape": {shape:?}"#, serde_json::Value::from(&**name));
        if let Some(dtype) = self.dtype().filter(|&dtype| crate::npy::header::descriptor(dtype).is_some()) {
            let (float, signed, size) = (dtype.is_float(), name.starts_with("int"), dtype.block_bytes());
            let capitals = if name.starts_with("uint") { 2 } else { 1 };
            let class = name[..capitals].to_uppercase() + &name[capitals..];
            fields += &format!(r#", "dtype_desc": {{"class_name": "{class}DType", "is_complex": false, "#);
            fields += &format!(r#""is_floating_point": {float}, "is_signed": {signed}, "itemsize": {size}}}"#);
        }
        if let Some(id) = gguf_id {
            fields += &format!(r#", "gguf_type": {id}"#);
        }
        format!("{PREFIX}{{{fields}}}").into_bytes()
    }
}
