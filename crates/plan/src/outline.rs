//! What the command line needs to know of a stored job, from the code that runs it.

use training_api::{Job as StoredJob, Kind};

use crate::dialect::v1::{self, PolicyEntry};
use crate::engine::compare_with_what_ran;
use crate::model::{Ending, Stage};

#[derive(Clone, Debug)]
pub struct Outline {
    /// Leaders first.
    pub roles: Vec<RoleOutline>,
    /// Says so if the spec differs from what runs or ran.
    pub unapplied_edit: Option<String>,
    /// False for an edit that only the operator can judge, until it has.
    pub is_edit_judged: bool,
    pub restarts_in_place: bool,
    pub policy: Vec<PolicyEntry>,
}

#[derive(Clone, Debug)]
pub struct RoleOutline {
    /// In lower case, as in labels and pod names.
    pub label: String,
    pub replicas: u32,
    pub is_indexed: bool,
    pub main_container: Option<String>,
}

pub fn outline(kind: Kind, stored: &StoredJob) -> Outline {
    let (job, state) = (v1::read(kind, stored).job, v1::read_state(&stored.status));
    let roles = job.roles.iter().map(|role| RoleOutline {
        label: role.label.clone(),
        replicas: role.replicas,
        is_indexed: role.is_indexed,
        main_container: role.main_container().map(|main| main.name.clone()),
    });
    let (unapplied_edit, is_edit_judged) = match state.stage {
        // This does not wait for the operator, so it is right even just after an edit.
        Stage::Ended(Ending { spec_hash: Some(ran), .. }) => (compare_with_what_ran(&job, ran), true),
        _ => (state.unapplied_edit, state.generation.is_none_or(|seen| seen == job.generation)),
    };
    Outline {
        roles: roles.collect(),
        unapplied_edit,
        is_edit_judged,
        restarts_in_place: job.policy.restarts_in_place(),
        policy: v1::describe_policy(kind, stored, v1::stored_defaults(stored)),
    }
}
