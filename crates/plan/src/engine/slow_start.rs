//! Pods that have a node and do not start. The kubelet gives the reason only in Events, which are read on demand.

use super::pass::Pass;
use super::replicas::ReplicaTable;

/// Most pods start sooner, and cost no request.
const FIRST_LOOK_SECONDS: i64 = 10;
const LONGEST_GAP_SECONDS: i64 = 300;
/// Without a warning to quote, a start counts as slow only after this long.
const SLOW_SECONDS: i64 = 60;

const VOLUME_MOUNT: &str = "VolumeMount";
const POD_SANDBOX: &str = "PodSandbox";
const SLOW_START: &str = "SlowStart";

pub(super) fn explain(pass: &mut Pass, replicas: &ReplicaTable) -> Option<(&'static str, String)> {
    let creating = replicas.live().filter_map(|(_, pod)| Some((pod.creating_since?, pod)));
    let (since, pod) = creating.min_by_key(|(since, _)| *since)?;
    if !pass.is_past(since, FIRST_LOOK_SECONDS) {
        return None;
    }
    let subject = format!("pod {} has not started on node {}", pod.name, pod.node);
    let event = pass.observed.pod_event.as_deref().filter(|event| event.pod_uid == pod.uid);
    let is_current = event.is_some_and(|event| {
        let gap = event.read_at.duration_since(since).as_secs() / 2;
        !pass.is_past(event.read_at, gap.clamp(FIRST_LOOK_SECONDS, LONGEST_GAP_SECONDS))
    });
    if !is_current {
        pass.wants_events_of = Some(pod.uid.clone());
    }
    let Some(event) = event else {
        // Until the answer comes, what an earlier operator found out stands.
        let stored = pass.state.blocked.as_ref()?;
        let reason =
            [VOLUME_MOUNT, POD_SANDBOX, SLOW_START].into_iter().find(|reason| *reason == stored.reason)?;
        return stored.message.starts_with(&subject).then(|| (reason, stored.message.clone()));
    };
    let reason = match event.reason.as_str() {
        "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => VOLUME_MOUNT,
        "FailedCreatePodSandBox" | "NetworkNotReady" | "FailedPrepareDynamicResources" => POD_SANDBOX,
        _ if pass.is_past(since, SLOW_SECONDS) => SLOW_START,
        _ => return None,
    };
    Some(match event.message.as_str() {
        "" => (reason, format!("{subject}; kubectl describe pod may say why")),
        message => (reason, format!("{subject}: {message}")),
    })
}
