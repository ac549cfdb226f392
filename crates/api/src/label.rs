//! The labels and annotations that the operator reads and writes.

pub const JOB_NAME: &str = "training.kubeflow.org/job-name";
pub const OPERATOR_NAME: &str = "training.kubeflow.org/operator-name";
pub const REPLICA_TYPE: &str = "training.kubeflow.org/replica-type";
pub const REPLICA_INDEX: &str = "training.kubeflow.org/replica-index";
pub const JOB_ROLE: &str = "training.kubeflow.org/job-role";
/// The job of a spare. It stands in place of [`JOB_NAME`], by which clients and Services find replicas.
pub const SPARE_OF: &str = "training.kubeflow.org/spare-of";
/// Upstream gave an MPIJob's ConfigMap, Role and RoleBinding this label and no other.
pub const MPI_OBJECT: &str = "app";

/// Pod annotation: the epoch that the pod belongs to. Absent means 0.
pub const EPOCH: &str = "training.kubeflow.org/epoch";
/// Pod annotation: a hash of the user's template that the pod was built from.
pub const TEMPLATE_HASH: &str = "training.kubeflow.org/template-hash";
/// Pod annotation: a hash of what the pod runs. Unlike the template's, it leaves out what queues edit.
pub const SPEC_HASH: &str = "training.kubeflow.org/spec-hash";
/// Pod annotation: the certificate by which the pod's supervisor knows the operator.
pub const OPERATOR_CERTIFICATE: &str = "training.kubeflow.org/operator-certificate";
/// Pod annotation: its supervisor stops the program when a later attempt leaves its mark.
pub const FENCED: &str = "training.kubeflow.org/fenced";
/// Job annotation: our additions to `runPolicy` as JSON, for clients that drop unknown fields.
pub const RUN_POLICY: &str = "training.kubeflow.org/run-policy";
/// Job annotation: a run policy as JSON, which applies only where nothing else is set and the job can have it.
pub const DEFAULT_RUN_POLICY: &str = "training.kubeflow.org/default-run-policy";
/// Job annotation: each new value asks for a restart of the whole job.
pub const RESTART: &str = "training.kubeflow.org/restart";
/// Job annotation: code that takes the place of what the job was submitted with. See [`crate::code`].
pub const CODE: &str = "training.kubeflow.org/code";
/// Job annotation: the Git commit of each such version, as a JSON object.
pub const CODE_COMMITS: &str = "training.kubeflow.org/code-commits";
/// ConfigMap label: the UID of the job whose updated code it holds.
pub const CODE_OF: &str = "training.kubeflow.org/code-of";
/// Job annotation: the claim and the folder on it with the replicas' working folders, as in
/// `models/training-results/owl-x7k2p`. As a label it marks a claim that was made for a job, whose name it holds.
pub const RESULTS: &str = "training.kubeflow.org/results";
/// Job annotations: the user who submitted it, and the Git commit of their folder.
pub const SUBMITTED_BY: &str = "training.kubeflow.org/submitted-by";
pub const COMMIT: &str = "training.kubeflow.org/commit";
/// Job annotation: the name and UID of the job whose snapshots this one goes on with, joined by a hyphen.
pub const SNAPSHOTS_OF: &str = "training.kubeflow.org/snapshots-of";
/// Job annotation: a Secret of the user's own with the SSH keys of a v2beta1 MPIJob.
pub const SSH_SECRET: &str = "training.kubeflow.org/ssh-secret";
/// Workload annotation: which of its job's Workloads it is. Those that Kueue makes lack it.
pub const WORKLOAD_NUMBER: &str = "training.kubeflow.org/workload-number";
/// Workload annotation: a hash of the counts, resources and placement that it was made for.
pub const DEMAND_HASH: &str = "training.kubeflow.org/demand-hash";
