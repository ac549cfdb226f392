//! `supervisor.checkpoint`: every rank saves before a suspension, the loss of a pod or the deadline stops the job.
//!
//! The request is stored before the supervisors hear of it, and they all hear at once, since a sharded save needs
//! every rank.

use training_api::supervision::{Phase, Report, SAVE_MARGIN_SECONDS, SaveState};
use training_api::{CheckpointPolicy, InPlaceStep, Maker, Saving};

use super::{deadline, failed_groups};
use crate::engine::decision::{Verdict, Wait};
use crate::engine::facts::Facts;
use crate::engine::incident::{self, FailureEntry, Incident};
use crate::engine::proposal::Proposal;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::engine::rules::is_tolerated;
use crate::model::{Event, Failure, Reason};
use crate::observed::Pod;
use crate::text;

/// How a stored request to save stands.
pub(crate) struct SaveReview {
    pub(crate) outcome: SaveOutcome,
    /// The attempt or the pods that the request was for have gone.
    pub(crate) is_over: bool,
    pub(crate) is_saving: bool,
    pub(crate) timeout_notice: Option<Event>,
}

pub(crate) enum SaveOutcome {
    /// Nothing that the state does not have yet.
    NoNews,
    Saved,
    Failed(Box<FailureEntry>),
}

pub(crate) fn review(facts: &Facts) -> Option<SaveReview> {
    let saving = facts.state.saving.as_ref()?;
    let asked = Vec::from_iter(facts.pods.iter().copied().filter(|pod| facts.epoch_of(pod) == saving.epoch));
    let is_over = match saving.epoch == facts.state.epoch.number {
        true => saving.attempt != facts.state.attempt,
        false => asked.is_empty(),
    };
    let has_timed_out = |pod: &&&Pod| pod.report().is_some_and(|it| it.save == Some(SaveState::TimedOut));
    let timeout_notice = asked.iter().find(has_timed_out).filter(|_| !is_over).map(|late| {
        let message = format!(
            "the ranks of pod {} had not exited after {} s and were ended; raise supervisor.checkpoint.timeoutSeconds",
            late.name,
            timeout(facts)
        );
        Event::warning("CheckpointTimedOut", message)
    });
    let is_saving =
        !is_over && asked.iter().any(|pod| may_be_saving(facts, pod)) && !is_overdue(facts, saving);
    Some(SaveReview { outcome: outcome(facts, saving), is_over, is_saving, timeout_notice })
}

/// Only the first failure of a save is news.
fn outcome(facts: &Facts, saving: &Saving) -> SaveOutcome {
    let is_of_this_save =
        |failure: &Failure| failure.attempt == saving.attempt && failure.time >= Some(saving.since);
    if facts.state.failed_save.as_ref().is_some_and(is_of_this_save) {
        return SaveOutcome::NoNews;
    }
    let pods =
        facts.pods.iter().chain(&facts.departed).copied().filter(|pod| facts.epoch_of(pod) == saving.epoch);
    let reports = Vec::from_iter(
        pods.filter_map(|pod| Some((pod, pod.report().filter(|it| it.attempt == saving.attempt)?))),
    );
    let with_reason = reports.iter().find(|(_, report)| !report.save_failure.is_empty());
    let Some((pod, report)) =
        with_reason.or(reports.iter().find(|(_, it)| it.save == Some(SaveState::TimedOut)))
    else {
        let has_saved =
            |report: &Report| report.save == Some(SaveState::Asked) && report.phase != Phase::Running;
        let have_all_saved = !reports.is_empty() && reports.iter().all(|(_, report)| has_saved(report));
        return if have_all_saved { SaveOutcome::Saved } else { SaveOutcome::NoNews };
    };
    let timed_out = format!(
        "its ranks had not exited after {} s; raise supervisor.checkpoint.timeoutSeconds",
        timeout(facts)
    );
    let why = if report.save_failure.is_empty() { &timed_out } else { &report.save_failure };
    let (headline, exception) = why.split_once('\n').unwrap_or((why, ""));
    let message =
        format!("the save failed in pod {}: {}\n{}", pod.name, text::head(headline), text::tail(exception));
    let failure = Failure {
        attempt: saving.attempt,
        message: message.trim().into(),
        ..incident::failure(facts, &pod.name, Reason::SaveFailed)
    };
    let with_log = Incident::of_whole_job(facts, failure.clone()).map(|it| it.entry_as(failure.clone()));
    SaveOutcome::Failed(Box::new(with_log.unwrap_or(failure.into())))
}

fn timeout(facts: &Facts) -> i64 {
    facts.job.policy.checkpoint().unwrap_or(&CheckpointPolicy::default()).timeout()
}

fn is_overdue(facts: &Facts, saving: &Saving) -> bool {
    facts.is_past(saving.since, timeout(facts) + SAVE_MARGIN_SECONDS)
}

/// Goes by the supervisor's last report. A started pod that has sent none is assumed able to.
fn can_save(pod: &Pod) -> bool {
    pod.supervision.is_some()
        && (pod.started || pod.report().is_some())
        && !pod.is_finished()
        && !pod.is_node_silent
        && pod.report().is_none_or(|report| report.phase == Phase::Running && report.save.is_some())
}

/// A supervisor that has no connection learns of the save only from the deletion of its pod.
fn may_be_saving(facts: &Facts, pod: &Pod) -> bool {
    let was_asked = pod.report().is_some_and(|report| report.save == Some(SaveState::Asked));
    let is_leaving = pod.deletion.is_some() || facts.is_of_earlier_epoch(pod) || facts.is_suspended();
    can_save(pod) && (was_asked || pod.is_supervisor_connected() || is_leaving || !facts.could_all_connect())
}

