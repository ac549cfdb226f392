//! `status.warnings`: troubles that do not hold the job up. Each follows from the present state, so it goes when
//! its trouble does.

use training_api::Warning;

use super::News;
use super::pass::Pass;
use super::replicas::ReplicaTable;
use crate::model::Stage;
use crate::observed::Pod;

pub(super) const SAVE_FAILED: &str = "SaveFailed";
const NOT_CONNECTED: &str = "NotConnected";
/// A supervisor dials at least every few seconds.
const CONNECT_SECONDS: i64 = 30;

pub(super) fn record(pass: &mut Pass, replicas: &ReplicaTable) {
    let before = std::mem::take(&mut pass.state.warnings);
    let failed_save = pass.state.failed_save.as_ref().map(|failure| failure.message.clone());
    let troubles = [(SAVE_FAILED, failed_save), (NOT_CONNECTED, unconnected(pass, replicas, &before))];
    for (reason, message) in troubles {
        let Some(message) = message else { continue };
        let known = before.iter().find(|it| it.reason == reason);
        // Each save that fails is news of its own.
        let since = pass
            .state
            .failed_save
            .as_ref()
            .filter(|_| reason == SAVE_FAILED)
            .and_then(|failure| failure.time);
        let since = since.or(known.map(|it| it.since)).unwrap_or(pass.stamp);
        let warning = Warning { reason: reason.into(), message, since };
        if known.is_none_or(|known| known.since != since) {
            pass.news.push(News::Warning(warning.clone()));
        }
        pass.state.warnings.push(warning);
    }
}

fn unconnected(pass: &mut Pass, replicas: &ReplicaTable, before: &[Warning]) -> Option<String> {
    if matches!(pass.state.stage, Stage::Suspended | Stage::Ended(_)) {
        return None;
    }
    // `status.blocked` tells of a silent node.
    let pods = replicas.live().map(|(_, pod)| pod).filter(|pod| pod.is_running() && !pod.is_node_silent);
    let unheard =
        Vec::from_iter(pods.filter_map(|pod| Some((pod, pod.supervision.as_ref()?.unheard_since()?))));
    if !unheard.is_empty() && !pass.could_all_connect() {
        // A new leader knows no better than the last one yet.
        return before.iter().find(|it| it.reason == NOT_CONNECTED).map(|it| it.message.clone());
    }
    let late: Vec<&Pod> = unheard
        .into_iter()
        .filter(|(_, since)| pass.is_past(*since, CONNECT_SECONDS))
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
