//! The file formats, and telling them apart.

use std::{fmt, path::Path, str::FromStr};

use hotshoe_tensor::{Error, Result, bail, error};

use crate::{gguf, irpa, npy, npz, safetensors};

/// A kind of weight file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// GGUF, in one file or split over several.
    Gguf,
    /// safetensors, in one file or in shards with an index.
    Safetensors,
    /// An IREE parameter archive.
    Irpa,
    /// A zip archive of NumPy arrays.
    Npz,
    /// One NumPy array.
    Npy,
}

const NAMES: &str = "gguf, safetensors, irpa, npz and npy";

impl Format {
    /// Every format.
    pub const ALL: &'static [Self] = &[Self::Gguf, Self::Safetensors, Self::Irpa, Self::Npz, Self::Npy];

    /// The lower-case name, which is also the extension.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Gguf => "gguf",
            Self::Safetensors => "safetensors",
            Self::Irpa => "irpa",
            Self::Npz => "npz",
            Self::Npy => "npy",
        }
    }

    /// The format that the extension names, in either case.
    #[doc(hidden)]
    pub fn from_extension(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }

    /// The format of a file that starts with `head`.
    pub(crate) fn from_magic(head: &[u8]) -> Result<Self> {
        Ok(match head {
            _ if head.starts_with(gguf::MAGIC) => Self::Gguf,
            _ if head.starts_with(irpa::MAGIC) => Self::Irpa,
            _ if head.starts_with(npy::MAGIC) => Self::Npy,
            _ if is_zip_of_arrays(head) => Self::Npz,
            _ if safetensors::has_magic(head) => Self::Safetensors,
            [b'P', b'K', 3, 4, ..] | [0x80, 2, ..] => bail!(
                Unsupported,
                "this is a zip archive or a pickle, such as a PyTorch checkpoint; the formats are {NAMES}"
            ),
            _ => {
                let start = head[..head.len().min(8)].escape_ascii();
                bail!(Unsupported, "unknown format, starting with \"{start}\"; the formats are {NAMES}")
            }
        })
    }
}

/// Whether this zip archive has no member, or the first is named as an array. PyTorch's checkpoints are zips too.
fn is_zip_of_arrays(head: &[u8]) -> bool {
    match (head.strip_prefix(npz::MAGIC), head.get(26..)) {
        (Some([5, 6, ..]), _) => true,
        (Some([3, 4, ..]), Some([low, high, _, _, rest @ ..])) => {
            rest.get(..u16::from_le_bytes([*low, *high]).into()).is_some_and(|name| name.ends_with(b".npy"))
        }
        _ => false,
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|format| format.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| error!(InvalidArgument, "unknown format {name:?}; the formats are {NAMES}"))
    }
}
