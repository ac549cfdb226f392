//! The lines of the screen on a job's progress, its time and its avoided nodes.

use jiff::Timestamp;
use training_api::{Activity, TimeSpent, brief_duration};

use crate::job::view::JobView;
use crate::terminal::{BUSY, FAINT, clean, paint, span};

const METRICS_SHOWN: usize = 5;

pub(super) fn lines(view: &JobView, now: Timestamp) -> String {
    let reported = view.trainer_status.as_ref().map(|reported| {
        let age = reported.last_updated_time.map(|time| format!(" ({} ago)", span(time, now)));
        format!(
            "Progress: {}{}",
            clean(&reported.describe(METRICS_SHOWN)),
            paint(FAINT, age.unwrap_or_default())
        )
    });
    let saving = view.is_saving.then(|| paint(BUSY, "The ranks have been asked to save a checkpoint."));
    let avoided = view.avoided_nodes.iter().map(|node| {
        paint(
            BUSY,
            format!("Avoiding node {} for another {}: {}", node.name, span(now, node.until), node.reason),
        )
    });
    let time = view.time_spent.as_ref().and_then(|spent| time(spent, now));
    [reported, time, saving].into_iter().flatten().chain(avoided).map(|line| line + "\n").collect()
}

fn time(spent: &TimeSpent, now: Timestamp) -> Option<String> {
    let shares = Activity::ALL.into_iter().zip(spent.totals(now));
    let shares = shares.filter(|(activity, seconds)| *seconds > 0 || spent.activity == Some(*activity));
    let shares =
        Vec::from_iter(shares.map(|(it, seconds)| format!("{} {}", brief_duration(seconds), it.name())));
    let lost = brief_duration(spent.lost_seconds(now));
    let bound =
        if spent.lower_bound { ", a lower bound, since the operator cannot see its steps" } else { "" };
    (!shares.is_empty()).then(|| format!("Time: {}\nLost: {lost}{}", shares.join(", "), paint(FAINT, bound)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_present_activity_counts_and_a_lower_bound_is_called_one() {
        let start = "2026-01-01T00:00:00Z";
        let status = json!({
            "trainerStatus": {"progressPercentage": 40, "metrics": [{"name": "loss", "value": "0.31"}], "lastUpdatedTime": start},
            "timeSpent": {"trainingSeconds": 70, "recoveringSeconds": 5, "activity": "Stalled", "since": start, "lowerBound": true},
            "avoidedNodes": [{"name": "n7", "reason": "NodeLost", "until": "2026-01-01T01:00:00Z"}],
        });
        let object = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
        let job = crate::job::Job::new(training_api::Kind::Jax, object).unwrap();
        let text = lines(&JobView::of(&job, &[]), "2026-01-01T00:00:30Z".parse().unwrap());
        let expected = "Progress: 40%, loss 0.31 (30s ago)
Time: 1m10s training, 30s stalled, 5s recovering
Lost: 35s, a lower bound, since the operator cannot see its steps
Avoiding node n7 for another 59m30s: NodeLost
";
        assert_eq!(crate::terminal::uncoloured(&text), expected);
    }
}
