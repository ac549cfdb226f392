//! What is known of one job's objects: what the watches showed, and the writes that they do not show yet.

mod ledger;
mod pod;

use jiff::Timestamp;
use ledger::Ledger;
pub use ledger::{Outcome, Refusal, RefusalCause, Ticket};
pub use pod::{Container, ContainerRole, Exit, Phase, Pod, PodCondition, Trouble};

use crate::{Action, Resource};

/// Any owned object other than a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub resource: Resource,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub is_terminating: bool,
    /// The whole object as JSON, for the types that get updated.
    pub body: Option<Box<str>>,
}

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// Sorted by name.
    pods: Vec<Pod>,
    /// The last state of pods that are gone, until status has taken account of them.
    departed: Vec<Pod>,
    /// Sorted by resource and name.
    objects: Vec<Object>,
    pub(crate) ledger: Ledger,
}

impl Observed {
    pub fn pods(&self) -> &[Pod] {
        &self.pods
    }

    pub fn departed(&self) -> &[Pod] {
        &self.departed
    }

    pub(crate) fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.objects.is_empty()
    }

    fn pod_position(&self, name: &str) -> Result<usize, usize> {
        self.pods.binary_search_by(|pod| (*pod.name).cmp(name))
    }

    fn object_position(&self, resource: Resource, name: &str) -> Result<usize, usize> {
        self.objects.binary_search_by(|object| (object.resource, &*object.name).cmp(&(resource, name)))
    }

    pub(crate) fn pod(&self, name: &str) -> Option<&Pod> {
        self.pod_position(name).ok().map(|position| &self.pods[position])
    }

    pub fn object(&self, resource: Resource, name: &str) -> Option<&Object> {
        self.object_position(resource, name).ok().map(|position| &self.objects[position])
    }

    /// Returns whether a plan could come out differently for it.
    pub fn saw_pod(&mut self, mut pod: Pod) -> bool {
        if let Some(predecessor) =
            self.pod(&pod.name).filter(|known| known.uid != pod.uid).map(|known| known.uid.clone())
        {
            self.retain(Resource::Pod, |uid| uid != &*predecessor);
        }
        match self.pod_position(&pod.name) {
            Ok(position) => {
                let known = &mut self.pods[position];
                pod.remember(known);
                // A delete that named the old version must be planned again.
                let awaits_version = self.ledger.has_entry(Resource::Pod, &pod.name);
                known.version.clone_from(&pod.version);
                std::mem::replace(known, pod) != *known || awaits_version
            }
            Err(position) => {
                self.ledger.saw(Resource::Pod, &pod.name);
                self.pods.insert(position, pod);
                true
            }
        }
    }

    /// `last` is the pod as its deletion showed it.
    pub fn lost_pod(&mut self, mut last: Pod) -> bool {
        let Some(position) =
            self.pod_position(&last.name).ok().filter(|found| self.pods[*found].uid == last.uid)
        else {
            return false;
        };
        last.interrupted |= !last.is_finished();
        last.remember(&self.pods.remove(position));
        self.ledger.lost(Resource::Pod, &last.name);
        self.departed.push(last);
        true
    }

    pub fn saw_object(&mut self, object: Object) -> bool {
        match self.object_position(object.resource, &object.name) {
            Ok(position) if self.objects[position] == object => return false,
            Ok(position) => {
                self.ledger.saw(object.resource, &object.name);
                self.objects[position] = object;
            }
            Err(position) => {
                self.ledger.saw(object.resource, &object.name);
                self.objects.insert(position, object);
            }
        }
        true
    }

    pub fn lost_object(&mut self, object: &Object) -> bool {
        let position = self.object_position(object.resource, &object.name).ok();
        let Some(position) = position.filter(|found| self.objects[*found].uid == object.uid) else {
            return false;
        };
        self.objects.remove(position);
        self.ledger.lost(object.resource, &object.name);
        true
    }

    /// Forgets the objects of one type whose UIDs fail `keep`. Returns whether there were any.
    pub fn retain(&mut self, resource: Resource, mut keep: impl FnMut(&str) -> bool) -> bool {
        let before = self.pods.len() + self.objects.len();
        if resource == Resource::Pod {
            for mut pod in self.pods.extract_if(.., |pod| !keep(&pod.uid)) {
                // Its end went unseen, and it may have run meanwhile.
                pod.interrupted |= !pod.is_finished();
                pod.started |= pod.deletion.is_none();
                self.ledger.lost(resource, &pod.name);
                self.departed.push(pod);
            }
        }
        for object in self.objects.extract_if(.., |object| object.resource == resource && !keep(&object.uid))
        {
            self.ledger.lost(resource, &object.name);
        }
        self.pods.len() + self.objects.len() < before
    }

    /// Call once the status of a plan that saw the first `count` departed pods is stored.
    pub fn forget_departed(&mut self, count: usize) {
        self.departed.drain(..count.min(self.departed.len()));
    }

    /// Whether a write that was planned a moment ago should still be sent.
    pub fn may_send(&self, action: &Action, now: Timestamp) -> bool {
        let exists = || match action.resource {
            Resource::Pod => self.pod(&action.name).is_some(),
            resource => self.object(resource, &action.name).is_some(),
        };
        !(action.is_create() && exists()) && self.ledger.held_until(action, now).is_none()
    }

    pub fn sent(&mut self, action: &Action) -> Ticket {
        self.ledger.sent(action)
    }

    /// Returns whether the outcome is a refusal that has not been reported yet.
    pub fn answered(&mut self, action: &Action, ticket: Ticket, outcome: Outcome, now: Timestamp) -> bool {
        self.ledger.answered(action, ticket, outcome, now)
    }

    /// Whether a create has been sent and neither refused nor shown by a watch.
    pub fn awaits_creates(&self, now: Timestamp) -> bool {
        self.ledger.pending_creates(now).any(|(resource, ..)| resource != Resource::ServiceAccount)
    }

    /// An edit of the job may have cured whatever was refused.
    pub fn retry_refused(&mut self, now: Timestamp) {
        self.ledger.retry_refused(now);
    }

    /// Gives back the memory of what is over.
    pub fn tidy(&mut self, now: Timestamp) {
        if self.ledger.tidy(now) {
            self.pods.shrink_to_fit();
            self.objects.shrink_to_fit();
            self.departed.shrink_to_fit();
        }
    }
}
