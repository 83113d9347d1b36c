//! Conversion between `f32` and the floating-point and block types that weights are stored in.
//!
//! A block type stores small integer codes with scales that a block of 32 or 256 weights shares. [`split`] knows where
//! each field lies; [`decode`] and the kernels' packers are built on it. The types that no kernel reads have no
//! such fields, and [`transcode`] turns them into types that do.

mod decode;
mod encode;
mod fit;
mod grids;
mod join;
mod levels;
mod split;
mod transcode;

pub use decode::{IQ4_VALUES, MXFP4_VALUES, can_decode, decode, mxfp4_scale};
pub(crate) use decode::{check_decodable, decode_blocks};
pub(crate) use encode::check_encodable;
pub use encode::{INT8_ROW_NORM, can_encode, encode, encode_int8_row};
pub use split::{BlockParts, split};
pub use transcode::{encode_codes, running_type, transcode};
