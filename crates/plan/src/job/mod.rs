//! A job's spec, decoded and defaulted in memory. Defaults are never stored.

mod policy;
mod role;
mod template;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

pub(crate) use policy::{CleanPods, Policy};
pub(crate) use role::{RestartPolicy, Role};
use serde_json::value::RawValue;
pub(crate) use template::{PodView, Port, Resources};
use training_api::limits::MAX_REPLICA_TYPES;
use training_api::{CommonSpec, Job, Kind, label};

use crate::admission::Review;
use crate::framework::{self, Framework};

/// A job that may still be invalid: enough to follow its pods, not to build any.
pub(crate) struct ParsedJob {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) uid: String,
    pub(crate) policy: Policy,
    /// Known types first, in the kind's order.
    pub(crate) roles: Vec<Role>,
    pub(crate) framework: Box<dyn Framework>,
}

/// One replica: a position in [`ParsedJob::roles`] and an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) role: usize,
    pub(crate) index: u32,
}

/// A job that passed every check. Builders take nothing else.
#[derive(Clone)]
pub(crate) struct ValidJob(Arc<ParsedJob>);

impl ValidJob {
    pub(crate) fn new(job: &Arc<ParsedJob>, review: &Review) -> Option<ValidJob> {
        review.errors.iter().all(|error| error.only_for_admission).then(|| ValidJob(job.clone()))
    }
}

impl Deref for ValidJob {
    type Target = ParsedJob;

    fn deref(&self) -> &ParsedJob {
        &self.0
    }
}

impl ParsedJob {
    pub(crate) fn read(
        kind: Kind,
        job: &Job,
        spec: &CommonSpec,
        policy: Policy,
        review: &mut Review,
    ) -> ParsedJob {
        let framework = framework::read(kind, job.spec_json(), review);
        ParsedJob {
            kind,
            name: job.metadata.name.clone(),
            namespace: job.metadata.namespace.clone(),
            uid: job.metadata.uid.clone(),
            policy,
            roles: read_roles(kind, &*framework, spec, review),
            framework,
        }
    }

    pub(crate) fn role(&self, name: &str) -> Option<&Role> {
        self.roles.iter().find(|role| role.name == name)
    }

    /// The position of the replicas whose success is the job's.
    pub(crate) fn decider_position(&self) -> Option<usize> {
        self.roles.iter().position(|role| matches!(&*role.name, "Chief" | "Master" | "Launcher" | "Worker"))
    }

    pub(crate) fn decider(&self) -> Option<&Role> {
        self.decider_position().map(|position| &self.roles[position])
    }

    pub(crate) fn total_replicas(&self) -> u32 {
        self.roles.iter().map(|role| role.replicas).sum()
    }

    pub(crate) fn seats(&self) -> impl Iterator<Item = Seat> {
        let roles = self.roles.iter().enumerate();
        roles.flat_map(|(role, spec)| (0..spec.replicas).map(move |index| Seat { role, index }))
    }

    /// The name of a replica's pod and Service.
    pub(crate) fn replica_name(&self, role: &Role, index: u32) -> String {
        match self.framework.is_indexed(role) {
            true => format!("{}-{}-{index}", self.name, role.label),
            false => format!("{}-{}", self.name, role.label),
        }
    }

    pub(crate) fn seat_name(&self, seat: Seat) -> String {
        self.replica_name(&self.roles[seat.role], seat.index)
    }

    /// The inverse of [`Self::seat_name`]. The index may be out of range.
    pub(crate) fn seat_of(&self, name: &str) -> Option<Seat> {
        let suffix = name.strip_prefix(&self.name)?.strip_prefix('-')?;
        self.roles.iter().enumerate().find_map(|(position, role)| {
            let index = match suffix.strip_prefix(&role.label)? {
                "" if !self.framework.is_indexed(role) => 0,
                index if self.framework.is_indexed(role) => index.strip_prefix('-')?.parse().ok()?,
                _ => return None,
            };
            Some(Seat { role: position, index })
        })
    }

    pub(crate) fn is_wanted(&self, seat: Seat) -> bool {
        seat.index < self.roles[seat.role].replicas
    }

    /// The number of the kind's named port in this role's template.
    pub(crate) fn port(&self, role: &Role) -> i32 {
        let Some((name, default)) = self.framework.default_port() else { return 0 };
        let mut ports = role.main_container().into_iter().flat_map(|main| &main.ports);
        ports.find(|port| port.name == name).map_or(default, |port| port.container_port)
    }

    /// The label selector of one role's pods.
    pub(crate) fn selector(&self, role: &Role) -> String {
        let (job, operator, replica_type) = (label::JOB_NAME, label::OPERATOR_NAME, label::REPLICA_TYPE);
        format!("{job}={},{operator}={},{replica_type}={}", self.name, self.kind.controller(), role.label)
    }

    pub(crate) fn map_path(&self) -> String {
        format!("spec.{}", self.kind.replica_map())
    }

    pub(crate) fn path_of(&self, role: &Role) -> String {
        format!("spec.{}[{}]", self.kind.replica_map(), role.key)
    }
}

fn read_roles(kind: Kind, framework: &dyn Framework, spec: &CommonSpec, review: &mut Review) -> Vec<Role> {
    let path = format!("spec.{}", kind.replica_map());
    let known = kind.replica_types();
    let map = spec.replica_map.map_or("{}", RawValue::get);
    let Some(map) = review.decode::<BTreeMap<String, &RawValue>>(&path, map) else { return Vec::new() };
    if map.is_empty() {
        review.required(&path, format!("add replicas of these types: {}", known.join(", ")));
    }
    if map.len() > MAX_REPLICA_TYPES {
        review.invalid(&path, map.len(), format!("a job may have at most {MAX_REPLICA_TYPES} replica types"));
    }
    let mut roles: Vec<Role> = Vec::with_capacity(map.len().min(MAX_REPLICA_TYPES));
    for (key, json) in map.into_iter().take(MAX_REPLICA_TYPES) {
        let role = Role::read(kind, framework, &key, json.get(), review);
        if let Some(twin) = roles.iter().find(|twin| twin.label == role.label) {
            review.duplicate(
                format!("{path}[{key}]"),
                &key,
                format!("it differs from {} only by case", twin.key),
            );
            continue;
        }
        if !framework.allows_any_replica_type() && !known.contains(&key.as_str()) {
            // A stored key in another case is read in its canonical spelling.
            review.unsupported(format!("{path}[{key}]"), &key, known).only_for_admission = role.name != key;
        }
        roles.push(role);
    }
    roles.sort_by_key(|role| known.iter().position(|name| *name == role.name).unwrap_or(known.len()));
    roles
}
