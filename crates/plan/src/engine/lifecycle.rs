//! The order of one pass, from top to bottom.

use std::ops::ControlFlow;
use std::sync::Arc;

use jiff::Timestamp;

use super::attempt::Attempt;
use super::decision::{Decision, Summary, Validity, Verdict};
use super::facts::Facts;
use super::policies::survived::Patience;
use super::policies::{
    avoided_nodes, checkpoint, code_update, crash_loop, deadline, divergence, failed_groups, failures,
    in_place, late_reports, restart_request, stall, success,
};
use super::writes::{Writes, cleanup, converge, queue, supervisors, takeover};
use crate::build::Cluster;
use crate::model::{Job, Stage, State};
use crate::observed::Observed;

pub(crate) fn decide(
    job: &Arc<Job>,
    validity: Validity,
    state: State,
    observed: &Observed,
    cluster: &Cluster,
    now: Timestamp,
) -> Decision {
    let facts = Facts::new(job, state, observed, cluster, now);
    let (order, stage) = (supervisors::order(&facts), facts.state.stage.clone());
    let (mut attempt, mut writes) = (Attempt::new(facts, order), Writes::default());

    if let Stage::Ended(ending) = &stage {
        if !cleanup::delete_if_expired(attempt.facts(), ending, &mut writes) {
            attempt.report_after_the_end(ending);
            cleanup::remove_leftovers(attempt.facts(), ending, &mut writes);
        }
        return attempt.into_decision(writes, Some(Summary::CleaningUp));
    }
    if takeover::dissolve_batch_job(attempt.facts(), &mut writes) {
        return attempt.into_decision(writes, Some(Summary::TakingOver));
    }

    // Bring the state up to date with what has happened since it was stored.
    attempt.catch_up_with_pods();
    let (turn, hold) = queue::review(attempt.facts(), validity.is_ok(), &mut writes);
    attempt.obey_queue(hold);
    attempt.review_save();
    let late_verdict = attempt.correct_last_epoch(late_reports::review_last_epoch(attempt.facts()));
    attempt.credit_late_successes(late_reports::late_successes(attempt.facts()));
    attempt.record_survived_failures(Patience::AwaitPeers);
    attempt.count_steps();
    attempt.end_trial_of_code();
    attempt.match_replicas(validity.is_ok());

    if let Some(verdict) = late_verdict.or_else(|| judge(&mut attempt, &validity)) {
        attempt.record_survived_failures(Patience::None);
        attempt.end(verdict);
    } else if attempt.facts().is_suspended() {
        attempt.suspend();
        converge::remove_everything(attempt.facts(), &mut writes);
        if turn.needs_workload() {
            attempt.number_first_workload();
        }
        // Quota goes back only after a stored status has said Suspended, so that a crash cannot start pods without it.
        let may_release = stage == Stage::Suspended && !attempt.must_record();
        let obstacle = queue::wait_for_admission(attempt.facts(), turn, &validity, may_release, &mut writes);
        attempt.report_obstacle(obstacle);
    } else {
        queue::report_readiness(attempt.facts(), turn, attempt.replicas(), &mut writes);
        attempt.report_pods();
        attempt.avoid_nodes(avoided_nodes::review(attempt.facts(), attempt.replicas()));
        converge::remove_and_repair(attempt.facts(), attempt.replicas(), &mut writes);
        supervisors::renew_trust(attempt.facts(), attempt.replicas(), &mut writes);
        // An invalid job that has had pods keeps them and may still end, but gets no new ones.
        if let Ok(contents) = &validity {
            attempt.cap_delay();
            converge::create(attempt.facts(), contents.clone(), attempt.replicas(), &mut writes);
        }
        attempt.explain_what_blocks(&writes, validity.err());
    }
    attempt.report_progress_and_time();
    attempt.into_decision(writes, None)
}

/// Returns the verdict, if the job ends now.
fn judge(attempt: &mut Attempt, validity: &Validity) -> Option<Verdict> {
    // Work that is done is not thrown away for what happened beside it, or for a suspension.
    let has_succeeded = success::is_reached(attempt.facts(), attempt.replicas());
    if attempt.facts().is_suspended() {
        return has_succeeded.then_some(Verdict::Succeeded);
    }
    if let Some(conflict) = queue::placement_conflict(attempt.facts()).filter(|_| !has_succeeded) {
        return Some(Verdict::Invalid(conflict));
    }
    let has_had_pods = attempt.facts().has_had_pods();
    attempt.resume();
    if let (Err(errors), false) = (validity, has_had_pods) {
        return Some(Verdict::Invalid(errors.clone()));
    }
    attempt.update_deadline_clock();
    let outcome = match has_succeeded {
        true => attempt.consult(success::confirm),
        false => consult_policies(attempt, validity.is_ok()),
    };
    // A restart begins a wait for the old pods, during which the deadlines stand still.
    attempt.update_deadline_clock();
    outcome.break_value().flatten()
}

/// The policies in the order of their precedence. One that waits or ends the job cuts off those after it.
fn consult_policies(attempt: &mut Attempt, is_valid: bool) -> ControlFlow<Option<Verdict>> {
    attempt.delay_false_starts();
    if attempt.facts().job.policy.is_unreadable {
        attempt.consult(deadline::check_active)?;
        return attempt.consult(failures::await_readable_policy);
    }
    attempt.consult(success::check_some_can_still_run)?;
    attempt.consult(success::check_leader_can_start)?;
    attempt.consult(deadline::check_active)?;
    attempt.consult(crash_loop::check_limit)?;
    attempt.consult(failed_groups::check)?;
    attempt.consult(divergence::check)?;
    attempt.consult(stall::check)?;
    // Ranks that can still save do so before anything is done about a failure.
    attempt.consult(checkpoint::ask_if_stop_is_near)?;
    attempt.consult(checkpoint::await_save)?;
    if attempt.catch_up_with_supervisors() {
        attempt.consult(in_place::react)?;
        attempt.consult(in_place::restart_once_stopped)?;
    } else {
        attempt.consult(failures::react)?;
    }
    attempt.consult(deadline::check_startup)?;
    // A request comes last, so that it hides no failure. With an invalid spec no new pod would come.
    if is_valid {
        attempt.consult(restart_request::check)?;
        attempt.consult(code_update::check)?;
    }
    ControlFlow::Continue(())
}
