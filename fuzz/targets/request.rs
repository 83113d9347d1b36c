//! Requests to the server's routes, with no socket. The heading is the path.

#![no_main]

use std::{sync::LazyLock, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Request, StatusCode, header},
};
use hotshoe::Model;
use hotshoe_fuzz::{heading, model, mutate_json, settings};
use hotshoe_server::{Rules, Runner, ServedModel};
use tokio::{
    runtime::{Builder, Runtime},
    time::timeout,
};
use tower::ServiceExt;

/// After this the client leaves, as it may. Work that goes on regardless piles up, and shows as a hang.
const PATIENCE: Duration = Duration::from_millis(200);

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().max_blocking_threads(1).enable_all().build().unwrap());

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let served = ["chat", "sentences", "t5", "whisper"].map(|id| {
        let model = Model::from(model(id));
        let runner = Runner::load(model.clone(), model.kind(&|_| Ok(())).unwrap(), &settings(), &|_| Ok(())).unwrap();
        ServedModel { id: id.into(), base: id.into(), runner, adapter: None }
    });
    let rules = Rules {
        api_key: None,
        max_body_bytes: 1 << 20,
        max_audio_bytes: 1 << 20,
        max_connections: 1,
        client_timeout: PATIENCE,
        drain_timeout: PATIENCE,
    };
    hotshoe_server::router(served.into(), rules).unwrap()
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate_json(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((path, body)) = heading(input) else { return };
    let request = if body.is_empty() { Request::get(path) } else { Request::post(path) };
    let request = request.header(header::CONTENT_TYPE, "multipart/form-data; boundary=X");
    let Ok(request) = request.body(Body::from(body.to_vec())) else { return };
    let answering = ROUTER.clone().oneshot(request);
    let exchange = async {
        let (head, body) = answering.await.unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        assert_ne!(head.status, StatusCode::INTERNAL_SERVER_ERROR, "{body:?}");
    };
    RUNTIME.block_on(async {
        timeout(PATIENCE, exchange).await.ok();
        tokio::task::spawn_blocking(|| ()).await.unwrap();
    });
});
