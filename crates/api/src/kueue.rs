//! Kueue's names.

/// Starts each of its labels and annotations.
pub const PREFIX: &str = "kueue.x-k8s.io/";
/// Job label: the LocalQueue.
pub const QUEUE: &str = "kueue.x-k8s.io/queue-name";
/// Job label: a WorkloadPriorityClass.
pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
/// Job label: how long it may be admitted in all.
pub const MAX_SECONDS: &str = "kueue.x-k8s.io/max-exec-time-seconds";
/// Workload label, whoever made it.
pub const JOB_UID: &str = "kueue.x-k8s.io/job-uid";

/// The reason in `status.blocked` of a job that waits in a queue.
pub const QUEUED: &str = "Queued";
/// How to have the operator make Workloads, for messages.
pub const HOW_TO_TURN_ON: &str =
    "give the operator --kueue, which is the chart's kueue.enabled and the component kueue";
