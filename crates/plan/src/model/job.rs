//! A job, which may still be invalid: enough to follow its pods, not to build any.

use jiff::Timestamp;
use training_api::{JobMeta, Kind, Maker, label};

use super::groups::JobSet;
use super::pod_name::{self, NameEnd};
use super::{Policy, RestartPolicy, Role, SuccessRule};
use crate::fingerprint;

/// What all jobs of one kind have in common.
#[derive(Debug)]
pub(crate) struct Description {
    /// The name and default number of the port that peers connect to. A kind without one gets no Services.
    pub(crate) port: Option<(&'static str, i32)>,
    pub(crate) default_restart_policy: RestartPolicy,
    pub(crate) default_workers: i32,
    /// Whether containers beside the main one get the operator's variables.
    pub(crate) env_reaches_all_containers: bool,
    pub(crate) env_reaches_init_containers: bool,
    pub(crate) allows_any_replica_type: bool,
    /// Whether a Master or Launcher must have exactly one replica.
    pub(crate) has_single_leader: bool,
    /// Whether the main container must be named after the framework.
    pub(crate) has_named_container: bool,
    /// Whether a job that ends before it is seen running still shows that it ran.
    pub(crate) always_reports_running: bool,
    /// Whether one pod starts the processes of all, so that only it can have a supervisor.
    pub(crate) is_started_by_leader: bool,
    /// Whether its pods' names are host names, although it has no port.
    pub(crate) has_host_names: bool,
    /// Whether its pods say their role in `job-role`, and have no `replica-type`.
    pub(crate) labels_role_only: bool,
    /// Whether a failed leader is replaced whatever its restart policy. Only its container restarts then count
    /// towards the backoff limit.
    pub(crate) retries_leader: bool,
    /// Whether, without a failure policy, the eviction of a pod that is not retried fails the job.
    pub(crate) fails_on_eviction: bool,
    /// Whether the other pods are stopped when any pod fails the job, and not only at a limit.
    pub(crate) stops_pods_on_failure: bool,
    /// The label of a role whose pods `cleanPodPolicy` does not delete.
    pub(crate) role_kept_at_clean_up: Option<&'static str>,
    /// Whether the operator that we replace ran the leader through a batch Job, whose pod has a generated name.
    pub(crate) inherits_batch_job: bool,
    /// Whether its gang takes a queue from an annotation and a priority from its pods, and overrules their scheduler.
    pub(crate) has_mpi_operators_gangs: bool,
}

impl Description {
    pub(crate) const USUAL: Description = Description {
        port: None,
        default_restart_policy: RestartPolicy::Never,
        default_workers: 1,
        env_reaches_all_containers: true,
        env_reaches_init_containers: true,
        allows_any_replica_type: false,
        has_single_leader: false,
        has_named_container: true,
        always_reports_running: false,
        is_started_by_leader: false,
        has_host_names: false,
        labels_role_only: false,
        retries_leader: false,
        fails_on_eviction: false,
        stops_pods_on_failure: false,
        role_kept_at_clean_up: None,
        inherits_batch_job: false,
        has_mpi_operators_gangs: false,
    };
}

pub(crate) struct Job {
    pub(crate) kind: Kind,
    pub(crate) description: &'static Description,
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) uid: String,
    pub(crate) version: String,
    pub(crate) generation: i64,
    pub(crate) created: Option<Timestamp>,
    /// Only Kueue's.
    pub(crate) labels: Vec<(String, String)>,
    pub(crate) annotations: Vec<(String, String)>,
    pub(crate) maker: Maker,
    pub(crate) policy: Policy,
    /// Known types first, in the kind's order.
    pub(crate) roles: Vec<Role>,
    /// The position of the role whose running makes the job Running.
    pub(crate) leader_position: Option<usize>,
    pub(crate) success: SuccessRule,
    /// The fewest replicas that an elastic job trains with, if it says.
    pub(crate) least_replicas: Option<u32>,
    /// It is elastic in form only, since its least and its most replicas are the same.
    pub(crate) has_fixed_size: bool,
    /// Its launcher may be Open MPI's.
    pub(crate) may_hide_lost_host: bool,
    pub(crate) set: Option<JobSet>,
}

