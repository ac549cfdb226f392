//! Sends the writes that a job's last pass asked for.
//!
//! A job asks for as many slots as its window allows, and takes each write from its tracker only when the slot
//! is there. So a newer plan replaces what has not been sent, and a write that waits takes no memory.

mod request;
mod ssh_keys;

use std::sync::Arc;

use futures::future::OptionFuture;
use training_api::resources::Resource;
use training_plan::{Lane, Outcome};

use crate::context::Context;
use crate::entry::Entry;
use crate::job::JobKey;
use crate::slots::Slot;
use crate::tally::Tally;

pub(crate) fn start_sending(context: &Arc<Context>, entry: &mut Entry) {
    for lane in Lane::BOTH {
        for _ in 0..entry.slots_wanted(lane) {
            let slot = context.write_slots[lane as usize].take(&entry.key().namespace);
            let (shared, key) = (context.clone(), entry.key().clone());
            context.spawn(async move { Box::pin(send_one(&shared, &key, lane, slot.await)).await });
        }
    }
}

async fn send_one(context: &Arc<Context>, key: &JobKey, lane: Lane, _slot: Slot) {
    let next = context.index.lock().get(key).and_then(|entry| entry.next_write(lane, context.now()));
    let answer =
        OptionFuture::from(next.as_ref().map(|(job, action, _)| request::perform(&context.api, job, action)))
            .await;
    context.index.lock().update(key, |entry| {
        if let Some((sent, answer)) = next.zip(answer) {
            let (_, action, _) = &sent;
            match answer.outcome {
                Outcome::Refused(_) => context.metrics.count_retry(key.kind),
                _ if answer.took_effect && action.resource == Resource::Job && action.is_removal() => {
                    context.metrics.count_deletion(key)
                }
                _ => {}
            }
            report(context, entry.write_answered(&sent, answer.outcome, answer.took_effect, context.now()));
        }
        report(context, entry.free_slot(lane));
        start_sending(context, entry);
    });
}

fn report(context: &Context, tally: Option<Box<Tally>>) {
    if let Some(tally) = tally {
        let job = tally.job.clone();
        tally.into_events().for_each(|event| context.events.record(&job, event));
    }
}
