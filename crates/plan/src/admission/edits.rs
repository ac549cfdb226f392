//! Warns of an edit that will not run.

use training_api::JobStatus;

use crate::dialect;
use crate::model::{Job, Role, Stage};
use crate::review::Review;

pub(super) fn check(old: &Job, new: &Job, status: &JobStatus, review: &mut Review) {
    match dialect::of(old.kind).read_state(status).stage {
        Stage::Ended(ending)
            if new.spec_hash() != old.spec_hash() && ending.spec_hash != Some(new.spec_hash()) =>
        {
            let outcome = if ending.has_succeeded { "succeeded" } else { "failed" };
            let text = format!(
                "this job has already {outcome}, so the edit will not run; delete the job and create it again"
            );
            review.warn("spec", text);
        }
        Stage::Running | Stage::Restarting { .. } if !new.policy.is_suspended() => {
            let is_changed = |role: &&Role| {
                old.role(&role.name).is_some_and(|before| before.spec_hash() != role.spec_hash())
            };
            if let Some(role) = new.roles.iter().find(is_changed) {
                let text =
                    "pods that have started keep the old template; the restart subcommand replaces them";
                review.warn(new.path_of(role), text);
            }
        }
        _ => {}
    }
}
