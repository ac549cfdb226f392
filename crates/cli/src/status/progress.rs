//! The lines of the screen on a job's progress, its time and its nodes.

use jiff::Timestamp;
use training_api::{Activity, Steps, TimeSpent, brief_duration};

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
    let steps = view.steps.as_ref().map(|it| steps(it, now));
    let spares = view.ready_spares.map(|ready| format!("Spares: {ready} ready"));
    [steps, reported, time, saving, spares]
        .into_iter()
        .flatten()
        .chain(avoided)
        .map(|line| line + "\n")
        .collect()
}

fn steps(steps: &Steps, now: Timestamp) -> String {
    let parts = [
        Some(steps.done.to_string() + &steps.total.map(|total| format!(" of {total}")).unwrap_or_default()),
        steps.seconds_per_step.as_ref().map(|pace| format!("{} s each", clean(pace))),
        (steps.repeated > 0).then(|| format!("{} repeated", steps.repeated)),
        Some(steps.last_saved.map_or("no save seen".into(), |saved| {
            format!("saved at {} ({} ago)", saved.step, span(saved.time, now))
        })),
    ];
    format!("Steps: {}", Vec::from_iter(parts.into_iter().flatten()).join(", "))
}

fn time(spent: &TimeSpent, now: Timestamp) -> Option<String> {
    let shares = Activity::ALL.into_iter().zip(spent.totals(now));
    let shares = shares.filter(|(activity, seconds)| *seconds > 0 || spent.activity == Some(*activity));
    let parts = [(spent.repeated_seconds, "repeated"), (spent.saving_seconds, "saving")];
    let parts = parts.into_iter().filter(|(seconds, _)| *seconds > 0);
    let parts =
        Vec::from_iter(parts.map(|(seconds, what)| format!("{} {what}", brief_duration(seconds)))).join(", ");
    let shares = Vec::from_iter(shares.map(|(activity, seconds)| {
        let has_parts = activity == Activity::Training && !parts.is_empty();
        let of_which = if has_parts { format!(" ({parts})") } else { String::new() };
        format!("{} {}{of_which}", brief_duration(seconds), activity.name())
    }));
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
    fn repeated_steps_are_lost_time() {
        let start = "2026-01-01T00:00:00Z";
        let status = json!({
            "steps": {"done": 4120, "total": 10000, "secondsPerStep": "1.9", "repeated": 37, "lastSaved": {"step": 4100, "time": start}},
            "timeSpent": {"trainingSeconds": 7900, "recoveringSeconds": 5, "repeatedSeconds": 70, "savingSeconds": 41, "since": start},
        });
        let object = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
        let job = crate::job::Job::new(training_api::Kind::Jax, object).unwrap();
        let text = lines(&JobView::of(&job, &[]), "2026-01-01T00:00:38Z".parse().unwrap());
        let expected = "Steps: 4120 of 10000, 1.9 s each, 37 repeated, saved at 4100 (38s ago)
Time: 2h11m training (1m10s repeated, 41s saving), 5s recovering
Lost: 1m15s
";
        assert_eq!(crate::terminal::uncoloured(&text), expected);
    }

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
