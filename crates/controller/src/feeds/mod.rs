//! Runs one of kube's watchers for each collection. Its paged list is a consistent read, so it is never older
//! than the last leader's writes.

mod feed;
mod health;
mod intake;
mod restore;
mod shared;
mod watched;

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use training_api::resources::Resource;
use training_api::retry::Delays;

use crate::context::Context;
use feed::Feed;
use health::FeedHealth;
use intake::Sighting;
use restore::RestoreAlarm;
use watched::{HasMetadata, Watched};

/// A page is held whole, and more than once, while it is decoded.
const PAGE_SIZE: u32 = 250;
/// A node lists its images, and is several times the size of a pod.
const NODES_PAGE_SIZE: u32 = 50;
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// For a refusal or a refused connection, which cost the API server next to nothing.
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// For a list that took long to fail.
const LONGEST_RETRY_OF_SLOW_LIST: Duration = Duration::from_secs(60);
/// A feed that has had no error for this long starts its delays afresh.
const RECOVERY: Duration = Duration::from_secs(30);

struct Feeds {
    context: Arc<Context>,
    client: kube::Client,
    health: Mutex<FeedHealth>,
    restore: RestoreAlarm,
}

pub(crate) fn start(context: &Arc<Context>, tasks: &mut JoinSet<()>) {
    let all = Feed::all(&context.config);
    let feeds = Arc::new(Feeds {
        context: context.clone(),
        client: context.api.0.for_watchers(),
        health: Mutex::new(FeedHealth::new(&all)),
        restore: RestoreAlarm::default(),
    });
    for feed in all {
        match feed.resource {
            Resource::Pod => tasks.spawn(feeds.clone().list_and_watch(feed, intake::pod)),
            _ => tasks.spawn(feeds.clone().list_and_watch(feed, intake::other)),
        };
    }
    tasks.spawn(async move { feeds.restore.run(&feeds.context).await });
}

impl Feeds {
    async fn list_and_watch<T>(self: Arc<Self>, feed: Feed, take_in: fn(&Context, Feed, T, Sighting))
    where
        T: HasMetadata + DeserializeOwned + Clone + Debug + Send + Sync + 'static,
    {
        let context = &*self.context;
        let api = kube::Api::<Watched<T>>::all_with(
            self.client.clone(),
            &feed.path(context.config.namespace.as_deref()),
        );
        let page_size = if feed.resource == Resource::Node { NODES_PAGE_SIZE } else { PAGE_SIZE };
        let new_watcher =
            || watcher(api.clone(), feed.selection(&context.config).page_size(page_size)).boxed();
        let (mut events, mut restores) = (new_watcher(), self.restore.rings.subscribe());
        // Hashes, since a list may show a hundred thousand UIDs.
        let (mut listed, hasher) = (HashSet::new(), RandomState::new());
        let (mut list_began, mut failures, mut last_retry) = (Instant::now(), 0, Instant::now());
        loop {
            let event = tokio::select! {
                Some(event) = events.next() => event,
                _ = restores.changed() => {
                    events = new_watcher();
                    continue;
                }
            };
            let (Watched { object, .. }, sighting) = match event {
                Ok(Event::Init) => {
                    (list_began, listed) = (Instant::now(), HashSet::new());
                    self.health.lock().set_listed(context, feed, false);
                    continue;
                }
                Ok(Event::InitDone) => {
                    let listed = std::mem::take(&mut listed);
                    intake::forget_unlisted(context, feed, |identity| {
                        listed.contains(&hasher.hash_one(identity))
                    });
                    self.health.lock().set_listed(context, feed, true);
                    continue;
                }
                Ok(Event::InitApply(watched)) => {
                    listed.insert(hasher.hash_one(intake::identity(feed, watched.object.metadata())));
                    (watched, Sighting::Listed(list_began))
                }
                Ok(Event::Apply(watched)) => (watched, Sighting::Changed),
                Ok(Event::Delete(watched)) => (watched, Sighting::Deleted),
                Err(error) => {
                    let is_list = matches!(error, watcher::Error::InitialListFailed(_));
                    let list_took = if is_list { list_began.elapsed() } else { Duration::ZERO };
                    if self.report(feed, error) {
                        events = new_watcher();
                    }
                    failures = if is_list || last_retry.elapsed() < RECOVERY { failures + 1 } else { 1 };
                    sleep(retry_delay(failures, list_took).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                    last_retry = Instant::now();
                    continue;
                }
            };
            if !matches!(sighting, Sighting::Listed(_)) {
                self.health.lock().recovered(feed);
            }
            if feed.resource == Resource::Pod {
                self.restore.saw_pod_version(&object.metadata().resource_version);
            }
            take_in(context, feed, object, sighting);
        }
    }

    /// Returns whether the watch cannot go on from its version. The watcher itself lists again only after a 410.
    fn report(&self, feed: Feed, error: watcher::Error) -> bool {
        use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
        let (code, message) = match error {
            WatchError(status)
            | InitialListFailed(kube::Error::Api(status))
            | WatchStartFailed(kube::Error::Api(status))
            | WatchFailed(kube::Error::Api(status)) => (status.code, status.message),
            other => (0, other.to_string()),
        };
        // The collection is forbidden or gone, or the version is too new.
        let is_lost = matches!(code, 403 | 404 | 504);
        let mut health = self.health.lock();
        if code != 410 {
            health.failed(&self.context, feed, code, &message);
        }
        if is_lost {
            health.set_listed(&self.context, feed, false);
        }
        is_lost
    }
}

/// A list that fails slowly burdens the API server, so it waits longer the longer it took.
fn retry_delay(failures: u32, list_took: Duration) -> Duration {
    let after_slow_list = Delays::doubling(list_took, (list_took * 8).min(LONGEST_RETRY_OF_SLOW_LIST));
    let earlier = failures.saturating_sub(1);
    Delays::doubling(FIRST_RETRY, LONGEST_RETRY).after(earlier).max(after_slow_list.after(earlier))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_retry_waits_and_a_slow_list_waits_longest() {
        for (failures, took, expected) in [
            (1, 0, 200),
            (2, 0, 400),
            (1000, 0, 3000),
            (1000, 5, 3000),
            (1, 4000, 4000),
            (3, 4000, 16_000),
            (9, 60_000, 60_000),
        ] {
            assert_eq!(
                retry_delay(failures, Duration::from_millis(took)).as_millis(),
                expected,
                "{failures} {took}"
            );
        }
    }
}
