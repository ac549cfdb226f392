//! The controller's protocol around the real `plan` and `Observed`, one small step at a time.

use std::collections::VecDeque;

use fastrand::Rng;
use jiff::Timestamp;
use training_api::Job;
use training_plan::{Action, Cluster, Observed, Outcome, RefusalCause, Resource, StatusChange, Ticket, plan};

use crate::world::{Seen, Watches, World, refused};

struct Request {
    action: Action,
    ticket: Ticket,
    /// Set once the API server has dealt with it.
    outcome: Option<Outcome>,
}

struct Store {
    version: String,
    change: StatusChange,
    departed: usize,
    /// Set once the API server has dealt with it.
    reply: Option<Option<Job>>,
}

#[derive(Default)]
pub(crate) struct Operator {
    cluster: Cluster,
    job: Job,
    observed: Observed,
    queue: VecDeque<Action>,
    is_held: bool,
    requests: Vec<Request>,
    store: Option<Store>,
    is_woken: bool,
    pub(crate) wake_at: Option<Timestamp>,
}

impl Operator {
    /// A new process knows only what the API server does.
    pub(crate) fn start(world: &mut World) -> Operator {
        world.trace(|| "the operator starts".into());
        let mut operator = Operator { job: world.job.clone(), ..Operator::default() };
        world.watches = Watches::default();
        operator.relist(world);
        operator
    }

    /// The pod watch broke, and what it had not delivered is lost.
    pub(crate) fn relist(&mut self, world: &mut World) {
        world.watches.pods.clear();
        world.watches.objects.retain(|seen| matches!(seen, Seen::Gone(_)));
        while self.deliver_object(world) {}
        world.history.watch_broke();
        world.pods.values().for_each(|pod| _ = self.observed.saw_pod(pod.clone()));
        self.observed.retain(Resource::Pod, |uid| world.pods.values().any(|pod| &*pod.uid == uid));
        world.objects.values().for_each(|object| _ = self.observed.saw_object(object.clone()));
        self.is_woken = true;
    }

    pub(crate) fn catch_up(&mut self, world: &mut World) {
        while self.deliver_pod(world) || self.deliver_object(world) {}
    }

    /// Takes one of the steps that are possible, if any is.
    pub(crate) fn step(&mut self, world: &mut World, rng: &mut Rng, has_faults: bool) -> bool {
        let first = rng.usize(..7);
        (first..first + 7).any(|choice| match choice % 7 {
            0 => world.watches.jobs.pop_front().map(|job| self.saw_job(job, world.now)).is_some(),
            1 => self.deliver_pod(world),
            2 => self.deliver_object(world),
            3 => self.pass(world, rng, has_faults),
            4 => self.advance_store(world, has_faults && rng.u8(..12) == 0),
            5 => self.send(world.now),
            _ => self.advance_request(world, rng, has_faults),
        })
    }

    fn saw_job(&mut self, mut job: Job, now: Timestamp) {
        let version = |job: &Job| job.metadata.resource_version.parse::<u64>().ok();
        if version(&job) > version(&self.job) {
            job.status.restore_additions(&self.job.status);
            job.shrink_if_finished();
            if job.metadata.generation != self.job.metadata.generation {
                self.observed.retry_refused(now);
            }
            (self.job, self.is_woken) = (job, true);
        }
    }

    fn deliver_pod(&mut self, world: &mut World) -> bool {
        self.is_woken |= match world.watches.pods.pop_front() {
            Some(Seen::Present(pod)) => self.observed.saw_pod(pod),
            Some(Seen::Gone(pod)) => self.observed.lost_pod(pod),
            None => return false,
        };
        true
    }

    fn deliver_object(&mut self, world: &mut World) -> bool {
        self.is_woken |= match world.watches.objects.pop_front() {
            Some(Seen::Present(object)) => self.observed.saw_object(object),
            Some(Seen::Gone(object)) => self.observed.lost_object(&object),
            None => return false,
        };
        true
    }

    fn pass(&mut self, world: &World, rng: &mut Rng, may_defer: bool) -> bool {
        if self.store.is_some() || !(self.is_woken || self.wake_at.is_some_and(|time| time <= world.now)) {
            return false;
        }
        self.observed.tidy(world.now);
        let plan = plan(world.spec.kind, &self.job, &self.observed, &self.cluster, world.now);
        world.trace(|| format!("plan {:?} wake={:?}", plan.actions, plan.wake_at));
        (self.queue, self.wake_at, self.is_woken) = (plan.actions.into(), plan.wake_at, false);
        self.is_held = plan.status.as_ref().is_some_and(|change| change.must_precede_actions);
        let departed = self.observed.departed().len();
        match plan.status {
            None => {
                self.observed.forget_departed(departed);
                self.is_woken = departed > 0;
            }
            Some(_) if !self.is_held && may_defer && rng.bool() => self.is_woken = true,
            Some(change) => {
                self.store = Some(Store {
                    version: self.job.metadata.resource_version.clone(),
                    change,
                    departed,
                    reply: None,
                });
            }
        }
        true
    }

    fn advance_store(&mut self, world: &mut World, is_lost: bool) -> bool {
        let Some(mut store) = self.store.take() else { return false };
        match store.reply.take() {
            _ if is_lost => self.is_woken = true,
            None => {
                self.store = Some(Store { reply: Some(world.store(&store.version, &store.change)), ..store })
            }
            Some(None) => self.is_woken = true,
            Some(Some(job)) => {
                self.observed.forget_departed(store.departed);
                self.saw_job(job, world.now);
                (self.is_held, self.is_woken) = (false, true);
            }
        }
        true
    }

    fn send(&mut self, now: Timestamp) -> bool {
        let Some(action) = self.queue.pop_front_if(|_| !self.is_held) else { return false };
        if self.observed.may_send(&action, now) {
            self.requests.push(Request { ticket: self.observed.sent(&action), action, outcome: None });
        }
        self.is_woken |= self.queue.is_empty() && self.requests.is_empty();
        true
    }

    /// Requests overtake one another, and either a request or its reply may be lost.
    fn advance_request(&mut self, world: &mut World, rng: &mut Rng, has_faults: bool) -> bool {
        if self.requests.is_empty() {
            return false;
        }
        let mut request = self.requests.swap_remove(rng.usize(..self.requests.len()));
        let is_lost = has_faults && rng.u8(..16) == 0;
        match is_lost.then(|| refused(RefusalCause::Unknown)).or(request.outcome.take()) {
            None => self.requests.push(Request { outcome: Some(world.apply(&request.action)), ..request }),
            Some(outcome) => {
                self.observed.answered(&request.action, request.ticket, outcome, world.now);
                self.is_woken |= self.queue.is_empty() && self.requests.is_empty();
            }
        }
        true
    }
}
