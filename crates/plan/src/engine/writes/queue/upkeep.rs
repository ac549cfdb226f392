//! Makes a job's Workload, keeps it up to date, and gives its quota back.

use training_api::kueue;
use training_api::resources::Resource;

use super::turn::{Turn, delete, workloads, write};
use crate::action::{Action, Source, Verb};
use crate::build::Builder;
use crate::build::kueue::{EVICTED, FINISHED, Priority, QUOTA_RESERVED, Workload, reports, workload_name};
use crate::engine::decision::Validity;
use crate::engine::facts::Facts;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::engine::rules::is_tolerated;
use crate::engine::writes::Writes;
use crate::json;
use crate::model::{Ending, Obstacle};

/// How long pods that must not stay may run on after their job has ended, unless it says otherwise.
pub(crate) const SECONDS_TO_FINISH: i64 = 30;

/// Whether no pod of the job holds anything, or can come to. One on a lost node counts until its grace period ends.
fn are_pods_gone(facts: &Facts) -> bool {
    let creates =
        facts.observed.ledger.pending_creates(facts.now).filter(|(resource, ..)| *resource == Resource::Pod);
    let straggler = creates.map(|(.., until)| until).max().inspect(|until| facts.recheck_at(*until));
    let unfinished =
        Vec::from_iter(facts.pods.iter().copied().chain(facts.spares()).filter(|pod| !pod.is_finished()));
    straggler.is_none()
        && unfinished.into_iter().all(|pod| {
            pod.is_node_silent && pod.deletion.is_some_and(|asked| facts.is_past(asked, pod.grace_seconds))
        })
}

/// For a job that is suspended or held. Returns what it waits for.
pub(crate) fn wait_for_admission(
    facts: &Facts,
    turn: Turn,
    validity: &Validity,
    may_release: bool,
    writes: &mut Writes,
) -> Option<(Obstacle, String)> {
    let may_let_go = || may_release && are_pods_gone(facts);
    let queue = facts.job.label(kueue::QUEUE).unwrap_or_default();
    let why = match turn {
        Turn::Unqueued => None,
        Turn::Barred(reason, why) => return Some((reason, why)),
        Turn::LeftToKueue(workload) => (!workload.lets_pods_run()).then(|| workload.why_waiting()),
        Turn::Unknown | Turn::Admitted(_) => {
            facts.placement.as_ref().err().map(|why| format!("for queue {queue}: {why}"))
        }
        Turn::GivenUp(workload) => {
            if may_let_go() {
                delete(&workload, writes);
            }
            let why = "its last Workload goes when its pods have stopped";
            (!facts.job.policy.is_suspended()).then(|| format!("for queue {queue}: {why}"))
        }
        Turn::Missing => Some(format!("for queue {queue}: {}", create(facts, queue, validity, writes))),
        Turn::Waiting(workload) => {
            if !(workload.is(EVICTED) && workload.is(QUOTA_RESERVED)) {
                pass_on_edits(facts, &workload, writes);
            } else if !queue.is_empty() && may_let_go() {
                // A job that has lost its label gets that back first, or it would then run outside its queue.
                write(
                    &workload,
                    Verb::UpdateStatus(Box::new(reports::release(&workload, facts.stamp))),
                    writes,
                );
            }
            let refusal = writes.single.last().and_then(|last| facts.observed.ledger.refusal(last));
            let refused = refusal.map(|it| format!("; cannot update the Workload: {}", it.message));
            Some(workload.why_waiting() + &refused.unwrap_or_default())
        }
    };
    why.map(|why| (Obstacle::Queued, crate::text::head(&format!("waiting {why}"))))
}

