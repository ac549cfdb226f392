//! The model of the API server.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use training_api::Job;
use training_api::jobset::Record;
use training_api::resources::Resource;
use training_plan::pod_object::PodObject;
use training_plan::{
    Action, Metadata, Object, Outcome, OwnerId, PodLookup, Refusal, RefusalCause, StatusChange, StatusWrite,
    Stored, Verb,
};

use crate::checks;
use crate::hardware::{self, Hardware};
use crate::history::History;
use crate::in_place::checks::Attempts;
use crate::job_set::Statuses;
use crate::kueue::{self, Kueue};
use crate::pod::{GRACE_SECONDS, Pod, whole_second};
use crate::spec::Spec;

pub(crate) const JOB_UID: &str = "job";

#[derive(Clone, Debug)]
pub(crate) enum Seen<T> {
    Present(T),
    Gone(T),
}

/// What one operator's watches have yet to deliver. They are in order within themselves, not with one another.
#[derive(Default)]
pub(crate) struct Watches {
    pub(crate) jobs: VecDeque<Job>,
    pub(crate) records: VecDeque<Seen<Record>>,
    pub(crate) pods: VecDeque<Seen<PodObject>>,
    pub(crate) objects: VecDeque<Seen<Object>>,
}

pub(crate) struct World {
    pub(crate) now: Timestamp,
    pub(crate) spec: Spec,
    /// A JobSet has the status of its record here.
    pub(crate) job: Job,
    pub(crate) statuses: Statuses,
    pub(crate) pods: BTreeMap<String, Pod>,
    pub(crate) objects: BTreeMap<(Resource, String), Object>,
    pub(crate) has_full_quota: bool,
    pub(crate) has_full_nodes: bool,
    pub(crate) is_training_over: bool,
    /// One for each operator. There are two during a rolling update.
    pub(crate) watches: Vec<Watches>,
    pub(crate) history: History,
    pub(crate) attempts: Attempts,
    pub(crate) kueue: Kueue,
    pub(crate) hardware: Hardware,
    pub(crate) writes: usize,
    version: u64,
    is_traced: bool,
}

pub(crate) fn refused(cause: RefusalCause) -> Outcome {
    Outcome::Refused(Refusal { cause, message: String::new(), retry_after: SignedDuration::ZERO })
}

impl World {
    pub(crate) fn new(spec: Spec, is_traced: bool) -> World {
        let mut world = World {
            now: Timestamp::constant(1_800_000_000, 0),
            spec,
            job: Job::default(),
            statuses: Statuses::default(),
            pods: BTreeMap::new(),
            objects: BTreeMap::new(),
            has_full_quota: false,
            has_full_nodes: false,
            is_training_over: false,
            watches: Vec::new(),
            history: History::default(),
            attempts: Attempts::default(),
            kueue: Kueue::default(),
            hardware: Hardware::default(),
            writes: 0,
            version: 0,
            is_traced,
        };
        (world.job.metadata.name, world.job.metadata.uid) = ("j".into(), JOB_UID.into());
        if world.spec.is_queued {
            world.job.metadata.labels.push((training_api::kueue::QUEUE.into(), "team".into()));
        }
        world.job.metadata.creation_timestamp =
            world.spec.job_set.as_ref().map(|_| crate::operator::clock(&world));
        world.edit(|_| {});
        world
    }

