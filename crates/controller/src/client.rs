//! The clients that talk to the API server.
//!
//! kube's default stack has no cap on connections, no deadline on a call, and retries for minutes.

mod clock;
mod pace;
mod retry;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::header::{HeaderValue, USER_AGENT};
use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use jiff::Timestamp;
use kube::client::{Body, ConfigExt};
use prometheus::{IntCounterVec, Opts, Registry};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use training_connect::Connection;

use crate::election::Term;
use clock::Clock;
pub use pace::Rate;
use pace::TokenBucket;
pub(crate) use retry::retry_after;

/// Each request in flight takes a connection. Watches do not count. The controller's slots keep it below this.
const MAX_IN_FLIGHT: usize = 512;
const IDLE_CONNECTIONS: usize = 64;
/// The API server's own limit on a call, so only a dead peer runs into ours.
const DEADLINE: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_WATCH: Duration = Duration::from_secs(300);

/// Builds clients that share one `rest_client_requests_total`.
pub struct Clients {
    connection: Connection,
    requests: IntCounterVec,
}

impl Clients {
    pub fn new(mut connection: Connection, registry: &Registry) -> prometheus::Result<Clients> {
        // The API server names the field manager after the user agent.
        let agent = concat!("training-operator/", env!("CARGO_PKG_VERSION"));
        connection.config.headers.push((USER_AGENT, HeaderValue::from_static(agent)));
        let help = "Requests to the API server, by status code, method and host.";
        let requests =
            IntCounterVec::new(Opts::new("rest_client_requests_total", help), &["code", "method", "host"])?;
        registry.register(Box::new(requests.clone()))?;
        Ok(Clients { connection, requests })
    }

    /// It retries briefly, and writes only while `term` lasts.
    pub fn bulk(&self, rate: Option<Rate>, term: Option<Term>) -> anyhow::Result<Bulk> {
        let policy =
            RequestPolicy { retries: true, bucket: rate.map(TokenBucket::new), term, ..self.plain_policy() };
        Ok(Bulk { policy: Arc::new(policy), transport: self.transport()? })
    }

    /// A client for leases, whose renewal must never queue behind the controller's requests.
    pub fn direct(&self) -> anyhow::Result<kube::Client> {
        let (policy, transport) = (Arc::new(self.plain_policy()), self.transport()?);
        let service = tower::service_fn(move |request| policy.clone().call(transport.clone(), request));
        Ok(kube::Client::new(service, self.connection.config.default_namespace.clone()))
    }

    fn plain_policy(&self) -> RequestPolicy {
        RequestPolicy {
            slots: Semaphore::new(MAX_IN_FLIGHT),
            bucket: None,
            retries: false,
            term: None,
            clock: Clock::default(),
            requests: self.requests.clone(),
            host: self.connection.config.cluster_url.authority().map(ToString::to_string).unwrap_or_default(),
        }
    }

    fn transport(&self) -> anyhow::Result<Transport> {
        let config = &self.connection.config;
        if !self.connection.is_plain() {
            return self.kubes_transport();
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        // Keepalive is all that notices a watch whose peer has vanished.
        tcp.set_keepalive(Some(Duration::from_secs(15)));
        tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
        tcp.set_keepalive_retries(Some(3));
        let tls =
            config.rustls_https_connector_with_connector(tcp).context("setting up TLS to the API server")?;
        let pool = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(IDLE_CONNECTIONS)
            .build::<_, Body>(tls);
        let transport = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer().context("reading the credentials for the API server")?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .map_response(|response: Response<Incoming>| response.map(Either::Left))
            .service(pool);
        Ok(Transport::new(transport))
    }

    /// It knows every kind of proxy and login. It sets no keepalive, so a silent watch is ended by time.
    fn kubes_transport(&self) -> anyhow::Result<Transport> {
        let mut connection = self.connection.clone();
        let config = &mut connection.config;
        config.default_retry = false;
        (config.connect_timeout, config.read_timeout) = (Some(CONNECT_TIMEOUT), Some(LONGEST_WATCH));
        let client = connection.client().context("setting up the connection to the API server")?;
        Ok(Transport::new(tower::service_fn(move |request| {
            let client = client.clone();
            async move { Ok(client.send(request).await?.map(Either::Right)) }
        })))
    }
}

/// The controller's client. Unlike a `kube::Client`, it hands no request to another task.
#[derive(Clone)]
pub struct Bulk {
    policy: Arc<RequestPolicy>,
    transport: Transport,
}

impl Bulk {
    pub(crate) async fn send(&self, request: Request<Body>) -> Result<Reply, BoxError> {
        self.policy.clone().call(self.transport.clone(), request).await
    }

