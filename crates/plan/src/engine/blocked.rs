//! `status.blocked`, and Events for pods in trouble.

use training_api::Blocked;

use super::pass::Pass;
use super::roster::{Roster, Slot};
use super::{Event, gang};
use crate::job::ParsedJob;
use crate::{Pod, RefusalCause, Resource, text};

/// A reason for `status.blocked` and its message.
type Obstacle = (&'static str, String);

/// What a pod reports of itself: a reason of Kubernetes' and a message.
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

fn refused_create(pass: &Pass) -> Option<Obstacle> {
    // A job trains without its autoscaler.
    let needed =
        pass.actions.iter().filter(|action| action.is_create() && action.resource != Resource::Autoscaler);
    needed.filter_map(|action| Some((action, pass.observed.ledger.refusal(action)?))).find_map(
        |(action, refusal)| {
            let reason = match refusal.cause {
                RefusalCause::Quota => "QuotaExceeded",
                RefusalCause::Rejected => "PodRejected",
                RefusalCause::NameTaken => "NameConflict",
                RefusalCause::Unknown => return None,
            };
            Some((
                reason,
                format!("cannot create {} {}: {}", action.resource.kind(), action.name, refusal.message),
            ))
        },
    )
}

pub(super) fn explain(pass: &mut Pass, job: &ParsedJob, roster: &Roster, invalidity: Option<String>) {
    // One pod stands for all that give the same reason.
    let mut complaints: Vec<(&str, String)> = Vec::new();
    for slot in roster.all() {
        if let Slot::Live(pod) = slot
            && let Some(complaint) = complaint(pod)
            && !complaints.iter().any(|(reason, _)| *reason == complaint.0)
        {
            complaints.push(complaint);
        }
    }
    let from_pod = || {
        POD_OBSTACLES.iter().find_map(|(obstacle, reasons)| {
            complaints
                .iter()
                .find(|(reason, _)| reasons.contains(reason))
                .map(|(_, message)| (*obstacle, message.clone()))
        })
    };
    let lacks_pods = roster.all().any(|slot| matches!(slot, Slot::Empty));
    let has_group = pass.observed.object(Resource::PodGroup, &job.name).is_some();
    let obstacle = invalidity
        .map(|errors| {
            ("InvalidSpec", format!("no pod is created or scaled down until the spec is corrected: {errors}"))
        })
        .or_else(|| refused_create(pass))
        .or_else(|| {
            gang::awaited(pass).filter(|_| lacks_pods && has_group).map(|why| ("WaitingForPodGroup", why))
        })
        .or_else(from_pod);

    let stored = pass.status.blocked.take();
    if let Some((reason, message)) = obstacle {
        let message = text::head(&message);
        let since = stored.filter(|stored| stored.reason == reason).and_then(|stored| stored.since);
        if since.is_none() {
            let event = if reason == "InvalidSpec" { pass.reason("FailedValidation") } else { reason.into() };
            pass.events.push(Event::warning(event, &message));
        }
        pass.status.blocked =
            Some(Box::new(Blocked { reason: reason.into(), message, since: since.or(Some(pass.stamp)) }));
    }
    let shown = pass.status.blocked.as_ref().map(|blocked| blocked.reason.as_str());
    let others = complaints.into_iter().filter(|(reason, _)| Some(*reason) != shown);
    pass.notices
        .extend(others.map(|(reason, message)| Event::warning(text::head(reason), text::head(&message))));
}
