//! Decoders against the `gguf` package, and encoders against llama.cpp's quantizer.

use half::f16;
use hotshoe_tensor::{
    DType, ErrorKind, Result,
    blocks::{self, BlockParts},
};
use proptest::{prelude::*, test_runner::RngSeed};

const ENCODED_BLOCK_TYPES: [DType; 6] = [DType::Q8_0, DType::Q6K, DType::Q5K, DType::Q5_0, DType::Q4K, DType::Q4_0];

/// The top bytes of a linear congruential generator, which is easy to repeat in Python.
fn noise(len: usize) -> Vec<u8> {
    let states = std::iter::successors(Some(1u32), |state| Some(state.wrapping_mul(1664525).wrapping_add(1013904223)));
    states.skip(1).take(len).map(|state| (state >> 24) as u8).collect()
}

/// Bell-shaped weights: `noise(4 * len).reshape(-1, 4).sum(1) - 510`.
fn bell(len: usize) -> Vec<f32> {
    noise(4 * len).chunks(4).map(|four| four.iter().copied().map(f32::from).sum::<f32>() - 510.0).collect()
}

fn decode(dtype: DType, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![0.0; bytes.len() / dtype.block_bytes() * dtype.block_len()];
    blocks::decode(dtype, bytes, &mut values).unwrap();
    values
}

fn encode(dtype: DType, values: &[f32]) -> Result<Vec<u8>> {
    let mut bytes = vec![0xa5; dtype.byte_len(&[values.len()])?];
    blocks::encode(dtype, values, &mut bytes)?;
    Ok(bytes)
}

fn rms_error(dtype: DType, values: &[f32]) -> f64 {
    let decoded = decode(dtype, &encode(dtype, values).unwrap());
    (values.iter().zip(decoded).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>() / values.len() as f64).sqrt()
}

#[test]
fn decoders_give_the_bits_that_the_gguf_package_gives() {
    // From Python:
    //   values = gguf.quants.dequantize(noise(1000 * block_bytes), type).astype("f4")
    //   for bits in np.where(np.isnan(values), 0, values.view("u4")).tolist(): h = (h * 31 + bits) % (2**61 - 1)
    let checksums: [(DType, u128); 28] = [
        (DType::F32, 0x168d75fda137dc2b),
        (DType::F16, 0x159b329de8fdf9da),
        (DType::BF16, 0x1a0efd1075fc9365),
        (DType::Q4_0, 0x17b391c2ccd677f9),
        (DType::Q4_1, 0x06a00ced22de3c1c),
        (DType::Q5_0, 0x03600d512bd6b4bb),
        (DType::Q5_1, 0x14df65bfa7d1de8f),
        (DType::Q8_0, 0x0ef5570f2d642f12),
        (DType::Q2K, 0x1001e43c89c04bcd),
        (DType::Q3K, 0x1eddf7c7ac2fb452),
        (DType::Q4K, 0x0afaae230670d9db),
        (DType::Q5K, 0x12cc1fbbcc98d725),
        (DType::Q6K, 0x08770fd8f246534c),
        (DType::IQ4NL, 0x0684c67cc4c5fdd0),
        (DType::IQ4XS, 0x0116d91b20c9a69f),
        (DType::MXFP4, 0x0279f7641604cee2),
        (DType::IQ1S, 0x1c55c6760b2952f4),
        (DType::IQ1M, 0x199938d8465c3532),
        (DType::IQ2XXS, 0x0cdce5a890f7a2d8),
        (DType::IQ2XS, 0x1277a1170a29b4f9),
        (DType::IQ2S, 0x12b7b26181f01802),
        (DType::IQ3XXS, 0x1df49b57f4601714),
        (DType::IQ3S, 0x17cb2a68a361a7f2),
        (DType::TQ1_0, 0x0aa3a8bac5429dd1),
        (DType::TQ2_0, 0x033cb9ed0ce406f2),
        (DType::Q1_0, 0x0cf2c7cc86566fde),
        (DType::Q2_0, 0x1f2f52cba01e69c0),
        (DType::NVFP4, 0x197125da568667ab),
    ];
    for (dtype, wanted) in checksums {
        let bytes = noise(1000 * dtype.block_bytes());
        let shifted = [&[0], bytes.as_slice()].concat();
        for bytes in [&bytes, &shifted[1..]] {
            let bits = decode(dtype, bytes).into_iter().map(|value| if value.is_nan() { 0 } else { value.to_bits() });
            assert_eq!(bits.fold(0, |hash, bits| (hash * 31 + u128::from(bits)) % ((1 << 61) - 1)), wanted, "{dtype}");
        }
    }
}

