//! One channel at any rate to 16 kHz, with no shift in time.
//!
//! A block's spectrum is cut off or padded, and transformed back at the new length. That wraps the block's ends round,
//! so blocks overlap by a margin, which is thrown away.

use std::sync::Arc;

use hotshoe_tensor::Result;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex, num_complex::Complex32};

use crate::{SAMPLE_RATE, misused};

/// The share of the band over which the gain falls to 0.
const FADE: f32 = 0.05;
/// The samples, at the lower rate, in which the ringing of that fade falls below 1e-6.
const LEAST_MARGIN: usize = 256;
const MARGINS_IN_BLOCK: usize = 8;

/// None at the right rate.
pub(crate) struct Resampler(Option<Filter>);

struct Filter {
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
    /// For the frequencies that both rates have.
    gains: Vec<f32>,
    /// Less than a block of input, from the start of the next one's margin.
    waiting: Vec<f32>,
}

impl Resampler {
    pub fn new(rate: u32) -> Self {
        Self((rate != SAMPLE_RATE).then(|| Filter::new(rate as usize, SAMPLE_RATE as usize)))
    }

    /// Appends to `output` as much as is known after `input`.
    pub fn push(&mut self, input: &[f32], output: &mut Vec<f32>) -> Result<()> {
        let Some(filter) = &mut self.0 else {
            output.extend_from_slice(input);
            return Ok(());
        };
        filter.waiting.extend_from_slice(input);
        filter.run(output)
    }

    /// Appends the rest, so that the output lasts as long as the input.
    pub fn finish(self, output: &mut Vec<f32>) -> Result<()> {
        let Some(mut filter) = self.0 else { return Ok(()) };
        let (from, to) = (filter.forward.len(), filter.inverse.len());
        let length = output.len() + ((filter.waiting.len() - from / MARGINS_IN_BLOCK) * to).div_ceil(from);
        filter.waiting.resize(filter.waiting.len() + from - 1, 0.0);
        filter.run(output).map(|()| output.truncate(length))
    }
}

impl Filter {
    fn new(from: usize, to: usize) -> Self {
        // A margin is a whole number of periods, in each of which both rates have a whole number of samples.
        let is_common = |count: &usize| to.is_multiple_of(*count) && from.is_multiple_of(*count);
        let periods_in_second = (1..=to).rfind(is_common).unwrap_or(1);
        let periods = LEAST_MARGIN.div_ceil(from.min(to) / periods_in_second).next_power_of_two();
        let [from, to] = [from, to].map(|rate| rate / periods_in_second * periods * MARGINS_IN_BLOCK);
        let bins = from.min(to) / 2;
        let gain = |bin: usize| smooth_step(((1.0 - bin as f32 / bins as f32) / FADE).min(1.0)) / from as f32;
        let mut planner = RealFftPlanner::new();
        let (forward, inverse) = (planner.plan_fft_forward(from), planner.plan_fft_inverse(to));
        Self { forward, inverse, gains: (0..bins).map(gain).collect(), waiting: vec![0.0; from / MARGINS_IN_BLOCK] }
    }

    fn run(&mut self, output: &mut Vec<f32>) -> Result<()> {
        let (from, to) = (self.forward.len(), self.inverse.len());
        while self.waiting.len() >= from {
            let (mut block, mut spectrum) = (self.waiting[..from].to_vec(), self.forward.make_output_vec());
            self.forward.process(&mut block, &mut spectrum).map_err(misused)?;
            spectrum.truncate(self.gains.len());
            spectrum.iter_mut().zip(&self.gains).for_each(|(bin, gain)| *bin *= gain);
            spectrum.resize(self.inverse.complex_len(), Complex32::ZERO);
            block.resize(to, 0.0);
            self.inverse.process(&mut spectrum, &mut block).map_err(misused)?;
            output.extend_from_slice(&block[to / MARGINS_IN_BLOCK..to - to / MARGINS_IN_BLOCK]);
            self.waiting.drain(..from - 2 * from / MARGINS_IN_BLOCK);
        }
        Ok(())
    }
}

/// Rises from 0 to 1 as `x` does, with three derivatives that are 0 at both ends.
fn smooth_step(x: f32) -> f32 {
    x.powi(4) * (35.0 - x * (84.0 - x * (70.0 - x * 20.0)))
}
