//! Whether a job with a queue label is queued.

use training_api::kueue::HOW_TO_TURN_ON;

use super::{Check, Finding, some_of};
use crate::doctor::facts::Facts;
use crate::doctor::setup::Setup;

const KUEUE: Check = Check("kueue");

pub(super) fn check(setup: &Setup, facts: &Facts) -> Option<Finding> {
    let unqueued = Vec::from_iter(
        facts.unqueued.iter().filter(|kind| setup.kinds.contains(kind)).map(|kind| kind.name()),
    );
    Some(match (&facts.has_kueue, setup.makes_workloads) {
        (Err(reason), true) => KUEUE.skipped(reason),
        (Ok(true), true) => KUEUE.ok("the operator makes the Workloads of jobs with a queue label"),
        (Ok(false), true) => KUEUE.problem(
            "jobs with a queue label wait for ever, since the cluster has no Workloads of kueue.x-k8s.io/v1beta2; \
             install or upgrade Kueue, or drop --kueue",
        ),
        (Ok(true), false) if !unqueued.is_empty() => KUEUE.warning(format!(
            "Kueue does not queue {}, so such a job starts at once in spite of its queue label; {HOW_TO_TURN_ON}",
            some_of(unqueued)
        )),
        _ => return None,
    })
}
