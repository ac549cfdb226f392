//! Applies what the watches report to the index.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use tokio::time::Instant;
use training_api::{Job, Kind};
use training_plan::{Event, Observed, Phase};

use super::Reconciler;
use super::index::{is_newer, job_ref, key_of};
use crate::api::ApiError;
use crate::feeds::{Change, Feed, Item, Owner, Report};

#[derive(Default)]
pub(super) struct FeedState {
    is_in_step: bool,
    /// The last error, until the feed works again.
    error: Option<u16>,
    listing: Option<Listing>,
}

struct Listing {
    began: Instant,
    /// Hashes of the UIDs listed; what the index holds beyond these went while no watch ran.
    seen: HashSet<u64>,
}

fn hash(uid: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    uid.hash(&mut hasher);
    hasher.finish()
}

fn identity(item: &Item) -> Option<&str> {
    match item {
        Item::Job(job) => Some(&job.metadata.uid),
        Item::UnreadableJob(meta, _) => Some(&meta.uid),
        Item::Pod(_, pod) => Some(&pod.uid),
        Item::Object(_, object) => Some(&object.uid),
        Item::Priority(name, _) => Some(name),
        Item::Foreign(_) => None,
    }
}

impl Reconciler {
    pub(super) fn take_in(&mut self, Report { feed, changes }: Report) {
        for change in changes {
            let Some(state) = self.feeds.get_mut(&feed) else { return };
            match change {
                Change::Saw(item) => {
                    let listed_since = state.listing.as_mut().map(|listing| {
                        listing.seen.extend(identity(&item).map(hash));
                        listing.began
                    });
                    self.saw(feed, item, listed_since);
                    continue;
                }
                Change::Lost(item) => {
                    self.lost(feed, item);
                    continue;
                }
                Change::ListBegan(began) => {
                    (state.is_in_step, state.listing) =
                        (false, Some(Listing { began, seen: HashSet::new() }));
                }
                Change::ListEnded | Change::Resumed => {
                    if state.error.take().is_some() {
                        tracing::info!("{} can be watched again", describe(feed));
                    }
                    state.is_in_step = true;
                    state.listing.take().inspect(|listing| self.sweep(feed, &listing.seen));
                }
                Change::Failed(error) => {
                    state.is_in_step &= !matches!(error.code, 403 | 404);
                    if state.error.replace(error.code) != Some(error.code) {
                        explain(feed, &error);
                    }
                }
            }
            self.update_readiness();
        }
    }

    /// A job is planned only from complete lists, or a missing pod would look lost.
    fn update_readiness(&mut self) {
        for kind in Kind::ALL {
            let Some(jobs) = self.feeds.get(&Feed::Jobs(kind)) else { continue };
            self.metrics.set_available(kind, jobs.is_in_step);
            let is_usable = |(feed, state): (&Feed, &FeedState)| {
                !feed.serves(kind) || state.is_in_step || (feed.is_optional() && state.error.is_some())
            };
            if !self.feeds.iter().all(is_usable) {
                self.ready.retain(|ready| *ready != kind);
            } else if !self.ready.contains(&kind) {
                self.ready.push(kind);
                let keys = self.index.select(|entry| entry.kind == kind);
                tracing::info!(kind = kind.name(), jobs = keys.len(), "the controller is running");
                self.wake_all(keys);
            }
        }
    }

    fn wake_all(&mut self, keys: Vec<super::Key>) {
        let now = Instant::now();
        keys.iter().for_each(|key| self.index.wake(key, now));
    }

    fn saw(&mut self, feed: Feed, item: Item, listed_since: Option<Instant>) {
        match (item, feed) {
            (Item::Job(job), Feed::Jobs(kind)) => self.saw_job(kind, job, listed_since),
            (Item::UnreadableJob(meta, error), Feed::Jobs(kind)) => {
                self.index.clear_job(&key_of(&meta));
                let message = format!("the job is left alone until its status is corrected: {error}");
                self.events.record(
                    &job_ref(kind, &meta),
                    Event::warning(format!("{kind}FailedValidation"), message),
                );
            }
            (Item::Pod(owner, pod), _) => {
                let is_echo = pod.phase == Phase::Pending && pod.trouble.is_none() && pod.deletion.is_none();
                self.update(&owner, is_echo, |observed| observed.saw_pod(pod));
            }
            (Item::Object(owner, object), _) => {
                self.owned.extend(feed.is_optional().then(|| hash(&object.uid)));
                self.update(&owner, object.body.is_none(), |observed| observed.saw_object(object));
            }
            // Someone may have taken its owner or its labels away. A list settles that at its end.
            (Item::Foreign(uid), Feed::Owned(resource)) if listed_since.is_none() => {
                if feed.is_optional() && !self.owned.remove(&hash(&uid)) {
                    return;
                }
                let keys = self.index.select(|entry| entry.observed.retain(resource, |known| known != &*uid));
                self.wake_all(keys);
            }
            (Item::Priority(name, value), _) => _ = self.cluster.priorities.insert(name, value),
            _ => {}
        }
    }

