//! The list of conditions. Its order matters: clients read the first and the last.

use jiff::Timestamp;
use training_api::Condition;
use training_api::condition::{CREATED, FAILED, RESTARTING, RUNNING, SUCCEEDED, SUSPENDED};

pub(super) struct Conditions<'a> {
    pub(super) list: &'a mut Vec<Condition>,
    pub(super) now: Timestamp,
}

impl Conditions<'_> {
    fn new_entry(&self, kind: &str, is_true: bool, reason: &str, message: &str) -> Condition {
        Condition {
            kind: kind.into(),
            status: if is_true { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            last_update_time: Some(self.now),
            last_transition_time: Some(self.now),
        }
    }

    pub(super) fn holds(&self, kind: &str) -> bool {
        self.list.iter().any(|entry| entry.kind == kind && entry.is_true())
    }

    /// Puts Created first, where upstream did not always store it. Returns whether it is new.
    pub(super) fn set_created(&mut self, reason: &str, message: &str) -> bool {
        let position = self.list.iter().position(|entry| entry.kind == CREATED);
        match position {
            Some(position) => self.list[..=position].rotate_right(1),
            None => self.list.insert(0, self.new_entry(CREATED, true, reason, message)),
        }
        position.is_none()
    }

    pub(super) fn remove(&mut self, kind: &str) {
        self.list.retain(|entry| entry.kind != kind);
    }

    /// Appends a condition in place of the one of its type, and of those that it contradicts.
    pub(super) fn set(&mut self, kind: &str, is_true: bool, reason: &str, message: &str) {
        let mut new = self.new_entry(kind, is_true, reason, message);
        if let Some(old) = self.list.iter().find(|old| old.kind == kind && old.status == new.status) {
            new.last_transition_time = old.last_transition_time;
        }
        let ends = kind == SUCCEEDED || kind == FAILED;
        self.list.retain(|old| match old.kind.as_str() {
            RESTARTING => kind != RUNNING && kind != RESTARTING && !ends,
            RUNNING => kind != RESTARTING && kind != RUNNING,
            other => other != kind,
        });
        let is_outlived =
            |old: &&mut Condition| ends && [RUNNING, SUSPENDED].contains(&&*old.kind) && old.is_true();
        for old in self.list.iter_mut().filter(is_outlived) {
            old.status = "False".into();
            (old.last_update_time, old.last_transition_time) = (Some(self.now), Some(self.now));
        }
        self.list.push(new);
    }
}
