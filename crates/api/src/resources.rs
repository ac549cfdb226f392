//! The one table of what the operator reads and writes. Its watches, its request paths, the checks of
//! `doctor` and the roles in the manifests all come from here.

use crate::{GROUP, Kind, jobset, kueue, label};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Pod,
    Service,
    Autoscaler,
    VolcanoPodGroup,
    CoschedulingPodGroup,
    ConfigMap,
    Role,
    RoleBinding,
    ServiceAccount,
    /// A job of any kind; [`Resource::plural`] and [`Resource::collection`] take the kind.
    Job,
    Event,
    Node,
    PriorityClass,
    Secret,
    Lease,
    WebhookConfiguration,
    TokenReview,
    /// The MPI Operator runs a launcher through one.
    BatchJob,
    Workload,
    ResourceFlavor,
    WorkloadPriorityClass,
    /// Only those named `default` are watched.
    LocalQueue,
    /// Only those that Kueue manages are watched.
    Namespace,
    /// The ConfigMap with the operator's own status of a JobSet.
    Record,
    Claim,
    /// Read only for its deadline.
    TrainJob,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    plural: &'static str,
    pub is_namespaced: bool,
    /// The label selector of the controller's watch, if it has one.
    pub selector: Option<&'static str>,
    /// A job's object of this type goes when the job is suspended or ends, whatever its policy.
    pub lasts_only_while_running: bool,
}

impl Resource {
    #[rustfmt::skip]
    pub const fn facts(self) -> Facts {
        const RBAC: &str = "rbac.authorization.k8s.io";
        const KUEUE: &str = "kueue.x-k8s.io";
        const ALL: Option<&str> = Some("");
        const OURS: Option<&str> = Some(label::OPERATOR_NAME);
        const MPI: Option<&str> = Some(label::MPI_OBJECT);
        const RECORDS: Option<&str> = Some("training.kubeflow.org/operator-name=jobset-controller");
        let (group, version, kind, plural, selector) = match self {
            Self::Pod => ("", "v1", "Pod", "pods", OURS),
            Self::Service => ("", "v1", "Service", "services", OURS),
            Self::Autoscaler => ("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", ALL),
            Self::VolcanoPodGroup => ("scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups", ALL),
            Self::CoschedulingPodGroup => ("scheduling.x-k8s.io", "v1alpha1", "PodGroup", "podgroups", ALL),
            Self::ConfigMap => ("", "v1", "ConfigMap", "configmaps", MPI),
            Self::Record => ("", "v1", "ConfigMap", "configmaps", RECORDS),
            Self::Claim => ("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", None),
            Self::TrainJob => (jobset::TRAINER_GROUP, jobset::TRAINER_VERSION, "TrainJob", "trainjobs", ALL),
            Self::Role => (RBAC, "v1", "Role", "roles", MPI),
            Self::RoleBinding => (RBAC, "v1", "RoleBinding", "rolebindings", MPI),
            Self::ServiceAccount => ("", "v1", "ServiceAccount", "serviceaccounts", None),
            Self::Job => (GROUP, "", "Job", "", ALL),
            Self::BatchJob => ("batch", "v1", "Job", "jobs", None),
            Self::Workload => (KUEUE, "v1beta2", "Workload", "workloads", Some(kueue::JOB_UID)),
            Self::ResourceFlavor => (KUEUE, "v1beta2", "ResourceFlavor", "resourceflavors", ALL),
            Self::WorkloadPriorityClass => (KUEUE, "v1beta2", "WorkloadPriorityClass", "workloadpriorityclasses", ALL),
            Self::LocalQueue => (KUEUE, "v1beta2", "LocalQueue", "localqueues", ALL),
            Self::Namespace => ("", "v1", "Namespace", "namespaces", ALL),
            Self::Event => ("", "v1", "Event", "events", None),
            Self::Node => ("", "v1", "Node", "nodes", ALL),
            Self::PriorityClass => ("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses", ALL),
            Self::Secret => ("", "v1", "Secret", "secrets", None),
            Self::Lease => ("coordination.k8s.io", "v1", "Lease", "leases", None),
            Self::TokenReview => ("authentication.k8s.io", "v1", "TokenReview", "tokenreviews", None),
            Self::WebhookConfiguration => {
                ("admissionregistration.k8s.io", "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", None)
            }
        };
        let is_namespaced = matches!(self, Self::LocalQueue)
            || !(self.is_shared_by_jobs() || matches!(self, Self::Node | Self::WebhookConfiguration | Self::TokenReview));
        let lasts_only_while_running = self.is_pod_group() || matches!(self, Self::Autoscaler);
        Facts { group, version, kind, plural, is_namespaced, selector, lasts_only_while_running }
    }

