//! 8-bit floats, with a scale for each block, each row or the whole matrix.

use hotshoe_tensor::{DType, Result, Tensor, bail, blocks, ensure};
use serde_json::Value;

use super::{
    bands::{fill_bands, rounded_type},
    stored_among,
};
use crate::{
    config::{Config, MAX_SIZE},
    name::Name,
    recipe::Recipe,
    scope::Scope,
};

/// What follows a matrix's name in that of its scales. Despite the first, both multiply.
const SCALES: [&str; 2] = ["_scale_inv", "_scale"];
/// The ends of the names of scales that only serve to round activations, keys or values to 8 bits.
const ACTIVATION_SCALES: [&str; 7] =
    ["activation_scale", ".input_scale", ".output_scale", ".q_scale", ".k_scale", ".v_scale", ".kv_scale"];
const BAND_ROWS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Fp8 {
    /// The rows and columns that share a scale, unless the config says that there are no blocks.
    block: Option<[usize; 2]>,
}

impl Fp8 {
    pub fn read(config: &Config) -> Result<Self> {
        config.choice(Name::folder("expert_dtype"), &[("fp8", ())])?;
        let size = |size: &Value| usize::try_from(size.as_u64()?).ok().filter(|size| (1..=MAX_SIZE).contains(size));
        let pair = |value: &Value| value.as_array()?.iter().map(size).collect::<Option<Vec<_>>>()?.try_into().ok();
        let block = config.nullable(Name::folder("weight_block_size"), |config, name| {
            Ok(config.read(name, "two whole numbers above 0", pair)?.or(Some([128, 128])))
        })?;
        Ok(Self { block })
    }

    /// Whether a tensor has no bearing on a model that keeps its activations in float32. An empty one is a marker.
    pub fn is_spare(key: &str, tensor: &Tensor) -> bool {
        tensor.byte_len() == 0 || ACTIVATION_SCALES.iter().any(|end| key.ends_with(end))
    }

    /// The matrix, or the stack of them, that `scope` has under `name`, if it is in 8 bits.
    pub fn matrices(self, scope: &Scope, name: &str, shape: &[usize]) -> Result<Option<Recipe>> {
        const TYPES: [DType; 2] = [DType::F8E4M3, DType::F8E5M2];
        let names = SCALES.map(|end| format!("{name}{end}"));
        let scales_name = names.iter().map(String::as_str).find(|&name| scope.has(name));
        let [stack @ .., rows, columns] = shape else { return Ok(None) };
        if scales_name.is_none() && !TYPES.contains(&scope.take(name)?.dtype()) {
            return Ok(None);
        }
        let (codes, scales_name) = (stored_among(scope, name, &TYPES, shape)?, scales_name.unwrap_or(&names[0]));
        let scales = scope.stored_as(scales_name, scope.take(scales_name)?.shape())?;
        let Recipe { name: key, dtype, shape: found, .. } = &scales;
        ensure!(dtype.is_float() || *dtype == DType::U8, Malformed, "`{key}` is {dtype}, but scales must be floats");

        let (size, usual) = ([*rows, *columns], self.block.unwrap_or([*rows, *columns]));
        let grid = [rows.div_ceil(usual[0]), columns.div_ceil(usual[1])];
        let block = match found.strip_prefix(stack) {
            Some(own) if own == grid => usual,
            Some([] | [1] | [1, 1]) => size,
            Some(&[count] | &[count, 1]) if count == *rows => [1, *columns],
            // The experts' gate and up projections, fused.
            Some([2, 1]) if self.block.is_none() && rows.is_multiple_of(2) => [rows / 2, *columns],
            _ => bail!(
                Malformed,
                "`{key}` has shape {found:?}, but a weight of shape {shape:?} in blocks of {usual:?} calls for {:?}",
                [stack, &grid].concat()
            ),
        };
        let (how, result) = (format!("scaled in blocks of {block:?}"), (rounded_type(*columns), shape.to_vec()));
        let fill = move |parts: &[Tensor], out: &mut [u8]| write(&parts[0], &parts[1], size, block, out);
        Ok(Some(Recipe::filled(vec![codes, scales], how, result, fill)))
    }
}

fn write(
    codes: &Tensor,
    scales: &Tensor,
    [rows, columns]: [usize; 2],
    block: [usize; 2],
    out: &mut [u8],
) -> Result<()> {
    let scales = match scales.dtype() {
        // Bare exponents.
        DType::U8 => scales.bytes()?.iter().map(|&byte| 2f32.powi(i32::from(byte) - 127)).collect(),
        _ => scales.to_f32_vec()?,
    };
    let (dtype, down, across) = (rounded_type(columns), rows.div_ceil(block[0]), columns.div_ceil(block[1]));
    let (stored_row, row_bytes) = (codes.dtype().byte_len(&[columns])?, dtype.byte_len(&[columns])?);
    fill_bands(out, row_bytes, BAND_ROWS, |first, band| {
        let mut values = vec![0.0; columns];
        for (row, out) in (first..).zip(band.chunks_exact_mut(row_bytes)) {
            blocks::decode(codes.dtype(), &codes.bytes()?[row * stored_row..][..stored_row], &mut values)?;
            let scales = &scales[(row / rows * down + row % rows / block[0]) * across..];
            for (values, scale) in values.chunks_mut(block[1]).zip(scales) {
                values.iter_mut().for_each(|value| *value *= scale);
            }
            blocks::encode(dtype, &values, out)?;
        }
        Ok(())
    })
}
