//! All that the controller keeps for one job name, and when that job may have its next pass.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use training_api::Job;
use training_api::jobset::Record;
use training_api::retry::Delays;
use training_api::supervision::Order;
use training_plan::{
    Action, Cluster, Lane, LogRequest, Observed, Outcome, OwnerId, PassResult, PodEvent, StatusWrite, Stored,
    Ticket, Tracker,
};

use crate::job::{JobKey, JobRef};
use crate::metrics::{JobFigures, job_figures};
use crate::tally::Tally;
use crate::window::Window;

const STATUS_RETRIES: Delays = Delays::doubling(Duration::from_millis(250), Duration::from_secs(10));

/// The logs that were read for a status.
pub(crate) type Logs = Vec<(LogRequest, String)>;

pub(crate) struct Entry {
    key: JobKey,
    tracker: Tracker,
    /// Set from a wake until the pass, so that a thousand changes queue the job once.
    woken_at: Option<Instant>,
    /// No pass comes sooner: the last one was long, or its status could not be stored.
    no_pass_before: Instant,
    storing_since: Option<Instant>,
    status_answered_at: Option<Instant>,
    status_failures: u32,
    /// Kept when a status has to be planned again, since the pods may be gone by then.
    logs: Option<Logs>,
    window: Window,
    /// The writes since the job last had none to send.
    tally: Option<Box<Tally>>,
    is_reading_pod_events: bool,
    /// What the last pass asks of the job's supervisors. Absent until it has had one.
    orders: Option<watch::Sender<Option<Order>>>,
    node_silent_seconds: Option<i64>,
    /// The figures that the metrics have, and the job that they are of.
    figures_counted: Option<(OwnerId, JobFigures)>,
    queue: mpsc::UnboundedSender<JobKey>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum PassTurn {
    /// The job has waited this long since it was woken.
    Now(Duration),
    After(Duration),
    /// Something is under way whose end wakes the job.
    WhenWoken,
}

impl Entry {
    pub(crate) fn new(key: JobKey, queue: mpsc::UnboundedSender<JobKey>) -> Entry {
        Entry {
            tracker: Tracker::new(key.kind),
            key,
            woken_at: None,
            no_pass_before: Instant::now(),
            storing_since: None,
            status_answered_at: None,
            status_failures: 0,
            logs: None,
            window: Window::default(),
            tally: None,
            is_reading_pod_events: false,
            orders: None,
            node_silent_seconds: None,
            figures_counted: None,
            queue,
        }
    }

    pub(crate) fn key(&self) -> &JobKey {
        &self.key
    }

    pub(crate) fn job(&self) -> Option<&Job> {
        self.tracker.job()
    }

    pub(crate) fn job_ref(&self) -> Option<JobRef> {
        self.job().map(|job| self.key.with_uid(&job.metadata.uid))
    }

    pub(crate) fn observed(&self) -> &Observed {
        &self.tracker.observed
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.tracker.is_empty() && self.window.is_empty() && self.storing_since.is_none()
    }

    pub(crate) fn is_supervised(&self) -> bool {
        self.orders.is_some()
    }

    pub(crate) fn node_silent_seconds(&self) -> Option<i64> {
        self.node_silent_seconds
    }

    pub(crate) fn is_due(&self, now: Instant) -> bool {
        self.woken_at.is_some() && self.no_pass_before <= now
    }

    pub(crate) fn storing_since(&self) -> Option<Instant> {
        self.storing_since
    }

    pub(crate) fn wake(&mut self) {
        if self.woken_at.is_none() && self.job().is_some() {
            self.woken_at = Some(Instant::now());
            // The receiver goes only when the whole controller does.
            let _ = self.queue.send(self.key.clone());
        }
    }

    /// Wakes the job if `change` returns true.
    pub(crate) fn observe(&mut self, change: impl FnOnce(&mut Observed) -> bool) {
        if self.tracker.observe(change) {
            self.wake();
        }
    }

    /// `listed` is when the list that showed the job was asked for. A new version gets its pass without any pause.
    pub(crate) fn saw_job(&mut self, job: Box<Job>, listed: Option<Instant>, now: Timestamp) {
        if self.tracker.saw_job(job, self.is_overruled_by(listed), now) {
            self.wake_at_once();
        }
    }

    pub(crate) fn saw_record(&mut self, record: Record, listed: Option<Instant>, now: Timestamp) {
        if self.tracker.saw_record(record, self.is_overruled_by(listed), now) {
            self.wake_at_once();
        }
    }

    pub(crate) fn retain_records(&mut self, exists: impl Fn(&str) -> bool, now: Timestamp) {
        if self.tracker.retain_records(exists, now) {
            self.wake_at_once();
        }
    }

    /// A list that began after our last write is right even if versions went back, as when etcd is restored.
    fn is_overruled_by(&self, listed: Option<Instant>) -> bool {
        self.status_answered_at < listed && self.storing_since.is_none()
    }

    fn wake_at_once(&mut self) {
        (self.woken_at, self.no_pass_before) = (None, Instant::now());
        self.wake();
    }

    pub(crate) fn lose_job(&mut self) {
        self.tracker.lost_job();
        self.give_order(None);
        self.woken_at = None;
    }

    /// Without `is_listed`, the job's pods may not all be known, and one would look lost.
    pub(crate) fn take_turn(&mut self, is_listed: bool, now: Instant) -> PassTurn {
        if self.no_pass_before > now {
            return PassTurn::After(self.no_pass_before - now);
        }
        let waited = self.woken_at.take().map(|woken| now - woken).unwrap_or_default();
        if is_listed && self.storing_since.is_none() { PassTurn::Now(waited) } else { PassTurn::WhenWoken }
    }

