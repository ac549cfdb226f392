//! Sums up a batch of writes as one Event for each reason.

use training_api::Kind;
use training_api::resources::Resource;
use training_plan::{Action, Event, Refusal, RefusalCause, Verb};

use crate::job::JobRef;

const NAMES_SHOWN: usize = 8;

pub(crate) struct Tally {
    pub(crate) job: JobRef,
    groups: Vec<Group>,
}

struct Group {
    /// The verb as a reason spells it, and as a message does.
    verb: (&'static str, &'static str),
    resource: Resource,
    refusal: Option<Refusal>,
    names: Vec<String>,
    count: usize,
}

impl Tally {
    pub(crate) fn new(job: JobRef) -> Tally {
        Tally { job, groups: Vec::new() }
    }

    /// Updates, and the objects that only support a job, pass without an Event.
    pub(crate) fn add_done(&mut self, action: &Action) {
        let is_notable = match action.resource {
            Resource::Job => !matches!(action.verb, Verb::UpdateStatus(_)),
            Resource::Pod | Resource::Service => true,
            Resource::Workload => action.is_create() || action.is_removal(),
            other => other.is_pod_group() && action.is_removal(),
        };
        if is_notable {
            self.add(action, None);
        }
    }

    pub(crate) fn add_refused(&mut self, action: &Action, refusal: Refusal) {
        self.add(action, Some(refusal));
    }

    fn add(&mut self, action: &Action, refusal: Option<Refusal>) {
        let verb = match action.verb {
            Verb::Create(_) => ("Create", "Created"),
            Verb::Update(_) | Verb::UpdateStatus(_) => ("Update", "Updated"),
            Verb::Repair(_) => ("Update", "Gave the labels and the owner back to"),
            Verb::Annotate(_) => ("Update", "Gave the operator's certificate to"),
            Verb::Label(_) => ("Update", "Gave the label of its queue to"),
            Verb::Delete { .. } => ("Delete", "Deleted"),
            Verb::Dissolve => ("Delete", "Deleted"),
            Verb::ForceDelete { .. } => ("Delete", "Removed from a lost node"),
            Verb::Stop { .. } => ("Stop", "Stopped"),
        };
        let key = (verb, action.resource, refusal.is_some());
        match self
            .groups
            .iter_mut()
            .find(|group| (group.verb, group.resource, group.refusal.is_some()) == key)
        {
            Some(group) => {
                group.count += 1;
                group.names.extend((group.count <= NAMES_SHOWN).then(|| action.name.clone()));
            }
            None => self.groups.push(Group {
                verb,
                resource: action.resource,
                refusal,
                names: vec![action.name.clone()],
                count: 1,
            }),
        }
    }

    pub(crate) fn into_events(self) -> impl Iterator<Item = Event> {
        let kind = self.job.key.kind;
        self.groups.into_iter().flat_map(move |group| {
            let ends_gang = group.resource.is_pod_group() && group.verb.0 == "Delete";
            let preface = ends_gang
                .then(|| Event::normal("JobTerminated", "The job no longer runs, so its PodGroup goes"));
            preface.into_iter().chain([group.into_event(kind)])
        })
    }
}

impl Group {
    fn into_event(self, kind: Kind) -> Event {
        let Group { verb: (verb, done), resource, refusal, names, count } = self;
        // Upstream reports the deletion of these kinds' jobs as that of a pod.
        let subject = if resource == Resource::Job && kind.is_scalable() { "Pod" } else { resource.kind() };
        let more =
            if count > names.len() { format!(" and {} more", count - names.len()) } else { String::new() };
        let objects = format!(
            "{}{}: {}{more}",
            resource.kind().to_lowercase(),
            if count > 1 { "s" } else { "" },
            names.join(", ")
        );
        let Some(refusal) = refusal else {
            return Event::normal(format!("Successful{verb}{subject}"), format!("{done} {objects}"));
        };
        let reason = match refusal.cause {
            RefusalCause::NameTaken if kind.is_mpi() => "ErrResourceExists".into(),
            _ => format!("Failed{verb}{subject}"),
        };
        Event::warning(reason, format!("Cannot {} {objects}: {}", verb.to_lowercase(), refusal.message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::JobKey;

    fn tally(kind: Kind) -> Tally {
        Tally::new(JobKey::new(kind, "lab", "j").with_uid("u"))
    }

    fn delete(resource: Resource, name: String) -> Action {
        Action { resource, name, verb: Verb::Delete { uid: "u".into(), version: None } }
    }

    #[test]
    fn a_thousand_deletes_are_one_event() {
        let mut tally = tally(Kind::Jax);
        (0..1000).for_each(|index| tally.add_done(&delete(Resource::Pod, format!("p{index}"))));
        let expected =
            Event::normal("SuccessfulDeletePod", "Deleted pods: p0, p1, p2, p3, p4, p5, p6, p7 and 992 more");
        assert_eq!(tally.into_events().collect::<Vec<_>>(), [expected]);
    }

    #[test]
    fn reasons_are_upstreams() {
        let cases: [(Kind, Resource, &[&str]); 4] = [
            (Kind::TensorFlow, Resource::Job, &["SuccessfulDeleteJob"]),
            (Kind::PyTorch, Resource::Job, &["SuccessfulDeletePod"]),
            (Kind::Jax, Resource::VolcanoPodGroup, &["JobTerminated", "SuccessfulDeletePodGroup"]),
            (Kind::PyTorch, Resource::Autoscaler, &[]),
        ];
        for (kind, resource, expected) in cases {
            let mut tally = tally(kind);
            tally.add_done(&delete(resource, "j".into()));
            let events = tally.into_events();
            assert_eq!(events.map(|event| event.reason).collect::<Vec<_>>(), expected);
        }
    }
}
