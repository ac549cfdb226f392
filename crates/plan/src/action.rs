//! The writes that a plan asks for.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use training_api::resources::Resource;

use crate::build::{Builder, init};
use crate::model::{IndexSet, Replica};

/// One write to an object in the job's namespace.
#[derive(Clone, Debug)]
pub struct Action {
    pub resource: Resource,
    pub name: String,
    pub verb: Verb,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Create(Recipe),
    /// Replaces the object. The body holds the resource version that it was read at.
    Update(Box<Value>),
    /// The same for its status alone.
    UpdateStatus(Box<Value>),
    /// Gives a pod back its labels and its owner, by this strategic merge patch.
    Repair(Box<Value>),
    /// Gives a pod the certificate that its supervisor is to trust, by this strategic merge patch.
    Annotate(Box<Value>),
    /// Gives the job itself a label, by this merge patch.
    Label(Box<Value>),
    /// Only the object with this UID, and this resource version if one is given.
    Delete {
        uid: Box<str>,
        version: Option<Box<str>>,
    },
    /// Removes a pod without waiting for its kubelet, only if `node` is gone or not ready. Kubernetes is not asked
    /// about a node that `is_cut_off`, since it takes longer to notice that.
    ForceDelete {
        uid: Box<str>,
        node: Box<str>,
        is_cut_off: bool,
    },
    /// Deletes an object of the job's and leaves what it owns. It is done only once the object has gone.
    Dissolve,
    /// Ends a pod's containers and keeps the pod, and so its logs.
    Stop {
        uid: Box<str>,
    },
}

/// How to make an object. Pods are built one at a time as they are sent: all the pods of a large
/// TFJob at once would take memory in the square of their number.
#[derive(Clone)]
pub struct Recipe(pub(crate) Source);

#[derive(Clone)]
pub(crate) enum Source {
    Pod(Arc<Builder>, Replica),
    Service(Arc<Builder>, Option<Replica>),
    Ready(Box<Value>),
}

impl Recipe {
    pub fn build(&self) -> Value {
        match &self.0 {
            Source::Pod(builder, replica) => builder.pod(*replica),
            Source::Service(builder, replica) => builder.service(*replica),
            Source::Ready(object) => (**object).clone(),
        }
    }

    /// What to send at once in place of an object that was refused with this message, if anything may pass.
    pub fn build_after(&self, refusal: &str) -> Option<Value> {
        let is_about_user = refusal.contains("runAsUser") || refusal.contains(&init::NOBODY.to_string());
        match &self.0 {
            Source::Pod(builder, replica) if is_about_user => builder.pod_for_assigned_user(*replica),
            _ => None,
        }
    }
}

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Action {
    pub(crate) fn create(resource: Resource, name: String, source: Source) -> Action {
        Action { resource, name, verb: Verb::Create(Recipe(source)) }
    }

    pub fn is_create(&self) -> bool {
        matches!(self.verb, Verb::Create(_))
    }

    /// Whether it frees what a job holds.
    pub fn is_removal(&self) -> bool {
        matches!(self.verb, Verb::Delete { .. } | Verb::ForceDelete { .. } | Verb::Stop { .. })
    }

    /// The role whose replica this creates. What refuses one of them would refuse the next.
    pub(crate) fn role(&self) -> Option<usize> {
        match &self.verb {
            Verb::Create(Recipe(Source::Pod(_, replica) | Source::Service(_, Some(replica)))) => {
                Some(replica.role)
            }
            _ => None,
        }
    }

    /// The epoch of the pod that this creates.
    pub(crate) fn epoch(&self) -> Option<i32> {
        match &self.verb {
            Verb::Create(Recipe(Source::Pod(builder, _))) => Some(builder.epoch),
            _ => None,
        }
    }
}

/// The creates of many pods, or many Services, of one role. It takes the same memory for any number.
pub(crate) struct Batch {
    pub(crate) builder: Arc<Builder>,
    pub(crate) resource: Resource,
    pub(crate) role: usize,
    pub(crate) indexes: IndexSet,
}

impl Iterator for Batch {
    type Item = Action;

    fn next(&mut self) -> Option<Action> {
        let (builder, replica) =
            (self.builder.clone(), Replica { role: self.role, index: self.indexes.pop_first()? });
        let name = builder.job.pod_name(replica);
        let source = match self.resource {
            Resource::Pod => Source::Pod(builder, replica),
            _ => Source::Service(builder, Some(replica)),
        };
        Some(Action::create(self.resource, name, source))
    }
}

/// Removals free what a job holds, so they never wait behind other writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Removal,
    Other,
}

impl Lane {
    pub const BOTH: [Lane; 2] = [Lane::Removal, Lane::Other];
}

/// A plan's writes in the order to send them: removals, other single writes, then batches.
#[derive(Default)]
pub struct Actions {
    removals: VecDeque<Action>,
    single: VecDeque<Action>,
    batches: VecDeque<Batch>,
}

impl Actions {
    pub(crate) fn new(single: Vec<Action>, mut batches: Vec<Batch>) -> Actions {
        let (removals, single) = single.into_iter().partition(Action::is_removal);
        batches.retain(|batch| !batch.indexes.is_empty());
        Actions { removals, single, batches: batches.into() }
    }

    pub(crate) fn put_first(&mut self, action: Action) {
        self.single.push_front(action);
    }

    pub fn is_empty(&self) -> bool {
        self.removals.is_empty() && self.single.is_empty() && self.batches.is_empty()
    }

    pub(crate) fn count_in(&self, lane: Lane) -> usize {
        match lane {
            Lane::Removal => self.removals.len(),
            Lane::Other => {
                self.single.len() + self.batches.iter().map(|batch| batch.indexes.len()).sum::<usize>()
            }
        }
    }

    pub(crate) fn next_in(&mut self, lane: Lane) -> Option<Action> {
        if lane == Lane::Removal {
            return self.removals.pop_front();
        }
        self.single.pop_front().or_else(|| {
            let action = self.batches.front_mut()?.next();
            self.batches.pop_front_if(|batch| batch.indexes.is_empty());
            action
        })
    }

    pub(crate) fn creates_pods(&self) -> bool {
        self.batches.iter().any(|batch| batch.resource == Resource::Pod)
    }

    pub(crate) fn retain_batches(&mut self, keep: impl FnMut(&Batch) -> bool) {
        self.batches.retain(keep);
    }
}

impl Iterator for Actions {
    type Item = Action;

    fn next(&mut self) -> Option<Action> {
        Lane::BOTH.into_iter().find_map(|lane| self.next_in(lane))
    }
}

impl fmt::Debug for Actions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let batches =
            self.batches.iter().map(|batch| (batch.resource, batch.role, batch.indexes.to_string()));
        f.debug_list().entries(&self.removals).entries(&self.single).entries(batches).finish()
    }
}
