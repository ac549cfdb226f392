//! Reads the Leases of the nodes whose supervisors have gone silent. A watch of all would bring 500 changes a second
//! from 5,000 nodes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use training_api::limits::MIN_NODE_SILENT_SECONDS;
use training_api::resources::Resource;
use training_plan::Outages;
use training_plan::nodes::{LeaseObject, WITNESSES, do_witnesses_answer};

use crate::api::ApiError;
use crate::context::Context;
use crate::job::escape;

const PAUSE: Duration = Duration::from_secs(1);
/// An API server that is slower than this may be slow to take renewals too.
const LONGEST_READ: Duration = Duration::from_secs(3);
const READS_A_ROUND: usize = 25;
const READS_AT_ONCE: usize = 5;

pub(crate) async fn keep_reading(context: Arc<Context>) {
    let mut outages = Outages::default();
    let mut known = HashMap::<Box<str>, Timestamp>::new();
    loop {
        sleep(PAUSE).await;
        let now = context.now();
        let is_overdue =
            |renewed: &Timestamp| now.duration_since(*renewed).as_secs() >= MIN_NODE_SILENT_SECONDS;
        let in_doubt = nodes_in_doubt(&context);
        known.retain(|node, renewed| in_doubt.contains(node) && !is_overdue(renewed));
        let due = fastrand::choose_multiple(
            in_doubt.into_iter().filter(|node| !known.contains_key(node)),
            READS_A_ROUND,
        );
        let Some(mut renewals) = read_all(&context, due).await else {
            outages.saw(true, context.now());
            continue;
        };
        let is_outage = match renewals.iter().find(|(_, renewed)| is_overdue(renewed)) {
            Some((silent, _)) => !is_control_plane_heard(&context, silent).await,
            None => false,
        };
        outages.saw(is_outage, context.now());
        known.extend(renewals.clone());
        // No node counts as silent for time in which the control plane may not have heard it.
        renewals.values_mut().for_each(|renewed| *renewed = outages.counts_from(*renewed).unwrap_or(now));
        for entry in context.index.lock().entries_mut().filter(|_| !renewals.is_empty()) {
            if let Some(seconds) = entry.node_silent_seconds() {
                entry.observe(|observed| observed.saw_leases(&renewals, seconds, now));
            }
        }
    }
}

fn nodes_in_doubt(context: &Context) -> HashSet<Box<str>> {
    let index = context.index.lock();
    let watchful = index.entries().filter(|entry| entry.node_silent_seconds().is_some());
    watchful.flat_map(|entry| entry.observed().nodes_of_disconnected()).map(Box::from).collect()
}

async fn is_control_plane_heard(context: &Context, silent: &str) -> bool {
    let witnesses = {
        let cluster = context.cluster.lock();
        let others = cluster.node_health.ready_nodes().filter(|node| *node != silent);
        Vec::from_iter(fastrand::choose_multiple(others, WITNESSES).into_iter().map(Box::from))
    };
    let renewals = read_all(context, witnesses).await.unwrap_or_default();
    do_witnesses_answer(&Vec::from_iter(renewals.into_values()), context.now())
}

/// Nothing if any cannot be read. A node without a Lease is left out.
async fn read_all(context: &Context, nodes: Vec<Box<str>>) -> Option<HashMap<Box<str>, Timestamp>> {
    let read = |node: Box<str>| async move {
        let path = format!("{}/{}", Resource::Lease.collection(Some("kube-node-lease")), escape(&node));
        match timeout(LONGEST_READ, context.api.get::<LeaseObject>(&path)).await.ok()? {
            Ok(lease) => Some(lease.renewed_at().map(|time| (node, time))),
            Err(ApiError { code: 404, .. }) => Some(None),
            Err(_) => None,
        }
    };
    let answers: Vec<_> =
        futures::stream::iter(nodes).map(read).buffer_unordered(READS_AT_ONCE).collect().await;
    Some(answers.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}
