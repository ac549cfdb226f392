//! Kueue's names.

/// Starts each of its labels and annotations.
pub const PREFIX: &str = "kueue.x-k8s.io/";
/// Job label: the LocalQueue.
pub const QUEUE: &str = "kueue.x-k8s.io/queue-name";
/// Job label: a WorkloadPriorityClass.
pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
/// Job label: how long it may be admitted in all.
pub const MAX_SECONDS: &str = "kueue.x-k8s.io/max-exec-time-seconds";
/// Job and Workload annotation: the controllers that have yet to let it queue.
pub const GATED_BY: &str = "kueue.x-k8s.io/admission-gated-by";
/// Pod annotation: the Workload that admitted it.
pub const WORKLOAD: &str = "kueue.x-k8s.io/workload";
/// The LocalQueue, and the WorkloadPriorityClass, of a job that names none.
pub const DEFAULT: &str = "default";
/// The namespaces that Kueue leaves alone unless it is told otherwise.
pub const UNMANAGED_NAMESPACES: [&str; 2] = ["kube-system", "kueue-system"];
/// Workload label, whoever made it.
pub const JOB_UID: &str = "kueue.x-k8s.io/job-uid";

/// The reason in `status.blocked` of a job that waits in a queue.
pub const QUEUED: &str = "Queued";
/// The same for a job that names a queue, while nothing queues its kind.
pub const NOT_QUEUED: &str = "NotQueued";
/// How to have the operator make Workloads, for messages.
pub const HOW_TO_TURN_ON: &str =
    "give the operator --kueue, which is the chart's kueue.enabled and the component kueue";
/// The scheduling gate of a pod whose node Kueue chooses.
pub const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";
