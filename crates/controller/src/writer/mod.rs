//! Sends the writes that a job's last pass asked for.
//!
//! A job asks for as many slots as its window allows, and takes each write from its tracker only when the slot
//! is there. So a newer plan replaces what has not been sent, and a write that waits takes no memory.

mod request;
mod ssh_keys;

use std::sync::Arc;

use training_api::resources::Resource;
use training_plan::{Action, Lane, Outcome, Ticket};

use crate::context::Context;
use crate::index::Entry;
use crate::job::{JobKey, JobRef};
use crate::slots::Slot;
use crate::tally::Tally;
use request::Answer;

pub(crate) fn start_sending(context: &Arc<Context>, entry: &mut Entry) {
    for lane in Lane::BOTH {
        for _ in 0..entry.window.admit(lane, entry.tracker.unsent_writes(lane)) {
            let slot = context.write_slots[lane as usize].take(&entry.key.namespace);
            let (shared, key) = (context.clone(), entry.key.clone());
            context.spawn(async move { Box::pin(send_one(&shared, &key, lane, slot.await)).await });
        }
    }
}

async fn send_one(context: &Arc<Context>, key: &JobKey, lane: Lane, _slot: Slot) {
    let next = context.index.lock().get(key).and_then(|entry| {
        entry.window.got_slot(lane);
        Some((entry.job_ref()?, entry.tracker.next_write(lane, context.now())?))
    });
    let sent = match next {
        Some((job, (action, ticket))) => {
            Some((request::perform(&context.api, &job, &action).await, job, action, ticket))
        }
        None => None,
    };
    context.index.lock().update(key, |entry| {
        entry.window.freed_slot(lane);
        if let Some((answer, job, action, ticket)) = sent {
            take_answer(context, entry, job, &action, ticket, answer);
        }
        start_sending(context, entry);
        if entry.tracker.is_done_sending() {
            report(context, entry.tally.take());
            entry.wake();
        }
    });
}

fn take_answer(
    context: &Context,
    entry: &mut Entry,
    job: JobRef,
    action: &Action,
    ticket: Ticket,
    answer: Answer,
) {
    let is_new_refusal = entry.tracker.answered(action, ticket, answer.outcome.clone(), context.now());
    report(context, entry.tally.take_if(|tally| tally.job != job));
    let tally = entry.tally.get_or_insert_with(|| Box::new(Tally::new(job)));
    if let Outcome::Refused(refusal) = answer.outcome {
        entry.window.refused();
        context.metrics.count_retry(entry.key.kind);
        if is_new_refusal {
            tally.add_refused(action, refusal);
        }
        return entry.wake();
    }
    entry.window.succeeded();
    if answer.took_effect {
        tally.add_done(action);
        if action.resource == Resource::Job {
            context.metrics.count_deletion(&entry.key);
        }
    }
}

fn report(context: &Context, tally: Option<Box<Tally>>) {
    if let Some(tally) = tally {
        let job = tally.job.clone();
        tally.into_events().for_each(|event| context.events.record(&job, event));
    }
}
