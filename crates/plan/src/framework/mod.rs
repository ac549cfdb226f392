//! What differs between the kinds. A new kind is one file here and one line in [`read`].

mod jax;
mod mpi;
mod paddle;
mod pytorch;
mod tensorflow;
mod xgboost;

use serde::de::DeserializeOwned;
use serde_json::Value;
use training_api::Kind;

use crate::admission::Review;
use crate::build::{Builder, EnvVar, Wanted};
use crate::engine::Roster;
use crate::job::{ParsedJob, RestartPolicy, Role, Seat};

pub(crate) fn read(kind: Kind, spec: &str, review: &mut Review) -> Box<dyn Framework> {
    fn options<T: DeserializeOwned + Default>(spec: &str, review: &mut Review) -> T {
        review.decode("spec", spec).unwrap_or_default()
    }
    match kind {
        Kind::PyTorch => Box::new(pytorch::PyTorch(options(spec, review))),
        Kind::TensorFlow => Box::new(tensorflow::TensorFlow(options(spec, review))),
        Kind::XGBoost => Box::new(xgboost::XGBoost),
        Kind::Paddle => Box::new(paddle::Paddle(options(spec, review))),
        Kind::Jax => Box::new(jax::Jax),
        Kind::Mpi => Box::new(mpi::Mpi(options(spec, review))),
    }
}

/// How the replicas that decide a job stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Unfinished,
    Succeeded,
    /// Only tolerated failures are left, and nothing can succeed any more.
    Exhausted,
}

pub(crate) trait Framework: Send + Sync {
    /// The name and default number of the port that peers connect to. A kind without one gets no Services.
    fn default_port(&self) -> Option<(&'static str, i32)>;

    /// The kind's own admission rules.
    fn check(&self, job: &ParsedJob, review: &mut Review);

    /// The variables of one replica.
    fn env(&self, builder: &Builder, seat: Seat) -> Vec<EnvVar>;

    fn default_restart_policy(&self) -> RestartPolicy {
        RestartPolicy::Never
    }

    fn default_replicas(&self, _role: &str) -> i32 {
        1
    }

    /// The container that trains, if it is not the one named after the framework.
    fn main_container(&self) -> Option<&str> {
        None
    }

    fn env_reaches_all_containers(&self) -> bool {
        true
    }

    fn allows_any_replica_type(&self) -> bool {
        false
    }

    /// Whether a Master or Launcher must have exactly one replica.
    fn has_single_leader(&self) -> bool {
        false
    }

    /// Whether the role's pods carry an index in their names and labels.
    fn is_indexed(&self, _role: &Role) -> bool {
        true
    }

    /// Adds init containers, volumes and the like to a finished pod spec.
    fn finish_pod(&self, _builder: &Builder, _seat: Seat, _spec: &mut Value) {}

    /// Objects beyond pods and Services that an unfinished job needs.
    fn objects(&self, _builder: &Builder, _roster: &Roster) -> Vec<Wanted> {
        Vec::new()
    }

    /// Whether the role's pods are created after all others.
    fn is_created_last(&self, _role: &Role) -> bool {
        false
    }

    /// Whether the job goes on when one of this role's `Never` pods fails.
    fn tolerates_failure(&self, _role: &Role) -> bool {
        false
    }

    /// Whether a job that ends before it is seen running still shows a Running condition.
    fn always_reports_running(&self) -> bool {
        false
    }

    fn progress(&self, job: &ParsedJob, roster: &Roster) -> Progress {
        match job.decider_position().is_some_and(|decider| roster.is_complete(decider)) {
            true => Progress::Succeeded,
            false => Progress::Unfinished,
        }
    }
}

/// For kinds with [`Framework::has_single_leader`].
fn check_leader(job: &ParsedJob, name: &str, is_required: bool, review: &mut Review) {
    match job.role(name) {
        Some(leader) if leader.declared != 1 => {
            review
                .forbidden(format!("{}.replicas", job.path_of(leader)), format!("{name} replicas must be 1"));
        }
        None if is_required && !job.roles.is_empty() => {
            review.required(format!("{}[{name}]", job.map_path()), format!("a {name} is required"));
        }
        _ => {}
    }
}

/// The operator adds a container of this name to the role's pods.
fn check_injected_container(job: &ParsedJob, role: &Role, name: &str, review: &mut Review) {
    for (list, containers) in
        [("initContainers", &role.pod.init_containers), ("containers", &role.pod.containers)]
    {
        if let Some(position) = containers.iter().position(|container| container.name == name) {
            let path = format!("{}.template.spec.{list}[{position}].name", job.path_of(role));
            review
                .duplicate(path, name, "the operator adds a container of this name; rename yours")
                .only_for_admission();
        }
    }
}
