//! How long a status that no action depends on waits, so that it merges with the next and delays no pod.

use std::time::Duration;

use tokio::time::Instant;

/// The wait for a job's own creates, which is also the longest gap between two writes of its counts.
pub(super) const FOR_OWN_ACTIONS: Duration = Duration::from_secs(1);
/// The wait for actions that await their turn. Normal Events wait as long.
pub(super) const FOR_BACKLOG: Duration = Duration::from_secs(10);
const SPACING_PER_POD: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub(super) enum Activity {
    /// None of the job's actions has had its turn.
    Queued,
    Sending {
        since: Instant,
    },
    /// Its creates are answered, and the watch has yet to show them.
    Unseen {
        since: Instant,
    },
    /// It has nothing to send, and other jobs have more than there is room for.
    Yielding,
    Idle {
        last_stored: Option<Instant>,
        pods: usize,
    },
}

pub(super) fn store_time(activity: Activity, stale_since: Instant) -> Instant {
    match activity {
        Activity::Queued | Activity::Yielding => stale_since + FOR_BACKLOG,
        Activity::Sending { since } | Activity::Unseen { since } => stale_since.max(since) + FOR_OWN_ACTIONS,
        Activity::Idle { last_stored: None, .. } => stale_since,
        Activity::Idle { last_stored: Some(time), pods } => {
            time + SPACING_PER_POD.saturating_mul(pods.try_into().unwrap_or(u32::MAX)).min(FOR_OWN_ACTIONS)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_waits_a_second_for_its_own_job_and_ten_for_others() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        for (activity, expected) in [
            (Activity::Queued, 15_000),
            (Activity::Yielding, 15_000),
            (Activity::Sending { since: at(0) }, 6000),
            (Activity::Sending { since: at(7000) }, 8000),
            (Activity::Unseen { since: at(5200) }, 6200),
            (Activity::Idle { last_stored: None, pods: 1000 }, 5000),
            (Activity::Idle { last_stored: Some(at(4990)), pods: 4 }, 5030),
            (Activity::Idle { last_stored: Some(at(4990)), pods: usize::MAX }, 5990),
        ] {
            assert_eq!(store_time(activity, at(5000)), at(expected), "{activity:?}");
        }
    }
}
