//! A recording, wherever it is kept.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use hotshoe_tensor::{Error, Result, ensure};

use crate::Signal;

/// A recording: a file, a file's bytes, or samples. Clones are cheap.
///
/// Files are WAV, FLAC, MP3, Ogg Vorbis or M4A, which is told from their content. Nothing is read or checked until the
/// audio is used.
#[derive(Clone)]
pub struct Audio {
    pub(crate) content: Content,
    name: Option<String>,
}

#[derive(Clone)]
pub(crate) enum Content {
    Path(PathBuf),
    Encoded(Bytes),
    Samples { interleaved: Arc<Vec<f32>>, channels: usize, rate: u32 },
}

#[derive(Clone)]
pub(crate) struct Bytes(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

impl Audio {
    /// A file or a named pipe.
    pub fn path(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { name: Some(path.display().to_string()), content: Content::Path(path) }
    }

    /// The bytes of a file.
    pub fn encoded(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { content: Content::Encoded(Bytes(Arc::new(bytes))), name: None }
    }

    /// The samples of one channel, from -1 to 1.
    pub fn samples(samples: Vec<f32>, sample_rate: u32) -> Self {
        Self::interleaved(samples, 1, sample_rate)
    }

    /// Samples from -1 to 1, as `[time, channels]`.
    pub fn interleaved(samples: Vec<f32>, channels: usize, sample_rate: u32) -> Self {
        Self { content: Content::Samples { interleaved: Arc::new(samples), channels, rate: sample_rate }, name: None }
    }

    /// Sets what errors call it.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Puts its name before an error in its content.
    pub(crate) fn blame(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => error.within(name),
            None => error,
        }
    }
}

/// Refuses audio whose start cannot be decoded, and gives it back in a form that can be read again and again.
#[cfg_attr(not(unix), expect(unused_mut))]
pub fn check(mut audio: Audio) -> Result<Audio> {
    if let Content::Path(path) = &audio.content {
        let kind = fs::metadata(path).map_err(|cause| Error::io(path, cause))?.file_type();
        #[cfg(unix)]
        if std::os::unix::fs::FileTypeExt::is_fifo(&kind) {
            let bytes = fs::read(path).map_err(|cause| Error::io(path, cause))?;
            audio.content = Audio::encoded(bytes).content;
            return check(audio);
        }
        let found = if kind.is_dir() { "a folder" } else { "a device or socket" };
        ensure!(kind.is_file(), InvalidArgument, "{} is {found}, but must be an audio file", path.display());
    }
    Signal::open(&audio)?;
    Ok(audio)
}

macro_rules! from_paths {
    ($($type:ty),+) => {
        $(
            impl From<$type> for Audio {
                fn from(path: $type) -> Self {
                    Self::path(path)
                }
            }
        )+
    };
}

from_paths!(PathBuf, &PathBuf, &Path, String, &String, &str);

impl From<&Self> for Audio {
    fn from(audio: &Self) -> Self {
        audio.clone()
    }
}

impl fmt::Debug for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Path(path) => write!(f, "Audio({path:?})"),
            Content::Encoded(bytes) => write!(f, "Audio({} bytes)", bytes.as_ref().len()),
            Content::Samples { interleaved, channels, rate } => {
                write!(f, "Audio({} samples in {channels} channels at {rate} Hz)", interleaved.len())
            }
        }
    }
}
