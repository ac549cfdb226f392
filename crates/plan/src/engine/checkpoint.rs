//! `supervisor.checkpoint`: every rank saves before a suspension, the loss of a pod or the deadline stops the job.
//!
//! The request is stored before the supervisors hear of it, and they all hear at once, since a sharded save needs
//! every rank.

use std::ops::ControlFlow;

use training_api::supervision::{Phase, Report, SAVE_MARGIN_SECONDS, SaveState};
use training_api::{CheckpointPolicy, InPlaceStep, Saving};

use super::incident::{self, Incident, SAVED_IN_VAIN};
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::rules::is_tolerated;
use super::warnings::SAVE_FAILED;
use super::{News, Verdict, deadline};
use crate::model::{Event, Failure};
use crate::observed::Pod;
use crate::text;

/// Finds out how a stored request stands, and drops it when nothing that it concerns is left.
pub(super) fn review(pass: &mut Pass) {
    let Some(saving) = pass.state.saving.clone() else { return };
    let asked = Vec::from_iter(pass.pods.iter().copied().filter(|pod| pass.epoch_of(pod) == saving.epoch));
    record_outcome(pass, &saving);
    let is_over = match saving.epoch == pass.state.epoch.number {
        true => saving.attempt != pass.state.attempt,
        false => asked.is_empty(),
    };
    if is_over {
        pass.state.saving = None;
        return;
    }
    pass.is_saving = asked.iter().any(|pod| may_be_saving(pass, pod)) && !is_overdue(pass, &saving);
    if let Some(late) =
        asked.iter().find(|pod| pod.report().is_some_and(|it| it.save == Some(SaveState::TimedOut)))
    {
        let message = format!(
            "the ranks of pod {} had not exited after {} s and were ended; raise supervisor.checkpoint.timeoutSeconds",
            late.name,
            timeout(pass)
        );
        pass.notices.push(Event::warning("CheckpointTimedOut", message));
    }
}

/// Keeps the first failure of this save, with its log. A save that goes well clears that of an earlier one.
fn record_outcome(pass: &mut Pass, saving: &Saving) {
    let is_of_this_save =
        |failure: &Failure| failure.attempt == saving.attempt && failure.time >= Some(saving.since);
    if pass.state.failed_save.as_ref().is_some_and(is_of_this_save) {
        return;
    }
    let pods =
        pass.pods.iter().chain(&pass.departed).copied().filter(|pod| pass.epoch_of(pod) == saving.epoch);
    let reports = Vec::from_iter(
        pods.filter_map(|pod| Some((pod, pod.report().filter(|it| it.attempt == saving.attempt)?))),
    );
    let with_reason = reports.iter().find(|(_, report)| !report.save_failure.is_empty());
    let Some((pod, report)) =
        with_reason.or(reports.iter().find(|(_, it)| it.save == Some(SaveState::TimedOut)))
    else {
        let has_saved =
            |report: &Report| report.save == Some(SaveState::Asked) && report.phase != Phase::Running;
        pass.state
            .failed_save
            .take_if(|_| !reports.is_empty() && reports.iter().all(|(_, report)| has_saved(report)));
        return;
    };
    let timed_out = format!(
        "its ranks had not exited after {} s; raise supervisor.checkpoint.timeoutSeconds",
        timeout(pass)
    );
    let why = if report.save_failure.is_empty() { &timed_out } else { &report.save_failure };
    let (headline, exception) = why.split_once('\n').unwrap_or((why, ""));
    let message =
        format!("the save failed in pod {}: {}\n{}", pod.name, text::head(headline), text::tail(exception));
    let failure = Failure {
        attempt: saving.attempt,
        message: message.trim().into(),
        ..incident::failure(pass, &pod.name, SAVE_FAILED)
    };
    let log =
        Incident::of_whole_job(pass, failure.clone()).and_then(|incident| incident.wanted_log(&failure));
    pass.wanted_logs.extend(log);
    // The pods are deleted after the save, and their logs with them.
    (pass.state.failed_save, pass.must_record) = (Some(failure), true);
}

fn timeout(pass: &Pass) -> i64 {
    pass.job.policy.checkpoint().unwrap_or(&CheckpointPolicy::default()).timeout()
}

fn is_overdue(pass: &mut Pass, saving: &Saving) -> bool {
    pass.is_past(saving.since, timeout(pass) + SAVE_MARGIN_SECONDS)
}

/// By what its supervisor last said, if it has said anything.
fn can_save(pod: &Pod) -> bool {
    pod.supervision.is_some()
        && (pod.started || pod.report().is_some())
        && !pod.is_finished()
        && !pod.is_node_silent
        && pod.report().is_none_or(|report| report.phase == Phase::Running && report.save.is_some())
}

/// A supervisor that has no connection learns of the save only from the deletion of its pod.
fn may_be_saving(pass: &mut Pass, pod: &Pod) -> bool {
    let was_asked = pod.report().is_some_and(|report| report.save == Some(SaveState::Asked));
    let is_leaving = pod.deletion.is_some() || pass.is_of_earlier_epoch(pod) || pass.is_suspended();
    can_save(pod) && (was_asked || pod.is_supervisor_connected() || is_leaving || !pass.could_all_connect())
}

