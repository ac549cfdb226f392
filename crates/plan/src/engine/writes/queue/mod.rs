//! Queues a job through a Workload that the operator makes for it.
//!
//! Until Kueue admits that, and from when it evicts it, the job is held as if it were suspended. Kueue never takes
//! quota away by itself, so pods that were made under an admission have their quota until this gives it back.

mod coverage;
mod turn;
mod upkeep;

pub(crate) use turn::{Hold, placement_conflict, review};
pub(crate) use upkeep::{SECONDS_TO_FINISH, finish};
pub(crate) use upkeep::{report_readiness, wait_for_admission};
