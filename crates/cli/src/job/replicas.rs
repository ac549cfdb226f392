//! A job's pods as people think of them: `master-0`, `worker-3`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use training_api::{Kind, label};

use super::Job;
use crate::terminal::Tone;

pub(crate) struct Replica<'a> {
    pub name: String,
    pub replica_type: String,
    pub pod: Option<&'a Pod>,
}

/// Every replica that the spec wants or that has a pod, leaders first.
pub(crate) fn replicas<'a>(job: &Job, pods: impl IntoIterator<Item = &'a Pod>) -> Vec<Replica<'a>> {
    let mut slots = BTreeMap::new();
    for (place, role) in job.outline.roles.iter().enumerate() {
        slots.extend((0..role.replicas).map(|index| ((place, role.label.clone(), index), None)));
    }
    for pod in pods {
        let (replica_type, index) = type_and_index(job, pod);
        let place = job.role(&replica_type).map_or(usize::MAX, |(place, _)| place);
        slots.insert((place, replica_type, index), Some(pod));
    }
    let replica = |((_, replica_type, index), pod): ((usize, String, u32), _)| {
        let role = job.role(&replica_type).map(|(_, role)| role);
        let name = match role.and_then(|role| role.place_of(index)) {
            Some((group, index)) => format!("{replica_type}-{group}-{index}"),
            None if role.is_none_or(|role| role.is_indexed) => format!("{replica_type}-{index}"),
            None => replica_type.clone(),
        };
        Replica { name, replica_type, pod }
    };
    let mut slots = Vec::from_iter(slots);
    slots.sort_by_key(|((place, replica_type, index), _)| {
        (*place, job.role(replica_type).and_then(|(_, it)| it.place_of(*index)))
    });
    slots.into_iter().map(replica).collect()
}

/// The replicas that `choices` name by their names or their types, or all if there are no choices.
pub(crate) fn chosen<'a>(
    job: &Job,
    pods: impl IntoIterator<Item = &'a Pod>,
    choices: &[String],
) -> anyhow::Result<Vec<Replica<'a>>> {
    let mut replicas = replicas(job, pods);
    if let Some(choice) =
        choices.iter().find(|choice| !replicas.iter().any(|replica| replica.answers_to(choice)))
    {
        let ranges = replicas.chunk_by(|a, b| a.replica_type == b.replica_type).map(|group| match group {
            [first, .., last] => format!("{} to {}", first.name, last.name),
            _ => group[0].name.clone(),
        });
        anyhow::bail!("{job} has no replica {choice}; it has {}", ranges.collect::<Vec<_>>().join(", "));
    }
    replicas.retain(|replica| choices.is_empty() || choices.iter().any(|choice| replica.answers_to(choice)));
    Ok(replicas)
}

fn type_and_index(job: &Job, pod: &Pod) -> (String, u32) {
    let labelled = |key| pod.labels().get(key).cloned();
    // In an MPIJob of v2beta1 the index label may count the launcher too, so the pod's name is used.
    let (replica_type, index) = match job.kind {
        Kind::MpiV2 => {
            (labelled(label::JOB_ROLE), pod.name_any().rsplit_once("-worker-").map(|(_, end)| end.into()))
        }
        _ => (labelled(label::REPLICA_TYPE), labelled(label::REPLICA_INDEX)),
    };
    (replica_type.unwrap_or_default(), index.and_then(|index| index.parse().ok()).unwrap_or(0))
}

/// The template may have changed since the pod was made.
pub(crate) fn main_container<'a>(job: &Job, replica: &Replica<'a>) -> Option<&'a str> {
    let containers = &replica.pod?.spec.as_ref()?.containers;
    let main = job.role(&replica.replica_type).and_then(|(_, role)| role.main_container.as_ref());
    Some(&containers.iter().find(|container| Some(&container.name) == main).or(containers.first())?.name)
}

/// Init containers first.
pub(crate) fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses))
        .flatten()
}

impl Replica<'_> {
    pub(crate) fn answers_to(&self, choice: &str) -> bool {
        choice.eq_ignore_ascii_case(&self.name) || choice.eq_ignore_ascii_case(&self.replica_type)
    }

    /// Also of a replica that has no pod at present.
    pub(crate) fn pod_name(&self, job: &Job) -> String {
        format!("{}-{}", job.object.name_any(), self.name)
    }

    pub(crate) fn is_supervised(&self) -> bool {
        self.pod.is_some_and(|pod| pod.annotations().contains_key(label::OPERATOR_CERTIFICATE))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.pod.and_then(|pod| pod.status.as_ref()?.phase.as_deref()) == Some("Running")
    }

    pub(crate) fn has_running_supervisor(&self) -> bool {
        self.is_running() && self.is_supervised()
    }

    pub(crate) fn restarts(&self) -> i64 {
        self.pod.into_iter().flat_map(containers).map(|container| i64::from(container.restart_count)).sum()
    }

    /// The most telling word, much as `kubectl get pods` picks it.
    pub(crate) fn state(&self) -> (Tone, String) {
        let Some(pod) = self.pod else { return (Tone::Idle, "no pod".into()) };
        let status = pod.status.clone().unwrap_or_default();
        let phase = status.phase.as_deref().unwrap_or("Pending");
        let states =
            || containers(pod).filter_map(|container| Some((&container.name, container.state.as_ref()?)));
        if pod.metadata.deletion_timestamp.is_some() {
            return (Tone::Busy, "Terminating".into());
        }
        // The operator stops a pod by giving it this deadline.
        let is_stopped = pod.spec.as_ref().is_some_and(|spec| spec.active_deadline_seconds == Some(1));
        if is_stopped && status.reason.as_deref() == Some("DeadlineExceeded") {
            return (Tone::Idle, "Stopped".into());
        }
        if phase == "Succeeded" {
            return (Tone::Done, phase.into());
        }
        let failure = states()
            .filter_map(|(_, state)| state.terminated.as_ref())
            .filter(|end| end.exit_code != 0)
            .last();
        match (status.reason.filter(|_| phase == "Failed"), failure) {
            (Some(reason), _) => return (Tone::Bad, reason),
            (None, Some(end)) => {
                return (
                    Tone::Bad,
                    format!("{} (exit {})", end.reason.as_deref().unwrap_or("Error"), end.exit_code),
                );
            }
            (None, None) => {}
        }
        let mut reasons = states().filter_map(|(_, state)| state.waiting.as_ref()?.reason.as_deref());
        if let Some(reason) =
            reasons.find(|reason| !["PodInitializing", "ContainerCreating"].contains(reason))
        {
            return (Tone::Bad, reason.into());
        }
        let unscheduled =
            status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
        let initialising = states().filter(|(_, state)| state.running.is_some()).last();
        match (phase, unscheduled.and_then(|condition| condition.reason.clone()), initialising) {
            ("Running", ..) => (Tone::Good, phase.into()),
            ("Pending", Some(reason), _) => (Tone::Busy, reason),
            ("Pending", None, Some((name, _))) => (Tone::Busy, format!("Init ({name})")),
            ("Pending", ..) => (Tone::Busy, phase.into()),
            _ => (Tone::Bad, phase.into()),
        }
    }
}
