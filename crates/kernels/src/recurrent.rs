//! The gated delta rule, a token at a time, so that prefill and decode have the same bits.
//!
//! The columns of a head's state never mix. So the state is cut into *bands* of 32 columns, which stay in the L1 cache
//! while all tokens pass over them, and whose lanes are columns, so that no result needs a horizontal sum.

use crate::{
    Isa,
    isa::with_simd,
    simd::{LANES, Lanes, Simd, load_padded, store_cut},
};

const VECTORS: usize = 2;
/// The columns of a band.
pub const BAND: usize = VECTORS * LANES;

/// One row of a band.
pub type BandRow = [Lanes; VECTORS];

/// The numbers of one token that all bands of a head share.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Gates {
    decay: f32,
    strength: f32,
    /// These two normalize the query and the key, which are read as they are.
    query_scale: f32,
    key_scale: f32,
    /// The product of the two, before that.
    overlap: f32,
}

impl Gates {
    /// `epsilon` is added to the sums of squares.
    pub fn new(isa: Isa, [query, key]: [&[f32]; 2], [decay, strength]: [f32; 2], epsilon: f32) -> Self {
        let [queries, keys, overlap] = with_simd!(isa, |s| {
            let mut sums = [s.splat(0.0); 3];
            for (query, key) in query.chunks(LANES).zip(key.chunks(LANES)) {
                let (query, key) = (load_padded(s, query), load_padded(s, key));
                sums = [s.mul_add(query, query, sums[0]), s.mul_add(key, key, sums[1]), s.mul_add(query, key, sums[2])];
            }
            [s.reduce_sum(sums[0]), s.reduce_sum(sums[1]), s.reduce_sum(sums[2])]
        });
        let query_scale = ((queries + epsilon) * key.len() as f32).sqrt().recip();
        Self { decay, strength, query_scale, key_scale: (keys + epsilon).sqrt().recip(), overlap }
    }

    /// Passes the token over one band, which has a row for each dimension of the key, and writes the band's `out`.
    ///
    /// The new state goes to `band`. The old one is `before`, or else `band` itself. `value` is as long as `out`.
    pub fn step(
        &self,
        isa: Isa,
        [query, key, value]: [&[f32]; 3],
        (before, band): (Option<&[BandRow]>, &mut [BandRow]),
        out: &mut [f32],
    ) {
        with_simd!(isa, |s| {
            let (mut recalled, mut read) = ([s.splat(0.0); VECTORS], [s.splat(0.0); VECTORS]);
            for ((row, &query), &key) in before.unwrap_or(band).iter().zip(query).zip(key) {
                for vector in 0..VECTORS {
                    let old = s.load(&row[vector]);
                    recalled[vector] = s.mul_add(old, s.splat(key), recalled[vector]);
                    read[vector] = s.mul_add(old, s.splat(query), read[vector]);
                }
            }
            // What each row gains for each unit of its key. The result follows from it, with no third pass.
            let (decay, mut change) = (s.splat(self.decay), [s.splat(0.0); VECTORS]);
            for vector in 0..out.len().div_ceil(LANES).min(VECTORS) {
                let value = load_padded(s, &value[vector * LANES..]);
                let surprise = s.mul_add(recalled[vector], s.splat(-self.decay * self.key_scale), value);
                change[vector] = s.mul(surprise, s.splat(self.strength * self.key_scale));
                let result = s.mul_add(change[vector], s.splat(self.overlap), s.mul(read[vector], decay));
                store_cut(s, s.mul(result, s.splat(self.query_scale)), &mut out[vector * LANES..]);
            }
            match before {
                Some(before) => {
                    for ((row, old), &key) in band.iter_mut().zip(before).zip(key) {
                        *row = updated(s, old, decay, key, change);
                    }
                }
                None => {
                    for (row, &key) in band.iter_mut().zip(key) {
                        *row = updated(s, row, decay, key, change);
                    }
                }
            }
        })
    }
}

#[inline(always)]
fn updated<S: Simd>(s: S, old: &BandRow, decay: S::Floats, key: f32, change: [S::Floats; VECTORS]) -> BandRow {
    let mut new = [[0.0; LANES]; VECTORS];
    for vector in 0..VECTORS {
        new[vector] = s.store(s.mul_add(s.splat(key), change[vector], s.mul(s.load(&old[vector]), decay)));
    }
    new
}
