//! The permissions that an operator with these flags uses.

use training_api::resources::{PERMISSIONS, Permission, Place, Resource, UsedBy};
use training_api::{Kind, installation};

use super::setup::Setup;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Need {
    pub verb: &'static str,
    pub group: &'static str,
    /// With its subresource, as in `pods/exec`.
    pub resource: String,
    pub name: Option<String>,
    pub namespace: Option<String>,
    /// The one kind that suffers without it.
    pub kind: Option<Kind>,
    /// What is lost without it, if jobs run all the same.
    pub only_for: Option<&'static str>,
}

pub(super) fn needs(setup: &Setup) -> Vec<Need> {
    let mut needs = Vec::new();
    for permission in PERMISSIONS.iter().filter(|permission| is_used(permission, setup)) {
        let Permission { place, resource, subresource, verbs, used_by, is_for_own_object, only_for } =
            *permission;
        let kinds = match (resource, used_by) {
            (Resource::Job, UsedBy::Kueue) => setup.kubeflow_kinds().map(Some).collect(),
            (Resource::Job, _) => setup.kinds.iter().copied().map(Some).collect(),
            (_, UsedBy::Kind(kind)) => vec![Some(kind)],
            _ => vec![None],
        };
        let name = is_for_own_object.then(|| match resource {
            Resource::Lease => setup.lease.clone().unwrap_or_default(),
            Resource::Secret if used_by == UsedBy::Supervisors => {
                installation::supervisor_secret(&setup.service)
            }
            Resource::ConfigMap => installation::node_memory(&setup.service),
            Resource::Secret => setup.secret.clone(),
            _ => setup.configuration.clone(),
        });
        let namespace = match place {
            Place::JobNamespaces => setup.watched.clone(),
            Place::OwnNamespace => Some(setup.namespace.clone()),
            Place::Cluster => None,
        };
        for kind in kinds {
            needs.extend(verbs.iter().map(|verb| Need {
                verb,
                group: resource.group(kind),
                resource: format!("{}{subresource}", resource.plural(kind)),
                name: name.clone(),
                namespace: namespace.clone(),
                kind,
                only_for,
            }));
        }
    }
    needs
}

fn is_used(Permission { resource, used_by, .. }: &Permission, setup: &Setup) -> bool {
    match used_by {
        UsedBy::Always => true,
        UsedBy::Kind(kind) => setup.kinds.contains(kind),
        UsedBy::Gangs => {
            let used = setup.gang.as_ref().and_then(|gang| gang.resource());
            used.is_some_and(|used| used == *resource || !resource.is_pod_group())
        }
        UsedBy::Kueue => setup.makes_workloads,
        UsedBy::Election => setup.lease.is_some(),
        UsedBy::Webhook => setup.serves_webhook,
        UsedBy::Supervisors => setup.supervisor_port.is_some(),
        UsedBy::OwnCertificates => setup.serves_webhook && setup.issues_certificate,
    }
}
