//! Names the one thing that most holds a job up, and reports other troubles of its pods as Events.

use training_api::kueue::QUEUED;
use training_api::resources::Resource;

use super::incident::STALLED;
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::{News, backoff, crash_loop, in_place, slow_start};
use crate::action::{Action, Verb};
use crate::model::{Blocked, Event};
use crate::observed::{Pod, Refusal, RefusalCause};
use crate::text;

/// A reason and its message.
type Obstacle = (&'static str, String);

/// A kubelet needs a moment past the grace period to kill a pod and report that.
const TERMINATION_SLACK_SECONDS: i64 = 5;
const STUCK_TERMINATING: &str = "PodStuckTerminating";
const NODE_SILENT: &str = "NodeSilent";
const TURNED_AWAY: &str = "PodTurnedAway";

/// The reasons that a pod can give, the one that a user must fix soonest first.
const POD_OBSTACLES: [(&str, &[&str]); 3] = [
    (
        "ImagePull",
        &[
            "ErrImagePull",
            "ImagePullBackOff",
            "InvalidImageName",
            "ErrImageNeverPull",
            "ImageInspectError",
            "RegistryUnavailable",
        ],
    ),
    ("ContainerConfig", &["CreateContainerConfigError", "CreateContainerError", "RunContainerError"]),
    ("Unschedulable", &["Unschedulable"]),
];

/// Causes come before what they may cause: a rank that cannot start makes the others crash.
pub(super) fn explain(pass: &mut Pass, replicas: &ReplicaTable, invalidity: Option<String>) {
    let complaints = complaints(replicas);
    let obstacle = invalidity
        .map(|errors| invalid_spec(pass, &errors))
        .or_else(|| refused_create(pass))
        .or_else(|| stuck_terminating(pass, replicas))
        .or_else(|| unknown_admission(pass, replicas))
        .or_else(|| queued_gang(pass, replicas))
        .or_else(|| silent_node(pass, replicas))
        .or_else(|| in_place::explain(pass, replicas))
        .or_else(|| worst_complaint(&complaints))
        .or_else(|| Some((STALLED, pass.state.stall.as_ref()?.message.clone())))
        .or_else(|| false_start(pass, replicas))
        .or_else(|| slow_start::explain(pass, replicas))
        .or_else(|| ended_worker(pass, replicas))
        .map(|(reason, message)| (reason, text::head(&message)))
        .or_else(|| Some(("CrashLoop", crash_loop::explain(pass, replicas)?)))
        .or_else(|| refused_update(pass));

    record(pass, obstacle);
    let shown = pass.state.blocked.as_ref().map(|blocked| blocked.reason.as_str());
    let others = complaints.into_iter().filter(|(reason, _)| Some(*reason) != shown);
    pass.notices
        .extend(others.map(|(reason, message)| Event::warning(text::head(reason), text::head(&message))));
}

pub(super) fn record(pass: &mut Pass, obstacle: Option<Obstacle>) {
    let stored = pass.state.blocked.take();
    let Some((reason, message)) = obstacle else { return };
    let since = stored.filter(|stored| stored.reason == reason).and_then(|stored| stored.since);
    if since.is_none() {
        pass.news.push(News::Blocked { reason, message: message.clone() });
    }
    pass.state.blocked = Some(Blocked { reason: reason.into(), message, since: since.or(Some(pass.stamp)) });
}

fn invalid_spec(pass: &Pass, errors: &str) -> Obstacle {
    let unjudged = if pass.job.policy.is_unreadable { ", and no failure is acted on," } else { "" };
    (
        "InvalidSpec",
        format!("no pod is created or scaled down{unjudged} until the spec is corrected: {errors}"),
    )
}

/// What pods report of themselves: a reason of Kubernetes' and a message. One pod stands for all with its reason.
fn complaints<'a>(replicas: &ReplicaTable<'a>) -> Vec<(&'a str, String)> {
    let mut complaints: Vec<(&str, String)> = Vec::new();
    for complaint in replicas.live().filter_map(|(_, pod)| complaint(pod)) {
        if !complaints.iter().any(|(reason, _)| *reason == complaint.0) {
            complaints.push(complaint);
        }
    }
    complaints
}

