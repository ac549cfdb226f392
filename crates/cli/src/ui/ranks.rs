//! A job's replicas and ranks. The supervisors are asked in rounds, and each answer is shown as it comes.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde::Serialize;
use training_api::curve;
use training_api::supervision::PodSteps;

use super::job::JobAddress;
use super::publisher::Publisher;
use crate::cluster::{Cluster, explain};
use crate::job::follow::Follower;
use crate::job::ranks::{RankView, RanksView};
use crate::job::replicas::{Replica, replicas};
use crate::job::shell::{MayNotExec, PODS_AT_ONCE, Shell};
use crate::job::supervisors;
use crate::job::view::ReplicaView;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RanksPage {
    replicas: Vec<ReplicaView>,
    /// The outliers first.
    ranks: Vec<RankView>,
    /// Of one pod's life, and finer than the curve in status.
    curve: Vec<curve::Point>,
    /// How many supervisors have yet to be asked for the first time.
    awaited: usize,
    /// How many gave no answer, and why one of them did not.
    silent: usize,
    why_silent: Option<String>,
}

/// By the UID of the pod, with the time at which each came.
type Answers = HashMap<String, (Timestamp, Result<PodSteps, String>)>;
type Round = BoxStream<'static, (String, anyhow::Result<PodSteps>)>;

fn uid(replica: &Replica) -> String {
    replica.pod.and_then(ResourceExt::uid).unwrap_or_default()
}

fn page(follower: &Follower, answers: &Answers) -> RanksPage {
    let (job, all) = (&follower.job, replicas(&follower.job, follower.pods()));
    let views = all.iter().map(ReplicaView::of).collect();
    let (mut given, mut awaited, mut silent, mut first) = (Vec::new(), 0, Vec::new(), None);
    for replica in all.into_iter().filter(Replica::has_running_supervisor) {
        match answers.get(&uid(&replica)) {
            None => awaited += 1,
            Some((_, Err(why))) => silent.push(format!("{}: {why}", replica.name)),
            Some((time, Ok(steps))) => {
                first = first.or((!steps.history.is_empty()).then_some((*time, steps)));
                given.push((replica, steps));
            }
        }
    }
    let (offset, first_step) = job.step_run().map(|run| (run.offset, run.first_step)).unwrap_or_default();
    let curve = first.into_iter().flat_map(|(answered, steps)| {
        steps.history.iter().filter_map(move |point| {
            Some(curve::Point {
                time: answered
                    .checked_sub(SignedDuration::from_millis(point.age_millis?.try_into().ok()?))
                    .ok()?,
                step: offset.saturating_add(point.step.into()),
                micros_per_step: Some(point.micros_per_step),
                loss: point.loss,
            })
        })
    });
    RanksPage {
        replicas: views,
        ranks: RanksView::of(job, &given).ranks,
        // The offset is not that of earlier runs.
        curve: curve.filter(|point| offset == 0 || point.time >= first_step).collect(),
        awaited,
        silent: silent.len(),
        why_silent: silent.into_iter().next(),
    }
}

/// With the number of pods that it asks.
fn begin_round(cluster: &Cluster, follower: &Follower) -> (Round, usize) {
    let asked = replicas(&follower.job, follower.pods()).into_iter().filter(Replica::has_running_supervisor);
    let questions = Vec::from_iter(asked.map(|replica| {
        let (uid, shell) = (uid(&replica), Shell::of(cluster, &follower.job, &replica));
        async move { (uid, supervisors::ask(shell, "steps").await) }
    }));
    let pods = questions.len();
    (stream::iter(questions).buffer_unordered(PODS_AT_ONCE).boxed(), pods)
}

/// Asks the supervisors, round after round.
struct Survey {
    answers: Answers,
    /// The attempt that they are of.
    attempt: Option<i32>,
    round: Option<(Round, usize)>,
    next_round: Instant,
}

impl Survey {
    fn new(attempt: Option<i32>) -> Survey {
        Survey { answers: Answers::new(), attempt, round: None, next_round: Instant::now() }
    }

    fn begin_round_if_due(&mut self, cluster: &Cluster, follower: &Follower) {
        if self.round.is_none() && Instant::now() >= self.next_round {
            let present = HashSet::<String>::from_iter(follower.pods().filter_map(ResourceExt::uid));
            self.answers.retain(|uid, _| present.contains(uid));
            self.round = Some(begin_round(cluster, follower));
        }
    }

    /// Returns when a round has ended. Loses no answer when cancelled.
    async fn collect(&mut self) {
        let Some((round, pods)) = &mut self.round else { return std::future::pending().await };
        while let Some((uid, answer)) = round.next().await {
            let is_forbidden = answer.as_ref().is_err_and(|error| error.is::<MayNotExec>());
            self.answers.insert(uid, (Timestamp::now(), answer.map_err(|error| explain(error.as_ref()))));
            if is_forbidden {
                break;
            }
        }
        (self.next_round, self.round) = (Instant::now() + supervisors::pause_after(*pods), None);
    }
}

pub(super) async fn follow(
    cluster: &Cluster,
    address: &JobAddress,
    publisher: &Publisher,
) -> anyhow::Result<Infallible> {
    let (cluster, job) = address.find(cluster).await?;
    let mut follower = Follower::with_pods(&cluster, job).await?;
    ensure!(follower.has_pods_in_view, cluster.may_not_list_pods());
    let mut survey = Survey::new(follower.job.status.attempt);
    while !follower.is_deleted {
        // Beside the figures of the last attempt's ranks, the new ones would seem to lag.
        if survey.attempt != follower.job.status.attempt {
            survey = Survey::new(follower.job.status.attempt);
        }
        publisher.publish(Ok(page(&follower, &survey.answers)));
        survey.begin_round_if_due(&cluster, &follower);
        tokio::select! {
            followed = follower.follow_for(INTERVAL) => followed?,
            () = survey.collect() => {}
        }
    }
    anyhow::bail!("{} was deleted", follower.job)
}
