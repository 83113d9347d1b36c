//! Any recording as one channel at 16 kHz.

use std::{fs::File, io::Cursor, ops::RangeInclusive, sync::Arc};

use hotshoe_tensor::{Error, ErrorKind, Result, ensure};

use crate::{Audio, audio::Content, decode::Decoder, resample::Resampler};

const RATES: RangeInclusive<u32> = 1_000..=384_000;
/// Far above any recording that is scaled to ±1, and far below one that holds 16-bit integers.
const LOUDEST: f32 = 100.0;
/// The samples of a channel that are taken at a time from memory.
const BLOCK_SAMPLES: usize = 8192;

/// A stretch of a recording as it is stored.
#[derive(Default)]
pub(crate) struct Block {
    /// `[time, channels]`
    pub interleaved: Vec<f32>,
    pub channels: usize,
    pub rate: u32,
}

enum Reader {
    File(Box<Decoder>),
    Memory { samples: Arc<Vec<f32>>, next: usize },
}

/// Reads a recording as the mean of its channels, at [`SAMPLE_RATE`](crate::SAMPLE_RATE).
pub struct Signal {
    audio: Audio,
    reader: Reader,
    /// The next block, which is checked. It is empty at the end.
    block: Block,
    /// Where that block starts.
    seconds: f64,
    mono: Vec<f32>,
    resampler: Option<Resampler>,
}

impl Signal {
    /// Fails unless `audio` starts with some sound that can be decoded.
    pub fn open(audio: &Audio) -> Result<Self> {
        let decode = |source| Decoder::open(source).map(Box::new).map(Reader::File).map_err(|error| audio.blame(error));
        let mut block = Block::default();
        let reader = match &audio.content {
            Content::Path(path) => decode(Box::new(File::open(path).map_err(|cause| Error::io(path, cause))?))?,
            Content::Encoded(bytes) => decode(Box::new(Cursor::new(bytes.clone())))?,
            &Content::Samples { ref interleaved, channels, rate } => {
                let count = interleaved.len();
                ensure!(
                    channels > 0 && count.is_multiple_of(channels),
                    InvalidArgument,
                    "the audio has {count} samples, which cannot be shared among {channels} channels"
                );
                (block.channels, block.rate) = (channels, rate);
                Reader::Memory { samples: interleaved.clone(), next: 0 }
            }
        };
        let mut signal = Self { audio: audio.clone(), reader, block, seconds: 0.0, mono: Vec::new(), resampler: None };
        signal.advance().and_then(|()| signal.check_has_sound()).map_err(|error| audio.blame(error))?;
        Ok(signal)
    }

    /// Appends the next samples to `samples`, which may be none yet, and tells whether more are to come.
    pub fn read(&mut self, samples: &mut Vec<f32>) -> Result<bool> {
        if self.block.interleaved.is_empty() {
            return Ok(false);
        }
        let rate = self.block.rate;
        let mut resampler = self.resampler.take().unwrap_or_else(|| Resampler::new(rate));
        self.block.mix_into(&mut self.mono);
        resampler.push(&self.mono, samples)?;
        self.seconds += self.mono.len() as f64 / f64::from(rate);
        self.advance().map_err(|error| self.audio.blame(error))?;
        let has_more = !self.block.interleaved.is_empty();
        // Joined files may differ in their rate.
        match has_more && self.block.rate == rate {
            true => self.resampler = Some(resampler),
            false => resampler.finish(samples)?,
        }
        Ok(has_more)
    }

    /// Moves to the next block that has samples, and checks it.
    fn advance(&mut self) -> Result<()> {
        let block = &mut self.block;
        block.interleaved.clear();
        match &mut self.reader {
            Reader::File(decoder) => while block.interleaved.is_empty() && decoder.read(block)? {},
            Reader::Memory { samples, next } => {
                let count = BLOCK_SAMPLES.saturating_mul(block.channels).min(samples.len() - *next);
                block.interleaved.extend_from_slice(&samples[*next..][..count]);
                *next += count;
            }
        }
        match self.block.interleaved.is_empty() {
            true => Ok(()),
            false => self.block.check(self.seconds).map_err(|why| Error::new(self.fault(), why)),
        }
    }

    fn check_has_sound(&self) -> Result<()> {
        match self.block.interleaved.is_empty() {
            true => Err(Error::new(self.fault(), "the audio is empty: it has no samples, but must have at least 1")),
            false => Ok(()),
        }
    }

    /// The kind of error that bad samples are.
    fn fault(&self) -> ErrorKind {
        match self.reader {
            Reader::File(_) => ErrorKind::Malformed,
            Reader::Memory { .. } => ErrorKind::InvalidArgument,
        }
    }
}

impl Block {
    /// For a block that starts at `seconds`.
    fn check(&self, seconds: f64) -> Result<(), String> {
        let Self { interleaved, channels, rate } = self;
        if !RATES.contains(rate) {
            return Err(format!("the sample rate is {rate}, but must be from {} to {}", RATES.start(), RATES.end()));
        }
        let is_sound = |sample: &f32| sample.abs() <= LOUDEST;
        // A fold has no early exit, so it runs on vectors.
        if interleaved.iter().fold(true, |all, sample| all & is_sound(sample)) {
            return Ok(());
        }
        let index = interleaved.iter().take_while(|sample| is_sound(sample)).count();
        let (sample, seconds) = (interleaved[index], seconds + (index / channels) as f64 / f64::from(*rate));
        Err(format!("the audio has the sample {sample} at {seconds:.2} seconds, but samples must be from -1 to 1"))
    }

    fn mix_into(&self, mono: &mut Vec<f32>) {
        mono.clear();
        match self.channels {
            1 => mono.extend_from_slice(&self.interleaved),
            2 => mono.extend(self.interleaved.as_chunks().0.iter().map(|[left, right]| (left + right) / 2.0)),
            count => mono.extend(self.interleaved.chunks(count).map(|all| all.iter().sum::<f32>() / count as f32)),
        }
    }
}
