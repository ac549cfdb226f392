//! `supervisor.stall`: finds that a job makes no progress, and which ranks hold it up.
//!
//! A false alarm costs more than a late one. So every pod must be connected and say that it is quiet, and their
//! processes must then be seen to stand still.

use std::collections::BTreeMap;

use jiff::Timestamp;
use training_api::supervision::{Evidence, Examination, Motion, Phase, Pulse, Suspicion};
use training_api::{InPlaceStep, RestartScope, brief_duration};

use super::incident::{self, Incident, STALLED};
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::rules::is_tolerated;
use crate::model::{Failure, Policy, Stage};
use crate::observed::{Pod, PulseTimes};
use crate::text;

const DEFAULT_SECONDS: i64 = 600;
const DEFAULT_GAPS: i64 = 5;
/// Processes that work in silence get this many times the limit.
const REPRIEVE_FACTOR: i64 = 5;
/// Those that read or write get at least this long.
const TRANSFER_REPRIEVE_SECONDS: i64 = 1800;
const PLACES_NAMED: usize = 4;
const MEMBERS_NAMED: u32 = 4;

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
    let reported =
        replicas.live().filter_map(|(_, pod)| pod.report().filter(|it| it.attempt == pass.state.attempt));
    let reported = reported.filter_map(|report| report.failure.as_ref().map(|failure| Some(failure.cause)));
    let incidents = replicas.incidents.iter().filter(|incident| !is_tolerated(pass.job, incident));
    let causes = Vec::from_iter(reported.chain(incidents.map(|incident| incident.cause)));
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
    // When a collective gives up on a rank that hangs, that rank is the cause.
    let policy = &pass.job.policy;
    let has_timed_out = policy.restart_scope() == RestartScope::Job
        && causes.iter().flatten().any(|cause| cause.may_be_symptom());
    if let Some(stall) = pass.state.stall.clone().filter(|_| policy.restarts_on_stall() || has_timed_out) {
        replicas.incidents.splice(..0, Incident::of_whole_job(pass, stall));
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
    let has_made_progress = evidence > Evidence::None;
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
    pass.order.as_mut()?.examine = true;
    let found = silence.pods.iter().map(|(pod, pulse)| Some((*pod, pulse.examination.as_ref()?)));
    let found: Vec<(&Pod, &Examination)> = found.collect::<Option<_>>()?;
    let reprieve = silence.limit.saturating_mul(REPRIEVE_FACTOR);
    let (seconds, remark) = match found.iter().map(|(_, it)| it.motion).max()? {
        Motion::Still => (silence.limit, ""),
        Motion::Moving => (reprieve, ", although its code runs"),
        Motion::Transferring => (reprieve.max(TRANSFER_REPRIEVE_SECONDS), ", although it reads or writes"),
    };
    if !pass.is_past(silence.since, seconds) {
        return None;
    }
    let groups = group(&found);
    let culprit = match &groups[..] {
        [first, second, ..] if first.oddness() == second.oddness() => None,
        [only] if only.suspicion != Suspicion::Stopped && pass.job.total_replicas() > 1 => None,
        groups => groups.first().filter(|first| first.suspicion != Suspicion::Waiting || groups.len() > 1),
    };
    let pod = culprit.map(|group| group.pods[0]).or(found.first().map(|(pod, _)| *pod))?;
    let is_on_one_node = culprit.is_some_and(|group| group.pods.iter().all(|other| other.node == pod.node));
    let places = Vec::from_iter(groups.iter().take(PLACES_NAMED).map(Group::describe)).join("; ");
    let what = if silence.has_made_progress { "no progress" } else { "no first progress" };
    Some(Failure {
        time: Timestamp::from_second(silence.since.as_second()).ok(),
        node: if is_on_one_node { pod.node.to_string() } else { String::new() },
        rank: culprit.and_then(|group| group.ranks.first().copied()),
        message: text::head(&format!("{what} for over {}{remark}: {places}", brief_duration(seconds))),
        ..incident::failure(pass, &pod.name, STALLED)
    })
}

/// The processes of the whole job that are at one place.
struct Group<'a> {
    place: &'a str,
    suspicion: Suspicion,
    count: u32,
    ranks: Vec<i32>,
    pods: Vec<&'a Pod>,
}

/// The likeliest to hold the others up comes first.
fn group<'a>(found: &[(&'a Pod, &'a Examination)]) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    for (pod, place) in found.iter().flat_map(|(pod, it)| it.places.iter().map(move |place| (*pod, place))) {
        let group = groups.entry(&place.text).or_insert(Group {
            place: &place.text,
            suspicion: place.suspicion,
            count: 0,
            ranks: Vec::new(),
            pods: Vec::new(),
        });
        group.count = group.count.saturating_add(place.count);
        group.ranks.extend(&place.ranks);
        group.pods.push(pod);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(Group::oddness);
    groups
}

impl Group<'_> {
    fn oddness(&self) -> (Suspicion, u32) {
        (self.suspicion, self.count)
    }

    fn describe(&self) -> String {
        let (noun, mut names) = match self.ranks.is_empty() {
            true => ("pod", Vec::from_iter(self.pods.iter().map(|pod| pod.name.to_string()))),
            false => ("rank", self.ranks.iter().map(i32::to_string).collect()),
        };
        let count = if self.ranks.is_empty() { names.len() as u32 } else { self.count };
        names.sort_by_key(|name| (name.len(), name.clone()));
        match count {
            1 => format!("{noun} {} is {}", names[0], self.place),
            ..=MEMBERS_NAMED => format!("{noun}s {} are {}", names.join(", "), self.place),
            _ => format!("{count} {noun}s are {}", self.place),
        }
    }
}
