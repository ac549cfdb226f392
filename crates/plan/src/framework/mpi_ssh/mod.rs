//! MPIJob v2beta1: a launcher that reaches its workers over SSH, by the names that one Service gives them.

mod objects;
mod pods;
mod wait;

use serde_json::Value;
use training_api::limits::MAX_NAME_LENGTH;
use training_api::options::{LAUNCHER_CREATION_POLICIES, MpiImplementation, MpiV2Options, ROOTS_SSH_FOLDER};
use training_api::{RunningWhen, label};

use super::mpi::{CONFIG_DIR, CONFIG_VOLUME, WITH_LAUNCHER, is_launcher, stated_minimum, worker_count};
use super::{Framework, check_injected_volumes, check_leader};
use crate::build::{Builder, Contents, EnvVar, Presence, WantedObject};
use crate::model::{Description, Job, Replica, RestartPolicy, Role};
use crate::review::Review;

const KEYS_VOLUME: &str = "ssh-auth";
const DISCOVERY_SCRIPT: &str = "discover_hosts.sh";
/// A batch Job's.
const DEFAULT_BACKOFF_LIMIT: i32 = 6;

pub(super) struct MpiOverSsh(pub(super) MpiV2Options);

impl MpiOverSsh {
    fn slots(&self) -> i32 {
        self.0.slots_per_worker.unwrap_or(1)
    }

    fn implementation(&self) -> MpiImplementation {
        self.0.mpi_implementation.unwrap_or_default()
    }

    fn keys_folder(&self) -> &str {
        self.0.ssh_auth_mount_path.as_deref().filter(|path| !path.is_empty()).unwrap_or(ROOTS_SSH_FOLDER)
    }

    fn is_launcher_a_host(&self) -> bool {
        self.0.run_launcher_as_worker == Some(true)
    }
}

/// The Secret of the user's own that the job names.
fn users_keys(job: &Job) -> Option<&str> {
    job.annotation(label::SSH_SECRET)
}

/// Elastic Horovod asks the discovery script for its hosts, and trains with those that have come.
fn discovers_hosts(launcher: &Role) -> bool {
    let words = launcher.main_container().into_iter().flat_map(|main| main.command.iter().chain(&main.args));
    words.into_iter().any(|word| word.contains(DISCOVERY_SCRIPT))
}

impl Framework for MpiOverSsh {
    fn description(&self) -> &'static Description {
        &Description {
            always_reports_running: true,
            has_host_names: true,
            labels_role_only: true,
            retries_leader: true,
            fails_on_eviction: true,
            stops_pods_on_failure: true,
            role_kept_at_clean_up: Some("launcher"),
            inherits_batch_job: true,
            has_mpi_operators_gangs: true,
            ..WITH_LAUNCHER
        }
    }

    /// No container has the empty name, which leaves the first.
    fn main_container(&self) -> Option<&str> {
        Some("")
    }

    fn complete(&self, job: &mut Job) {
        let (workers, stated) = (worker_count(job), stated_minimum(job));
        let waits = self.0.launcher_creation_policy.as_deref() == Some("WaitForWorkersReady") && workers > 0;
        let shift = u32::from(self.is_launcher_a_host());
        for role in &mut job.roles {
            if !is_launcher(role) {
                (role.is_expendable, role.first_index_label) = (true, Some(shift));
                continue;
            }
            let needed =
                if discovers_hosts(role) && !waits { stated.unwrap_or(1).min(workers) } else { workers };
            (role.is_indexed, role.first_index_label) = (false, self.is_launcher_a_host().then_some(0));
            (role.awaits_others, role.is_created_when_ready) = (Some(needed), waits);
            if !role.sets_restart_policy {
                role.restart_policy = RestartPolicy::OnFailure;
            }
        }
        job.may_hide_lost_host = self.implementation() == MpiImplementation::OpenMPI;
        job.policy.run.backoff_limit.get_or_insert(DEFAULT_BACKOFF_LIMIT);
        job.policy.additions.running_when.get_or_insert(RunningWhen::AllReplicas);
    }

    fn check(&self, job: &Job, review: &mut Review) {
        check_leader(job, "Launcher", true, review);
        review.at_least("spec.slotsPerWorker", self.0.slots_per_worker, 0);
        let creation = self.0.launcher_creation_policy.as_deref();
        if let Some(policy) = creation.filter(|policy| !LAUNCHER_CREATION_POLICIES.contains(policy)) {
            review
                .unsupported("spec.launcherCreationPolicy", policy, &LAUNCHER_CREATION_POLICIES)
                .only_for_admission();
        }
        let room = MAX_NAME_LENGTH - "-launcher".len();
        if job.name.len() > room && !review.errors.iter().any(|error| error.path == "metadata.name") {
            let detail = format!("may have at most {room} characters, since a host is named <name>-launcher");
            review.invalid("metadata.name", &job.name, detail);
        }
        if job.policy.additions.service_mode.is_some() {
            review.warn(
                job.policy.path_of("serviceMode"),
                "has no effect, since this job always has one Service",
            );
        }
        if users_keys(job) == Some("") {
            review.required(
                format!("metadata.annotations[{}]", label::SSH_SECRET),
                "name a Secret, or remove it",
            );
        }
        job.roles.iter().for_each(|role| self.check_role(job, role, review));
    }
}

impl MpiOverSsh {
    fn check_role(&self, job: &Job, role: &Role, review: &mut Review) {
        let path = job.path_of(role);
        if matches!(role.restart_policy, RestartPolicy::Always | RestartPolicy::ExitCode) {
            let given = format!("{:?}", role.restart_policy);
            review.unsupported(format!("{path}.restartPolicy"), &given, &["OnFailure", "Never"]);
        }
        if !is_launcher(role) && role.declared == 0 && !role.is_unreadable {
            review.invalid(
                format!("{path}.replicas"),
                0,
                "must be at least 1; leave the Worker out to have none",
            );
        }
        let volumes = [(KEYS_VOLUME, self.keys_folder()), (CONFIG_VOLUME, CONFIG_DIR)];
        check_injected_volumes(job, role, &volumes[..if is_launcher(role) { 2 } else { 1 }], review);
    }
}

impl Contents for MpiOverSsh {
    fn env(&self, builder: &Builder, replica: Replica) -> Vec<EnvVar> {
        pods::variables(self, &builder.job.roles[replica.role])
    }

    /// Commands that select the pods of the launcher's batch Job keep working.
    fn extra_labels(&self, builder: &Builder, replica: Replica) -> Vec<(&'static str, String)> {
        let keys = ["batch.kubernetes.io/job-name", "job-name"].into_iter();
        let keys = keys.filter(|_| is_launcher(&builder.job.roles[replica.role]));
        keys.map(|key| (key, builder.job.pod_name(replica))).collect()
    }

    fn finish_pod(&self, builder: &Builder, replica: Replica, spec: &mut Value) {
        pods::finish(self, builder, replica, spec);
    }

    fn objects(&self, builder: &Builder, presence: &dyn Fn(Replica) -> Presence) -> Vec<WantedObject> {
        objects::wanted(self, builder, presence)
    }
}
