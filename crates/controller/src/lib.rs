//! Watches jobs and carries out their plans.
//!
//! Watches feed one task that owns the index, plans each job and has its requests in flight.
//! Nothing is shared, so nothing is locked.

mod api;
pub mod client;
pub mod election;
mod events;
mod feeds;
mod metrics;
mod reconcile;
mod watch;
mod wire;
mod write;

use std::sync::Arc;

pub use metrics::Metrics;
use tokio::task::JoinSet;
use training_api::Kind;
use training_plan::Settings;

pub struct Config {
    pub kinds: Vec<Kind>,
    /// The one namespace to watch; `None` means all.
    pub namespace: Option<String>,
    /// Status writes in flight for each kind.
    pub threads: usize,
    pub settings: Settings,
}

/// Runs until it is dropped, which ends all its work. Only the leader may call it.
pub async fn run(client: kube::Client, config: Config, metrics: Metrics) -> anyhow::Result<()> {
    let settings = Arc::new(config.settings.clone());
    let api = api::Api::new(client, settings.clone());
    let mut tasks = JoinSet::new();
    let events = events::Recorder::start(api.clone(), &metrics, &mut tasks);
    let feeds = feeds::start(&api, &config, &mut tasks);
    tasks.spawn(reconcile::Reconciler::new(api, &config, settings, events, metrics).run(feeds));
    tasks.join_next().await.transpose()?;
    anyhow::bail!("a task of the controller ended")
}
