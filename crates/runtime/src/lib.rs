//! The back-end interface, settings and memory planning.
