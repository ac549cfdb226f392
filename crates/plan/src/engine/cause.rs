//! What a failed pod says about why it failed, and which of several failures came first.

use jiff::Timestamp;
use training_api::{Failure, condition};

use super::pass::Pass;
use crate::job::{ParsedJob, Role, Seat};
use crate::{Container, ContainerRole, Exit, Phase, Pod, text};

const FAILURES_KEPT: usize = 10;
const DELETED: &str = "PodDeleted";

pub(super) struct Incident<'a> {
    pub(super) seat: Seat,
    /// Absent if nothing is known but that it is gone.
    pub(super) pod: Option<&'a Pod>,
    pub(super) is_present: bool,
    /// Something outside the pod ended it.
    pub(super) is_disruption: bool,
    pub(super) failure: Failure,
}

/// Whether a container's exits and restarts count. A proxy's say nothing about the training.
pub(super) fn counts(role: &Role, container: &Container) -> bool {
    container.role != ContainerRole::Sidecar
        && container.name != "istio-proxy"
        && role.declares(&container.name)
}

/// The container that failed, the main one if it did.
fn culprit<'a>(role: &Role, pod: &'a Pod) -> Option<(&'a Container, &'a Exit)> {
    let failed = pod.containers().iter().filter_map(|container| Some((container, container.exit.as_ref()?)));
    // Any init container can fail a pod, whoever added it.
    let relevant =
        failed.filter(|(container, _)| counts(role, container) || container.role == ContainerRole::Init);
    relevant
        .min_by_key(|(container, _)| (container.role != ContainerRole::Init, !role.is_main(&container.name)))
}

impl<'a> Incident<'a> {
    pub(super) fn of(
        pass: &Pass,
        job: &ParsedJob,
        seat: Seat,
        pod: &'a Pod,
        is_present: bool,
    ) -> Option<Incident<'a>> {
        let role = &job.roles[seat.role];
        let culprit = culprit(role, pod);
        // The phase follows seconds later, and never while another container runs on.
        let main_has_failed = job.policy.ours.failure_policy.is_some()
            && !pod.restarts_containers
            && culprit.is_some_and(|(container, _)| role.is_main(&container.name));
        if !(pod.phase == Phase::Failed || pod.interrupted || main_has_failed) {
            return None;
        }
        let mut failure = describe(pass, pod, culprit);
        let disruption = pod.condition("DisruptionTarget", "True");
        let status = pod.trouble.as_deref().filter(|trouble| !trouble.reason.is_empty());
        let outside = status
            .map(|trouble| (&*trouble.reason, &*trouble.message, None))
            .or(disruption.map(|condition| (&*condition.reason, &*condition.message, condition.time)))
            .or(pod.interrupted.then_some((DELETED, "", None)));
        if let Some((reason, message, time)) = outside {
            failure.reason = text::head(if reason.is_empty() { "DisruptionTarget" } else { reason });
            failure.message = text::head(message);
            failure.time = [time, pod.deletion, failure.time].into_iter().flatten().min();
        }
        Some(Incident {
            seat,
            pod: Some(pod),
            is_present,
            is_disruption: pod.interrupted || disruption.is_some(),
            failure,
        })
    }

    pub(super) fn lost(pass: &Pass, seat: Seat, name: &str) -> Incident<'a> {
        let failure = failure(pass, name, DELETED);
        Incident { seat, pod: None, is_present: false, is_disruption: true, failure }
    }

    /// A label for metrics.
    pub(super) fn category(&self) -> &'static str {
        match (&*self.failure.reason, self.failure.exit_code) {
            (DELETED, _) => DELETED,
            ("OOMKilled", _) => "OOMKilled",
            (_, Some(_)) if !self.is_disruption => "Error",
            _ => "Disruption",
        }
    }
}

/// A failure of `pod`, now and in this attempt.
pub(super) fn failure(pass: &Pass, pod: &str, reason: &str) -> Failure {
    let (time, attempt) = (Some(pass.stamp), pass.status.attempt.unwrap_or(0));
    Failure { time, attempt, pod: pod.into(), reason: text::head(reason), ..Failure::default() }
}

fn describe(pass: &Pass, pod: &Pod, culprit: Option<(&Container, &Exit)>) -> Failure {
    let exit = culprit.map(|(_, exit)| exit);
    let reason = exit.map(|exit| &*exit.reason).filter(|reason| !reason.is_empty()).unwrap_or("Error");
    Failure {
        time: exit.and_then(|exit| exit.time).or(Some(pass.stamp)),
        node: pod.node.to_string(),
        container: culprit.map(|(container, _)| container.name.clone()).unwrap_or_default(),
        exit_code: exit.map(|exit| exit.code),
        message: text::tail(exit.map_or("", |exit| &exit.message)),
        ..failure(pass, &pod.name, reason)
    }
}

/// One line for conditions and Events.
pub(super) fn summary(failure: &Failure) -> String {
    let Failure { pod, container, reason, .. } = failure;
    match failure.exit_code {
        Some(code) => format!("pod {pod} failed: container {container} exited with code {code} ({reason})"),
        None if reason == DELETED => format!("pod {pod} was deleted"),
        None => format!("pod {pod} failed ({reason})"),
    }
}

/// Orders failures by how likely each is to be the cause of the others. Times have whole seconds;
/// within one, a rank that was killed comes before those that then gave up or aborted.
pub(super) fn rank(failure: &Failure) -> (bool, Option<Timestamp>, u8) {
    let likelihood = match (failure.exit_code, &*failure.reason) {
        (Some(1 | 134 | 143), "Error") => 2,
        (Some(_), "Error") => 1,
        _ => 0,
    };
    // A pod that went unseen has no time of its own, and others may have failed since.
    let went_unseen = failure.reason == DELETED && failure.node.is_empty();
    (!went_unseen, failure.time, likelihood)
}

pub(super) fn record(pass: &mut Pass, failure: Failure) {
    let failures = &mut pass.status.failures;
    failures.push(failure);
    failures.drain(..failures.len().saturating_sub(FAILURES_KEPT));
    pass.must_record = true;
}

/// Kubelets report in their own time, so the true first cause of a whole-job restart may arrive
/// after the restart began. It then takes the place of the recorded one.
pub(super) fn amend(pass: &mut Pass, job: &ParsedJob) {
    let is_last_attempt = |failure: &&Failure| Some(failure.attempt.saturating_add(1)) == pass.status.attempt;
    let Some(recorded) = pass.status.failures.last().filter(is_last_attempt) else { return };
    if pass.status.holds(condition::RESTARTING).is_none() {
        return;
    }
    let pods = pass.observed.pods().iter().chain(pass.observed.departed());
    let candidates =
        pods.filter(|pod| pass.epoch_of(pod).saturating_add(1) == pass.tracking.epoch).filter_map(|pod| {
            let (container, exit) = culprit(&job.roles[job.seat_of(&pod.name)?.role], pod)?;
            let failed_by_itself =
                pod.deletion.is_none_or(|deletion| exit.time.is_some_and(|time| time < deletion));
            let is_new = !pass
                .status
                .failures
                .iter()
                .any(|known| known.attempt == recorded.attempt && known.pod == *pod.name);
            (failed_by_itself && is_new).then(|| Failure {
                attempt: recorded.attempt,
                ..describe(pass, pod, Some((container, exit)))
            })
        });
    let earlier = candidates.min_by_key(rank).filter(|earliest| rank(earliest) < rank(recorded));
    if let (Some(earlier), Some(recorded)) = (earlier, pass.status.failures.last_mut()) {
        *recorded = earlier;
    }
}
