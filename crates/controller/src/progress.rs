//! Follows what changes in running jobs without any pass: their programs' progress, and their time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use training_api::Activity;
use training_plan::OwnerId;

use crate::context::Context;
use crate::index::{Entry, Index};

const TICK: Duration = Duration::from_secs(1);
/// For the whole cluster. With more than 600 jobs that report, each is stored less often than every 30 seconds.
const PROGRESS_WRITES_A_TICK: usize = 20;

pub(crate) async fn follow(context: Arc<Context>) {
    let began = context.now();
    loop {
        sleep(TICK).await;
        let (mut index, now) = (context.index.lock(), context.now());
        give_turns(&mut index, now);
        index.entries_mut().for_each(|entry| _ = count_time(&context, entry, began, now));
    }
}

/// The jobs whose progress was stored longest ago go first.
fn give_turns(index: &mut Index, now: Timestamp) {
    let waiting =
        index.entries_mut().filter_map(|entry| Some((entry.tracker.progress_awaits_turn(now)?, entry)));
    let mut waiting = Vec::from_iter(waiting);
    waiting.sort_by_key(|(stored, _)| *stored);
    for (_, entry) in waiting.into_iter().take(PROGRESS_WRITES_A_TICK) {
        entry.tracker.give_progress_its_turn();
        entry.wake();
    }
}

/// A counter cannot give back the training that turns out to have been a stall. So it then stands still until the
/// job has made that time up.
fn count_time(context: &Context, entry: &mut Entry, began: Timestamp, now: Timestamp) -> Option<()> {
    let job = entry.tracker.job()?;
    let (id, totals) = (OwnerId::of(&job.metadata.uid), job.status.time_spent.as_ref()?.totals(now));
    entry.time_counted.take_if(|(known, _)| *known != id);
    // The last leader has counted the past of an older job.
    let is_new =
        job.metadata.creation_timestamp.is_some_and(|created| created.as_second() >= began.as_second());
    let (_, counted) = entry.time_counted.get_or_insert((id, if is_new { [0; 5] } else { totals }));
    for ((activity, total), counted) in Activity::ALL.into_iter().zip(totals).zip(counted) {
        if total > *counted {
            context.metrics.count_time(
                &entry.key,
                activity,
                total.abs_diff(std::mem::replace(counted, total)),
            );
        }
    }
    Some(())
}
