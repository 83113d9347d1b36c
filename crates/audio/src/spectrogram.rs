//! Whisper's input features, a window at a time.

use hotshoe_tensor::{Result, ensure, error};

use crate::{
    Audio, FRAME_RATE, SAMPLE_RATE,
    mel::{Frames, HOP},
};

/// A recording of up to this many frames is decoded once, and a longer one twice. They take 30 MB with 128 bands.
const KEPT_FRAMES: usize = 10 * 60 * FRAME_RATE;
/// Nothing is quieter than this share of the loudest band in the whole recording.
const RANGE: f32 = 1e-8;
const SILENCE: f32 = 1e-10;

/// The log-mel features of a recording, as `WhisperFeatureExtractor` gives them.
///
/// A recording shorter than a window is padded with silence to fill one.
pub struct Spectrogram {
    audio: Audio,
    bands: usize,
    window_frames: usize,
    samples: usize,
    floor: f32,
    /// The power of the frames from `first` on, as `[frames, bands]`.
    power: Vec<f32>,
    first: usize,
    /// Gives the frames after those.
    rest: Frames,
}

impl Spectrogram {
    /// Reads all of `audio`, since its loudest moment sets the floor of every window. So any damage is found here.
    ///
    /// `checkpoint` is asked for each block, and its error ends the reading.
    pub fn new(audio: &Audio, bands: usize, window_frames: usize, checkpoint: &dyn Fn() -> Result<()>) -> Result<Self> {
        let is_usable = bands > 0 && window_frames > 1;
        ensure!(is_usable, InvalidArgument, "a window of {window_frames} frames in {bands} bands is too small");
        let mut rest = Frames::open(audio, bands, window_frames)?;
        let (mut power, mut loudest, mut is_kept, mut has_more) = (Vec::new(), 0f32, true, true);
        while has_more {
            checkpoint()?;
            let seen = power.len();
            has_more = rest.read(&mut power)?;
            loudest = power[seen..].iter().copied().fold(loudest, f32::max);
            is_kept &= power.len() <= KEPT_FRAMES * bands;
            if !is_kept {
                power.clear();
            }
        }
        let samples = rest.heard;
        if !is_kept {
            (power, rest) = (Vec::new(), Frames::open(audio, bands, window_frames)?);
        }
        let floor = (loudest * RANGE).max(SILENCE);
        Ok(Self { audio: audio.clone(), bands, window_frames, samples, floor, power, first: 0, rest })
    }

    /// The length of the recording in seconds.
    pub fn duration(&self) -> f64 {
        self.samples as f64 / f64::from(SAMPLE_RATE)
    }

    /// The frames that the recording fills, without its padding.
    pub fn frames(&self) -> usize {
        self.samples / HOP
    }

    /// The window that starts at frame `start`, as `[window_frames, bands]`, with zeros past the last frame.
    ///
    /// Earlier frames are let go, so `start` must never fall.
    pub fn window(&mut self, start: usize) -> Result<Vec<f32>> {
        let (bands, end) = (self.bands, self.frames().max(self.window_frames).min(start + self.window_frames));
        ensure!((self.first..=end).contains(&start), Internal, "frame {start} is not within {}..={end}", self.first);
        let wanted = (end - self.first) * bands;
        while self.power.len() < wanted && self.rest.read(&mut self.power)? {}
        if self.power.len() < wanted {
            return Err(self.audio.blame(error!(Io, "the audio became shorter while it was being read")));
        }
        self.power.drain(..(start - self.first) * bands);
        self.first = start;
        let feature = |power: &f32| (power.max(self.floor).log10() + 4.0) / 4.0;
        let mut window = Vec::from_iter(self.power[..(end - start) * bands].iter().map(feature));
        window.resize(self.window_frames * bands, 0.0);
        Ok(window)
    }

    /// Whether nothing in the last window rises above the floor.
    pub fn is_blank(&self) -> bool {
        self.power.iter().take(self.window_frames * self.bands).all(|&power| power <= self.floor)
    }
}
