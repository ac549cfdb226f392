//! All that people are shown of a job, as data. It has no colours and no "ago", so any front end can draw it.

use std::collections::HashMap;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;
use training_api::{
    Activity, AvoidedNode, Blocked, Failure, GpuTime, Steps, TimeSpent, TrainerStatus, Warning, condition,
    label,
};
use training_plan::PolicyEntry;

use super::replicas::Replica;
use super::{Job, UNSEEN};
use crate::terminal::Tone;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobView {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub created: Option<Timestamp>,
    /// Who submitted it, and from which commit.
    pub submitted_by: Option<String>,
    pub commit: Option<String>,
    pub state: &'static str,
    pub tone: Tone,
    pub state_since: Option<Timestamp>,
    /// Why the job has failed or is restarting.
    pub state_message: Option<String>,
    /// The start and the end of a job that has ended.
    pub ran: Option<(Timestamp, Timestamp)>,
    pub running: i64,
    pub wanted: u64,
    /// With any other accelerators.
    pub wanted_gpus: u64,
    pub attempt: i32,
    /// Those that count towards the backoff limit.
    pub restarts: usize,
    pub backoff_limit: Option<Value>,
    /// Of the present pods.
    pub container_restarts: usize,
    /// Why the job is blocked or has failed, in a word.
    pub cause: Option<String>,
    pub holdup: Option<Holdup>,
    pub unapplied_edit: Option<String>,
    pub warnings: Vec<Warning>,
    pub is_saving: bool,
    /// A few words from `steps` and `trainer_status`.
    pub progress: Option<String>,
    pub trainer_status: Option<Box<TrainerStatus>>,
    pub steps: Option<Box<Steps>>,
    pub time_spent: Option<Box<TimeSpent>>,
    pub gpu_time: Option<Box<GpuTime>>,
    pub has_supervisor: bool,
    /// The stall that stands, with the rank that holds the others up.
    pub stall: Option<FailureView>,
    pub avoided_nodes: Vec<AvoidedNode>,
    pub ready_spares: Option<i32>,
    /// Oldest first.
    pub failures: Vec<FailureView>,
    /// Empty if the pods were not asked for, or may not be listed.
    pub replicas: Vec<ReplicaView>,
    pub policy: Vec<PolicyEntry>,
}

/// Why a job that has not ended does not run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Holdup {
    Blocked(Blocked),
    /// Kueue's own integration keeps the job suspended in this queue.
    InQueue(String),
    ManagedBy(String),
    Unseen,
}