    pub(crate) fn trace(&self, what: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:.3} {}", self.now, what());
        } else {
            crate::digest::add(what);
        }
    }

    pub(crate) fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }

    /// A finished job adopts no pod, so only the operator that saw one lose its owner knows of it.
    pub(crate) fn has_ended_with_an_orphan(&self) -> bool {
        self.job.status.verdict().is_some()
            && self.pods.values().any(|pod| pod.object.metadata.owner().is_none())
    }

    pub(crate) fn own_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(|pod| !pod.is_foreign)
    }

    pub(crate) fn has_old_pods(&self) -> bool {
        let epoch = self.job.status.tracking.as_ref().map_or(0, |tracking| tracking.epoch);
        self.own_pods().any(|pod| pod.epoch() < epoch && pod.is_watched())
    }

    pub(crate) fn advance_to(&mut self, time: Timestamp) {
        if self.has_old_pods() {
            self.history.waited_for_old_pods(self.now, time);
        }
        self.now = time;
    }

    pub(crate) fn publish_job(&mut self) {
        self.job.metadata.resource_version = self.next_version();
        let job = self.job_as_watched();
        self.watches.iter_mut().for_each(|watch| watch.jobs.push_back(job.clone()));
    }

    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut Spec)) {
        change(&mut self.spec);
        self.trace(|| format!("spec {:?}", self.spec));
        self.job.spec = serde_json::value::to_raw_value(&self.spec.to_json()).ok();
        self.job.metadata.generation += 1;
        self.publish_job();
    }

    pub(crate) fn publish_pod(&mut self, seen: Seen<PodObject>) {
        self.watches.iter_mut().for_each(|watch| watch.pods.push_back(seen.clone()));
    }

    pub(crate) fn change_pod(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        let version = self.next_version();
        let Some(pod) = self.pods.get_mut(name) else { return };
        let before = pod.clone();
        change(pod);
        pod.object.metadata.resource_version = version;
        let pod = pod.clone();
        self.trace(|| {
            format!(
                "pod {name} {} {} {:?} deletion={:?}",
                pod.uid(),
                pod.object.status.phase,
                pod.exit,
                pod.deletion()
            )
        });
        self.history.pod_changed(&pod);
        if pod.is_watched() {
            self.publish_pod(Seen::Present(pod.object));
        } else if before.is_watched() {
            self.publish_pod(Seen::Gone(before.object));
        }
    }

    pub(crate) fn remove_pod(&mut self, name: &str) {
        let Some(mut pod) = self.pods.remove(name) else { return };
        self.trace(|| format!("pod {name} {} is gone", pod.uid()));
        self.history.pod_removed(&pod, &self.job.status);
        pod.mark_deleted(self.now, 0);
        if pod.is_watched() {
            self.publish_pod(Seen::Gone(pod.object));
        }
    }

    /// A pod with no running kubelet's work to undo goes at once.
    pub(crate) fn delete_pod(&mut self, name: &str) {
        let now = self.now;
        match self.pods.get(name) {
            Some(pod) if pod.deletion().is_some() => {}
            Some(pod) if pod.is_finished() || !pod.is_bound() => self.remove_pod(name),
            _ => self.change_pod(name, |pod| pod.mark_deleted(now, GRACE_SECONDS)),
        }
    }

    pub(crate) fn add_pod(&mut self, mut pod: Pod) {
        let name = pod.name().to_string();
        pod.object.metadata.uid = format!("uid{}", self.next_version());
        pod.object.metadata.creation_timestamp = Some(whole_second(self.now));
        if !pod.is_foreign {
            checks::pod_create(self, &pod);
        }
        self.pods.insert(name.clone(), pod);
        self.change_pod(&name, |_| {});
    }

    fn repair(&mut self, name: &str, patch: &Value) {
        let patch: Metadata =
            serde_json::from_value(patch["metadata"].clone()).expect("a patch has metadata");
        let is_current =
            |pod: &&Pod| [&*pod.object.metadata.resource_version, ""].contains(&&*patch.resource_version);
        let Some(pod) = self.pods.get(name).filter(is_current) else { return };
        assert!(!pod.is_foreign, "nothing foreign: {name} was adopted");
        self.change_pod(name, |pod| {
            (pod.object.metadata.labels, pod.object.metadata.owner_references) =
                (patch.labels, patch.owner_references)
        });
    }

    /// Returns nothing after a conflict.
    pub(crate) fn store(&mut self, write: &StatusWrite) -> Option<Stored> {
        let mut are_gone = true;
        if let Some(missing) = &write.change.missing {
            for name in missing.names() {
                let finding = self
                    .pods
                    .get(name)
                    .map_or(PodLookup::Another, |pod| missing.examine(&pod.object.metadata));
                are_gone &= finding == PodLookup::Another;
                if let PodLookup::Unlabelled(patch) = finding {
                    self.repair(name, &patch);
                }
            }
        }
        let is_current = match self.spec.job_set {
            Some(_) => self.is_record_current(write),
            None => write.version == self.job.metadata.resource_version,
        };
        if !is_current || !are_gone {
            return None;
        }
        self.trace(|| format!("status {}", serde_json::json!(write.change.status)));
        let StatusChange { must_precede_actions, missing, logs, events, .. } = &write.change;
        self.trace(|| format!("with {must_precede_actions} {missing:?} {logs:?} {events:?}"));
        hardware::check_status_write(self, &write.change.status);
        checks::status_write(self, &write.change);
        self.writes += 1;
        self.job.status = write.change.status.clone();
        if self.spec.job_set.is_some() {
            return Some(Stored::Record(Box::new(self.put_record(write))));
        }
        self.publish_job();
        Some(Stored::Job(Box::new(self.job.clone())))
    }

    pub(crate) fn apply(&mut self, action: &Action) -> Outcome {
        self.trace(|| {
            format!("apply {} {} {:.70}", action.resource.kind(), action.name, format!("{:?}", action.verb))
        });
        crate::digest::add(|| match &action.verb {
            Verb::Create(recipe) => recipe.build().to_string(),
            other => format!("{other:?}"),
        });
        self.writes += 1;
        match action.resource {
            Resource::Pod if action.name.contains("spare") => {
                hardware::apply(self, &action.name, &action.verb)
            }
            Resource::Pod => self.apply_to_pod(&action.name, &action.verb),
            Resource::ServiceAccount => Outcome::Done,
            Resource::Job if let Verb::UpdateStatus(body) = &action.verb => self.publish_status(body),
            resource => self.apply_to_object(resource, &action.name, &action.verb),
        }
    }

    fn apply_to_pod(&mut self, name: &str, verb: &Verb) -> Outcome {
        let pod = self.pods.get(name).cloned();
        if let Verb::Delete { uid, .. } | Verb::ForceDelete { uid, .. } | Verb::Stop { uid } = verb {
            assert!(self.history.life(uid).is_some(), "nothing foreign: {name} {uid} was never ours");
            if pod.as_ref().is_none_or(|pod| pod.uid() != &**uid) {
                return Outcome::Done;
            }
        }
        match (verb, pod) {
            (Verb::Create(_), Some(pod)) if pod.is_foreign || pod.object.metadata.owner().is_none() => {
                return refused(RefusalCause::NameTaken);
            }
            (Verb::Create(recipe), Some(pod)) => {
                if !pod.is_watched() {
                    self.repair(name, &recipe.build());
                }
                return Outcome::Postponed;
            }
            (Verb::Create(_) | Verb::Stop { .. }, _) if self.has_full_quota => {
                return refused(RefusalCause::Quota);
            }
            (Verb::Create(recipe), None) => {
                let body = recipe.build();
                let flag = |name: &str| -> Option<u16> {
                    let mut words = body["spec"]["containers"][0]["command"].as_array().into_iter().flatten();
                    words.find_map(|word| word.as_str()?.strip_prefix(name)?.parse().ok())
                };
                self.add_pod(Pod {
                    has_proxy: self.spec.has_proxy(),
                    first_attempt: flag("--attempt=").map(i32::from),
                    save_seconds: flag("--save-timeout=").map(u64::from),
                    ..Pod::new(serde_json::from_value(body).expect("our pods can be read"))
                })
            }
            (Verb::Delete { version: Some(version), .. }, Some(pod))
                if **version != pod.object.metadata.resource_version => {}
            (Verb::Delete { version, .. }, Some(pod)) => {
                checks::pod_delete(self, &pod, version.is_some());
                self.delete_pod(name);
            }
            (Verb::ForceDelete { is_cut_off: false, .. }, Some(pod)) if !pod.is_node_lost => {
                return Outcome::Postponed;
            }
            (Verb::ForceDelete { .. }, _) => self.remove_pod(name),
            (Verb::Stop { .. }, _) => {
                self.change_pod(name, |pod| pod.object.spec.active_deadline_seconds = Some(1))
            }
            (Verb::Repair(patch), _) => self.repair(name, patch),
            (verb, _) => panic!("pods are never updated: {verb:?}"),
        }
        Outcome::Done
    }

    fn apply_to_object(&mut self, resource: Resource, name: &str, verb: &Verb) -> Outcome {
        let key = (resource, name.to_string());
        let version_of = |body: &Value| body["metadata"]["resourceVersion"].clone();
        match (verb, self.objects.get(&key)) {
            (Verb::Create(_), Some(_)) => return Outcome::Postponed,
            (Verb::Create(recipe), None) => self.put_object(resource, recipe.build()),
            (Verb::Update(body) | Verb::UpdateStatus(body), Some(old)) => {
                let stored =
                    serde_json::from_str(old.body.as_deref().unwrap_or_default()).unwrap_or_default();
                if version_of(body) != version_of(&stored) {
                    return Outcome::Done;
                }
                self.put_object(resource, (**body).clone());
            }
            (Verb::Delete { uid, .. }, Some(old)) if old.uid == *uid => self.remove_object(&key),
            _ => return Outcome::Done,
        }
        if resource == Resource::Workload {
            kueue::check_release(self);
        }
        Outcome::Done
    }

    pub(crate) fn put_object(&mut self, resource: Resource, mut body: Value) {
        let name = body["metadata"]["name"].as_str().expect("it has a name").to_string();
        let (key, version) = ((resource, name.clone()), self.next_version());
        let uid = self.objects.get(&key).map_or(version.as_str().into(), |old| old.uid.clone());
        body["metadata"]["resourceVersion"] = version.into();
        let body = (resource != Resource::Service).then(|| body.to_string().into());
        let owner = Some(OwnerId::of(JOB_UID));
        let object = Object { resource, name: name.into(), uid, owner, is_terminating: false, body };
        self.watches.iter_mut().for_each(|watch| watch.objects.push_back(Seen::Present(object.clone())));
        self.objects.insert(key, object);
    }

    pub(crate) fn remove_object(&mut self, key: &(Resource, String)) {
        if let Some(object) = self.objects.remove(key) {
            self.watches.iter_mut().for_each(|watch| watch.objects.push_back(Seen::Gone(object.clone())));
        }
    }
}
