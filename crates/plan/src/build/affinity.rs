//! Steers a pod away from bad nodes, and towards one that a spare has given up.

use serde_json::{Value, json};

use super::Builder;
use crate::json;

/// The names of nodes.
#[derive(Clone, Default)]
pub(crate) struct NodeChoice {
    /// A pod waits rather than go there.
    pub(crate) barred: Vec<String>,
    /// They have failed this job.
    pub(crate) avoided: Vec<String>,
    /// They have failed other jobs, or report a fault.
    pub(crate) suspect: Vec<String>,
    /// A spare held each for this job.
    pub(crate) reserved: Vec<String>,
}

/// A selector of fields takes one value at a time.
fn selectors(operator: &'static str, nodes: &[String]) -> impl Iterator<Item = Value> {
    nodes.iter().map(move |node| json!({"key": "metadata.name", "operator": operator, "values": [node]}))
}

fn prefer(spec: &mut Value, weight: u8, selectors: Vec<Value>) {
    if !selectors.is_empty() {
        let terms = json::list(
            spec,
            &["affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"],
        );
        terms.push(json!({"weight": weight, "preference": {"matchFields": selectors}}));
    }
}

pub(super) fn bar(spec: &mut Value, nodes: &[String]) {
    if nodes.is_empty() {
        return;
    }
    let required =
        ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];
    let terms = json::list(spec, &required);
    if terms.is_empty() {
        terms.push(json!({}));
    }
    // Terms are alternatives, so each gets the condition.
    terms.iter_mut().for_each(|term| json::list(term, &["matchFields"]).extend(selectors("NotIn", nodes)));
}

pub(super) fn avoid_suspects(spec: &mut Value, nodes: &[String]) {
    prefer(spec, 50, selectors("NotIn", nodes).collect());
}

impl Builder {
    pub(super) fn choose_nodes(&self, spec: &mut Value, position: usize) {
        // A kubelet would turn away a pod that is bound to it against its affinity.
        if !self.job.roles[position].pod.node_name.is_empty() {
            return;
        }
        let NodeChoice { barred, avoided, suspect, reserved } = &self.nodes;
        // Kueue may tie the pod to the very node, and the pod would then never start.
        let (barred, only_avoided) = if self.placement.chooses_nodes(position) {
            (&[][..], &barred[..])
        } else {
            (&barred[..], &[][..])
        };
        bar(spec, barred);
        prefer(spec, 100, selectors("NotIn", avoided).chain(selectors("NotIn", only_avoided)).collect());
        avoid_suspects(spec, suspect);
        if self.job.trains(position) {
            selectors("In", reserved).for_each(|node| prefer(spec, 100, vec![node]));
        }
    }
}