/// Whether a pod's deletion is put off. That would also stop its proxies and take its name from its peers.
pub(super) fn spares(pass: &Pass, pod: &Pod) -> bool {
    let is_unreachable = pod.supervision.is_some() && !pod.is_supervisor_connected();
    pass.is_saving && pod.started && pass.is_of_earlier_epoch(pod) && !is_unreachable
}

fn current(pass: &Pass) -> Option<Saving> {
    pass.state
        .saving
        .clone()
        .filter(|it| (it.epoch, it.attempt) == (pass.state.epoch.number, pass.state.attempt))
}

/// After a crash or in a hang, the ranks cannot save together.
fn is_worth_asking(pass: &Pass, replicas: &ReplicaTable) -> bool {
    let pods = || replicas.all().filter_map(Standing::pod);
    let has_crashed =
        |pod: &Pod| !pod.is_finished() && pod.report().is_some_and(|report| report.failure.is_some());
    pass.job.policy.checkpoint().is_some()
        && pass.state.epoch.in_place.step == InPlaceStep::Training
        && pass.state.stall.is_none()
        && pods().any(|pod| can_save(pod) && !pass.is_of_earlier_epoch(pod))
        && !pods().any(has_crashed)
}

fn ask(pass: &mut Pass, why: String) {
    let (epoch, attempt) = (pass.state.epoch.number, pass.state.attempt);
    pass.state.saving = Some(Saving { epoch, attempt, since: pass.stamp });
    pass.news.push(News::Saving(why));
    pass.must_record = true;
    review(pass);
}

pub(super) fn ask_before_removal(pass: &mut Pass, replicas: &ReplicaTable, why: &str) {
    if current(pass).is_none() && is_worth_asking(pass, replicas) {
        ask(pass, why.into());
    }
}

/// A pod that something else is stopping, and whose ranks still run.
fn departing_pod<'a>(replicas: &ReplicaTable<'a>) -> Option<&'a Pod> {
    replicas.all().find_map(|standing| match *standing {
        Standing::Live(pod) | Standing::Failed(Some(pod)) => {
            let is_told = pod.interrupted || pod.report().is_some_and(|report| report.is_terminating);
            let runs = pod.report().is_none_or(|report| report.phase == Phase::Running);
            (is_told && runs && !pod.is_finished() && !pod.is_node_silent).then_some(pod)
        }
        _ => None,
    })
}

/// The deadline, if it is time to save for it.
fn near_deadline(pass: &mut Pass) -> Option<i64> {
    let (checkpoint, seconds) =
        pass.job.policy.checkpoint().zip(pass.job.policy.run.active_deadline_seconds)?;
    let lead = checkpoint.before_deadline_seconds.map_or(checkpoint.timeout().min(seconds / 2), i64::from);
    deadline::has_run_for(pass, seconds.saturating_sub(lead)).then_some(seconds)
}

/// Breaks off the judging while ranks save, and with the verdict if they have saved for the deadline.
pub(super) fn follow(pass: &mut Pass, replicas: &mut ReplicaTable) -> ControlFlow<Option<Verdict>> {
    let job = pass.job;
    let is_only_disrupted = replicas.incidents.iter().all(|it| it.is_disruption || is_tolerated(job, it));
    let is_sound = replicas.incidents.iter().all(|incident| is_tolerated(job, incident));
    if current(pass).is_none() && is_only_disrupted && is_worth_asking(pass, replicas) {
        if let Some(pod) = departing_pod(replicas) {
            ask(pass, format!("pod {} is being stopped", pod.name));
        } else if let Some(seconds) = near_deadline(pass).filter(|_| is_sound) {
            ask(pass, format!("the deadline of {seconds} s is near"));
        }
    }
    let Some(saving) = current(pass) else { return ControlFlow::Continue(()) };
    // A kubelet says why it stopped a pod only afterwards.
    let awaits_kubelet =
        replicas.live().any(|(_, pod)| pod.report().is_some_and(|report| report.is_terminating));
    if pass.is_saving || (awaits_kubelet && !is_overdue(pass, &saving)) {
        pass.is_undecided = true;
        return ControlFlow::Break(None);
    }
    if let Some(seconds) = near_deadline(pass) {
        let why = format!("its deadline of {seconds} s was near, so its ranks were asked to save and stop");
        return ControlFlow::Break(Some(Verdict::DeadlinePassed(why)));
    }
    for incident in &mut replicas.incidents {
        incident.stops_all_ranks = incident.is_disruption || !is_tolerated(job, incident);
    }
    if !replicas.incidents.iter().any(|incident| incident.stops_all_ranks) {
        let pod = replicas.live().next().map_or("", |(_, pod)| &pod.name);
        let failure = Failure {
            time: Some(saving.since),
            message: "the ranks were asked to save for a deadline or a stop that then did not come".into(),
            ..incident::failure(pass, pod, SAVED_IN_VAIN)
        };
        replicas.incidents.extend(Incident::of_whole_job(pass, failure));
    }
    ControlFlow::Continue(())
}
