//! The HTTPS side of admission. Anyone in the cluster can reach it, so everything is bounded.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::IntGauge;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};
use training_api::limits::MAX_REQUEST_BYTES;
use training_plan::Settings;

use crate::admission;
use crate::cert::Store;
use crate::metrics::Metrics;

/// Larger reviews take turns, and stay off the thread that answers the rest.
const SMALL_REVIEW_BYTES: u64 = 128 << 10;
const LARGE_REVIEWS_AT_ONCE: usize = 4;
/// Leaves the controller half of the usual 1,024 file descriptors.
const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s: if we closed first, a request could cross the close and fail.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const DRAIN_QUIET: Duration = Duration::from_secs(3);
const DRAIN_LIMIT: Duration = Duration::from_secs(6);

#[derive(Default)]
pub(crate) struct Traffic {
    draining: AtomicBool,
    request: Notify,
}

impl Traffic {
    pub(crate) async fn drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
        let quiet = async { while timeout(DRAIN_QUIET, self.request.notified()).await.is_ok() {} };
        if timeout(DRAIN_LIMIT, quiet).await.is_err() {
            warn!("admission requests are still arriving; stopping anyway");
        }
    }
}

pub(crate) struct Server {
    tls: TlsAcceptor,
    metrics: Metrics,
    settings: Arc<Settings>,
    traffic: Arc<Traffic>,
    large_reviews: Semaphore,
    /// Decoded, a review can take many times its size, so only one large one is at a time.
    decoder: Arc<Semaphore>,
}

type HttpError = (StatusCode, String);

impl Server {
    pub(crate) fn new(
        store: Store,
        metrics: Metrics,
        settings: Arc<Settings>,
    ) -> Result<Server, rustls::Error> {
        let mut tls = rustls::ServerConfig::builder_with_provider(training_net::quick_crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(store));
        // The API server speaks only HTTP/1.1 to a webhook behind a Service.
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        let large_reviews = Semaphore::new(LARGE_REVIEWS_AT_ONCE);
        Ok(Server {
            tls: Arc::new(tls).into(),
            metrics,
            settings,
            traffic: Arc::default(),
            large_reviews,
            decoder: Semaphore::new(1).into(),
        })
    }

    pub(crate) fn traffic(&self) -> Arc<Traffic> {
        self.traffic.clone()
    }

    pub(crate) async fn serve(self, listener: TcpListener) {
        let server = Arc::new(self);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                (stream, peer) = training_net::accept(&listener), if connections.len() < MAX_CONNECTIONS => {
                    let server = server.clone();
                    connections.spawn(async move {
                        if let Err(error) = server.converse(stream).await {
                            debug!(%peer, error = format!("{error:#}"), "a connection to the webhook failed");
                        }
                    });
                }
            }
        }
    }

    async fn converse(&self, stream: TcpStream) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let stream = timeout(HANDSHAKE_TIMEOUT, self.tls.accept(stream)).await??;
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.respond(request).await) });
        // Once TLS is up, an error only means that the peer has left.
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(64 << 10)
            .serve_connection(TokioIo::new(stream), service)
            .await;
        Ok(())
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let Some(path) = admission::PATHS.into_iter().find(|path| *path == request.uri().path()) else {
            return reply(Err((StatusCode::NOT_FOUND, "no webhook has this path".into())));
        };
        let began = Instant::now();
        let _in_flight = InFlight::begin(self.metrics.in_flight.with_label_values(&[path]));
        self.traffic.request.notify_waiters();
        let outcome = timeout(REQUEST_TIMEOUT, self.review(path, request)).await.unwrap_or_else(|_| {
            Err((StatusCode::REQUEST_TIMEOUT, format!("the request took over {REQUEST_TIMEOUT:?}")))
        });
        let mut response = reply(outcome);
        // The API server keeps using an open connection after the pod has left the Service. And an
        // open connection proves nothing: a new NetworkPolicy spares it, and it reaches one replica.
        if path == admission::PROBE_PATH || self.traffic.draining.load(Ordering::Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.metrics.requests.with_label_values(&[path, response.status().as_str()]).inc();
        self.metrics.latency.with_label_values(&[path]).observe(began.elapsed().as_secs_f64());
        response
    }

    async fn review(&self, path: &'static str, request: Request<Incoming>) -> Result<String, HttpError> {
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview".into()));
        }
        let size = request.body().size_hint();
        if size.lower() > MAX_REQUEST_BYTES as u64 {
            return Err(too_large());
        }
        if size.upper().is_some_and(|bytes| bytes <= SMALL_REVIEW_BYTES) {
            return answer(path, &read(request).await?, &self.settings);
        }
        let _turn = self.large_reviews.acquire().await;
        let body = read(request).await?;
        let decoder = self.decoder.clone().acquire_owned().await;
        let settings = self.settings.clone();
        let answered = tokio::task::spawn_blocking(move || {
            let _held_even_after_a_timeout = decoder;
            answer(path, &body, &settings)
        })
        .await;
        answered.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
    }
}

fn reply(outcome: Result<String, HttpError>) -> Response<Full<Bytes>> {
    let (status, content_type, body) = match outcome {
        Ok(json) => (StatusCode::OK, "application/json", json),
        Err((status, text)) => (status, "text/plain; charset=utf-8", text + "\n"),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

async fn read(request: Request<Incoming>) -> Result<Bytes, HttpError> {
    match Limited::new(request.into_body(), MAX_REQUEST_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err((StatusCode::BAD_REQUEST, format!("cannot read the request: {error}"))),
    }
}

fn answer(path: &str, body: &[u8], settings: &Arc<Settings>) -> Result<String, HttpError> {
    match admission::answer(path, body, settings) {
        Ok(review) => Ok(review.to_string()),
        Err(error) => Err((StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error}"))),
    }
}

fn too_large() -> HttpError {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("an AdmissionReview may have at most {MAX_REQUEST_BYTES} bytes"))
}

/// Counts down also when the peer hangs up and the request is dropped.
struct InFlight(IntGauge);

impl InFlight {
    fn begin(gauge: IntGauge) -> InFlight {
        gauge.inc();
        InFlight(gauge)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}
