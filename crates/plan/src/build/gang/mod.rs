//! Gang scheduling: the PodGroup that all schedulers share, and one file for what is each one's own.

mod coscheduling;
mod kai;
mod requests;
mod volcano;

use serde_json::Value;
use training_api::SchedulingPolicy;
use training_api::resources::Resource;

use super::{Builder, Cluster, GangScheduler, Settings, WantedObject};
use crate::model::{Job, Replica, Role};
use crate::quantity::Amount;

pub(crate) trait Scheduler {
    /// The type of the PodGroup that the operator makes for it, if it does.
    fn resource(&self) -> Option<Resource>;

    /// Adds the fields that only this scheduler has. `is_partial` says that fewer pods than all may start.
    fn finish_group(&self, group: WantedObject, _job: &Job, _is_partial: bool) -> WantedObject {
        group
    }

    /// Makes a pod a member of its job's group.
    fn mark_pod(&self, job: &Job, role: &Role, metadata: &mut Value);

    /// Why no pod may be created yet, given the stored group, which is null until it exists.
    fn why_queued(&self, _job: &Job, _group: &Value) -> Option<String> {
        None
    }
}

/// Whether this role's scheduler may preempt a pod by just deleting it, with no `DisruptionTarget`.
pub(crate) fn preempts_unmarked(job: &Job, role: &Role, settings: &Settings) -> bool {
    ["volcano", kai::NAME].contains(&scheduler_of(job, role, settings))
}

/// Empty for the default one.
pub(super) fn scheduler_of<'a>(job: &Job, role: &'a Role, settings: &'a Settings) -> &'a str {
    let own = role.pod.scheduler_name.as_str();
    let gangs = settings.gang_of(job).filter(|_| own.is_empty() || job.description.has_mpi_operators_gangs);
    gangs.map_or(own, GangScheduler::scheduler_name)
}

impl GangScheduler {
    /// Reads `--gang-scheduler-name`. Exactly `None` means off, as it does upstream.
    pub fn from_flag(name: &str) -> Option<GangScheduler> {
        match name {
            "" | "None" => None,
            _ if name.eq_ignore_ascii_case("volcano") => Some(GangScheduler::Volcano),
            kai::NAME => Some(GangScheduler::Kai),
            _ => Some(GangScheduler::SchedulerPlugins { scheduler_name: name.into() }),
        }
    }

    pub(crate) fn scheduler(&self) -> &'static dyn Scheduler {
        match self {
            GangScheduler::Volcano => &volcano::Volcano,
            GangScheduler::Kai => &kai::Kai,
            GangScheduler::SchedulerPlugins { .. } => &coscheduling::Coscheduling,
        }
    }

    pub(crate) fn scheduler_name(&self) -> &str {
        match self {
            GangScheduler::Volcano => "volcano",
            GangScheduler::Kai => kai::NAME,
            GangScheduler::SchedulerPlugins { scheduler_name } => scheduler_name,
        }
    }

    /// The type of this scheduler's PodGroup, if the operator makes it.
    pub fn resource(&self) -> Option<Resource> {
        self.scheduler().resource()
    }

    /// A group that has lost a member is queued again, and its other members' resources then count against it.
    /// It would never be readmitted, so meanwhile it asks only for what the replicas `is_held` do not hold.
    pub(super) fn pod_group(
        &self,
        builder: &Builder,
        cluster: &Cluster,
        is_held: &dyn Fn(Replica) -> bool,
    ) -> Option<WantedObject> {
        let (job, resource) = (&builder.job, self.resource()?);
        let unset = SchedulingPolicy::default();
        let policy = job.policy.run.scheduling_policy.as_ref().unwrap_or(&unset);
        // scheduler-plugins refuses an empty gang.
        let together: u32 =
            job.roles.iter().filter(|role| !role.is_created_when_ready).map(|role| role.replicas).sum();
        let members = match policy.min_available {
            // The gang would wait for a pod that waits for the gang.
            Some(stated) if together < job.total_replicas() => stated.min(together as i32),
            stated => stated.unwrap_or(together.max(1) as i32),
        };
        let mut needed: requests::Amounts = match &policy.min_resources {
            Some(given) => given
                .iter()
                .filter_map(|(name, amount)| Some((name.clone(), Amount::from_json(&amount.0)?)))
                .collect(),
            None => requests::of_gang(job, &cluster.priorities, members),
        };
        let held = job.roles.iter().enumerate().map(|(position, role)| {
            (
                role,
                (0..role.replicas).filter(|&index| is_held(Replica { role: position, index })).count() as u32,
            )
        });
        for (name, held) in requests::of_pods(held) {
            needed.entry(name).and_modify(|amount| amount.nanos = (amount.nanos - held.nanos).max(0));
        }
        // PodGroups take no fractions as numbers.
        let needed: Value = needed.into_iter().map(|(name, amount)| (name, amount.to_string())).collect();
        let group = WantedObject::new(builder, resource, &job.name)
            .before_pods()
            .initially(&["metadata", "annotations"], job.annotations.iter().cloned().collect::<Value>())
            .field(&["spec", "minMember"], members)
            .field(&["spec", "minResources"], needed);
        Some(self.scheduler().finish_group(group, job, members < together as i32))
    }
}
