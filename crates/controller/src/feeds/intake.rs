//! Applies what the watches show to the index.

use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;
use training_api::jobset::Record;
use training_api::resources::Resource;
use training_api::{Job, Kind};
use training_plan::pod_object::PodObject;
use training_plan::{Event, Metadata, Object, Observed};

use super::feed::Feed;
use super::shared;
use super::watched::RawObject;
use crate::context::Context;
use crate::entry::Entry;
use crate::index::Index;
use crate::job::JobKey;
use crate::nodes;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sighting {
    /// In a list that was asked for at this time.
    Listed(Instant),
    Changed,
    Deleted,
}

impl Sighting {
    fn listed(self) -> Option<Instant> {
        if let Sighting::Listed(asked) = self { Some(asked) } else { None }
    }
}

pub(super) fn pod(context: &Context, _: Feed, pod: PodObject, sighting: Sighting) {
    let mut index = context.index.lock();
    let Some(key) = home(&mut index, Resource::Pod, &pod.metadata) else { return };
    let pod = pod.into_record();
    observe(&mut index, &key, |observed| match sighting {
        Sighting::Deleted => observed.lost_pod(pod),
        _ => observed.saw_pod(pod),
    });
}

pub(super) fn other(context: &Context, feed: Feed, object: RawObject, sighting: Sighting) {
    let (resource, metadata) = (feed.resource, &object.metadata);
    if let Some(kind) = feed.job_kind() {
        return job(context, kind, &object, sighting);
    }
    match resource {
        Resource::Node => {
            return nodes::health::take_in(
                context,
                &metadata.name,
                object.json.get(),
                sighting == Sighting::Deleted,
            );
        }
        Resource::Record => return record(context, &object, sighting),
        Resource::TrainJob => return train_job(context, &object, sighting),
        _ => {}
    }
    if resource.is_shared_by_jobs() {
        return shared::take_in(context, resource, &object, sighting == Sighting::Deleted);
    }
    let mut index = context.index.lock();
    let Some(key) = home(&mut index, resource, metadata) else { return };
    observe(&mut index, &key, |observed| match (sighting, resource) {
        (Sighting::Deleted, _) => observed.lost_object(resource, &metadata.name, &metadata.uid),
        (_, Resource::Service) => observed.saw_object(Object::new(resource, metadata, None)),
        _ => observed.saw_object(Object::new(resource, metadata, body(&object))),
    });
}

/// An object that gets updated is kept whole, since upstream's role may replace it but not patch it.
fn body(object: &RawObject) -> Option<Box<str>> {
    let mut body: Value = serde_json::from_str(object.json.get()).ok()?;
    body["metadata"].as_object_mut()?.remove("managedFields");
    // A finished Workload may be kept for months, and only its status is read.
    let mut conditions = body["status"]["conditions"].as_array().into_iter().flatten();
    if conditions.any(|it| it["type"] == "Finished" && it["status"] == "True") {
        body["status"].as_object_mut()?.retain(|name, _| name == "conditions");
        body["spec"].take();
    }
    Some(body.to_string().into())
}

fn observe(index: &mut Index, key: &JobKey, change: impl FnOnce(&mut Observed) -> bool) {
    index.update(key, |entry| entry.observe(change));
}

/// The job name to file an object under. If it was under another before its owner or labels changed, it leaves there.
fn home(index: &mut Index, resource: Resource, metadata: &Metadata) -> Option<JobKey> {
    let Metadata { name, namespace, uid, labels, .. } = metadata;
    // A user's own Service may have the job as its owner.
    let job = metadata.job().filter(|_| resource != Resource::Service || metadata.is_labelled());
    let home = job.map(|(kind, job)| JobKey::new(kind, namespace, job));
    if metadata.is_labelled() && job.is_some_and(|(_, job)| job == labels.job) {
        return home;
    }
    // The name of each of a job's objects starts with the job's.
    let prefixes = name.match_indices('-').map(|(end, _)| &name[..end]).chain([name.as_str()]);
    for prefix in prefixes {
        let (namespace, prefix) = (Arc::<str>::from(&**namespace), Arc::<str>::from(prefix));
        for kind in Kind::ALL {
            let key = JobKey { kind, namespace: namespace.clone(), name: prefix.clone() };
            let holds_it = |entry: &mut Entry| entry.observed().uid_of(resource, name) == Some(uid);
            if Some(&key) != home.as_ref() && index.get(&key).is_some_and(holds_it) {
                observe(index, &key, |observed| observed.retain(resource, |known| known != uid));
            }
        }
    }
    home
}

