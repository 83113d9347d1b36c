//! The parts that architectures share. Each takes the [`Scope`](crate::scope::Scope) of its own weights.

mod arithmetic;
mod attention;
mod convolution;
mod distance;
mod encoder_decoder;
mod experts;
mod head;
mod linear;
mod mlp;
mod multi_head;
mod norm;
mod rope;
mod rope_scaling;
mod stack;
mod vocabulary;
mod window;

pub use arithmetic::{add, multiply, scaled, sigmoid, soft_capped, tanh};
pub use attention::{Attention, Entries, Heads};
pub use convolution::causal_conv;
pub use distance::Buckets;
pub use encoder_decoder::{Cross, EncoderDecoder, Tables};
pub use experts::Mixture;
pub use head::{classifier, labels_of, over_pooled};
pub use linear::{Linear, Matrix, project};
pub use mlp::{FeedForward, Mlp, read_activation};
pub use multi_head::{MultiHead, Sight};
pub use norm::{LayerNorm, Norm};
pub use rope::{Rope, RopeStyle};
pub use stack::{Body, Level, MAX_DEPTH, Stack};
pub use vocabulary::{Vocabulary, has_row_per_token};
pub use window::{Sliding, write_windows};

use crate::name::Name;

pub const WEIGHT: Name = Name::both("weight");
pub const BIAS: Name = Name::both("bias");
