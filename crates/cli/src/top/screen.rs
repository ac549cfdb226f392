//! Draws the screen of `top`.

use training_api::supervision::StepPhase::{self, *};
use training_api::{brief_duration, seconds_of_micros};

use crate::job::ranks::{RankView, RanksView};
use crate::job::view::JobView;
use crate::terminal::{self, BAD, BOLD, BUSY, FAINT, PLAIN, count, paint};

const COLUMNS: [(&str, StepPhase); 7] = [
    ("DATA", Data),
    ("FORWARD", Forward),
    ("BACKWARD", Backward),
    ("SYNC", Sync),
    ("OPTIM", Optimizer),
    ("GC", GarbageCollection),
    ("OTHER", Other),
];
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const CHART_WIDTH: usize = 48;

/// `room` is the number of ranks to show.
pub(super) fn screen(job: &JobView, view: &RanksView, room: usize) -> String {
    let mut text = format!(
        "{} {}   {}, {}\n",
        job.kind,
        paint(BOLD, format!("{}/{}", job.namespace, job.name)),
        paint(job.tone.style().bold(), job.state),
        count(view.ranks.len(), "rank")
    );
    for warning in &job.warnings {
        let headline = warning.message.lines().next().unwrap_or_default();
        text += &(paint(BUSY, format!("{}: {headline}", warning.reason)) + "\n");
    }
    if view.ranks.is_empty() {
        return text + "No rank has made an optimizer's step yet.\n";
    }
    let seconds = view.history.iter().map(|point| point.micros_per_step as f64 / 1e6);
    let losses = view.history.iter().filter_map(|point| point.loss.map(f64::from));
    text.extend(
        chart("Seconds a step", seconds.collect()).into_iter().chain(chart("Loss", losses.collect())),
    );

    let heading =
        ["RANK", "REPLICA", "NODE", "STEP", "SECONDS", "WORK"].into_iter().chain(COLUMNS.map(|it| it.0));
    let (shown, hidden) = view.ranks.split_at(room.min(view.ranks.len()));
    text += "\n";
    text += &terminal::table(&Vec::from_iter(heading), shown.iter().map(row).collect());
    if !hidden.is_empty() {
        let most = hidden.iter().filter_map(|rank| rank.work).fold(1.0, f64::max);
        let others = count(hidden.len(), "other rank");
        text += &(paint(
            FAINT,
            format!("and {others}, whose work is at most {most:.2}× (--all-ranks shows them)"),
        ) + "\n");
    }
    text
}

fn row(rank: &RankView) -> Vec<(anstyle::Style, String)> {
    let cell = |style, text: Option<String>| (style, text.unwrap_or("-".into()));
    let step = match rank.lags {
        true => (
            BAD,
            format!("{} ({} ago)", rank.step, brief_duration((rank.last_step_age_millis / 1000) as i64)),
        ),
        false => (PLAIN, rank.step.to_string()),
    };
    let start = [
        (BOLD, rank.rank.to_string()),
        (PLAIN, rank.replica.clone()),
        cell(PLAIN, rank.node.clone()),
        step,
        cell(PLAIN, rank.micros_per_step.map(seconds_of_micros)),
        cell(if rank.slow_in.is_some() { BAD } else { PLAIN }, rank.work.map(|work| format!("{work:.2}×"))),
    ];
    let total = rank.phase_micros.values().copied().map(f64::from).sum::<f64>().max(1.0);
    let phases = COLUMNS.map(|(_, phase)| {
        let share = rank
            .phase_micros
            .get(phase.name())
            .map(|micros| format!("{:.0}%", f64::from(*micros) * 100.0 / total));
        cell(if rank.slow_in == Some(phase.name()) { BAD } else { PLAIN }, share)
    });
    start.into_iter().chain(phases).collect()
}

/// The bars rise from zero, so that a steady figure looks steady.
fn chart(title: &str, values: Vec<f64>) -> Option<String> {
    let (first, last) = (*values.first()?, *values.last().filter(|_| values.len() > 1)?);
    let means =
        values.chunks(values.len().div_ceil(CHART_WIDTH)).map(|it| it.iter().sum::<f64>() / it.len() as f64);
    let (low, high) =
        means.clone().fold((0.0_f64, f64::MIN_POSITIVE), |(low, high), it| (low.min(it), high.max(it)));
    let bars = String::from_iter(
        means.map(|mean| BARS[(((mean - low) / (high - low) * 7.0).round() as usize).min(7)]),
    );
    Some(format!("{}{bars}  {first:.3} to {last:.3}\n", paint(FAINT, format!("{title:16}"))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use training_api::supervision::{HistoryPoint, PodSteps, RankSteps, RankTiming, StepWindow};

    use super::*;
    use crate::job::Job;
    use crate::job::replicas::Replica;

    #[test]
    fn of_a_thousand_ranks_the_outliers_come_first_and_the_rest_take_one_line() {
        let rank = |rank: i32| {
            let [data, sync] = if rank == 627 { [600, 0] } else { [0, 600] };
            let phases = [0, 100, 0, data, 300, 600, sync, 0].map(|millis| millis * 1000);
            let recent = StepWindow { steps: 20, median_micros: 1_600_000, phases };
            let (step, last_age_millis) = if rank == 900 { (70, 65_000) } else { (71, 10) };
            let timing = Some(RankTiming { rank, recent, ..RankTiming::default() });
            RankSteps { rank, step, last_age_millis, micros_per_step: Some(1_600_000), loss: None, timing }
        };
        let point = |micros_per_step| HistoryPoint { micros_per_step, ..HistoryPoint::default() };
        let pods = Vec::from_iter((0..125).map(|pod| {
            let replica = Replica { name: format!("worker-{pod}"), replica_type: "worker".into(), pod: None };
            let history = vec![point(1_000_000), point(1_600_000)];
            (replica, PodSteps { ranks: (pod * 8..pod * 8 + 8).map(rank).collect(), history })
        }));
        let object =
            serde_json::from_value(json!({"metadata": {"name": "owl", "namespace": "lab"}})).unwrap();
        let job = Job::new(training_api::Kind::PyTorch, object).unwrap();
        let view = RanksView::of(&job, &pods);
        let expected = "PyTorchJob lab/owl   New, 1000 ranks
Seconds a step  ▅█  1.000 to 1.600

RANK   REPLICA      NODE   STEP            SECONDS   WORK    DATA   FORWARD   BACKWARD   SYNC   OPTIM   GC   OTHER
900    worker-112   -      70 (1m5s ago)   1.6       1.00×   0%     19%       38%        38%    6%      0%   0%
627    worker-78    -      71              1.6       1.60×   38%    19%       38%        0%     6%      0%   0%
0      worker-0     -      71              1.6       1.00×   0%     19%       38%        38%    6%      0%   0%
and 997 other ranks, whose work is at most 1.00× (--all-ranks shows them)
";
        assert_eq!(terminal::uncoloured(&screen(&JobView::of(&job, &[]), &view, 3)), expected);
    }
}
