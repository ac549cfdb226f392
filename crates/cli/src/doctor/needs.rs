//! The permissions without which an operator cannot work.

use training_api::{GROUP, Kind};
use training_plan::GangScheduler;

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
}

pub(super) fn needs(setup: &Setup) -> Vec<Need> {
    let mut needs = Vec::new();
    let mut for_jobs = |kind, group, resource: &str, verbs: &'static str| {
        let (resource, namespace) = (resource.to_string(), setup.watched.clone());
        let need = Need { verb: "", group, resource, name: None, namespace, kind };
        needs.extend(verbs.split(' ').map(|verb| Need { verb, ..need.clone() }));
    };
    for_jobs(None, "", "pods", "list watch create patch delete");
    for_jobs(None, "", "services", "list watch create delete");
    for_jobs(None, "", "events", "create");
    if let Some(gang) = GangScheduler::from_flag(&setup.gang_scheduler) {
        for_jobs(None, gang.pod_group_api().0, "podgroups", "list watch create update delete");
    }
    for &kind in &setup.kinds {
        let mut need = |group, resource: &str, verbs| for_jobs(Some(kind), group, resource, verbs);
        need(GROUP, kind.plural(), "list watch delete");
        need(GROUP, &format!("{}/status", kind.plural()), "update");
        need(GROUP, &format!("{}/finalizers", kind.plural()), "update");
        match kind {
            Kind::PyTorch => {
                need("autoscaling", "horizontalpodautoscalers", "list watch create update delete")
            }
            Kind::Mpi => {
                need("", "pods/exec", "create");
                need("", "serviceaccounts", "list watch create");
                need("", "configmaps", "list watch create update");
                need("rbac.authorization.k8s.io", "roles", "list watch create update");
                need("rbac.authorization.k8s.io", "rolebindings", "list watch create update");
            }
            _ => {}
        }
    }

    let mut for_itself =
        |group, resource: &str, name: Option<&String>, namespace: Option<&String>, verbs: &'static str| {
            let (name, namespace) = (name.cloned(), namespace.cloned());
            let need = Need { verb: "", group, resource: resource.into(), name, namespace, kind: None };
            needs.extend(verbs.split(' ').map(|verb| Need { verb, ..need.clone() }));
        };
    let home = Some(&setup.namespace);
    if let Some(lease) = &setup.lease {
        for_itself("coordination.k8s.io", "leases", Some(lease), home, "get update");
        for_itself("coordination.k8s.io", "leases", None, home, "create");
    }
    if setup.serves_webhook {
        let verbs = if setup.issues_certificate { "get list watch update" } else { "get list watch" };
        for_itself("", "secrets", Some(&setup.secret), home, verbs);
        let (group, resource) = ("admissionregistration.k8s.io", "validatingwebhookconfigurations");
        for_itself(group, resource, Some(&setup.configuration), None, "get list watch update");
    }
    needs
}
