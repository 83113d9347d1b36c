//! Rounds floats to uint8 with one scale and one zero.

use crate::{
    Isa,
    isa::with_simd,
    simd::{LANES, Simd, load_padded},
};

/// The lowest and the highest of `values` and zero.
pub fn range(isa: Isa, values: &[f32]) -> (f32, f32) {
    with_simd!(isa, |s| {
        let (mut lowest, mut highest) = (s.splat(0.0), s.splat(0.0));
        for values in values.chunks(LANES) {
            let vector = load_padded(s, values);
            (lowest, highest) = (s.min(vector, lowest), s.max(vector, highest));
        }
        (-s.reduce_max(s.sub(s.splat(0.0), lowest)), s.reduce_max(highest))
    })
}

/// `round(values / scale) + zero`, held within a byte.
pub fn quantize(isa: Isa, values: &[f32], scale: f32, zero: u8, out: &mut [u8]) {
    with_simd!(isa, |s| {
        let zero = f32::from(zero);
        for (values, out) in values.chunks(LANES).zip(out.chunks_mut(LANES)) {
            let steps = s.div(load_padded(s, values), s.splat(scale));
            let steps = s.convert(s.round(s.min(s.max(steps, s.splat(-zero)), s.splat(255.0 - zero))));
            let signed = s.narrow_i8(s.round(s.add(steps, s.splat(zero - 128.0))));
            let codes: [u8; LANES] = bytemuck::cast([0, 1, 2, 3].map(|word| signed[word] ^ 0x8080_8080));
            match out.first_chunk_mut() {
                Some(whole) => *whole = codes,
                None => out.copy_from_slice(&codes[..out.len()]),
            }
        }
    })
}
