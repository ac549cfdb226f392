//! The model of the API server and the kubelets.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::Value;
use training_api::{Job, label};
use training_plan::{
    Action, Container, Exit, Object, Outcome, Phase, Pod, PodCondition, Refusal, RefusalCause, Resource,
    StatusChange, Verb,
};

use crate::checks::{self, History};
use crate::spec::Spec;

#[derive(Clone, Debug)]
pub(crate) enum Seen<T> {
    Present(T),
    Gone(T),
}

/// What each watch has yet to deliver. They are in order within themselves, not with one another.
#[derive(Default)]
pub(crate) struct Watches {
    pub(crate) jobs: VecDeque<Job>,
    pub(crate) pods: VecDeque<Seen<Pod>>,
    pub(crate) objects: VecDeque<Seen<Object>>,
}

pub(crate) struct World {
    pub(crate) now: Timestamp,
    pub(crate) spec: Spec,
    pub(crate) job: Job,
    pub(crate) pods: BTreeMap<String, Pod>,
    pub(crate) objects: BTreeMap<(Resource, String), Object>,
    /// Pod names that someone else holds.
    pub(crate) foreign: BTreeSet<String>,
    /// Each pod has a node of its own, named as its UID.
    pub(crate) lost_nodes: BTreeSet<Box<str>>,
    pub(crate) has_full_quota: bool,
    is_training_over: bool,
    pub(crate) watches: Watches,
    pub(crate) history: History,
    pub(crate) writes: usize,
    version: u64,
    is_traced: bool,
}

pub(crate) fn refused(cause: RefusalCause) -> Outcome {
    Outcome::Refused(Refusal { cause, message: String::new() })
}

impl World {
    pub(crate) fn new(spec: Spec, is_traced: bool) -> World {
        let mut world = World {
            now: Timestamp::constant(1_800_000_000, 0),
            spec,
            job: Job::default(),
            pods: BTreeMap::new(),
            objects: BTreeMap::new(),
            foreign: BTreeSet::new(),
            lost_nodes: BTreeSet::new(),
            has_full_quota: false,
            is_training_over: false,
            watches: Watches::default(),
            history: History::default(),
            writes: 0,
            version: 0,
            is_traced,
        };
        world.job.metadata.name = "j".into();
        world.edit(|_| {});
        world
    }

