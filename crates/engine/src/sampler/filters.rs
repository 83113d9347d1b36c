//! Temperature, top-k, top-p and min-p, in that order, without sorting the vocabulary.
//!
//! A token's weight is its probability as a share of the likeliest token's. Each filter comes down to a floor, on
//! logits or on weights, so tokens that tie stay or go together.

use std::ops::ControlFlow;

use hotshoe_kernels::{Isa, sampling};

use crate::GenerateOptions;

/// Gathering tokens pays where at most one in this many is left.
const SPARSE: usize = 8;

#[derive(Clone)]
pub(super) struct Filters {
    isa: Isa,
    pub temperature: f32,
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    /// The ids that pass the floor on logits, in order.
    survivors: Vec<u32>,
    scratch: Vec<f32>,
}

impl Filters {
    /// `None` when decoding is greedy.
    pub fn new(isa: Isa, options: &GenerateOptions) -> Option<Self> {
        Some(Self {
            isa,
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
        if !self.find_survivors(logits, best) {
            return self.draw_among(logits, best, fraction) as u32;
        }
        for (index, &id) in self.survivors.iter().enumerate() {
            logits[index] = logits[id as usize];
        }
        let count = self.survivors.len();
        let index = self.draw_among(&mut logits[..count], best, fraction);
        self.survivors[index]
    }

    /// Lists the only tokens that need to be weighed, if `top_k` or `min_p` rule the others out.
    fn find_survivors(&mut self, logits: &[f32], best: f32) -> bool {
        let (floor, limit) = if (1..logits.len()).contains(&self.top_k) {
            (sampling::kth_largest(self.isa, logits, self.top_k, &mut self.scratch), logits.len())
        } else if self.min_p > 0.0 && self.top_p == 1.0 {
            // Low enough to be safe from rounding; the weights make the exact cut.
            ((best + self.temperature * (self.min_p.ln() - 0.01)).next_down(), logits.len() / SPARSE)
        } else {
            return false;
        };
        sampling::select(self.isa, logits, floor..=best, limit, &mut self.survivors)
    }

    fn draw_among(&mut self, logits: &mut [f32], best: f32, fraction: f64) -> usize {
        let total = sampling::weigh(self.isa, logits, best, self.temperature);
        let weights = &*logits;
        let nucleus_floor = if self.top_p < 1.0 { self.nucleus_floor(weights, total) } else { 0.0 };
        let floor = nucleus_floor.max(self.min_p);
        let mass = if floor > 0.0 { sampling::mass(self.isa, weights, floor) } else { total };
        sampling::pick(self.isa, weights, floor.max(f32::MIN_POSITIVE), fraction * mass)
    }

    /// The least weight among the fewest heaviest that hold `top_p` of the `total`.
    fn nucleus_floor(&mut self, weights: &[f32], total: f64) -> f32 {
        let wanted = f64::from(self.top_p) * total;
        // Weights below this cannot add up to the share that is left out, so none of them is in the nucleus.
        let negligible = ((total - wanted) / weights.len() as f64) as f32;

        let mut search = Bisection { low: negligible.clamp(f32::MIN_POSITIVE, 1.0), high: 1.0, wanted, mass: total };
        search.narrow(self.isa, weights);
        self.scratch.clear();
        if search.low < search.high {
            let _ = sampling::visit(self.isa, weights, search.low..=search.high, |index| {
                self.scratch.push(weights[index]);
                ControlFlow::<()>::Continue(())
            });
        }
        while search.low < search.high && !self.scratch.is_empty() {
            search.narrow(self.isa, &self.scratch);
            self.scratch.retain(|weight| (search.low..=search.high).contains(weight));
        }
        search.low
    }
}

/// The search for the highest floor whose weights add up to `wanted`. It lies in `low..=high`.
struct Bisection {
    low: f32,
    high: f32,
    wanted: f64,
    /// At least the sum of the weights within the range.
    mass: f64,
}

impl Bisection {
    /// Halves the range until it is one number, or holds so few of `weights` that they are worth gathering.
    ///
    /// Those above the range are then taken off `wanted`, so the next call must be given only those within it.
    fn narrow(&mut self, isa: Isa, weights: &[f32]) {
        let (mut from_low, mut above_high) = (self.mass, 0.0);
        while self.low < self.high {
            // Weights order as their bits do, so the whole search takes at most 30 steps.
            let middle = f32::from_bits((self.low.to_bits() + self.high.to_bits()).div_ceil(2));
            match sampling::mass(isa, weights, middle) {
                mass if mass >= self.wanted => (self.low, from_low) = (middle, mass),
                mass => (self.high, above_high) = (middle.next_down(), mass),
            }
            let most_within = (from_low - above_high) / f64::from(self.low);
            if most_within <= (weights.len() / SPARSE) as f64 {
                break;
            }
        }
        (self.wanted, self.mass) = (self.wanted - above_high, from_low - above_high);
    }
}
