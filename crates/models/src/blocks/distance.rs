//! T5's learnt bias for the distance between two tokens, as the table that attention takes.

use hotshoe_graph::ValueId;
use hotshoe_tensor::{DType, Result};

use super::WEIGHT;
use crate::{config::Config, name::Name, recipe::Recipe, scope::Scope};

const COUNT: Name = Name::folder("relative_attention_num_buckets");
const RADIUS: Name = Name::folder("relative_attention_max_distance");
const MOST_RADIUS: usize = 1 << 16;

/// Distances share a bias in buckets: one each for the near ones, and ever wider ones up to `radius`.
#[derive(Clone, Copy, Debug)]
pub struct Buckets {
    count: usize,
    radius: usize,
}

impl Buckets {
    pub fn read(config: &Config) -> Result<Self> {
        let count = config.integer(COUNT, 4..=MOST_RADIUS)?.unwrap_or(32);
        let radius = config.integer(RADIUS, 1..=MOST_RADIUS)?.unwrap_or(128);
        if radius <= count / 2 {
            return Err(config.invalid(RADIUS, format_args!("more than half of the {count} buckets")));
        }
        Ok(Self { count, radius })
    }

    /// `[heads, 2 * radius + 1]`, from the stored `[buckets, heads]`. Both directions share the buckets unless `is_causal`.
    pub fn table(self, scope: &Scope, heads: usize, is_causal: bool) -> Result<ValueId> {
        let (stored, columns) = (scope.stored_as(WEIGHT, &[self.count, heads])?, 2 * self.radius + 1);
        let how = format!("by distance up to {}, causal {is_causal}", self.radius);
        scope.declare(Recipe::filled(vec![stored], how, (DType::F32, vec![heads, columns]), move |inputs, out| {
            let biases = inputs[0].to_f32_vec()?;
            for (index, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
                let ahead = (index % columns) as isize - self.radius as isize;
                *out = biases[self.bucket(ahead, is_causal) * heads + index / columns].to_le_bytes();
            }
            Ok(())
        }))
    }

    /// For a key that is this far `ahead` of its query. The edges of buckets depend on rounding as `transformers` does.
    fn bucket(self, ahead: isize, is_causal: bool) -> usize {
        let (count, distance) = if is_causal { (self.count, ahead.min(0)) } else { (self.count / 2, ahead) };
        let (exact, distance) = (count / 2, distance.unsigned_abs());
        let share = (distance as f32 / exact as f32).ln() / (self.radius as f64 / exact as f64).ln() as f32;
        let bucket = if distance < exact { distance } else { exact + (share * (count - exact) as f32) as usize };
        bucket.min(count - 1) + if ahead > 0 && !is_causal { count } else { 0 }
    }
}
