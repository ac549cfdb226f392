//! The nodes that report a fault, and the brake for when many do so at once.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};

use super::{FaultSigns, MOST_NAMED, NodeReport};

/// A fault counts once it has stood this long, so that the other reports of a false alarm have arrived.
const SETTLING: SignedDuration = SignedDuration::from_secs(5);
/// Faults that begin within this time of one another are reported at once.
const AT_ONCE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq)]
pub struct NodeFault {
    /// In words, as in "the condition KernelDeadlock".
    pub sign: String,
    since: Timestamp,
    seen_at: Timestamp,
    /// Jobs leave the node.
    pub is_believed: bool,
    /// It came with so many others that the monitor is the likelier cause. This lasts until the sign goes.
    pub is_doubted: bool,
}

#[derive(Clone, Debug, Default)]
pub struct NodeHealth {
    /// Until then, a node that is not known may exist and be unhealthy.
    pub is_listed: bool,
    /// Whether each node is ready.
    nodes: HashMap<Box<str>, bool>,
    faults: BTreeMap<Box<str>, NodeFault>,
}

fn is_burst(reporting: usize, all: usize) -> bool {
    reporting * 2 > all || (reporting >= 3 && reporting * 10 > all)
}

impl NodeHealth {
    pub fn saw(&mut self, name: &str, node: &NodeReport, signs: &FaultSigns, now: Timestamp) {
        self.nodes.insert(name.into(), node.is_ready());
        match (signs.find_in(node), self.faults.get_mut(name)) {
            (None, _) => _ = self.faults.remove(name),
            (Some((sign, _)), Some(known)) => known.sign = sign,
            (Some((sign, since)), None) => {
                let since = since.unwrap_or(now).min(now);
                let fault = NodeFault { sign, since, seen_at: now, is_believed: false, is_doubted: false };
                self.faults.insert(name.into(), fault);
            }
        }
    }

    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.nodes.retain(|name, _| exists(name));
        self.faults.retain(|name, _| exists(name));
    }

    pub fn remove(&mut self, name: &str) {
        self.nodes.remove(name);
        self.faults.remove(name);
    }

    /// Decides on the faults that have settled. One that jobs already act on stays believed through a later burst.
    pub fn review(&mut self, now: Timestamp) {
        let is_open = |fault: &NodeFault| !fault.is_believed && !fault.is_doubted;
        if !self.is_listed || !self.faults.values().any(is_open) {
            return;
        }
        let mut times = Vec::from_iter(self.faults.values().map(|fault| fault.since));
        times.sort();
        for fault in self.faults.values_mut().filter(|fault| is_open(fault)) {
            let first = times.partition_point(|time| fault.since.duration_since(*time) > AT_ONCE);
            let end = times.partition_point(|time| time.duration_since(fault.since) <= AT_ONCE);
            fault.is_doubted = is_burst(end - first, self.nodes.len());
            fault.is_believed = !fault.is_doubted && now.duration_since(fault.seen_at) >= SETTLING;
        }
    }

    pub fn faults(&self) -> impl Iterator<Item = (&str, &NodeFault)> {
        self.faults.iter().map(|(name, fault)| (&**name, fault))
    }

    /// The sign of a node that jobs should leave.
    pub(crate) fn believed_fault(&self, node: &str) -> Option<&str> {
        self.faults.get(node).filter(|fault| fault.is_believed).map(|fault| &*fault.sign)
    }

    /// Whether the node is known to report no fault.
    pub(crate) fn is_cleared(&self, node: &str) -> bool {
        self.is_listed && !self.faults.contains_key(node)
    }

    pub(crate) fn unhealthy(&self) -> impl Iterator<Item = &str> {
        self.faults().filter(|(_, fault)| fault.is_believed).map(|(name, _)| name).take(MOST_NAMED)
    }

    pub fn is_gone(&self, node: &str) -> bool {
        self.is_listed && !self.nodes.contains_key(node)
    }

    /// Whether the cluster is known to have nodes, none of which is ready.
    pub fn is_no_node_ready(&self) -> bool {
        self.is_listed && !self.nodes.is_empty() && self.ready_nodes().next().is_none()
    }

    pub fn ready_nodes(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter(|(_, is_ready)| **is_ready).map(|(name, _)| &**name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::constant(1_800_000_000 + second, 0)
    }

    fn report(health: &mut NodeHealth, node: usize, status: &str, second: i64) {
        let object = json!({"status": {"conditions": [{"type": "KernelDeadlock", "status": status}]}});
        health.saw(
            &node.to_string(),
            &serde_json::from_value(object).unwrap(),
            &FaultSigns::default(),
            at(second),
        );
    }

    fn cluster(size: usize) -> NodeHealth {
        let mut health = NodeHealth { is_listed: true, ..NodeHealth::default() };
        (0..size).for_each(|node| report(&mut health, node, "False", 0));
        health
    }

    #[test]
    fn jobs_leave_a_few_nodes_and_not_many_at_once() {
        for (size, reporting, seconds_apart, expected) in [
            (1, 1, 0, 0),
            (2, 1, 0, 1),
            (3, 1, 0, 1),
            (3, 2, 1, 0),
            (8, 2, 0, 2),
            (8, 3, 1, 0),
            (8, 5, 3600, 5),
            (8, 5, 60, 2),
            (100, 10, 0, 10),
            (100, 11, 0, 0),
        ] {
            let mut health = cluster(size);
            for node in 0..reporting {
                health.review(at(node as i64 * seconds_apart));
                report(&mut health, node, "True", node as i64 * seconds_apart);
            }
            health.review(at(99_999));
            assert_eq!(
                health.unhealthy().count(),
                expected,
                "{reporting} of {size}, {seconds_apart} s apart"
            );
        }
    }

    #[test]
    fn the_last_reports_of_a_false_alarm_stay_doubted() {
        let mut health = cluster(4);
        (0..4).for_each(|node| report(&mut health, node, "True", 0));
        health.review(at(10));
        (1..4).for_each(|node| report(&mut health, node, "False", 20));
        health.review(at(30));
        assert_eq!(health.believed_fault("0"), None);

        report(&mut health, 0, "False", 40);
        report(&mut health, 0, "True", 50);
        health.review(at(54));
        assert_eq!(health.believed_fault("0"), None);
        health.review(at(55));
        assert_eq!(health.believed_fault("0"), Some("the condition KernelDeadlock"));
    }
}
