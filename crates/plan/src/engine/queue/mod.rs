//! Queues a job through a Workload that the operator makes for it.
//!
//! Until Kueue admits that, and from when it evicts it, the job is held as if it were suspended. Kueue never takes
//! quota away by itself, so pods that were made under an admission have their quota until this gives it back.

mod coverage;

use std::sync::Arc;

use training_api::kueue::{self, NOT_QUEUED, QUEUED};
use training_api::resources::Resource;

use super::cleanup::SECONDS_TO_FINISH;
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::rules::is_tolerated;
use super::{Validity, Verdict, blocked};
use crate::action::{Action, Source, Verb};
use crate::build::Builder;
use crate::build::kueue::{Placement, Priority, demand_hash, reports, workload_name};
use crate::json;
use crate::model::{Ending, Event, Stage};
use crate::observed::workload::{EVICTED, FINISHED, QUOTA_RESERVED, Workload};

const UNLISTED: &str = "the operator cannot read Kueue's Workloads; its log says why";

/// How a job stands with its queue.
pub(super) enum Turn<'a> {
    /// The operator does not queue it.
    Unqueued,
    /// Kueue made its Workload, and holds it back through `suspend`.
    LeftToKueue(Workload<'a>),
    Unknown,
    /// It may not run outside a queue, and has none. These are the reason and the message for its status.
    Barred(&'static str, String),
    /// It needs a Workload.
    Missing,
    /// It has one that it no longer wants.
    GivenUp(Workload<'a>),
    Waiting(Workload<'a>),
    Admitted(Workload<'a>),
}

fn workloads<'a>(pass: &Pass<'a>) -> impl Iterator<Item = Workload<'a>> + use<'a> {
    let all = pass.observed.objects().iter().filter(|object| object.resource == Resource::Workload);
    let (job, id) = (pass.job, pass.owner_id);
    // The name holds a hash of the job's UID.
    all.filter(move |it| it.owner.map_or_else(|| *it.name == workload_name(job), |owner| owner == id))
        .map(Workload::read)
}

fn write(pass: &mut Pass, workload: &Workload, verb: Verb) {
    pass.actions.push(Action { resource: Resource::Workload, name: workload.object.name.to_string(), verb });
}

fn delete(pass: &mut Pass, workload: &Workload) {
    if !workload.object.is_terminating {
        write(pass, workload, Verb::Delete { uid: workload.object.uid.clone(), version: None });
    }
}

/// Also says in `pass` whether the job is held, and where its pods go.
pub(super) fn review<'a>(pass: &mut Pass<'a>, is_valid: bool) -> Turn<'a> {
    let turn = match pass.cluster.settings.makes_workloads {
        true => find_turn(pass, is_valid),
        false => coverage::without_workloads(pass),
    };
    let is_stopped = pass.state.stage == Stage::Suspended;
    let lacks = match &turn {
        Turn::Unqueued | Turn::LeftToKueue(_) => return turn,
        Turn::Barred(..) | Turn::Missing | Turn::GivenUp(_) | Turn::Waiting(_) => {
            pass.is_held = true;
            return turn;
        }
        Turn::Unknown => UNLISTED.into(),
        Turn::Admitted(workload) => match Placement::of(pass.job, workload, &pass.cluster.queues) {
            Ok(placement) => {
                pass.placement = Ok(Arc::new(placement));
                return turn;
            }
            Err(flavor) => format!("the operator cannot read ResourceFlavor {flavor}; its log says why"),
        },
    };
    // What the operator cannot see stops no pod, and starts none.
    pass.is_held = is_stopped || pass.state.timing.start.is_none();
    pass.placement = Err(lacks);
    turn
}

fn find_turn<'a>(pass: &mut Pass<'a>, is_valid: bool) -> Turn<'a> {
    let (job, queue) = (pass.job, pass.job.label(kueue::QUEUE));
    let (mut ours, mut theirs): (Vec<_>, Vec<_>) = workloads(pass).partition(|it| it.number().is_some());
    if let Some(theirs) = theirs.pop() {
        ours.iter().for_each(|ours| delete(pass, ours));
        pass.state.workload_number = 0;
        return Turn::LeftToKueue(theirs);
    }
    let is_stopped = pass.state.stage == Stage::Suspended;
    let has_begun = has_begun(pass);
    let Some(workload) = ours.pop() else {
        let was_queued = pass.state.workload_number > 0;
        return match queue {
            _ if job.policy.is_suspended() || (!is_valid && !has_begun) => Turn::Unqueued,
            _ if was_queued && !pass.cluster.queues.are_workloads_listed => Turn::Unknown,
            None => {
                pass.state.workload_number = 0;
                coverage::without_label(pass)
            }
            Some(queue) if !was_queued && has_begun && !is_stopped => {
                let message =
                    format!("the job started outside queue {queue}; suspend and resume it to queue it");
                pass.notices.extend(
                    pass.cluster.queues.are_workloads_listed.then(|| Event::warning(NOT_QUEUED, message)),
                );
                Turn::Unqueued
            }
            Some(_) if !pass.cluster.queues.are_workloads_listed => Turn::Unknown,
            Some(_) => Turn::Missing,
        };
    };
    let number = workload.number().unwrap_or(0);
    let has_lapsed = workload.object.is_terminating || workload.is(FINISHED);
    // An edit of the label waits for the next time that the job queues, and its removal is undone.
    if queue.is_none() && workload.is(QUOTA_RESERVED) && !job.policy.is_suspended() {
        coverage::give_label(pass, workload.queue());
    }
    let is_wanted = !job.policy.is_suspended()
        && (queue.is_some() || workload.is(QUOTA_RESERVED))
        && if is_valid { workload.demand_hash() == Some(demand_hash(job)) } else { !is_stopped };
    // A higher number is stored first, so that no late watch can show a Workload as good that is being deleted.
    let current = number.saturating_add((has_lapsed || !is_wanted).into());
    if current > pass.state.workload_number {
        (pass.state.workload_number, pass.must_record) = (current, true);
        if current > number && job.label(kueue::MAX_SECONDS).is_some() {
            pass.state.admitted_seconds =
                pass.state.admitted_seconds.saturating_add(workload.admitted_seconds(pass.stamp));
        }
    }
    match () {
        () if number < pass.state.workload_number => Turn::GivenUp(workload),
        () if workload.lets_pods_run() => Turn::Admitted(workload),
        () => Turn::Waiting(workload),
    }
}