    /// By the API server's clock, as its replies have shown it.
    pub(crate) fn now(&self) -> Timestamp {
        self.policy.clock.now()
    }

    /// A watcher's errors carry no headers, so this client waits out a `Retry-After` before it returns one.
    pub(crate) fn for_watchers(&self) -> kube::Client {
        let bulk = self.clone();
        let service = tower::service_fn(move |request| {
            let bulk = bulk.clone();
            async move {
                let reply = bulk.send(request).await?;
                if !reply.status().is_success() {
                    sleep(retry_after(reply.headers())).await;
                }
                Ok::<_, BoxError>(reply)
            }
        });
        kube::Client::new(service, "default")
    }
}

/// Marks a request whose reply the caller reads as it comes. It takes no slot and is not retried.
#[derive(Clone)]
pub(crate) struct Streamed;

/// A whole reply, or the open stream of a watch or a log.
pub(crate) type ReplyBody = Either<Full<Bytes>, OpenBody>;
type OpenBody = Either<Incoming, Body>;
type Reply = Response<ReplyBody>;
type Transport = BoxCloneSyncService<Request<Body>, Response<OpenBody>, BoxError>;

struct RequestPolicy {
    slots: Semaphore,
    bucket: Option<TokenBucket>,
    retries: bool,
    term: Option<Term>,
    clock: Clock,
    requests: IntCounterVec,
    host: String,
}

impl RequestPolicy {
    async fn call(
        self: Arc<Self>,
        mut transport: Transport,
        mut request: Request<Body>,
    ) -> Result<Reply, BoxError> {
        if is_watch(request.uri()) || request.extensions().get::<Streamed>().is_some() {
            return self.exchange(&mut transport, request, true).await;
        }
        let mut retries_made = 0;
        loop {
            let spare = if self.retries { duplicate(&request) } else { None };
            let reply = self.in_turn(&mut transport, request).await?;
            let Some((spare, delay)) = spare.zip(retry::delay(reply.status(), reply.headers(), retries_made))
            else {
                return Ok(reply);
            };
            sleep(delay.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
            request = spare;
            retries_made += 1;
        }
    }

    /// The slot comes before the token, so that abandoned requests cannot book the bucket far ahead.
    async fn in_turn(&self, transport: &mut Transport, request: Request<Body>) -> Result<Reply, BoxError> {
        let _slot = self.slots.acquire().await?;
        if let Some(bucket) = &self.bucket {
            bucket.take().await;
        }
        if request.method() != Method::GET && self.term.as_ref().is_some_and(Term::is_over) {
            return Err("this replica is not the leader".into());
        }
        self.exchange(transport, request, false).await
    }

    async fn exchange(
        &self,
        transport: &mut Transport,
        request: Request<Body>,
        streams: bool,
    ) -> Result<Reply, BoxError> {
        let method = request.method().clone();
        let exchange = async {
            let sent = Timestamp::now();
            let response = transport.ready().await?.call(request).await?;
            self.clock.learn(sent, response.headers());
            if streams && response.status().is_success() {
                return Ok(response.map(Either::Right));
            }
            let (head, body) = response.into_parts();
            Ok(Response::from_parts(head, Either::Left(Full::new(body.collect().await?.to_bytes()))))
        };
        let reply: Result<Reply, BoxError> = timeout(DEADLINE, exchange)
            .await
            .unwrap_or_else(|_| Err(format!("the API server gave no answer within {DEADLINE:?}").into()));
        let status = reply.as_ref().ok().map(Response::status);
        let code = status.as_ref().map_or("<error>", |status| status.as_str());
        self.requests.with_label_values(&[code, method.as_str(), self.host.as_str()]).inc();
        reply
    }
}

fn is_watch(uri: &Uri) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1")))
}

/// The body's bytes are shared, not copied.
fn duplicate(request: &Request<Body>) -> Option<Request<Body>> {
    let mut copy = Request::new(request.body().try_clone()?);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    Some(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_watch_parameter_makes_a_watch() {
        for (uri, expected) in [
            ("/api/v1/pods?&watch=true&timeoutSeconds=290", true),
            ("/api/v1/pods?watch=1", true),
            ("/api/v1/pods?watch=false", false),
            ("/api/v1/pods?labelSelector=watch=true", false),
            ("/api/v1/namespaces/watch/pods", false),
        ] {
            assert_eq!(is_watch(&Uri::from_static(uri)), expected, "{uri}");
        }
    }
}