fn transcode(stored: DType, bytes: &[u8]) -> Result<Vec<u8>> {
    let count = bytes.len() / stored.block_bytes() * stored.block_len();
    let mut out = vec![0xa5; blocks::running_type(stored).byte_len(&[count])?];
    blocks::transcode(stored, bytes, &mut out)?;
    Ok(out)
}

#[test]
fn transcoding_adds_no_more_than_the_documented_error() {
    use DType::*;
    let cases = [
        (&[TQ1_0, TQ2_0][..], Q2K, 0.0),
        (&[Q1_0, Q2_0], Q4_0, 0.0),
        (&[IQ1M, IQ3XXS], Q6K, 0.0),
        (&[IQ1S, IQ3S], Q4K, 0.001),
        (&[IQ2XXS, IQ2XS, IQ2S], Q6K, 0.01),
        (&[NVFP4], Q8_0, 0.007),
    ];
    let norm = |values: &[f32]| values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    for (stored, running, bound) in cases.iter().flat_map(|&(all, to, bound)| all.iter().map(move |&x| (x, to, bound)))
    {
        assert_eq!(blocks::running_type(stored), running);
        let (mut wanted, mut errors) = (Vec::new(), Vec::new());
        for block in noise(2000 * stored.block_bytes()).chunks(stored.block_bytes()) {
            // Among random scales, those that stay normal float16 numbers. Each block counts alike.
            let values = decode(stored, block);
            let size = (norm(&values) / (values.len() as f64).sqrt()) as f32;
            if (0.05..1000.0).contains(&size) {
                let moved = decode(running, &transcode(stored, block).unwrap());
                errors.extend(values.iter().zip(moved).map(|(value, moved)| (value - moved) / size));
                wanted.extend(values.iter().map(|value| value / size));
            }
        }
        let error = norm(&errors) / norm(&wanted);
        assert!(wanted.len() > 20_000 && error <= bound, "{stored}: {error}");
    }
    assert!(transcode(TQ2_0, &[0xff; 66]).unwrap_err().to_string().contains("scale is NaN"));
    assert!(blocks::transcode(TQ2_0, &[0; 66], &mut [0; 83]).is_err());
}

#[test]
fn transcoded_bytes_change_only_with_the_layout_versions() {
    let mut hash = 0;
    for &stored in DType::ALL.iter().filter(|&&stored| blocks::running_type(stored) != stored) {
        let blocks = noise(100 * stored.block_bytes());
        let bytes = blocks.chunks(stored.block_bytes()).flat_map(|block| transcode(stored, block).unwrap_or_default());
        hash = bytes.fold(hash, |hash, byte| (hash * 31 + u128::from(byte)) % ((1 << 61) - 1));
    }
    assert!(
        hash == 0x897145d7ecc9681,
        "weight caches hold these bytes: raise both back ends' LAYOUT_VERSION, then record {hash:#x}"
    );
}

#[test]
fn codes_keep_their_values_or_are_refused() {
    let encode = |dtype: DType, codes: &[u8], zero, scale| {
        let mut out = vec![0xa5; dtype.byte_len(&[codes.len()])?];
        blocks::encode_codes(dtype, codes, zero, scale, &mut out).map(|()| decode(dtype, &out))
    };
    for (dtype, top, zero) in
        [(DType::Q4_0, 15, 8), (DType::Q4_0, 7, 0), (DType::Q4_1, 15, 13), (DType::Q8_0, 255, 128)]
    {
        let codes: Vec<u8> = (0..=255).map(|code| code & top).collect();
        let wanted: Vec<_> = codes.iter().map(|&code| -0.375 * (f32::from(code) - f32::from(zero))).collect();
        assert_eq!(encode(dtype, &codes, zero, -0.375).unwrap(), wanted, "{dtype}");
    }
    for (dtype, code, zero, scale) in [(DType::Q4_0, 15, 7, 1.0), (DType::Q8_0, 0, 129, 1.0), (DType::Q4_1, 0, 9, 1e4)]
    {
        assert!(encode(dtype, &[code; 32], zero, scale).is_err(), "{dtype}");
    }
}

