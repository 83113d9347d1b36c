//! Where a context's work runs and its buffers lie, and what may be done with those.

use std::{fmt, ops::BitOr, str::FromStr};

use hotshoe_tensor::{Error, Result, error};

use crate::settings::choice;

choice! {
    /// What runs the functions of an instance's contexts.
    Driver for "driver" {
        /// This machine's processor.
        Cpu = "cpu",
        /// A GPU, through Vulkan, Metal or DX12.
        Gpu = "gpu",
        /// The plain interpreter that defines every op: slow, and simple enough to trust.
        Reference = "reference",
    }
}

choice! {
    /// Where a buffer's memory lies. On the `cpu` and `reference` drivers all three are host memory.
    BufferPlacement for "placement" {
        /// In host memory.
        Heap = "heap",
        /// In host memory that the device can read.
        DeviceVisible = "device_visible",
        /// In the device's own memory.
        DeviceLocal = "device_local",
    }
}

/// What may be done with the views of a buffer. Combine flags with `|`.
///
/// It parses from, and prints as, `all`, `none`, or names joined by `|`, such as `transfer|mapping`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BufferUsage(u32);

impl BufferUsage {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// Copies by `to`, `to_device` and providers.
    pub const TRANSFER: Self = Self(1);
    /// Reading by the host, and export to other libraries.
    pub const MAPPING: Self = Self(2);
    /// Use as an argument or a result of a function.
    pub const DISPATCH: Self = Self(4);
    /// All three.
    pub const ALL: Self = Self(7);

    const FLAGS: [(&str, Self); 3] =
        [("transfer", Self::TRANSFER), ("mapping", Self::MAPPING), ("dispatch", Self::DISPATCH)];
    const SETS: [(&str, Self); 2] = [("all", Self::ALL), ("none", Self::NONE)];

    /// Whether it has every flag of `other`.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// From 1 for transfer, 2 for mapping and 4 for dispatch, added up.
    #[doc(hidden)]
    pub fn from_bits(bits: u32) -> Option<Self> {
        Self::ALL.contains(Self(bits)).then_some(Self(bits))
    }
}

impl BitOr for BufferUsage {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromStr for BufferUsage {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let add = |usage: Self, word: &str| {
            let mut known = Self::FLAGS.into_iter().chain(Self::SETS);
            known.find(|(name, _)| name.eq_ignore_ascii_case(word.trim())).map(|(_, flag)| usage | flag)
        };
        text.split('|').try_fold(Self::NONE, add).ok_or_else(|| {
            error!(InvalidArgument, "usage is {text:?}, but must be all, or some of transfer|mapping|dispatch")
        })
    }
}

impl fmt::Display for BufferUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((name, _)) = Self::SETS.iter().find(|(_, set)| set == self) {
            return f.write_str(name);
        }
        let flags = Self::FLAGS.into_iter().filter(|&(_, flag)| self.contains(flag));
        f.write_str(&flags.map(|(name, _)| name).collect::<Vec<_>>().join("|"))
    }
}

impl fmt::Debug for BufferUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BufferUsage({self})")
    }
}
