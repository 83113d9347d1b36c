//! Audio decoding, log-mel features, and the alignment of text with them.
//!
//! An [`Audio`] names a recording, and a [`Spectrogram`] gives its features a window at a time. Between them the sound
//! flows in small blocks, so memory does not grow with its length:
//!
//! ```text
//! decode (packets → samples) → signal (checked, mono) → resample (16 kHz) → mel (frames) → spectrogram (windows)
//! ```

#![forbid(unsafe_code)]

mod alignment;
mod audio;
mod decode;
mod mel;
mod resample;
mod signal;
mod spectrogram;

pub use alignment::Attention;
pub use audio::{Audio, check};
pub use signal::Signal;
pub use spectrogram::Spectrogram;

/// The samples in a second of a [`Signal`].
pub const SAMPLE_RATE: u32 = 16_000;
/// The frames in a second of a [`Spectrogram`].
pub const FRAME_RATE: usize = 100;

/// A transform fails only on slices of the wrong length.
fn misused(cause: realfft::FftError) -> hotshoe_tensor::Error {
    hotshoe_tensor::error!(Internal, "a bug in Hotshoe: {cause}")
}