fn complaint(pod: &Pod) -> Option<(&str, String)> {
    let from_container = pod.containers().iter().find_map(|container| {
        let (reason, message) = match (&container.waiting, &container.exit) {
            (Some((reason, message)), _) => (reason, message.clone()),
            (None, Some(exit)) => (&exit.reason, format!("exit code {}", exit.code)),
            (None, None) => return None,
        };
        Some((
            reason.as_str(),
            format!("pod {}, container {}: {reason}: {message}", pod.name, container.name),
        ))
    });
    let unscheduled = || {
        pod.condition("PodScheduled", "False")
            .map(|why| (&*why.reason, format!("pod {}: {}", pod.name, why.message)))
    };
    from_container.or_else(unscheduled).filter(|(reason, _)| !reason.is_empty())
}

fn worst_complaint(complaints: &[(&str, String)]) -> Option<Obstacle> {
    POD_OBSTACLES.iter().find_map(|(obstacle, reasons)| {
        let (_, message) = complaints.iter().find(|(reason, _)| reasons.contains(reason))?;
        Some((*obstacle, message.clone()))
    })
}

/// The first write that `is_meant` picks and that the API server clearly refused.
fn refused<'a>(
    pass: &'a Pass,
    is_meant: impl Fn(&Action) -> bool,
) -> Option<(Resource, &'a str, &'a Refusal)> {
    pass.actions.iter().filter(|action| is_meant(action)).find_map(|action| {
        let refusal = pass.observed.ledger.refusal(action).filter(|it| it.cause != RefusalCause::Unknown)?;
        Some((action.resource, action.name.as_str(), refusal))
    })
}

fn refused_create(pass: &Pass) -> Option<Obstacle> {
    // A job trains without its autoscaler.
    let single = refused(pass, |action| action.is_create() && action.resource != Resource::Autoscaler);
    let (resource, name, refusal) = pass
        .refused_create
        .as_ref()
        .map(|(resource, name, refusal)| (*resource, name.as_str(), refusal))
        .or(single)?;
    let reason = match refusal.cause {
        RefusalCause::Quota => "QuotaExceeded",
        RefusalCause::NameTaken => "NameConflict",
        RefusalCause::Rejected | RefusalCause::Unknown => "PodRejected",
    };
    Some((reason, format!("cannot create {} {name}: {}", resource.kind(), refusal.message)))
}

fn refused_update(pass: &Pass) -> Option<Obstacle> {
    let (resource, name, refusal) =
        refused(pass, |action| matches!(action.verb, Verb::Update(_) | Verb::Repair(_) | Verb::Annotate(_)))?;
    Some((
        "UpdateRejected",
        text::head(&format!("cannot update {} {name}: {}", resource.kind(), refusal.message)),
    ))
}

fn stuck_terminating(pass: &mut Pass, replicas: &ReplicaTable) -> Option<Obstacle> {
    if let Some((_, name, refusal)) =
        refused(pass, |action| action.is_removal() && action.resource == Resource::Pod)
    {
        return Some((STUCK_TERMINATING, format!("cannot delete the old pod {name}: {}", refusal.message)));
    }
    // A pod that was scaled away or is ignored is in nobody's way.
    let in_the_way = replicas.leaving.iter().map(|(_, pod)| *pod).filter(|pod| {
        let is_awaited = |replica| !matches!(replicas.standing(replica), Standing::Ignored);
        pass.is_of_earlier_epoch(pod) || pass.job.wanted_replica(&pod.name).is_some_and(is_awaited)
    });
    let is_overdue = |pass: &mut Pass, pod: &Pod| {
        let allowed = pod.grace_seconds.saturating_add(TERMINATION_SLACK_SECONDS);
        pod.deletion.is_some_and(|asked| pod.is_node_silent || pass.is_past(asked, allowed))
    };
    let pod = in_the_way.collect::<Vec<_>>().into_iter().find(|pod| is_overdue(pass, pod))?;
    let why = match pod.is_node_silent {
        true => {
            "that node does not answer, and may still run it; if the node is down, delete it or taint it \
                 node.kubernetes.io/out-of-service, or see failurePolicy.forceDeleteAfterSeconds"
        }
        false => "look at its finalizers and at that node",
    };
    Some((
        STUCK_TERMINATING,
        format!("the old pod {} on node {} was deleted and has not gone: {why}", pod.name, pod.node),
    ))
}

