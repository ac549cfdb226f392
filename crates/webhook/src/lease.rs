//! The webhook's lease: it may block jobs only while the API server is known to reach it.

mod announce;
mod cause;
mod prober;

use std::time::{Duration, Instant};

use jiff::Timestamp;

pub(crate) use prober::Prober;

use crate::entries::Enforcement;

/// Answers in a row. With one replica of two cut off, this many come by chance once in 256 tries.
const PROOF: u32 = 8;
/// Time for a standby to take over and give that proof.
const HANDOVER: Duration = Duration::from_secs(8);

/// What the latest probes say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    /// No probe yet, or one that failed without reaching the webhook's entry.
    Unknown,
    /// The API server tried to call the webhook, and failed.
    Broken,
    Answered {
        in_a_row: u32,
        server_time: Timestamp,
        received: Instant,
    },
}

impl Health {
    fn is_proven(self) -> bool {
        matches!(self, Health::Answered { in_a_row: PROOF.., .. })
    }

    /// The API server's clock, carried forward from the latest answer.
    pub(crate) fn server_time(self) -> Option<Timestamp> {
        let Health::Answered { server_time, received, .. } = self else { return None };
        Some(server_time + Duration::from_secs(received.elapsed().as_secs()))
    }
}

/// `lease` is `None` for one that never lapses.
pub(crate) fn decide(current: Enforcement, health: Health, lease: Option<Duration>) -> Enforcement {
    let Some(lease) = lease else {
        return if health.is_proven() { Enforcement::Always } else { current };
    };
    let now = match health {
        Health::Unknown => return current,
        Health::Broken => return Enforcement::Off,
        Health::Answered { server_time, .. } => server_time,
    };
    let renewed = Enforcement::Until(now + lease);
    match current {
        Enforcement::Always => renewed,
        Enforcement::Until(expiry) if expiry > now + lease => renewed,
        Enforcement::Until(expiry) if expiry > now + lease / 2 => current,
        _ if health.is_proven() => renewed,
        _ => current,
    }
}

/// What a leader leaves behind when it is told to stop.
pub(crate) fn hand_over(current: Enforcement, now: Timestamp) -> Enforcement {
    match current {
        Enforcement::Until(expiry) => Enforcement::Until(expiry.min(now + HANDOVER)),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Enforcement::{Always, Off};
    use super::*;

    const LEASE: Option<Duration> = Some(Duration::from_secs(120));

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn until(second: i64) -> Enforcement {
        Enforcement::Until(at(second))
    }

    fn answered(in_a_row: u32, second: i64) -> Health {
        Health::Answered { in_a_row, server_time: at(second), received: Instant::now() }
    }

    #[test]
    fn the_lease_moves_only_on_proof_and_at_half_life() {
        for (case, current, health, lease, expected) in [
            ("no probe yet", Off, Health::Unknown, LEASE, Off),
            ("too few answers", Off, answered(PROOF - 1, 1000), LEASE, Off),
            ("proof", Off, answered(PROOF, 1000), LEASE, until(1120)),
            ("before half-life", until(1061), answered(99, 1000), LEASE, until(1061)),
            ("at half-life", until(1060), answered(99, 1000), LEASE, until(1120)),
            ("at half-life without proof", until(1060), answered(1, 1000), LEASE, until(1060)),
            ("lapsed", until(5), answered(PROOF, 1000), LEASE, until(1120)),
            ("too far ahead", until(9000), answered(1, 1000), LEASE, until(1120)),
            ("left by a strict operator", Always, answered(1, 1000), LEASE, until(1120)),
            ("the API server is in trouble", until(1060), Health::Unknown, LEASE, until(1060)),
            ("the webhook is unreachable", until(1100), Health::Broken, LEASE, Off),
            ("strict, before proof", Off, answered(PROOF - 1, 1000), None, Off),
            ("strict", until(1100), answered(PROOF, 1000), None, Always),
            ("strict and unreachable", Always, Health::Broken, None, Always),
        ] {
            assert_eq!(decide(current, health, lease), expected, "{case}");
        }
    }

    #[test]
    fn a_handover_only_ever_shortens() {
        let left = [until(1100), until(1003), Off].map(|current| hand_over(current, at(1000)));
        assert_eq!(left, [until(1008), until(1003), Off]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nobody_is_blocked_for_longer_than_one_lease_after_the_last_proof(
            probes in prop::collection::vec((0..20u8, 1..100i64), 1..100),
        ) {
            let (mut enforcement, mut now, mut in_a_row, mut last_proof) = (Off, 0, 0, i64::MIN);
            for (outcome, pause) in probes {
                now += pause;
                in_a_row = if outcome < 2 { 0 } else { in_a_row + 1 };
                let health = match outcome {
                    0 => Health::Broken,
                    1 => Health::Unknown,
                    _ => answered(in_a_row, now),
                };
                if in_a_row >= PROOF {
                    last_proof = now;
                }
                enforcement = decide(enforcement, health, LEASE);
                prop_assert_eq!(decide(enforcement, health, LEASE), enforcement);
                match enforcement {
                    Enforcement::Until(expiry) => {
                        prop_assert!(expiry.as_second() <= last_proof + 120);
                        prop_assert!(last_proof != now || expiry.as_second() > now + 60);
                    }
                    other => prop_assert!(other == Off && last_proof != now),
                }
            }
        }
    }
}
