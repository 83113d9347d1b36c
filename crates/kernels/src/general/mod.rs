//! The kernels of the general ops, for any shape and many dtypes.
//!
//! Tensors come as bytes that are aligned for their dtype. A boolean is a byte, which is true unless it is zero. Where a
//! kernel is looked up by dtype, `None` means that the combination is too rare to be worth its code.

mod binary;
mod folds;
mod functions;
mod normalize;
mod pieces;
mod rank;
mod strided;
mod unary;
mod vectors;

pub use binary::{BinaryKernel, Operator, select};
use bytemuck::Pod;
pub use folds::{Fold, Slide};
pub(crate) use functions::tanh;
pub use normalize::{layer_norm, log_sum_exp, softmax};
pub use pieces::{pick_rows, put_rows, spread_rows};
pub use rank::{Ranking, RankingKernel};
pub use strided::{Axis, Strided};
pub use unary::{Function, UnaryKernel};

/// Empty bytes may have any address.
#[inline(always)]
fn elements<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

#[inline(always)]
fn elements_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

/// Calls a generic function with the unsigned integer that has `$size` bytes, since moving elements needs no more.
macro_rules! by_size {
    ($size:expr, $function:ident($($argument:expr),*)) => {
        match $size {
            1 => $function::<u8>($($argument),*),
            2 => $function::<u16>($($argument),*),
            4 => $function::<u32>($($argument),*),
            8 => $function::<u64>($($argument),*),
            size => unreachable!("no element has {size} bytes"),
        }
    };
}
use by_size;