/// One replica: a position in [`Job::roles`] and an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Replica {
    pub(crate) role: usize,
    pub(crate) index: u32,
}

impl Job {
    /// Without a leader, and without a way to succeed.
    pub(crate) fn new(
        kind: Kind,
        description: &'static Description,
        metadata: &JobMeta,
        policy: Policy,
        roles: Vec<Role>,
    ) -> Job {
        Job {
            kind,
            description,
            name: metadata.name.clone(),
            namespace: metadata.namespace.clone(),
            uid: metadata.uid.clone(),
            version: metadata.resource_version.clone(),
            generation: metadata.generation,
            created: metadata.creation_timestamp,
            labels: metadata.labels.clone(),
            annotations: metadata.annotations.clone(),
            maker: metadata.maker,
            policy,
            roles,
            leader_position: None,
            success: SuccessRule::default(),
            least_replicas: None,
            has_fixed_size: false,
            may_hide_lost_host: false,
            set: None,
        }
    }

    /// The name of the folder with its snapshots.
    pub(crate) fn owner_of_snapshots(&self) -> String {
        let inherited = self.annotations.iter().find(|(key, _)| key == training_api::label::SNAPSHOTS_OF);
        inherited.map_or_else(|| format!("{}-{}", self.name, self.uid), |(_, owner)| owner.clone())
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// An empty one counts as absent.
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels
            .iter()
            .find(|(name, value)| name == key && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    pub(crate) fn role(&self, name: &str) -> Option<&Role> {
        self.roles.iter().find(|role| role.name == name)
    }

    pub(crate) fn leader(&self) -> Option<&Role> {
        self.leader_position.map(|position| &self.roles[position])
    }

    /// Whether new pods of the role at this position get a supervisor.
    pub(crate) fn supervises(&self, role: usize) -> bool {
        self.policy.has_supervisor()
            && self.roles[role].can_be_supervised
            && (!self.description.is_started_by_leader || self.leader_position == Some(role))
    }

    /// Whether a replica of this role trains, as opposed to preparing for the others or launching them.
    pub(crate) fn trains(&self, role: usize) -> bool {
        !self.roles[role].prepares && self.roles[role].awaits_others.is_none()
    }

    /// The position of the role whose pods the spares are like: the Workers, or else the largest that trains.
    pub(crate) fn role_of_spares(&self) -> Option<usize> {
        let training =
            (0..self.roles.len()).rev().filter(|role| self.trains(*role) && self.roles[*role].replicas > 0);
        training.max_by_key(|role| {
            let Role { name, can_be_supervised, replicas, .. } = &self.roles[*role];
            (name == "Worker", *replicas, *can_be_supervised)
        })
    }

    /// The replicas and the spares of the role at this position.
    pub(crate) fn pods_of_role(&self, role: usize) -> u32 {
        let spares = if self.role_of_spares() == Some(role) { self.policy.spares() } else { 0 };
        self.roles[role].replicas + spares
    }

    pub(crate) fn total_replicas(&self) -> u32 {
        self.roles.iter().map(|role| role.replicas).sum()
    }

    pub(crate) fn replicas(&self) -> impl Iterator<Item = Replica> {
        let roles = self.roles.iter().enumerate();
        roles.flat_map(|(role, spec)| (0..spec.replicas).map(move |index| Replica { role, index }))
    }

    /// The name of a replica's pod and Service.
    pub(crate) fn replica_name(&self, role: &Role, index: u32) -> String {
        match role.grouping.as_ref().map(|it| it.place_of(index)) {
            Some((group, index)) => format!("{}-{}-{group}-{index}", self.name, role.label),
            None if role.is_indexed => format!("{}-{}-{index}", self.name, role.label),
            None => format!("{}-{}", self.name, role.label),
        }
    }

    /// The name by which the job's other pods reach this one, if they can.
    pub(crate) fn host_name(&self, pod: String) -> Option<String> {
        match &self.set {
            Some(set) => set.subdomain.as_ref().map(|subdomain| format!("{pod}.{subdomain}")),
            None => Some(pod),
        }
    }

    pub(crate) fn pod_name(&self, replica: Replica) -> String {
        self.replica_name(&self.roles[replica.role], replica.index)
    }

    fn name_end(&self, name: &str, role_label: &str, is_indexed: bool) -> Option<NameEnd> {
        let end = pod_name::end_of(name, &self.name, role_label, is_indexed)?;
        (self.description.inherits_batch_job || !matches!(end, NameEnd::Generated)).then_some(end)
    }

    /// The inverse of [`Self::pod_name`]. The index may be out of range.
    pub(crate) fn replica_of(&self, name: &str) -> Option<Replica> {
        self.roles.iter().enumerate().find_map(|(position, role)| {
            if let Some(grouping) = &role.grouping {
                let (group, index) = pod_name::place_of(name, &self.name, &role.label)?;
                return Some(Replica { role: position, index: grouping.index_at(group, index)? });
            }
            let index = match (self.name_end(name, &role.label, role.is_indexed)?, role.is_indexed) {
                (NameEnd::Index(index), true) => index,
                (NameEnd::Nothing | NameEnd::Generated, false) => 0,
                _ => return None,
            };
            Some(Replica { role: position, index })
        })
    }

    /// This also works for a finished job, which has dropped its roles to save memory.
    pub(crate) fn is_pod_of_role(&self, name: &str, role_label: &str) -> bool {
        match self.set {
            Some(_) => pod_name::place_of(name, &self.name, role_label).is_some(),
            None => self.name_end(name, role_label, true).is_some(),
        }
    }

    /// Like [`Self::replica_of`], for a replica that the spec asks for.
    pub(crate) fn wanted_replica(&self, name: &str) -> Option<Replica> {
        self.replica_of(name).filter(|replica| replica.index < self.roles[replica.role].replicas)
    }

    /// The number of the kind's named port in this role's template. For a kind without one, the first port, or 0.
    pub(crate) fn port(&self, role: &Role) -> i32 {
        let mut ports = role.main_container().into_iter().flat_map(|main| &main.ports);
        let Some((name, default)) = self.description.port else {
            return ports.next().map_or(0, |port| port.container_port);
        };
        ports.find(|port| port.name == name).map_or(default, |port| port.container_port)
    }

    /// Whether this role's pods are on the host's network and must find their peers by name.
    pub(crate) fn needs_cluster_dns_on_host(&self, role: &Role) -> bool {
        role.pod.host_network && self.description.port.is_some()
    }

    /// The label selector of one role's pods.
    pub(crate) fn selector(&self, role: &Role) -> String {
        let (job, operator, replica_type) = (label::JOB_NAME, label::OPERATOR_NAME, label::REPLICA_TYPE);
        format!("{job}={},{operator}={},{replica_type}={}", self.name, self.kind.operator_name(), role.label)
    }

    /// A hash of the roles, their sizes and what each runs, which `hash_of` gives by position.
    pub(crate) fn spec_hash_from(&self, hash_of: impl Fn(usize) -> u64) -> u64 {
        let roles = self.roles.iter().enumerate();
        let parts =
            roles.map(|(position, role)| format!("{}:{}:{};", role.label, role.replicas, hash_of(position)));
        fingerprint::of_text(&parts.collect::<String>())
    }

    pub(crate) fn spec_hash(&self) -> u64 {
        self.spec_hash_from(|position| self.roles[position].spec_hash())
    }

    pub(crate) fn map_path(&self) -> String {
        format!("spec.{}", self.kind.replica_map())
    }

    pub(crate) fn path_of(&self, role: &Role) -> String {
        let below = if self.set.is_some() { ".template.spec" } else { "" };
        format!("spec.{}[{}]{below}", self.kind.replica_map(), role.key)
    }
}