fn job(context: &Context, kind: Kind, RawObject { metadata, json }: &RawObject, sighting: Sighting) {
    let key = JobKey::new(kind, &metadata.namespace, &metadata.name);
    context.index.lock().update_job(&key, |entry| {
        if sighting == Sighting::Deleted {
            return entry.lose_job();
        }
        match Job::read(kind, json.get()) {
            Ok(job) if job.is_anothers_job_set() => entry.lose_job(),
            Ok(job) => entry.saw_job(job, sighting.listed(), context.now()),
            Err(error) => {
                entry.lose_job();
                let message = format!("the job is left alone until its status is corrected: {error}");
                let event = Event::warning(format!("{kind}FailedValidation"), message);
                context.events.record(&key.with_uid(&metadata.uid), event);
            }
        }
    });
}

fn record(context: &Context, RawObject { metadata, json }: &RawObject, sighting: Sighting) {
    let key = JobKey::new(Kind::JobSet, &metadata.namespace, &metadata.labels.job);
    context.index.lock().update_job(&key, |entry| match sighting {
        Sighting::Deleted => entry.retain_records(|uid| uid != metadata.uid, context.now()),
        _ => {
            let record = Record::read(&serde_json::from_str(json.get()).unwrap_or_default());
            entry.saw_record(record, sighting.listed(), context.now())
        }
    });
}

fn train_job(context: &Context, RawObject { metadata, json }: &RawObject, sighting: Sighting) {
    let key = JobKey::new(Kind::JobSet, &metadata.namespace, &metadata.name);
    observe(&mut context.index.lock(), &key, |observed| match sighting {
        Sighting::Deleted => observed.lost_object(Resource::TrainJob, &metadata.name, &metadata.uid),
        _ => observed.saw_train_job(metadata, &serde_json::from_str(json.get()).unwrap_or_default()),
    });
}

/// What a list is compared by: the UID, except where only the name is kept.
pub(super) fn identity(feed: Feed, metadata: &Metadata) -> &str {
    match feed.resource {
        Resource::Node => &metadata.name,
        shared if shared.is_shared_by_jobs() => shared::key(shared, metadata),
        _ => &metadata.uid,
    }
}

/// Forgets what a complete list did not show, for it went while no watch ran.
pub(super) fn forget_unlisted(context: &Context, feed: Feed, is_listed: impl Fn(&str) -> bool) {
    if feed.resource == Resource::Node {
        return context.cluster.lock().node_health.retain(is_listed);
    }
    if feed.resource.is_shared_by_jobs() {
        return shared::retain(context, feed.resource, is_listed);
    }
    let mut index = context.index.lock();
    let is_concerned = |entry: &&Entry| match feed.job_kind() {
        Some(kind) => {
            entry.key().kind == kind && entry.job().is_some_and(|job| !is_listed(&job.metadata.uid))
        }
        None => true,
    };
    for key in Vec::from_iter(index.entries().filter(is_concerned).map(|entry| entry.key().clone())) {
        match feed.resource {
            Resource::Job => index.update_job(&key, Entry::lose_job),
            Resource::Record => {
                index.update_job(&key, |entry| entry.retain_records(&is_listed, context.now()))
            }
            resource => observe(&mut index, &key, |observed| observed.retain(resource, &is_listed)),
        }
    }
}
