//! Matches the job's pods with the replicas that it wants.

use std::collections::HashSet;

use crate::model::job_set_spec::Awaited;
use training_api::InPlaceStep;

use super::facts::Facts;
use super::incident::{self, Incident};
use super::{completion, lost_nodes, unhealthy_nodes};
use crate::build::Presence;
use crate::model::{Event, IndexSet, Job, Origin, Replica, ReplicaSet};
use crate::observed::{Phase, Pod};

/// How one replica stands.
#[derive(Clone, Copy, Debug)]
pub(super) enum Standing<'a> {
    NoPod,
    /// It has no pod, and gets none before the roles that its own role depends on are ready or complete.
    Deferred,
    /// Pending or running.
    Live(&'a Pod),
    /// The pod may be gone; the replica does not run again.
    Succeeded,
    /// The failure is tolerated or not yet dealt with. The pod may be gone.
    Failed(Option<&'a Pod>),
    /// It failed, and the job goes on without it.
    Ignored,
    /// A pod on its way out still holds the name.
    Leaving(&'a Pod),
}

impl<'a> Standing<'a> {
    pub(super) fn pod(&self) -> Option<&'a Pod> {
        match *self {
            Standing::Live(pod) | Standing::Leaving(pod) => Some(pod),
            Standing::Failed(pod) => pod,
            Standing::NoPod | Standing::Deferred | Standing::Succeeded | Standing::Ignored => None,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self, Standing::Live(pod) if pod.is_running())
    }

    /// A failed pod that nobody has deleted.
    pub(super) fn is_failed_pod_that_stays(&self) -> bool {
        matches!(self, Standing::Failed(Some(pod)) if pod.deletion.is_none())
    }

    pub(super) fn has_started(&self) -> bool {
        match self {
            Standing::Live(pod) => pod.started,
            Standing::Succeeded | Standing::Failed(_) | Standing::Ignored => true,
            Standing::NoPod | Standing::Deferred | Standing::Leaving(_) => false,
        }
    }

    /// Whether the job waits for its pod to start. It does not for one whose turn has yet to come.
    pub(super) fn is_awaited(&self) -> bool {
        !self.has_started() && !matches!(self, Standing::Deferred)
    }

    pub(super) fn presence(&self) -> Presence {
        match self {
            Standing::NoPod => Presence::Missing,
            Standing::Deferred | Standing::Succeeded | Standing::Failed(None) | Standing::Ignored => {
                Presence::Done
            }
            Standing::Live(pod) if pod.is_running() => Presence::Running,
            Standing::Live(pod) if !pod.node.is_empty() => Presence::Placed,
            _ => Presence::Exists,
        }
    }
}

pub(super) struct ReplicaTable<'a> {
    job: &'a Job,
    /// By role and index.
    standings: Vec<Vec<Standing<'a>>>,
    /// Pods to remove, with their replicas if the job still has their roles.
    pub(super) leaving: Vec<(Option<Replica>, &'a Pod)>,
    /// Failures that no pass has accounted for, the first cause first.
    pub(super) incidents: Vec<Incident>,
    /// Pods that ended, were deleted or lost their node before they started, which this pass has found.
    pub(super) false_starts: Vec<(Replica, &'a Pod)>,
    /// Pods of an earlier attempt have yet to go, and the next must wait for that.
    pub(super) has_old_pods: bool,
}

/// What matching found out, for the state to keep.
#[derive(Default)]
pub(super) struct Discoveries {
    /// The UIDs of pods that must go although they have not failed.
    pub(super) to_retire: Vec<String>,
    /// The UIDs of pods that have not started and have an old template.
    pub(super) outdated: Vec<String>,
    /// The UIDs of outdated pods that started before they could be deleted, and so stay.
    pub(super) reprieved: HashSet<String>,
    /// The names of pods that went while no operator watched.
    pub(super) lost: Vec<String>,
    pub(super) notices: Vec<Event>,
}

impl<'a> ReplicaTable<'a> {
    pub(super) fn empty(job: &'a Job) -> ReplicaTable<'a> {
        ReplicaTable {
            job,
            standings: Vec::new(),
            leaving: Vec::new(),
            incidents: Vec::new(),
            false_starts: Vec::new(),
            has_old_pods: false,
        }
    }

    /// Without `may_remove`, as for an invalid spec, no pod goes for being outdated or scaled away.
    pub(super) fn of(facts: &Facts<'a>, may_remove: bool) -> (ReplicaTable<'a>, Discoveries) {
        let mut found = Discoveries::default();
        let job: &Job = facts.job;
        let standings = job.roles.iter().map(|role| {
            let mut standings = vec![Standing::NoPod; role.replicas as usize];
            let ignored = facts.state.epoch.ignored.of(&role.name).below(role.replicas);
            ignored.for_each(|index| standings[index as usize] = Standing::Ignored);
            let succeeded = facts.state.epoch.succeeded.of(&role.name).below(role.replicas);
            succeeded.for_each(|index| standings[index as usize] = Standing::Succeeded);
            standings
        });
        let mut table = ReplicaTable { standings: standings.collect(), ..ReplicaTable::empty(job) };
        let departed = facts.departed.iter().map(|pod| (*pod, false));
        let pods: Vec<_> = departed.chain(facts.pods.iter().map(|pod| (*pod, true))).collect();

        let (retired, outdated) = (&facts.state.retired, &facts.state.epoch.outdated);
        if !outdated.is_empty() {
            let staying =
                pods.iter().filter(|(pod, _)| (pod.started || pod.is_finished()) && !pod.interrupted);
            found.reprieved = staying.map(|(pod, _)| pod.uid.to_string()).collect();
        }
        let outdated = outdated.iter().filter(|uid| !found.reprieved.contains(*uid));
        let noted: HashSet<String> = retired.iter().chain(outdated).cloned().collect();
        for (pod, is_present) in pods {
            let is_earlier = facts.is_of_earlier_epoch(pod);
            table.has_old_pods |= is_earlier && is_present;
            let leaves = match job.wanted_replica(&pod.name) {
                _ if is_earlier || pod.history.is_retired || noted.contains(&*pod.uid) => true,
                Some(replica) => table.place(facts, replica, pod, is_present, may_remove, &mut found),
                None if may_remove && is_present => {
                    found.to_retire.push(pod.uid.to_string());
                    true
                }
                None => false,
            };
            if leaves && is_present {
                table.dismiss(pod);
            }
        }
        table.has_old_pods |=
            facts.state.epoch.in_place.step == InPlaceStep::Starting && !table.leaving.is_empty();
        found.lost = table.find_lost(facts);
        table.defer_roles();
        table.incidents.sort_by_key(|incident| incident::causal_order(&incident.failure));
        (table, found)
    }

    /// Places a pod of the current epoch. Returns whether it must go instead.
    fn place(
        &mut self,
        facts: &Facts,
        replica: Replica,
        pod: &'a Pod,
        is_present: bool,
        may_remove: bool,
        found: &mut Discoveries,
    ) -> bool {
        let is_outdated =
            pod.template_hash.is_some_and(|hash| hash != self.job.roles[replica.role].template_hash);
        let standing = &mut self.standings[replica.role][replica.index as usize];
        if matches!(standing, Standing::Succeeded) {
            return false;
        }
        if matches!(standing, Standing::Ignored) {
            found.to_retire.push(pod.uid.to_string());
            return true;
        }
        let stranding = lost_nodes::stranding(facts, pod).or_else(|| unhealthy_nodes::stranding(facts, pod));
        let stranding = stranding.filter(|_| !pod.is_finished() && !is_false_start(pod));
        if completion::has_succeeded(facts.job, pod) {
            let is_held_back = is_present && completion::awaits_collector(facts, pod);
            *standing = if is_held_back { Standing::Live(pod) } else { Standing::Succeeded };
        } else if is_false_start(pod) || stranding.is_some() {
            found.notices.extend(stranding);
            self.false_starts.push((replica, pod));
            found.to_retire.push(pod.uid.to_string());
            return true;
        } else if pod.interrupted && facts.origin == Origin::Upstream {
            // Upstream may have deleted this pod itself, and records no such deletion.
            found.to_retire.push(pod.uid.to_string());
            return true;
        } else if let Some(incident) = incident_of(facts, replica, pod, is_present) {
            self.incidents.push(incident);
            *standing = Standing::Failed(is_present.then_some(pod));
        } else if may_remove && !pod.started && is_outdated {
            found.outdated.push(pod.uid.to_string());
            return true;
        } else {
            *standing = Standing::Live(pod);
        }
        false
    }

    /// A role that has begun does not wait again when what it depends on stops being ready.
    fn defer_roles(&mut self) {
        for (position, role) in self.job.roles.iter().enumerate() {
            let has_reached = |(other, awaited): &(usize, Awaited)| {
                self.standings[*other].iter().all(|standing| match standing {
                    Standing::Live(pod) => *awaited == Awaited::Ready && pod.is_running() && pod.ready,
                    other => matches!(other, Standing::Succeeded),
                })
            };
            let has_begun = |it: &Standing| !matches!(it, Standing::NoPod | Standing::Leaving(_));
            let mut awaits = role.grouping.iter().flat_map(|it| &it.awaits);
            if !awaits.all(has_reached) && !self.standings[position].iter().any(has_begun) {
                let missing = self.standings[position].iter_mut().filter(|it| matches!(it, Standing::NoPod));
                missing.for_each(|standing| *standing = Standing::Deferred);
            }
        }
    }

    pub(super) fn is_deferred(&self, role: usize) -> bool {
        self.standings[role].iter().any(|standing| matches!(standing, Standing::Deferred))
    }

    /// Marks a present pod for removal.
    pub(super) fn dismiss(&mut self, pod: &'a Pod) {
        self.leaving.push((self.job.replica_of(&pod.name), pod));
        if let Some(Replica { role, index }) = self.job.wanted_replica(&pod.name) {
            match &mut self.standings[role][index as usize] {
                Standing::Succeeded | Standing::Ignored => {}
                standing => *standing = Standing::Leaving(pod),
            }
        }
    }

    /// For a failure that only the pod's supervisor has told of.
    pub(super) fn mark_failed(&mut self, Replica { role, index }: Replica) {
        let standing = &mut self.standings[role][index as usize];
        if let Standing::Live(pod) = *standing {
            *standing = Standing::Failed(Some(pod));
        }
    }

    pub(super) fn mark_ignored(&mut self, Replica { role, index }: Replica) {
        self.standings[role][index as usize] = Standing::Ignored;
    }

    /// Lets a replica that was ignored have a pod again.
    pub(super) fn revive(&mut self, replica: Replica) {
        let leaving = self.leaving.iter().find(|(of, _)| *of == Some(replica));
        self.standings[replica.role][replica.index as usize] =
            leaving.map_or(Standing::NoPod, |(_, pod)| Standing::Leaving(pod));
    }

    /// Makes way for a new pod of a replica whose failure is dealt with.
    pub(super) fn vacate(&mut self, incident: &Incident) {
        let standing = &mut self.standings[incident.replica.role][incident.replica.index as usize];
        match *standing {
            Standing::Failed(None) => *standing = Standing::NoPod,
            Standing::Failed(Some(pod)) if Some(&pod.uid) == incident.pod_uid.as_ref() => self.dismiss(pod),
            _ => {}
        }
    }

    /// Adds an incident for each pod that the state knows of and that went while no operator watched. Returns their names.
    fn find_lost(&mut self, facts: &Facts) -> Vec<String> {
        let departed = facts.departed.iter().filter(|pod| !facts.is_of_earlier_epoch(pod));
        let seen_going: HashSet<&str> = departed.map(|pod| &*pod.name).collect();
        let mut lost = Vec::new();
        for (position, role) in self.job.roles.iter().enumerate() {
            let created = facts.state.epoch.created.of(&role.name).below(role.replicas);
            let replicas = created.map(|index| Replica { role: position, index });
            lost.extend(replicas.filter(|replica| matches!(self.standing(*replica), Standing::NoPod)));
        }
        let mut names = Vec::new();
        for replica in lost {
            let name = self.job.pod_name(replica);
            if !seen_going.contains(&*name) {
                self.incidents.push(Incident::lost(facts, replica, &name));
                self.standings[replica.role][replica.index as usize] = Standing::Failed(None);
                names.push(name);
            }
        }
        names
    }

    /// For the live pods whose supervisors report a failure of the present attempt.
    pub(super) fn reported_incidents(&self, facts: &Facts) -> impl Iterator<Item = Incident> {
        self.job.replicas().filter_map(|replica| {
            let Standing::Live(pod) = self.standing(replica) else { return None };
            let process =
                pod.report().filter(|report| report.attempt == facts.state.attempt)?.failure.as_ref()?;
            Incident::of_process(facts, replica, pod, process, pod.supervision.as_ref()?.failed_at)
        })
    }

    pub(super) fn standing(&self, replica: Replica) -> Standing<'a> {
        self.standings[replica.role][replica.index as usize]
    }

    pub(super) fn of_role(&self, role: usize) -> &[Standing<'a>] {
        &self.standings[role]
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Standing<'a>> {
        self.standings.iter().flatten()
    }

    /// The pods that are pending or running, each with the position of its role.
    pub(super) fn live(&self) -> impl Iterator<Item = (usize, &'a Pod)> {
        self.standings.iter().enumerate().flat_map(|(role, standings)| {
            standings.iter().filter_map(move |standing| match standing {
                Standing::Live(pod) => Some((role, *pod)),
                _ => None,
            })
        })
    }

    pub(super) fn indexes(&self, role: usize, keep: impl Fn(&Standing) -> bool) -> IndexSet {
        (0..)
            .zip(&self.standings[role])
            .filter(|(_, standing)| keep(standing))
            .map(|(index, _)| index)
            .collect()
    }

    pub(super) fn select(&self, keep: impl Fn(&Standing) -> bool) -> ReplicaSet {
        self.job
            .roles
            .iter()
            .enumerate()
            .map(|(position, role)| (&role.name, self.indexes(position, &keep)))
            .collect()
    }

    pub(super) fn ignored(&self) -> ReplicaSet {
        self.select(|standing| matches!(standing, Standing::Ignored))
    }

    pub(super) fn succeeded(&self) -> ReplicaSet {
        self.select(|standing| matches!(standing, Standing::Succeeded))
    }
}

fn incident_of(facts: &Facts, replica: Replica, pod: &Pod, is_present: bool) -> Option<Incident> {
    let own =
        Incident::of(facts, replica, pod, is_present).or_else(|| lost_nodes::give_up(facts, replica, pod));
    unhealthy_nodes::leave(facts, replica, pod, own)
}

/// A pod that never trained lost nothing, whether somebody deleted it or its kubelet turned it away.
fn is_false_start(pod: &Pod) -> bool {
    let has_failed_by_itself =
        pod.containers().iter().flat_map(|it| &it.exit).any(|exit| !exit.is_invented());
    let is_turned_away = pod.phase == Phase::Failed
        && match pod.status_reason() {
            // The template's own deadline.
            Some(("DeadlineExceeded", _)) => false,
            Some(_) => pod.is_disrupted_by_kubelet() || !has_failed_by_itself,
            None => pod.disruption().is_some(),
        };
    !pod.started && (pod.interrupted || is_turned_away)
}