#[test]
fn eight_and_sixty_four_bit_floats_decode() {
    // The smallest subnormal, the smallest normal, one, and the largest finite value of each 8-bit format.
    assert_eq!(decode(DType::F8E4M3, &[0x01, 0x08, 0xb8, 0x7e]), [1.0 / 512.0, 1.0 / 64.0, -1.0, 448.0]);
    assert_eq!(decode(DType::F8E5M2, &[0x01, 0x04, 0xbc, 0x7b]), [1.0 / 65536.0, 1.0 / 16384.0, -1.0, 57344.0]);
    assert!(decode(DType::F8E4M3, &[0x7f, 0xff]).iter().all(|value| value.is_nan()));
    assert_eq!(decode(DType::F8E5M2, &[0xfc]), [f32::NEG_INFINITY]);
    assert_eq!(decode(DType::F64, &0.1f64.to_le_bytes()), [0.1]);
}

#[test]
fn split_gives_raw_fields_in_element_order_and_leaves_the_rest() {
    let mut block = [0; 22];
    block[..2].copy_from_slice(&[0x34, 0x12]);
    block[2..6].copy_from_slice(&(1u32 << 17 | 1 << 31).to_le_bytes());
    block[7] = 0x93;
    let untouched = BlockParts { codes: [77; 256], scale: 77, min: 77, sub_scales: [77; 16], sub_mins: [77; 16] };
    let (mut parts, mut wanted) = (untouched.clone(), BlockParts { scale: 0x1234, ..untouched });
    wanted.codes[..32].fill(0);
    (wanted.codes[1], wanted.codes[17], wanted.codes[31]) = (3, 16 + 9, 16);
    blocks::split(DType::Q5_0, &block, &mut parts).unwrap();
    assert_eq!(parts, wanted);
}

#[test]
fn each_type_works_or_is_refused_by_name() {
    for &dtype in DType::ALL {
        let (mut block, mut values) = (vec![0; dtype.block_bytes()], vec![0.0; dtype.block_len()]);
        let splits = blocks::split(dtype, &block, &mut BlockParts::default());
        let runs_as_stored = blocks::can_decode(dtype) && blocks::running_type(dtype) == dtype;
        assert_eq!(splits.is_ok(), dtype.is_quantized() && runs_as_stored, "{dtype}");
        for (works, result) in [
            (blocks::can_decode(dtype), blocks::decode(dtype, &block, &mut values)),
            (blocks::can_encode(dtype), blocks::encode(dtype, &values, &mut block)),
        ] {
            assert_eq!(result.is_ok(), works, "{dtype}");
            if let Err(error) = result {
                assert_eq!(error.kind(), ErrorKind::Unsupported);
                assert!(error.to_string().contains(&format!("code {dtype};")), "{error}");
            }
        }
    }
}

#[test]
fn wrong_lengths_are_refused() {
    assert!(blocks::split(DType::Q4_0, &[0; 17], &mut BlockParts::default()).is_err());
    assert!(blocks::decode(DType::Q4_0, &[0; 18], &mut [0.0; 64]).is_err());
    assert!(blocks::decode(DType::Q4_0, &[0; 18], &mut [0.0; 33]).is_err());
    assert!(blocks::decode(DType::F16, &[0; 3], &mut [0.0; 1]).is_err());
    assert!(blocks::encode(DType::Q4K, &[0.0; 32], &mut [0; 18]).is_err());
    assert!(blocks::encode_int8_row(&[0.0; 32], &mut [0; 32]).is_err());
}

#[test]
fn encoders_are_within_two_percent_of_llama_cpp() {
    // The RMS error of `ggml_quantize_chunk` with no importance matrix, on the same weights.
    let references = [
        (DType::Q8_0, 0.7487),
        (DType::Q6K, 2.5303),
        (DType::Q5K, 5.1354),
        (DType::Q5_0, 5.9975),
        (DType::Q4K, 10.1817),
        (DType::Q4_0, 12.1060),
    ];
    for (dtype, reference) in references {
        let error = rms_error(dtype, &bell(16384));
        assert!(error <= 1.02 * reference, "{dtype}: {error} against {reference}");
    }
}

#[test]
fn floats_round_to_nearest_even() {
    let halfway = |step: f32| [1.0 + step / 2.0, 1.0 + 3.0 * step / 2.0, -2.0];
    assert_eq!(encode(DType::F16, &halfway(1.0 / 1024.0)).unwrap(), [0x00, 0x3c, 0x02, 0x3c, 0x00, 0xc0]);
    assert_eq!(encode(DType::BF16, &halfway(1.0 / 128.0)).unwrap(), [0x80, 0x3f, 0x82, 0x3f, 0x00, 0xc0]);
    // Integers this small are exact in both, and the length is not a whole number of chunks.
    let exact: Vec<f32> = noise(1001).into_iter().map(f32::from).collect();
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        assert_eq!(rms_error(dtype, &exact), 0.0);
    }
}

