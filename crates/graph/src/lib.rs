//! The graph IR and its reference evaluator.