    pub(crate) fn trace(&self, what: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:.3} {}", self.now, what());
        }
    }

    fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }

    fn second(&self) -> Timestamp {
        Timestamp::constant(self.now.as_second(), 0)
    }

    pub(crate) fn publish_job(&mut self) {
        self.job.metadata.resource_version = self.next_version();
        self.watches.jobs.push_back(self.job.clone());
    }

    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut Spec)) {
        change(&mut self.spec);
        self.trace(|| format!("spec {:?}", self.spec));
        self.job.spec = serde_json::value::to_raw_value(&self.spec.to_json()).ok();
        self.job.metadata.generation += 1;
        self.publish_job();
    }

    pub(crate) fn change_pod(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        let version = self.next_version();
        let Some(pod) = self.pods.get_mut(name) else { return };
        change(pod);
        pod.version = version.into();
        let pod = pod.clone();
        self.trace(|| format!("pod {name} {} {:?} deletion={:?}", pod.uid, pod.phase, pod.deletion));
        self.watches.pods.push_back(Seen::Present(pod));
    }

    pub(crate) fn remove_pod(&mut self, name: &str) {
        let Some(pod) = self.pods.remove(name) else { return };
        self.trace(|| format!("pod {name} {} is gone", pod.uid));
        self.history.pod_removed(&pod, &self.job.status);
        self.watches.pods.push_back(Seen::Gone(pod));
    }

    /// A pod with no running kubelet's work to undo goes at once.
    pub(crate) fn delete_pod(&mut self, name: &str) {
        let now = self.second();
        match self.pods.get(name) {
            Some(pod) if pod.deletion.is_some() => {}
            Some(pod) if pod.is_finished() || pod.node.is_empty() => self.remove_pod(name),
            _ => self.change_pod(name, |pod| (pod.deletion, pod.interrupted) = (Some(now), true)),
        }
    }

    pub(crate) fn exit(&mut self, name: &str, code: i32) {
        let (container, time) = (self.spec.kind.framework(), Some(self.second()));
        self.change_pod(name, |pod| {
            pod.phase = if code == 0 { Phase::Succeeded } else { Phase::Failed };
            pod.ready = false;
            let exit = Some(Exit { code, reason: "Error".into(), message: String::new(), time });
            let failed =
                (code != 0).then(|| Container { name: container.into(), exit, ..Container::default() });
            pod.trouble.get_or_insert_default().containers.extend(failed);
        });
    }

    pub(crate) fn evict(&mut self, name: &str) {
        let condition = PodCondition {
            kind: "DisruptionTarget".into(),
            status: "True".into(),
            ..PodCondition::default()
        };
        self.change_pod(name, |pod| pod.trouble.get_or_insert_default().conditions.push(condition));
        self.delete_pod(name);
    }

    /// Moves one pod on, if any can move.
    pub(crate) fn kubelet_step(&mut self, rng: &mut Rng) -> bool {
        let can_move = |pod: &&Pod| {
            let must_end = pod.phase == Phase::Running && (pod.stopping || self.is_training_over);
            !self.lost_nodes.contains(&pod.node)
                && (pod.phase == Phase::Pending || pod.deletion.is_some() || must_end)
        };
        let movable: Vec<&Pod> = self.pods.values().filter(can_move).collect();
        let Some(pod) = rng.choice(movable).cloned() else { return false };
        let name = &*pod.name;
        match pod.phase {
            // Some programs exit 0 when they are told to stop.
            Phase::Running if pod.deletion.is_some() => self.exit(name, [0, 143, 1][rng.usize(..3)]),
            _ if pod.deletion.is_some() => self.remove_pod(name),
            _ if pod.stopping => self.exit(name, 143),
            Phase::Pending if pod.node.is_empty() => self.change_pod(name, |pod| pod.node = pod.uid.clone()),
            Phase::Pending => self
                .change_pod(name, |pod| (pod.phase, pod.started, pod.ready) = (Phase::Running, true, true)),
            _ => self.exit(name, 0),
        }
        true
    }

    pub(crate) fn heal(&mut self) {
        self.trace(|| "faults stop".into());
        self.foreign.clear();
        self.lost_nodes.clear();
        self.has_full_quota = false;
    }

    pub(crate) fn finish_training(&mut self) {
        self.is_training_over = true;
    }

    /// Returns the job as stored, or nothing after a conflict.
    pub(crate) fn store(&mut self, version: &str, change: &StatusChange) -> Option<Job> {
        let is_absent = change.assumes_absent.iter().all(|name| !self.pods.contains_key(name));
        if version != self.job.metadata.resource_version || !is_absent {
            return None;
        }
        self.trace(|| format!("status {}", serde_json::json!(change.status)));
        checks::status_write(self, change);
        self.writes += 1;
        self.job.status = change.status.clone();
        self.publish_job();
        Some(self.job.clone())
    }

    pub(crate) fn apply(&mut self, action: &Action) -> Outcome {
        self.trace(|| format!("apply {action:?}"));
        self.writes += 1;
        match action.resource {
            Resource::Pod => self.apply_to_pod(&action.name, &action.verb),
            Resource::ServiceAccount => Outcome::Done,
            resource => self.apply_to_object(resource, &action.name, &action.verb),
        }
    }

    fn apply_to_pod(&mut self, name: &str, verb: &Verb) -> Outcome {
        let pod = self.pods.get(name).cloned();
        if let Verb::Delete { uid, .. } | Verb::ForceDelete { uid, .. } | Verb::Stop { uid } = verb {
            assert!(self.history.was_ours(name, uid), "nothing foreign: {name} {uid} was never ours");
            if pod.as_ref().is_none_or(|pod| pod.uid != *uid) {
                return Outcome::Done;
            }
        }
        match (verb, pod) {
            (Verb::Create(_), _) if self.foreign.contains(name) => return refused(RefusalCause::NameTaken),
            (Verb::Create(_), Some(_)) => return Outcome::Postponed,
            (Verb::Create(_), None) if self.has_full_quota => return refused(RefusalCause::Quota),
            (Verb::Create(recipe), None) => self.create_pod(name, &recipe.build()),
            (Verb::Delete { version: Some(version), .. }, Some(pod)) if *version != pod.version => {}
            (Verb::Delete { version, .. }, Some(pod)) => {
                checks::pod_delete(self, &pod, version.is_some());
                self.delete_pod(name);
            }
            (Verb::ForceDelete { node, .. }, Some(_)) if !self.lost_nodes.contains(node) => {
                return Outcome::Postponed;
            }
            (Verb::ForceDelete { .. }, Some(_)) => self.remove_pod(name),
            (Verb::Stop { .. }, _) if self.has_full_quota => return refused(RefusalCause::Quota),
            (Verb::Stop { .. }, _) => self.change_pod(name, |pod| pod.stopping = true),
            (verb, _) => panic!("pods are never updated: {verb:?}"),
        }
        Outcome::Done
    }

    fn create_pod(&mut self, name: &str, body: &Value) {
        let annotation = |key| body["metadata"]["annotations"][key].as_str().unwrap_or_default();
        let pod = Pod {
            name: name.into(),
            uid: format!("uid{}", self.next_version()).into(),
            epoch: annotation(label::EPOCH).parse().ok(),
            template_hash: u64::from_str_radix(annotation(label::TEMPLATE_HASH), 16).ok(),
            created: self.second(),
            restarts_containers: body["spec"]["restartPolicy"] != "Never",
            ..Pod::default()
        };
        checks::pod_create(self, &pod);
        self.pods.insert(name.into(), pod);
        self.change_pod(name, |_| {});
    }

    fn apply_to_object(&mut self, resource: Resource, name: &str, verb: &Verb) -> Outcome {
        let key = (resource, name.to_string());
        let version = self.next_version();
        let version_of = |body: &Value| body["metadata"]["resourceVersion"].clone();
        let (uid, mut body) = match (verb, self.objects.get(&key)) {
            (Verb::Create(_), Some(_)) => return Outcome::Postponed,
            (Verb::Create(recipe), None) => (version.as_str().into(), recipe.build()),
            (Verb::Update(body), Some(old)) => {
                let stored =
                    serde_json::from_str(old.body.as_deref().unwrap_or_default()).unwrap_or_default();
                if version_of(body) != version_of(&stored) {
                    return Outcome::Done;
                }
                (old.uid.clone(), (**body).clone())
            }
            (Verb::Delete { uid, .. }, Some(old)) if old.uid == *uid => {
                self.remove_object(&key);
                return Outcome::Done;
            }
            _ => return Outcome::Done,
        };
        body["metadata"]["resourceVersion"] = version.into();
        let body = (resource != Resource::Service).then(|| body.to_string().into());
        let object = Object { resource, name: name.into(), uid, is_terminating: false, body };
        self.watches.objects.push_back(Seen::Present(object.clone()));
        self.objects.insert(key, object);
        Outcome::Done
    }

    pub(crate) fn remove_object(&mut self, key: &(Resource, String)) {
        self.watches.objects.extend(self.objects.remove(key).map(Seen::Gone));
    }
}
