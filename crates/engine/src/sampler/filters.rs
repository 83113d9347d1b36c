//! Temperature, top-k, top-p and min-p, in that order, without sorting the vocabulary.
//!
//! A token's weight is its probability as a share of the likeliest token's. Each filter comes down to a floor, on
//! logits or on weights, so tokens that tie stay or go together.

use super::scan;
use crate::GenerateOptions;

pub(super) struct Filters {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    /// The ids that pass the floor on logits, in order.
    survivors: Vec<u32>,
    scratch: Vec<f32>,
}

impl Filters {
    /// `None` when decoding is greedy.
    pub fn new(options: &GenerateOptions) -> Option<Self> {
        Some(Self {
            temperature: options.temperature.filter(|&temperature| temperature > 0.0)?,
            top_k: options.top_k.unwrap_or(0),
            top_p: options.top_p.unwrap_or(1.0),
            min_p: options.min_p.unwrap_or(0.0),
            survivors: Vec::new(),
            scratch: Vec::new(),
        })
    }

    /// The token that lies `fraction` of the way through the filtered distribution, in order of id.
    ///
    /// `best` is the largest of `logits`, which are overwritten.
    pub fn draw(&mut self, logits: &mut [f32], best: f32, fraction: f64) -> u32 {
        let Some(floor) = self.logit_floor(logits, best) else {
            return self.draw_among(logits, best, fraction) as u32;
        };
        self.survivors.clear();
        scan::positions(logits, |logit| logit >= floor).for_each(|id| self.survivors.push(id as u32));
        for (index, &id) in self.survivors.iter().enumerate() {
            logits[index] = logits[id as usize];
        }
        let count = self.survivors.len();
        let index = self.draw_among(&mut logits[..count], best, fraction);
        self.survivors[index]
    }

    /// A logit below which tokens need not be weighed at all.
    fn logit_floor(&mut self, logits: &[f32], best: f32) -> Option<f32> {
        if (1..logits.len()).contains(&self.top_k) {
            Some(scan::kth_largest(logits, self.top_k, &mut self.scratch))
        } else if self.min_p > 0.0 && self.top_p == 1.0 {
            // Low enough to be safe from rounding; the weights make the exact cut.
            Some((best + self.temperature * (self.min_p.ln() - 0.01)).next_down())
        } else {
            None
        }
    }

    fn draw_among(&mut self, logits: &mut [f32], best: f32, fraction: f64) -> usize {
        let temperature = self.temperature;
        logits.iter_mut().for_each(|logit| *logit = scan::exp((*logit - best) / temperature));
        let weights = &*logits;
        let nucleus_floor = if self.top_p < 1.0 { self.nucleus_floor(weights) } else { 0.0 };
        scan::pick(weights, nucleus_floor.max(self.min_p).max(f32::MIN_POSITIVE), fraction)
    }

    /// The least weight among the fewest heaviest that hold `top_p` of the total.
    fn nucleus_floor(&mut self, weights: &[f32]) -> f32 {
        let total = scan::sum(weights, |weight| weight);
        let mut wanted = f64::from(self.top_p) * total;
        // Weights below this cannot add up to the share that is left out, so none of them is in the nucleus.
        let negligible = ((total - wanted) / weights.len() as f64) as f32;
        self.scratch.clear();
        scan::positions(weights, |weight| weight >= negligible).for_each(|index| self.scratch.push(weights[index]));

        // Quickselect by mass: split at the median and go on in the half where `wanted` runs out.
        let mut undecided = &mut self.scratch[..];
        while undecided.len() > 1 {
            let middle = undecided.len() / 2;
            undecided.select_nth_unstable_by(middle, |a, b| b.total_cmp(a));
            let (heavier, lighter) = undecided.split_at_mut(middle);
            let mass = scan::sum(heavier, |weight| weight);
            if mass >= wanted {
                undecided = heavier;
            } else {
                wanted -= mass;
                undecided = lighter;
            }
        }
        undecided.first().copied().unwrap_or(1.0)
    }
}
