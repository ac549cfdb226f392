//! `supervisor.stall`: finds that a job makes no progress, and which ranks hold it up.
//!
//! A false alarm costs more than a late one. So every pod must be connected and say that it is quiet, and their
//! processes must then be seen to stand still.

mod culprit;
mod timeout;

use jiff::Timestamp;
use training_api::supervision::{Ability, Awaited, Evidence, Examination, Motion, Phase, Pulse};
use training_api::{InPlaceStep, RestartScope, brief_duration};

use super::in_place::leftovers;
use super::incident::Incident;
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::rules::is_tolerated;
use crate::model::{Failure, Policy, Stage};
use crate::observed::{Pod, PulseTimes};

const DEFAULT_SECONDS: i64 = 600;
const DEFAULT_GAPS: i64 = 5;
/// Processes that work in silence get this many times the limit.
const REPRIEVE_FACTOR: i64 = 5;
/// Those that read or write get at least this long.
const TRANSFER_REPRIEVE_SECONDS: i64 = 1800;
/// Long enough for one examination.
const EXAMINATION_SECONDS: i64 = 15;

/// The shortest silence that can be a stall.
pub(super) fn quiet_seconds(policy: &Policy) -> i64 {
    after_seconds(policy).unwrap_or(DEFAULT_SECONDS).min(policy.startup_seconds())
}

fn after_seconds(policy: &Policy) -> Option<i64> {
    policy.stall()?.after_seconds.map(i64::from)
}

enum Finding<'a> {
    NoStall,
    /// Some pod cannot be heard.
    Unknown,
    PastLimit(Silence<'a>),
}

struct Silence<'a> {
    since: Timestamp,
    limit: i64,
    has_made_progress: bool,
    pods: Vec<(&'a Pod, &'a Pulse)>,
}

/// Keeps `state.stall` true, and makes an incident of it if it ends the attempt.
pub(super) fn follow(pass: &mut Pass, replicas: &mut ReplicaTable) {
    if !pass.job.policy.has_supervisor() {
        pass.state.stall = None;
        return;
    }
    let incidents = replicas.incidents.iter().filter(|incident| !is_tolerated(pass.job, incident));
    let causes = Vec::from_iter(Incident::all_reported(pass, replicas).chain(incidents.cloned()));
    // Once the attempt is ending, what its processes do says nothing more of the stall.
    if causes.is_empty() && pass.state.epoch.in_place.step != InPlaceStep::Stopping {
        match find(pass, replicas) {
            Finding::NoStall => pass.state.stall = None,
            Finding::Unknown if pass.state.stall.is_some() && !pass.could_all_connect() => return,
            Finding::Unknown => pass.state.stall = None,
            Finding::PastLimit(_) if pass.state.stall.is_some() => {}
            Finding::PastLimit(silence) => pass.state.stall = examine(pass, &silence),
        }
    }
    if pass.state.stall.is_none() {
        pass.state.stall = timeout::find_hang(pass, replicas, &causes);
    }
    let Some(stall) = pass.state.stall.clone() else { return };
    let Some(mut incident) = Incident::of_whole_job(pass, stall.clone()) else { return };
    // When a collective gives up on a rank that hangs, that rank is the cause.
    let has_timed_out = causes.iter().any(Incident::may_be_symptom);
    incident.is_launchers_to_restart = causes.iter().any(|cause| cause.is_launchers_to_restart);
    let policy = &pass.job.policy;
    if policy.restarts_on_stall()
        || (has_timed_out && policy.restart_scope() == RestartScope::Job)
        || (policy.restarts_in_place() && leftovers::may_prevent_first_step(pass, replicas, &incident))
    {
        replicas.incidents.insert(0, incident);
    } else {
        replicas.incidents.iter_mut().filter(|it| it.may_be_symptom()).for_each(|it| it.blame_stall(&stall));
    }
}

