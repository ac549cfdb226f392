//! Takes a job over from an operator that ran its leader through a batch Job.
//!
//! That Job would replace a leader that we remove, so it goes first. Its pod runs on and is adopted.

use training_api::resources::Resource;

use super::pass::Pass;
use crate::action::{Action, Verb};
use crate::model::Origin;

/// Nothing may be stored or done meanwhile, since our first status is what says that this is over.
pub(super) fn is_under_way(pass: &mut Pass) -> bool {
    let job = pass.job;
    let Some(leader) = job.leader().filter(|_| job.description.has_batch_leader) else { return false };
    if pass.origin == Origin::Upstream {
        let action =
            Action { resource: Resource::BatchJob, name: job.replica_name(leader, 0), verb: Verb::Dissolve };
        if !pass.observed.ledger.is_done(&action, pass.now) {
            pass.actions.push(action);
            return true;
        }
    }
    if pass.origin != Origin::ThisOperator {
        pass.state.epoch.is_inherited =
            pass.pods.iter().any(|pod| pod.epoch.is_none() && pod.deletion.is_none());
    }
    false
}
