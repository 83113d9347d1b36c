//! Kernels that work on one token's row at a time. The slices of one call are equally long unless noted.

use crate::{
    Isa,
    isa::with_simd,
    simd::{Simd, load_padded},
};

/// Divides each run of `scale.len()` values by its root mean square and multiplies it by `scale`.
pub fn rms_norm(isa: Isa, input: &[f32], scale: &[f32], epsilon: f32, out: &mut [f32]) {
    with_simd!(isa, |s| {
        for (run, out) in input.chunks_exact(scale.len()).zip(out.chunks_exact_mut(scale.len())) {
            let (vectors, tail) = run.as_chunks();
            let tail = load_padded(s, tail);
            let mut squares = s.mul(tail, tail);
            for vector in vectors {
                squares = s.mul_add(s.load(vector), s.load(vector), squares);
            }
            let inverse = 1.0 / (s.reduce_sum(squares) / run.len() as f32 + epsilon).sqrt();
            for ((out, x), scale) in out.iter_mut().zip(run).zip(scale) {
                *out = x * inverse * scale;
            }
        }
    })
}

/// `out += addend`.
pub fn add(isa: Isa, addend: &[f32], out: &mut [f32]) {
    with_simd!(isa, |_s| {
        for (out, addend) in out.iter_mut().zip(addend) {
            *out += addend;
        }
    })
}

/// `out += factor * addend`.
pub fn add_scaled(isa: Isa, factor: f32, addend: &[f32], out: &mut [f32]) {
    with_simd!(isa, |_s| {
        for (out, addend) in out.iter_mut().zip(addend) {
            *out += factor * addend;
        }
    })
}

/// `out += factors * addend`.
pub fn add_products(isa: Isa, factors: &[f32], addend: &[f32], out: &mut [f32]) {
    with_simd!(isa, |_s| {
        for ((out, addend), factor) in out.iter_mut().zip(addend).zip(factors) {
            *out += factor * addend;
        }
    })
}

/// Rotates values `i` and `i + pairs` of each head. `rotations` holds `pairs` cosines and then as many sines.
pub fn rope_halves(isa: Isa, input: &[f32], rotations: &[f32], head_dim: usize, out: &mut [f32]) {
    let pairs = rotations.len() / 2;
    let (cos, sin) = (&rotations[..pairs], &rotations[pairs..][..pairs]);
    with_simd!(isa, |_s| {
        for (head, out) in input.chunks_exact(head_dim).zip(out.chunks_exact_mut(head_dim)) {
            let (x, y) = (&head[..pairs], &head[pairs..][..pairs]);
            let (new_x, new_y) = out[..2 * pairs].split_at_mut(pairs);
            for i in 0..pairs {
                (new_x[i], new_y[i]) = (x[i] * cos[i] - y[i] * sin[i], y[i] * cos[i] + x[i] * sin[i]);
            }
            out[2 * pairs..].copy_from_slice(&head[2 * pairs..]);
        }
    })
}

/// [`rope_halves`], but for values `2i` and `2i + 1`.
pub fn rope_adjacent(isa: Isa, input: &[f32], rotations: &[f32], head_dim: usize, out: &mut [f32]) {
    let (cos, sin) = rotations.split_at(rotations.len() / 2);
    with_simd!(isa, |_s| {
        for (head, out) in input.chunks_exact(head_dim).zip(out.chunks_exact_mut(head_dim)) {
            let pairs = head.as_chunks().0.iter().zip(out.as_chunks_mut().0);
            for ((&[x, y], new), (cos, sin)) in pairs.zip(cos.iter().zip(sin)) {
                *new = [x * cos - y * sin, y * cos + x * sin];
            }
            out[rotations.len()..].copy_from_slice(&head[rotations.len()..]);
        }
    })
}
