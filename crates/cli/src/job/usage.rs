//! Adds up the GPU time of jobs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::view::JobView;

/// Causes of loss that are no failures.
const WAITING: &str = "WaitingForPods";
const LEFTOVER: &str = "LeftoverPods";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Grouping {
    Namespace,
    /// The user who submitted the job
    Owner,
    Job,
}

/// In GPU-seconds. The kept, the overhead and the lost add up to the held.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Usage {
    /// Empty for the jobs that have no owner.
    pub name: String,
    pub jobs: usize,
    /// Those that are held now.
    pub gpus: i64,
    pub held_seconds: i64,
    pub kept_seconds: i64,
    /// Starting, saving and spares.
    pub overhead_seconds: i64,
    pub lost_seconds: i64,
    /// The operator cannot see the steps of some of the jobs, so more may have been lost.
    pub lower_bound: bool,
    pub lost_by_cause: BTreeMap<String, i64>,
}

impl Usage {
    /// Nothing for a job that has never held a GPU.
    pub(crate) fn of(job: &JobView, now: Timestamp) -> Option<Usage> {
        let account = job.gpu_time.as_ref()?.closed_at(job.activity(), now);
        let (seconds, mut lost_by_cause) = (account.seconds, account.lost_by_cause);
        let idle = [(WAITING, seconds.waiting), (LEFTOVER, seconds.leftover)];
        lost_by_cause
            .extend(idle.into_iter().filter(|(_, it)| *it > 0).map(|(cause, it)| (cause.into(), it)));
        let held_seconds = sum(seconds.uses());
        let lost_seconds = sum(lost_by_cause.values().copied()).min(held_seconds);
        let overhead = sum([seconds.starting, seconds.saving, seconds.spare]);
        let overhead_seconds = overhead.min(held_seconds - lost_seconds);
        Some(Usage {
            name: format!("{}/{}", job.namespace, job.name),
            jobs: 1,
            gpus: job.held_gpus(),
            held_seconds,
            kept_seconds: held_seconds - lost_seconds - overhead_seconds,
            overhead_seconds,
            lost_seconds,
            lower_bound: job.is_loss_a_lower_bound(),
            lost_by_cause,
        })
    }

    fn add(&mut self, other: &Usage) {
        self.jobs += other.jobs;
        self.lower_bound |= other.lower_bound;
        for (total, more) in [
            (&mut self.gpus, other.gpus),
            (&mut self.held_seconds, other.held_seconds),
            (&mut self.kept_seconds, other.kept_seconds),
            (&mut self.overhead_seconds, other.overhead_seconds),
            (&mut self.lost_seconds, other.lost_seconds),
        ] {
            *total = sum([*total, more]);
        }
        for (cause, seconds) in &other.lost_by_cause {
            let total = self.lost_by_cause.entry(cause.clone()).or_default();
            *total = sum([*total, *seconds]);
        }
    }
}

/// A user may write any number into their own job's status.
fn sum(figures: impl IntoIterator<Item = i64>) -> i64 {
    figures.into_iter().fold(0, |total, figure| total.saturating_add(figure.max(0)))
}

pub(crate) struct Accounts {
    grouping: Grouping,
    groups: BTreeMap<String, Usage>,
    total: Usage,
}

#[derive(Serialize)]
pub(crate) struct UsageView {
    /// The one that has held most comes first.
    pub groups: Vec<Usage>,
    pub total: Usage,
}

impl Accounts {
    pub(crate) fn by(grouping: Grouping) -> Accounts {
        Accounts { grouping, groups: BTreeMap::new(), total: Usage::default() }
    }

    pub(crate) fn add(&mut self, job: &JobView, now: Timestamp) {
        let Some(usage) = Usage::of(job, now) else { return };
        let name = match self.grouping {
            Grouping::Namespace => job.namespace.clone(),
            Grouping::Owner => job.submitted_by.clone().unwrap_or_default(),
            Grouping::Job => usage.name.clone(),
        };
        self.groups.entry(name.clone()).or_insert(Usage { name, ..Usage::default() }).add(&usage);
        self.total.add(&usage);
    }

    pub(crate) fn into_view(self) -> UsageView {
        let mut groups = Vec::from_iter(self.groups.into_values());
        groups.sort_by_key(|group| std::cmp::Reverse(group.held_seconds));
        UsageView { groups, total: self.total }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use training_api::Kind;

    use super::*;
    use crate::job::Job;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_parts_add_up_whatever_a_status_says(figures in proptest::array::uniform6(prop_oneof![0..99_i64, any::<i64>()])) {
            let [held, training, starting, waiting, present, lost] = figures;
            let seconds = json!({"training": training, "starting": starting, "waiting": waiting});
            let account = json!({"held": held, "presentSeconds": present, "seconds": seconds, "lostByCause": {"Error": lost}});
            let object = serde_json::from_value(json!({"metadata": {}, "status": {"gpuTime": account}})).unwrap();
            let view = JobView::of(&Job::new(Kind::Jax, object).unwrap(), &[]);
            let it = Usage::of(&view, Timestamp::constant(7, 0)).unwrap();
            prop_assert!(it.kept_seconds >= 0);
            prop_assert_eq!(it.kept_seconds + it.overhead_seconds + it.lost_seconds, it.held_seconds);
        }
    }
}