#[derive(Serialize)]
pub(crate) struct FailureView {
    pub replica: String,
    #[serde(flatten)]
    pub failure: Failure,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReplicaView {
    pub name: String,
    pub state: String,
    pub tone: Tone,
    pub has_pod: bool,
    pub node: Option<String>,
    pub created: Option<Timestamp>,
    pub restarts: i64,
    /// The time of the last line in its log, if that was read.
    pub last_output: Option<Timestamp>,
}

impl JobView {
    pub(crate) fn of(job: &Job, replicas: &[Replica]) -> JobView {
        let (status, state, name) = (&job.status, job.state(), job.object.name_any());
        let held = status.holds(state);
        let has_message = [condition::FAILED, condition::RESTARTING].contains(&state);
        let failure = |failure: &Failure| FailureView {
            replica: failure.pod.strip_prefix(&format!("{name}-")).unwrap_or(&failure.pod).into(),
            failure: failure.clone(),
        };
        let running: i64 = status.replica_statuses.values().map(|counts| i64::from(counts.active)).sum();
        let limit = job.outline.policy.iter().find(|entry| entry.field == "backoffLimit");
        JobView {
            kind: job.kind_name(),
            namespace: job.object.namespace().unwrap_or_default(),
            created: job.object.creation_timestamp().map(|time| time.0),
            submitted_by: job.object.annotations().get(label::SUBMITTED_BY).cloned(),
            commit: job.commit(),
            state,
            tone: match state {
                condition::SUCCEEDED => Tone::Done,
                condition::FAILED => Tone::Bad,
                condition::RUNNING => Tone::Good,
                condition::SUSPENDED => Tone::Idle,
                _ => Tone::Busy,
            },
            state_since: held.and_then(|it| it.last_transition_time),
            state_message: held
                .filter(|_| has_message)
                .map(|it| it.message.lines().next().unwrap_or(&it.reason).into()),
            ran: status.start_time.zip(status.completion_time),
            running,
            wanted: job.outline.roles.iter().map(|role| u64::from(role.replicas)).sum(),
            wanted_gpus: job
                .outline
                .roles
                .iter()
                .map(|role| u64::from(role.replicas) * u64::from(role.gpus))
                .fold(0, u64::saturating_add),
            attempt: status.attempt.unwrap_or(0),
            restarts: status.restarts.unwrap_or(0).max(0) as usize,
            backoff_limit: limit.map(|entry| entry.value.clone()),
            container_restarts: status.container_restarts.max(0) as usize,
            cause: cause(job).filter(|cause| !cause.is_empty()).cloned(),
            holdup: holdup(job),
            unapplied_edit: job.outline.unapplied_edit.clone(),
            warnings: status.warnings.clone(),
            is_saving: running > 0 && status.tracking.as_ref().is_some_and(|it| it.saving.is_some()),
            progress: [
                status.steps.as_ref().map(|it| it.summary()),
                status.trainer_status.as_ref().map(|it| it.summary()),
            ]
            .into_iter()
            .flatten()
            .reduce(|steps, posted| format!("{steps}, {posted}")),
            trainer_status: status.trainer_status.clone(),
            steps: status.steps.clone(),
            time_spent: status.time_spent.clone(),
            gpu_time: status.gpu_time.clone(),
            has_supervisor: job.outline.has_supervisor,
            stall: status.tracking.as_ref().and_then(|it| it.stall.as_deref()).map(failure),
            avoided_nodes: status.avoided_nodes.clone(),
            ready_spares: status.ready_spares,
            failures: status.failures.iter().map(failure).collect(),
            replicas: replicas.iter().map(ReplicaView::of).collect(),
            policy: job.outline.policy.clone(),
            name,
        }
    }

    pub(crate) fn activity(&self) -> Option<Activity> {
        self.time_spent.as_ref()?.activity
    }

    /// With those of its spares.
    pub(crate) fn held_gpus(&self) -> i64 {
        self.gpu_time.as_ref().map_or(0, |account| account.held.saturating_add(account.held_by_spares))
    }

    /// Whether more may have been lost than the operator could see.
    pub(crate) fn is_loss_a_lower_bound(&self) -> bool {
        self.time_spent.as_ref().is_some_and(|spent| spent.lower_bound)
    }

    /// Why the job is blocked or has failed, and its warnings.
    pub(crate) fn trouble_words(&self) -> Vec<String> {
        self.cause.iter().chain(self.warnings.iter().map(|warning| &warning.reason)).cloned().collect()
    }

    /// How much of its work is done, if the program says so.
    pub(crate) fn done_share(&self) -> Option<f64> {
        let of_steps =
            self.steps.as_ref().and_then(|it| Some(it.done as f64 / it.total.filter(|it| *it > 0)? as f64));
        let posted = || Some(f64::from(self.trainer_status.as_ref()?.progress_percentage?) / 100.0);
        of_steps.or_else(posted).map(|share| share.clamp(0.0, 1.0))
    }

    /// Of its time out of the queue, if it has had any.
    pub(crate) fn lost_share(&self, now: Timestamp) -> Option<f64> {
        let spent = self.time_spent.as_ref()?;
        let [_, out_of_queue @ ..] = spent.totals(now);
        let seconds: f64 = out_of_queue.into_iter().map(|seconds| seconds as f64).sum();
        (seconds > 0.0).then(|| (spent.lost_seconds(now) as f64 / seconds).clamp(0.0, 1.0))
    }

