//! Writes that are under way, not yet shown by a watch, or refused. They are not sent again too soon.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use training_api::resources::Resource;
use training_api::retry::Delays;

use crate::action::{Action, Verb};

/// A watch that misses an object altogether must not hold its job for ever.
const WATCH_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);
const RECHECK: SignedDuration = SignedDuration::from_secs(2);
const RETRIES: Delays = Delays::doubling(Duration::from_millis(250), Duration::from_secs(10));
const POSTPONEMENTS: Delays = Delays::doubling(RECHECK.unsigned_abs(), Duration::from_secs(30));
/// Each taken name is tried again this much later for every other, which bounds a job's requests.
const DELAY_PER_TAKEN_NAME: SignedDuration = SignedDuration::from_millis(50);

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// It took effect, or the object has moved on and a watch will show how.
    Done,
    /// Its precondition does not hold yet.
    Postponed,
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub cause: RefusalCause,
    pub message: String,
    /// The wait that the API server asked for, or zero.
    pub retry_after: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalCause {
    Quota,
    Rejected,
    /// The name belongs to an object that the job does not own.
    NameTaken,
    /// No clear answer came, so the write may have taken effect.
    Unknown,
}

/// Pairs an answer with the write that it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u32);

/// A write's verb, with a hash of its preconditions where another value would make it another write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Intent {
    Create { epoch: Option<i32> },
    Stop,
    Update(u64),
    Delete(u64),
}

impl Intent {
    fn of(action: &Action) -> Intent {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        match &action.verb {
            Verb::Create(_) => Intent::Create { epoch: action.epoch() },
            Verb::Stop { .. } => Intent::Stop,
            Verb::Update(body)
            | Verb::UpdateStatus(body)
            | Verb::Repair(body)
            | Verb::Annotate(body)
            | Verb::Label(body) => {
                Intent::Update(hasher.hash_one(body["metadata"]["resourceVersion"].as_str()))
            }
            Verb::Delete { uid, version } => Intent::Delete(hasher.hash_one((uid, version))),
            Verb::ForceDelete { uid, .. } => Intent::Delete(hasher.hash_one(uid)),
            Verb::Dissolve => Intent::Delete(0),
        }
    }

    fn is_create(self) -> bool {
        matches!(self, Intent::Create { .. })
    }

    fn repeats(self, earlier: Intent) -> bool {
        self == earlier || (self.is_create() && earlier.is_create())
    }
}

#[derive(Clone, Debug)]
struct SentWrite {
    resource: Resource,
    name: Box<str>,
    intent: Intent,
    ticket: Ticket,
    /// The write is not repeated before this time, which is `Timestamp::MAX` while it is in flight.
    until: Timestamp,
    is_done: bool,
    /// Tries in a row that were refused or postponed.
    setbacks: u32,
    /// The latest, kept through a retry so that `blocked` does not flicker.
    refusal: Option<Box<Refusal>>,
}

