//! Reads the nodes of pods that stay unready. A watch of all nodes would cost more memory and more rights.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use tokio::time::sleep;
use training_api::Kind;
use training_api::resources::Resource;
use training_plan::{NodeObject, NodeReading};

use crate::api::{Api, ApiError};
use crate::context::Context;
use crate::job::escape;

const PAUSE: Duration = Duration::from_secs(10);
/// For the whole cluster.
const READS_A_ROUND: usize = 50;
const READS_AT_ONCE: usize = 4;

pub(crate) async fn follow(context: Arc<Context>) {
    loop {
        sleep(PAUSE).await;
        let due = {
            let (index, now) = (context.index.lock(), context.now());
            choose(index.entries().flat_map(|entry| entry.tracker.observed.nodes_in_doubt(now)))
        };
        let readings = futures::stream::iter(due).map(|node| take_reading(&context, node));
        let readings: HashMap<_, _> =
            readings.buffer_unordered(READS_AT_ONCE).filter_map(std::future::ready).collect().await;
        if readings.is_empty() {
            continue;
        }
        for entry in context.index.lock().entries_mut() {
            if entry.tracker.observe(|observed| observed.saw_nodes(&readings)) {
                entry.wake();
            }
        }
    }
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
    let node = match read(&context.api, &name).await {
        Ok(node) => node,
        // Kubernetes itself deletes the pods of a node that is gone, and not every installation may read nodes.
        Err(error) if matches!(error.code, 403 | 404) => NodeObject::default(),
        Err(_) => return None,
    };
    Some((name, node.reading(asked_at)))
}

pub(crate) async fn read(api: &Api, name: &str) -> Result<NodeObject, ApiError> {
    api.get(&format!("{}/{}", Resource::Node.collection(Kind::PyTorch, None), escape(name))).await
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