/// Whether a pod's deletion waits for the save. A deletion would also stop its proxies and remove its DNS name.
pub(crate) fn delays_deletion(facts: &Facts, pod: &Pod) -> bool {
    let is_unreachable = pod.supervision.is_some() && !pod.is_supervisor_connected();
    facts.is_saving && pod.started && facts.is_of_earlier_epoch(pod) && !is_unreachable
}

/// After a crash or in a hang, the ranks cannot save together.
fn is_worth_asking(facts: &Facts, replicas: &ReplicaTable) -> bool {
    let pods = || replicas.all().filter_map(Standing::pod);
    let has_crashed =
        |pod: &Pod| !pod.is_finished() && pod.report().is_some_and(|report| report.failure.is_some());
    facts.job.policy.checkpoint().is_some()
        && facts.state.epoch.in_place.step == InPlaceStep::Training
        && facts.state.stall.is_none()
        && pods().any(|pod| can_save(pod) && !facts.is_of_earlier_epoch(pod))
        && !pods().any(has_crashed)
}

/// Whether the ranks should be asked to save before the operator itself removes their pods.
pub(crate) fn should_precede_removal(facts: &Facts, replicas: &ReplicaTable) -> bool {
    facts.current_save().is_none() && is_worth_asking(facts, replicas)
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

/// How long before a deadline of this length the ranks are asked to save.
fn lead(facts: &Facts, seconds: i64) -> i64 {
    let checkpoint = facts.job.policy.checkpoint();
    checkpoint.map_or(0, |it| it.before_deadline_seconds.map_or(it.timeout().min(seconds / 2), i64::from))
}

/// The length of the job's deadline, or of its TrainJob's, if it is time to save for it.
fn near_deadline(facts: &Facts) -> Option<i64> {
    facts.job.policy.checkpoint()?;
    let until_save = |seconds: i64| seconds.saturating_sub(lead(facts, seconds));
    let own = facts
        .job
        .policy
        .run
        .active_deadline_seconds
        .filter(|it| deadline::has_run_for(facts, until_save(*it)));
    let owners =
        facts.observed.train_job_deadline(&facts.job.name).filter(|_| facts.job.maker == Maker::TrainJob);
    own.or(owners.filter(|it| facts.is_past(it.start, until_save(it.seconds))).map(|it| it.seconds))
}

fn group_near_deadline(facts: &Facts, replicas: &ReplicaTable) -> Option<Box<Incident>> {
    failed_groups::near_deadline(facts, replicas, |seconds| lead(facts, seconds))
}

/// Asks for a save when a pod is being stopped, a node reports a fault or the deadline is near, unless a rank has already failed.
pub(crate) fn ask_if_stop_is_near(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    let job = facts.job;
    let is_only_disrupted = replicas.incidents.iter().all(|it| it.is_disruption || is_tolerated(job, it));
    let is_sound = replicas.incidents.iter().all(|incident| is_tolerated(job, incident));
    if !(is_only_disrupted && should_precede_removal(facts, replicas)) {
        Proposal::Continue
    } else if let Some(pod) = departing_pod(replicas) {
        Proposal::Save(format!("pod {} is being stopped", pod.name))
    } else if let Some(first) =
        replicas.incidents.first().filter(|it| it.failure.reason == Reason::NodeUnhealthy)
    {
        Proposal::Save(first.failure.message.clone())
    } else if let Some(seconds) = near_deadline(facts).filter(|_| is_sound) {
        Proposal::Save(format!("the deadline of {seconds} s is near"))
    } else if let Some(group) = group_near_deadline(facts, replicas).filter(|_| is_sound) {
        Proposal::Save(group.failure.message)
    } else {
        Proposal::Continue
    }
}

/// Waits while ranks save. Afterwards the job ends if the save was for its deadline, and otherwise restarts.
pub(crate) fn await_save(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    let Some(saving) = facts.current_save() else { return Proposal::Continue };
    // A kubelet says why it stopped a pod only after the pod's containers have exited.
    let awaits_kubelet =
        replicas.live().any(|(_, pod)| pod.report().is_some_and(|report| report.is_terminating));
    if facts.is_saving || (awaits_kubelet && !is_overdue(facts, saving)) {
        return Proposal::Wait(Wait::Save);
    }
    if let Some(seconds) = near_deadline(facts) {
        let why = format!("its deadline of {seconds} s was near, so its ranks were asked to save and stop");
        return Proposal::end(Verdict::DeadlinePassed(why), None);
    }
    if let Some(group) = group_near_deadline(facts, replicas) {
        return Proposal::FailGroup(group);
    }
    if replicas.incidents.iter().any(|incident| explains_save(facts, incident)) {
        return Proposal::NoteSaved(None);
    }
    let pod = replicas.live().next().map_or("", |(_, pod)| &pod.name);
    let failure = Failure {
        time: Some(saving.since),
        message: "the ranks were asked to save for a deadline or a stop that then did not come".into(),
        ..incident::failure(facts, pod, Reason::SavedInVain)
    };
    Proposal::NoteSaved(Incident::of_whole_job(facts, failure).map(Box::new))
}

/// Whether the ranks may have saved because of this incident. A crash that the job tolerates leads to no save.
pub(crate) fn explains_save(facts: &Facts, incident: &Incident) -> bool {
    incident.is_disruption || !is_tolerated(facts.job, incident)
}
