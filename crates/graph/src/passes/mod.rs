//! Rewrites that leave a graph's results as they are.

mod fuse;
mod hoist;
mod prune;

pub use fuse::fuse;
pub use hoist::{Hoisted, hoist};
pub use prune::{keep_results, prune, recipe};
