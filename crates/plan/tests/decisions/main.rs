//! Table and property tests of the planner, through its public functions.

mod admission;
mod checkpoints;
mod defaults;
mod ending;
mod failures;
mod fixture;
mod frameworks;
mod gang;
mod ignoring;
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
mod restart_requests;
mod running;
mod stalls;
mod succeed_when;
mod supervised;
