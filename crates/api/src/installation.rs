//! The names in an installation that the operator and `doctor` must agree on.

use jiff::Timestamp;
use serde_json::{Value, json};

/// Upstream's defaults.
pub const LEASE: &str = "1ca428e5.training-operator.kubeflow.org";
pub const SERVICE: &str = "training-operator";
pub const SECRET: &str = "training-operator-webhook-cert";
pub const WEBHOOK_CONFIGURATION: &str = "validator.training-operator.kubeflow.org";

/// The Secret with the key that the operator shows to supervisors.
pub fn supervisor_secret(service: &str) -> String {
    format!("{service}-supervisor-key")
}

/// The ConfigMap with what the operator remembers of nodes.
pub fn node_memory(service: &str) -> String {
    format!("{service}-nodes")
}

pub const CREATE_ENTRY: &str = "create.training-operator.kubeflow.org";
pub const UPDATE_ENTRY: &str = "update.training-operator.kubeflow.org";
pub const PROBE_ENTRY: &str = "probe.training-operator.kubeflow.org";
/// The label by which the probe's entry selects it.
pub const PROBE_LABEL: &str = "training.kubeflow.org/webhook-probe";
/// The warning by which a probe's sender knows that it reached the webhook.
pub const PROBE_ANSWER: &str = "training-operator answered the probe";

/// The API server has set `creationTimestamp` by then, which gives CEL the clock that it lacks.
const BEFORE_EXPIRY: (&str, &str) = ("timestamp(object.metadata.creationTimestamp) < timestamp('", "')");

/// The collection and the object of the dry-run create that the probe's entry selects.
pub fn probe(namespace: &str) -> (String, Value) {
    let metadata = json!({"generateName": "training-operator-probe-", "labels": {PROBE_LABEL: "true"}});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
    (format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"), lease)
}

/// The match condition that makes an entry lapse.
pub fn expiry_condition(expiry: Timestamp) -> String {
    format!("{}{expiry}{}", BEFORE_EXPIRY.0, BEFORE_EXPIRY.1)
}

pub fn read_expiry(condition: &str) -> Option<Timestamp> {
    condition.strip_prefix(BEFORE_EXPIRY.0)?.strip_suffix(BEFORE_EXPIRY.1)?.parse().ok()
}
