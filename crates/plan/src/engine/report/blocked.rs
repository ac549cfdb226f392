//! Names the one thing that most holds a job up, and reports other troubles of its pods as Events.

use training_api::resources::Resource;

use super::slow_start;
use crate::action::{Action, Verb};
use crate::engine::decision::WantedLog;
use crate::engine::facts::Facts;
use crate::engine::policies::in_place::stopping;
use crate::engine::policies::{backoff, crash_loop};
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::engine::writes::Writes;
use crate::model::{Blocked, Event, Obstacle};
use crate::observed::{Pod, Refusal, RefusalCause};
use crate::text;

/// A reason and its message.
type Explained = (Obstacle, String);

/// A kubelet needs a moment past the grace period to kill a pod and report that.
const TERMINATION_SLACK_SECONDS: i64 = 5;

/// The reasons that a pod can give, the one that a user must fix soonest first.
const POD_OBSTACLES: [(Obstacle, &[&str]); 3] = [
    (
        Obstacle::ImagePull,
        &[
            "ErrImagePull",
            "ImagePullBackOff",
            "InvalidImageName",
            "ErrImageNeverPull",
            "ImageInspectError",
            "RegistryUnavailable",
        ],
    ),
    (Obstacle::ContainerConfig, &["CreateContainerConfigError", "CreateContainerError", "RunContainerError"]),
    (Obstacle::Unschedulable, &["Unschedulable"]),
];

pub(crate) struct Explanation {
    pub(crate) obstacle: Option<Explained>,
    /// A log for the message to quote.
    pub(crate) log: Option<WantedLog>,
    /// The UID of a pod whose Events would say more.
    pub(crate) wants_events_of: Option<Box<str>>,
    pub(crate) other_troubles: Vec<Event>,
}

/// Causes come before what they may cause: a rank that cannot start makes the others crash.
pub(crate) fn explain(
    facts: &Facts,
    replicas: &ReplicaTable,
    writes: &Writes,
    invalidity: Option<String>,
) -> Explanation {
    let (complaints, mut log, mut wants_events_of) = (complaints(replicas), None, None);
    let obstacle = invalidity
        .map(|errors| invalid_spec(facts, &errors))
        .or_else(|| refused_create(facts, writes))
        .or_else(|| stuck_terminating(facts, replicas, writes))
        .or_else(|| unknown_admission(facts, replicas))
        .or_else(|| queued_gang(facts, replicas))
        .or_else(|| silent_node(facts, replicas))
        .or_else(|| stopping::explain(facts, replicas))
        .or_else(|| worst_complaint(&complaints))
        .or_else(|| Some((Obstacle::Stalled, facts.state.stall.as_ref()?.message.clone())))
        .or_else(|| false_start(facts, replicas))
        .or_else(|| {
            let slow = slow_start::find(facts, replicas)?;
            wants_events_of = slow_start::wants_events(facts, &slow);
            slow_start::explain(facts, &slow)
        })
        .or_else(|| ended_worker(facts, replicas))
        .map(|(reason, message)| (reason, text::head(&message)))
        .or_else(|| {
            let message;
            (message, log) = crash_loop::explain(facts, replicas)?;
            Some((Obstacle::CrashLoop, message))
        })
        .or_else(|| refused_update(facts, writes));

    let is_shown =
        |reason: &str| obstacle.as_ref().is_some_and(|(shown, _)| *shown == Obstacle::from(reason));
    let others = complaints.into_iter().filter(|(reason, _)| !is_shown(reason));
    let other_troubles =
        others.map(|(reason, message)| Event::warning(text::head(reason), text::head(&message))).collect();
    Explanation { obstacle, log, wants_events_of, other_troubles }
}