fn find<'a>(pass: &mut Pass, replicas: &ReplicaTable<'a>) -> Finding<'a> {
    let (job, state) = (pass.job, &pass.state);
    if state.stage != Stage::Running || state.saving.is_some() {
        return Finding::NoStall;
    }
    let mut heard: Vec<(&Pod, (&Pulse, PulseTimes))> = Vec::new();
    let (mut is_unknown, mut lacks_elastic_replicas) = (false, false);
    for replica in job.replicas() {
        match replicas.standing(replica) {
            standing if !standing.has_started() && job.roles[replica.role].is_elastic => {
                lacks_elastic_replicas = true
            }
            standing if !standing.has_started() => return Finding::NoStall,
            Standing::Live(pod) if job.supervises(replica.role) => {
                let report =
                    pod.report().filter(|it| pod.is_supervisor_connected() && it.attempt == state.attempt);
                match report.zip(pod.pulse()) {
                    Some((report, _)) if report.phase == Phase::Finished => {}
                    Some((report, pulse)) if report.phase == Phase::Running && pulse.0.is_quiet => {
                        heard.push((pod, pulse))
                    }
                    Some(_) => return Finding::NoStall,
                    None => is_unknown = true,
                }
            }
            _ => {}
        }
    }
    let evidence = heard.iter().map(|(_, (pulse, _))| pulse.evidence).max();
    let latest = heard.iter().map(|(_, pulse)| pulse).max_by_key(|(_, times)| times.silent_since);
    let (Some(evidence), Some((latest, times)), false) = (evidence, latest, is_unknown) else {
        return Finding::Unknown;
    };
    // The others may be waiting for enough to join.
    if lacks_elastic_replicas && evidence < Evidence::Steps {
        return Finding::NoStall;
    }
    // The first step may compile for long, whatever the program printed before it.
    let awaits_first_step =
        evidence < Evidence::Steps && heard.iter().any(|(_, (it, _))| it.awaits == Some(Awaited::FirstStep));
    let has_made_progress = evidence > Evidence::None && !awaits_first_step;
    let limit = match after_seconds(&job.policy) {
        _ if !has_made_progress => job.policy.startup_seconds(),
        Some(seconds) => seconds,
        None => DEFAULT_SECONDS.max(DEFAULT_GAPS * i64::from(latest.longest_gap_seconds)),
    };
    let (since, pods) = (times.silent_since, heard.iter().map(|(pod, (pulse, _))| (*pod, *pulse)).collect());
    match pass.is_past(since, limit) {
        true => Finding::PastLimit(Silence { since, limit, has_made_progress, pods }),
        false => Finding::NoStall,
    }
}

/// Has the supervisors look at their processes. Returns the stall once they have all found nothing to wait for.
fn examine(pass: &mut Pass, silence: &Silence) -> Option<Failure> {
    let reprieve = silence.limit.saturating_mul(REPRIEVE_FACTOR);
    // Format 2's supervisors can crash a busy rank by looking at it, so those are not watched through the reprieve.
    let is_harmless =
        |pod: &Pod| pod.report().is_some_and(|it| it.abilities.contains(&Ability::HarmlessStacks));
    pass.order.as_mut()?.examine = silence.pods.iter().all(|(pod, _)| is_harmless(pod))
        || !pass.is_past(silence.since, silence.limit.saturating_add(EXAMINATION_SECONDS))
        || pass.is_past(silence.since, reprieve);
    let found = silence.pods.iter().map(|(pod, pulse)| Some((*pod, pulse.examination.as_ref()?)));
    let found: Vec<(&Pod, &Examination)> = found.collect::<Option<_>>()?;
    let (seconds, remark) = match found.iter().map(|(_, it)| it.motion).max()? {
        Motion::Still => (silence.limit, ""),
        Motion::Moving => (reprieve, ", although its code runs"),
        Motion::Transferring => (reprieve.max(TRANSFER_REPRIEVE_SECONDS), ", although it reads or writes"),
    };
    if !pass.is_past(silence.since, seconds) {
        return None;
    }
    let what = if silence.has_made_progress { "no progress" } else { "no first progress" };
    let headline = format!("{what} for over {}{remark}", brief_duration(seconds));
    culprit::describe(pass, &found, &[], silence.since, &headline)
}
