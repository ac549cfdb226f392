//! Pods that have a node and do not start. The kubelet gives the reason only in Events, which are read on demand.

use jiff::Timestamp;

use crate::engine::facts::Facts;
use crate::engine::replicas::ReplicaTable;
use crate::model::Obstacle;
use crate::observed::{Pod, PodEvent};

/// Most pods start sooner, and cost no request.
const FIRST_LOOK_SECONDS: i64 = 10;
const LONGEST_GAP_SECONDS: i64 = 300;
/// Without a warning to quote, a start counts as slow only after this long.
const SLOW_SECONDS: i64 = 60;

/// The pod that has been starting for longest.
pub(crate) struct SlowPod<'a> {
    pod: &'a Pod,
    since: Timestamp,
    event: Option<&'a PodEvent>,
}

pub(crate) fn find<'a>(facts: &Facts<'a>, replicas: &ReplicaTable<'a>) -> Option<SlowPod<'a>> {
    let creating = replicas.live().filter_map(|(_, pod)| Some((pod.creating_since?, pod)));
    let (since, pod) = creating.min_by_key(|(since, _)| *since)?;
    let event = facts.observed.pod_event.as_deref().filter(|event| event.pod_uid == pod.uid);
    facts.is_past(since, FIRST_LOOK_SECONDS).then_some(SlowPod { pod, since, event })
}

/// The pod's UID, if its Events are to be read now. The longer it has waited, the less often they are.
pub(crate) fn wants_events(facts: &Facts, slow: &SlowPod) -> Option<Box<str>> {
    let is_current = slow.event.is_some_and(|event| {
        let gap = event.read_at.duration_since(slow.since).as_secs() / 2;
        !facts.is_past(event.read_at, gap.clamp(FIRST_LOOK_SECONDS, LONGEST_GAP_SECONDS))
    });
    (!is_current).then(|| slow.pod.uid.clone())
}

pub(crate) fn explain(facts: &Facts, &SlowPod { pod, since, event }: &SlowPod) -> Option<(Obstacle, String)> {
    let subject = format!("pod {} has not started on node {}", pod.name, pod.node);
    let Some(event) = event else {
        // Until the answer comes, what an earlier operator found out stands.
        let stored = facts.state.blocked.as_ref()?;
        let is_slow_start =
            matches!(stored.reason, Obstacle::VolumeMount | Obstacle::PodSandbox | Obstacle::SlowStart);
        return (is_slow_start && stored.message.starts_with(&subject))
            .then(|| (stored.reason.clone(), stored.message.clone()));
    };
    let reason = match event.reason.as_str() {
        "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => Obstacle::VolumeMount,
        "FailedCreatePodSandBox" | "NetworkNotReady" | "FailedPrepareDynamicResources" => {
            Obstacle::PodSandbox
        }
        _ if facts.is_past(since, SLOW_SECONDS) => Obstacle::SlowStart,
        _ => return None,
    };
    Some(match event.message.as_str() {
        "" => (reason, format!("{subject}; kubectl describe pod may say why")),
        message => (reason, format!("{subject}: {message}")),
    })
}
