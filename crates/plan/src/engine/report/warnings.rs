//! `status.warnings`: troubles that do not hold the job up. Each follows from the present state, so it goes when
//! its trouble does.

use training_api::Warning;

use crate::engine::facts::Facts;
use crate::engine::replicas::ReplicaTable;
use crate::model::{Reason, Stage};
use crate::observed::Pod;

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
    failed_save.into_iter().chain(unconnected).collect()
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
