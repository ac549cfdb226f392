//! Tells an outage of the control plane from the loss of a node.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{NodeReading, Observed};

/// Whether so many nodes are silent that the control plane is the likelier cause. These are Kubernetes' thresholds.
/// Past them it still taints a node now and then in a large cluster, and it leaves the taint on a node that it
/// tainted just as the last one fell silent.
pub fn is_outage<'a>(is_no_node_ready: bool, jobs: impl Iterator<Item = &'a Observed>) -> bool {
    if is_no_node_ready {
        return true;
    }
    let (mut all, mut silent) = (HashSet::new(), HashSet::new());
    for pod in jobs.flat_map(Observed::pods).filter(|pod| !pod.is_finished() && !pod.node.is_empty()) {
        all.insert(&pod.node);
        silent.extend(pod.is_node_silent.then_some(&pod.node));
    }
    silent.len() >= 3 && silent.len() * 100 >= all.len() * 55
}

/// Remembers when the last outage ended. An operator that has just started takes it that one ended then.
#[derive(Debug, Default)]
pub struct Outages {
    over_since: Option<Timestamp>,
}

impl Outages {
    pub fn saw(&mut self, is_outage: bool, now: Timestamp) {
        self.over_since = (!is_outage).then(|| self.over_since.unwrap_or(now));
    }

    /// The later of `time` and the last outage's end. Nothing while an outage lasts.
    pub fn counts_from(&self, time: Timestamp) -> Option<Timestamp> {
        self.over_since.map(|over| over.max(time))
    }

    /// Nodes return from an outage seconds apart, so a taint counts only from the outage's end.
    pub fn discount(&self, reading: &mut NodeReading) {
        if !reading.is_gone {
            reading.abandoned_since = reading.abandoned_since.and_then(|tainted| self.counts_from(tainted));
        }
    }
}
