//! What is known of the objects that carry one job's name: what the watches showed, and the writes that they
//! do not show yet. Some may belong to an earlier job of that name; the engine tells which.

mod ledger;
mod node;
mod outage;
mod pod;
pub mod pod_object;
mod supervision;
mod train_job;

use std::collections::HashSet;

use jiff::Timestamp;
pub(crate) use ledger::Ledger;
pub use ledger::{Outcome, Refusal, RefusalCause, Ticket};
pub use node::{NodeObject, NodeReading};
pub use outage::{Outages, is_outage};
pub use pod::{Container, ContainerRole, Exit, Phase, Pod, PodCondition, Trouble};
pub use supervision::Supervision;
pub(crate) use supervision::{HeardSteps, PulseTimes};
use training_api::resources::Resource;
use training_api::supervision::Report;

use crate::model::Object;
use crate::pace::{Slowdown, find_slowdown};

/// The most telling Event of a pod that does not start. The kubelet says nowhere else why.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodEvent {
    pub pod_uid: Box<str>,
    /// Both are empty if there is none, or if Events cannot be read.
    pub reason: String,
    pub message: String,
    pub read_at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The avoided nodes that were found to be gone, and when.
    pub(crate) gone_nodes: Box<[(String, jiff::Timestamp)]>,
    /// Sorted by name.
    pods: Vec<Pod>,
    /// With their guards. Their loss is no failure, so nothing is kept of those that have gone.
    spares: Vec<Pod>,
    /// The last state of pods that are gone, until status has taken account of them.
    departed: Vec<Pod>,
    /// Sorted by resource and name.
    objects: Vec<Object>,
    pub pod_event: Option<Box<PodEvent>>,
    pub(crate) ledger: Ledger,
    /// A program has posted its progress or made steps since that last had its turn to be stored.
    pub(crate) has_new_progress: bool,
    /// It has its turn now.
    pub(crate) is_progress_due: bool,
    /// What slowed the job down at the last review of its ranks' timings.
    pub(crate) slowdown: Option<Slowdown>,
    has_new_timings: bool,
}

impl Observed {
    pub fn pods(&self) -> &[Pod] {
        &self.pods
    }

    pub fn departed(&self) -> &[Pod] {
        &self.departed
    }

    pub fn spares(&self) -> &[Pod] {
        &self.spares
    }

