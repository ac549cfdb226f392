//! XGBoostJob: Workers that connect to a tracker on the Master.

use serde_json::Value;

use super::{Framework, check_leader};
use crate::admission::Review;
use crate::build::{Builder, EnvVar, init};
use crate::job::{ParsedJob, Seat};

pub(super) struct XGBoost;

impl Framework for XGBoost {
    fn default_port(&self) -> Option<(&'static str, i32)> {
        Some(("xgboostjob-port", 9999))
    }

    fn has_single_leader(&self) -> bool {
        true
    }

    fn always_reports_running(&self) -> bool {
        true
    }

    fn check(&self, job: &ParsedJob, review: &mut Review) {
        check_leader(job, "Master", true, review);
    }

    fn env(&self, builder: &Builder, seat: Seat) -> Vec<EnvVar> {
        let job = &builder.job;
        let Some(master) = job.role("Master") else { return Vec::new() };
        let is_worker = job.roles[seat.role].name == "Worker";
        let mut env = vec![
            EnvVar::fixed("MASTER_PORT", job.port(master)),
            EnvVar::fixed("MASTER_ADDR", job.replica_name(master, 0)),
            EnvVar::fixed("WORLD_SIZE", job.total_replicas()),
            EnvVar::fixed("RANK", seat.index + u32::from(is_worker)),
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
    fn finish_pod(&self, builder: &Builder, seat: Seat, spec: &mut Value) {
        let job = &builder.job;
        if let (Some(image), Some(master)) = (&builder.settings.agent_image, job.role("Master"))
            && job.roles[seat.role].name == "Worker"
        {
            init::add(
                spec,
                init::agent_wait("init-xgboost", image, &job.replica_name(master, 0), None, spec),
            );
        }
    }
}
