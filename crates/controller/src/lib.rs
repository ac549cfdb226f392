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
use tokio::runtime::Handle;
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

/// Runs on `runtime` until it is dropped, which ends all its work. Only the leader may call it.
pub async fn run(client: client::Bulk, config: Config, metrics: Metrics, runtime: &Handle) -> anyhow::Error {
    let mut tasks = JoinSet::new();
    {
        let _spawn_there = runtime.enter();
        let settings = Arc::new(config.settings.clone());
        let api = api::Api::new(client, settings.clone());
        let events = events::Recorder::start(api.clone(), &metrics, &mut tasks);
        let feeds = feeds::start(&api, &config, &mut tasks);
        tasks.spawn(reconcile::Reconciler::new(api, &config, settings, events, metrics).run(feeds));
    }
    match tasks.join_next().await {
        Some(Err(error)) => anyhow::Error::from(error).context("the controller ended"),
        _ => anyhow::anyhow!("a task of the controller ended"),
    }
}
