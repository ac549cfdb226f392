//! JobSet, which is another project's API. The operator runs those that name it in `spec.managedBy`.

mod record;
mod status;

pub use record::Record;
pub use status::{Status, condition};

pub use crate::groups::{Groups, RoleStatus};

pub const GROUP: &str = crate::Kind::JobSet.group();
pub const TRAINER_GROUP: &str = "trainer.kubeflow.org";
pub const TRAINER_VERSION: &str = "v1alpha1";

/// Pods have each of these as a label and as an annotation.
pub mod label {
    pub const NAME: &str = "jobset.sigs.k8s.io/jobset-name";
    pub const UID: &str = "jobset.sigs.k8s.io/jobset-uid";
    pub const ROLE: &str = "jobset.sigs.k8s.io/replicatedjob-name";
    pub const GROUPS_OF_ROLE: &str = "jobset.sigs.k8s.io/replicatedjob-replicas";
    pub const ALL_GROUPS: &str = "jobset.sigs.k8s.io/global-replicas";
    pub const GROUP_INDEX: &str = "jobset.sigs.k8s.io/job-index";
    pub const GLOBAL_GROUP_INDEX: &str = "jobset.sigs.k8s.io/job-global-index";
    pub const GROUP_KEY: &str = "jobset.sigs.k8s.io/job-key";
    /// Roles with the same `groupName` are one family, whose groups are also numbered among themselves.
    pub const FAMILY: &str = "jobset.sigs.k8s.io/group-name";
    pub const GROUPS_OF_FAMILY: &str = "jobset.sigs.k8s.io/group-replicas";
    pub const GROUP_INDEX_IN_FAMILY: &str = "jobset.sigs.k8s.io/job-group-index";
    pub const ATTEMPT: &str = "jobset.sigs.k8s.io/restart-attempt";
    pub const COORDINATOR: &str = "jobset.sigs.k8s.io/coordinator";
    pub const INDEX_IN_GROUP: &str = "batch.kubernetes.io/job-completion-index";
}
