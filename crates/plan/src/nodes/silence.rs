//! What the nodes' Leases say.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::model::metadata::time_or_none;

/// How many other nodes are asked whether the control plane hears anybody.
pub const WITNESSES: usize = 5;
/// A kubelet renews every ten seconds, and the time of that is stored in whole seconds.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(13);

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct LeaseObject {
    metadata: Writers,
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Writers {
    managed_fields: Vec<Writer>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Writer {
    #[serde(deserialize_with = "time_or_none")]
    time: Option<Timestamp>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "time_or_none")]
    renew_time: Option<Timestamp>,
}

impl LeaseObject {
    /// The API server's record of the write comes first, since `renewTime` is by the node's own clock.
    pub fn renewed_at(&self) -> Option<Timestamp> {
        self.metadata.managed_fields.iter().filter_map(|it| it.time).max().or(self.spec.renew_time)
    }
}

/// Whether most of the witnesses still renew their Leases. If not, it is the control plane that is cut off.
pub fn do_witnesses_answer(renewals: &[Timestamp], now: Timestamp) -> bool {
    let fresh = renewals.iter().filter(|time| now.duration_since(**time) <= FRESH_FOR);
    fresh.count() * 2 > renewals.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_majority_of_the_witnesses_must_answer() {
        let now = Timestamp::constant(1_800_000_000, 0);
        for (ages, expected) in
            [(&[][..], false), (&[11], true), (&[15], false), (&[1, 15], false), (&[1, 9, 60], true)]
        {
            let renewals = Vec::from_iter(ages.iter().map(|age| now - SignedDuration::from_secs(*age)));
            assert_eq!(do_witnesses_answer(&renewals, now), expected, "{ages:?}");
        }
    }

    #[test]
    fn a_node_whose_clock_is_behind_is_not_silent() {
        let (true_time, own_time) = ("2027-01-01T10:00:00Z", "2027-01-01T09:00:00.000000Z");
        let lease =
            json!({"metadata": {"managedFields": [{"time": true_time}]}, "spec": {"renewTime": own_time}});
        assert_eq!(
            serde_json::from_value::<LeaseObject>(lease).unwrap().renewed_at(),
            true_time.parse().ok()
        );
    }
}
