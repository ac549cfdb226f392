//! What the operator asks of Kueue for a job, what it tells Kueue, and what Kueue's answer adds to the pods.

mod placement;
mod priority;
pub(crate) mod reports;
mod workload;

use std::collections::{HashMap, HashSet};

pub(crate) use placement::Placement;
pub(crate) use priority::Priority;
use serde_json::Value;
pub(crate) use workload::{demand_hash, workload_name};

/// What is known of the objects that all queued jobs share.
#[derive(Clone, Debug, Default)]
pub struct Queues {
    /// Without a complete list, a Workload that is not there may exist all the same.
    pub are_workloads_listed: bool,
    /// Whether the cluster has Kueue. It is looked up only while the operator makes no Workloads.
    pub is_installed: bool,
    /// The namespaces with a LocalQueue named `default`.
    pub with_default_queue: HashSet<String>,
    /// The namespaces that match the operator's selector, if it has one.
    pub selected_namespaces: HashSet<String>,
    /// The `spec` of each ResourceFlavor.
    pub flavors: HashMap<String, Value>,
    /// The value of each WorkloadPriorityClass.
    pub priorities: HashMap<String, i32>,
    /// The value of each PriorityClass that is marked as the default.
    pub default_priorities: HashMap<String, i32>,
}
