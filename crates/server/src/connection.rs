//! One client's connection, from its first byte to its close.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{Router, http::StatusCode};
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{self, AsyncWriteExt},
    net::TcpStream,
    sync::watch,
    time::timeout,
};

use crate::{failure::Failure, routes::App, socket::Socket};

/// Bounds a request's headers, and what is buffered of a reply.
const BUFFER_BYTES: usize = 64 << 10;
/// How long what a client still sends is read and dropped. Closing on unread bytes would reset the connection, and
/// the client might never see why it was refused.
const LINGER: Duration = Duration::from_secs(2);

/// Answers requests until the client leaves, is too slow, or is between two of them once the server is `stopping`.
/// If it leaves midway, the handler is dropped, which cancels its work.
pub async fn serve(stream: TcpStream, app: Arc<App>, router: Router, mut stopping: watch::Receiver<bool>) {
    let patience = app.rules.client_timeout;
    let mut socket = Socket::new(stream, patience);
    let ending = {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(BUFFER_BYTES);
        let connection = pin!(builder.serve_connection(TokioIo::new(&mut socket), TowerToHyperService::new(router)));
        match select(connection, pin!(stopping.changed())).await {
            Either::Left((ending, _)) => ending,
            Either::Right((_, mut connection)) => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    let is_late = ending.is_err_and(|why| why.is_timeout()) && socket.owes_reply();
    // A lingering connection holds up neither another client nor the server's end.
    drop(stopping);
    close(socket.into_inner(), &app, is_late.then(|| Failure::too_slow("headers", patience))).await;
}

/// Refuses a connection that is one too many.
pub async fn turn_away(stream: TcpStream, app: Arc<App>) {
    let message =
        format!("the server has {} connections, and max_connections allows no more", app.rules.max_connections);
    close(stream, &app, Some(Failure::new(StatusCode::TOO_MANY_REQUESTS, message))).await;
}

async fn close(mut stream: TcpStream, app: &App, last_word: Option<Failure>) {
    let closing = async {
        if let Some(failure) = last_word {
            app.record("other", failure.status, None);
            stream.write_all(failure.to_http().as_bytes()).await?;
        }
        stream.shutdown().await.ok();
        io::copy(&mut stream, &mut io::sink()).await
    };
    timeout(LINGER, closing).await.ok();
}