    pub(crate) fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.spares.is_empty() && self.objects.is_empty()
    }

    fn pod_position(&self, name: &str) -> Result<usize, usize> {
        self.pods.binary_search_by(|pod| (*pod.name).cmp(name))
    }

    fn object_position(&self, resource: Resource, name: &str) -> Result<usize, usize> {
        self.objects.binary_search_by(|object| (object.resource, &*object.name).cmp(&(resource, name)))
    }

    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.pod_position(name).ok().map(|position| &self.pods[position])
    }

    pub fn object(&self, resource: Resource, name: &str) -> Option<&Object> {
        self.object_position(resource, name).ok().map(|position| &self.objects[position])
    }

    pub fn uid_of(&self, resource: Resource, name: &str) -> Option<&str> {
        match resource {
            Resource::Pod => self
                .pod(name)
                .or_else(|| self.spares.iter().find(|it| *it.name == *name))
                .map(|pod| &*pod.uid),
            _ => self.object(resource, name).map(|object| &*object.uid),
        }
    }

    /// This and the other changes return whether a plan could now come out differently.
    pub fn saw_pod(&mut self, mut pod: Pod) -> bool {
        if pod.spare_since.is_some() {
            return self.saw_spare(pod);
        }
        if let Some(older) = self.pod(&pod.name).filter(|known| known.uid != pod.uid).map(|it| it.uid.clone())
        {
            self.retain(Resource::Pod, |uid| uid != &*older);
        }
        match self.pod_position(&pod.name) {
            Ok(position) => {
                let known = &mut self.pods[position];
                pod.remember(known);
                // A write that named the old version must be planned again.
                let awaits_version = self.ledger.saw_new_version(&pod.name);
                known.version.clone_from(&pod.version);
                std::mem::replace(known, pod) != *known || awaits_version
            }
            Err(position) => {
                // It has its labels back.
                self.departed.retain(|gone| gone.uid != pod.uid);
                self.ledger.saw(Resource::Pod, &pod.name);
                self.pods.insert(position, pod);
                true
            }
        }
    }

    fn saw_spare(&mut self, spare: Pod) -> bool {
        self.ledger.saw_new_version(&spare.name);
        match self.spares.iter_mut().find(|known| known.name == spare.name) {
            Some(known) if known.uid == spare.uid => *known = spare,
            _ => {
                self.ledger.saw(Resource::Pod, &spare.name);
                self.spares.retain(|known| known.name != spare.name);
                self.spares.push(spare);
            }
        }
        true
    }

    /// Returns whether any went.
    fn retain_spares(&mut self, mut keep: impl FnMut(&str) -> bool) -> bool {
        let gone = self.spares.extract_if(.., |spare| !keep(&spare.uid));
        gone.map(|spare| self.ledger.lost(Resource::Pod, &spare.name)).count() > 0
    }

    /// `last` is the pod as the watch showed it leave.
    pub fn lost_pod(&mut self, mut last: Pod) -> bool {
        if self.retain_spares(|uid| uid != &*last.uid) {
            return true;
        }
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

    /// Takes a report of a pod's supervisor, or without one the end of its connection.
    pub fn heard_from(&mut self, name: &str, uid: &str, report: Option<Report>, now: Timestamp) -> bool {
        let position = self.pod_position(name).ok().filter(|found| &*self.pods[*found].uid == uid);
        let pulse = report.as_ref().map(|report| &report.pulse);
        self.has_new_progress |= pulse.is_some_and(|pulse| pulse.trainer.is_some() || pulse.steps.is_some());
        self.has_new_timings |= pulse.is_some_and(|pulse| !pulse.timings.is_empty());
        let Some(pod) = position.map(|position| &mut self.pods[position]) else { return false };
        if report.is_some() && pod.cut_off_since().is_some() {
            pod.is_node_silent = pod.node_silent_since.is_some();
        }
        pod.supervision.get_or_insert_default().hear(report, now)
    }

    /// Compares the ranks. The controller calls it every second, so that their reports need no pass of their own.
    pub fn review_timings(&mut self) -> bool {
        if !std::mem::take(&mut self.has_new_timings) && self.slowdown.is_none() {
            return false;
        }
        let heard = self.pods.iter().filter(|pod| pod.is_supervisor_connected()).filter_map(Pod::report);
        let timings = Vec::from_iter(heard.flat_map(|report| &report.pulse.timings));
        let found = find_slowdown(&timings, self.slowdown);
        std::mem::replace(&mut self.slowdown, found).map(|it| it.subject()) != found.map(|it| it.subject())
    }

    pub fn saw_object(&mut self, object: Object) -> bool {
        let position = self.object_position(object.resource, &object.name);
        if position.is_ok_and(|position| self.objects[position] == object) {
            return false;
        }
        self.ledger.saw(object.resource, &object.name);
        match position {
            Ok(position) => self.objects[position] = object,
            Err(position) => self.objects.insert(position, object),
        }
        true
    }

    pub fn lost_object(&mut self, resource: Resource, name: &str, uid: &str) -> bool {
        let position = self.object_position(resource, name).ok();
        let Some(position) = position.filter(|found| &*self.objects[*found].uid == uid) else { return false };
        self.objects.remove(position);
        self.ledger.lost(resource, name);
        true
    }

    /// Forgets the objects of one type whose UIDs fail `keep`.
    pub fn retain(&mut self, resource: Resource, mut keep: impl FnMut(&str) -> bool) -> bool {
        let before = self.pods.len() + self.spares.len() + self.objects.len();
        if resource == Resource::Pod {
            self.retain_spares(&mut keep);
            for mut pod in self.pods.extract_if(.., |pod| !keep(&pod.uid)) {
                // Its end went unseen, and it may have run meanwhile.
                pod.interrupted |= !pod.is_finished();
                pod.started |= pod.deletion.is_none() && !pod.is_finished();
                self.ledger.lost(resource, &pod.name);
                self.departed.push(pod);
            }
        }
        for object in self.objects.extract_if(.., |object| object.resource == resource && !keep(&object.uid))
        {
            self.ledger.lost(resource, &object.name);
        }
        self.pods.len() + self.spares.len() + self.objects.len() < before
    }

    pub(crate) fn mark_retired(&mut self, uids: &[String]) {
        if !uids.is_empty() {
            let uids: HashSet<&str> = uids.iter().map(String::as_str).collect();
            let pods = self.pods.iter_mut().chain(&mut self.departed);
            pods.for_each(|pod| pod.history.is_retired |= uids.contains(&*pod.uid));
        }
    }

    pub(crate) fn retire_departed(&mut self, name: &str) {
        self.departed
            .iter_mut()
            .filter(|pod| *pod.name == *name)
            .take(1)
            .for_each(|pod| pod.history.is_retired = true);
    }

    pub(crate) fn forget_departed(&mut self, mut is_accounted_for: impl FnMut(&Pod) -> bool) {
        self.departed.retain(|pod| !is_accounted_for(pod));
    }

    /// Gives back the memory of what is over.
    pub(crate) fn tidy(&mut self, now: Timestamp) {
        if self.ledger.tidy(now) {
            self.pods.shrink_to_fit();
            self.objects.shrink_to_fit();
            self.departed.shrink_to_fit();
        }
    }
}
