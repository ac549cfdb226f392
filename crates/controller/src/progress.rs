//! Keeps up with what changes in running jobs without any pass: their programs' progress and pace, and their time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use training_plan::Observed;

use crate::context::Context;
use crate::index::Index;
use crate::metrics::JobFigures;

const TICK: Duration = Duration::from_secs(1);
/// For the whole cluster. With more than 600 jobs that report, each is stored less often than every 30 seconds.
const PROGRESS_WRITES_A_TICK: usize = 20;

pub(crate) async fn keep_current(context: Arc<Context>) {
    let began = context.now();
    loop {
        sleep(TICK).await;
        let (mut index, now) = (context.index.lock(), context.now());
        give_turns(&mut index, now);
        for entry in index.entries_mut() {
            entry.observe(Observed::review_timings);
            if let Some(figures) =
                entry.uncounted_figures(began, now).filter(|it| *it != JobFigures::default())
            {
                context.metrics.count_figures(entry.key(), figures);
            }
        }
    }
}

/// The jobs whose progress was stored longest ago go first.
fn give_turns(index: &mut Index, now: Timestamp) {
    let waiting = index.entries_mut().filter_map(|entry| Some((entry.progress_awaits_turn(now)?, entry)));
    let mut waiting = Vec::from_iter(waiting);
    waiting.sort_by_key(|(stored, _)| *stored);
    for (_, entry) in waiting.into_iter().take(PROGRESS_WRITES_A_TICK) {
        entry.give_progress_its_turn();
    }
}
