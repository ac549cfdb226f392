//! Works out what status says of a job. Nothing here changes what happens to it.

pub(super) mod blocked;
pub(super) mod counts;
pub(super) mod edits;
pub(super) mod gpu_time;
pub(super) mod groups;
mod slow_start;
mod slowdown;
pub(super) mod steps;
pub(super) mod time_spent;
pub(super) mod trainer_status;
pub(super) mod warnings;