#[test]
fn flat_and_ternary_blocks_survive() {
    let ternary: Vec<f32> = noise(256).into_iter().map(|byte| f32::from(byte % 3) - 1.0).collect();
    for dtype in ENCODED_BLOCK_TYPES {
        assert_eq!(rms_error(dtype, &[0.0; 256]), 0.0);
        for level in [0.7, -0.7] {
            assert!(rms_error(dtype, &[level; 256]) < 1e-3, "{dtype} at {level}");
        }
        assert!(rms_error(dtype, &[1e-42; 256]) < 1e-41, "{dtype}");
    }
    for dtype in [DType::Q8_0, DType::Q5K, DType::Q4K] {
        assert!(rms_error(dtype, &ternary) < 2e-3, "{dtype}");
    }
}

#[test]
fn weights_out_of_reach_are_refused() {
    let with = |weight| [&bell(300)[..], &[weight], &bell(211)].concat();
    for &dtype in DType::ALL.iter().filter(|&&dtype| blocks::can_encode(dtype)) {
        for weight in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert!(encode(dtype, &with(weight)).unwrap_err().to_string().contains("only finite"), "{dtype}");
        }
    }
    let cases =
        ENCODED_BLOCK_TYPES.into_iter().flat_map(|dtype| [1e9, -1e9, 1e25, f32::MAX, f32::MIN].map(|w| (dtype, w)));
    for (dtype, weight) in cases.chain([(DType::F16, -65520.0), (DType::BF16, f32::MAX)]) {
        let message = encode(dtype, &with(weight)).unwrap_err().to_string();
        assert!(message.contains(&format!("{:e} is too large for {dtype}", weight.abs())), "{message}");
    }
    assert!(encode(DType::F16, &with(65504.0)).is_ok());
    for weight in [f32::NAN, 1e7] {
        assert!(blocks::encode_int8_row(&with(weight), &mut [0; 16 * 34]).is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_weight_comes_back_within_a_step_and_a_half(
        unit in prop::collection::vec(-1.0f32..1.0, 512),
        shift in -1.0f32..1.0,
        exponent in -14..16,
    ) {
        let values: Vec<f32> = unit.iter().map(|value| (value + shift) * 2f32.powi(exponent)).collect();
        let largest = values.iter().fold(0f32, |largest, value| largest.max(value.abs()));
        for (dtype, steps) in ENCODED_BLOCK_TYPES.into_iter().zip([127.0, 31.0, 15.0, 15.0, 7.0, 7.0]) {
            for (value, decoded) in values.iter().zip(decode(dtype, &encode(dtype, &values)?)) {
                prop_assert!((value - decoded).abs() <= 1.5 * largest / steps, "{dtype}: {value} became {decoded}");
            }
        }
    }

    #[test]
    fn an_int8_row_has_one_scale(unit in prop::collection::vec(-1.0f32..1.0, 96), exponent in -24..20) {
        let row: Vec<f32> = unit.iter().map(|value| value * 2f32.powi(exponent)).collect();
        let mut bytes = [0; 3 * 34];
        blocks::encode_int8_row(&row, &mut bytes)?;
        let scale = f16::from_le_bytes([bytes[0], bytes[1]]).to_f32();
        let half_norms = |values: &[f32]| -> Vec<f32> {
            let norm = |block: &[f32], half| (0..32).filter(|i| i / 2 % 2 == half).map(|i| block[i].powi(2)).sum::<f32>().sqrt();
            values.chunks(32).flat_map(|block| [norm(block, 0), norm(block, 1)]).collect()
        };
        let for_norms = half_norms(&row).into_iter().fold(0.0, f32::max) / 237.0;
        prop_assert!(scale <= for_norms.max(2f32.powi(exponent) / 126.0) + f16::MIN_POSITIVE_SUBNORMAL.to_f32());
        let codes: Vec<_> = bytes.chunks(34).flat_map(|block| &block[2..]).map(|&code| f32::from(code as i8)).collect();
        prop_assert!(half_norms(&codes).iter().all(|&norm| norm <= f32::from(blocks::INT8_ROW_NORM)));
        for block in bytes.chunks(34) {
            prop_assert_eq!(&block[..2], &bytes[..2]);
            prop_assert!(!block[2..].contains(&(i8::MIN as u8)));
        }
        for (value, decoded) in row.iter().zip(decode(DType::Q8_0, &bytes)) {
            prop_assert!((value - decoded).abs() <= 0.5001 * scale);
        }
    }
}
