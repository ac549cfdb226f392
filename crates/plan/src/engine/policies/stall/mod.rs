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
use crate::engine::facts::Facts;
use crate::engine::incident::Incident;
use crate::engine::proposal::{Proposal, StallEffect, StallFinding};
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::engine::rules::is_tolerated;
use crate::model::{Failure, Policy, Stage};
use crate::observed::{Pod, PulseTimes};

const DEFAULT_SECONDS: i64 = 600;
const DEFAULT_GAPS: i64 = 5;
/// Processes that work in silence get this many times the limit.
const REPRIEVE_FACTOR: i64 = 5;
/// Processes that read or write get at least this long.
const TRANSFER_REPRIEVE_SECONDS: i64 = 1800;
/// Long enough for one examination.
const EXAMINATION_SECONDS: i64 = 15;

/// The shortest silence that can be a stall.
pub(crate) fn quiet_seconds(policy: &Policy) -> i64 {
    after_seconds(policy).unwrap_or(DEFAULT_SECONDS).min(policy.startup_seconds())
}

fn after_seconds(policy: &Policy) -> Option<i64> {
    policy.stall()?.after_seconds.map(i64::from)
}

/// What the supervisors' pulses say together.
enum Pulses<'a> {
    /// There is progress, or none is due.
    Lively,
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

pub(crate) fn check(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    let finding =
        if facts.job.policy.has_supervisor() { find_stall(facts, replicas) } else { StallFinding::default() };
    match finding.stall.is_none() && facts.state.stall.is_none() && !finding.wants_examination {
        true => Proposal::Continue,
        false => Proposal::NoteStall(Box::new(finding)),
    }
}

fn find_stall(facts: &Facts, replicas: &ReplicaTable) -> StallFinding {
    let incidents = replicas.incidents.iter().filter(|incident| !is_tolerated(facts.job, incident));
    let causes = Vec::from_iter(replicas.reported_incidents(facts).chain(incidents.cloned()));
    let mut finding = StallFinding { stall: facts.state.stall.clone(), ..StallFinding::default() };
    // Once the attempt is ending, what its processes do says nothing more of the stall.
    if causes.is_empty() && facts.state.epoch.in_place.step != InPlaceStep::Stopping {
        match read_pulses(facts, replicas) {
            // A new leader keeps the stored stall until the supervisors have had time to reach it.
            Pulses::Unknown if finding.stall.is_some() && !facts.could_all_connect() => return finding,
            Pulses::Lively | Pulses::Unknown => finding.stall = None,
            Pulses::PastLimit(_) if finding.stall.is_some() => {}
            Pulses::PastLimit(silence) => {
                finding.wants_examination = may_examine(facts, &silence);
                finding.stall = judge_examinations(facts, &silence);
            }
        }
    }
    finding.stall = finding.stall.or_else(|| timeout::find_hang(facts, replicas, &causes));
    if let Some(incident) = finding.stall.clone().and_then(|stall| Incident::of_whole_job(facts, stall)) {
        finding.effect = effect(facts, replicas, incident, &causes);
    }
    finding
}

/// `causes` are the attempt's other failures.
fn effect(facts: &Facts, replicas: &ReplicaTable, mut stall: Incident, causes: &[Incident]) -> StallEffect {
    // When a collective gives up on a rank that hangs, that rank is the cause.
    let has_timed_out = causes.iter().any(Incident::may_be_symptom);
    stall.is_launchers_to_restart = causes.iter().any(|cause| cause.is_launchers_to_restart);
    let policy = &facts.job.policy;
    let ends_attempt = policy.restarts_on_stall()
        || (has_timed_out && policy.restart_scope() == RestartScope::Job)
        || (policy.restarts_in_place() && leftovers::may_prevent_first_step(facts, replicas, &stall));
    if ends_attempt { StallEffect::EndsAttempt(Box::new(stall)) } else { StallEffect::ExplainsTimeouts }
}

fn read_pulses<'a>(facts: &Facts, replicas: &ReplicaTable<'a>) -> Pulses<'a> {
    let (job, state) = (facts.job, &facts.state);
    if state.stage != Stage::Running || state.saving.is_some() {
        return Pulses::Lively;
    }
    let mut heard: Vec<(&Pod, (&Pulse, PulseTimes))> = Vec::new();
    let (mut is_unknown, mut lacks_elastic_replicas) = (false, false);
    for replica in job.replicas() {
        match replicas.standing(replica) {
            standing if !standing.has_started() && job.roles[replica.role].is_elastic => {
                lacks_elastic_replicas = true
            }
            standing if standing.is_awaited() => return Pulses::Lively,
            Standing::Live(pod) if job.supervises(replica.role) => {
                let report =
                    pod.report().filter(|it| pod.is_supervisor_connected() && it.attempt == state.attempt);
                match report.zip(pod.pulse()) {
                    Some((report, _)) if report.phase == Phase::Finished => {}
                    Some((report, pulse)) if report.phase == Phase::Running && pulse.0.is_quiet => {
                        heard.push((pod, pulse))
                    }
                    Some(_) => return Pulses::Lively,
                    None => is_unknown = true,
                }
            }
            _ => {}
        }
    }
    let evidence = heard.iter().map(|(_, (pulse, _))| pulse.evidence).max();
    let latest = heard.iter().map(|(_, pulse)| pulse).max_by_key(|(_, times)| times.silent_since);
    let (Some(evidence), Some((latest, times)), false) = (evidence, latest, is_unknown) else {
        return Pulses::Unknown;
    };
    // The ranks that run may be waiting at the rendezvous for more pods.
    if lacks_elastic_replicas && evidence < Evidence::Steps {
        return Pulses::Lively;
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
    match facts.is_past(since, limit) {
        true => Pulses::PastLimit(Silence { since, limit, has_made_progress, pods }),
        false => Pulses::Lively,
    }
}

/// Format 2's supervisors can crash a busy rank by looking at it. They examine once at the limit and again at the
/// end of the reprieve, and not in between.
fn may_examine(facts: &Facts, silence: &Silence) -> bool {
    let is_harmless =
        |pod: &Pod| pod.report().is_some_and(|it| it.abilities.contains(&Ability::HarmlessStacks));
    silence.pods.iter().all(|(pod, _)| is_harmless(pod))
        || !facts.is_past(silence.since, silence.limit.saturating_add(EXAMINATION_SECONDS))
        || facts.is_past(silence.since, silence.limit.saturating_mul(REPRIEVE_FACTOR))
}

/// The stall, once every supervisor has examined its processes and none has found work that deserves more time.
fn judge_examinations(facts: &Facts, silence: &Silence) -> Option<Failure> {
    let reprieve = silence.limit.saturating_mul(REPRIEVE_FACTOR);
    let found = silence.pods.iter().map(|(pod, pulse)| Some((*pod, pulse.examination.as_ref()?)));
    let found: Vec<(&Pod, &Examination)> = found.collect::<Option<_>>()?;
    let (seconds, remark) = match found.iter().map(|(_, it)| it.motion).max()? {
        Motion::Still => (silence.limit, ""),
        Motion::Moving => (reprieve, ", although its code runs"),
        Motion::Transferring => (reprieve.max(TRANSFER_REPRIEVE_SECONDS), ", although it reads or writes"),
    };
    if !facts.is_past(silence.since, seconds) {
        return None;
    }
    let what = if silence.has_made_progress { "no progress" } else { "no first progress" };
    let headline = format!("{what} for over {}{remark}", brief_duration(seconds));
    culprit::describe(facts, &found, &[], silence.since, &headline)
}