fn invalid_spec(facts: &Facts, errors: &str) -> Explained {
    let unjudged = if facts.job.policy.is_unreadable { ", and no failure is acted on," } else { "" };
    (
        Obstacle::InvalidSpec,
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

fn worst_complaint(complaints: &[(&str, String)]) -> Option<Explained> {
    POD_OBSTACLES.iter().find_map(|(obstacle, reasons)| {
        let (_, message) = complaints.iter().find(|(reason, _)| reasons.contains(reason))?;
        Some((obstacle.clone(), message.clone()))
    })
}

/// The first write that `is_meant` picks and that the API server clearly refused.
fn refused<'a>(
    facts: &'a Facts,
    writes: &'a Writes,
    is_meant: impl Fn(&Action) -> bool,
) -> Option<(Resource, &'a str, &'a Refusal)> {
    writes.single().iter().filter(|action| is_meant(action)).find_map(|action| {
        let refusal = facts.observed.ledger.refusal(action).filter(|it| it.cause != RefusalCause::Unknown)?;
        Some((action.resource, action.name.as_str(), refusal))
    })
}

fn refused_create(facts: &Facts, writes: &Writes) -> Option<Explained> {
    // A job trains without its autoscaler.
    let single =
        refused(facts, writes, |action| action.is_create() && action.resource != Resource::Autoscaler);
    let (resource, name, refusal) = writes
        .refused_create()
        .map(|(resource, name, refusal)| (*resource, name.as_str(), refusal))
        .or(single)?;
    let reason = match refusal.cause {
        RefusalCause::Quota => Obstacle::QuotaExceeded,
        RefusalCause::NameTaken => Obstacle::NameConflict,
        RefusalCause::Rejected | RefusalCause::Unknown => Obstacle::PodRejected,
    };
    Some((reason, format!("cannot create {} {name}: {}", resource.kind(), refusal.message)))
}

fn refused_update(facts: &Facts, writes: &Writes) -> Option<Explained> {
    let (resource, name, refusal) = refused(facts, writes, |action| {
        matches!(action.verb, Verb::Update(_) | Verb::Repair(_) | Verb::Annotate(_))
    })?;
    Some((
        Obstacle::UpdateRejected,
        text::head(&format!("cannot update {} {name}: {}", resource.kind(), refusal.message)),
    ))
}

fn stuck_terminating(facts: &Facts, replicas: &ReplicaTable, writes: &Writes) -> Option<Explained> {
    if let Some((_, name, refusal)) =
        refused(facts, writes, |action| action.is_removal() && action.resource == Resource::Pod)
    {
        return Some((
            Obstacle::StuckTerminating,
            format!("cannot delete the old pod {name}: {}", refusal.message),
        ));
    }
    // A pod that was scaled away or is ignored is in nobody's way.
    let mut in_the_way = replicas.leaving.iter().map(|(_, pod)| *pod).filter(|pod| {
        let is_awaited = |replica| !matches!(replicas.standing(replica), Standing::Ignored);
        facts.is_of_earlier_epoch(pod) || facts.job.wanted_replica(&pod.name).is_some_and(is_awaited)
    });
    let is_overdue = |pod: &&Pod| {
        let allowed = pod.grace_seconds.saturating_add(TERMINATION_SLACK_SECONDS);
        pod.deletion.is_some_and(|asked| pod.is_node_silent || facts.is_past(asked, allowed))
    };
    let pod = in_the_way.find(is_overdue)?;
    let why = match pod.is_node_silent {
        true => {
            "that node does not answer, and may still run it; if the node is down, delete it or taint it \
                 node.kubernetes.io/out-of-service, or see failurePolicy.forceDeleteAfterSeconds"
        }
        false => "look at its finalizers and at that node",
    };
    Some((
        Obstacle::StuckTerminating,
        format!("the old pod {} on node {} was deleted and has not gone: {why}", pod.name, pod.node),
    ))
}

fn unknown_admission(facts: &Facts, replicas: &ReplicaTable) -> Option<Explained> {
    let why =
        facts.placement.as_ref().err().filter(|_| replicas.all().any(|it| matches!(it, Standing::NoPod)))?;
    Some((Obstacle::Queued, format!("no pod is created while {why}")))
}

fn queued_gang(facts: &Facts, replicas: &ReplicaTable) -> Option<Explained> {
    let has_group = facts.objects().any(|object| object.resource.is_pod_group());
    let lacks_pods = || replicas.all().any(|standing| matches!(standing, Standing::NoPod));
    facts
        .why_gang_waits()
        .filter(|_| has_group && lacks_pods())
        .map(|why| (Obstacle::WaitingForPodGroup, why))
}

fn silent_node(facts: &Facts, replicas: &ReplicaTable) -> Option<Explained> {
    let message = |pod: &Pod| {
        let fate = if pod.started { "may no longer run" } else { "may never start" };
        format!("node {} is not ready or does not answer, so pod {} {fate}", pod.node, pod.name)
    };
    // Until the node is read, what an earlier operator found out stands.
    let stored = facts.state.blocked.as_ref().filter(|stored| stored.reason == Obstacle::NodeSilent);
    let was_silent = |pod: &Pod| pod.is_node_unread() && stored.is_some_and(|it| it.message == message(pod));
    let (_, pod) = replicas.live().find(|(_, pod)| pod.is_node_silent || was_silent(pod))?;
    Some((Obstacle::NodeSilent, message(pod)))
}

/// A pod that was turned away is deleted at once, so the stored message about it stands until its replacement starts.
fn false_start(facts: &Facts, replicas: &ReplicaTable) -> Option<Explained> {
    let is_repeated = facts.state.backoff.quick_restarts > 0;
    let new = replicas.false_starts.iter().find_map(|(_, pod)| match pod.status_reason() {
        Some((reason, message)) => {
            Some(format!("node {} turned pod {} away: {reason}: {message}", pod.node, pod.name))
        }
        None if pod.is_node_silent => is_repeated
            .then(|| format!("pod {} keeps being placed on lost nodes, lately on {}", pod.name, pod.node)),
        None => is_repeated.then(|| format!("pod {} keeps being deleted before it starts", pod.name)),
    });
    let stored = facts.state.blocked.as_ref().filter(|stored| stored.reason == Obstacle::TurnedAway);
    let stands = |_: &&Blocked| backoff::awaits_replacement(facts, replicas);
    Some((Obstacle::TurnedAway, new.or_else(|| Some(stored.filter(stands)?.message.clone()))?))
}

/// A launcher waits for its workers to run, which one that has ended never will.
fn ended_worker(facts: &Facts, replicas: &ReplicaTable) -> Option<Explained> {
    let job = facts.job;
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
    Some((Obstacle::WorkerEnded, message))
}
