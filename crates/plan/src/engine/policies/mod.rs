//! One policy to a file. Each reads the facts and returns a proposal or a finding, and changes nothing.

pub(super) mod avoided_nodes;
pub(super) mod backoff;
pub(super) mod checkpoint;
pub(super) mod code_update;
pub(super) mod crash_loop;
pub(super) mod deadline;
mod diagnosis;
pub(super) mod divergence;
pub(super) mod failed_groups;
pub(super) mod failures;
mod ignoring;
pub(super) mod in_place;
pub(super) mod late_reports;
pub(super) mod lost_hosts;
mod mistakes;
pub(super) mod progress;
pub(super) mod restart_request;
pub(super) mod stall;
pub(super) mod success;
pub(super) mod survived;
