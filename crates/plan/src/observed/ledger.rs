//! Writes that are under way, not yet shown by a watch, or refused. They are not sent again too soon.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};

use crate::{Action, Resource, Verb};

/// A watch that misses an object altogether must not hold its job for ever.
const WATCH_PATIENCE: SignedDuration = SignedDuration::from_secs(60);
const RECHECK: SignedDuration = SignedDuration::from_secs(2);
const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(250);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(10);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Intent {
    Create {
        epoch: Option<i32>,
    },
    Stop,
    /// Any other write, with a hash of its verb and preconditions.
    Change(u64),
}

impl Intent {
    fn of(action: &Action) -> Intent {
        let mut hasher = DefaultHasher::new();
        match &action.verb {
            Verb::Create(_) => return Intent::Create { epoch: action.epoch() },
            Verb::Stop { .. } => return Intent::Stop,
            Verb::Update(body) => (0, body["metadata"]["resourceVersion"].as_str()).hash(&mut hasher),
            Verb::Delete { uid, version } => (1, uid, version).hash(&mut hasher),
            Verb::ForceDelete { uid, .. } => (2, uid).hash(&mut hasher),
        }
        Intent::Change(hasher.finish())
    }

    fn is_create(self) -> bool {
        matches!(self, Intent::Create { .. })
    }

    fn repeats(self, earlier: Intent) -> bool {
        self == earlier || (self.is_create() && earlier.is_create())
    }
}

#[derive(Clone, Debug)]
struct Entry {
    resource: Resource,
    name: Box<str>,
    intent: Intent,
    ticket: Ticket,
    /// `Timestamp::MAX` while in flight.
    until: Timestamp,
    is_done: bool,
    refusals: u32,
    /// The latest, kept through a retry so that `blocked` does not flicker.
    refusal: Option<Box<Refusal>>,
}

impl Entry {
    /// Refused in a way that shows it did not take effect.
    fn is_clearly_refused(&self) -> bool {
        self.refusal.as_ref().is_some_and(|refusal| refusal.cause != RefusalCause::Unknown)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    /// Sorted by resource and name.
    entries: Vec<Entry>,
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

    fn entry(&self, resource: Resource, name: &str) -> Option<&Entry> {
        self.position(resource, name).ok().map(|position| &self.entries[position])
    }

    fn earlier(&self, action: &Action) -> Option<&Entry> {
        self.entry(action.resource, &action.name).filter(|entry| Intent::of(action).repeats(entry.intent))
    }

    fn hold(&self, action: &Action) -> Option<Timestamp> {
        let key = (action.resource, action.role()?);
        self.holds.iter().find(|(resource, role, _)| (*resource, *role) == key).map(|(.., until)| *until)
    }

    pub(super) fn has_entry(&self, resource: Resource, name: &str) -> bool {
        self.entry(resource, name).is_some()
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

    /// Whether it, or another create for its role, was refused the last time.
    pub(crate) fn is_refused(&self, action: &Action) -> bool {
        self.refusal(action).is_some() || self.hold(action).is_some()
    }

    pub(crate) fn is_done(&self, action: &Action, now: Timestamp) -> bool {
        self.earlier(action).is_some_and(|entry| entry.is_done && entry.until > now)
    }

    /// Whether stopping this pod was refused, or has been given up for deleting it.
    pub(crate) fn cannot_stop(&self, pod: &str) -> bool {
        self.entry(Resource::Pod, pod).is_some_and(|entry| match entry.intent {
            Intent::Stop => entry.is_clearly_refused(),
            Intent::Change(_) => entry.refusal.is_some() || entry.until == Timestamp::MAX,
            Intent::Create { .. } => false,
        })
    }

    /// Creates that may yet show up: each one's resource, the epoch of a pod, and when hope ends.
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

    pub(super) fn sent(&mut self, action: &Action) -> Ticket {
        self.tickets = self.tickets.wrapping_add(1);
        let (refusals, refusal) =
            self.earlier(action).map(|entry| (entry.refusals, entry.refusal.clone())).unwrap_or_default();
        let entry = Entry {
            resource: action.resource,
            name: action.name.as_str().into(),
            intent: Intent::of(action),
            ticket: Ticket(self.tickets),
            until: Timestamp::MAX,
            is_done: false,
            refusals,
            refusal,
        };
        match self.position(action.resource, &action.name) {
            Ok(position) => self.entries[position] = entry,
            Err(position) => self.entries.insert(position, entry),
        }
        Ticket(self.tickets)
    }

    pub(super) fn answered(
        &mut self,
        action: &Action,
        ticket: Ticket,
        outcome: Outcome,
        now: Timestamp,
    ) -> bool {
        // Many taken names are retried more slowly, to bound the requests that one job makes.
        let conflict_delay = RECHECK.max(SignedDuration::from_millis(50 * self.entries.len() as i64));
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
        let Outcome::Refused(refusal) = outcome else {
            entry.is_done = outcome == Outcome::Done;
            entry.until = after(now, if entry.is_done { WATCH_PATIENCE } else { RECHECK });
            (entry.refusals, entry.refusal) = (0, None);
            return false;
        };
        let delay = (FIRST_RETRY * (1 << entry.refusals.min(8))).min(LONGEST_RETRY);
        let delay = match refusal.cause {
            RefusalCause::NameTaken => delay.min(RECHECK).max(conflict_delay - RECHECK),
            // Long enough for a watch to show it, had it taken effect.
            RefusalCause::Unknown => delay.max(RECHECK),
            RefusalCause::Quota | RefusalCause::Rejected => delay,
        };
        entry.until = after(now, delay);
        entry.refusals += 1;
        if let Some(role) = action.role().filter(|_| refusal.cause != RefusalCause::NameTaken) {
            self.holds.retain(|(resource, held, _)| (*resource, *held) != (action.resource, role));
            self.holds.push((action.resource, role, entry.until));
        }
        let is_news = entry.refusal.as_deref() != Some(&refusal);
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

    pub(super) fn retry_refused(&mut self, now: Timestamp) {
        self.holds.clear();
        for entry in &mut self.entries {
            let is_refused = entry.is_clearly_refused();
            if is_refused && entry.until != Timestamp::MAX {
                (entry.until, entry.refusals) = (now, 0);
            }
        }
    }

    /// Returns whether nothing is left.
    pub(super) fn tidy(&mut self, now: Timestamp) -> bool {
        let long_ago = after(now, -WATCH_PATIENCE);
        self.entries.retain(|entry| entry.until > if entry.refusal.is_some() { long_ago } else { now });
        self.holds.retain(|(.., until)| *until > long_ago);
        if self.entries.is_empty() {
            self.entries.shrink_to_fit();
        }
        self.entries.is_empty()
    }
}
