//! A JobSet's two statuses: the record, and the status on the JobSet itself, which is written after it.

use fastrand::Rng;
use serde_json::{Value, json};
use training_api::jobset::{self, Record};
use training_api::{Job, JobSetParts, Kind, condition, label};
use training_plan::{Outcome, StatusWrite};

use crate::pod::Pod;
use crate::spec::{Spec, pick};
use crate::world::{Seen, World};

pub(crate) const INITIALIZER: &str = "j-init-0-0";

#[derive(Clone, Debug)]
pub(crate) struct Shape {
    groups: u32,
    has_initializer: bool,
    max_restarts: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Statuses {
    pub(crate) record: Option<Record>,
    published: jobset::Status,
    /// Some record has said that the initializer has completed, and none has been lost since.
    is_initialized: bool,
}

impl Spec {
    /// The same job as a JobSet, without what only the other kinds have.
    pub(crate) fn into_job_set(mut self, rng: &mut Rng) -> Spec {
        let (ignores_workers, policy) = (self.ignores_workers(), &mut self.run_policy);
        for field in ["succeedWhen", "activeDeadlineSeconds", "serviceMode"] {
            policy[field] = Value::Null;
        }
        policy["cleanPodPolicy"] = "None".into();
        if ignores_workers {
            (policy["failurePolicy"]["rules"], policy["failurePolicy"]["maxIgnoredFailures"]) =
                Default::default();
        }
        let shape = Shape {
            groups: rng.u32(1..3),
            has_initializer: rng.bool(),
            max_restarts: pick(rng, &[None, Some(0), Some(2)]),
        };
        Spec { kind: Kind::JobSet, restart_policy: "Never", job_set: Some(shape), ..self }
    }
}

impl Shape {
    pub(crate) fn workers(&self, size: u32) -> Vec<String> {
        (0..size)
            .flat_map(|index| (0..self.groups).map(move |group| format!("j-worker-{group}-{index}")))
            .collect()
    }

    pub(crate) fn pod_names(&self, size: u32) -> Vec<String> {
        self.has_initializer.then(|| INITIALIZER.into()).into_iter().chain(self.workers(size)).collect()
    }

    /// Every group may spend its own limit before each restart of the JobSet.
    pub(crate) fn restart_limit(&self, backoff_limit: i64) -> i64 {
        let restarts = self.max_restarts.unwrap_or(0);
        (i64::from(self.groups) + i64::from(self.has_initializer)) * backoff_limit * (restarts + 1) + restarts
    }

    pub(crate) fn to_json(&self, spec: &Spec) -> Value {
        let container =
            json!({"name": "jobset", "image": format!("train:{}", spec.image), "command": ["train"]});
        let role = |name: &str, groups: u32, size: u32| {
            let pod = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
            let group = json!({"parallelism": size, "backoffLimit": spec.run_policy["backoffLimit"], "template": pod});
            json!({"name": name, "replicas": groups, "template": {"spec": group}})
        };
        let mut roles = vec![role("worker", self.groups, spec.workers)];
        if self.has_initializer {
            roles[0]["dependsOn"] = json!([{"name": "init", "status": "Complete"}]);
            roles.insert(0, role("init", 1, 1));
        }
        json!({
            "managedBy": Kind::JobSet.manager(),
            "suspend": spec.is_suspended,
            "failurePolicy": self.max_restarts.map(|most| json!({"maxRestarts": most})),
            "replicatedJobs": roles,
        })
    }
}

impl World {
    /// As a watch shows it.
    pub(crate) fn job_as_watched(&self) -> Job {
        let mut job = self.job.clone();
        if self.spec.job_set.is_some() {
            let published = self.statuses.published.clone();
            job.status = published.without_record();
            job.job_set = Some(Box::new(JobSetParts { published, has_record: false }));
            let mut policy = self.spec.run_policy.clone();
            (policy["backoffLimit"], policy["cleanPodPolicy"]) = Default::default();
            job.metadata.annotations.extend(
                (!self.spec.relies_on_defaults).then(|| (label::RUN_POLICY.into(), policy.to_string())),
            );
        }
        job
    }

    pub(crate) fn is_record_current(&self, write: &StatusWrite) -> bool {
        write.record_version.as_ref() == self.statuses.record.as_ref().map(|it| &it.version)
    }

