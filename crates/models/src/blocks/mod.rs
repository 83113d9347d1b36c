//! The parts that architectures share. Each takes the [`Scope`](crate::scope::Scope) of its own weights.

mod arithmetic;
mod attention;
mod convolution;
mod experts;
mod linear;
mod mlp;
mod norm;
mod rope;
mod rope_scaling;
mod stack;
mod vocabulary;
mod window;

pub use arithmetic::{add, multiply, scaled, sigmoid, soft_capped};
pub use attention::{Attention, Entries, Heads};
pub use convolution::causal_conv;
pub use experts::Mixture;
pub use linear::{Linear, Matrix, project};
pub use mlp::{Mlp, read_activation};
pub use norm::Norm;
pub use rope::{Rope, RopeStyle};
pub use stack::{Body, Level, Stack};
pub use vocabulary::{Vocabulary, has_row_per_token};
pub use window::{Sliding, write_windows};

use crate::name::Name;

pub const WEIGHT: Name = Name::both("weight");
pub const BIAS: Name = Name::both("bias");
