//! One job, as far as its status tells. That needs none of its pods, so it comes at once.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use training_api::{Activity, curve};

use super::publisher::Publisher;
use crate::cluster::{Cluster, object_name};
use crate::job::follow::Follower;
use crate::job::usage::Usage;
use crate::job::view::JobView;
use crate::job::{Job, JobName};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct JobAddress {
    namespace: String,
    kind: String,
    name: String,
}

impl JobAddress {
    /// With the cluster in the job's namespace.
    pub(super) async fn find(&self, cluster: &Cluster) -> anyhow::Result<(Cluster, Job)> {
        let cluster = cluster.in_namespace(&object_name(&self.namespace).map_err(anyhow::Error::msg)?);
        let name = JobName::parse(&format!("{}/{}", self.kind, self.name)).map_err(anyhow::Error::msg)?;
        let job = name.find(&cluster).await?;
        Ok((cluster, job))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JobPage {
    timeline: Vec<Stretch>,
    curve: Vec<curve::Point>,
    /// The seconds of each activity, in the order of [`Activity::ALL`].
    seconds: Option<[i64; 5]>,
    lost_seconds: Option<i64>,
    lost_share: Option<f64>,
    done_share: Option<f64>,
    usage: Option<Usage>,
    job: JobView,
}

#[derive(Debug, PartialEq, Serialize)]
struct Stretch {
    /// Absent for the part of its life of which status keeps only the totals.
    activity: Option<Activity>,
    start: Timestamp,
    end: Timestamp,
}

/// From the job's creation until now or its end, without gaps.
fn timeline(view: &JobView, now: Timestamp) -> Vec<Stretch> {
    let Some(spent) = &view.time_spent else { return Vec::new() };
    let present = spent.activity.map(|activity| (activity, spent.since, now.max(spent.since)));
    let mut stretches: Vec<Stretch> = Vec::new();
    for (activity, start, end) in present.into_iter().chain(spent.dated_periods()) {
        match stretches.last_mut() {
            Some(later) if later.activity == Some(activity) => later.start = start,
            _ => stretches.push(Stretch { activity: Some(activity), start, end }),
        }
    }
    let end = stretches.last().map_or(spent.since, |first| first.start);
    stretches.extend(view.created.filter(|start| *start < end).map(|start| Stretch {
        activity: None,
        start,
        end,
    }));
    stretches.reverse();
    stretches
}

impl JobPage {
    fn of(job: JobView, now: Timestamp) -> JobPage {
        JobPage {
            timeline: timeline(&job, now),
            curve: job.steps.as_ref().map(|steps| curve::read(&steps.curve)).unwrap_or_default(),
            seconds: job.time_spent.as_ref().map(|spent| spent.totals(now)),
            lost_seconds: job.time_spent.as_ref().map(|spent| spent.lost_seconds(now)),
            lost_share: job.lost_share(now),
            done_share: job.done_share(),
            usage: Usage::of(&job, now),
            job,
        }
    }
}

pub(super) async fn follow(
    cluster: &Cluster,
    address: &JobAddress,
    publisher: &Publisher,
) -> anyhow::Result<Infallible> {
    let (cluster, job) = address.find(cluster).await?;
    let mut follower = Follower::of_job(&cluster, job);
    while !follower.is_deleted {
        publisher.publish(Ok(JobPage::of(JobView::of(&follower.job, &[]), Timestamp::now())));
        follower.follow_for(INTERVAL).await?;
    }
    anyhow::bail!("{} was deleted", follower.job)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use training_api::Activity::*;

    use super::*;

    #[test]
    fn a_timeline_covers_the_whole_life() {
        let at = |second| Timestamp::constant(second, 0);
        let periods =
            json!([{"activity": "Recovering", "seconds": 5}, {"activity": "Training", "seconds": 25}]);
        for (present, periods, expected) in [
            (
                Some(Training),
                &periods,
                vec![(None, 0, 70), (Some(Recovering), 70, 75), (Some(Training), 75, 130)],
            ),
            (None, &periods, vec![(None, 0, 70), (Some(Recovering), 70, 75), (Some(Training), 75, 100)]),
            (Some(Stalled), &json!([]), vec![(None, 0, 100), (Some(Stalled), 100, 130)]),
        ] {
            let spent = json!({"activity": present, "since": at(100), "periods": periods});
            let object = json!({"metadata": {"creationTimestamp": at(0)}, "status": {"timeSpent": spent}});
            let job = Job::new(training_api::Kind::Jax, serde_json::from_value(object).unwrap()).unwrap();
            let expected = expected.into_iter().map(|(activity, start, end)| Stretch {
                activity,
                start: at(start),
                end: at(end),
            });
            assert_eq!(timeline(&JobView::of(&job, &[]), at(130)), Vec::from_iter(expected));
        }
    }
}
