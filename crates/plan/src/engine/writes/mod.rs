//! Lists the requests that bring a job's objects in line with its state.

pub(super) mod cleanup;
pub(super) mod converge;
pub(super) mod queue;
pub(super) mod spares;
pub(super) mod supervisors;
pub(super) mod takeover;

use training_api::resources::Resource;

use super::facts::Facts;
use crate::action::{Action, Actions, Batch, Verb};
use crate::model::Object;
use crate::observed::{Pod, Refusal};

#[derive(Default)]
pub(super) struct Writes {
    /// Every single write that is needed, including those that the ledger holds back.
    single: Vec<Action>,
    /// Those whose refusal does not hold the job up.
    optional: Vec<Action>,
    batches: Vec<Batch>,
    /// The first create outside `single` that cannot be made: its type, its name and why.
    refused_create: Option<(Resource, String, Refusal)>,
}

impl Writes {
    pub(super) fn single(&self) -> &[Action] {
        &self.single
    }

    pub(super) fn refused_create(&self) -> Option<&(Resource, String, Refusal)> {
        self.refused_create.as_ref()
    }

    fn act_on_pod(&mut self, pod: &Pod, verb: Verb) {
        self.single.push(Action { resource: Resource::Pod, name: pod.name.to_string(), verb });
    }

    fn delete_objects(&mut self, facts: &Facts, is_unwanted: impl Fn(&Object) -> bool) {
        let unwanted = facts.objects().filter(|object| !object.is_terminating && is_unwanted(object));
        self.single.extend(unwanted.map(|object| Action {
            resource: object.resource,
            name: object.name.to_string(),
            verb: Verb::Delete { uid: object.uid.clone(), version: None },
        }));
    }

    /// Without the writes that are in flight, not yet shown by a watch, or waiting for a retry.
    pub(super) fn into_actions(mut self, facts: &Facts) -> Actions {
        self.single.append(&mut self.optional);
        self.single.retain(|action| {
            let until = facts.observed.ledger.held_until(action, facts.now);
            until.inspect(|until| facts.recheck_at(*until)).is_none()
        });
        Actions::new(self.single, self.batches)
    }
}
