//! Which feeds are in step with the API server, and so which kinds of job may be planned.

use std::collections::HashMap;

use training_api::resources::Resource;

use super::feed::Feed;
use crate::context::Context;

#[derive(Default)]
struct FeedState {
    is_listed: bool,
    /// The HTTP status of the last error, or 0 for none, until the feed works again.
    error: Option<u16>,
}

pub(super) struct FeedHealth(HashMap<Feed, FeedState>);

impl FeedHealth {
    pub(super) fn new(feeds: &[Feed]) -> FeedHealth {
        FeedHealth(feeds.iter().map(|feed| (*feed, FeedState::default())).collect())
    }

    pub(super) fn set_listed(&mut self, context: &Context, feed: Feed, is_listed: bool) {
        self.0.entry(feed).or_default().is_listed = is_listed;
        if is_listed {
            self.recovered(feed);
        }
        match feed.resource {
            Resource::Workload => context.cluster.lock().queues.are_workloads_listed = is_listed,
            Resource::Node => context.cluster.lock().node_health.is_listed = is_listed,
            _ => {}
        }
        self.publish(context);
        if feed.resource == Resource::Workload && is_listed {
            context.index.lock().wake_queued();
        }
    }

    pub(super) fn recovered(&mut self, feed: Feed) {
        if self.0.entry(feed).or_default().error.take().is_some() {
            tracing::info!("{} can be watched again", feed.name());
        }
    }

    pub(super) fn failed(&mut self, context: &Context, feed: Feed, code: u16, error: &str) {
        if self.0.entry(feed).or_default().error.replace(code) != Some(code) {
            explain(feed, code, error);
        }
        self.publish(context);
    }

    fn publish(&self, context: &Context) {
        for &kind in &context.config.kinds {
            // A list of thousands of nodes takes long, and no job needs to wait for it.
            let is_read = |feed: &Feed| {
                feed.resource != Resource::Node && feed.only_for.is_none_or(|only| only == kind)
            };
            let mut read = self.0.iter().filter(|(feed, _)| is_read(feed));
            let is_complete =
                read.all(|(feed, state)| state.is_listed || (feed.is_optional() && state.error.is_some()));
            context.index.lock().set_complete(kind, is_complete);
            let jobs = self.0.get(&Feed { resource: Resource::Job, only_for: Some(kind) });
            context.metrics.set_available(kind, jobs.is_some_and(|state| state.is_listed));
        }
    }
}

fn explain(feed: Feed, code: u16, error: &str) {
    let name = feed.name();
    match (feed.resource, code) {
        (Resource::Job, 404) => tracing::warn!(
            "skipping {name} until its CRD serves {}: the CRD is missing, or belongs to another operator",
            feed.job_kind().map_or("", |kind| kind.api_version())
        ),
        (Resource::Job, 403) => {
            tracing::warn!(error, "skipping {name} until the operator's role lets it list and watch them")
        }
        (Resource::TrainJob, 404) => {
            tracing::info!("the cluster has no TrainJobs, so only plain JobSets can come")
        }
        (Resource::Node, 403) => {
            tracing::info!(
                "the operator may not watch nodes, so no job leaves a silent or unhealthy one early"
            )
        }
        (Resource::PriorityClass, 403) => {
            tracing::info!("PriorityClasses are forbidden to the operator, so all count as 0")
        }
        _ => tracing::warn!(error, "cannot watch {name}; trying again"),
    }
}
