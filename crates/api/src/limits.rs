//! The sizes past which a job or a request is refused.

/// Replicas of all types in one job.
pub const MAX_REPLICAS: u32 = 10_000;
/// Replica types in one job. This and [`MAX_CONTAINERS`] keep the CEL rules within their budget.
pub const MAX_REPLICA_TYPES: usize = 16;
/// Regular containers in one template.
pub const MAX_CONTAINERS: usize = 128;
/// Rules in one failure policy, and matchers or replica types in one rule.
pub const MAX_RULES: usize = 20;
/// Exit codes in one rule.
pub const MAX_EXIT_CODES: usize = 255;
/// An admission review holds two objects, and the API server takes 3 MiB for each.
pub const MAX_REQUEST_BYTES: usize = 7 << 20;
/// JSON values in a job that the webhook checks. This bounds the memory that a request can take.
pub const MAX_REVIEWED_VALUES: usize = 100_000;
/// A Service's name, and so a replica's.
pub const MAX_NAME_LENGTH: usize = 63;
/// Modules in `supervisor.preload`.
pub const MAX_PRELOADED: usize = 32;
/// Characters in `supervisor.stall.progressPattern`.
pub const MAX_PATTERN_LENGTH: usize = 500;
/// The memory that it may take once it is compiled.
pub const MAX_PATTERN_BYTES: usize = 1 << 20;
pub const MAX_SPARES: i32 = 100;
/// A kubelet renews its Lease every ten seconds.
pub const MIN_NODE_SILENT_SECONDS: i64 = 15;
