//! Every job with the objects that carry its name, and the way to kube's queue for the jobs that need a pass.
//!
//! kube's `Store` cannot find the pods of one job, so it holds only the jobs' names and the rest is here.

use std::borrow::Cow;
use std::collections::HashMap;

use kube::api::ObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store, store};
use kube::runtime::watcher::Event;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use training_api::supervision::Order;
use training_api::{GROUP, Job, Kind};
use training_plan::{LogRequest, OwnerId, Tracker};

use crate::job::{JobKey, JobRef};
use crate::metrics::Metrics;
use crate::tally::Tally;
use crate::window::Window;

/// A job as kube's store and queue know it.
#[derive(Clone, Debug)]
pub(crate) struct JobName(pub(crate) ObjectMeta);

impl kube::Resource for JobName {
    type DynamicType = Kind;
    type Scope = kube::core::NamespaceResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group(_: &Kind) -> Cow<'_, str> {
        GROUP.into()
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
    pub(crate) wakes: mpsc::UnboundedReceiver<ObjectRef<JobName>>,
}

pub(crate) struct Entry {
    pub(crate) key: JobKey,
    pub(crate) tracker: Tracker,
    /// Set from a wake until the pass, so that a thousand changes queue the job once.
    pub(crate) woken_at: Option<Instant>,
    /// No pass comes sooner: the last one was long, or its status could not be stored.
    pub(crate) no_pass_before: Instant,
    pub(crate) status_write: StatusWriteState,
    pub(crate) window: Window,
    /// The writes since the job last had none to send.
    pub(crate) tally: Option<Box<Tally>>,
    pub(crate) is_reading_pod_events: bool,
    /// What the last pass asks of the job's supervisors. Absent until it has had one.
    pub(crate) orders: Option<watch::Sender<Option<Order>>>,
    /// The seconds of each activity that the metrics have, and the job that they are of.
    pub(crate) time_counted: Option<(OwnerId, [i64; 5])>,
    wakes: mpsc::UnboundedSender<ObjectRef<JobName>>,
}

#[derive(Default)]
pub(crate) struct StatusWriteState {
    pub(crate) under_way_since: Option<Instant>,
    pub(crate) last_answered: Option<Instant>,
    pub(crate) failures_in_a_row: u32,
    /// Those read for a status that has to be planned again.
    pub(crate) logs: Option<Vec<(LogRequest, String)>>,
}

impl Entry {
    pub(crate) fn job_ref(&self) -> Option<JobRef> {
        self.tracker.job().map(|job| self.key.with_uid(&job.metadata.uid))
    }

    pub(crate) fn wake(&mut self) {
        if self.woken_at.is_none() && self.tracker.job().is_some() {
            self.woken_at = Some(Instant::now());
            let name = ObjectRef::new_with(&self.key.name, self.key.kind).within(&self.key.namespace);
            // The queue goes only when the whole controller does.
            let _ = self.wakes.send(name);
        }
    }

    /// Wakes the job even if it was told to wait.
    pub(crate) fn wake_at_once(&mut self) {
        (self.woken_at, self.no_pass_before) = (None, Instant::now());
        self.wake();
    }

    pub(crate) fn give_order(&mut self, order: Option<Order>) {
        if order.is_some() || self.orders.is_some() {
            let orders = self.orders.get_or_insert_default();
            orders.send_if_modified(|known| std::mem::replace(known, order) != *known);
        }
    }

    fn is_unused(&self) -> bool {
        self.tracker.is_empty() && self.window.is_empty() && self.status_write.under_way_since.is_none()
    }
}

struct KindState {
    names: store::Writer<JobName>,
    wakes: mpsc::UnboundedSender<ObjectRef<JobName>>,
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
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            Box::new(Entry {
                key: key.clone(),
                tracker: Tracker::new(key.kind),
                woken_at: None,
                no_pass_before: Instant::now(),
                status_write: StatusWriteState::default(),
                window: Window::default(),
                tally: None,
                is_reading_pod_events: false,
                orders: None,
                time_counted: None,
                wakes: kind.wakes.clone(),
            })
        });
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
            entry.tracker.job().inspect(|job| metrics.count_job(key.kind, &job.status, by)).is_some()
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
        self.entries.values_mut().filter(|entry| entry.orders.is_some()).for_each(|entry| entry.wake());
    }

    pub(crate) fn wake_queued(&mut self) {
        let is_queued = |job: &Job| !job.metadata.labels.is_empty() && job.status.verdict().is_none();
        self.entries_mut().filter(|entry| entry.tracker.job().is_some_and(is_queued)).for_each(Entry::wake);
    }

    pub(crate) fn wake_unfinished(&mut self) {
        let is_unfinished = |job: &Job| job.status.verdict().is_none();
        self.entries_mut()
            .filter(|entry| entry.tracker.job().is_some_and(is_unfinished))
            .for_each(Entry::wake);
    }

    pub(crate) fn is_complete(&self, kind: Kind) -> bool {
        self.kinds.get(&kind).is_some_and(|kind| kind.is_complete)
    }

    pub(crate) fn set_complete(&mut self, kind: Kind, is_complete: bool) {
        let Some(state) = self.kinds.get_mut(&kind) else { return };
        if !std::mem::replace(&mut state.is_complete, is_complete) && is_complete {
            let entries = self.entries.values_mut().filter(|entry| entry.key.kind == kind);
            let jobs = entries.map(|entry| entry.wake()).count();
            tracing::info!(kind = kind.name(), jobs, "the controller is running");
        }
    }
}
