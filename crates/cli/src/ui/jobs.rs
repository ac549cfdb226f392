//! The list of jobs, and their GPU time.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::publisher::Publisher;
use crate::cluster::Cluster;
use crate::job::catalogue::Catalogue;
use crate::job::usage::{Accounts, Grouping, UsageView};
use crate::job::view::JobView;
use crate::terminal::Tone;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JobList {
    jobs: Vec<Row>,
    /// The kinds that the user may not list.
    forbidden: Vec<&'static str>,
    usage_by_namespace: UsageView,
    usage_by_owner: UsageView,
    usage_by_job: UsageView,
}

/// The part of a job's view that a list has room for.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    kind: &'static str,
    namespace: String,
    name: String,
    owner: Option<String>,
    created: Option<Timestamp>,
    state: &'static str,
    tone: Tone,
    troubles: Vec<String>,
    held_gpus: i64,
    wanted_gpus: u64,
    restarts: usize,
    progress: Option<String>,
    done_share: Option<f64>,
    lost_share: Option<f64>,
    lower_bound: bool,
}

impl Row {
    fn of(view: &JobView, now: Timestamp) -> Row {
        Row {
            kind: view.kind,
            namespace: view.namespace.clone(),
            name: view.name.clone(),
            owner: view.submitted_by.clone(),
            created: view.created,
            state: view.state,
            tone: view.tone,
            troubles: view.trouble_words(),
            held_gpus: view.held_gpus(),
            wanted_gpus: view.wanted_gpus,
            restarts: view.restarts + view.container_restarts,
            progress: view.progress.clone(),
            done_share: view.done_share(),
            lost_share: view.lost_share(now),
            lower_bound: view.is_loss_a_lower_bound(),
        }
    }
}

fn list(catalogue: &Catalogue, now: Timestamp) -> anyhow::Result<JobList> {
    let (forbidden, mut jobs) = (catalogue.forbidden()?, Vec::new());
    let mut accounts = [Grouping::Namespace, Grouping::Owner, Grouping::Job].map(Accounts::by);
    catalogue.for_each(|view| {
        jobs.push(Row::of(view, now));
        accounts.iter_mut().for_each(|accounts| accounts.add(view, now));
    })?;
    let [usage_by_namespace, usage_by_owner, usage_by_job] = accounts.map(Accounts::into_view);
    Ok(JobList { jobs, forbidden, usage_by_namespace, usage_by_owner, usage_by_job })
}

pub(super) async fn follow(
    cluster: &Cluster,
    namespace: Option<&str>,
    publisher: &Publisher,
) -> anyhow::Result<Infallible> {
    let mut catalogue = Catalogue::new(cluster, namespace);
    while !catalogue.is_complete() {
        catalogue.changed().await?;
    }
    loop {
        publisher.publish(list(&catalogue, Timestamp::now()));
        let next = Instant::now() + INTERVAL;
        while let Ok(change) = timeout_at(next, catalogue.changed()).await {
            change?;
        }
    }
}