fn unknown_admission(pass: &Pass, replicas: &ReplicaTable) -> Option<Obstacle> {
    let why =
        pass.placement.as_ref().err().filter(|_| replicas.all().any(|it| matches!(it, Standing::NoPod)))?;
    Some((QUEUED, format!("no pod is created while {why}")))
}

fn queued_gang(pass: &Pass, replicas: &ReplicaTable) -> Option<Obstacle> {
    let has_group = pass.objects().any(|object| object.resource.is_pod_group());
    let lacks_pods = || replicas.all().any(|standing| matches!(standing, Standing::NoPod));
    pass.why_queued().filter(|_| has_group && lacks_pods()).map(|why| ("WaitingForPodGroup", why))
}

fn silent_node(pass: &Pass, replicas: &ReplicaTable) -> Option<Obstacle> {
    let message = |pod: &Pod| {
        let fate = if pod.started { "may no longer run" } else { "may never start" };
        format!("node {} is not ready or does not answer, so pod {} {fate}", pod.node, pod.name)
    };
    // Until the node is read, what an earlier operator found out stands.
    let stored = pass.state.blocked.as_ref().filter(|stored| stored.reason == NODE_SILENT);
    let was_silent = |pod: &Pod| pod.is_node_unread() && stored.is_some_and(|it| it.message == message(pod));
    let (_, pod) = replicas.live().find(|(_, pod)| pod.is_node_silent || was_silent(pod))?;
    Some((NODE_SILENT, message(pod)))
}

/// Nothing is left of such a pod, so the stored message stands until the replacement starts.
fn false_start(pass: &Pass, replicas: &ReplicaTable) -> Option<Obstacle> {
    let is_repeated = pass.state.backoff.quick_restarts > 0;
    let new = replicas.false_starts.iter().find_map(|(_, pod)| match pod.status_reason() {
        Some((reason, message)) => {
            Some(format!("node {} turned pod {} away: {reason}: {message}", pod.node, pod.name))
        }
        None if pod.is_node_silent => is_repeated
            .then(|| format!("pod {} keeps being placed on lost nodes, lately on {}", pod.name, pod.node)),
        None => is_repeated.then(|| format!("pod {} keeps being deleted before it starts", pod.name)),
    });
    let stored = pass.state.blocked.as_ref().filter(|stored| stored.reason == TURNED_AWAY);
    let stands = |_: &&Blocked| backoff::awaits_replacement(pass, replicas);
    Some((TURNED_AWAY, new.or_else(|| Some(stored.filter(stands)?.message.clone()))?))
}

/// A launcher waits for its workers to run, which one that has ended never will.
fn ended_worker(pass: &Pass, replicas: &ReplicaTable) -> Option<Obstacle> {
    let job = pass.job;
    let (role, launcher) =
        replicas.live().find(|(role, pod)| !pod.started && job.roles[*role].awaits_others.is_some())?;
    let workers = || job.replicas().filter(move |replica| replica.role != role);
    let has_ended = |replica: &_| matches!(replicas.standing(*replica), Standing::Succeeded);
    let can_run = workers().filter(|replica| !has_ended(replica)).count() as u32;
    let ended = workers().find(has_ended).filter(|_| Some(can_run) < job.roles[role].awaits_others)?;
    let message = format!(
        "pod {} waits for pod {}, which has exited; a worker must keep running, so remove its command",
        launcher.name,
        job.pod_name(ended)
    );
    Some(("WorkerEnded", message))
}
