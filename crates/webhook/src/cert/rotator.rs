//! Carries out the steps of a rotation on the Secret.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{error, info};

use super::rotation::{self, RotationStep};
use super::{Lifetimes, Material, Store};
use crate::watch_one::Seen;
use crate::{Config, Configuration, entries};

/// An installer that is replacing or removing the Secret gets this long to finish.
const ABSENCE_GRACE: Duration = Duration::from_secs(2);
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

pub(crate) struct Rotator<'a> {
    api: Api<Secret>,
    config: &'a Config,
    lifetimes: Lifetimes,
    store: &'a Store,
    /// What `caBundle` holds, and since when.
    published: Option<(Arc<Material>, Instant)>,
    absent_since: Option<Instant>,
    /// The Secret as last seen. A restored one gets its labels and annotations, so that Helm owns it.
    last_seen: Arc<Secret>,
}

impl<'a> Rotator<'a> {
    pub(crate) fn new(api: Api<Secret>, config: &'a Config, lifetimes: Lifetimes, store: &'a Store) -> Self {
        Rotator {
            api,
            config,
            lifetimes,
            store,
            published: None,
            absent_since: None,
            last_seen: Arc::default(),
        }
    }

    pub(crate) async fn run(
        mut self,
        mut secret: watch::Receiver<Seen<Secret>>,
        configuration: watch::Receiver<Seen<Configuration>>,
    ) {
        loop {
            let (seen, registered) = (secret.borrow_and_update().clone(), configuration.borrow().clone());
            match self.advance(seen, &registered).await {
                Ok(false) => {}
                Ok(true) => sleep(PAUSE_AFTER_WRITE).await,
                Err(error) => {
                    error!(
                        secret = self.config.secret,
                        error = format!("{error:#}"),
                        "cannot store a certificate"
                    );
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
            tokio::select! {
                Ok(()) = secret.changed() => {}
                () = sleep(ABSENCE_GRACE.min(self.lifetimes.settling_time() / 5)) => {}
            }
        }
    }

    /// Takes the step that is due, and says whether one was.
    async fn advance(
        &mut self,
        seen: Seen<Secret>,
        configuration: &Seen<Configuration>,
    ) -> anyhow::Result<bool> {
        let secret = match seen {
            Seen::NotYet | Seen::Forbidden => return Ok(false),
            Seen::Absent if self.absent_since.get_or_insert_with(Instant::now).elapsed() < ABSENCE_GRACE => {
                return Ok(false);
            }
            Seen::Absent => self.blank_secret(),
            Seen::Present(secret) => {
                self.absent_since = None;
                self.last_seen = secret.clone();
                Secret::clone(&secret)
            }
        };
        let host = super::host(self.config);
        let data = secret.data.clone().unwrap_or_default();
        let mut material = self.store.current();
        let mut stored = material.as_ref().is_some_and(|material| material.data == data);
        // The store may not have seen this version yet.
        if !stored && let Ok(newer) = Material::read_complete(&data, &host) {
            (material, stored) = (Some(Arc::new(newer)), true);
        }
        let settled = self.has_settled(material.as_ref(), configuration);
        let now = Timestamp::now();
        let Some(step) = rotation::next_step(material.as_deref(), stored, settled, self.lifetimes, now)
        else {
            return Ok(false);
        };
        let data = rotation::take(step, material.as_deref(), data, &host, self.lifetimes, now)?;
        self.write(step, Secret { data: Some(data), ..secret }).await?;
        Ok(true)
    }

    fn has_settled(&mut self, material: Option<&Arc<Material>>, configuration: &Seen<Configuration>) -> bool {
        let material = material.filter(|material| match configuration {
            Seen::Present(configuration) => entries::all_trust(configuration, material.bundle()),
            Seen::Absent => true,
            Seen::NotYet | Seen::Forbidden => false,
        });
        self.published = material.map(|material| match self.published.take() {
            Some((same, since)) if same.data == material.data => (same, since),
            _ => (material.clone(), Instant::now()),
        });
        self.published.as_ref().is_some_and(|(_, since)| since.elapsed() >= self.lifetimes.settling_time())
    }

    fn blank_secret(&self) -> Secret {
        let metadata = ObjectMeta {
            name: Some(self.config.secret.clone()),
            labels: self.last_seen.metadata.labels.clone(),
            annotations: self.last_seen.metadata.annotations.clone(),
            ..ObjectMeta::default()
        };
        Secret { metadata, ..Secret::default() }
    }

    async fn write(&self, step: RotationStep, secret: Secret) -> anyhow::Result<()> {
        let name = &self.config.secret;
        let written = match secret.metadata.resource_version {
            Some(_) => self.api.replace(name, &PostParams::default(), &secret).await,
            None => self.api.create(&PostParams::default(), &secret).await,
        };
        match written {
            Ok(_) => info!(secret = name, ?step, "rotated the certificates"),
            // Another writer was first, and the watch brings its keys.
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            Err(error) => anyhow::bail!(crate::describe(error)),
        }
        Ok(())
    }
}
