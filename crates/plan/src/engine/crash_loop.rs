//! Containers that the kubelet keeps restarting: their count, their limit, and what status says of them.

use std::cmp::Reverse;

use training_api::supervision::ProcessFailure;

use super::incident::{self, is_part_of_training};
use super::pass::Pass;
use super::replicas::ReplicaTable;
use super::{LogPlace, Verdict, WantedLog, failures};
use crate::excerpt;
use crate::model::{Failure, Job};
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
            && (!job.description.has_batch_leader || job.leader_position == Some(self.role))
    }

    fn last_exit(&self) -> Option<&'a Exit> {
        self.container.exit.as_ref().or(self.container.previous_exit.as_ref())
    }

    /// The most restarts first, and among equals the likeliest cause of the others.
    fn order(&self) -> impl Ord + use<> {
        let exit =
            self.last_exit().map(|exit| incident::order_within_a_second(Some(exit.code), &exit.reason));
        (Reverse(self.container.restarts), exit)
    }

    fn is_looping(&self, pass: &mut Pass) -> bool {
        let container = self.container;
        match (&container.waiting, container.running_since, self.last_exit()) {
            (Some((reason, _)), ..) => reason == "CrashLoopBackOff",
            (None, Some(since), Some(Exit { start: Some(start), time: Some(end), .. })) => {
                let lasted = end.duration_since(*start).as_secs();
                container.restarts > 1
                    && lasted < HEALTHY_RUN_SECONDS
                    && !pass.is_past(since, 2 * lasted + SLACK_SECONDS)
            }
            _ => container.exit.is_some() && self.pod.restarts_containers,
        }
    }

    /// `preface` with what the container last said, and the log that would say it better.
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

pub(super) fn total_restarts(job: &Job, replicas: &ReplicaTable) -> i32 {
    let counted = restarted(replicas).filter(|it| it.counts(job));
    counted.fold(0, |total, it| it.container.restarts.saturating_add(total))
}

/// The kubelet's own restarts have a budget of their own, and only when the user set a limit.
pub(super) fn check_limit(pass: &mut Pass, replicas: &ReplicaTable) -> Option<Verdict> {
    let job = pass.job;
    let total = total_restarts(job, replicas);
    let limit = job.policy.run.backoff_limit.filter(|limit| total >= (*limit).max(1))?;
    let worst = restarted(replicas).filter(|it| it.counts(job)).min_by_key(Restarted::order)?;
    let why = format!(
        "containers restarted {total} times, which reaches the backoff limit of {limit}; {}",
        worst.describe()
    );
    let mut failure = Failure {
        node: worst.pod.node.to_string(),
        container: worst.container.name.clone(),
        ..incident::failure(pass, &worst.pod.name, "BackoffLimitExceeded")
    };
    let wanted;
    (failure.message, wanted) = worst.quote(job, &why, LogPlace::Failure(failure.clone()));
    pass.wanted_logs.extend(wanted);
    failures::record(pass, failure);
    Some(Verdict::LimitReached(why))
}

/// A loop of any container holds the job up: an init container keeps its pod from starting, and a proxy cuts it off.
pub(super) fn explain(pass: &mut Pass, replicas: &ReplicaTable) -> Option<String> {
    let job = pass.job;
    let looping: Vec<_> = restarted(replicas).filter(|it| it.is_looping(pass)).collect();
    let worst = looping.into_iter().min_by_key(|it| (!it.counts(job), it.order()))?;
    let preface = worst.describe();
    // The stored message may quote the log, which is read only once for each exit.
    let stored = pass.state.blocked.as_ref().filter(|stored| stored.message.lines().next() == Some(&preface));
    Some(stored.map(|stored| stored.message.clone()).unwrap_or_else(|| {
        let (message, wanted) = worst.quote(job, &preface, LogPlace::Blocked);
        pass.wanted_logs.extend(wanted);
        message
    }))
}
