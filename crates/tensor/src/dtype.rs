//! Element types and their sizes.

use std::{fmt, str::FromStr};

use crate::{Error, Result, ensure, error};

/// Declares [`DType`] from rows of `variant: name, elements per block, bytes per block`.
macro_rules! dtypes {
    ($($variant:ident: $name:literal, $block_len:literal, $block_bytes:literal;)+) => {
        /// How a tensor's elements are stored: one by one, or in GGUF's quantized blocks along the last axis.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)+
        }

        impl DType {
            /// Every type.
            pub const ALL: &'static [DType] = &[$(Self::$variant),+];

            /// The lower-case name that `Display` writes and `FromStr` reads.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            /// Elements in one block; 1 for plain types.
            #[inline]
            pub const fn block_len(self) -> usize {
                match self { $(Self::$variant => $block_len,)+ }
            }

            /// Bytes in one block; the element's size for plain types.
            #[inline]
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$variant => $block_bytes,)+ }
            }
        }
    };
}

dtypes! {
    Bool: "bool", 1, 1;
    U8: "uint8", 1, 1;
    I8: "int8", 1, 1;
    U16: "uint16", 1, 2;
    I16: "int16", 1, 2;
    U32: "uint32", 1, 4;
    I32: "int32", 1, 4;
    U64: "uint64", 1, 8;
    I64: "int64", 1, 8;
    F16: "float16", 1, 2;
    BF16: "bfloat16", 1, 2;
    F32: "float32", 1, 4;
    F64: "float64", 1, 8;
    F8E4M3: "float8_e4m3fn", 1, 1;
    F8E5M2: "float8_e5m2", 1, 1;

    Q4_0: "q4_0", 32, 18;
    Q4_1: "q4_1", 32, 20;
    Q5_0: "q5_0", 32, 22;
    Q5_1: "q5_1", 32, 24;
    Q8_0: "q8_0", 32, 34;
    Q2K: "q2_k", 256, 84;
    Q3K: "q3_k", 256, 110;
    Q4K: "q4_k", 256, 144;
    Q5K: "q5_k", 256, 176;
    Q6K: "q6_k", 256, 210;
    IQ4NL: "iq4_nl", 32, 18;
    IQ4XS: "iq4_xs", 256, 136;
    MXFP4: "mxfp4", 32, 17;

    // These decode, and run as one of the above.
    Q1_0: "q1_0", 128, 18;
    Q2_0: "q2_0", 64, 18;
    IQ1S: "iq1_s", 256, 50;
    IQ1M: "iq1_m", 256, 56;
    IQ2XXS: "iq2_xxs", 256, 66;
    IQ2XS: "iq2_xs", 256, 74;
    IQ2S: "iq2_s", 256, 82;
    IQ3XXS: "iq3_xxs", 256, 98;
    IQ3S: "iq3_s", 256, 110;
    TQ1_0: "tq1_0", 256, 54;
    TQ2_0: "tq2_0", 256, 66;
    NVFP4: "nvfp4", 64, 36;

    // Only the sizes of these are known, which is enough to index a file that holds them.
    Q8_1: "q8_1", 32, 36;
    Q8K: "q8_k", 256, 292;
}

impl DType {
    /// Whether elements are stored in blocks that share a scale.
    pub const fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// Whether this is a plain floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64 | Self::F8E4M3 | Self::F8E5M2)
    }

    /// The size of a contiguous tensor. Fails if it overflows or the last axis is not a whole number of blocks.
    pub fn byte_len(self, shape: &[usize]) -> Result<usize> {
        let block_len = self.block_len();
        ensure!(
            shape.last().unwrap_or(&1).is_multiple_of(block_len),
            InvalidArgument,
            "the last axis of a {self} tensor must be a multiple of {block_len}, but its shape is {shape:?}"
        );
        // Empty axes count as 1, so that the strides of an empty tensor cannot overflow either.
        let bytes = shape
            .iter()
            .try_fold(1usize, |elements, &size| elements.checked_mul(size.max(1)))
            .and_then(|elements| (elements / block_len).checked_mul(self.block_bytes()))
            .filter(|&bytes| isize::try_from(bytes).is_ok())
            .ok_or_else(|| error!(InvalidArgument, "a {self} tensor of shape {shape:?} is too large to address"))?;
        Ok(if shape.contains(&0) { 0 } else { bytes })
    }

    /// Checks that `found` bytes are exactly a contiguous tensor of this shape.
    pub(crate) fn check_byte_len(self, shape: &[usize], found: usize) -> Result<()> {
        let wanted = self.byte_len(shape)?;
        ensure!(
            found == wanted,
            InvalidArgument,
            "a {self} tensor of shape {shape:?} takes {wanted} bytes, not {found}"
        );
        Ok(())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|dtype| dtype.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| error!(InvalidArgument, "unknown dtype {name:?}; the known ones are {}", names_of(|_| true)))
    }
}

/// The names of the types that pass `filter`, for error messages.
pub(crate) fn names_of(filter: impl Fn(DType) -> bool) -> String {
    DType::ALL.iter().copied().filter(|&dtype| filter(dtype)).map(DType::name).collect::<Vec<_>>().join(", ")
}

/// A Rust type whose values are the elements of one [`DType`]: an integer, a float, or `f16` or `bf16` of `half` 2.
pub trait Element: sealed::Plain + Copy + Send + Sync {
    /// The dtype of a tensor of these values.
    const DTYPE: DType;
}

mod sealed {
    pub trait Plain: bytemuck::Pod {}
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),+) => {
        $(impl sealed::Plain for $type {})+
        $(impl Element for $type { const DTYPE: DType = DType::$dtype; })+
    };
}

elements!(u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, u64: U64, i64: I64);
elements!(half::f16: F16, half::bf16: BF16, f32: F32, f64: F64);