fn has_begun(pass: &Pass) -> bool {
    pass.state.timing.start.is_some() || !pass.pods.is_empty()
}

/// A job that has just been admitted fails if its pods cannot be placed as Kueue says.
pub(super) fn check_placement(pass: &Pass) -> Option<Verdict> {
    let is_starting = pass.state.stage == Stage::Suspended && !pass.is_suspended();
    pass.placement.as_ref().ok().filter(|_| is_starting)?.conflict(pass.job).map(Verdict::Invalid)
}

/// Whether no pod of the job holds anything, or can come to. One on a lost node counts until its grace period ends.
fn are_pods_gone(pass: &mut Pass) -> bool {
    let creates =
        pass.observed.ledger.pending_creates(pass.now).filter(|(resource, ..)| *resource == Resource::Pod);
    let straggler = creates.map(|(.., until)| until).max().inspect(|until| pass.wake_by(*until));
    let unfinished = Vec::from_iter(pass.pods.iter().copied().filter(|pod| !pod.is_finished()));
    straggler.is_none()
        && unfinished.into_iter().all(|pod| {
            pod.is_node_silent && pod.deletion.is_some_and(|asked| pass.is_past(asked, pod.grace_seconds))
        })
}

/// For a job that is suspended or held. `was_stopped` says that the stored status has it so.
pub(super) fn wait(pass: &mut Pass, turn: Turn, validity: &Validity, was_stopped: bool) {
    let may_let_go = |pass: &mut Pass| was_stopped && !pass.must_record && are_pods_gone(pass);
    let queue = pass.job.label(kueue::QUEUE).unwrap_or_default();
    let why = match turn {
        Turn::Unqueued => None,
        Turn::Barred(reason, why) => return blocked::record(pass, Some((reason, why))),
        Turn::LeftToKueue(workload) => (!workload.lets_pods_run()).then(|| workload.why_waiting()),
        Turn::Unknown | Turn::Admitted(_) => {
            pass.placement.as_ref().err().map(|why| format!("for queue {queue}: {why}"))
        }
        Turn::GivenUp(workload) => {
            if may_let_go(pass) {
                delete(pass, &workload);
            }
            let why = "its last Workload goes when its pods have stopped";
            (!pass.job.policy.is_suspended()).then(|| format!("for queue {queue}: {why}"))
        }
        Turn::Missing => {
            if pass.state.workload_number == 0 {
                (pass.state.workload_number, pass.must_record) = (1, true);
            }
            Some(format!("for queue {queue}: {}", create(pass, queue, validity)))
        }
        Turn::Waiting(workload) => {
            if !(workload.is(EVICTED) && workload.is(QUOTA_RESERVED)) {
                follow_labels(pass, &workload);
            } else if !queue.is_empty() && may_let_go(pass) {
                // A job that has lost its label gets that back first, or it would then run outside its queue.
                write(pass, &workload, Verb::UpdateStatus(Box::new(reports::release(&workload, pass.stamp))));
            }
            let refusal = pass.actions.last().and_then(|last| pass.observed.ledger.refusal(last));
            let refused = refusal.map(|it| format!("; cannot update the Workload: {}", it.message));
            Some(workload.why_waiting() + &refused.unwrap_or_default())
        }
    };
    blocked::record(pass, why.map(|why| (QUEUED, crate::text::head(&format!("waiting {why}")))));
}

