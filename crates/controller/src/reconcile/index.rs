//! Every job with what it owns, by the job's namespace and UID, and when each is due for a pass.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use training_api::{Job, JobMeta, JobStatus, Kind};
use training_plan::Observed;

use super::dispatch::Outbox;
use crate::Metrics;
use crate::api::JobRef;
use crate::feeds::job_key;

pub(super) type Key = Arc<str>;

const ROUTINE_DELAY: Duration = Duration::from_millis(500);

pub(super) struct Entry {
    pub(super) key: Key,
    pub(super) kind: Kind,
    /// Absent while only the job's objects have been seen.
    pub(super) job: Option<Box<Job>>,
    pub(super) observed: Observed,
    /// Present while there is something to send or to await.
    pub(super) outbox: Option<Box<Outbox>>,
    /// The reasons of the notices that stand.
    pub(super) notices: Vec<String>,
    /// Since when the stored status has been out of date.
    pub(super) stale_since: Option<Instant>,
    pub(super) last_stored: Option<Instant>,
    pub(super) last_answered: Option<Instant>,
    pub(super) failed_stores: u32,
    pub(super) is_storing: bool,
    /// It is in line for a status write.
    pub(super) awaits_room: bool,
    /// No pass comes sooner, so that a large job's many events share passes.
    pub(super) rests_until: Instant,
    due: Option<Instant>,
    /// A finished job's status while nothing reads it: as text it takes half the memory.
    packed_status: Option<Box<str>>,
}

impl Entry {
    /// The reply to a write of ours, or its echo in a watch, needs no pass yet while more are to come.
    pub(super) fn pass_delay(&self, is_routine: bool, now: Timestamp) -> Duration {
        match is_routine && (self.outbox.is_some() || self.observed.awaits_creates(now)) {
            true => ROUTINE_DELAY,
            false => Duration::ZERO,
        }
    }

    pub(super) fn pack(&mut self) {
        if let Some(job) = self.job.as_mut().filter(|job| job.status.verdict().is_some())
            && let Ok(text) = serde_json::to_string(&job.status)
        {
            (job.status, self.packed_status) = (JobStatus::default(), Some(text.as_str().into()));
        }
    }

    fn unpack(&mut self) -> &mut Entry {
        let status = self.packed_status.take().map(|text| serde_json::from_str(&text));
        match (status, &mut self.job) {
            (Some(Ok(status)), Some(job)) => job.status = status,
            // Without its verdict the job would start again.
            (Some(Err(_)), job) => *job = None,
            _ => {}
        }
        self
    }
}

pub(super) fn key_of(meta: &JobMeta) -> String {
    job_key(&meta.namespace, &meta.uid)
}

pub(super) fn job_ref(kind: Kind, meta: &JobMeta) -> Arc<JobRef> {
    Arc::new(JobRef {
        kind,
        namespace: meta.namespace.clone(),
        name: meta.name.clone(),
        uid: meta.uid.clone(),
    })
}

/// Resource versions are integers that grow; any other form is taken to be newer.
pub(super) fn is_newer(job: &Job, than: &Job) -> bool {
    let version = |job: &Job| job.metadata.resource_version.parse::<u128>().ok();
    version(job).zip(version(than)).is_none_or(|(job, than)| job > than)
}

pub(super) struct Index {
    entries: HashMap<Key, Box<Entry>>,
    schedule: BTreeSet<(Instant, Key)>,
    metrics: Metrics,
}

impl Index {
    pub(super) fn new(metrics: Metrics) -> Index {
        Index { entries: HashMap::new(), schedule: BTreeSet::new(), metrics }
    }

    pub(super) fn get(&mut self, key: &str) -> Option<&mut Entry> {
        self.entries.get_mut(key).map(|entry| entry.unpack())
    }

