//! Sends the actions of all jobs: in parallel, with a slow start, and in turns so that no job starves another.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::Instant;
use training_plan::{Action, Outcome, RefusalCause, Resource, Ticket};

use super::index::{Key, job_ref};
use super::tally::Tally;
use super::window::Window;
use super::{Reconciler, Reply, patience};
use crate::api::JobRef;
use crate::write::{self, Answer};

/// More than one job may take, so that a slow one leaves room.
const IN_FLIGHT: usize = 32;
const TURN: usize = 8;

pub(super) struct Outbox {
    job: Arc<JobRef>,
    queue: VecDeque<Action>,
    /// The queue waits for a status to be stored.
    is_held: bool,
    is_in_rotation: bool,
    in_flight: usize,
    window: Window,
    sent_this_turn: usize,
    pub(super) first_sent: Option<Instant>,
    tally: Tally,
}

pub(super) struct Sent {
    key: Key,
    job: Arc<JobRef>,
    action: Action,
    ticket: Ticket,
    answer: Answer,
}

impl Outbox {
    fn can_send(&self) -> bool {
        !self.is_held && !self.queue.is_empty() && self.in_flight < self.window.size()
    }

    fn is_done(&self) -> bool {
        self.queue.is_empty() && self.in_flight == 0
    }
}

impl Reconciler {
    /// Replaces whatever the job has not sent yet.
    pub(super) fn enqueue(&mut self, key: &Key, actions: Vec<Action>, is_held: bool) {
        let Some(entry) = self.index.get(key).filter(|entry| entry.outbox.is_some() || !actions.is_empty())
        else {
            return;
        };
        let Some(job) = &entry.job else { return };
        let outbox = entry.outbox.get_or_insert_with(|| {
            Box::new(Outbox {
                job: job_ref(entry.kind, &job.metadata),
                queue: VecDeque::new(),
                is_held,
                is_in_rotation: false,
                in_flight: 0,
                window: Window::default(),
                sent_this_turn: 0,
                first_sent: None,
                tally: Tally::default(),
            })
        });
        (outbox.queue, outbox.is_held) = (actions.into(), is_held);
        self.advance(key);
    }

    /// The status that the queue waited for is stored.
    pub(super) fn release(&mut self, key: &Key) {
        if let Some(outbox) = self.index.get(key).and_then(|entry| entry.outbox.as_mut()) {
            outbox.is_held = false;
            self.advance(key);
        }
    }

    /// Puts a job in line if it can send, and closes its outbox if it is done. Returns whether it is.
    fn advance(&mut self, key: &Key) -> bool {
        let Some(entry) = self.index.get(key) else { return false };
        if let Some(done) = entry.outbox.take_if(|outbox| outbox.is_done()) {
            done.tally.into_events(done.job.kind).for_each(|event| self.events.record(&done.job, event));
            return true;
        }
        if let Some(outbox) =
            entry.outbox.as_mut().filter(|outbox| outbox.can_send() && !outbox.is_in_rotation)
        {
            outbox.is_in_rotation = true;
            // Finishing a turn first keeps a small job's pods together, and its writes few.
            match outbox.sent_this_turn {
                0 => self.rotation.push_back(key.clone()),
                _ => self.rotation.push_front(key.clone()),
            }
        }
        false
    }

    /// Each reply makes room for one request at once. Batches would save CPU, but an API server that
    /// answers 429 has only the seat that the reply just freed.
    pub(super) fn dispatch(&mut self) {
        let now = Timestamp::now();
        while self.actions_in_flight < IN_FLIGHT
            && let Some(key) = self.rotation.pop_front()
        {
            let Some(entry) = self.index.get(&key) else { continue };
            let Some(outbox) = entry.outbox.as_mut() else { continue };
            outbox.is_in_rotation = false;
            if outbox.can_send()
                && let Some(action) =
                    outbox.queue.pop_front().filter(|action| entry.observed.may_send(action, now))
            {
                let ticket = entry.observed.sent(&action);
                outbox.in_flight += 1;
                outbox.sent_this_turn = (outbox.sent_this_turn + 1) % TURN;
                let is_first = outbox.first_sent.is_none();
                let first_sent = *outbox.first_sent.get_or_insert_with(Instant::now);
                self.actions_in_flight += 1;
                let (api, key, job) = (self.api.clone(), key.clone(), outbox.job.clone());
                if is_first {
                    // Its status no longer waits for its turn.
                    self.index.wake(&key, first_sent + patience::FOR_OWN_ACTIONS);
                }
                let request = async move {
                    let answer = AssertUnwindSafe(write::perform(&api, &job, &action)).catch_unwind().await;
                    let answer = answer.unwrap_or_else(|_| {
                        let message =
                            "the operator cannot build this object; please report this with its log";
                        Answer {
                            outcome: write::refused(RefusalCause::Rejected, message.into()),
                            took_effect: false,
                        }
                    });
                    Reply::Action(Sent { key, job, action, ticket, answer })
                };
                self.replies.push(request.boxed());
            }
            if self.advance(&key) {
                self.index.wake(&key, Instant::now());
            }
        }
    }

    pub(super) fn action_answered(&mut self, Sent { key, job, action, ticket, answer }: Sent) {
        self.actions_in_flight -= 1;
        // The watch may already have shown the job go.
        if answer.took_effect && action.resource == Resource::Job {
            self.metrics.count_deletion(&job);
            Tally::of(&action).into_events(job.kind).for_each(|event| self.events.record(&job, event));
        }
        let Some(entry) = self.index.get(&key) else { return };
        let refusal = match &answer.outcome {
            Outcome::Refused(refusal) => Some(refusal.clone()),
            Outcome::Done | Outcome::Postponed => None,
        };
        let is_news = entry.observed.answered(&action, ticket, answer.outcome, Timestamp::now());
        let now = Instant::now();
        entry.last_answered = Some(now);
        let Some(outbox) = entry.outbox.as_mut() else { return self.index.wake(&key, now) };
        outbox.in_flight = outbox.in_flight.saturating_sub(1);
        match refusal {
            Some(refusal) => {
                outbox.window.refused();
                self.metrics.count_retry(job.kind);
                if is_news {
                    outbox.tally.add_refused(&action, refusal);
                }
            }
            None => outbox.window.succeeded(),
        }
        if answer.took_effect && action.resource != Resource::Job {
            outbox.tally.add_done(&action);
        }
        let is_routine = answer.took_effect && matches!(action.resource, Resource::Pod | Resource::Service);
        if self.advance(&key)
            && let Some(entry) = self.index.get(&key)
        {
            let delay = entry.pass_delay(is_routine, Timestamp::now());
            self.index.wake(&key, now + delay);
        }
    }
}
