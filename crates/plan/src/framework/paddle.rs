//! PaddleJob: collective with Workers alone, parameter-server with Masters.

use training_api::options::PaddleOptions;

use super::Framework;
use crate::admission::Review;
use crate::build::{Builder, EnvVar};
use crate::job::{ParsedJob, RestartPolicy, Seat};

pub(super) struct Paddle(pub(super) PaddleOptions);

impl Framework for Paddle {
    fn default_port(&self) -> Option<(&'static str, i32)> {
        Some(("master", 36543))
    }

    fn default_restart_policy(&self) -> RestartPolicy {
        RestartPolicy::OnFailure
    }

    fn check(&self, _job: &ParsedJob, review: &mut Review) {
        if self.0.elastic_policy.is_some() {
            review.warn("spec.elasticPolicy", "has no effect on a PaddleJob");
        }
    }

    fn env(&self, builder: &Builder, seat: Seat) -> Vec<EnvVar> {
        let job = &builder.job;
        let Some(leader) = job.decider() else { return Vec::new() };
        let role = &job.roles[seat.role];
        let mut env = vec![
            EnvVar::unbuffered_python(),
            EnvVar::fixed("PADDLE_JOB_ID", &job.name),
            EnvVar::fixed("PADDLE_NNODES", job.total_replicas()),
        ];
        // Paddle finds out that it leads by comparing this address with its own.
        let host = if role.name == leader.name && seat.index == 0 {
            env.push(EnvVar::pod_field("POD_IP_DUMMY", "status.podIP"));
            "$(POD_IP_DUMMY)".into()
        } else {
            job.replica_name(leader, 0)
        };
        env.push(EnvVar::fixed("PADDLE_MASTER", format!("{host}:{}", job.port(leader))));
        if leader.name == "Master" {
            env.push(EnvVar::fixed(
                if role.name == "Master" { "PADDLE_SERVER_NUM" } else { "PADDLE_TRAINER_NUM" },
                1,
            ));
        }
        env
    }
}
