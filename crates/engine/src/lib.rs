//! Scheduling, KV pages and sampling.
