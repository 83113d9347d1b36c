//! Whisper's mel frames of a signal, as they come.

use std::{f64::consts::TAU, sync::Arc};

use hotshoe_tensor::Result;
use realfft::{RealFftPlanner, RealToComplex, num_complex::Complex32};

use crate::{Audio, FRAME_RATE, SAMPLE_RATE, Signal, misused};

/// The samples from one frame's centre to the next.
pub(crate) const HOP: usize = SAMPLE_RATE as usize / FRAME_RATE;
/// The samples that a frame sees.
const WIDTH: usize = 400;
const BINS: usize = WIDTH / 2 + 1;

/// The power in each mel band of each frame. Frame `i` is centred on sample `i * HOP`, with the signal mirrored at its
/// ends, and there is one for each whole hop.
pub(crate) struct Frames {
    /// None once it has ended.
    signal: Option<Signal>,
    /// From the first sample that the next frame sees.
    samples: Vec<f32>,
    /// The samples that the signal has given.
    pub heard: usize,
    /// A signal is padded with silence to this many samples.
    least: usize,
    made: usize,
    bank: Bank,
}

impl Frames {
    /// Gives at least `least_frames`, which must be 2 or more.
    pub fn open(audio: &Audio, bands: usize, least_frames: usize) -> Result<Self> {
        let (signal, least, bank) = (Some(Signal::open(audio)?), least_frames * HOP, Bank::new(bands));
        Ok(Self { signal, samples: vec![0.0; WIDTH / 2], heard: 0, least, made: 0, bank })
    }

    /// Appends the next frames to `power`, as `[frames, bands]`, and tells whether more are to come.
    pub fn read(&mut self, power: &mut Vec<f32>) -> Result<bool> {
        let Some(signal) = &mut self.signal else { return Ok(false) };
        let before = self.samples.len();
        let has_more = signal.read(&mut self.samples)?;
        self.heard += self.samples.len() - before;
        if !has_more {
            self.signal = None;
            let length = self.samples.len() + self.least.saturating_sub(self.heard);
            self.samples.resize(length, 0.0);
            self.samples.extend_from_within(length - 1 - WIDTH / 2..length - 1);
            self.samples[length..].reverse();
        }
        if self.made == 0 && self.samples.len() > WIDTH {
            (0..WIDTH / 2).for_each(|index| self.samples[index] = self.samples[WIDTH - index]);
        }
        // A frame waits for one sample more than it sees, which the first needs for its mirror.
        let ready = match has_more {
            true => self.samples.len().saturating_sub(WIDTH).div_ceil(HOP),
            false => self.heard.max(self.least) / HOP - self.made,
        };
        for frame in self.samples.windows(WIDTH).step_by(HOP).take(ready) {
            self.bank.apply(frame, power)?;
        }
        self.samples.drain(..ready * HOP);
        self.made += ready;
        Ok(has_more)
    }
}

/// A Hann window, a Fourier transform and triangular filters.
struct Bank {
    window: [f32; WIDTH],
    transform: Arc<dyn RealToComplex<f32>>,
    scratch: Vec<Complex32>,
    /// Each band's first bin, and its weights from there on.
    filters: Vec<(usize, Vec<f32>)>,
}

impl Bank {
    fn new(bands: usize) -> Self {
        let window = std::array::from_fn(|index| (0.5 - 0.5 * (TAU * index as f64 / WIDTH as f64).cos()) as f32);
        let transform = RealFftPlanner::new().plan_fft_forward(WIDTH);
        let highest = to_mel(f64::from(SAMPLE_RATE) / 2.0);
        let edges = Vec::from_iter((0..bands + 2).map(|edge| to_hertz(highest * edge as f64 / (bands + 1) as f64)));
        let filters = edges.array_windows().map(triangle).collect();
        Self { window, scratch: transform.make_scratch_vec(), transform, filters }
    }

    fn apply(&mut self, frame: &[f32], power: &mut Vec<f32>) -> Result<()> {
        let (mut windowed, mut spectrum) = (self.window, [Complex32::ZERO; BINS]);
        windowed.iter_mut().zip(frame).for_each(|(weight, sample)| *weight *= sample);
        let transformed = self.transform.process_with_scratch(&mut windowed, &mut spectrum, &mut self.scratch);
        transformed.map_err(misused)?;
        let bins = spectrum.map(|bin| bin.norm_sqr());
        power.extend(self.filters.iter().map(|(first, weights)| {
            weights.iter().zip(&bins[*first..]).map(|(weight, bin)| weight * bin).sum::<f32>()
        }));
        Ok(())
    }
}

/// A filter with an area of 1, between frequencies in hertz.
fn triangle(&[low, peak, high]: &[f64; 3]) -> (usize, Vec<f32>) {
    let spacing = f64::from(SAMPLE_RATE) / WIDTH as f64;
    let first = (low / spacing).ceil() as usize;
    let within = (first..BINS).map(|bin| bin as f64 * spacing).take_while(|&hertz| hertz < high);
    let weight = |hertz: f64| ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak)) * 2.0 / (high - low);
    (first, within.map(|hertz| weight(hertz) as f32).collect())
}

/// Slaney's scale: linear up to 15 mels at 1 kHz, and then 27 mels to a factor of 6.4.
fn to_mel(hertz: f64) -> f64 {
    if hertz < 1000.0 { hertz * 0.015 } else { 15.0 + 27.0 * (hertz / 1000.0).log(6.4) }
}

fn to_hertz(mel: f64) -> f64 {
    if mel < 15.0 { mel / 0.015 } else { 1000.0 * 6.4f64.powf((mel - 15.0) / 27.0) }
}
