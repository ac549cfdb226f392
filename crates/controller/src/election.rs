//! Leader election on a Lease, by client-go's rules, so that upstream can share the Lease.
//!
//! Every write is a compare-and-swap. A leader stops acting 10 s after it *sent* its last successful
//! renewal; a rival waits 15 s from when it *saw* that renewal. No two clocks are ever compared.

mod rules;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, ObjectMeta, PostParams};
use parking_lot::Mutex;
use prometheus::{IntGauge, Opts, Registry};
use tokio::time::{sleep, timeout, timeout_at};
use tracing::{info, warn};

use rules::{LeaseSighting, RENEW_DEADLINE};

const RENEW_PERIOD: Duration = Duration::from_secs(2);
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// Short enough that a hung connection leaves time for another try within the renew deadline.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const COMPLAINT_PERIOD: Duration = Duration::from_secs(30);

/// How long this replica may act. The client checks it before each write, which also stops a
/// process that wakes from a long pause before the elector has had its turn.
#[derive(Clone)]
pub struct Term(Arc<Mutex<Instant>>);

impl Term {
    pub(crate) fn is_over(&self) -> bool {
        Instant::now() >= self.end()
    }

    fn end(&self) -> Instant {
        *self.0.lock()
    }

    fn end_at(&self, end: Instant) {
        *self.0.lock() = end;
    }
}

pub struct Elector {
    api: Api<Lease>,
    name: String,
    identity: String,
    sighting: Option<LeaseSighting>,
    /// The reply to our last write, which saves a read before the next.
    held: Option<Lease>,
    term: Term,
    leading: IntGauge,
}

impl Elector {
    pub fn new(
        client: kube::Client,
        namespace: &str,
        name: &str,
        host: &str,
        registry: &Registry,
    ) -> prometheus::Result<Elector> {
        let help = "1 while this replica holds the named Lease, else 0.";
        let leading =
            IntGauge::with_opts(Opts::new("leader_election_master_status", help).const_label("name", name))?;
        registry.register(Box::new(leading.clone()))?;
        Ok(Elector {
            api: Api::namespaced(client, namespace),
            name: name.into(),
            identity: rules::identity(host),
            sighting: None,
            held: None,
            term: Term(Arc::new(Mutex::new(Instant::now()))),
            leading,
        })
    }

    pub fn term(&self) -> Term {
        self.term.clone()
    }

    /// Returns once this replica is the leader.
    pub async fn acquire(&mut self) {
        info!(lease = self.name, identity = self.identity, "waiting to become the leader");
        let mut complained: Option<Instant> = None;
        loop {
            match self.attempt().await {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) if is_lost_race(&error) => {}
                Err(_) if complained.is_some_and(|at| at.elapsed() < COMPLAINT_PERIOD) => {}
                Err(error) => {
                    complained = Some(Instant::now());
                    warn!(
                        lease = self.name,
                        error = format!("{error:#}"),
                        "cannot take part in the election, which needs get, create and update on leases"
                    );
                }
            }
            sleep(RETRY_PERIOD).await;
        }
        self.leading.set(1);
        info!(lease = self.name, "became the leader");
    }

    /// Renews the Lease until that fails, and says why it did.
    pub async fn hold(&mut self) -> anyhow::Error {
        let mut pause = RENEW_PERIOD;
        let reason = loop {
            let end = self.term.end();
            let renewal = async {
                sleep(pause).await;
                self.attempt().await
            };
            pause = match timeout_at(end.into(), renewal).await {
                Ok(Ok(true)) => RENEW_PERIOD,
                Ok(Ok(false)) => break "another replica holds it",
                Ok(Err(error)) => {
                    warn!(lease = self.name, error = format!("{error:#}"), "cannot renew the Lease");
                    RETRY_PERIOD
                }
                Err(_) => break "it could not be renewed in time",
            };
        };
        self.stand_down();
        anyhow::anyhow!("lost the Lease {}: {reason}", self.name)
    }

    /// Frees the Lease if it is ours, so that a standby need not wait it out.
    pub async fn release(&mut self) {
        self.stand_down();
        // A renewal that was cut short may still land, hence the fresh read and the second try.
        let release = async {
            match self.vacate().await {
                Err(kube::Error::Api(status)) if status.is_conflict() => self.vacate().await,
                other => other,
            }
        };
        if let Err(error) = flatten(timeout(RELEASE_TIMEOUT, release).await) {
            warn!(lease = self.name, error = format!("{error:#}"), "cannot release the Lease");
        }
    }

    async fn vacate(&self) -> kube::Result<()> {
        let Some(mut lease) = self.api.get_opt(&self.name).await? else { return Ok(()) };
        if let Some(spec) = lease.spec.as_ref().filter(|spec| rules::is_held_by(spec, &self.identity)) {
            lease.spec = Some(rules::released(spec, Timestamp::now()));
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            info!(lease = self.name, "released the Lease");
        }
        Ok(())
    }

    fn stand_down(&self) {
        self.term.end_at(Instant::now());
        self.leading.set(0);
    }

    /// Takes or renews the Lease; `false` if it is another's.
    async fn attempt(&mut self) -> anyhow::Result<bool> {
        let began = Instant::now();
        let Ok(outcome) = timeout(ATTEMPT_TIMEOUT, self.claim()).await else {
            bail!("the API server gave no answer within {ATTEMPT_TIMEOUT:?}");
        };
        if outcome? {
            self.term.end_at(began + RENEW_DEADLINE);
            return Ok(true);
        }
        Ok(false)
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let current = match self.held.take() {
            Some(lease) => Some(lease),
            None => self.api.get_opt(&self.name).await?,
        };
        let now = Instant::now();
        let spec = current.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        let sighting = LeaseSighting::next(self.sighting.take(), spec.as_ref(), now);
        if !self.sighting.insert(sighting).allows(&self.identity, now) {
            return Ok(false);
        }
        let spec = Some(rules::claimed(spec.as_ref(), &self.identity, Timestamp::now()));
        let params = PostParams::default();
        let written = match current {
            Some(lease) => self.api.replace(&self.name, &params, &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                self.api.create(&params, &Lease { metadata, spec }).await?
            }
        };
        self.held = Some(written);
        Ok(true)
    }
}

fn flatten(outcome: Result<kube::Result<()>, tokio::time::error::Elapsed>) -> anyhow::Result<()> {
    Ok(outcome.context("the API server gave no answer")??)
}

fn is_lost_race(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
