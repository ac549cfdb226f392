//! Takes in the watch of nodes, and wakes the jobs that a fault or its end concerns. A heartbeat wakes none.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use training_plan::Event;

use crate::context::Context;

const PAUSE: Duration = Duration::from_secs(1);

pub(crate) fn take_in(context: &Context, name: &str, json: &str, is_deleted: bool) {
    let health = &mut context.cluster.lock().node_health;
    match is_deleted {
        true => health.remove(name),
        false => health.saw(
            name,
            &serde_json::from_str(json).unwrap_or_default(),
            &context.config.fault_signs,
            context.now(),
        ),
    }
}

pub(crate) async fn keep_reviewing(context: Arc<Context>) {
    let (mut reporting, mut believed, mut was_listed) = (HashSet::<Box<str>>::new(), HashSet::new(), false);
    let mut was_braking = false;
    loop {
        sleep(PAUSE).await;
        let mut cluster = context.cluster.lock();
        let health = &mut cluster.node_health;
        health.review(context.now());
        let now_reporting = HashSet::from_iter(health.faults().map(|(node, _)| node.into()));
        let mut changed = &reporting - &now_reporting;
        believed.retain(|node| now_reporting.contains(node));
        for (node, fault) in health.faults().filter(|(_, fault)| fault.is_believed) {
            if believed.insert(Box::<str>::from(node)) {
                let message = format!(
                    "Training jobs with leaveUnhealthyNodes leave this node, since it has {}",
                    fault.sign
                );
                context.events.record_for_node(node, Event::warning("UnhealthyForTraining", message));
                changed.insert(node.into());
            }
        }
        let doubted = health.faults().filter(|(_, fault)| fault.is_doubted).count();
        context.metrics.set_unhealthy_nodes(believed.len(), doubted);
        if doubted > 0 && !was_braking {
            tracing::warn!(nodes = doubted, "many nodes report a fault at once, so no job leaves them");
        }
        // A node that was barred may have recovered while no operator watched.
        let is_first_list = health.is_listed && !was_listed;
        (reporting, was_listed, was_braking) = (now_reporting, health.is_listed, doubted > 0);
        drop(cluster);
        if changed.is_empty() && !is_first_list {
            continue;
        }
        for entry in context.index.lock().entries_mut() {
            let mut avoided = entry.job().into_iter().flat_map(|job| &job.status.avoided_nodes);
            if avoided.any(|node| node.barred) || entry.observed().is_concerned_with(&changed) {
                entry.wake();
            }
        }
    }
}
