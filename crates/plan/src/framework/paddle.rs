//! PaddleJob: collective with Workers alone, parameter-server with Masters.

use training_api::options::PaddleOptions;

use super::Framework;
use crate::build::{Builder, Contents, EnvVar};
use crate::model::{Description, Job, Replica, RestartPolicy};
use crate::review::Review;

pub(super) struct Paddle(pub(super) PaddleOptions);

impl Framework for Paddle {
    fn description(&self) -> &'static Description {
        &Description {
            port: Some(("master", 36543)),
            default_restart_policy: RestartPolicy::OnFailure,
            ..Description::USUAL
        }
    }

    fn check(&self, _job: &Job, review: &mut Review) {
        if self.0.elastic_policy.is_some() {
            review.warn("spec.elasticPolicy", "has no effect on a PaddleJob");
        }
    }
}

impl Contents for Paddle {
    fn env(&self, builder: &Builder, replica: Replica) -> Vec<EnvVar> {
        let job = &builder.job;
        let Some(leader) = job.leader() else { return Vec::new() };
        let role = &job.roles[replica.role];
        let mut env = vec![
            EnvVar::unbuffered_python(),
            EnvVar::fixed("PADDLE_JOB_ID", &job.name),
            EnvVar::fixed("PADDLE_NNODES", job.total_replicas()),
        ];
        // Paddle finds out that it leads by comparing this address with its own.
        let host = if role.name == leader.name && replica.index == 0 {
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
