//! XGBoostJob: Workers that connect to a tracker on the Master.

use serde_json::Value;

use super::{Framework, check_leader};
use crate::build::{Builder, Contents, EnvVar, init};
use crate::model::{Description, Job, Replica};
use crate::review::Review;

pub(super) struct XGBoost;

impl Framework for XGBoost {
    fn description(&self) -> &'static Description {
        &Description {
            port: Some(("xgboostjob-port", 9999)),
            has_single_leader: true,
            always_reports_running: true,
            ..Description::USUAL
        }
    }

    fn check(&self, job: &Job, review: &mut Review) {
        check_leader(job, "Master", true, review);
    }
}

impl Contents for XGBoost {
    fn env(&self, builder: &Builder, replica: Replica) -> Vec<EnvVar> {
        let job = &builder.job;
        let Some(master) = job.role("Master") else { return Vec::new() };
        let is_worker = job.roles[replica.role].name == "Worker";
        let mut env = vec![
            EnvVar::fixed("MASTER_PORT", job.port(master)),
            EnvVar::fixed("MASTER_ADDR", job.replica_name(master, 0)),
            EnvVar::fixed("WORLD_SIZE", job.total_replicas()),
            EnvVar::fixed("RANK", replica.index + u32::from(is_worker)),
            EnvVar::unbuffered_python(),
        ];
        if let Some(worker) = job.role("Worker").filter(|worker| worker.replicas > 0) {
            let names: Vec<String> =
                (0..worker.replicas).map(|index| job.replica_name(worker, index)).collect();
            env.push(EnvVar::fixed("WORKER_PORT", job.port(worker)));
            env.push(EnvVar::fixed("WORKER_ADDRS", names.join(",")));
        }
        env
    }

    /// Only the agent waits for the Master: these jobs have never needed a second image.
    fn finish_pod(&self, builder: &Builder, replica: Replica, spec: &mut Value) {
        let job = &builder.job;
        if let (Some(image), Some(master)) = (&builder.settings.agent_image, job.role("Master"))
            && job.roles[replica.role].name == "Worker"
        {
            let maker = init::Maker::new(&job.roles[replica.role], spec);
            init::add(spec, maker.agent_wait("init-xgboost", image, &job.replica_name(master, 0), None));
        }
    }
}
