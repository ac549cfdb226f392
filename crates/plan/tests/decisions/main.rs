//! Table and property tests of the planner, through its public functions.

mod admission;
mod ending;
mod failures;
mod fixture;
mod frameworks;
mod gang;
mod mpi;
mod pods;
mod running;
