//! The server's connection to the cluster, which outlasts outages and expired credentials.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;

use crate::cluster::{Cluster, Target, refusal_code};

const BEAT: Duration = Duration::from_secs(3);
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
/// A new connection may run a program for its credentials.
const BETWEEN_CONNECTIONS: Duration = Duration::from_secs(10);

pub(super) struct Link {
    target: Target,
    connection: Mutex<(Cluster, Instant)>,
}

impl Link {
    pub(super) fn new(target: Target, cluster: Cluster) -> Link {
        Link { target, connection: Mutex::new((cluster, Instant::now())) }
    }

    pub(super) fn cluster(&self) -> Cluster {
        self.connection.lock().0.clone()
    }

    /// Reads the kubeconfig again, since the user may have logged in anew.
    pub(super) async fn renew(&self) {
        {
            let (_, made) = &mut *self.connection.lock();
            if made.elapsed() < BETWEEN_CONNECTIONS {
                return;
            }
            *made = Instant::now();
        }
        if let Ok(cluster) = self.target.connect().await {
            self.connection.lock().0 = cluster;
        }
    }
}

/// Returns once the API server fails to answer. A watch would take minutes to notice a network that has gone silent.
pub(super) async fn until_lost(cluster: &Cluster) -> anyhow::Result<Infallible> {
    loop {
        tokio::time::sleep(BEAT).await;
        let answer = tokio::time::timeout(TIME_TO_ANSWER, cluster.client.apiserver_version()).await;
        match answer.context("no answer from the API server")? {
            Err(error) if !matches!(refusal_code(&error), Some(403 | 429)) => return Err(error.into()),
            _ => {}
        }
    }
}