impl SentWrite {
    /// Refused in a way that shows it did not take effect.
    fn is_clearly_refused(&self) -> bool {
        self.refusal.as_ref().is_some_and(|refusal| refusal.cause != RefusalCause::Unknown)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    /// Sorted by resource and name.
    entries: Vec<SentWrite>,
    /// Roles whose creates wait, because one of them was refused.
    holds: Vec<(Resource, usize, Timestamp)>,
    tickets: u32,
}

fn after(now: Timestamp, delay: SignedDuration) -> Timestamp {
    now.checked_add(delay).unwrap_or(now)
}

impl Ledger {
    fn position(&self, resource: Resource, name: &str) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| (entry.resource, &*entry.name).cmp(&(resource, name)))
    }

    fn entry(&self, resource: Resource, name: &str) -> Option<&SentWrite> {
        self.position(resource, name).ok().map(|position| &self.entries[position])
    }

    fn earlier(&self, action: &Action) -> Option<&SentWrite> {
        self.entry(action.resource, &action.name).filter(|entry| Intent::of(action).repeats(entry.intent))
    }

    /// Until when the creates of this role wait, if its last one was refused.
    pub(crate) fn role_held_until(&self, resource: Resource, role: usize) -> Option<Timestamp> {
        self.holds.iter().find(|hold| (hold.0, hold.1) == (resource, role)).map(|(.., until)| *until)
    }

    fn hold(&self, action: &Action) -> Option<Timestamp> {
        self.role_held_until(action.resource, action.role()?)
    }

    /// The names with an earlier write that a create must wait for: until when, and its latest refusal.
    pub(crate) fn of_names(
        &self,
        resource: Resource,
    ) -> impl Iterator<Item = (&str, Timestamp, Option<&Refusal>)> {
        let entries = self.entries.iter().filter(move |entry| entry.resource == resource);
        let creates = entries.filter(|entry| entry.intent.is_create() || entry.until == Timestamp::MAX);
        creates.map(|entry| (&*entry.name, entry.until, entry.refusal.as_deref()))
    }

    /// Returns whether a write to this pod is on record. One that was postponed may now be worth another try.
    pub(super) fn saw_new_version(&mut self, pod: &str) -> bool {
        let Ok(position) = self.position(Resource::Pod, pod) else { return false };
        let entry = &self.entries[position];
        if entry.setbacks > 0 && entry.refusal.is_none() && entry.until != Timestamp::MAX {
            self.entries.remove(position);
        }
        true
    }

    /// When `action` may be sent, if not now; `Timestamp::MAX` stands for when the write before it is answered.
    pub(crate) fn held_until(&self, action: &Action, now: Timestamp) -> Option<Timestamp> {
        let entry = self.entry(action.resource, &action.name);
        let own =
            entry.filter(|entry| entry.until == Timestamp::MAX || Intent::of(action).repeats(entry.intent));
        own.map(|entry| entry.until).max(self.hold(action)).filter(|until| *until > now)
    }

    pub(crate) fn refusal(&self, action: &Action) -> Option<&Refusal> {
        self.earlier(action)?.refusal.as_deref()
    }

    pub(crate) fn is_done(&self, action: &Action, now: Timestamp) -> bool {
        self.earlier(action).is_some_and(|entry| entry.is_done && entry.until > now)
    }

    /// Whether stopping this pod was refused, or has been given up for deleting it.
    pub(crate) fn cannot_stop(&self, pod: &str) -> bool {
        self.entry(Resource::Pod, pod).is_some_and(|entry| match entry.intent {
            Intent::Stop => entry.is_clearly_refused(),
            Intent::Delete(_) => entry.refusal.is_some() || entry.until == Timestamp::MAX,
            Intent::Create { .. } | Intent::Update(_) => false,
        })
    }

    /// Creates that may yet show up: each one's resource, the epoch of a pod, and when we stop waiting for it.
    pub(crate) fn pending_creates(
        &self,
        now: Timestamp,
    ) -> impl Iterator<Item = (Resource, Option<i32>, Timestamp)> {
        self.entries.iter().filter_map(move |entry| {
            let Intent::Create { epoch } = entry.intent else { return None };
            let is_refused = entry.is_clearly_refused();
            let is_pending = entry.until == Timestamp::MAX || (entry.until > now && !is_refused);
            is_pending.then_some((entry.resource, epoch, entry.until))
        })
    }

    pub(crate) fn sent(&mut self, action: &Action) -> Ticket {
        self.tickets = self.tickets.wrapping_add(1);
        let (setbacks, refusal) =
            self.earlier(action).map(|entry| (entry.setbacks, entry.refusal.clone())).unwrap_or_default();
        let entry = SentWrite {
            resource: action.resource,
            name: action.name.as_str().into(),
            intent: Intent::of(action),
            ticket: Ticket(self.tickets),
            until: Timestamp::MAX,
            is_done: false,
            setbacks,
            refusal,
        };
        match self.position(action.resource, &action.name) {
            Ok(position) => self.entries[position] = entry,
            Err(position) => self.entries.insert(position, entry),
        }
        Ticket(self.tickets)
    }

    /// Returns whether the outcome is a refusal that has not been reported yet.
    pub(crate) fn answered(
        &mut self,
        action: &Action,
        ticket: Ticket,
        outcome: Outcome,
        now: Timestamp,
    ) -> bool {
        let is_taken = |refusal: &Refusal| refusal.cause == RefusalCause::NameTaken;
        let taken_names = match &outcome {
            Outcome::Refused(refusal) if is_taken(refusal) => {
                self.entries.iter().filter(|entry| entry.refusal.as_deref().is_some_and(is_taken)).count()
            }
            _ => 0,
        };
        if outcome == Outcome::Done {
            let key = (action.resource, action.role());
            self.holds.retain(|(resource, role, until)| (*resource, Some(*role)) != key || *until > now);
        }
        let position = self.position(action.resource, &action.name).ok();
        // The watch may have been quicker than the reply.
        let Some(entry) =
            position.map(|position| &mut self.entries[position]).filter(|entry| entry.ticket == ticket)
        else {
            return false;
        };
        let next =
            |delays: Delays| SignedDuration::try_from(delays.after(entry.setbacks)).unwrap_or_default();
        let refusal = match outcome {
            Outcome::Refused(refusal) => refusal,
            Outcome::Done => {
                (entry.is_done, entry.until) = (true, after(now, WATCH_TIMEOUT));
                (entry.setbacks, entry.refusal) = (0, None);
                return false;
            }
            Outcome::Postponed => {
                entry.until = after(now, next(POSTPONEMENTS));
                (entry.setbacks, entry.refusal) = (entry.setbacks + 1, None);
                return false;
            }
        };
        let delay = next(RETRIES);
        let delay = match refusal.cause {
            RefusalCause::NameTaken => delay.max(DELAY_PER_TAKEN_NAME * taken_names as i32),
            // Long enough for a watch to show it, had it taken effect.
            RefusalCause::Unknown => delay.max(RECHECK),
            RefusalCause::Quota | RefusalCause::Rejected => delay,
        };
        entry.until = after(now, delay.max(refusal.retry_after));
        entry.setbacks += 1;
        if let Some(role) = action.role().filter(|_| refusal.cause != RefusalCause::NameTaken) {
            self.holds.retain(|(resource, held, _)| (*resource, *held) != (action.resource, role));
            self.holds.push((action.resource, role, entry.until));
        }
        let is_news = entry.refusal.as_ref().is_none_or(|known| known.message != refusal.message);
        entry.refusal = Some(Box::new(refusal));
        is_news
    }

    /// A watch showed a new object, or a new version of one that gets updated.
    pub(super) fn saw(&mut self, resource: Resource, name: &str) {
        if let Ok(position) = self.position(resource, name)
            && (self.entries[position].intent.is_create() || self.entries[position].is_done)
        {
            self.entries.remove(position);
        }
    }

    pub(super) fn lost(&mut self, resource: Resource, name: &str) {
        if let Ok(position) = self.position(resource, name) {
            self.entries.remove(position);
        }
    }

    /// An edit of the job may have cured whatever was refused.
    pub(crate) fn retry_refused(&mut self, now: Timestamp) {
        self.holds.clear();
        for entry in &mut self.entries {
            let is_refused = entry.is_clearly_refused();
            if is_refused && entry.until != Timestamp::MAX {
                (entry.until, entry.setbacks) = (now, 0);
            }
        }
    }

    /// What was refused to one job says nothing about the next of its name.
    pub(crate) fn forget_refusals(&mut self) {
        self.holds.clear();
        self.entries.retain(|entry| entry.until == Timestamp::MAX || !entry.is_clearly_refused());
    }

    /// Returns whether nothing is left.
    pub(super) fn tidy(&mut self, now: Timestamp) -> bool {
        let long_ago = after(now, -WATCH_TIMEOUT);
        self.entries.retain(|entry| {
            entry.until > if entry.setbacks > 0 || entry.refusal.is_some() { long_ago } else { now }
        });
        self.holds.retain(|(.., until)| *until > long_ago);
        if self.entries.is_empty() {
            self.entries.shrink_to_fit();
        }
        self.entries.is_empty()
    }
}
