//! Branches and loops.

use super::{Kind, Operator};

pub(super) const OPERATORS: &[Operator] = &[Operator { name: "If", kind: Kind::Branch }];
