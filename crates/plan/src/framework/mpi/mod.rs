//! MPIJob: a launcher that reaches its workers through `kubectl exec`, with no SSH and no Services.

mod gpus;
mod objects;
mod pods;

pub(super) use pods::config_volume;
use serde_json::Value;
use training_api::ServiceMode;
use training_api::limits::MAX_NAME_LENGTH;
use training_api::options::MpiOptions;

use super::{Framework, check_injected_container, check_injected_volumes, check_leader};
use crate::build::{Builder, Contents, EnvVar, Presence, WantedObject};
use crate::model::{Description, Job, Replica, Role};
use crate::review::Review;

pub(super) const CONFIG_VOLUME: &str = "mpi-job-config";
pub(super) const CONFIG_DIR: &str = "/etc/mpi";
const KUBECTL_VOLUME: &str = "mpi-job-kubectl";
const KUBECTL_DIR: &str = "/opt/kube";
pub(super) const HOSTFILE: &str = "/etc/mpi/hostfile";
/// The same hosts in the form that Intel MPI reads.
const HYDRA_HOSTFILE: &str = "/etc/mpi/hydra_hostfile";
/// The variable with the launcher's address.
const LAUNCHER_IP: &str = "MPI_LAUNCHER_IP";
const EXEC_SCRIPT: &str = "/etc/mpi/kubexec.sh";
const DELIVERY_CONTAINER: &str = "kubectl-delivery";

pub(super) struct Mpi(pub(super) MpiOptions);

impl Mpi {
    fn chosen_container(&self) -> Option<&str> {
        self.0.main_container.as_deref().filter(|name| !name.is_empty())
    }

    fn slots(&self) -> i32 {
        self.0.slots_per_worker.unwrap_or(1)
    }
}

/// What both versions of MPIJob have in common.
pub(super) const WITH_LAUNCHER: Description = Description {
    default_workers: 0,
    env_reaches_all_containers: false,
    env_reaches_init_containers: false,
    has_single_leader: true,
    has_named_container: false,
    is_started_by_leader: true,
    ..Description::USUAL
};

pub(super) fn worker_count(job: &Job) -> u32 {
    job.role("Worker").map_or(0, |worker| worker.replicas)
}

pub(super) fn is_launcher(role: &Role) -> bool {
    role.name == "Launcher"
}

/// How many workers the launcher can start with, if the job says. `minAvailable` counts the launcher too.
pub(super) fn stated_minimum(job: &Job) -> Option<u32> {
    let members = job.policy.run.scheduling_policy.as_ref()?.min_available?;
    Some(u32::try_from(members).ok()?.saturating_sub(1).max(1))
}

pub(super) fn config_name(job: &Job) -> String {
    format!("{}-config", job.name)
}

fn service_account(job: &Job, launcher: &Role) -> String {
    match launcher.pod.service_account_name.as_str() {
        "" => job.replica_name(launcher, 0),
        chosen => chosen.into(),
    }
}

impl Framework for Mpi {
    fn description(&self) -> &'static Description {
        &WITH_LAUNCHER
    }

    fn complete(&self, job: &mut Job) {
        job.may_hide_lost_host = true;
        let workers = worker_count(job);
        let workers = stated_minimum(job).map_or(workers, |least| least.min(workers));
        for launcher in job.roles.iter_mut().filter(|role| is_launcher(role)) {
            // Created last, it finds that its Role names every worker that could be created.
            (launcher.is_indexed, launcher.awaits_others) = (false, Some(workers));
            launcher.first_index_label = None;
        }
    }

    /// No container has the empty name, which leaves the first.
    fn main_container(&self) -> Option<&str> {
        Some(self.chosen_container().unwrap_or_default())
    }

    fn check(&self, job: &Job, review: &mut Review) {
        check_leader(job, "Launcher", true, review);
        review.at_least("spec.slotsPerWorker", self.0.slots_per_worker, 1);
        if job.name.is_empty() || job.name.len() > MAX_NAME_LENGTH {
            let detail = format!("must have 1 to {MAX_NAME_LENGTH} characters, since it becomes a label");
            review.invalid("metadata.name", &job.name, detail);
        } else if job.name.len() > MAX_NAME_LENGTH - "-worker-0".len() || job.name.contains('.') {
            review.warn(
                "metadata.name",
                "with dots or over 54 characters, host names can differ from pod names",
            );
        }
        if job.policy.additions.service_mode == Some(ServiceMode::Shared) {
            review.warn(job.policy.path_of("serviceMode"), "has no effect, since an MPIJob has no Services");
        }
        for role in &job.roles {
            check_injections(job, role, review);
        }
        if let Some(launcher) = job.role("Launcher") {
            check_hostfile_flag(job, launcher, review);
        }
        let Some(worker) = job.role("Worker").filter(|worker| !worker.is_unreadable) else { return };
        if !worker.sets_replicas {
            review
                .warn(format!("{}.replicas", job.path_of(worker)), "defaults to 0, so there are no workers");
        }
        if let Some(name) = self.chosen_container().filter(|name| !worker.is_main(name)) {
            review.invalid("spec.mainContainer", name, "must name a container of the Worker template");
        }
    }
}

impl Contents for Mpi {
    fn env(&self, builder: &Builder, replica: Replica) -> Vec<EnvVar> {
        let role = &builder.job.roles[replica.role];
        if is_launcher(role) { pods::launcher_env(self, &builder.job, role) } else { Vec::new() }
    }

    fn finish_pod(&self, builder: &Builder, replica: Replica, spec: &mut Value) {
        match &builder.job.roles[replica.role] {
            role if is_launcher(role) => pods::finish_launcher(builder, role, spec),
            role => pods::finish_worker(builder, role, spec),
        }
    }

    fn objects(&self, builder: &Builder, presence: &dyn Fn(Replica) -> Presence) -> Vec<WantedObject> {
        objects::wanted(self, builder, presence)
    }
}

fn check_injections(job: &Job, role: &Role, review: &mut Review) {
    let mut injected = vec![(CONFIG_VOLUME, CONFIG_DIR)];
    if is_launcher(role) {
        injected.push((KUBECTL_VOLUME, KUBECTL_DIR));
        check_injected_container(job, role, DELIVERY_CONTAINER, review);
    }
    check_injected_volumes(job, role, &injected, review);
}

/// Only Intel MPI and MPICH have `-f`, and neither reads Open MPI's form.
fn check_hostfile_flag(job: &Job, launcher: &Role, review: &mut Review) {
    let Some(main) = launcher.main_container() else { return };
    let line = [&main.command[..], &main.args].concat().join(" ");
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_test = |word: &str| ["[", "[[", "!", "test"].contains(&word);
    if words.windows(3).any(|three| three[1..] == ["-f", HOSTFILE] && !is_test(three[0])) {
        let path = format!("{}.template.spec.containers[{}]", job.path_of(launcher), launcher.main_position);
        review.warn(path, format!("Intel MPI cannot read {HOSTFILE}; drop -f, or name {HYDRA_HOSTFILE}"));
    }
}
