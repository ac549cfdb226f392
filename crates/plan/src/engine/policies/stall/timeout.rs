//! Finds the hang behind a collective's timeout that came before the job's own limit did.
//!
//! NCCL's timeout and the default limit are both ten minutes. The ranks that time out are the ones that waited.

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::{Phase, Symptom};

use super::culprit;
use crate::engine::facts::Facts;
use crate::engine::incident::Incident;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::model::Failure;

const TRACEBACK_TAKES: SignedDuration = SignedDuration::from_secs(3);

/// `causes` are all the failures that are known of this attempt.
pub(crate) fn find_hang(facts: &Facts, replicas: &ReplicaTable, causes: &[Incident]) -> Option<Failure> {
    let timeouts = causes.iter().filter(|it| Symptom::of(&it.failure.message) == Some(Symptom::Timeout));
    let timed_out_at = timeouts.clone().filter_map(|it| it.failure.time).min()?;
    if !causes.iter().all(Incident::may_be_symptom) {
        return None;
    }
    let pods = replicas.all().filter_map(Standing::pod).filter(|pod| pod.supervision.is_some());
    let pods = Vec::from_iter(pods.filter(|pod| pod.report().is_none_or(|it| it.phase != Phase::Finished)));
    let whereabouts = pods.iter().map(|pod| {
        pod.report().filter(|report| report.attempt == facts.state.attempt)?;
        Some((*pod, pod.pulse()?.0.whereabouts.as_ref()?))
    });
    let found: Vec<_> = whereabouts.collect::<Option<_>>()?;
    let waiting = Vec::from_iter(timeouts.filter_map(|it| it.failure.rank));
    // The traceback of the timeout may have counted as progress.
    let silences = pods.iter().filter_map(|pod| Some(pod.pulse()?.1.silent_since));
    let is_before_timeout = |time: &Timestamp| timed_out_at.duration_since(*time) > TRACEBACK_TAKES;
    let since = silences.filter(is_before_timeout).max().unwrap_or(timed_out_at);
    let headline = "no progress until a collective timed out";
    // Where all ranks waited, the timeout's own message says more.
    culprit::describe(facts, &found, &waiting, since, headline)
        .filter(|hang| !hang.node.is_empty() || hang.rank.is_some())
}