    /// Unlike [`Index::get`], this and [`Index::select`] may give a job without its status.
    pub(super) fn get_or_add(&mut self, kind: Kind, key: &str) -> &mut Entry {
        let key = self.entries.get(key).map_or_else(|| Key::from(key), |entry| entry.key.clone());
        self.entries.entry(key.clone()).or_insert_with(|| {
            Box::new(Entry {
                key,
                kind,
                job: None,
                observed: Observed::default(),
                outbox: None,
                notices: Vec::new(),
                stale_since: None,
                last_stored: None,
                failed_stores: 0,
                is_storing: false,
                awaits_room: false,
                last_answered: None,
                rests_until: Instant::now(),
                due: None,
                packed_status: None,
            })
        })
    }

    /// The keys of the entries for which `pick` holds.
    pub(super) fn select(&mut self, mut pick: impl FnMut(&mut Entry) -> bool) -> Vec<Key> {
        self.entries.values_mut().filter_map(|entry| pick(entry).then(|| entry.key.clone())).collect()
    }

    pub(super) fn set_job(&mut self, kind: Kind, mut job: Box<Job>) {
        let entry = self.get_or_add(kind, &key_of(&job.metadata));
        // An owner reference may have named the wrong kind.
        entry.kind = kind;
        let old = entry.unpack().job.take();
        if let Some(old) = &old {
            job.status.restore_additions(&old.status);
            if old.metadata.generation != job.metadata.generation {
                entry.observed.retry_refused(Timestamp::now());
            }
        }
        job.shrink_if_finished();
        let key = entry.key.clone();
        old.inspect(|old| self.metrics.count_job(kind, &old.status, -1));
        self.metrics.count_job(kind, &job.status, 1);
        let entry = self.get_or_add(kind, &key);
        entry.job = Some(job);
        entry.pack();
        self.wake(&key, Instant::now());
    }

    /// Keeps what the job owns and stops all work on it.
    pub(super) fn clear_job(&mut self, key: &str) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.unpack().outbox = None;
        entry.job.take().inspect(|job| self.metrics.count_job(entry.kind, &job.status, -1));
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.clear_job(key);
        if let Some(entry) = self.entries.remove(key) {
            entry.due.inspect(|due| _ = self.schedule.remove(&(*due, entry.key.clone())));
        }
    }

    /// Makes a job due at `time`, unless it is due sooner.
    pub(super) fn wake(&mut self, key: &str, time: Instant) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let time = time.max(entry.rests_until);
        if entry.due.is_none_or(|due| time < due) {
            entry.due.replace(time).inspect(|due| _ = self.schedule.remove(&(*due, entry.key.clone())));
            self.schedule.insert((time, entry.key.clone()));
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.schedule.first().map(|(due, _)| *due)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<(Key, Instant)> {
        self.next_due().filter(|due| *due <= now)?;
        let (due, key) = self.schedule.pop_first()?;
        self.entries.get_mut(&key)?.due = None;
        Some((key, due))
    }

    pub(super) fn count_due(&self, kind: Kind, now: Instant) -> usize {
        let due = self.schedule.iter().take_while(|(due, _)| *due <= now);
        due.filter(|(_, key)| self.entries.get(key).is_some_and(|entry| entry.kind == kind)).count()
    }
}

#[cfg(test)]
mod tests {
    use training_plan::{Cluster, Outcome, plan};

    use super::*;

    #[test]
    fn only_routine_news_waits_and_only_while_a_create_is_unseen() {
        let job = r#"{"metadata": {"name": "owl"}, "spec": {"jaxReplicaSpecs": {"Worker": {
            "template": {"spec": {"containers": [{"name": "jax", "image": "train:1"}]}}}}}}"#;
        let (job, now) = (serde_json::from_str(job).unwrap(), Timestamp::UNIX_EPOCH);
        let mut index = Index::new(Metrics::register(&prometheus::Registry::new()).unwrap());
        let entry = index.get_or_add(Kind::Jax, "owl");
        let delays = |entry: &Entry| [true, false].map(|is_routine| entry.pass_delay(is_routine, now));
        assert_eq!(delays(entry), [Duration::ZERO; 2]);

        let create = &plan(Kind::Jax, &job, &entry.observed, &Cluster::default(), now).actions[0];
        let ticket = entry.observed.sent(create);
        entry.observed.answered(create, ticket, Outcome::Done, now);
        assert_eq!(delays(entry), [ROUTINE_DELAY, Duration::ZERO]);
    }
}
