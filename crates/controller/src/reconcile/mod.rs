//! The loop that owns every job: it takes in what the watches report, plans, and sends.

mod backlog;
mod dispatch;
mod index;
mod intake;
mod pass;
mod patience;
mod tally;
mod window;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use backlog::Backlog;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use index::{Entry, Index, Key};
use intake::FeedState;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use training_api::Kind;
use training_plan::{Cluster, Settings};

use crate::api::Api;
use crate::events::Recorder;
use crate::feeds::{Feed, Report};
use crate::metrics::Load;
use crate::{Config, Metrics};

/// Passes between two looks at the watches and the replies.
const PASSES_PER_TURN: usize = 32;
/// Statuses that a backlog held up go out this many at a time, which leaves room for a verdict or a new job.
const YIELDED_IN_FLIGHT: usize = 16;
const GAUGE_INTERVAL: Duration = Duration::from_secs(1);

enum Reply {
    Action(dispatch::Sent),
    Status(Box<pass::Stored>),
}

/// One kind's status writes.
#[derive(Default)]
struct Stores {
    in_flight: Vec<(Key, Instant)>,
    /// Jobs that found no room.
    waiting: VecDeque<Key>,
    /// Jobs whose status lets the actions of others go first.
    yielding: BTreeSet<Key>,
}

impl Stores {
    fn next_in_line(&mut self, has_backlog: bool) -> Option<Key> {
        let has_room = !has_backlog && self.in_flight.len() < YIELDED_IN_FLIGHT;
        self.waiting.pop_front().or_else(|| if has_room { self.yielding.pop_first() } else { None })
    }
}

pub(crate) struct Reconciler {
    api: Api,
    cluster: Cluster,
    events: Recorder,
    metrics: Metrics,
    index: Index,
    feeds: HashMap<Feed, FeedState>,
    /// Hashes of the UIDs of our objects in feeds that mostly show other people's, which spares a search for each.
    owned: HashSet<u64>,
    /// The kinds whose feeds are all in step.
    ready: Vec<Kind>,
    stores: HashMap<Kind, Stores>,
    threads: usize,
    /// Jobs with actions to send, the next one first.
    rotation: VecDeque<Key>,
    actions_in_flight: usize,
    backlog: Backlog,
    replies: FuturesUnordered<BoxFuture<'static, Reply>>,
}

impl Reconciler {
    pub(crate) fn new(
        api: Api,
        config: &Config,
        settings: Arc<Settings>,
        events: Recorder,
        metrics: Metrics,
    ) -> Self {
        let threads = config.threads.max(1);
        config.kinds.iter().for_each(|kind| metrics.enable(*kind, threads));
        Reconciler {
            api,
            cluster: Cluster { settings, ..Cluster::default() },
            events,
            index: Index::new(metrics.clone()),
            metrics,
            feeds: Feed::all(config).into_iter().map(|feed| (feed, FeedState::default())).collect(),
            owned: HashSet::new(),
            ready: Vec::new(),
            stores: config.kinds.iter().map(|kind| (*kind, Stores::default())).collect(),
            threads,
            rotation: VecDeque::new(),
            actions_in_flight: 0,
            backlog: Backlog::default(),
            replies: FuturesUnordered::new(),
        }
    }

    pub(crate) async fn run(mut self, mut reports: mpsc::Receiver<Report>) {
        let mut next_gauges = Instant::now();
        let mut timer = std::pin::pin!(sleep_until(next_gauges));
        loop {
            tokio::select! {
                report = reports.recv() => match report {
                    Some(report) => self.take_in(report),
                    None => return,
                },
                Some(reply) = self.replies.next() => self.take_reply(reply),
                () = &mut timer => {}
            }
            // One pass then covers all that has arrived.
            for _ in 0..reports.len() {
                reports.try_recv().into_iter().for_each(|report| self.take_in(report));
            }
            while let Some(Some(reply)) = self.replies.next().now_or_never() {
                self.take_reply(reply);
            }

            let now = Instant::now();
            self.admit_waiting(now);
            for _ in 0..PASSES_PER_TURN {
                let Some((key, due)) = self.index.pop_due(now) else { break };
                self.pass(&key, due);
                self.index.get(&key).into_iter().for_each(Entry::pack);
            }
            self.dispatch();
            self.backlog = self.backlog.after(!self.rotation.is_empty(), now);
            self.events.release(if self.backlog.lasts(now) { patience::FOR_BACKLOG } else { Duration::ZERO });
            if now >= next_gauges {
                self.update_gauges(now);
                next_gauges = now + GAUGE_INTERVAL;
            }
            let next =
                [self.index.next_due(), self.backlog.end()].into_iter().flatten().fold(next_gauges, Ord::min);
            if next != timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(next);
            }
        }
    }

    fn take_reply(&mut self, reply: Reply) {
        match reply {
            Reply::Action(sent) => self.action_answered(sent),
            Reply::Status(stored) => self.status_answered(*stored),
        }
    }

    fn update_gauges(&self, now: Instant) {
        for (kind, stores) in &self.stores {
            let ages = || stores.in_flight.iter().map(|(_, began)| now.saturating_duration_since(*began));
            let load = Load {
                due: (self.index.count_due(*kind, now) + stores.waiting.len()) as i64,
                storing: stores.in_flight.len() as i64,
                total_age: ages().sum(),
                longest_age: ages().max().unwrap_or_default(),
            };
            self.metrics.set_load(*kind, load);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_that_yielded_goes_last_and_leaves_room() {
        for (has_backlog, in_flight, expected) in [
            (false, 0, &["urgent", "yielded"][..]),
            (false, YIELDED_IN_FLIGHT - 1, &["urgent", "yielded"]),
            (false, YIELDED_IN_FLIGHT, &["urgent"]),
            (true, 0, &["urgent"]),
        ] {
            let mut stores = Stores {
                in_flight: vec![("busy".into(), Instant::now()); in_flight],
                waiting: ["urgent".into()].into(),
                yielding: ["yielded".into()].into(),
            };
            let line: Vec<_> = std::iter::from_fn(|| stores.next_in_line(has_backlog)).collect();
            assert_eq!(
                line.iter().map(|key| &**key).collect::<Vec<_>>(),
                expected,
                "{has_backlog} {in_flight}"
            );
        }
    }
}