/// Returns what the job waits for meanwhile. The new Workload would not count pods that the last one left.
fn create(pass: &mut Pass, queue: &str, validity: &Validity) -> String {
    let (contents, priority) = match (validity, Priority::of(pass.job, pass.cluster)) {
        (Ok(contents), Ok(priority)) => (contents.clone(), priority),
        (Err(errors), _) => return format!("the spec must be corrected first: {errors}"),
        (_, Err(missing)) => return missing,
    };
    if !are_pods_gone(pass) {
        return "its Workload has gone, and it gets another when its pods have stopped".into();
    }
    let builder = Builder::of_new_job(pass.job.clone(), contents, pass.cluster.settings.clone());
    let workload = builder.workload(queue, priority, pass.state.workload_number, pass.state.admitted_seconds);
    let action =
        Action::create(Resource::Workload, workload_name(pass.job), Source::Ready(Box::new(workload)));
    let refused =
        pass.observed.ledger.refusal(&action).map(|it| format!("cannot create the Workload: {}", it.message));
    pass.actions.push(action);
    refused.unwrap_or_else(|| "its Workload is being made".into())
}

/// Passes on a new queue, priority or list of gates, as far as Kueue allows while the Workload has quota. Returns whether it does.
fn follow_labels(pass: &mut Pass, workload: &Workload) -> bool {
    let (old, is_free) = (&workload.body["spec"], !workload.is(QUOTA_RESERVED));
    let queue = pass.job.label(kueue::QUEUE).filter(|queue| is_free && *queue != workload.queue());
    let own_kind = Resource::WorkloadPriorityClass.kind();
    let priority = Priority::of(pass.job, pass.cluster).ok().filter(|new| {
        let may_change =
            is_free || [&new.class, &old["priorityClassRef"]].iter().all(|it| it["kind"] == own_kind);
        may_change && new.class != old["priorityClassRef"]
    });
    // Kueue lets gates be removed, and none be added.
    let wanted_gates =
        Vec::from_iter(pass.job.annotation(kueue::GATED_BY).unwrap_or_default().split(',').map(str::trim));
    let gates = workload.annotation(kueue::GATED_BY).split(',').map(str::trim).filter(|it| !it.is_empty());
    let (kept_gates, lifted_gates): (Vec<_>, Vec<_>) = gates.partition(|gate| wanted_gates.contains(gate));
    if queue.is_none() && priority.is_none() && lifted_gates.is_empty() {
        return false;
    }
    let mut body = workload.body.clone();
    let gates = (!kept_gates.is_empty()).then(|| kept_gates.join(","));
    json::set(&mut body, &["metadata", "annotations", kueue::GATED_BY], gates.into());
    json::set(&mut body, &["spec", "queueName"], queue.unwrap_or(workload.queue()).into());
    if let Some(Priority { class, value }) = priority {
        json::set(&mut body, &["spec", "priorityClassRef"], class);
        json::set(&mut body, &["spec", "priority"], value.into());
    }
    write(pass, workload, Verb::Update(Box::new(body)));
    true
}

/// For a job that may run. Kueue evicts one whose pods it does not know to be ready.
pub(super) fn report(pass: &mut Pass, turn: Turn, replicas: &ReplicaTable) {
    let Turn::Admitted(workload) = turn else { return };
    let is_ready = replicas.all().all(|standing| match standing {
        Standing::Live(pod) => pod.is_running() && (pod.ready || pod.are_running_containers_ready),
        Standing::Succeeded | Standing::Ignored => true,
        Standing::Failed(_) => replicas.incidents.iter().all(|incident| is_tolerated(pass.job, incident)),
        Standing::NoPod | Standing::Leaving(_) => false,
    });
    match reports::readiness(&workload, is_ready, pass.stamp) {
        Some(body) => write(pass, &workload, Verb::UpdateStatus(Box::new(body))),
        None => _ = follow_labels(pass, &workload),
    }
}

/// Gives the quota of a job that has ended back once no pod runs. Until then, returns how long pods may run on.
pub(super) fn finish(pass: &mut Pass, ending: &Ending) -> Option<i64> {
    let workload = workloads(pass).find(|it| it.number().is_some() && !it.is(FINISHED))?;
    if are_pods_gone(pass) {
        write(
            pass,
            &workload,
            Verb::UpdateStatus(Box::new(reports::finish(&workload, ending.has_succeeded, pass.stamp))),
        );
    }
    let wait = pass.job.policy.additions.stop_pods_after_seconds.unwrap_or(SECONDS_TO_FINISH);
    Some(if workload.lets_pods_run() { wait } else { 0 })
}
