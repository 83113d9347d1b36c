//! OpenAI's HTTP API over a set of models.
//!
//! One thread moves all bytes. A request is read (`body`), taken apart field by field (a module for each route), and
//! handed to its model (`generation`, `work`), whose own thread runs it together with the others.

#![forbid(unsafe_code)]

mod audio;
mod body;
mod chat;
mod completions;
mod connection;
mod embeddings;
mod failure;
mod fields;
mod form;
mod generation;
mod listener;
mod metrics;
mod models;
mod options;
mod reply;
mod rerank;
mod routes;
mod socket;
mod work;

use std::{
    io::{self, Write},
    time::Duration,
};

pub use crate::{
    listener::Server,
    models::{Runner, ServedModel},
    routes::router,
};

/// What a server asks of its clients.
#[derive(Clone)]
pub struct Rules {
    /// The bearer token that every route but `/health` asks for.
    pub api_key: Option<String>,
    /// The most bytes in a JSON body.
    pub max_body_bytes: usize,
    /// The most bytes in a body that holds audio.
    pub max_audio_bytes: usize,
    /// The most connections at a time.
    pub max_connections: usize,
    /// How long a client may take to send its headers, to send its body, or to take more of a reply.
    pub client_timeout: Duration,
    /// How long requests may go on once the server is told to stop.
    pub drain_timeout: Duration,
}

/// Writes a line to stderr. Nothing that a client has sent may be in it.
fn log(line: std::fmt::Arguments) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
}