    pub(crate) fn pause_until(&mut self, time: Instant) {
        self.no_pass_before = time;
    }

    /// A status in the result counts as under way from now on, until it is stored or has failed.
    pub(crate) fn pass(&mut self, cluster: &Cluster, now: Timestamp) -> PassResult {
        let mut result = self.tracker.pass(cluster, now);
        self.node_silent_seconds = result.requests.node_silent_seconds;
        self.give_order(result.requests.order.take());
        match result.store {
            Some(_) => self.storing_since = Some(Instant::now()),
            None => (self.status_failures, self.logs) = (0, None),
        }
        result
    }

    fn give_order(&mut self, order: Option<Order>) {
        if order.is_some() || self.orders.is_some() {
            let orders = self.orders.get_or_insert_default();
            orders.send_if_modified(|known| std::mem::replace(known, order) != *known);
        }
    }

    pub(crate) fn subscribe_to_orders(&mut self) -> watch::Receiver<Option<Order>> {
        self.orders.get_or_insert_default().subscribe()
    }

    pub(crate) fn take_logs(&mut self) -> Option<Logs> {
        self.logs.take()
    }

    pub(crate) fn status_stored(
        &mut self,
        write: &mut StatusWrite,
        reply: impl Into<Stored>,
        now: Timestamp,
    ) {
        self.status_failures = 0;
        self.tracker.stored(write, reply, now);
        self.end_status_write();
    }

    /// Returns the failures in a row. A conflict is none if the newer job has arrived, and gets its pass at once.
    pub(crate) fn status_failed(
        &mut self,
        write: &StatusWrite,
        is_conflict: bool,
        retry_after: Duration,
        logs: Option<Logs>,
    ) -> u32 {
        self.logs = logs;
        if !(is_conflict && self.tracker.has_moved_on_from(write)) {
            self.no_pass_before =
                Instant::now() + STATUS_RETRIES.after(self.status_failures).max(retry_after);
            self.status_failures = self.status_failures.saturating_add(1);
        }
        self.end_status_write();
        self.status_failures
    }

    fn end_status_write(&mut self) {
        (self.storing_since, self.status_answered_at) = (None, Some(Instant::now()));
        self.wake();
    }

    /// How many more slots to ask for. Each must go through [`Self::next_write`] and [`Self::free_slot`].
    pub(crate) fn slots_wanted(&mut self, lane: Lane) -> usize {
        self.window.admit(lane, self.tracker.unsent_writes(lane))
    }

    pub(crate) fn next_write(&mut self, lane: Lane, now: Timestamp) -> Option<(JobRef, Action, Ticket)> {
        self.window.got_slot(lane);
        let job = self.job_ref()?;
        self.tracker.next_write(lane, now).map(|(action, ticket)| (job, action, ticket))
    }

    /// Returns the tally of an earlier job of this name, if one was left.
    pub(crate) fn write_answered(
        &mut self,
        (job, action, ticket): &(JobRef, Action, Ticket),
        outcome: Outcome,
        took_effect: bool,
        now: Timestamp,
    ) -> Option<Box<Tally>> {
        let is_new_refusal = self.tracker.answered(action, *ticket, outcome.clone(), now);
        let earlier = self.tally.take_if(|tally| tally.job != *job);
        let tally = self.tally.get_or_insert_with(|| Box::new(Tally::new(job.clone())));
        if let Outcome::Refused(refusal) = outcome {
            if is_new_refusal {
                tally.add_refused(action, refusal);
            }
            self.window.refused();
            self.wake();
        } else {
            if took_effect {
                tally.add_done(action);
            }
            self.window.succeeded();
        }
        earlier
    }

    /// After the last write, wakes the job and returns the tally of them all.
    pub(crate) fn free_slot(&mut self, lane: Lane) -> Option<Box<Tally>> {
        self.window.freed_slot(lane);
        if !self.tracker.is_done_sending() {
            return None;
        }
        self.wake();
        self.tally.take()
    }

    /// Returns false if a read is already under way.
    pub(crate) fn begin_reading_pod_events(&mut self) -> bool {
        !std::mem::replace(&mut self.is_reading_pod_events, true)
    }

    pub(crate) fn read_pod_event(&mut self, event: PodEvent) {
        (self.is_reading_pod_events, self.tracker.observed.pod_event) = (false, Some(Box::new(event)));
        self.wake();
    }

    /// When the program's progress was last stored, if there is more and it may be stored now.
    pub(crate) fn progress_awaits_turn(&self, now: Timestamp) -> Option<Timestamp> {
        self.tracker.progress_awaits_turn(now)
    }

    pub(crate) fn give_progress_its_turn(&mut self) {
        self.tracker.give_progress_its_turn();
        self.wake();
    }

    /// What the job's figures have grown by since they were last returned. A counter cannot give back training that
    /// turns out to have been a stall, or steps that are lost, so such a figure then rests until the job has made up.
    pub(crate) fn uncounted_figures(
        &mut self,
        leader_since: Timestamp,
        now: Timestamp,
    ) -> Option<JobFigures> {
        let job = self.tracker.job()?;
        let (id, totals) = (OwnerId::of(&job.metadata.uid), job_figures(&job.status, now)?);
        self.figures_counted.take_if(|(known, _)| *known != id);
        // The last leader has counted the past of an older job.
        let is_new =
            job.metadata.creation_timestamp.is_some_and(|it| it.as_second() >= leader_since.as_second());
        let (_, counted) =
            self.figures_counted.get_or_insert((id, if is_new { JobFigures::default() } else { totals }));
        Some(std::array::from_fn(|position| {
            let before = counted[position];
            counted[position] = before.max(totals[position]);
            counted[position] - before
        }))
    }
}

#[cfg(test)]
mod tests;
