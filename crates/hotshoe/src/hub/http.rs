//! Requests whose caller is never stuck in a system call, and so can always be interrupted.
//!
//! Each request runs on a thread of its own, which passes on what arrives and ends once nobody listens.

use std::{
    io::Read,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use hotshoe_tensor::{Result, error};
use ureq::{
    Agent, RequestBuilder,
    config::RedirectAuthHeaders,
    http::{HeaderMap, StatusCode},
    tls::{RootCerts, TlsConfig},
    typestate::WithoutBody,
};

use super::environment::Environment;

/// The longest that a wait goes without calling its `tick`.
pub const TICK: Duration = Duration::from_millis(50);
const CHUNK_BYTES: usize = 1 << 17;
const CHUNKS_IN_FLIGHT: usize = 32;

/// Called while waiting; its error ends the wait.
pub type Tick<'a> = &'a dyn Fn() -> Result<()>;

/// The outer error is the caller's own, from its [`Tick`]. The inner one is the network's, and can be recovered from.
pub type Attempt<T> = Result<Result<T>>;

enum Event {
    Head(StatusCode, HeaderMap),
    Chunk(Vec<u8>),
    End,
    Failed(String),
}

pub struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

impl Client {
    /// Proxies come from `HTTPS_PROXY` and its relatives, and certificates from the system.
    pub fn new(environment: &Environment) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but its successor is a large C build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        let timeout = Some(environment.timeout);
        let config = Agent::config_builder()
            .tls_config(tls)
            .user_agent(concat!("hotshoe/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // Large files are served by another host, which must not see the token.
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout)
            .build();
        Self { agent: config.into(), endpoint: environment.endpoint.clone(), token: environment.token.clone() }
    }

    /// Asks for `path` under the endpoint from byte `start` on, and gives up after `deadline` if there is one.
    pub fn get(&self, path: &str, start: u64, deadline: Option<Duration>, tick: Tick) -> Attempt<Response> {
        let request = self.agent.get(format!("{}/{path}", self.endpoint)).config().timeout_global(deadline).build();
        self.send(if start > 0 { request.header("Range", format!("bytes={start}-")) } else { request }, tick)
    }

    /// Asks for the headers of `path` alone.
    pub fn head(&self, path: &str, tick: Tick) -> Attempt<Response> {
        self.send(self.agent.head(format!("{}/{path}", self.endpoint)), tick)
    }

    fn send(&self, mut request: RequestBuilder<WithoutBody>, tick: Tick) -> Attempt<Response> {
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }

        let (sender, events) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        let transfer = move || {
            let run = || -> Result<(), Box<dyn std::error::Error>> {
                let (head, body) = request.call()?.into_parts();
                sender.send(Event::Head(head.status, head.headers))?;
                let (mut reader, mut buffer) = (body.into_reader(), vec![0; CHUNK_BYTES]);
                while let length @ 1.. = reader.read(&mut buffer)? {
                    sender.send(Event::Chunk(buffer[..length].to_vec()))?;
                }
                Ok(())
            };
            let last = run().map_or_else(|error| Event::Failed(error.to_string()), |()| Event::End);
            sender.send(last).ok();
        };
        (thread::Builder::new().name("hotshoe-download".into()).spawn(transfer))
            .map_err(|error| error!(Io, "cannot start a thread to download with: {error}"))?;

        Ok(match receive(&events, tick)? {
            Event::Head(status, headers) => Ok(Response { status, headers, events }),
            Event::Failed(reason) => Err(error!(Unavailable, "{} cannot be reached ({reason})", self.endpoint)),
            Event::Chunk(_) | Event::End => Err(error!(Internal, "a response has no head")),
        })
    }
}

impl Drop for Client {
    /// Ends the threads of abandoned requests.
    fn drop(&mut self) {
        self.agent.clone().shutdown();
    }
}

pub struct Response {
    pub status: StatusCode,
    headers: HeaderMap,
    events: mpsc::Receiver<Event>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The next part of the body, or `None` at its end.
    pub fn chunk(&self, tick: Tick) -> Attempt<Option<Vec<u8>>> {
        Ok(match receive(&self.events, tick)? {
            Event::Chunk(bytes) => Ok(Some(bytes)),
            Event::End => Ok(None),
            Event::Failed(reason) => Err(error!(Unavailable, "the connection broke ({reason})")),
            Event::Head(..) => Err(error!(Internal, "a response has two heads")),
        })
    }
}

fn receive(events: &mpsc::Receiver<Event>, tick: Tick) -> Result<Event> {
    loop {
        tick()?;
        match events.recv_timeout(TICK) {
            Ok(event) => return Ok(event),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(Event::Failed("the transfer ended early".into())),
        }
    }
}
