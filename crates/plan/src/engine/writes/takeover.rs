//! Takes a job over from an operator that ran its leader through a batch Job.
//!
//! That Job would replace a leader that we remove, so it goes first. Its pod runs on and is adopted.

use training_api::resources::Resource;

use super::Writes;
use crate::action::{Action, Verb};
use crate::engine::facts::Facts;
use crate::model::Origin;

/// Returns whether the batch Job may still be there. Nothing may be stored or done meanwhile, because our first status
/// is the only record that it has gone.
pub(crate) fn dissolve_batch_job(facts: &Facts, writes: &mut Writes) -> bool {
    let job = facts.job;
    let is_inherited = job.description.inherits_batch_job && facts.origin == Origin::Upstream;
    let Some(leader) = job.leader().filter(|_| is_inherited) else { return false };
    let action =
        Action { resource: Resource::BatchJob, name: job.replica_name(leader, 0), verb: Verb::Dissolve };
    let is_gone = facts.observed.ledger.is_done(&action, facts.now);
    writes.single.extend((!is_gone).then_some(action));
    !is_gone
}
