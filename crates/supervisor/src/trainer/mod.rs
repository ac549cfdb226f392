//! The server of Kubeflow Trainer's protocol, to which `transformers` and the `kubeflow` SDK post their progress.
//!
//! They hold up training while they post, so it is on loopback and answers without asking anyone.

mod relay;

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::TcpListener;
use training_api::TrainerStatus;

use relay::Relay;

const URL: &str = "KUBEFLOW_TRAINER_SERVER_URL";
const TOKEN: &str = "KUBEFLOW_TRAINER_SERVER_TOKEN";
const MAX_BYTES: usize = 64 * 1024;
const MAX_METRICS: usize = 256;
/// At this many connections, a new one closes the oldest.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

struct Server<F> {
    /// A token is required, since on the host's network every pod of the node can reach this port.
    authorization: String,
    on_post: F,
    relay: Option<Relay>,
}

/// Starts the server, and returns the variables by which the program finds it. If they name Trainer's own server, that
/// gets the posts too. If they name the user's, none is started.
pub(crate) async fn serve(
    home: &Path,
    on_post: impl Fn(TrainerStatus) + Send + Sync + 'static,
) -> std::io::Result<Vec<(&'static str, String)>> {
    let relay = Relay::start_if_named();
    if relay.is_none() && std::env::var_os(URL).is_some() {
        return Ok(Vec::new());
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let token = std::fs::read_to_string("/proc/sys/kernel/random/uuid")?;
    let token_file = home.join("trainer-token");
    std::fs::write(&token_file, token.trim())?;
    let mut variables = vec![
        (URL, format!("http://{}/status", listener.local_addr()?)),
        (TOKEN, token_file.display().to_string()),
    ];
    variables.extend(past_the_proxy());

    let server = Arc::new(Server { authorization: format!("Bearer {}", token.trim()), on_post, relay });
    tokio::spawn(training_net::serve_briefly(listener, MAX_CONNECTIONS, CONNECTION_TIMEOUT, move |stream| {
        let server = server.clone();
        let service = service_fn(move |request| server.clone().answer(request));
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service)
    }));
    Ok(variables)
}

/// Python sends even a request for loopback to the proxy that the environment names.
fn past_the_proxy() -> Option<(&'static str, String)> {
    let either = |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_uppercase())).ok();
    either("http_proxy").filter(|proxy| !proxy.is_empty())?;
    let exempt = either("no_proxy").unwrap_or_default();
    let is_exempt = exempt == "*" || exempt.split(',').any(|host| host.trim() == "127.0.0.1");
    (!is_exempt).then(|| ("no_proxy", format!("{exempt},127.0.0.1").trim_start_matches(',').into()))
}

impl<F: Fn(TrainerStatus)> Server<F> {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (code, text) = match self.read(request).await {
            Ok(status) => {
                (self.on_post)(status);
                (StatusCode::OK, "{}".into())
            }
            Err(refusal) => refusal,
        };
        let mut response = Response::new(Full::from(text));
        *response.status_mut() = code;
        Ok(response)
    }

    async fn read(&self, request: Request<Incoming>) -> Result<TrainerStatus, (StatusCode, String)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Post {
            trainer_status: serde_json::Map<String, serde_json::Value>,
        }
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "use POST".into()));
        }
        if request.headers().get(http::header::AUTHORIZATION).is_none_or(|given| *given != self.authorization)
        {
            return Err((
                StatusCode::UNAUTHORIZED,
                format!("send the bearer token from the file in {TOKEN}"),
            ));
        }
        let too_large = || {
            let limits = format!("a report may have at most {MAX_BYTES} bytes and {MAX_METRICS} metrics");
            (StatusCode::PAYLOAD_TOO_LARGE, limits)
        };
        let malformed = |error| (StatusCode::BAD_REQUEST, format!("cannot read the trainerStatus: {error}"));
        let body = Limited::new(request.into_body(), MAX_BYTES).collect().await.map_err(|_| too_large())?;
        let body = body.to_bytes();
        let mut fields = serde_json::from_slice::<Post>(&body).map_err(malformed)?.trainer_status;
        // The time of the post is dropped, since the operator dates it by its own clock.
        fields.retain(|name, value| name != "lastUpdatedTime" && !value.is_null());
        let status = TrainerStatus::deserialize(fields).map_err(malformed)?;
        if status.metrics.len() > MAX_METRICS {
            return Err(too_large());
        }
        self.relay.iter().for_each(|relay| relay.pass_on(body.clone()));
        Ok(status)
    }
}
