//! The GGUF keys that say how a file's weights are stored.

use hotshoe_params::{Format, ParameterIndex};
use hotshoe_tensor::DType::{self, *};

const FILE_TYPE: &str = "general.file_type";
const QUANTIZATION_VERSION: &str = "general.quantization_version";

/// llama.cpp's code for a file that is mostly of one type. Of its mixes of K types, the small ones are nearest.
const CODES: [(DType, u32); 9] =
    [(F32, 0), (F16, 1), (Q4_0, 2), (Q8_0, 7), (Q5_0, 8), (Q4K, 14), (Q5K, 16), (Q6K, 18), (BF16, 32)];

pub fn has_code(dtype: DType) -> bool {
    code(dtype).is_some()
}

/// Makes the keys true of tensors whose types have changed.
pub fn update(index: &mut ParameterIndex, format: Format) {
    let main = main_type(index).and_then(code).filter(|_| format == Format::Gguf);
    let has_blocks = index.iter().any(|(_, entry)| entry.dtype().is_some_and(DType::is_quantized));
    let version = (has_blocks && format == Format::Gguf).then_some(2u32);
    for (key, value) in [(FILE_TYPE, main), (QUANTIZATION_VERSION, version)] {
        match value {
            Some(value) => index.metadata_mut().insert(key, value),
            None => index.metadata_mut().remove(key),
        };
    }
}

fn code(dtype: DType) -> Option<u32> {
    CODES.iter().find(|&&(known, _)| known == dtype).map(|&(_, code)| code)
}

/// The type that holds the most values.
fn main_type(index: &ParameterIndex) -> Option<DType> {
    let values_of = |dtype: &DType| -> u128 {
        let shapes =
            index.iter().filter(|(_, entry)| entry.dtype() == Some(*dtype)).filter_map(|(_, entry)| entry.shape());
        shapes.map(|shape| shape.iter().product::<usize>() as u128).sum()
    };
    DType::ALL.iter().copied().max_by_key(values_of).filter(|dtype| values_of(dtype) > 0)
}
