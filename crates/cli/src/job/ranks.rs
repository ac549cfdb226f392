//! Each rank's step and phases, as data.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use serde::Serialize;
use training_api::supervision::{HistoryPoint, PodSteps, RankSteps, StepPhase};
use training_plan::pace;

use super::Job;
use super::replicas::Replica;

#[derive(Serialize)]
pub(crate) struct RanksView {
    /// The outliers first.
    pub ranks: Vec<RankView>,
    pub history: Vec<HistoryPoint>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RankView {
    pub rank: i32,
    pub replica: String,
    pub node: Option<String>,
    pub step: i64,
    pub last_step_age_millis: u64,
    pub micros_per_step: Option<u64>,
    pub loss: Option<String>,
    /// By the name of the phase. Empty until enough steps have been timed.
    pub phase_micros: BTreeMap<&'static str, u32>,
    /// Its work as a multiple of its peers'.
    pub work: Option<f64>,
    /// The phase in which it is slow enough for a warning.
    pub slow_in: Option<&'static str>,
    /// It has made no step for a while, and fewer than some other rank.
    pub lags: bool,
}

impl RanksView {
    pub(crate) fn of(job: &Job, pods: &[(Replica, impl Borrow<PodSteps>)]) -> RanksView {
        let pods = Vec::from_iter(pods.iter().map(|(replica, pod)| (replica, pod.borrow())));
        let offset = job.step_run().map_or(0, |run| run.offset);
        let all = || pods.iter().flat_map(|(replica, pod)| pod.ranks.iter().map(move |rank| (replica, rank)));
        let timings = Vec::from_iter(all().filter_map(|(_, rank)| rank.timing.as_ref()));
        let mut excesses = pace::excesses(&timings, None).into_iter();
        let furthest = all().map(|(_, rank)| rank.step).max().unwrap_or(0);
        let mut ranks = Vec::from_iter(all().map(|(replica, rank)| {
            let excess = rank.timing.as_ref().and_then(|_| excesses.next());
            let phases = rank
                .timing
                .iter()
                .flat_map(|it| StepPhase::ALL.map(StepPhase::name).into_iter().zip(it.recent.phases));
            RankView {
                rank: rank.rank,
                replica: replica.name.clone(),
                node: replica.pod.and_then(|pod| pod.spec.as_ref()?.node_name.clone()),
                step: offset + i64::from(rank.step),
                last_step_age_millis: rank.last_age_millis,
                micros_per_step: rank.micros_per_step,
                loss: rank.loss.clone(),
                phase_micros: phases.collect(),
                work: excess.map(|excess| excess.ratio),
                slow_in: excess.filter(|excess| excess.is_slow).map(|excess| excess.phase.name()),
                lags: rank.step < furthest && is_paused(rank),
            }
        }));
        // In steps of a twentieth, so that noise does not shuffle the rows.
        ranks.sort_by_key(|it| {
            (!it.lags, it.slow_in.is_none(), -(it.work.unwrap_or(1.0) * 20.0) as i64, it.rank)
        });
        let first = pods.iter().filter_map(|(_, pod)| Some((pod.ranks.iter().map(|it| it.rank).min()?, pod)));
        let history =
            first.min_by_key(|(rank, _)| *rank).map(|(_, pod)| pod.history.clone()).unwrap_or_default();
        RanksView { ranks, history }
    }
}

/// Pods are asked at different moments, so a rank that still steps may seem to be behind.
fn is_paused(rank: &RankSteps) -> bool {
    rank.last_age_millis > (rank.micros_per_step.unwrap_or(0) / 1000).saturating_mul(3).max(2000)
}
