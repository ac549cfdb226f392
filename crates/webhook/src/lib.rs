//! The admission server, its certificates and its lease.
//!
//! ```text
//! every replica   Secret ──watch──▶ cert::store ──▶ server ──▶ admission ──▶ training_plan::review
//!
//! the leader      cert::rotator ──writes──▶ Secret
//!                 lease::prober ──health──▶ registrar ──writes──▶ caBundle, rules, expiry
//! ```

mod admission;
mod cert;
mod entries;
mod lease;
mod metrics;
mod registrar;
mod server;
mod watch_one;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration as Configuration;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use prometheus::Registry;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use training_api::Kind;
use training_plan::Settings;

pub use cert::{Lifetimes, crypto};
use lease::Health;
use metrics::{Metrics, State};
use watch_one::Seen;

/// A replica with no certificate in sight turns ready after this, since the controller needs none.
const CERTIFICATE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Config {
    /// Where the operator, its Service and its Secret are.
    pub namespace: String,
    /// The pod that gets the webhook's Events.
    pub pod: String,
    pub service: String,
    pub secret: String,
    pub configuration: String,
    pub kinds: Vec<Kind>,
    /// `None` never lapses.
    pub lease: Option<Duration>,
    pub cert_source: CertSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertSource {
    Own(Lifetimes),
    External,
}

/// What every replica runs. Dropping it stops the server.
pub struct Webhook {
    client: kube::Client,
    config: Config,
    metrics: Metrics,
    secret: watch::Receiver<Seen<Secret>>,
    store: cert::Store,
    health: watch::Sender<Health>,
    has_led: AtomicBool,
    /// `None` with `--webhook=off`.
    traffic: Option<Arc<server::Traffic>>,
    started: Instant,
    _tasks: JoinSet<()>,
}

impl Webhook {
    /// Serves on `listener`. Without one, the webhook is off.
    pub fn start(
        client: kube::Client,
        config: Config,
        settings: Arc<Settings>,
        listener: Option<TcpListener>,
        registry: &Registry,
    ) -> anyhow::Result<Webhook> {
        let metrics = Metrics::register(registry)?;
        let store = cert::Store::default();
        let (secret_sender, secret) = watch::channel(Seen::NotYet);
        let mut tasks = JoinSet::new();
        let mut traffic = None;
        if let Some(listener) = listener {
            let secrets = Api::namespaced(client.clone(), &config.namespace);
            tasks.spawn(watch_one::publish_changes(secrets, config.secret.clone(), secret_sender));
            tasks.spawn(store.clone().load_from(secret.clone(), config.clone(), metrics.clone()));
            let server = server::Server::new(store.clone(), metrics.clone(), settings)?;
            traffic = Some(server.traffic());
            tasks.spawn(server.serve(listener));
        }
        let health = watch::Sender::new(Health::Unknown);
        let (started, has_led) = (Instant::now(), AtomicBool::new(false));
        Ok(Webhook {
            client,
            config,
            metrics,
            secret,
            store,
            health,
            has_led,
            traffic,
            started,
            _tasks: tasks,
        })
    }

    pub fn is_ready(&self) -> bool {
        let has_looked = !matches!(*self.secret.borrow(), Seen::NotYet);
        self.traffic.is_none()
            || self.store.current().is_some()
            || (has_looked && self.started.elapsed() >= CERTIFICATE_PATIENCE)
    }

    /// The leader's duties: certificates, `caBundle` and the lease. Runs until dropped.
    pub async fn lead(&self) {
        if self.traffic.is_none() {
            self.metrics.set_state(State::Off);
            registrar::switch_off(self.configurations(), &self.config).await;
            return std::future::pending().await;
        }
        self.has_led.store(true, Ordering::Relaxed);
        let (sender, configuration) = watch::channel(Seen::NotYet);
        let rotate = async {
            if let CertSource::Own(lifetimes) = self.config.cert_source {
                let secrets = Api::namespaced(self.client.clone(), &self.config.namespace);
                cert::Rotator::new(secrets, &self.config, lifetimes, &self.store)
                    .run(self.secret.clone(), configuration.clone())
                    .await;
            }
        };
        let prober = lease::Prober::new(self.client.clone(), &self.config, &self.metrics);
        tokio::join!(
            watch_one::publish_changes(self.configurations(), self.config.configuration.clone(), sender),
            rotate,
            prober.run(configuration.clone(), &self.health),
            registrar::run(
                self.configurations(),
                &self.config,
                configuration.clone(),
                self.store.subscribe(),
                self.health.subscribe(),
            ),
        );
    }

    /// Cuts the lease short after [`Webhook::lead`] has ended, in case nobody takes over.
    pub async fn resign(&self) {
        if self.has_led.load(Ordering::Relaxed) && self.config.lease.is_some() {
            // A failed probe leaves only our own clock. That is safe, since a handover only shortens.
            let now = self.health.borrow().server_time().unwrap_or_else(Timestamp::now);
            registrar::hand_over(self.configurations(), &self.config, now).await;
        }
    }

    /// Keeps answering until the Service has stopped sending requests here.
    pub async fn drain(&self) {
        if let Some(traffic) = &self.traffic {
            traffic.drain().await;
        }
    }

    fn configurations(&self) -> Api<Configuration> {
        Api::all(self.client.clone())
    }
}

/// An error with its causes, and without kube's dump of the whole `Status`.
fn describe(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => format!("{:#}", anyhow::Error::from(other)),
    }
}
