//! JAXJob: Workers that meet at Worker 0.

use super::Framework;
use crate::build::{Builder, Contents, EnvVar};
use crate::model::{Description, Replica};

pub(super) struct Jax;

impl Framework for Jax {
    fn description(&self) -> &'static Description {
        &Description { port: Some(("jaxjob-port", 6666)), ..Description::USUAL }
    }
}

impl Contents for Jax {
    fn env(&self, builder: &Builder, replica: Replica) -> Vec<EnvVar> {
        let job = &builder.job;
        let worker = &job.roles[replica.role];
        vec![
            EnvVar::unbuffered_python(),
            EnvVar::fixed("COORDINATOR_PORT", job.port(worker)),
            EnvVar::fixed("COORDINATOR_ADDRESS", job.replica_name(worker, 0)),
            EnvVar::fixed("NUM_PROCESSES", job.total_replicas()),
            EnvVar::fixed("PROCESS_ID", replica.index),
        ]
    }
}
