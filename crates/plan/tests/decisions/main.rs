//! Table and property tests of the planner, through its public functions.

mod admission;
mod ending;
mod failures;
mod fixture;
mod frameworks;
mod gang;
mod in_place;
mod injected;
mod late_reports;
mod mpi;
mod obstacles;
mod pod_records;
mod pods;
mod running;
