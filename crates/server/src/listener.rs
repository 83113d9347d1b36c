//! Accepts connections until a signal comes, and then lets them finish.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::future::{Either, select};
use hotshoe::{Error, ErrorKind, Result};
use tokio::{
    runtime::{self, Runtime},
    sync::watch,
    time::{sleep, timeout},
};

use crate::{Rules, ServedModel, connection, log, routes::App};

/// The threads that parse requests, tokenize prompts and compile grammars. Each may hold a parsed body.
const PREPARING_THREADS: usize = 8;
/// Connections that the system may hold until they are accepted, so that a burst of clients waits for no retry.
const BACKLOG: i32 = 4096;
/// The pause after a failure to accept, as when no descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long aborted requests have to tell their clients.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// A bound socket that does not answer yet.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Takes the port, or any free one if it is 0. Doing so first reports a clash before the models are loaded.
    pub fn bind(host: &str, port: u16) -> Result<Self> {
        let bound =
            TcpListener::bind((host, port)).and_then(|listener| Ok(Self { address: listener.local_addr()?, listener }));
        bound.map_err(|why| Error::new(ErrorKind::Unavailable, format!("cannot listen on {host} port {port}: {why}")))
    }

    /// Answers requests until SIGTERM or Ctrl-C. Then it waits for those in flight, and closes the models.
    pub fn run(self, models: Vec<ServedModel>, rules: Rules) -> Result<()> {
        let app = Arc::new(App::new(models, rules)?);
        let served = new_runtime().and_then(|runtime| {
            let served = runtime.block_on(self.serve(app));
            runtime.shutdown_timeout(LAST_WORDS);
            served
        });
        served.map_err(|why| Error::new(ErrorKind::Io, format!("the server failed: {why}")))
    }

    async fn serve(self, app: Arc<App>) -> io::Result<()> {
        let (mut signals, address) = (Signals::new()?, self.address);
        self.listener.set_nonblocking(true)?;
        socket2::SockRef::from(&self.listener).listen(BACKLOG)?;
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        if app.rules.api_key.is_none() && !address.ip().to_canonical().is_loopback() {
            log(format_args!("warning: anyone who can reach {address} can use it; set HOTSHOE_API_KEY or --api-key"));
        }
        log(format_args!("listening on http://{address}/v1"));

        // Each connection holds a receiver, so the sender can count them and wait for the last.
        let (stopping, router) = (watch::Sender::new(false), app.router());
        while let Either::Right((accepted, _)) = select(pin!(signals.next()), pin!(listener.accept())).await {
            match accepted {
                Ok((stream, _)) if stopping.receiver_count() >= app.rules.max_connections => {
                    tokio::spawn(connection::turn_away(stream, app.clone()));
                }
                Ok((stream, _)) => {
                    tokio::spawn(connection::serve(stream, app.clone(), router.clone(), stopping.subscribe()));
                }
                Err(why) => {
                    log(format_args!("warning: cannot accept a connection: {why}"));
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }

        drop(listener);
        log(format_args!("stopping once the requests in flight have ended; another signal aborts them"));
        stopping.send_replace(true);
        timeout(app.rules.drain_timeout, select(pin!(stopping.closed()), pin!(signals.next()))).await.ok();
        app.models.iter().for_each(|model| model.runner.close());
        timeout(LAST_WORDS, stopping.closed()).await.ok();
        Ok(())
    }
}

fn new_runtime() -> io::Result<Runtime> {
    runtime::Builder::new_current_thread().max_blocking_threads(PREPARING_THREADS).enable_all().build()
}

/// The requests to stop.
#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        select(pin!(terminate.recv()), pin!(interrupt.recv())).await;
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
