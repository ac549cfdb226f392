//! Notices that etcd was restored from a backup. Versions then go back, and a watch that resumes from a later
//! one stays silent until etcd gets there again.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::sync::watch;
use tokio::time::sleep;
use training_api::resources::Resource;

use crate::api::List;
use crate::context::Context;

const INTERVAL: Duration = Duration::from_secs(15);

/// It compares only the versions of pods, since other types may live in another etcd.
#[derive(Default)]
pub(super) struct RestoreAlarm {
    highest_version: AtomicU64,
    pub(super) rings: watch::Sender<()>,
}

impl RestoreAlarm {
    pub(super) fn saw_pod_version(&self, version: &str) {
        self.highest_version.fetch_max(version.parse().unwrap_or(0), Ordering::Relaxed);
    }

    pub(super) async fn run(&self, context: &Context) {
        let namespace = context.config.namespace.as_deref().unwrap_or("default");
        // An empty list has etcd's present version, and costs it the lookup of one key.
        let uri = Resource::Pod.collection(Some(namespace)) + "?fieldSelector=metadata.name%3Dnone";
        loop {
            sleep(INTERVAL).await;
            let known = self.highest_version.load(Ordering::Relaxed);
            let Ok(list) = context.api.get::<List<IgnoredAny>>(&uri).await else { continue };
            match list.metadata.resource_version.parse::<u64>() {
                Ok(present) if present < known => {
                    tracing::warn!(
                        known,
                        present,
                        "resource versions went back, as after a restore; listing again"
                    );
                    self.highest_version.store(present, Ordering::Relaxed);
                    self.rings.send_replace(());
                }
                _ => self.saw_pod_version(&list.metadata.resource_version),
            }
        }
    }
}
