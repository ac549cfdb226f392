//! Every job with the objects that carry its name, and the way to kube's queue for the jobs that need a pass.
//!
//! kube's `Store` cannot find the pods of one job, so it holds only the jobs' names and the rest is here.

use std::borrow::Cow;
use std::collections::HashMap;

use kube::api::ObjectMeta;
use kube::runtime::reflector::{Store, store};
use kube::runtime::watcher::Event;
use tokio::sync::mpsc;
use training_api::{Job, Kind};

use crate::entry::Entry;
use crate::job::JobKey;
use crate::metrics::Metrics;

/// A job as kube's store and queue know it.
#[derive(Clone, Debug)]
pub(crate) struct JobName(pub(crate) ObjectMeta);

impl kube::Resource for JobName {
    type DynamicType = Kind;
    type Scope = kube::core::NamespaceResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group().into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.version().into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0
    }
}

/// What one kind's applier reads.
pub(crate) struct Queue {
    pub(crate) kind: Kind,
    pub(crate) names: Store<JobName>,
    pub(crate) wakes: mpsc::UnboundedReceiver<JobKey>,
}

struct KindState {
    names: store::Writer<JobName>,
    wakes: mpsc::UnboundedSender<JobKey>,
    /// Its jobs and their objects have all been listed.
    is_complete: bool,
}

pub(crate) struct Index {
    entries: HashMap<JobKey, Box<Entry>>,
    kinds: HashMap<Kind, KindState>,
    metrics: Metrics,
}

impl Index {
    pub(crate) fn new(kinds: &[Kind], metrics: Metrics) -> (Index, Vec<Queue>) {
        let (kinds, queues) = kinds
            .iter()
            .map(|&kind| {
                let (mut names, (sender, wakes)) = (store::Writer::new(kind), mpsc::unbounded_channel());
                // The applier need not wait for the store, since `is_complete` holds passes back.
                names.apply_watcher_event(&Event::InitDone);
                let queue = Queue { kind, names: names.as_reader(), wakes };
                ((kind, KindState { names, wakes: sender, is_complete: false }), queue)
            })
            .unzip();
        (Index { entries: HashMap::new(), kinds, metrics }, queues)
    }

    pub(crate) fn get(&mut self, key: &JobKey) -> Option<&mut Entry> {
        self.entries.get_mut(key).map(Box::as_mut)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().map(Box::as_ref)
    }

    pub(crate) fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.values_mut().map(Box::as_mut)
    }

    /// The way to make any change that may add or remove a job or its last object. `None` for a kind that is off.
    pub(crate) fn update<T>(&mut self, key: &JobKey, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let kind = self.kinds.get_mut(&key.kind)?;
        let entry = self
            .entries
            .entry(key.clone())
            .or_insert_with(|| Box::new(Entry::new(key.clone(), kind.wakes.clone())));
        let result = change(entry);
        if entry.is_unused() {
            self.entries.remove(key);
        }
        Some(result)
    }

    /// Like [`Index::update`], for a change to the job itself, which the gauges and kube's store must follow.
    pub(crate) fn update_job(&mut self, key: &JobKey, change: impl FnOnce(&mut Entry)) {
        let metrics = self.metrics.clone();
        let count = |entry: &Entry, by| {
            entry.job().inspect(|job| metrics.count_job(key.kind, &job.status, by)).is_some()
        };
        let existence = self.update(key, |entry| {
            let existed = count(entry, -1);
            change(entry);
            (existed, count(entry, 1))
        });
        let event = match existence {
            Some((false, true)) => Event::Apply,
            Some((true, false)) => Event::Delete,
            _ => return,
        };
        let (name, namespace) = (Some(key.name.to_string()), Some(key.namespace.to_string()));
        if let Some(kind) = self.kinds.get_mut(&key.kind) {
            kind.names.apply_watcher_event(&event(JobName(ObjectMeta {
                name,
                namespace,
                ..ObjectMeta::default()
            })));
        }
    }

    pub(crate) fn wake_supervised(&mut self) {
        self.entries.values_mut().filter(|entry| entry.is_supervised()).for_each(|entry| entry.wake());
    }

    pub(crate) fn wake_queued(&mut self) {
        let is_queued = |job: &Job| !job.metadata.labels.is_empty() && job.status.verdict().is_none();
        self.entries_mut().filter(|entry| entry.job().is_some_and(is_queued)).for_each(Entry::wake);
    }

    pub(crate) fn wake_unfinished(&mut self) {
        let is_unfinished = |job: &Job| job.status.verdict().is_none();
        self.entries_mut().filter(|entry| entry.job().is_some_and(is_unfinished)).for_each(Entry::wake);
    }

    pub(crate) fn is_complete(&self, kind: Kind) -> bool {
        self.kinds.get(&kind).is_some_and(|kind| kind.is_complete)
    }

    pub(crate) fn set_complete(&mut self, kind: Kind, is_complete: bool) {
        let Some(state) = self.kinds.get_mut(&kind) else { return };
        if !std::mem::replace(&mut state.is_complete, is_complete) && is_complete {
            let entries = self.entries.values_mut().filter(|entry| entry.key().kind == kind);
            let jobs = entries.map(|entry| entry.wake()).count();
            tracing::info!(kind = kind.name(), jobs, "the controller is running");
        }
    }
}
