//! The steps of a restart in place. Each is stored before the supervisors hear of it.

use training_api::InPlaceStep;

use super::Attempt;
use super::failures::refund;
use crate::engine::incident::Incident;
use crate::engine::policies::in_place::{self, causes, restart};
use crate::engine::policies::{backoff, code_update, progress};
use crate::engine::proposal::Blame;
use crate::engine::replicas::Standing;
use crate::model::{Backoff, Event, Failure, InPlace, Reason, Replica, RestartCause};

impl Attempt<'_> {
    /// Takes in the supervisors' reports. Returns whether failures are dealt with in place, and otherwise does nothing.
    pub(crate) fn catch_up_with_supervisors(&mut self) -> bool {
        let job = self.facts.job;
        if !job.policy.restarts_in_place() {
            self.facts.state.epoch.in_place = InPlace::default();
        }
        self.is_in_place = in_place::is_in_charge(&self.facts);
        if !self.is_in_place {
            return false;
        }
        self.facts.state.attempt = in_place::latest_attempt(&self.facts, &self.replicas);
        let spec_hash = &mut self.facts.state.epoch.in_place.spec_hash;
        // A new job's pods may have started before its first status was stored, but only from the spec that it has.
        if (job.generation == 1 && spec_hash.is_none()) || !self.replicas.all().any(Standing::has_started) {
            *spec_hash = Some(job.spec_hash());
        }
        if self.step() != InPlaceStep::Leaving && in_place::has_finished(&self.facts, &self.replicas) {
            self.take_step(InPlaceStep::Leaving);
        }
        if self.step() == InPlaceStep::Starting {
            self.replace_lost_survivors();
        }
        if self.step() != InPlaceStep::Leaving {
            self.replicas.incidents = causes::in_order(&self.facts, &self.replicas);
        }
        true
    }

    fn step(&self) -> InPlaceStep {
        self.facts.state.epoch.in_place.step
    }

    pub(super) fn take_step(&mut self, step: InPlaceStep) {
        let epoch = &mut self.facts.state.epoch;
        (epoch.in_place.step, epoch.in_place.since) = (step, Some(self.facts.stamp));
        epoch.awaiting_reports_since = None;
        self.must_record = true;
    }

    /// For an attempt whose processes have stopped.
    pub(super) fn restart_in_place(&mut self, blame: Blame) {
        let incidents = std::mem::take(&mut self.replicas.incidents);
        let has_not_failed = match &blame {
            Blame::Incident(incident, _) => incident.failure.reason == Reason::SavedInVain,
            other => matches!(other, Blame::Unknown(_)),
        };
        if has_not_failed && code_update::pending(&self.facts).is_some() {
            return self.restart_on_new_code(&incidents);
        }
        let earlier_code = self.facts.state.code.running.clone();
        let (failure, cause) = self.record_blame(&blame);
        self.requests.notices.extend(restart::unreachable_notice(&self.facts, &self.replicas));
        let changes_code =
            self.facts.state.code.running != earlier_code || code_update::pending(&self.facts).is_some();
        let unfit = restart::unfit_replicas(&self.facts, &self.replicas, &incidents, changes_code);
        let evidence =
            progress::of_attempt(&self.facts, &self.replicas).map(|(pulse, _)| pulse.evidence).max();

        let state = &mut self.facts.state;
        if matches!(&blame, Blame::Incident(it, _) | Blame::Leftovers(it) if it.is_launchers_to_restart) {
            // This restart stands in for one of torchrun's own, which never waits.
            (state.launcher_restarts, state.backoff.quick_restarts) =
                (state.launcher_restarts.saturating_add(1), 0);
        } else {
            state.launcher_restarts = 0;
        }
        self.begin_attempt(backoff::after_job_restart(&self.facts, &self.replicas));
        self.facts.state.epoch.in_place.idle_attempts = restart::idle_attempts(&self.facts, evidence);
        if restart::must_recreate(&self.facts, &self.replicas, unfit.len(), evidence) {
            return self.recreate_pods(&failure, cause);
        }
        self.keep_fit_pods(
            &incidents,
            unfit,
            format!("the whole job in place: {}", failure.summary()),
            cause,
        );
    }

    /// That is no failure, so nothing goes on record and nothing waits.
    fn restart_on_new_code(&mut self, incidents: &[Incident]) {
        let unfit = restart::unfit_replicas(&self.facts, &self.replicas, incidents, true);
        (self.facts.state.backoff, self.facts.state.epoch.in_place.idle_attempts) = Default::default();
        if restart::must_recreate(&self.facts, &self.replicas, unfit.len(), None) {
            return self.restart_on_request("new code was sent", "on new code");
        }
        self.begin_attempt(Backoff { replaced: self.replicas.select(|_| true), ..Backoff::default() });
        self.keep_fit_pods(
            incidents,
            unfit,
            "the whole job in place on new code".into(),
            RestartCause::Requested,
        );
    }

    fn keep_fit_pods(
        &mut self,
        incidents: &[Incident],
        unfit: Vec<Replica>,
        what: String,
        cause: RestartCause,
    ) {
        incidents.iter().filter(|incident| !incident.is_pod_alive).for_each(|dead| self.vacate(dead));
        self.facts.state.epoch.in_place.newcomers = Default::default();
        unfit.into_iter().for_each(|replica| self.renew_pod(replica));
        self.take_step(InPlaceStep::Starting);
        self.announce_restart(what, Some(cause));
        self.start_when_ready();
    }

    fn record_blame(&mut self, blame: &Blame) -> (Failure, RestartCause) {
        match blame {
            Blame::Incident(incident, reaction) => {
                self.record_failure(reaction.entry(self.facts.job, incident));
                self.take_back_code_for(incident);
                if !incident.fails_new_code() {
                    self.remember_failure(incident.likeness());
                }
                (incident.failure.clone(), incident.restart_cause())
            }
            Blame::Leftovers(incident) => {
                self.blame_leftovers(incident);
                (incident.failure.clone(), incident.restart_cause())
            }
            Blame::Unknown(failure) => {
                self.record_failure(failure.clone().into());
                self.remember_failure(0);
                (failure.clone(), RestartCause::Disruption)
            }
        }
    }

    /// A failure that was put down to leftovers and now comes in new pods was the program's own after all.
    fn remember_failure(&mut self, likeness: u64) {
        let state = &mut self.facts.state;
        state.leftover_failure.take_if(|suspect| *suspect == likeness);
        state.epoch.in_place.first_failure.get_or_insert(likeness);
        state.epoch.in_place.last_failure = Some(likeness);
    }

    /// Such a failure spends no restart and names no node. If the one before it was alike, neither does that one.
    fn blame_leftovers(&mut self, incident: &Incident) {
        let state = &mut self.facts.state;
        if state.epoch.in_place.last_failure == Some(incident.likeness()) {
            let same = state.failures.iter().rposition(|failure| !failure.is_survived);
            same.inspect(|position| state.failures[*position].node.clear());
            refund(state, same);
        }
        state.leftover_failure = Some(incident.likeness());
        let message = "the last attempt's files, locks or shared memory may have caused this failure, so it is not \
                       counted, and the job restarts in new pods from now on";
        self.requests.notices.push(Event::warning("RestartingInNewPods", message));
        self.record_failure(incident.entry_as(Failure { node: String::new(), ..incident.failure.clone() }));
    }

    /// Gives a replica a new pod for this attempt.
    fn renew_pod(&mut self, replica: Replica) {
        let state = &mut self.facts.state;
        match self.replicas.standing(replica) {
            Standing::Live(pod) => {
                state.retired.push(pod.uid.to_string());
                self.must_record = true;
                self.replicas.dismiss(pod);
            }
            Standing::Ignored => self.replicas.revive(replica),
            _ => {}
        }
        state.epoch.in_place.newcomers.insert(&self.facts.job.roles[replica.role].name, replica.index);
        state.epoch.all_started = false;
    }

    /// A pod that is lost between two attempts ran nothing, so its loss is part of the restart under way.
    fn replace_lost_survivors(&mut self) {
        let (newcomers, roles) = (&self.facts.state.epoch.in_place.newcomers, &self.facts.job.roles);
        let is_survivor =
            |it: &mut Incident| !newcomers.of(&roles[it.replica.role].name).contains(it.replica.index);
        for lost in Vec::from_iter(self.replicas.incidents.extract_if(.., is_survivor)) {
            self.vacate(&lost);
            self.renew_pod(lost.replica);
        }
    }

    pub(super) fn start_when_ready(&mut self) {
        if self.step() != InPlaceStep::Starting {
            return;
        }
        self.replicas.has_old_pods |= !self.replicas.leaving.is_empty();
        if restart::are_peers_ready(&self.facts, &self.replicas) {
            self.cap_delay();
            if backoff::is_over(&self.facts) {
                self.take_step(InPlaceStep::Training);
            }
        }
    }
}
