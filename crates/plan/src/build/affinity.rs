//! Keeps a pod away from the job's avoided nodes.

use serde_json::{Value, json};
use training_api::AvoidNodes;

use super::Builder;
use crate::json;

impl Builder {
    pub(super) fn avoid_nodes(&self, spec: &mut Value, position: usize) {
        let role = &self.job.roles[position];
        // A kubelet would turn away a pod that is bound to it against its affinity.
        if self.avoided_nodes.is_empty() || !role.pod.node_name.is_empty() {
            return;
        }
        // A selector of fields takes one value at a time.
        let elsewhere = |node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
        let selectors = || self.avoided_nodes.iter().map(elsewhere);
        let affinity = json::at(spec, &["affinity", "nodeAffinity"]);
        // Kueue may tie the pod to the very node, and the pod would then never start.
        if self.job.policy.avoid_nodes() != AvoidNodes::Require || self.placement.chooses_nodes(position) {
            let preference =
                json!({"weight": 100, "preference": {"matchFields": Value::from_iter(selectors())}});
            return json::list(affinity, &["preferredDuringSchedulingIgnoredDuringExecution"])
                .push(preference);
        }
        // Terms are alternatives, so each gets the condition.
        let terms =
            json::list(affinity, &["requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"]);
        if terms.is_empty() {
            terms.push(json!({}));
        }
        terms.iter_mut().for_each(|term| json::list(term, &["matchFields"]).extend(selectors()));
    }
}
