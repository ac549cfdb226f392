//! One pass over one job: from the job, its state, what is observed and the time, to its next state and the
//! writes to make. Nothing here knows a kind of job, or how status is stored.
//!
//! Start at `lifecycle.rs`. `policies` read [`Facts`](facts::Facts) and return proposals, `attempt` is the only code
//! that changes the state, `report` works out what status says, and `writes` lists the requests to send.

mod attempt;
mod completion;
mod decision;
mod facts;
mod incident;
mod lifecycle;
mod lost_nodes;
mod membership;
mod migration;
mod policies;
mod proposal;
mod replicas;
mod report;
mod rules;
mod unhealthy_nodes;
mod writes;

pub(crate) use decision::{Limit, LogPlace, News, Validity, Verdict, WantedLog};
pub use decision::{Requests, Summary, Wait};
pub(crate) use lifecycle::decide;
pub use membership::{MissingPods, PodLookup};
pub(crate) use policies::avoided_nodes::failures_that_blame_nodes;
pub(crate) use report::edits::compare_with_what_ran;
