//! Keeps a job, and if wanted its pods, up to date.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ListParams};
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use serde_json::json;
use training_api::Kind;
use training_api::jobset::Record;
use training_api::resources::Resource;

use super::changes::{changes, code_and_reason};
use super::{Job, job_sets};
use crate::cluster::{self, Cluster};
use crate::terminal::{self, BUSY, clean, paint};

enum Change {
    Job(Box<Event<DynamicObject>>),
    Record(Box<Event<DynamicObject>>),
    Pod(Box<Event<Pod>>),
}

fn changes_of_one(
    api: Api<DynamicObject>,
    name: String,
) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>> {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    changes(api.clone(), config, move || {
        let (api, name) = (api.clone(), name.clone());
        async move { Ok(Vec::from_iter(api.get_opt(&name).await?)) }
    })
}

pub(crate) struct Follower {
    /// As last seen, also once it is deleted.
    pub job: Job,
    pub is_deleted: bool,
    /// False if they were not asked for, or the user may not list them.
    pub has_pods_in_view: bool,
    pod_store: Writer<Pod>,
    /// The store's pods, by name, as of the last change.
    pods: Vec<Arc<Pod>>,
    is_job_listed: bool,
    is_cut_off: bool,
    changes: BoxStream<'static, Vec<watcher::Result<Change>>>,
}

impl Follower {
    pub(crate) fn of_job(cluster: &Cluster, job: Job) -> Follower {
        Follower::new(cluster, job, stream::empty().boxed())
    }

    pub(crate) async fn with_pods(cluster: &Cluster, job: Job) -> anyhow::Result<Follower> {
        let Some(pods) = job.pods(cluster).await? else { return Ok(Follower::of_job(cluster, job)) };
        let (api, selector) =
            (Api::<Pod>::namespaced(cluster.streams.clone(), &cluster.namespace), job.pod_selector());
        let changes = changes(api.clone(), watcher::Config::default().labels(&selector), move || {
            let (api, selection) = (api.clone(), ListParams::default().labels(&selector));
            async move { Ok(api.list(&selection).await?.items) }
        });
        let mut follower =
            Follower::new(cluster, job, changes.map_ok(|event| Change::Pod(event.into())).boxed());
        pods.into_iter().for_each(|pod| follower.pod_store.apply_watcher_event(&Event::Apply(pod)));
        follower.has_pods_in_view = true;
        follower.read_pod_store();
        Ok(follower)
    }

    fn new(cluster: &Cluster, job: Job, pods: BoxStream<'static, watcher::Result<Change>>) -> Follower {
        let api = cluster::jobs(&cluster.streams, job.kind, Some(&cluster.namespace));
        let own = changes_of_one(api, job.object.name_any()).map_ok(|event| Change::Job(event.into()));
        let record = (job.kind == Kind::JobSet).then(|| {
            let api = job_sets::api(&cluster.streams, Resource::Record, Some(&cluster.namespace));
            changes_of_one(api, job_sets::record_name(&job.object))
                .map_ok(|event| Change::Record(event.into()))
        });
        let own = stream::select(own, stream::iter(record).flatten());
        Follower {
            job,
            is_deleted: false,
            has_pods_in_view: false,
            pod_store: Writer::default(),
            pods: Vec::new(),
            is_job_listed: false,
            is_cut_off: false,
            changes: stream::select(own, pods).ready_chunks(1024).boxed(),
        }
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().map(Arc::as_ref).filter(|pod| self.job.owns(pod))
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_deleted || self.job.status.verdict().is_some()
    }

    /// Waits for news, through any outage of the API server. Loses none when cancelled.
    pub(crate) async fn changed(&mut self) -> anyhow::Result<()> {
        for change in self.changes.next().await.unwrap_or_default() {
            match change {
                Ok(Change::Job(event)) => self.job_changed(*event)?,
                Ok(Change::Record(event)) => self.record_changed(*event)?,
                Ok(Change::Pod(event)) => self.pod_store.apply_watcher_event(&event),
                Err(error) => self.watch_failed(error)?,
            }
        }
        self.read_pod_store();
        Ok(())
    }

    /// Takes the news until `is_reached` holds or the job is over. Returns false if neither came in time.
    pub(crate) async fn until(
        &mut self,
        limit: Duration,
        is_reached: impl Fn(&Job) -> bool,
    ) -> anyhow::Result<bool> {
        let wait = async {
            while !self.is_over() && !is_reached(&self.job) {
                self.changed().await?;
            }
            anyhow::Ok(())
        };
        Ok(tokio::time::timeout(limit, wait).await.ok().transpose()?.is_some())
    }

    /// Takes the news for this long.
    pub(crate) async fn follow_for(&mut self, time: Duration) -> anyhow::Result<()> {
        let end = tokio::time::Instant::now() + time;
        while let Ok(change) = tokio::time::timeout_at(end, self.changed()).await {
            change?;
        }
        Ok(())
    }

    fn job_changed(&mut self, event: Event<DynamicObject>) -> anyhow::Result<()> {
        let is_gone = matches!(event, Event::Delete(_));
        match event {
            Event::Init => self.is_job_listed = false,
            Event::InitDone => self.is_deleted |= !self.is_job_listed,
            Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) => {
                (self.is_job_listed, self.is_cut_off) = (true, false);
                let is_same = object.uid() == self.job.object.uid();
                self.is_deleted |= is_gone || !is_same;
                if is_same {
                    self.job = Job::with_record(self.job.kind, object, self.job.record.take())?;
                }
            }
        }
        Ok(())
    }

    fn record_changed(&mut self, event: Event<DynamicObject>) -> anyhow::Result<()> {
        if let Event::InitApply(record) | Event::Apply(record) = event {
            self.job =
                Job::with_record(self.job.kind, self.job.object.clone(), Some(Record::read(&json!(record))))?;
        }
        Ok(())
    }

    fn read_pod_store(&mut self) {
        self.pods = self.pod_store.as_reader().state();
        self.pods.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
    }

    fn watch_failed(&mut self, error: watcher::Error) -> anyhow::Result<()> {
        let (code, reason) = code_and_reason(&error);
        match code {
            // An API server that is starting also forbids, until it has read the roles.
            Some(401 | 403) if !self.is_cut_off => anyhow::bail!(reason),
            // The watch has expired, and a new list follows.
            Some(410) => {}
            _ if self.is_cut_off => {}
            _ => {
                self.is_cut_off = true;
                terminal::remark(&format!("{}: {}; trying again\n", paint(BUSY, "warning"), clean(&reason)));
            }
        }
        Ok(())
    }
}
