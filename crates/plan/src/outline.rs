//! What the command line needs to know of a stored job, from the code that runs it.

use training_api::{Job as StoredJob, Kind};

use crate::dialect::{self, PolicyEntry};
use crate::engine::compare_with_what_ran;
use crate::model::{Ending, Stage, groups};
use crate::review::Review;
use crate::{accelerators, framework};

#[derive(Clone, Debug)]
pub struct Outline {
    /// Leaders first.
    pub roles: Vec<RoleOutline>,
    /// Says so if the spec differs from what runs or ran.
    pub unapplied_edit: Option<String>,
    pub restarts_in_place: bool,
    pub has_supervisor: bool,
    pub log_folder: Option<String>,
    pub policy: Vec<PolicyEntry>,
}

#[derive(Clone, Debug)]
pub struct RoleOutline {
    /// In lower case, as in labels and pod names.
    pub label: String,
    pub replicas: u32,
    /// Of each replica, with any other accelerators.
    pub gpus: u32,
    pub is_indexed: bool,
    pub main_container: Option<String>,
    /// The number of groups, in a JobSet.
    groups: Option<u32>,
}

impl RoleOutline {
    /// In a JobSet, the group of the replica with this index and its index there.
    pub fn place_of(&self, index: u32) -> Option<(u32, u32)> {
        self.groups.map(|count| groups::place_of(count, index))
    }
}

/// The name of the container that trains, in a job with this spec. If a template has none of that name, its first trains.
pub fn main_container_name(kind: Kind, spec: &str) -> String {
    framework::read(kind, spec, &mut Review::default()).main_container().unwrap_or(kind.framework()).into()
}

pub fn outline(kind: Kind, stored: &StoredJob) -> Outline {
    let (job, state) = (dialect::read(kind, stored).job, dialect::of(kind).read_state(&stored.status));
    let roles = job.roles.iter().map(|role| RoleOutline {
        label: role.label.clone(),
        replicas: role.replicas,
        gpus: accelerators::of_pod(
            role.pod.init_containers.iter().map(|it| (&*it.restart_policy, &it.resources.limits)),
            role.pod.containers.iter().map(|it| &it.resources.limits),
        ),
        is_indexed: role.is_indexed,
        main_container: role.main_container().map(|main| main.name.clone()),
        groups: role.grouping.as_ref().map(|it| it.count),
    });
    let unapplied_edit = match state.stage {
        // This does not wait for the operator, so it is right even just after an edit.
        Stage::Ended(Ending { spec_hash: Some(ran), .. }) => compare_with_what_ran(&job, ran),
        Stage::Ended(_) if state.generation.is_some_and(|seen| seen != job.generation) => Some(
            "the spec was edited after the job ended, and the operator has yet to compare it with what ran"
                .into(),
        ),
        _ => state.unapplied_edit,
    };
    Outline {
        roles: roles.collect(),
        unapplied_edit,
        restarts_in_place: job.policy.restarts_in_place(),
        has_supervisor: job.policy.has_supervisor(),
        log_folder: job.policy.log_folder().map(String::from),
        policy: dialect::of(kind).describe_policy(kind, stored, dialect::stored_defaults(stored)),
    }
}
