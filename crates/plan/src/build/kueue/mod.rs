//! What the operator asks of Kueue for a job, what it tells Kueue, and what Kueue's answer adds to the pods.

mod placement;
mod priority;
pub(crate) mod reports;
mod stored;
mod workload;

pub(crate) use placement::Placement;
pub(crate) use priority::Priority;
pub(crate) use stored::{EVICTED, FINISHED, QUOTA_RESERVED, Workload};
pub(crate) use workload::{demand_hash, workload_name};
