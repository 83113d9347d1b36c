//! The hotshoe command.