    /// Jobs refer to these by name, and own none.
    pub const fn is_shared_by_jobs(self) -> bool {
        matches!(
            self,
            Self::PriorityClass
                | Self::ResourceFlavor
                | Self::WorkloadPriorityClass
                | Self::LocalQueue
                | Self::Namespace
        )
    }

    pub const fn is_pod_group(self) -> bool {
        matches!(self, Self::VolcanoPodGroup | Self::CoschedulingPodGroup)
    }

    /// The operator only creates these, and takes the answer for proof that they exist.
    pub const fn is_only_created(self) -> bool {
        matches!(self, Self::ServiceAccount | Self::Secret | Self::Claim)
    }

    pub const fn kind(self) -> &'static str {
        self.facts().kind
    }

    pub fn api_version(self) -> String {
        match self.facts() {
            Facts { group: "", version, .. } => version.into(),
            Facts { group, version, .. } => format!("{group}/{version}"),
        }
    }

    /// Only [`Resource::Job`] needs a `kind`, as for its plural.
    pub fn group(self, kind: Option<Kind>) -> &'static str {
        kind.filter(|_| self == Self::Job).map_or(self.facts().group, Kind::group)
    }

    pub fn plural(self, kind: Option<Kind>) -> &'static str {
        kind.filter(|_| self == Self::Job).map_or(self.facts().plural, Kind::plural)
    }

    /// The URL path of these objects in one namespace, or in all. For jobs, see [`Self::collection_for`].
    pub fn collection(self, namespace: Option<&str>) -> String {
        self.collection_for(None, namespace)
    }

    /// The same where the objects may be jobs of this `kind`.
    pub fn collection_for(self, kind: Option<Kind>, namespace: Option<&str>) -> String {
        let facts = self.facts();
        let root = if facts.group.is_empty() { "api" } else { "apis" };
        let version = kind
            .filter(|_| self == Self::Job)
            .map_or_else(|| self.api_version(), |it| it.api_version().into());
        let plural = self.plural(kind);
        match namespace.filter(|_| facts.is_namespaced) {
            Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
            None => format!("/{root}/{version}/{plural}"),
        }
    }
}

/// Where a permission applies. Each place is one role in the manifests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    JobNamespaces,
    Cluster,
    OwnNamespace,
}

/// What an operator must be doing to use a permission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UsedBy {
    Always,
    Kind(Kind),
    /// Any gang scheduler, or for a PodGroup the one that it belongs to.
    Gangs,
    /// Making Workloads for Kueue.
    Kueue,
    Election,
    Webhook,
    OwnCertificates,
    /// An image from which jobs may have supervisors.
    Supervisors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    pub place: Place,
    pub resource: Resource,
    /// With its slash, as in `/exec`.
    pub subresource: &'static str,
    pub verbs: &'static [&'static str],
    pub used_by: UsedBy,
    /// It covers only the installation's own Secret, ConfigMap, Lease or webhook configuration.
    pub is_for_own_object: bool,
    /// What is lost without it, if jobs run all the same.
    pub only_for: Option<&'static str>,
}

impl Permission {
    const fn on(self, subresource: &'static str) -> Self {
        Permission { subresource, ..self }
    }

    const fn when(self, used_by: UsedBy) -> Self {
        Permission { used_by, ..self }
    }

    const fn own(self) -> Self {
        Permission { is_for_own_object: true, ..self }
    }

    const fn only_for(self, feature: &'static str) -> Self {
        Permission { only_for: Some(feature), ..self }
    }
}

const fn may(place: Place, verbs: &'static [&'static str], resource: Resource) -> Permission {
    let used_by = UsedBy::Always;
    Permission { place, resource, subresource: "", verbs, used_by, is_for_own_object: false, only_for: None }
}

