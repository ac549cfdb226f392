//! How a job stands with its queue, by its Workload.

use std::sync::Arc;

use training_api::kueue;
use training_api::resources::Resource;

use super::coverage;
use crate::action::{Action, Verb};
use crate::build::kueue::{FINISHED, Placement, QUOTA_RESERVED, Workload, demand_hash, workload_name};
use crate::engine::facts::Facts;
use crate::engine::writes::Writes;
use crate::model::{Event, Obstacle, Stage};

const UNLISTED: &str = "the operator cannot read Kueue's Workloads; its log says why";

pub(crate) enum Turn<'a> {
    /// The operator does not queue the job.
    Unqueued,
    /// Kueue made the job's Workload, and holds the job back through `suspend`.
    LeftToKueue(Workload<'a>),
    /// The operator cannot list Workloads.
    Unknown,
    /// The job may not run outside a queue, and has none. These are the reason and the message for its status.
    Barred(Obstacle, String),
    /// The job needs a Workload.
    Missing,
    /// The job no longer wants this Workload.
    GivenUp(Workload<'a>),
    Waiting(Workload<'a>),
    Admitted(Workload<'a>),
}

impl Turn<'_> {
    pub(crate) fn needs_workload(&self) -> bool {
        matches!(self, Turn::Missing)
    }
}

/// What the queue means for the job's state and its pods.
pub(crate) struct Hold {
    pub(crate) is_held: bool,
    /// What new pods get from the admission, or why that is not known.
    pub(crate) placement: Result<Arc<Placement>, String>,
    /// The number of the Workload that the job wants from now on.
    pub(crate) workload_number: i32,
    pub(crate) admitted_seconds: i64,
    pub(crate) notice: Option<Event>,
}

pub(crate) fn workloads<'a>(facts: &Facts<'a>) -> impl Iterator<Item = Workload<'a>> + use<'a> {
    let all = facts.observed.objects().iter().filter(|object| object.resource == Resource::Workload);
    let (job, id) = (facts.job, facts.owner_id);
    // A Workload without an owner is still known by its name, which holds a hash of the job's UID.
    all.filter(move |_| job.set.is_none())
        .filter(move |it| it.owner.map_or_else(|| *it.name == workload_name(job), |owner| owner == id))
        .map(Workload::read)
}

pub(crate) fn write(workload: &Workload, verb: Verb, writes: &mut Writes) {
    writes.single.push(Action { resource: Resource::Workload, name: workload.object.name.to_string(), verb });
}

pub(crate) fn delete(workload: &Workload, writes: &mut Writes) {
    if !workload.object.is_terminating {
        write(workload, Verb::Delete { uid: workload.object.uid.clone(), version: None }, writes);
    }
}

pub(crate) fn review<'a>(facts: &Facts<'a>, is_valid: bool, writes: &mut Writes) -> (Turn<'a>, Hold) {
    let state = &facts.state;
    let mut hold = Hold {
        is_held: false,
        placement: Ok(Arc::default()),
        workload_number: state.workload_number,
        admitted_seconds: state.admitted_seconds,
        notice: None,
    };
    let turn = match facts.cluster.settings.makes_workloads {
        // Kueue has its own integration for JobSets and TrainJobs.
        _ if facts.job.set.is_some() => Turn::Unqueued,
        true => find_turn(facts, is_valid, &mut hold, writes),
        false => coverage::why_nothing_queues(facts)
            .map_or(Turn::Unqueued, |why| Turn::Barred(Obstacle::NotQueued, why)),
    };
    match &turn {
        Turn::Unqueued | Turn::LeftToKueue(_) => {}
        Turn::Barred(..) | Turn::Missing | Turn::GivenUp(_) | Turn::Waiting(_) => hold.is_held = true,
        Turn::Unknown => hold.placement = Err(UNLISTED.into()),
        Turn::Admitted(workload) => {
            let unreadable =
                |flavor| format!("the operator cannot read ResourceFlavor {flavor}; its log says why");
            hold.placement =
                Placement::of(facts.job, workload, &facts.cluster.queues).map(Arc::new).map_err(unreadable);
        }
    }
    // While the admission cannot be read, running pods stay and no job starts.
    hold.is_held |=
        hold.placement.is_err() && (state.stage == Stage::Suspended || state.timing.start.is_none());
    (turn, hold)
}

fn find_turn<'a>(facts: &Facts<'a>, is_valid: bool, hold: &mut Hold, writes: &mut Writes) -> Turn<'a> {
    let (job, queue) = (facts.job, facts.job.label(kueue::QUEUE));
    let (mut ours, mut theirs): (Vec<_>, Vec<_>) = workloads(facts).partition(|it| it.number().is_some());
    if let Some(theirs) = theirs.pop() {
        ours.iter().for_each(|ours| delete(ours, writes));
        hold.workload_number = 0;
        return Turn::LeftToKueue(theirs);
    }
    let (is_stopped, has_begun) = (facts.state.stage == Stage::Suspended, facts.has_had_pods());
    let Some(workload) = ours.pop() else {
        let (was_queued, are_listed) = (hold.workload_number > 0, facts.cluster.queues.are_workloads_listed);
        return match queue {
            _ if job.policy.is_suspended() || (!is_valid && !has_begun) => Turn::Unqueued,
            _ if was_queued && !are_listed => Turn::Unknown,
            None => {
                hold.workload_number = 0;
                let why = coverage::why_label_is_needed(facts, writes);
                why.map_or(Turn::Unqueued, |why| Turn::Barred(Obstacle::Queued, why))
            }
            Some(queue) if !was_queued && has_begun && !is_stopped => {
                let message =
                    format!("the job started outside queue {queue}; suspend and resume it to queue it");
                hold.notice = are_listed.then(|| Event::warning(kueue::NOT_QUEUED, message));
                Turn::Unqueued
            }
            Some(_) if !are_listed => Turn::Unknown,
            Some(_) => Turn::Missing,
        };
    };
    let number = workload.number().unwrap_or(0);
    let has_lapsed = workload.object.is_terminating || workload.is(FINISHED);
    // An edit of the label waits for the next time that the job queues, and its removal is undone.
    if queue.is_none() && workload.is(QUOTA_RESERVED) && !job.policy.is_suspended() {
        coverage::give_label(facts, workload.queue(), writes);
    }
    let is_wanted = !job.policy.is_suspended()
        && (queue.is_some() || workload.is(QUOTA_RESERVED))
        && if is_valid { workload.demand_hash() == Some(demand_hash(job)) } else { !is_stopped };
    let wanted_number = number.saturating_add((has_lapsed || !is_wanted).into());
    if wanted_number > hold.workload_number {
        hold.workload_number = wanted_number;
        if wanted_number > number && job.label(kueue::MAX_SECONDS).is_some() {
            hold.admitted_seconds =
                hold.admitted_seconds.saturating_add(workload.admitted_seconds(facts.stamp));
        }
    }
    match () {
        () if number < hold.workload_number => Turn::GivenUp(workload),
        () if workload.lets_pods_run() => Turn::Admitted(workload),
        () => Turn::Waiting(workload),
    }
}

/// Why the pods of a job that has just been admitted cannot be placed as Kueue says, if they cannot.
pub(crate) fn placement_conflict(facts: &Facts) -> Option<String> {
    let is_starting = facts.state.stage == Stage::Suspended && !facts.is_suspended();
    facts.placement.as_ref().ok().filter(|_| is_starting)?.conflict(facts.job)
}
