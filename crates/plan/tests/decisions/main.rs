//! Table and property tests of the planner, through its public functions.

mod admission;
mod checkpoints;
mod ending;
mod failures;
mod fixture;
mod frameworks;
mod gang;
mod in_place;
mod injected;
mod late_reports;
mod mpi;
mod mpi_ssh;
mod nodes;
mod obstacles;
mod pod_records;
mod pods;
mod progress;
mod queues;
mod running;
mod stalls;
mod supervised;
