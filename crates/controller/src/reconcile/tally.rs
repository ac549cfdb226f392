//! Sums up a batch of writes as one Event for each reason.

use training_api::Kind;
use training_plan::{Action, Event, Refusal, RefusalCause, Resource, Verb};

const NAMES_SHOWN: usize = 8;

#[derive(Default)]
pub(super) struct Tally(Vec<Group>);

struct Group {
    /// The verb as a reason spells it, and as a message does.
    verb: (&'static str, &'static str),
    resource: Resource,
    refusal: Option<Refusal>,
    names: Vec<String>,
    count: usize,
}

impl Tally {
    pub(super) fn of(action: &Action) -> Tally {
        let mut tally = Tally::default();
        tally.add_done(action);
        tally
    }

    /// Updates, and the objects that only support a job, pass without an Event.
    pub(super) fn add_done(&mut self, action: &Action) {
        let is_notable = match action.resource {
            Resource::Pod | Resource::Service | Resource::Job => true,
            Resource::PodGroup => matches!(action.verb, Verb::Delete { .. }),
            _ => false,
        };
        if is_notable {
            self.add(action, None);
        }
    }

    pub(super) fn add_refused(&mut self, action: &Action, refusal: Refusal) {
        self.add(action, Some(refusal));
    }

    fn add(&mut self, action: &Action, refusal: Option<Refusal>) {
        let verb = match action.verb {
            Verb::Create(_) => ("Create", "Created"),
            Verb::Update(_) => ("Update", "Updated"),
            Verb::Delete { .. } => ("Delete", "Deleted"),
            Verb::ForceDelete { .. } => ("Delete", "Removed from a lost node"),
            Verb::Stop { .. } => ("Stop", "Stopped"),
        };
        let key = (verb, action.resource, refusal.is_some());
        match self.0.iter_mut().find(|group| (group.verb, group.resource, group.refusal.is_some()) == key) {
            Some(group) => {
                group.count += 1;
                group.names.extend((group.count <= NAMES_SHOWN).then(|| action.name.clone()));
            }
            None => self.0.push(Group {
                verb,
                resource: action.resource,
                refusal,
                names: vec![action.name.clone()],
                count: 1,
            }),
        }
    }

    pub(super) fn into_events(self, kind: Kind) -> impl Iterator<Item = Event> {
        self.0.into_iter().flat_map(move |group| {
            let ends_gang = group.resource == Resource::PodGroup && group.verb.0 == "Delete";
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
            RefusalCause::NameTaken if kind == Kind::Mpi => "ErrResourceExists".into(),
            _ => format!("Failed{verb}{subject}"),
        };
        Event::warning(reason, format!("Cannot {} {objects}: {}", verb.to_lowercase(), refusal.message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delete(resource: Resource, name: String) -> Action {
        Action { resource, name, verb: Verb::Delete { uid: "u".into(), version: None } }
    }

    #[test]
    fn a_thousand_deletes_are_one_event() {
        let mut tally = Tally::default();
        (0..1000).for_each(|index| tally.add_done(&delete(Resource::Pod, format!("p{index}"))));
        let expected =
            Event::normal("SuccessfulDeletePod", "Deleted pods: p0, p1, p2, p3, p4, p5, p6, p7 and 992 more");
        assert_eq!(tally.into_events(Kind::Jax).collect::<Vec<_>>(), [expected]);
    }

    #[test]
    fn reasons_are_upstreams() {
        let cases: [(Kind, Resource, &[&str]); 4] = [
            (Kind::TensorFlow, Resource::Job, &["SuccessfulDeleteJob"]),
            (Kind::PyTorch, Resource::Job, &["SuccessfulDeletePod"]),
            (Kind::Jax, Resource::PodGroup, &["JobTerminated", "SuccessfulDeletePodGroup"]),
            (Kind::PyTorch, Resource::Autoscaler, &[]),
        ];
        for (kind, resource, expected) in cases {
            let events = Tally::of(&delete(resource, "j".into())).into_events(kind);
            assert_eq!(events.map(|event| event.reason).collect::<Vec<_>>(), expected);
        }
    }
}
