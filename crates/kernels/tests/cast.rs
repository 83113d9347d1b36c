//! Every instruction set converts between every pair of dtypes as the plain code does.

use hotshoe_kernels::{Isa, cast::cast};
use hotshoe_tensor::{DType, convert};

/// Every 16-bit pattern in a scrambled order, so that wider elements get all exponents too.
fn patterns() -> Vec<u8> {
    (0..=u16::MAX).flat_map(|index| index.wrapping_mul(40503).to_le_bytes()).collect()
}

/// With all NaNs alike, since their payloads are the processor's choice.
fn comparable(dtype: DType, bytes: &[u8]) -> Vec<u8> {
    if !dtype.is_float() {
        return bytes.to_vec();
    }
    let mut wide = vec![0f64; bytes.len() / dtype.block_bytes()];
    convert::convert(dtype, bytes, DType::F64, bytemuck::cast_slice_mut(&mut wide)).unwrap();
    wide.iter().flat_map(|&x| if x.is_nan() { f64::NAN } else { x }.to_le_bytes()).collect()
}

#[test]
fn every_pair_matches_the_plain_code_at_any_alignment() {
    let patterns = patterns();
    let pairs = DType::ALL.iter().flat_map(|&from| DType::ALL.iter().map(move |&to| (from, to)));
    for (from, to) in pairs.filter(|&(from, to)| convert::check(from, to).is_ok()) {
        // Several stages, and for plain types a last vector that is ragged.
        let count = if from.is_quantized() || to.is_quantized() { 2304 } else { 16381 };
        let mut input = patterns[..1 + from.byte_len(&[count]).unwrap()].to_vec();
        if to.is_quantized() && from != to {
            // Only weights within reach encode, and only some types can be made from them.
            let weights: Vec<_> = patterns[..count].iter().map(|&byte| f32::from(byte % 100)).collect();
            if convert::convert(DType::F32, bytemuck::cast_slice(&weights), from, &mut input[1..]).is_err() {
                continue;
            }
        }
        let mut wanted = vec![0; to.byte_len(&[count]).unwrap()];
        let is_encodable = convert::convert(from, &input[1..], to, &mut wanted).is_ok();
        for isa in Isa::available() {
            let mut found = vec![0; 1 + wanted.len()];
            assert_eq!(cast(isa, from, &input[1..], to, &mut found[1..]).is_ok(), is_encodable);
            assert!(comparable(to, &found[1..]) == comparable(to, &wanted), "{from} to {to} on {}", isa.name());
        }
    }
}
