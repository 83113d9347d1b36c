//! Kernels that work on one token's row at a time. The slices of one call are equally long unless noted.

use std::f32::consts::{FRAC_2_PI, LOG2_E};

use crate::{
    Isa,
    isa::with_simd,
    simd::{LANES, Simd, exp2, load_padded},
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

/// `silu(gate) * up`.
pub fn silu_gate(isa: Isa, gate: &[f32], up: &[f32], out: &mut [f32]) {
    with_simd!(isa, |s| sigmoid_gate(s, [1.0, 0.0], gate, up, out))
}

/// `gelu(gate) * up` in GELU's tanh form, by way of `1 + tanh(y) = 2 * sigmoid(2y)`.
pub fn gelu_tanh_gate(isa: Isa, gate: &[f32], up: &[f32], out: &mut [f32]) {
    let linear = 2.0 * FRAC_2_PI.sqrt();
    with_simd!(isa, |s| sigmoid_gate(s, [linear, linear * 0.044715], gate, up, out))
}

/// `x * sigmoid(linear * x + cubic * x³) * up`, where `x` is the gate.
#[inline(always)]
fn sigmoid_gate<S: Simd>(s: S, [linear, cubic]: [f32; 2], gate: &[f32], up: &[f32], out: &mut [f32]) {
    let (linear, cubic) = (s.splat(-LOG2_E * linear), s.splat(-LOG2_E * cubic));
    for ((gate, up), out) in gate.chunks(LANES).zip(up.chunks(LANES)).zip(out.chunks_mut(LANES)) {
        let x = load_padded(s, gate);
        let decay = exp2(s, s.mul(x, s.mul_add(s.mul(cubic, x), x, linear)));
        let gated = s.store(s.mul(s.div(x, s.add(s.splat(1.0), decay)), load_padded(s, up)));
        match out.first_chunk_mut() {
            Some(whole) => *whole = gated,
            None => out.copy_from_slice(&gated[..out.len()]),
        }
    }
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
