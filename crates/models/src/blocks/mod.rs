//! The parts that architectures share. Each takes the [`Scope`](crate::scope::Scope) of its own weights.

mod attention;
mod layers;
mod rope;
mod rope_scaling;
mod vocabulary;
mod window;

pub use attention::Heads;
pub use layers::{Linear, gated_mlp, logit_rows, read_activation, rms_norm};
pub use rope::{Rope, RopeTables, Rotary};
pub use vocabulary::{Vocabulary, has_row_per_token};
pub use window::{Sliding, write_windows};
