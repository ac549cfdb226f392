//! Reads the nodes of pods that stay unready, and those that jobs avoid. A pod is given up only on a fresh answer
//! from the API server, which a watch cannot vouch for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use tokio::time::sleep;
use training_api::AvoidedNode;
use training_api::resources::Resource;
use training_plan::{NodeObject, NodeReading, Outages, is_outage};

use crate::api::{Api, ApiError};
use crate::context::Context;
use crate::entry::Entry;
use crate::job::escape;

const PAUSE: Duration = Duration::from_secs(5);
/// For the whole cluster.
const READS_A_ROUND: usize = 25;
const AVOIDED_READS_A_ROUND: usize = 5;
const READS_AT_ONCE: usize = 4;

pub(crate) async fn keep_reading(context: Arc<Context>) {
    let mut outages = Outages::default();
    loop {
        sleep(PAUSE).await;
        let due = {
            let (index, now) = (context.index.lock(), context.now());
            let in_doubt = choose(index.entries().flat_map(|entry| entry.observed().nodes_in_doubt(now)));
            let avoided =
                HashSet::<&str>::from_iter(index.entries().flat_map(avoided_by).map(|node| &*node.name));
            let avoided = fastrand::choose_multiple(avoided, AVOIDED_READS_A_ROUND);
            HashSet::<Box<str>>::from_iter(in_doubt.into_iter().chain(avoided.into_iter().map(Box::from)))
        };
        if due.is_empty() {
            outages.saw(false, context.now());
            continue;
        }
        let readings = futures::stream::iter(due).map(|node| take_reading(&context, node));
        let mut readings: HashMap<_, _> =
            readings.buffer_unordered(READS_AT_ONCE).filter_map(std::future::ready).collect().await;
        if readings.is_empty() {
            // The API server gave no answer, so the kubelets may get none either.
            outages.saw(true, context.now());
            continue;
        }
        let is_no_node_ready = context.cluster.lock().node_health.is_no_node_ready();
        let mut index = context.index.lock();
        outages.saw(is_outage(is_no_node_ready, index.entries().map(Entry::observed)), context.now());
        readings.values_mut().for_each(|reading| outages.discount(reading));
        for entry in index.entries_mut() {
            let avoided = avoided_by(entry).to_vec();
            entry.observe(|it| it.saw_nodes(&readings) | it.saw_avoided_nodes(&avoided, &readings));
        }
    }
}

fn avoided_by(entry: &Entry) -> &[AvoidedNode] {
    entry.job().map_or(&[], |job| &job.status.avoided_nodes)
}

/// The nodes that were read longest ago. New pods do not move a node ahead, or they could starve the others.
fn choose<'a>(in_doubt: impl Iterator<Item = (&'a str, Option<Timestamp>)>) -> Vec<Box<str>> {
    let mut last_read: HashMap<&str, Option<Timestamp>> = HashMap::new();
    for (node, read_at) in in_doubt {
        let known = last_read.entry(node).or_default();
        *known = read_at.max(*known);
    }
    let mut nodes = Vec::from_iter(last_read);
    nodes.sort_by_key(|(_, read_at)| *read_at);
    nodes.into_iter().take(READS_A_ROUND).map(|(node, _)| node.into()).collect()
}

async fn take_reading(context: &Context, name: Box<str>) -> Option<(Box<str>, NodeReading)> {
    let asked_at = context.now();
    let reading = match read(&context.api, &name).await {
        Ok(node) => node.reading(asked_at),
        // Not every installation may read nodes.
        Err(error) if matches!(error.code, 403 | 404) => {
            NodeReading::of_unknown_node(error.code == 404, asked_at)
        }
        Err(_) => return None,
    };
    Some((name, reading))
}

pub(crate) async fn read(api: &Api, name: &str) -> Result<NodeObject, ApiError> {
    api.get(&format!("{}/{}", Resource::Node.collection(None), escape(name))).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_is_read_once_and_the_longest_unread_go_first() {
        let names = Vec::from_iter((0..80).map(|number| format!("n{number}")));
        let read = names.iter().zip(0..).map(|(name, second)| (&**name, Timestamp::from_second(second).ok()));
        let chosen = choose(read.chain([("new", None), ("new", None), ("n79", None)]));
        let expected = ["new"].into_iter().chain(names.iter().map(String::as_str)).take(READS_A_ROUND);
        assert_eq!(chosen, Vec::from_iter(expected.map(Box::from)));
    }
}
