//! The warnings `SlowRank` and `WaitingForData`. One is given only when the supervisors have profiled the ranks, so it
//! names a line, and the finding has held for a second look.

use training_api::supervision::{Profile, StepPhase};

use crate::engine::facts::Facts;
use crate::observed::Pod;
use crate::pace::Slowdown;
use crate::text;

pub(super) const SLOW_RANK: &str = "SlowRank";
pub(super) const WAITING_FOR_DATA: &str = "WaitingForData";

pub(super) fn reason(slowdown: Slowdown) -> &'static str {
    if matches!(slowdown, Slowdown::SlowRank { .. }) { SLOW_RANK } else { WAITING_FOR_DATA }
}

/// Absent until the profiles have come.
pub(super) fn message(facts: &Facts, slowdown: Slowdown) -> Option<String> {
    let (phase, ranks) = slowdown.subject();
    let profiles: Vec<_> = ranks.iter().map(|rank| profile_of(facts, *rank, phase)).collect::<Option<_>>()?;
    let (pod, own) = profiles[0];
    let line = costliest_line(own, profiles.get(1).map(|(_, peers)| *peers));
    let line = line.map(|line| format!(", in {line}")).unwrap_or_default();
    Some(text::head(&match slowdown {
        Slowdown::SlowRank { rank, ratio, .. } => {
            let (node, phase) = (&pod.node, phase.name());
            format!(
                "rank {rank} on {node} takes {ratio:.1} times as long as its peers, in its {phase} phase{line}"
            )
        }
        Slowdown::WaitingForData { share, .. } => format!(
            "the job waits for its data for {:.0}% of each step{line}; give its DataLoader more workers or faster storage",
            share * 100.0
        ),
    }))
}

fn profile_of<'a>(facts: &Facts<'a>, rank: i32, phase: StepPhase) -> Option<(&'a Pod, &'a Profile)> {
    facts.pods.iter().find_map(|pod| {
        Some((*pod, pod.report()?.pulse.profiles.iter().find(|it| (it.rank, it.phase) == (rank, phase))?))
    })
}

/// The line that takes most of a slow rank's time may be one that is as slow in every rank.
fn costliest_line<'a>(own: &'a Profile, peers: Option<&Profile>) -> Option<&'a str> {
    let of_peer = |line: &str| peers?.lines.iter().find(|(other, _)| other == line).map(|(_, share)| *share);
    let excess = |(line, share): &&(String, u32)| i64::from(*share) - i64::from(of_peer(line).unwrap_or(0));
    own.lines.iter().filter(|line| excess(line) > 0).max_by_key(excess).map(|(line, _)| &**line)
}
