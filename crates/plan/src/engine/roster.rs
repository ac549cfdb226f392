//! Matches the observed pods with the replicas that the job wants.

use std::collections::HashSet;

use super::cause::{self, Incident};
use super::pass::Pass;
use crate::job::{ParsedJob, Seat};
use crate::{Phase, Pod, index_set};

/// How one replica stands.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Slot<'a> {
    Empty,
    /// Pending or running.
    Live(&'a Pod),
    /// The pod may be gone; the replica does not run again.
    Succeeded,
    Failed(&'a Pod),
    /// A pod on its way out still holds the name.
    Leaving(&'a Pod),
}

impl<'a> Slot<'a> {
    pub(crate) fn pod(&self) -> Option<&'a Pod> {
        match self {
            Slot::Live(pod) | Slot::Failed(pod) | Slot::Leaving(pod) => Some(pod),
            Slot::Empty | Slot::Succeeded => None,
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self, Slot::Live(pod) if pod.is_running())
    }

    pub(super) fn has_started(&self) -> bool {
        match self {
            Slot::Live(pod) => pod.started,
            Slot::Succeeded | Slot::Failed(_) => true,
            Slot::Empty | Slot::Leaving(_) => false,
        }
    }
}

pub(crate) struct Roster<'a> {
    /// By role and index.
    slots: Vec<Vec<Slot<'a>>>,
    /// Pods to remove, with their roles if the job still has them.
    pub(super) leaving: Vec<(Option<usize>, &'a Pod)>,
    /// Failures that no pass has accounted for, the first cause first.
    pub(super) incidents: Vec<Incident<'a>>,
    /// Pods of an earlier epoch exist.
    pub(super) has_predecessors: bool,
}

impl<'a> Roster<'a> {
    /// Every replica filled by `slot`.
    pub(crate) fn filled(job: &ParsedJob, slot: Slot<'a>) -> Roster<'a> {
        let slots = job.roles.iter().map(|role| vec![slot; role.replicas as usize]).collect();
        Roster { slots, leaving: Vec::new(), incidents: Vec::new(), has_predecessors: false }
    }

    /// Also notes in `pass` the pods that must go for reasons other than failure. An invalid spec removes none.
    pub(super) fn take(pass: &mut Pass<'a>, job: &ParsedJob, is_valid: bool) -> Roster<'a> {
        let observed = pass.observed;
        let mut roster = Roster::filled(job, Slot::Empty);
        for (role, slots) in job.roles.iter().zip(&mut roster.slots) {
            let recorded =
                pass.status.replica_statuses.get(&role.name).map_or("", |counts| &counts.succeeded_indexes);
            index_set::parse(recorded, role.replicas)
                .for_each(|index| slots[index as usize] = Slot::Succeeded);
        }

        // An outdated pod that started before it could be deleted stays.
        if !pass.tracking.outdated.is_empty() {
            let stays = |pod: &&Pod| (pod.started || pod.is_finished()) && !pod.interrupted;
            let pods = observed.pods().iter().chain(observed.departed());
            let staying: HashSet<&str> = pods.filter(stays).map(|pod| &*pod.uid).collect();
            pass.tracking.outdated.retain(|uid| !staying.contains(uid.as_str()));
        }
        let accounted: HashSet<String> =
            pass.tracking.retired.iter().chain(&pass.tracking.outdated).cloned().collect();
        let departed = observed.departed().iter().map(|pod| (pod, false));
        for (pod, is_present) in departed.chain(observed.pods().iter().map(|pod| (pod, true))) {
            let seat = job.seat_of(&pod.name);
            let is_predecessor = pass.epoch_of(pod) < pass.tracking.epoch;
            roster.has_predecessors |= is_predecessor && is_present;
            let leaves = match seat.filter(|seat| job.is_wanted(*seat)) {
                _ if is_predecessor || accounted.contains(&*pod.uid) => true,
                Some(seat) => roster.seat(pass, job, seat, pod, is_present, is_valid),
                None if is_valid && is_present => {
                    pass.retire(pod);
                    true
                }
                None => false,
            };
            if leaves && is_present {
                roster.dismiss(job, seat, pod);
            }
        }
        roster.find_lost(pass, job);
        roster.incidents.sort_by_key(|incident| cause::rank(&incident.failure));
        roster
    }

    /// Places a pod of the current epoch. Returns whether it must go instead.
    fn seat(
        &mut self,
        pass: &mut Pass,
        job: &ParsedJob,
        seat: Seat,
        pod: &'a Pod,
        is_present: bool,
        is_valid: bool,
    ) -> bool {
        let role = &job.roles[seat.role];
        let slot = &mut self.slots[seat.role][seat.index as usize];
        if matches!(slot, Slot::Succeeded) {
            return false;
        }
        // A pod that never trained lost nothing; and an operator that left no notes may have deleted it.
        let is_inherited = pass.is_adopting() && !pass.job.status.conditions.is_empty();
        if pod.interrupted && (!pod.started || is_inherited) {
            pass.retire(pod);
            return true;
        }
        if pod.phase == Phase::Succeeded && !pod.interrupted {
            *slot = Slot::Succeeded;
        } else if let Some(incident) = Incident::of(pass, job, seat, pod, is_present) {
            self.incidents.push(incident);
            if is_present {
                *slot = Slot::Failed(pod);
            }
        } else if is_valid && !pod.started && pod.template_hash.is_some_and(|hash| hash != role.template_hash)
        {
            pass.tracking.outdated.push(pod.uid.to_string());
            pass.must_record = true;
            return true;
        } else {
            *slot = Slot::Live(pod);
        }
        false
    }

    /// Marks a present pod for removal.
    pub(super) fn dismiss(&mut self, job: &ParsedJob, seat: Option<Seat>, pod: &'a Pod) {
        self.leaving.push((seat.map(|seat| seat.role), pod));
        if let Some(seat) =
            seat.filter(|seat| job.is_wanted(*seat) && !matches!(self.slot(*seat), Slot::Succeeded))
        {
            self.slots[seat.role][seat.index as usize] = Slot::Leaving(pod);
        }
    }

    /// Finds the pods that status knows of and that went while no operator watched.
    fn find_lost(&mut self, pass: &mut Pass, job: &ParsedJob) {
        let departed =
            pass.observed.departed().iter().filter(|pod| pass.epoch_of(pod) == pass.tracking.epoch);
        let seen_going: HashSet<&str> = departed.map(|pod| &*pod.name).collect();
        let mut lost = Vec::new();
        for (position, role) in job.roles.iter().enumerate() {
            let created = pass.tracking.created.get(&role.name).map_or("", String::as_str);
            let seats = index_set::parse(created, role.replicas).map(|index| Seat { role: position, index });
            lost.extend(seats.filter(|seat| matches!(self.slot(*seat), Slot::Empty)));
        }
        for seat in lost {
            let name = job.seat_name(seat);
            if !seen_going.contains(&*name) {
                self.incidents.push(Incident::lost(pass, seat, &name));
                pass.assumes_absent.push(name);
                pass.must_record = true;
            }
        }
    }

    pub(crate) fn slot(&self, seat: Seat) -> &Slot<'a> {
        &self.slots[seat.role][seat.index as usize]
    }

    pub(super) fn of_role(&self, role: usize) -> &[Slot<'a>] {
        &self.slots[role]
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Slot<'a>> {
        self.slots.iter().flatten()
    }

    pub(super) fn indexes(&self, role: usize, keep: fn(&Slot) -> bool) -> impl Iterator<Item = u32> {
        (0..).zip(&self.slots[role]).filter(move |(_, slot)| keep(slot)).map(|(index, _)| index)
    }

    pub(crate) fn succeeded(&self, role: usize) -> impl Iterator<Item = u32> {
        self.indexes(role, |slot| matches!(slot, Slot::Succeeded))
    }

    /// A role without replicas proves nothing.
    pub(crate) fn is_complete(&self, role: usize) -> bool {
        !self.slots[role].is_empty() && self.succeeded(role).count() == self.slots[role].len()
    }

    /// Whether each of the role's replicas has succeeded or failed by itself.
    pub(crate) fn has_ended(&self, role: usize) -> bool {
        let has_ended = |slot: &Slot| {
            matches!(slot, Slot::Succeeded) || matches!(slot, Slot::Failed(pod) if pod.deletion.is_none())
        };
        !self.slots[role].is_empty() && self.slots[role].iter().all(has_ended)
    }
}
