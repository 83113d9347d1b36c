//! MXFP4 as gpt-oss stores it: the codes and the scales of GGUF's block type, apart and in another order.

use hotshoe_tensor::{DType, Result, ensure};

use crate::{recipe::Recipe, scope::Scope};

const BLOCK: usize = 32;
const CODE_BYTES: usize = BLOCK / 2;

pub fn stack(scope: &Scope, name: &str, [experts, outputs, inputs]: [usize; 3]) -> Result<Option<Recipe>> {
    let [codes, scales] = ["blocks", "scales"].map(|part| format!("{name}_{part}"));
    if !scope.has(codes.as_str()) {
        return Ok(None);
    }
    let shape = [experts, outputs, inputs / BLOCK, CODE_BYTES];
    let parts = vec![scope.stored_as(codes.as_str(), &shape)?, scope.stored_as(scales.as_str(), &shape[..3])?];
    for Recipe { name, dtype, .. } in &parts {
        let fits = *dtype == DType::U8 && inputs.is_multiple_of(BLOCK);
        ensure!(fits, Malformed, "`{name}` is {dtype} for rows of {inputs}, but MXFP4 is uint8 for blocks of {BLOCK}");
    }
    Ok(Some(Recipe::filled(parts, "as MXFP4", (DType::MXFP4, vec![experts, outputs, inputs]), |parts, out| {
        let stored = parts[0].bytes()?.as_chunks::<CODE_BYTES>().0.iter().zip(parts[1].bytes()?);
        for ([scale, block @ ..], (codes, &exponent)) in
            out.as_chunks_mut::<{ 1 + CODE_BYTES }>().0.iter_mut().zip(stored)
        {
            // A stored byte holds two neighbours, and a block's holds one code from each half.
            let code = |index: usize| codes[index / 2] >> (index % 2 * 4) & 0xF;
            (*scale, *block) = (exponent, std::array::from_fn(|index| code(index) | code(index + CODE_BYTES) << 4));
        }
        Ok(())
    })))
}
