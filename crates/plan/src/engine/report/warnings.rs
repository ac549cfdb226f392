//! `status.warnings`: troubles that do not hold the job up. Each follows from the present state, so it goes when
//! its trouble does.

use training_api::Warning;

use super::slowdown::{self, SLOW_RANK, WAITING_FOR_DATA};
use crate::engine::facts::Facts;
use crate::engine::policies::divergence;
use crate::engine::replicas::ReplicaTable;
use crate::engine::writes::spares;
use crate::model::{Reason, Stage};
use crate::observed::Pod;
use crate::text;

const UPDATE_TAKEN_BACK: &str = "UpdateTakenBack";
const SPARES_OFF: &str = "SparesOff";
const SNAPSHOTS_OFF: &str = "SnapshotsOff";
/// A rank says how its snapshots stand at the end of its first step.
const STEPS_TO_TELL: u32 = 3;
const NOT_CONNECTED: &str = "NotConnected";
/// A supervisor dials at least every few seconds.
const CONNECT_SECONDS: i64 = 30;

pub(crate) fn standing(facts: &Facts, replicas: &ReplicaTable) -> Vec<Warning> {
    let warning = |reason: String, message, since: Option<_>| {
        let since = since.or(stored(facts, &reason).map(|it| it.since)).unwrap_or(facts.stamp);
        Warning { reason, message, since }
    };
    // Each save that fails has its own time, and so is announced anew.
    let failed_save = facts.state.failed_save.as_ref();
    let failed_save =
        failed_save.map(|it| warning(Reason::SaveFailed.to_string(), it.message.clone(), it.time));
    let unconnected =
        unconnected(facts, replicas).map(|message| warning(NOT_CONNECTED.into(), message, None));
    let slowdown = slowdown(facts).map(|(reason, message)| warning(reason.into(), message, None));
    let not_finite = not_finite(facts).map(|message| warning(Reason::NotFinite.to_string(), message, None));
    let snapshots = snapshot_trouble(facts).map(|message| warning(SNAPSHOTS_OFF.into(), message, None));
    let spares = spares::why_impossible(facts).filter(|_| facts.state.stage == Stage::Running);
    let spares = spares.map(|message| warning(SPARES_OFF.into(), message.into(), None));
    let taken_back = facts.state.code.taken_back.as_ref().map(|why| {
        warning(
            UPDATE_TAKEN_BACK.into(),
            format!("the job runs its earlier code, since the new code failed: {why}"),
            None,
        )
    });
    [failed_save, taken_back, unconnected, not_finite, slowdown, snapshots, spares]
        .into_iter()
        .flatten()
        .collect()
}

/// It stands through a restart, until the new ranks have trained for long enough to tell.
fn snapshot_trouble(facts: &Facts) -> Option<String> {
    if facts.job.policy.snapshots().is_none() || matches!(facts.state.stage, Stage::Ended(_)) {
        return None;
    }
    let pulses = || facts.pods.iter().filter_map(|pod| pod.pulse()).map(|(pulse, _)| pulse);
    let is_known =
        pulses().any(|pulse| pulse.steps.as_ref().is_some_and(|steps| steps.count > STEPS_TO_TELL));
    let kept = || stored(facts, SNAPSHOTS_OFF).filter(|_| !is_known).map(|it| it.message.clone());
    pulses().find_map(|pulse| pulse.snapshot_trouble.as_deref()).map(text::head).or_else(kept)
}

fn slowdown(facts: &Facts) -> Option<(&'static str, String)> {
    let kept = |reason| Some((reason, stored(facts, reason)?.message.clone()));
    match facts.observed.slowdown {
        _ if facts.state.stage != Stage::Running => None,
        // A warning stands while another rank or phase is profiled for it.
        Some(found) => {
            let reason = slowdown::reason(found);
            slowdown::message(facts, found).map(|message| (reason, message)).or_else(|| kept(reason))
        }
        None => kept(SLOW_RANK).or_else(|| kept(WAITING_FOR_DATA)).filter(|_| !facts.could_all_connect()),
    }
}

/// It stays when the job ends, since a job that succeeds with such weights has produced nothing of use.
fn not_finite(facts: &Facts) -> Option<String> {
    let is_unheard = || facts.pods.iter().any(|pod| pod.report().is_none()) && !facts.could_all_connect();
    let kept = || {
        stored(facts, &Reason::NotFinite.to_string()).filter(|_| is_unheard()).map(|it| it.message.clone())
    };
    let is_verdict = facts.state.failures.last().is_some_and(|last| last.reason == Reason::NotFinite);
    divergence::find(facts).map(|failure| failure.message).or_else(kept).filter(|_| !is_verdict)
}

fn stored<'a>(facts: &'a Facts, reason: &str) -> Option<&'a Warning> {
    facts.state.warnings.iter().find(|it| it.reason == reason)
}

fn unconnected(facts: &Facts, replicas: &ReplicaTable) -> Option<String> {
    if matches!(facts.state.stage, Stage::Suspended | Stage::Ended(_)) {
        return None;
    }
    // `status.blocked` tells of a silent node.
    let pods = replicas.live().map(|(_, pod)| pod).filter(|pod| pod.is_running() && !pod.is_node_silent);
    let unheard =
        Vec::from_iter(pods.filter_map(|pod| Some((pod, pod.supervision.as_ref()?.unheard_since()?))));
    if !unheard.is_empty() && !facts.could_all_connect() {
        // A new leader keeps the stored warning until the supervisors have had time to reach it.
        return stored(facts, NOT_CONNECTED).map(|it| it.message.clone());
    }
    let late: Vec<&Pod> = unheard
        .into_iter()
        .filter(|(_, since)| facts.is_past(*since, CONNECT_SECONDS))
        .map(|(pod, _)| pod)
        .collect();
    let subject = match late[..] {
        [] => return None,
        [only] => format!("the supervisor of pod {} has", only.name),
        [first, ..] => format!("the supervisors of {} pods, such as {}, have", late.len(), first.name),
    };
    Some(format!(
        "{subject} no connection to the operator, so the job's stalls go unnoticed and it cannot restart in place; \
         the doctor subcommand may say why"
    ))
}
