//! How each block type is laid out in a panel, as data that one generic kernel is compiled against.
//!
//! Every block type is `weight = scale * value(code) + min`, with a scale and a min for each *span* of 32 or 16
//! weights. A panel holds its 16 rows' blocks interleaved, one block of columns after another:
//!
//! ```text
//! block  = scale × 16 rows, [min × 16 rows], [sub-scale planes], 1 or 8 groups
//! group  = 32 columns as 8 quads, in a plane of low bits and perhaps one of high bits
//! quad   = a vector whose lane r holds 4 consecutive codes of row r
//! ```
//!
//! Packing only moves bits, so it loses nothing and a panel is no larger than its rows were (IQ4_XS grows by 1.5%).

use hotshoe_tensor::blocks::{IQ4_VALUES, MXFP4_VALUES};

use crate::simd::LANES;

/// The columns that share one scale of the quantized input.
pub(crate) const GROUP: usize = 32;
/// The quads of a group.
pub(crate) const QUADS: usize = GROUP / 4;
/// The bytes of a vector.
pub(crate) const VECTOR: usize = 4 * LANES;

/// A field's width, split so that each part divides a byte.
#[derive(Clone, Copy)]
pub(crate) struct Planes {
    pub low: usize,
    pub high: usize,
}

/// What a code stands for.
#[derive(Clone, Copy)]
pub(crate) enum Values {
    /// `code - zero`.
    Offset(u8),
    /// `code`. Kernels take it as `(code - zero) + zero`, the last term joining the min, so that chains stay exact.
    Recentred(u8),
    /// `table[code]`, none of them beyond the given magnitude.
    SmallTable(&'static [i8; 16], u8),
    /// `table[code]`, anywhere in the range of `i8`.
    Table(&'static [i8; 16]),
    /// The code is an `i8`.
    Signed,
    /// Likewise, with the bounded norms that `encode_int8_row` gives. If the input's are bounded too, a chain is exact.
    Bounded,
}

/// How a block's float scale is stored.
#[derive(Clone, Copy)]
pub(crate) enum Scale {
    /// A float16 in each block.
    Half,
    /// The exponent field of a float32 in each block.
    Exponent,
    /// One float16 before the panel's first block.
    PerRow,
}

/// Integer factors of the block's scale, one for each span, and then as many of its min.
#[derive(Clone, Copy)]
pub(crate) struct SubScales {
    pub planes: Planes,
    /// Subtracted from a sub-scale's field.
    pub zero: u8,
}

#[derive(Clone, Copy)]
pub(crate) struct Scheme {
    pub codes: Planes,
    pub values: Values,
    pub scale: Scale,
    pub has_min: bool,
    pub sub_scales: Option<SubScales>,
    /// The spans of a group: 1 or 2.
    pub spans: usize,
}

impl Scheme {
    const fn flat(low: usize, high: usize, values: Values) -> Self {
        Self { codes: Planes { low, high }, values, scale: Scale::Half, has_min: false, sub_scales: None, spans: 1 }
    }

    const fn with_min(self) -> Self {
        Self { has_min: true, ..self }
    }

    const fn with_scale(self, scale: Scale) -> Self {
        Self { scale, ..self }
    }

    const fn with_sub_scales(self, span: usize, low: usize, high: usize, zero: u8) -> Self {
        Self { sub_scales: Some(SubScales { planes: Planes { low, high }, zero }), spans: GROUP / span, ..self }
    }

    /// The groups of a block.
    pub const fn groups(&self) -> usize {
        if self.sub_scales.is_some() { 8 } else { 1 }
    }

    /// The spans of a block.
    pub const fn block_spans(&self) -> usize {
        self.groups() * self.spans
    }

    pub const fn blocks(&self, columns: usize) -> usize {
        columns / (GROUP * self.groups())
    }

    /// Whether decoded codes are full signed bytes.
    pub const fn is_signed(&self) -> bool {
        matches!(self.values, Values::Table(_) | Values::Signed | Values::Bounded)
    }

    /// What an unsigned code exceeds its value by. A signed one is made unsigned by flipping its top bit.
    pub const fn zero(&self) -> u8 {
        match self.values {
            Values::Offset(zero) | Values::Recentred(zero) | Values::SmallTable(_, zero) => zero,
            Values::Table(_) | Values::Signed | Values::Bounded => 128,
        }
    }

    /// The bytes before a panel's first block.
    pub const fn preamble_bytes(&self) -> usize {
        if matches!(self.scale, Scale::PerRow) { 2 * LANES } else { 0 }
    }

    /// Where a block's mins start.
    pub const fn min_offset(&self) -> usize {
        match self.scale {
            Scale::Half => 2 * LANES,
            Scale::Exponent => LANES,
            Scale::PerRow => 0,
        }
    }

    /// Where a block's sub-scales start: their low plane, their high plane, and where that ends.
    pub const fn sub_scale_offsets(&self) -> [usize; 3] {
        let start = self.min_offset() + if self.has_min { 2 * LANES } else { 0 };
        let Some(SubScales { planes, .. }) = self.sub_scales else { return [start; 3] };
        let fields = self.block_spans() * if self.has_min { 2 } else { 1 };
        let high = start + (fields * planes.low).div_ceil(32) * VECTOR;
        [start, high, high + (fields * planes.high).div_ceil(32) * VECTOR]
    }

    /// Where a block's groups start.
    pub const fn header_bytes(&self) -> usize {
        self.sub_scale_offsets()[2]
    }

    /// A plane of `n` bits takes `n` vectors.
    pub const fn group_bytes(&self) -> usize {
        (self.codes.low + self.codes.high) * VECTOR
    }

    pub const fn block_bytes(&self) -> usize {
        self.header_bytes() + self.groups() * self.group_bytes()
    }

    pub const fn panel_bytes(&self, columns: usize) -> usize {
        self.preamble_bytes() + self.blocks(columns) * self.block_bytes()
    }
}

/// A block type known at compile time.
pub(crate) trait Format {
    const SCHEME: Scheme;
}

/// Declares each format, the [`BlockType`] that names it at run time, and `with_format!` to get from one to the other.
macro_rules! formats {
    ($($name:ident = $scheme:expr;)+) => {
        $(
            pub(crate) struct $name;

            impl Format for $name {
                const SCHEME: Scheme = $scheme;
            }
        )+

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum BlockType {
            $($name,)+
        }

        /// Evaluates the body with the [`Format`] of a [`BlockType`] under the given name.
        macro_rules! with_format {
            ($block_type:expr, |$F:ident| $body:expr) => {
                match $block_type {
                    $($crate::matmul::scheme::BlockType::$name => {
                        type $F = $crate::matmul::scheme::$name;
                        $body
                    })+
                }
            };
        }
        pub(crate) use with_format;
    };
}

formats! {
    Q4_0 = Scheme::flat(4, 0, Values::Offset(8));
    Q4_1 = Scheme::flat(4, 0, Values::Offset(0)).with_min();
    Q5_0 = Scheme::flat(4, 1, Values::Offset(16));
    Q5_1 = Scheme::flat(4, 1, Values::Recentred(16)).with_min();
    Q8_0 = Scheme::flat(8, 0, Values::Signed);
    Int8Rows = Scheme::flat(8, 0, Values::Bounded).with_scale(Scale::PerRow);
    Iq4Nl = Scheme::flat(4, 0, Values::Table(&IQ4_VALUES));
    Mxfp4 = Scheme::flat(4, 0, Values::SmallTable(&MXFP4_VALUES, 12)).with_scale(Scale::Exponent);
    Q2K = Scheme::flat(2, 0, Values::Offset(0)).with_min().with_sub_scales(16, 4, 0, 0);
    Q3K = Scheme::flat(2, 1, Values::Offset(4)).with_sub_scales(16, 4, 2, 32);
    Q4K = Scheme::flat(4, 0, Values::Offset(0)).with_min().with_sub_scales(32, 4, 2, 0);
    Q5K = Scheme::flat(4, 1, Values::Recentred(16)).with_min().with_sub_scales(32, 4, 2, 0);
    Q6K = Scheme::flat(4, 2, Values::Offset(32)).with_sub_scales(16, 8, 0, 128);
    Iq4Xs = Scheme::flat(4, 0, Values::Table(&IQ4_VALUES)).with_sub_scales(32, 8, 0, 32);
}

impl BlockType {
    pub(crate) fn scheme(self) -> Scheme {
        with_format!(self, |F| F::SCHEME)
    }
}