    pub(crate) fn put_record(&mut self, write: &StatusWrite) -> Record {
        let version = self.next_version();
        let uid = self.statuses.record.as_ref().map_or(version.clone(), |old| old.uid.clone());
        let record = Record { uid, version, ..Record::read(&write.as_record("j")) };
        assert_eq!(record.status.as_ref(), Some(&write.change.status), "a record must hold its status whole");
        self.statuses.is_initialized |=
            self.job.status.replica_statuses.get("init").is_some_and(|it| it.succeeded > 0);
        self.watches.iter_mut().for_each(|watch| watch.records.push_back(Seen::Present(record.clone())));
        self.statuses.record.insert(record).clone()
    }

    /// As a careless user does. A verdict that is not yet published, and the job's defaults, would be lost with it.
    pub(crate) fn delete_record(&mut self) -> bool {
        let is_unpublished = self.job.status.verdict().is_some() && !self.statuses.published.has_ended();
        let Some(record) = self.statuses.record.take_if(|_| !is_unpublished && !self.spec.relies_on_defaults)
        else {
            return false;
        };
        self.watches.iter_mut().for_each(|watch| watch.records.push_back(Seen::Gone(record.clone())));
        if self.job.status.verdict().is_none() {
            self.job.status = self.statuses.published.without_record();
        }
        self.statuses.is_initialized = false;
        true
    }

    pub(crate) fn publish_status(&mut self, body: &Value) -> Outcome {
        if body["metadata"]["resourceVersion"] != *self.job.metadata.resource_version {
            return Outcome::Done;
        }
        let new: jobset::Status =
            serde_json::from_value(body["status"].clone()).expect("it is a JobSet's status");
        assert!(!self.statuses.published.has_ended(), "one verdict: {new:?} follows the end");
        assert!(
            !new.has_ended() || self.job.status.verdict().is_some(),
            "recorded first: {new:?} has no verdict on record"
        );
        self.statuses.published = new;
        self.publish_job();
        Outcome::Done
    }
}

pub(crate) fn check_pod_create(world: &World, pod: &Pod) {
    if !world.spec.job_set.as_ref().is_some_and(|shape| shape.has_initializer) {
        return;
    }
    let may_be_stale = world.watches.len() > 1 || world.history.has_had_two_operators;
    let has_completed =
        world.history.lives.iter().any(|life| life.name == INITIALIZER && life.has_succeeded());
    match pod.name() {
        INITIALIZER => {
            assert!(!world.statuses.is_initialized || may_be_stale, "runs once: the initializer runs again")
        }
        name => assert!(has_completed, "in order: {name} comes before the initializer has completed"),
    }
}

/// Whichever write a crash came between, the two statuses agree in the end.
pub(crate) fn check_settled(world: &World) {
    let Some(shape) = &world.spec.job_set else { return };
    let (record, published) = (&world.job.status, &world.statuses.published);
    let check = |holds: bool, what: &str| assert!(holds, "published: {what}: {published:?} under {record:?}");
    let holds = |kind| published.conditions.iter().any(|it| it.kind == kind && it.is_true());
    let end = match record.state() {
        condition::SUCCEEDED => "Completed",
        condition::FAILED => "Failed",
        _ => "",
    };
    check(published.terminal_state == end && (end.is_empty() || holds(end)), "the end differs");
    check(holds("Suspended") == (record.state() == condition::SUSPENDED), "the suspension differs");
    // A record that is deleted after the end is not made again.
    check(
        !holds("RestartingJobSet") && (world.statuses.record.is_some() || !end.is_empty()),
        "it never came to rest",
    );
    check(
        i64::from(published.restarts_count_towards_max) <= shape.max_restarts.unwrap_or(0),
        "it is past maxRestarts",
    );
    let training =
        world.own_pods().filter(|pod| pod.is_training()).map(|pod| &pod.name()[.."j-worker-0".len()]);
    let groups = std::collections::BTreeSet::from_iter(training).len() as i32;
    let active: i32 = published.replicated_jobs_status.iter().map(|it| it.active).sum();
    check(active == if end.is_empty() { groups } else { 0 }, "a count is wrong");
}
