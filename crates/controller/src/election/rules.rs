//! Who may write the Lease, and what they write.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

const LEASE_SECONDS: i32 = 15;
pub(super) const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// `<host>_<uuid>`. A restarted container is a new candidate.
pub(super) fn identity(host: &str) -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{host}_{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

/// The latest record, and when we first saw it.
pub(super) struct LeaseSighting {
    spec: LeaseSpec,
    since: Instant,
}

impl LeaseSighting {
    /// A deleted Lease keeps its last record: its holder still acts until its own deadline.
    pub(super) fn next(
        last: Option<LeaseSighting>,
        found: Option<&LeaseSpec>,
        now: Instant,
    ) -> LeaseSighting {
        match last {
            Some(last) if found.is_none_or(|spec| *spec == last.spec) => last,
            _ => LeaseSighting { spec: found.cloned().unwrap_or_default(), since: now },
        }
    }

    pub(super) fn allows(&self, identity: &str, now: Instant) -> bool {
        let seconds = self.spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS);
        let duration = Duration::from_secs(seconds.try_into().unwrap_or(0));
        let holder = self.spec.holder_identity.as_deref().unwrap_or_default();
        holder.is_empty() || holder == identity || now.duration_since(self.since) >= duration
    }
}

pub(super) fn is_held_by(spec: &LeaseSpec, identity: &str) -> bool {
    spec.holder_identity.as_deref() == Some(identity)
}

pub(super) fn claimed(current: Option<&LeaseSpec>, identity: &str, now: Timestamp) -> LeaseSpec {
    let mut spec = current.cloned().unwrap_or_default();
    if !is_held_by(&spec, identity) {
        spec.holder_identity = Some(identity.into());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions =
            Some(current.map_or(0, |old| old.lease_transitions.unwrap_or(0).saturating_add(1)));
    }
    LeaseSpec { lease_duration_seconds: Some(LEASE_SECONDS), renew_time: Some(MicroTime(now)), ..spec }
}

pub(super) fn released(current: &LeaseSpec, now: Timestamp) -> LeaseSpec {
    LeaseSpec {
        holder_identity: Some(String::new()),
        lease_duration_seconds: Some(1),
        renew_time: Some(MicroTime(now)),
        ..current.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wall(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Whether `me` may claim at the last of these sightings, each at a second of our own clock.
    fn may_claim(history: &[(u64, Option<&LeaseSpec>)]) -> bool {
        let start = Instant::now();
        let (mut sighting, mut now) = (None, start);
        for &(second, spec) in history {
            now = start + Duration::from_secs(second);
            sighting = Some(LeaseSighting::next(sighting, spec, now));
        }
        sighting.unwrap().allows("me", now)
    }

    #[test]
    fn a_rival_is_waited_out_by_our_own_clock() {
        let ancient = claimed(None, "rival", wall(0));
        let renewed = claimed(Some(&ancient), "rival", wall(2));
        assert!(!may_claim(&[(0, Some(&ancient))]));
        assert!(!may_claim(&[(0, Some(&ancient)), (14, Some(&ancient))]));
        assert!(may_claim(&[(0, Some(&ancient)), (15, Some(&ancient))]));
        assert!(!may_claim(&[(0, Some(&ancient)), (2, Some(&renewed)), (16, Some(&renewed))]));
    }

    #[test]
    fn a_free_lease_and_our_own_are_taken_at_once() {
        let rivals = claimed(None, "rival", wall(0));
        assert!(may_claim(&[(0, None)]));
        assert!(may_claim(&[(0, Some(&claimed(None, "me", wall(0))))]));
        assert!(may_claim(&[(0, Some(&rivals)), (1, Some(&released(&rivals, wall(1))))]));
    }

    #[test]
    fn deleting_the_lease_does_not_cut_a_term_short() {
        let rivals = claimed(None, "rival", wall(0));
        assert!(!may_claim(&[(0, Some(&rivals)), (1, None)]));
        assert!(may_claim(&[(0, Some(&rivals)), (1, None), (15, None)]));
    }

    #[test]
    fn only_a_change_of_holder_is_a_transition() {
        let first = claimed(None, "a", wall(0));
        let renewed = claimed(Some(&first), "a", wall(2));
        let taken = claimed(Some(&renewed), "b", wall(20));
        let summary = |spec: &LeaseSpec| (spec.lease_transitions, spec.acquire_time.clone().unwrap().0);
        assert_eq!(summary(&renewed), (Some(0), wall(0)));
        assert_eq!(summary(&taken), (Some(1), wall(20)));
    }
}