/// Returns what the job waits for meanwhile. Old pods must go first, since the new Workload would not count them.
fn create(facts: &Facts, queue: &str, validity: &Validity, writes: &mut Writes) -> String {
    let (contents, priority) = match (validity, Priority::of(facts.job, facts.cluster)) {
        (Ok(contents), Ok(priority)) => (contents.clone(), priority),
        (Err(errors), _) => return format!("the spec must be corrected first: {errors}"),
        (_, Err(missing)) => return missing,
    };
    if !are_pods_gone(facts) {
        return "its Workload has gone, and it gets another when its pods have stopped".into();
    }
    let builder = Builder::of_new_job(facts.job.clone(), contents, facts.cluster.settings.clone());
    let workload =
        builder.workload(queue, priority, facts.state.workload_number, facts.state.admitted_seconds);
    let action =
        Action::create(Resource::Workload, workload_name(facts.job), Source::Ready(Box::new(workload)));
    let refused = facts
        .observed
        .ledger
        .refusal(&action)
        .map(|it| format!("cannot create the Workload: {}", it.message));
    writes.single.push(action);
    refused.unwrap_or_else(|| "its Workload is being made".into())
}

/// Passes on a new queue, priority or list of gates, as far as Kueue allows while the Workload has quota.
fn pass_on_edits(facts: &Facts, workload: &Workload, writes: &mut Writes) {
    let (old, is_free) = (&workload.body["spec"], !workload.is(QUOTA_RESERVED));
    let queue = facts.job.label(kueue::QUEUE).filter(|queue| is_free && *queue != workload.queue());
    let own_kind = Resource::WorkloadPriorityClass.kind();
    let priority = Priority::of(facts.job, facts.cluster).ok().filter(|new| {
        let may_change =
            is_free || [&new.class, &old["priorityClassRef"]].iter().all(|it| it["kind"] == own_kind);
        may_change && new.class != old["priorityClassRef"]
    });
    // Kueue lets gates be removed, and none be added.
    let wanted_gates =
        Vec::from_iter(facts.job.annotation(kueue::GATED_BY).unwrap_or_default().split(',').map(str::trim));
    let gates = workload.annotation(kueue::GATED_BY).split(',').map(str::trim).filter(|it| !it.is_empty());
    let (kept_gates, lifted_gates): (Vec<_>, Vec<_>) = gates.partition(|gate| wanted_gates.contains(gate));
    if queue.is_none() && priority.is_none() && lifted_gates.is_empty() {
        return;
    }
    let mut body = workload.body.clone();
    let gates = (!kept_gates.is_empty()).then(|| kept_gates.join(","));
    json::set(&mut body, &["metadata", "annotations", kueue::GATED_BY], gates.into());
    json::set(&mut body, &["spec", "queueName"], queue.unwrap_or(workload.queue()).into());
    if let Some(Priority { class, value }) = priority {
        json::set(&mut body, &["spec", "priorityClassRef"], class);
        json::set(&mut body, &["spec", "priority"], value.into());
    }
    write(workload, Verb::Update(Box::new(body)), writes);
}

/// For a job that may run. Kueue evicts one whose pods it does not know to be ready.
pub(crate) fn report_readiness(facts: &Facts, turn: Turn, replicas: &ReplicaTable, writes: &mut Writes) {
    let Turn::Admitted(workload) = turn else { return };
    let is_ready = replicas.all().all(|standing| match standing {
        Standing::Live(pod) => pod.is_running() && (pod.ready || pod.are_running_containers_ready),
        Standing::Succeeded | Standing::Ignored => true,
        Standing::Failed(_) => replicas.incidents.iter().all(|incident| is_tolerated(facts.job, incident)),
        Standing::NoPod | Standing::Deferred | Standing::Leaving(_) => false,
    });
    match reports::readiness(&workload, is_ready, facts.stamp) {
        Some(body) => write(&workload, Verb::UpdateStatus(Box::new(body)), writes),
        None => pass_on_edits(facts, &workload, writes),
    }
}

/// Gives the quota of a job that has ended back once no pod runs. Until then, returns how long pods may run on.
pub(crate) fn finish(facts: &Facts, ending: &Ending, writes: &mut Writes) -> Option<i64> {
    let workload = workloads(facts).find(|it| it.number().is_some() && !it.is(FINISHED))?;
    if are_pods_gone(facts) {
        write(
            &workload,
            Verb::UpdateStatus(Box::new(reports::finish(&workload, ending.has_succeeded, facts.stamp))),
            writes,
        );
    }
    let wait = facts.job.policy.additions.stop_pods_after_seconds.unwrap_or(SECONDS_TO_FINISH);
    Some(if workload.lets_pods_run() { wait } else { 0 })
}
