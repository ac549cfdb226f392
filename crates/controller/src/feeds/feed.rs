//! The collections that the controller watches.

use std::collections::HashSet;

use kube::runtime::watcher;
use training_api::resources::{PERMISSIONS, Resource, UsedBy};
use training_api::{Kind, kueue};

use crate::context::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Feed {
    pub(super) resource: Resource,
    /// The one kind of job that reads it, if not all do.
    pub(super) only_for: Option<Kind>,
}

impl Feed {
    /// Whatever the table of permissions lets the controller watch, for the kinds and the scheduler in use.
    pub(super) fn all(config: &Config) -> Vec<Feed> {
        let gang = config.settings.gang.as_ref().and_then(|gang| gang.resource());
        let watched = PERMISSIONS.iter().filter(|permission| permission.verbs.contains(&"watch"));
        let feeds = watched.flat_map(|permission| {
            let resource = permission.resource;
            let readers = match permission.used_by {
                _ if resource == Resource::Job => config.kinds.iter().copied().map(Some).collect(),
                _ if resource == Resource::Namespace
                    && config.settings.kueue_namespace_selector.is_none() =>
                {
                    Vec::new()
                }
                UsedBy::Always => vec![None],
                UsedBy::Kind(kind) if config.kinds.contains(&kind) => vec![Some(kind)],
                UsedBy::Gangs if gang.is_some_and(|used| used == resource || !resource.is_pod_group()) => {
                    vec![None]
                }
                UsedBy::Kueue if config.settings.makes_workloads => vec![None],
                _ => Vec::new(),
            };
            readers.into_iter().map(move |only_for| Feed { resource, only_for })
        });
        let mut seen = HashSet::new();
        feeds.filter(|feed| seen.insert(*feed)).collect()
    }

    pub(super) fn job_kind(self) -> Option<Kind> {
        self.only_for.filter(|_| self.resource == Resource::Job)
    }

    pub(super) fn path(self, namespace: Option<&str>) -> String {
        self.resource.collection_for(self.only_for, namespace)
    }

    pub(super) fn selection(self, config: &Config) -> watcher::Config {
        let all = watcher::Config::default();
        match self.resource {
            Resource::LocalQueue => all.fields(&format!("metadata.name={}", kueue::DEFAULT)),
            Resource::Namespace => {
                all.labels(config.settings.kueue_namespace_selector.as_deref().unwrap_or_default())
            }
            other => all.labels(other.facts().selector.unwrap_or_default()),
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.job_kind().map_or(self.resource.kind(), Kind::name)
    }

    /// Whether jobs go on without the feed while it cannot be read.
    pub(super) fn is_optional(self) -> bool {
        !matches!(
            self.resource,
            Resource::Job | Resource::Record | Resource::Pod | Resource::Service | Resource::Namespace
        )
    }
}

#[cfg(test)]
mod tests {
    use training_plan::{GangScheduler, Settings};

    use super::*;

    #[test]
    fn only_what_the_enabled_kinds_and_the_scheduler_need_is_watched() {
        for (kind, scheduler, expected) in [
            (Kind::Jax, "", "JAXJob Pod Service Node"),
            (Kind::Mpi, "", "MPIJob Pod Service ConfigMap Role RoleBinding Node"),
            (Kind::JobSet, "", "JobSet Pod Service ConfigMap TrainJob Node"),
            (Kind::MpiV2, "", "MPIJob Pod Service ConfigMap Node"),
            (
                Kind::PyTorch,
                "volcano",
                "PyTorchJob Pod Service HorizontalPodAutoscaler PodGroup PriorityClass Node",
            ),
        ] {
            let settings = Settings { gang: GangScheduler::from_flag(scheduler), ..Settings::default() };
            let config = Config {
                kinds: vec![kind],
                namespace: None,
                status_writes_in_flight: 1,
                settings,
                own_namespace: String::new(),
                node_memory: String::new(),
                fault_signs: Default::default(),
                supervisors: None,
            };
            assert_eq!(Vec::from_iter(Feed::all(&config).into_iter().map(Feed::name)).join(" "), expected);
        }
    }
}
