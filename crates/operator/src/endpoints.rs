//! The plain HTTP endpoints: `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::future::ready;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus::{Registry, TextEncoder};
use tokio::net::TcpListener;
use training_flags::Address;

/// At this many, the oldest connection goes, so that idle ones cannot make a liveness probe fail.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn listen(Address { host, port }: &Address, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = match host {
        Some(host) => TcpListener::bind((host.as_str(), *port)).await,
        None => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, *port)).await {
            Ok(both_families) => Ok(both_families),
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port)).await,
        },
    };
    let host = host.as_deref().unwrap_or_default();
    listener.with_context(|| format!("cannot listen on {host}:{port}; choose another with --{flag}"))
}

type Page = (StatusCode, String);

pub(crate) fn metrics(registry: &Registry, path: &str) -> Option<Page> {
    (path == "/metrics").then(|| match TextEncoder::new().encode_to_string(&registry.gather()) {
        Ok(text) => (StatusCode::OK, text),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    })
}

pub(crate) fn health(is_ready: bool, path: &str) -> Option<Page> {
    match path.split('/').nth(1)? {
        "readyz" if !is_ready => Some((StatusCode::SERVICE_UNAVAILABLE, "not ready".into())),
        "readyz" | "healthz" => Some((StatusCode::OK, "ok".into())),
        _ => None,
    }
}

pub(crate) async fn serve(
    listener: TcpListener,
    pages: impl Fn(&str) -> Option<Page> + Send + Sync + 'static,
) {
    let pages = Arc::new(pages);
    let serve_one = move |stream| {
        let pages = pages.clone();
        let service =
            service_fn(move |request| ready(Ok::<_, Infallible>(respond(pages(request.uri().path())))));
        http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), service)
    };
    training_net::serve_briefly(listener, MAX_CONNECTIONS, CONNECTION_TIMEOUT, serve_one).await;
}

fn respond(page: Option<Page>) -> Response<Full<Bytes>> {
    let (status, text) = page.unwrap_or((StatusCode::NOT_FOUND, "not found".into()));
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
    response
}
