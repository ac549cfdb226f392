//! Watches jobs and carries out their plans.
//!
//! kube's watchers feed the index (`feeds`), kube's applier plans each job that the index wakes (`reconcile`),
//! and the plan's writes go out in turns (`status`, `writer`, `slots`). The supervisors in job pods report to the index
//! too (`supervisors`).

mod api;
pub mod client;
mod context;
pub mod election;
mod entry;
mod events;
mod feeds;
mod index;
mod job;
mod kueue;
mod logs;
mod metrics;
mod nodes;
mod pod_events;
mod progress;
mod reconcile;
mod repair;
mod slots;
mod status;
mod supervisors;
mod tally;
mod upkeep;
mod window;
mod writer;

use std::sync::Arc;

use context::Context;
pub use context::{Config, PortConfig};
pub use metrics::Metrics;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

/// Runs on `runtime` until it is dropped, which ends all its work. Only the leader may call it.
pub async fn run(client: client::Bulk, config: Config, metrics: Metrics, runtime: &Handle) -> anyhow::Error {
    let mut tasks = JoinSet::new();
    let (context, queues) = {
        let _spawn_there = runtime.enter();
        Context::new(client, config, metrics)
    };
    let context = Arc::new(context);
    let _ends_requests = context.stop.clone().drop_guard();
    let knows_nodes = nodes::memory::load(&context).await;
    if !context.config.settings.makes_workloads {
        kueue::look(&context).await;
        tasks.spawn_on(kueue::keep_looking(context.clone()), runtime);
    }
    {
        let _spawn_there = runtime.enter();
        for queue in queues {
            tasks.spawn(reconcile::run(context.clone(), queue));
        }
        tasks.spawn(supervisors::run(context.clone()));
        feeds::start(&context, &mut tasks);
        tasks.spawn(nodes::readiness::keep_reading(context.clone()));
        tasks.spawn(nodes::leases::keep_reading(context.clone()));
        tasks.spawn(nodes::health::keep_reviewing(context.clone()));
        tasks.spawn(nodes::memory::keep_storing(context.clone(), knows_nodes));
        tasks.spawn(progress::keep_current(context.clone()));
        tasks.spawn(upkeep::update_gauges(context.clone()));
        tasks.spawn(upkeep::forget_deleted_namespaces(context.clone()));
    }
    match tasks.join_next().await {
        Some(Err(error)) => anyhow::Error::from(error).context("the controller ended"),
        _ => anyhow::anyhow!("a task of the controller ended"),
    }
}
