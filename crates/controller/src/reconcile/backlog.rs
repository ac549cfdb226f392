//! Whether pods are waiting for room, so that statuses and Normal Events should let them go first.

use std::time::Duration;

use tokio::time::Instant;

/// When the last action gets its turn, the API server has yet to store and announce a few dozen. All the
/// statuses that were held back would go in among those, and each costs it as much as three pods.
const LINGERS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Backlog {
    #[default]
    Absent,
    Waiting,
    Draining {
        until: Instant,
    },
}

impl Backlog {
    pub(super) fn after(self, do_actions_wait: bool, now: Instant) -> Backlog {
        match self {
            _ if do_actions_wait => Backlog::Waiting,
            Backlog::Waiting => Backlog::Draining { until: now + LINGERS },
            _ if self.lasts(now) => self,
            _ => Backlog::Absent,
        }
    }

    pub(super) fn lasts(self, now: Instant) -> bool {
        matches!(self, Backlog::Waiting) || self.end().is_some_and(|end| now < end)
    }

    pub(super) fn end(self) -> Option<Instant> {
        match self {
            Backlog::Draining { until } => Some(until),
            Backlog::Absent | Backlog::Waiting => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_lasts_half_a_second_past_the_last_wait() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut backlog = Backlog::default();
        for (millis, do_actions_wait, lasts, end) in [
            (0, false, false, None),
            (100, true, true, None),
            (5000, false, true, Some(5500)),
            (5300, true, true, None),
            (5400, false, true, Some(5900)),
            (5899, false, true, Some(5900)),
            (5900, false, false, None),
        ] {
            backlog = backlog.after(do_actions_wait, at(millis));
            assert_eq!((backlog.lasts(at(millis)), backlog.end()), (lasts, end.map(at)), "at {millis} ms");
        }
    }
}
