//! One replica type of a job.

use std::sync::OnceLock;

use training_api::PodTemplate;

use super::groups::Grouping;
use super::{ContainerView, PodView, TemplateView};
use crate::fingerprint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RestartPolicy {
    Always,
    OnFailure,
    Never,
    ExitCode,
}

#[derive(Debug)]
pub(crate) struct Role {
    /// The key as the user wrote it, or in a JobSet its position.
    pub(crate) key: String,
    /// The canonical spelling, which status uses.
    pub(crate) name: String,
    /// Lower case, as in labels and pod names.
    pub(crate) label: String,
    /// The number that the user asked for, which may be out of bounds.
    pub(crate) declared: i32,
    pub(crate) replicas: u32,
    pub(crate) sets_replicas: bool,
    pub(crate) restart_policy: RestartPolicy,
    pub(crate) sets_restart_policy: bool,
    /// Whether its pods carry an index in their names and labels.
    pub(crate) is_indexed: bool,
    /// If set, its pods are created last, and their program starts once this many other replicas run.
    pub(crate) awaits_others: Option<u32>,
    /// Whether its pods are created only once all the others are ready. They are then no part of the gang.
    pub(crate) is_created_when_ready: bool,
    /// The index label of its first pod, if its pods have one.
    pub(crate) first_index_label: Option<u32>,
    /// Whether the job goes on when one of its pods fails and is not replaced.
    pub(crate) is_expendable: bool,
    /// Whether the job trains with however many of its pods have started.
    pub(crate) is_elastic: bool,
    /// Present in a JobSet.
    pub(crate) grouping: Option<Box<Grouping>>,
    /// Whether other roles wait for it to complete. Once it has, it does not run again.
    pub(crate) prepares: bool,
    /// False for a role that only serves those that train, and for one whose command is not known.
    pub(crate) can_be_supervised: bool,
    pub(crate) pod: PodView,
    /// The position of the container that trains.
    pub(crate) main_position: usize,
    /// An error is already recorded; further ones would only repeat it.
    pub(crate) is_unreadable: bool,
    pub(crate) template: Option<PodTemplate>,
    pub(crate) template_hash: u64,
    /// A hash of the kind's own fields that reach the pods.
    pub(crate) options_hash: u64,
    /// Filled on first use, which most passes never make.
    pub(crate) cached_spec_hash: OnceLock<u64>,
}

impl Role {
    /// One ordinary replica, whose container of the name `main` trains, or else its first.
    pub(crate) fn new(name: &str, template: Option<PodTemplate>, view: TemplateView, main: &str) -> Role {
        Role {
            key: name.into(),
            name: name.into(),
            label: name.to_ascii_lowercase(),
            declared: 1,
            replicas: 1,
            sets_replicas: false,
            restart_policy: RestartPolicy::Never,
            sets_restart_policy: false,
            is_indexed: true,
            awaits_others: None,
            is_created_when_ready: false,
            first_index_label: Some(0),
            is_expendable: false,
            is_elastic: false,
            grouping: None,
            prepares: false,
            can_be_supervised: true,
            main_position: view.spec.containers.iter().position(|it| it.name == main).unwrap_or(0),
            pod: view.spec,
            is_unreadable: false,
            template_hash: fingerprint::of_text(template.as_ref().map_or("{}", PodTemplate::json)),
            template,
            options_hash: 0,
            cached_spec_hash: OnceLock::new(),
        }
    }

    pub(crate) fn template_json(&self) -> &str {
        self.template.as_ref().map_or("{}", PodTemplate::json)
    }

    /// A hash of what this role's pods run, whichever nodes a queue sends them to.
    pub(crate) fn spec_hash(&self) -> u64 {
        *self
            .cached_spec_hash
            .get_or_init(|| fingerprint::of_program(self.template_json(), self.options_hash))
    }

    /// Whether a rule with these replica types covers this role. No types means all.
    pub(crate) fn is_among(&self, types: Option<&[String]>) -> bool {
        let types = types.unwrap_or_default();
        types.is_empty() || types.iter().any(|name| name.eq_ignore_ascii_case(&self.name))
    }

    pub(crate) fn main_container(&self) -> Option<&ContainerView> {
        self.pod.containers.get(self.main_position)
    }

    pub(crate) fn is_main(&self, container: &str) -> bool {
        self.main_container().is_some_and(|main| main.name == container)
    }

    /// A container of the template, as opposed to one that a webhook or the operator adds.
    pub(crate) fn container(&self, name: &str) -> Option<&ContainerView> {
        self.pod.containers.iter().chain(&self.pod.init_containers).find(|declared| declared.name == name)
    }

    /// Whether the operator may read this container's log. `terminationMessagePolicy: File` says no.
    pub(crate) fn shares_log_of(&self, container: &str) -> bool {
        let mut containers = self.main_container().into_iter().chain(self.container(container));
        !containers.any(|container| container.termination_message_policy == "File")
    }
}