#[rustfmt::skip]
pub const PERMISSIONS: &[Permission] = {
    use Place::*;
    use Resource::*;
    use UsedBy::{Election, Gangs, Kueue, OwnCertificates, Supervisors, Webhook};
    const MPI: UsedBy = UsedBy::Kind(Kind::Mpi);
    const MPI_V2: UsedBy = UsedBy::Kind(Kind::MpiV2);
    const JOB_SET: UsedBy = UsedBy::Kind(Kind::JobSet);
    const TAKING_OVER: &str = "taking over from the MPI Operator";
    const REMEMBERING: &str = "remembering bad nodes across restarts";
    const MANAGE: &[&str] = &["list", "watch", "create", "update", "delete"];
    const MAINTAIN: &[&str] = &["list", "watch", "create", "update"];
    &[
        may(JobNamespaces, &["get", "list", "watch", "delete"], Job),
        may(JobNamespaces, &["update"], Job).on("/status"),
        may(JobNamespaces, &["update"], Job).on("/finalizers"),
        may(JobNamespaces, &["get", "list", "watch", "create", "patch", "delete"], Pod),
        may(JobNamespaces, &["list", "watch", "create", "delete"], Service),
        may(JobNamespaces, &["create"], Event),
        may(JobNamespaces, &["list"], Event).only_for("saying why a pod's volume does not mount"),
        may(JobNamespaces, &["get"], Pod).on("/log").only_for("keeping the logs of failed pods"),
        may(JobNamespaces, &["list", "create", "update"], ConfigMap).only_for("keeping the logs of failed pods"),
        may(JobNamespaces, MANAGE, Autoscaler).when(UsedBy::Kind(Kind::PyTorch)),
        may(JobNamespaces, MANAGE, VolcanoPodGroup).when(Gangs),
        may(JobNamespaces, MANAGE, CoschedulingPodGroup).when(Gangs),
        may(JobNamespaces, MANAGE, Workload).when(Kueue),
        may(JobNamespaces, &["update"], Workload).on("/status").when(Kueue),
        may(JobNamespaces, &["list", "watch"], LocalQueue).when(Kueue),
        may(JobNamespaces, &["patch"], Job).when(Kueue),
        // The operator holds pods/exec only in order to grant it to launchers.
        may(JobNamespaces, &["create"], Pod).on("/exec").when(MPI),
        may(JobNamespaces, &["get"], Pod).on("/exec").when(MPI).only_for("MPIJobs with --agent-image"),
        may(JobNamespaces, MAINTAIN, ConfigMap).when(MPI),
        may(JobNamespaces, &["create"], ServiceAccount).when(MPI),
        may(JobNamespaces, MAINTAIN, Role).when(MPI),
        may(JobNamespaces, MAINTAIN, RoleBinding).when(MPI),
        may(JobNamespaces, MAINTAIN, ConfigMap).when(MPI_V2),
        may(JobNamespaces, &["create"], Secret).when(MPI_V2),
        may(JobNamespaces, &["patch"], Service).when(MPI_V2).only_for(TAKING_OVER),
        may(JobNamespaces, &["get", "delete"], BatchJob).when(MPI_V2).only_for(TAKING_OVER),
        may(JobNamespaces, MAINTAIN, Record).when(JOB_SET),
        may(JobNamespaces, &["create"], Claim).when(JOB_SET),
        may(JobNamespaces, &["list", "watch"], TrainJob).when(JOB_SET).only_for("saving before a TrainJob's deadline"),
        may(Cluster, &["get", "list", "watch", "update"], WebhookConfiguration).own().when(Webhook),
        may(Cluster, &["list", "watch"], PriorityClass).when(Gangs).only_for("sizing a partial gang by priority"),
        may(Cluster, &["list", "watch"], PriorityClass).when(Kueue),
        may(Cluster, &["list", "watch"], ResourceFlavor).when(Kueue),
        may(Cluster, &["list", "watch"], WorkloadPriorityClass).when(Kueue),
        may(Cluster, &["list", "watch"], Namespace).when(Kueue).only_for("--kueue-namespace-selector"),
        may(Cluster, &["get"], Node).only_for("leaving lost nodes"),
        may(Cluster, &["list", "watch"], Node).only_for("leaving silent and unhealthy nodes"),
        may(Cluster, &["get"], Lease).only_for("leaving silent nodes"),
        may(Cluster, &["create"], TokenReview).when(Supervisors).only_for("restarts in place"),
        may(OwnNamespace, &["get", "list", "watch"], Secret).own().when(Webhook),
        may(OwnNamespace, &["update"], Secret).own().when(OwnCertificates),
        // RBAC cannot limit `create` to a name.
        may(OwnNamespace, &["create"], Secret).when(OwnCertificates).only_for("restoring a deleted Secret"),
        may(OwnNamespace, &["get"], Secret).own().when(Supervisors).only_for("restarts in place"),
        may(OwnNamespace, &["create"], Secret).when(Supervisors).only_for("restarts in place"),
        may(OwnNamespace, &["get", "update"], Lease).own().when(Election),
        may(OwnNamespace, &["create"], Lease).when(Election),
        may(OwnNamespace, &["get", "update"], ConfigMap).own().only_for(REMEMBERING),
        may(OwnNamespace, &["create"], ConfigMap).only_for(REMEMBERING),
        may(OwnNamespace, &["get"], Pod).only_for("finding its own image"),
        may(OwnNamespace, &["create"], Event).only_for("Events about the webhook"),
    ]
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_follow_the_group_and_the_scope() {
        for (resource, expected) in [
            (Resource::Pod, "/api/v1/namespaces/lab/pods"),
            (Resource::Job, "/apis/kubeflow.org/v1/namespaces/lab/jaxjobs"),
            (Resource::PriorityClass, "/apis/scheduling.k8s.io/v1/priorityclasses"),
        ] {
            assert_eq!(resource.collection_for(Some(Kind::Jax), Some("lab")), expected);
        }
    }
}
