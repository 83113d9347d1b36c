//! Rewrites that leave a graph's results as they are.

mod excerpt;
mod fuse;
mod hoist;
mod prune;
mod unfuse;

pub use excerpt::{Excerpt, excerpt};
pub use fuse::fuse;
pub use hoist::{Hoisted, hoist};
pub use prune::{keep_results, prune, recipe};
pub use unfuse::unfuse;