    /// `times` are by the names of the replicas.
    pub(crate) fn add_last_output(&mut self, times: &HashMap<String, Timestamp>) {
        self.replicas.iter_mut().for_each(|replica| replica.last_output = times.get(&replica.name).copied());
    }
}

impl ReplicaView {
    pub(crate) fn of(replica: &Replica) -> ReplicaView {
        let (tone, state) = replica.state();
        ReplicaView {
            name: replica.name.clone(),
            state,
            tone,
            has_pod: replica.pod.is_some(),
            node: replica.pod.and_then(|pod| pod.spec.as_ref()?.node_name.clone()),
            created: replica.pod.and_then(|pod| pod.creation_timestamp()).map(|time| time.0),
            restarts: replica.restarts(),
            last_output: None,
        }
    }
}

fn cause(job: &Job) -> Option<&String> {
    match job.status.verdict() {
        Some(end) if end.kind != condition::FAILED => None,
        // A condition's reason says no more than that the job failed.
        Some(end) => {
            let first_cause = job.status.failures.iter().rfind(|failure| !failure.survived);
            first_cause
                .map(|failure| &failure.reason)
                .filter(|reason| !reason.is_empty())
                .or(Some(&end.reason))
        }
        None => job.status.blocked.as_ref().map(|blocked| &blocked.reason),
    }
}

fn holdup(job: &Job) -> Option<Holdup> {
    let manager =
        job.spec()["runPolicy"]["managedBy"].as_str().filter(|manager| *manager != job.kind.manager());
    match (&job.status.blocked, job.queue(), manager) {
        _ if job.status.verdict().is_some() => None,
        (Some(blocked), ..) => Some(Holdup::Blocked((**blocked).clone())),
        (_, Some(queue), _) if job.is_told_to_suspend() => Some(Holdup::InQueue(queue.clone())),
        (.., Some(manager)) => Some(Holdup::ManagedBy(manager.into())),
        _ => (job.state() == UNSEEN).then_some(Holdup::Unseen),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use training_api::Kind;

    use super::*;
    use crate::job::replicas::replicas;

    #[test]
    fn the_commit_is_that_of_the_code_that_runs() {
        let annotations =
            json!({label::COMMIT: "first", label::CODE_COMMITS: r#"{"a:1": "second", "b:1": "third"}"#});
        for (running, expected) in [("", Some("first")), ("a:1", Some("second")), ("not-from-git:1", None)] {
            let status = json!({"tracking": {"code": {"asked": "b:1", "running": running}}});
            let object = json!({"metadata": {"annotations": annotations}, "status": status});
            let job = Job::new(Kind::Jax, serde_json::from_value(object).unwrap()).unwrap();
            assert_eq!(JobView::of(&job, &[]).commit.as_deref(), expected);
        }
    }

    #[test]
    fn a_view_is_plain_data() {
        let status = json!({
            "conditions": [{"type": "Failed", "status": "True", "reason": "JAXJobFailed", "message": "it failed\nmore"}],
            "failures": [{"pod": "owl-worker-0", "reason": "OOMKilled", "rank": 3}],
        });
        let object = json!({"metadata": {"name": "owl"}, "spec": {"jaxReplicaSpecs": {"Worker": {}}}, "status": status});
        let job = Job::new(Kind::Jax, serde_json::from_value(object).unwrap()).unwrap();
        let view = json!(JobView::of(&job, &replicas(&job, [])));
        for (path, expected) in [
            ("/tone", json!("bad")),
            ("/stateMessage", json!("it failed")),
            ("/cause", json!("OOMKilled")),
            ("/failures/0/replica", json!("worker-0")),
            ("/failures/0/rank", json!(3)),
            ("/replicas/0/state", json!("no pod")),
            ("/holdup", Value::Null),
        ] {
            assert_eq!(view.pointer(path), Some(&expected), "{path}");
        }
    }
}
