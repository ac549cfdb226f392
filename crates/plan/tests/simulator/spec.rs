//! The job that a seed runs, as its user edits it, and the clocks of its cluster.

use fastrand::Rng;
use serde_json::{Value, json};
use training_api::Kind;

use crate::job_set::Shape;

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub(crate) kind: Kind,
    pub(crate) job_set: Option<Shape>,
    pub(crate) workers: u32,
    pub(crate) image: u32,
    pub(crate) is_suspended: bool,
    /// The operator makes a Workload for it.
    pub(crate) is_queued: bool,
    /// Its run policy is not its own, but the operator's default when it is created.
    pub(crate) relies_on_defaults: bool,
    pub(crate) restart_policy: &'static str,
    pub(crate) run_policy: Value,
    /// Each node is this far ahead or behind, or right.
    pub(crate) node_skew_seconds: i64,
    pub(crate) operator_skew_seconds: i64,
}

pub(crate) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

impl Spec {
    pub(crate) fn random(rng: &mut Rng) -> Spec {
        let rules = json!([
            {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}},
            {"action": "RestartJob", "ignoreBackoffLimit": true, "onPodConditions": [{"type": "DisruptionTarget"}]},
        ]);
        let ignoring = json!([{"action": "Ignore", "replicaTypes": ["Worker"]}]);
        let failure_policies = [
            Value::Null,
            Value::Null,
            json!({"restartScope": "Job", "forceDeleteAfterSeconds": 3}),
            json!({"restartScope": "Job"}),
            json!({"restartScope": "Job", "rules": rules}),
            json!({"rules": rules, "forceDeleteAfterSeconds": 3}),
            json!({"rules": ignoring, "maxIgnoredFailures": 1, "restartScope": pick(rng, &["Pod", "Job"])}),
        ];
        let kind = pick(rng, &[Kind::PyTorch, Kind::Jax, Kind::TensorFlow, Kind::Mpi]);
        let succeed_when = match rng.u8(..10) {
            0 if kind == Kind::PyTorch => json!({"replicaTypes": ["Master", "Worker"]}),
            0 if kind != Kind::Mpi => json!({"replicaTypes": ["Worker"], "operator": "Any"}),
            1 | 2 => json!({"judgeBy": "MainContainer"}),
            _ => Value::Null,
        };
        Spec {
            kind,
            job_set: None,
            workers: rng.u32(1..4),
            image: 0,
            is_queued: false,
            relies_on_defaults: rng.u8(..5) == 0,
            node_skew_seconds: pick(rng, &[0, 0, 0, 3, 600]),
            operator_skew_seconds: pick(rng, &[0, 0, 0, 0, -3600, 3600]),
            is_suspended: rng.u8(..10) == 0,
            restart_policy: pick(rng, &["OnFailure", "OnFailure", "ExitCode", "Never"]),
            run_policy: json!({
                "failurePolicy": pick(rng, &failure_policies),
                "succeedWhen": succeed_when,
                "backoffLimit": pick(rng, &[None, None, Some(1), Some(3), Some(20)]),
                "cleanPodPolicy": pick(rng, &["None", "Running", "All"]),
                "activeDeadlineSeconds": (rng.u8(..12) == 0).then_some(12),
                "startupDeadlineSeconds": (rng.u8(..5) == 0).then_some(8),
                "serviceMode": pick(rng, &["PerReplica", "PerReplica", "Shared"]),
            }),
        }
    }

    pub(crate) fn random_in_place(rng: &mut Rng) -> Spec {
        let mut spec =
            Spec { kind: pick(rng, &[Kind::PyTorch, Kind::Jax, Kind::TensorFlow]), ..Spec::random(rng) };
        let policy = &mut spec.run_policy;
        policy["succeedWhen"] = Value::Null;
        policy["failurePolicy"]["restartScope"] = "Job".into();
        policy["failurePolicy"]["restartStrategy"] = "InPlace".into();
        (policy["activeDeadlineSeconds"], policy["backoffLimit"]) =
            (Value::Null, pick(rng, &[3, 20, 20]).into());
        policy["supervisor"] = json!({
            "checkpoint": rng.bool().then(|| json!({"timeoutSeconds": 20})),
            "stall": {"afterSeconds": 30, "action": "Restart"},
        });
        spec
    }

    pub(crate) fn restarts_in_place(&self) -> bool {
        self.run_policy["failurePolicy"]["restartStrategy"] == "InPlace"
    }

    fn leader(&self) -> Option<&'static str> {
        match self.kind {
            Kind::PyTorch => Some("Master"),
            Kind::TensorFlow => Some("PS"),
            Kind::Mpi => Some("Launcher"),
            _ => None,
        }
    }

    pub(crate) fn pod_names(&self) -> Vec<String> {
        if let Some(shape) = &self.job_set {
            return shape.pod_names(self.workers);
        }
        let index = if self.kind == Kind::Mpi { "" } else { "-0" };
        let leader = self.leader().map(|leader| format!("j-{}{index}", leader.to_lowercase()));
        leader.into_iter().chain((0..self.workers).map(|index| format!("j-worker-{index}"))).collect()
    }

    /// The pods whose success ends the job. Of a job that was scaled, those that decide at any size.
    pub(crate) fn deciders(&self, was_scaled: bool) -> Vec<String> {
        if let Some(shape) = &self.job_set {
            return shape.workers(if was_scaled { 1 } else { self.workers });
        }
        match self.kind {
            Kind::PyTorch if self.run_policy["succeedWhen"]["replicaTypes"].is_array() => {
                self.pod_names().into_iter().take(if was_scaled { 2 } else { usize::MAX }).collect()
            }
            Kind::Jax if !was_scaled => self.pod_names(),
            Kind::Jax | Kind::TensorFlow => vec!["j-worker-0".into()],
            _ => self.pod_names()[..1].into(),
        }
    }

    pub(crate) fn has_skew(&self) -> bool {
        self.node_skew_seconds != 0 || self.operator_skew_seconds != 0
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.run_policy["failurePolicy"]["rules"].is_null() && !self.ignores_workers()
    }

    pub(crate) fn ignores_workers(&self) -> bool {
        self.run_policy["failurePolicy"]["rules"][0]["action"] == "Ignore"
    }

    pub(crate) fn succeeds_with_any_worker(&self) -> bool {
        self.run_policy["succeedWhen"]["operator"] == "Any"
    }

    /// Its pods have a container that exits only when it is told to.
    pub(crate) fn has_proxy(&self) -> bool {
        self.run_policy["succeedWhen"]["judgeBy"] == "MainContainer"
    }

    pub(crate) fn restarts_whole_job(&self) -> bool {
        self.run_policy["failurePolicy"]["restartScope"] == "Job"
    }

    pub(crate) fn service_names(&self) -> Vec<String> {
        match self.kind {
            Kind::Mpi => Vec::new(),
            Kind::JobSet => vec!["j".into()],
            _ if self.run_policy["serviceMode"] == "Shared" => vec!["j-pods".into()],
            _ => self.pod_names(),
        }
    }

    pub(crate) fn restart_limit(&self) -> Option<i64> {
        if let Some(shape) = &self.job_set {
            return Some(shape.restart_limit(self.run_policy["backoffLimit"].as_i64().unwrap_or(6)));
        }
        self.run_policy["backoffLimit"]
            .as_i64()
            .or((!self.run_policy["failurePolicy"].is_null()).then_some(6))
    }

    pub(crate) fn to_json(&self) -> Value {
        if let Some(shape) = &self.job_set {
            return shape.to_json(self);
        }
        let container = json!({"name": self.kind.framework(), "image": format!("train:{}", self.image), "command": ["train"], "resources": {"limits": {"nvidia.com/gpu": 8}}});
        let replica = |count| json!({"replicas": count, "restartPolicy": self.restart_policy, "template": {"spec": {"containers": [container]}}});
        let mut spec =
            json!({self.kind.replica_map(): {"Worker": replica(self.workers)}, "runPolicy": self.run_policy});
        if let Some(leader) = self.leader() {
            spec[self.kind.replica_map()][leader] = replica(1);
        }
        if self.relies_on_defaults {
            spec["runPolicy"] = json!({});
        }
        spec["runPolicy"]["suspend"] = self.is_suspended.into();
        spec
    }
}
