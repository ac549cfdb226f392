//! Containers that the kubelet keeps restarting: their count, their limit, and what status says of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use training_api::supervision::ProcessFailure;

use crate::engine::decision::{LogPlace, Verdict, WantedLog};
use crate::engine::facts::Facts;
use crate::engine::incident::{self, FailureEntry, is_part_of_training};
use crate::engine::proposal::Proposal;
use crate::engine::replicas::ReplicaTable;
use crate::excerpt;
use crate::model::groups::group_of_pod;
use crate::model::{Failure, Job, Reason};
use crate::observed::{Container, Exit, Pod};

/// The kubelet too takes a container that ran this long for healthy.
const HEALTHY_RUN_SECONDS: i64 = 600;
/// A new run is still part of the loop until it has outlasted the last one twice over, and by this much.
const SLACK_SECONDS: i64 = 10;

#[derive(Clone, Copy)]
struct Restarted<'a> {
    role: usize,
    pod: &'a Pod,
    container: &'a Container,
}

fn restarted<'a>(replicas: &'a ReplicaTable) -> impl Iterator<Item = Restarted<'a>> {
    replicas.live().flat_map(move |(role, pod)| {
        let containers =
            pod.containers().iter().filter(|container| container.restarts > 0 || container.waiting.is_some());
        containers.map(move |container| Restarted { role, pod, container })
    })
}

impl<'a> Restarted<'a> {
    fn counts(&self, job: &Job) -> bool {
        is_part_of_training(&job.roles[self.role], self.container)
            && (!job.description.retries_leader || job.leader_position == Some(self.role))
    }

    fn last_exit(&self) -> Option<&'a Exit> {
        self.container.exit.as_ref().or(self.container.previous_exit.as_ref())
    }

    /// The most restarts first, and among equals the likeliest cause of the others.
    fn order(&self) -> impl Ord + use<> {
        let exit = self
            .last_exit()
            .map(|exit| incident::order_within_a_second(Some(exit.code), &Reason::from(&*exit.reason)));
        (Reverse(self.container.restarts), exit)
    }

    fn is_looping(&self, facts: &Facts) -> bool {
        let container = self.container;
        match (&container.waiting, container.running_since, self.last_exit()) {
            (Some((reason, _)), ..) => reason == "CrashLoopBackOff",
            (None, Some(since), Some(Exit { start: Some(start), time: Some(end), .. })) => {
                let lasted = end.duration_since(*start).as_secs();
                container.restarts > 1
                    && lasted < HEALTHY_RUN_SECONDS
                    && !facts.is_past(since, 2 * lasted + SLACK_SECONDS)
            }
            _ => container.exit.is_some() && self.pod.restarts_containers,
        }
    }

    /// A message of `preface` and the container's termination message, and the log from which to quote more.
    fn quote(&self, job: &Job, preface: &str, place: LogPlace) -> (String, Option<WantedLog>) {
        let exit = self.last_exit();
        let told = exit.and_then(|exit| ProcessFailure::from_termination_message(&exit.message, exit.code));
        // Where a supervisor's message has no exception, the log says more.
        let last_words = told.as_ref().map(|(_, told)| &told.exception).or(exit.map(|exit| &exit.message));
        let last_words = last_words.map_or("", String::as_str);
        let wanted = job.roles[self.role].shares_log_of(&self.container.name).then(|| WantedLog {
            pod: self.pod.name.to_string(),
            container: self.container.name.clone(),
            previous: self.container.exit.is_none(),
            place,
            preface: Some(preface.into()),
            last_words: last_words.into(),
        });
        (excerpt::after(preface, last_words), wanted.filter(|_| !self.pod.is_node_silent))
    }

    fn describe(&self) -> String {
        let Container { name, restarts, .. } = self.container;
        let times = if *restarts == 1 { "time" } else { "times" };
        let exit = self
            .last_exit()
            .map(|exit| format!(", and last exited with code {} ({})", exit.code, exit.reason));
        format!(
            "container {name} of pod {} restarted {restarts} {times}{}",
            self.pod.name,
            exit.unwrap_or_default()
        )
    }
}

pub(crate) fn total_restarts(job: &Job, replicas: &ReplicaTable) -> i32 {
    let counted = restarted(replicas).filter(|it| it.counts(job));
    counted.fold(0, |total, it| it.container.restarts.saturating_add(total))
}

/// The kubelet's own restarts have a budget of their own, and only when the user set a limit.
pub(crate) fn check_limit(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    let job = facts.job;
    let total = total_restarts(job, replicas);
    let limit = job.policy.run.backoff_limit.filter(|limit| total >= (*limit).max(1));
    let worst = || restarted(replicas).filter(|it| it.counts(job)).min_by_key(Restarted::order);
    let Some((limit, worst)) = limit.and_then(|limit| Some((limit, worst()?))) else {
        return Proposal::Continue;
    };
    let why = format!(
        "containers restarted {total} times, which reaches the backoff limit of {limit}; {}",
        worst.describe()
    );
    let mut failure = Failure {
        node: worst.pod.node.to_string(),
        container: worst.container.name.clone(),
        ..incident::failure(facts, &worst.pod.name, Reason::BackoffLimit)
    };
    let log;
    (failure.message, log) = worst.quote(job, &why, LogPlace::Failure(failure.clone()));
    Proposal::end(Verdict::LimitReached(why), [FailureEntry { failure, log }])
}

/// The same for each group of a JobSet, with the group's own limit.
pub(crate) fn group_at_its_limit(facts: &Facts, replicas: &ReplicaTable) -> Option<(Failure, i32)> {
    let mut groups = BTreeMap::<&str, Vec<Restarted>>::new();
    for it in restarted(replicas).filter(|it| it.counts(facts.job)) {
        groups.entry(group_of_pod(&it.pod.name)).or_default().push(it);
    }
    groups.into_values().find_map(|restarted| {
        let total = restarted.iter().fold(0, |total, it| it.container.restarts.saturating_add(total));
        let worst = restarted.into_iter().min_by_key(Restarted::order)?;
        let limit = facts.job.roles[worst.role].grouping.as_ref()?.backoff_limit;
        let failure = || Failure {
            node: worst.pod.node.to_string(),
            container: worst.container.name.clone(),
            exit_code: worst.last_exit().map(|exit| exit.code),
            message: worst.quote(facts.job, &worst.describe(), LogPlace::Blocked).0,
            ..incident::failure(facts, &worst.pod.name, Reason::BackoffLimit)
        };
        (total >= limit.max(1)).then(|| (failure(), limit))
    })
}

/// A loop of any container holds the job up: an init container keeps its pod from starting, and a proxy cuts it off.
/// Returns the message for `status.blocked`, and the log that it should quote.
pub(crate) fn explain(facts: &Facts, replicas: &ReplicaTable) -> Option<(String, Option<WantedLog>)> {
    let job = facts.job;
    let looping: Vec<_> = restarted(replicas).filter(|it| it.is_looping(facts)).collect();
    let worst = looping.into_iter().min_by_key(|it| (!it.counts(job), it.order()))?;
    let preface = worst.describe();
    // The stored message may quote the log, which is read only once for each exit.
    let stored =
        facts.state.blocked.as_ref().filter(|stored| stored.message.lines().next() == Some(&preface));
    Some(stored.map_or_else(
        || worst.quote(job, &preface, LogPlace::Blocked),
        |stored| (stored.message.clone(), None),
    ))
}
