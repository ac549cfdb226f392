//! JAXJob: Workers that meet at Worker 0.

use super::Framework;
use crate::admission::Review;
use crate::build::{Builder, EnvVar};
use crate::job::{ParsedJob, Seat};

pub(super) struct Jax;

impl Framework for Jax {
    fn default_port(&self) -> Option<(&'static str, i32)> {
        Some(("jaxjob-port", 6666))
    }

    fn check(&self, _job: &ParsedJob, _review: &mut Review) {}

    fn env(&self, builder: &Builder, seat: Seat) -> Vec<EnvVar> {
        let job = &builder.job;
        let worker = &job.roles[seat.role];
        vec![
            EnvVar::unbuffered_python(),
            EnvVar::fixed("COORDINATOR_PORT", job.port(worker)),
            EnvVar::fixed("COORDINATOR_ADDRESS", job.replica_name(worker, 0)),
            EnvVar::fixed("NUM_PROCESSES", job.total_replicas()),
            EnvVar::fixed("PROCESS_ID", seat.index),
        ]
    }
}
