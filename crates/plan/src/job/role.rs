//! One replica type of a job, with its defaults applied.

use training_api::limits::MAX_REPLICAS;
use training_api::{Kind, PodTemplate, RESTART_POLICIES, ReplicaSpec};

use super::template::{ContainerView, PodView, TemplateView};
use crate::admission::Review;
use crate::framework::Framework;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RestartPolicy {
    Always,
    OnFailure,
    Never,
    ExitCode,
}

#[derive(Debug)]
pub(crate) struct Role {
    /// The key as the user wrote it.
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
    pub(crate) pod: PodView,
    pub(crate) template_hash: u64,
    /// An error is already recorded; further ones would only repeat it.
    pub(crate) is_unreadable: bool,
    template: Option<PodTemplate>,
    main: usize,
}

impl Role {
    pub(super) fn read(
        kind: Kind,
        framework: &dyn Framework,
        key: &str,
        json: &str,
        review: &mut Review,
    ) -> Role {
        let errors_before = review.errors.len();
        let map = kind.replica_map();
        let spec: ReplicaSpec = review.decode(format_args!("spec.{map}[{key}]"), json).unwrap_or_default();
        let template = spec.template.as_ref().map_or("{}", PodTemplate::json);
        let view: TemplateView =
            review.decode(format_args!("spec.{map}[{key}].template"), template).unwrap_or_default();
        let is_unreadable = review.errors.len() > errors_before;

        let name =
            kind.replica_types().iter().copied().find(|name| name.eq_ignore_ascii_case(key)).unwrap_or(key);
        let chosen_policy = match spec.restart_policy.as_deref().unwrap_or_default() {
            "" => None,
            "Always" => Some(RestartPolicy::Always),
            "OnFailure" => Some(RestartPolicy::OnFailure),
            "Never" => Some(RestartPolicy::Never),
            "ExitCode" => Some(RestartPolicy::ExitCode),
            unknown => {
                review.unsupported(format!("spec.{map}[{key}].restartPolicy"), unknown, &RESTART_POLICIES);
                None
            }
        };
        let declared = spec.replicas.unwrap_or(framework.default_replicas(name));
        let main_name = framework.main_container().unwrap_or(kind.framework());
        Role {
            key: key.into(),
            name: name.into(),
            label: name.to_ascii_lowercase(),
            declared,
            replicas: u32::try_from(declared).unwrap_or(0).min(MAX_REPLICAS),
            sets_replicas: spec.replicas.is_some(),
            restart_policy: chosen_policy.unwrap_or(framework.default_restart_policy()),
            sets_restart_policy: chosen_policy.is_some(),
            main: view.spec.containers.iter().position(|container| container.name == main_name).unwrap_or(0),
            pod: view.spec,
            template_hash: fnv1a(template),
            is_unreadable,
            template: spec.template,
        }
    }

    pub(crate) fn template_json(&self) -> &str {
        self.template.as_ref().map_or("{}", PodTemplate::json)
    }

    /// The position of the container that trains.
    pub(crate) fn main_position(&self) -> usize {
        self.main
    }

    pub(crate) fn main_container(&self) -> Option<&ContainerView> {
        self.pod.containers.get(self.main)
    }

    pub(crate) fn is_main(&self, container: &str) -> bool {
        self.main_container().is_some_and(|main| main.name == container)
    }

    /// Whether the template has this container, as opposed to a webhook or the operator adding it.
    pub(crate) fn declares(&self, container: &str) -> bool {
        self.pod.containers.iter().chain(&self.pod.init_containers).any(|declared| declared.name == container)
    }
}

/// Stored on pods, so it must never change; the standard hasher promises no such thing.
fn fnv1a(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_template_hash_is_fnv1a() {
        assert_eq!(super::fnv1a("foobar"), 0x8594_4171_f739_67e8);
    }
}