    /// A job older than the reply to our last write is never planned from.
    fn saw_job(&mut self, kind: Kind, job: Box<Job>, listed_since: Option<Instant>) {
        let entry = self.index.get_or_add(kind, &key_of(&job.metadata));
        // A fresh list is right even when versions went back, as they do when etcd is restored.
        let is_fresh = listed_since.is_some() && !entry.is_storing && entry.last_stored < listed_since;
        if is_fresh || entry.job.as_ref().is_none_or(|known| is_newer(&job, known)) {
            self.index.set_job(kind, job);
        }
    }

    fn update(&mut self, owner: &Owner, is_echo: bool, change: impl FnOnce(&mut Observed) -> bool) {
        if !self.stores.contains_key(&owner.kind) {
            return;
        }
        let entry = self.index.get_or_add(owner.kind, &owner.key);
        let has_changed = change(&mut entry.observed);
        if entry.job.is_none() {
            entry.observed.forget_departed(usize::MAX);
            if entry.observed.is_empty() {
                self.index.remove(&owner.key);
            }
        } else if has_changed {
            let delay = entry.pass_delay(is_echo, Timestamp::now());
            self.index.wake(&owner.key, Instant::now() + delay);
        }
    }

    fn lost(&mut self, feed: Feed, item: Item) {
        match item {
            Item::Job(job) => self.index.remove(&key_of(&job.metadata)),
            Item::UnreadableJob(meta, _) => self.index.remove(&key_of(&meta)),
            Item::Pod(owner, pod) => self.update(&owner, false, |observed| observed.lost_pod(pod)),
            Item::Object(owner, object) => {
                self.owned.remove(&hash(&object.uid));
                self.update(&owner, false, |observed| observed.lost_object(&object))
            }
            Item::Priority(name, _) => _ = self.cluster.priorities.remove(&name),
            foreign @ Item::Foreign(_) => self.saw(feed, foreign, None),
        }
    }

    fn sweep(&mut self, feed: Feed, seen: &HashSet<u64>) {
        let is_listed = |uid: &str| seen.contains(&hash(uid));
        match feed {
            Feed::Jobs(kind) => {
                let is_gone = |job: &Job| !is_listed(&job.metadata.uid);
                for key in
                    self.index.select(|entry| entry.kind == kind && entry.job.as_deref().is_some_and(is_gone))
                {
                    self.index.remove(&key);
                }
            }
            Feed::Owned(resource) => {
                let keys = self.index.select(|entry| entry.observed.retain(resource, is_listed));
                self.wake_all(keys);
            }
            Feed::PriorityClasses => self.cluster.priorities.retain(|name, _| is_listed(name)),
        }
    }
}

fn describe(feed: Feed) -> &'static str {
    match feed {
        Feed::Jobs(kind) => kind.name(),
        Feed::Owned(resource) => resource.kind(),
        Feed::PriorityClasses => "PriorityClass",
    }
}

fn explain(feed: Feed, error: &ApiError) {
    let name = describe(feed);
    match (feed, error.code) {
        (Feed::Jobs(_), 404) => tracing::warn!(
            "skipping {name} until its CRD serves kubeflow.org/v1: the CRD is missing, or belongs to another operator"
        ),
        (Feed::Jobs(_), 403) => {
            tracing::warn!(%error, "skipping {name} until the operator's role lets it list and watch them")
        }
        (Feed::PriorityClasses, 403) => {
            tracing::info!("PriorityClasses are forbidden to the operator, so all count as 0")
        }
        _ => tracing::warn!(%error, "cannot watch {name}; trying again"),
    }
}
