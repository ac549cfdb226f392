//! Builders that let a test show only what it is about.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use training_api::jobset;
use training_api::resources::Resource;
use training_api::{Job, JobSetParts, JobStatus, Kind, label};
use training_plan::*;

pub(crate) const JOB_UID: &str = "job-uid";

/// A job named `j` in namespace `lab`.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub(crate) kind: Kind,
    pub(crate) object: Value,
}

pub(crate) fn job(kind: Kind, replicas: &[(&str, i64)]) -> Spec {
    let template = json!({"spec": {"containers": [{"name": kind.framework(), "image": "train:1"}]}});
    let map: Value = replicas
        .iter()
        .map(|(name, count)| (*name, json!({"replicas": count, "template": template})))
        .collect();
    let metadata = json!({"name": "j", "namespace": "lab", "uid": JOB_UID, "generation": 1});
    Spec { kind, object: json!({"metadata": metadata, "spec": {kind.replica_map(): map}}) }
}

pub(crate) fn torch() -> Spec {
    job(Kind::PyTorch, &[("Master", 1), ("Worker", 2)])
}

pub(crate) fn jax(workers: i64) -> Spec {
    job(Kind::Jax, &[("Worker", workers)])
}

pub(crate) fn mpi(workers: i64) -> Spec {
    job(Kind::Mpi, &[("Launcher", 1), ("Worker", workers)])
}

impl Spec {
    /// Sets a dotted path. `R` stands for the replica map, `run` for the run policy, and `pod` and
    /// `main` for a template's spec and first container.
    pub(crate) fn with(mut self, path: &str, value: impl Into<Value>) -> Spec {
        let steps = path.split('.').flat_map(|step| match step {
            "R" => vec!["spec", self.kind.replica_map()],
            "run" => vec!["spec", "runPolicy"],
            "pod" => vec!["template", "spec"],
            "main" => vec!["template", "spec", "containers", "0"],
            step => vec![step],
        });
        *steps.fold(&mut self.object, |at, step| match step.parse::<usize>() {
            Ok(position) => &mut at[position],
            Err(_) => &mut at[step],
        }) = value.into();
        self
    }

    pub(crate) fn restart(mut self, policy: &str) -> Spec {
        let replicas = self.object["spec"][self.kind.replica_map()].as_object_mut();
        replicas
            .into_iter()
            .flat_map(|map| map.values_mut())
            .for_each(|replica| replica["restartPolicy"] = policy.into());
        self
    }

    pub(crate) fn annotated(self, text: &str) -> Spec {
        self.with("metadata.annotations", json!({label::RUN_POLICY: text}))
    }

    pub(crate) fn review(&self) -> Review {
        review(self.kind, &self.object, None, &Arc::default())
    }

    pub(crate) fn rendered_with(&self, settings: &Settings, kind: &str, name: &str) -> Value {
        let mut objects =
            render(self.kind, &self.object, settings).unwrap_or_else(|review| panic!("{}", review.message()));
        objects
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
            .unwrap_or_default()
    }

    pub(crate) fn rendered(&self, kind: &str, name: &str) -> Value {
        self.rendered_with(&Settings::default(), kind, name)
    }

    /// The first container's variables, in order, as `NAME=value`.
    pub(crate) fn env(&self, pod: &str) -> Vec<String> {
        let pod = self.rendered("Pod", pod);
        assert!(!pod.is_null(), "there is no such pod");
        let entries = pod["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
        entries.map(|entry| format!("{}={}", text(&entry["name"]), text(&entry["value"]))).collect()
    }

    pub(crate) fn variable(&self, pod: &str, name: &str) -> Option<String> {
        self.env(pod).iter().find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_string()))
    }

    /// Submits the job and has all its pods run.
    pub(crate) fn start(self) -> Scene {
        let mut scene = self.submit(Settings::default());
        scene.run_all();
        scene
    }

    pub(crate) fn submit(self, settings: Settings) -> Scene {
        let mut scene = self.stored(settings);
        scene.settle();
        scene
    }

    /// The job before its first pass.
    pub(crate) fn stored(self, settings: Settings) -> Scene {
        Scene {
            tracker: Tracker::new(self.kind),
            spec: self,
            status: JobStatus::default(),
            published: jobset::Status::default(),
            cluster: Cluster { settings: Arc::new(settings), ..Cluster::default() },
            now: Timestamp::constant(1_800_000_000, 0),
            refusals: Vec::new(),
            log: Vec::new(),
            events: Vec::new(),
            transitions: Vec::new(),
            logs_read: Vec::new(),
            serial: 0,
        }
    }
}

/// A pending pod of the job, without the annotations that upstream's lack.
pub(crate) fn own_pod(name: &str, uid: &str) -> Pod {
    Pod {
        name: name.into(),
        uid: uid.into(),
        owner: Some(OwnerId::of(JOB_UID)),
        is_labelled: true,
        ..Pod::default()
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A job whose plans are carried out at once. Deleted pods stay until `reap`.
pub(crate) struct Scene {
    pub(crate) spec: Spec,
    pub(crate) status: JobStatus,
    /// The status on a JobSet itself.
    pub(crate) published: jobset::Status,
    pub(crate) tracker: Tracker,
    pub(crate) cluster: Cluster,
    pub(crate) now: Timestamp,
    /// Writes to refuse, as the log spells them.
    pub(crate) refusals: Vec<(&'static str, RefusalCause)>,
    /// Each write that took effect: `status`, `create Pod j-worker-0` and so on.
    pub(crate) log: Vec<String>,
    pub(crate) events: Vec<Event>,
    pub(crate) transitions: Vec<Transition>,
    pub(crate) logs_read: Vec<LogRequest>,
    serial: u32,
}

impl Scene {
    pub(crate) fn job(&self) -> Box<Job> {
        let mut job: Box<Job> =
            serde_json::from_str(&self.spec.object.to_string()).expect("the job can be read");
        job.status = self.status.clone();
        let (published, has_record) = (self.published.clone(), !self.status.conditions.is_empty());
        job.job_set =
            (self.spec.kind == Kind::JobSet).then(|| Box::new(JobSetParts { published, has_record }));
        job
    }

    pub(crate) fn plan(&self) -> Plan {
        let mut job = self.job();
        job.shrink_if_finished();
        plan(self.spec.kind, &job, &self.tracker.observed, &self.cluster, self.now)
    }

    /// Passes until nothing is left to write. A status that would wait to merge with the next is stored at once.
    pub(crate) fn settle(&mut self) {
        for _ in 0..20 {
            self.tracker.saw_job(self.job(), true, self.now);
            let has_departed = self.tracker.observed.departed().len();
            let step = self.tracker.pass(&self.cluster, self.now);
            let mut is_quiet = has_departed == self.tracker.observed.departed().len();
            if let Some(mut write) = step.store {
                self.take(&mut write.change);
                self.tracker.stored(&mut write, self.job(), self.now);
                is_quiet = false;
            } else if let Some(mut change) = self.plan().status {
                self.take(&mut change);
                is_quiet = false;
            }
            for lane in Lane::BOTH {
                while let Some((action, ticket)) = self.tracker.next_write(lane, self.now) {
                    self.perform(&action, ticket);
                    is_quiet = false;
                }
            }
            if is_quiet {
                return;
            }
        }
        panic!("the job never settled: {:?}", self.log);
    }

    fn take(&mut self, change: &mut StatusChange) {
        self.status = change.status.clone();
        self.events.append(&mut change.events);
        self.transitions.append(&mut change.transitions);
        self.logs_read.append(&mut change.logs);
        self.log.push("status".into());
    }

    fn perform(&mut self, action: &Action, ticket: Ticket) {
        let verb = format!("{:?}", action.verb).split(['(', ' ']).next().unwrap_or_default().to_lowercase();
        let line = format!("{verb} {} {}", action.resource.kind(), action.name);
        let refusal = self.refusals.iter().find(|(refused, _)| line.starts_with(refused));
        let outcome = refusal.map_or(Outcome::Done, |(_, cause)| {
            Outcome::Refused(Refusal {
                cause: *cause,
                message: "no".into(),
                retry_after: SignedDuration::ZERO,
            })
        });
        self.tracker.answered(action, ticket, outcome, self.now);
        if refusal.is_some() {
            return;
        }
        if let (Resource::Job, Verb::UpdateStatus(body)) = (action.resource, &action.verb) {
            self.published = serde_json::from_value(body["status"].clone()).expect("it is a JobSet's status");
            self.serial += 1;
            self.spec.object["metadata"]["resourceVersion"] = self.serial.to_string().into();
            return;
        }
        self.log.push(line);
        self.serial += 1;
        let name = action.name.as_str();
        match (action.resource, &action.verb) {
            (
                Resource::Job
                | Resource::ServiceAccount
                | Resource::Secret
                | Resource::BatchJob
                | Resource::Claim,
                _,
            ) => {}
            (Resource::Pod, Verb::Create(recipe)) => {
                let mut body = recipe.build();
                body["metadata"]["uid"] = format!("uid{}", self.serial).into();
                let pod: pod_object::PodObject = serde_json::from_value(body).expect("our pods can be read");
                self.tracker.observed.saw_pod(pod.into_record());
            }
            (Resource::Pod, Verb::Repair(_)) => {
                self.change(name, |pod| (pod.owner, pod.is_labelled) = (Some(OwnerId::of(JOB_UID)), true))
            }
            (Resource::Pod, Verb::Stop { .. }) => self.change(name, |pod| pod.stopping = true),
            (Resource::Pod, Verb::ForceDelete { .. }) => _ = self.tracker.observed.lost_pod(self.pod(name)),
            (Resource::Pod, _) => self.delete(name),
            (resource, Verb::Create(recipe)) => self.put(resource, name, &recipe.build()),
            (resource, Verb::Update(body) | Verb::UpdateStatus(body)) => self.put(resource, name, body),
            (resource, _) => _ = self.tracker.observed.retain(resource, |uid| uid != name),
        }
    }

    pub(crate) fn put(&mut self, resource: Resource, name: &str, body: &Value) {
        let mut body = body.clone();
        self.serial += 1;
        body["metadata"]["resourceVersion"] = self.serial.to_string().into();
        let body = Some(body.to_string().into());
        self.tracker.observed.saw_object(Object {
            resource,
            name: name.into(),
            uid: name.into(),
            owner: Some(OwnerId::of(JOB_UID)),
            is_terminating: false,
            body,
        });
    }

    pub(crate) fn object(&self, resource: Resource, name: &str) -> Value {
        let body = self.tracker.observed.object(resource, name).and_then(|object| object.body.as_deref());
        body.and_then(|body| serde_json::from_str(body).ok()).unwrap_or_default()
    }

    pub(crate) fn pod(&self, name: &str) -> Pod {
        self.tracker
            .observed
            .pods()
            .iter()
            .find(|pod| &*pod.name == name)
            .unwrap_or_else(|| panic!("there is no pod {name}"))
            .clone()
    }

    pub(crate) fn pods(&self) -> Vec<String> {
        self.tracker.observed.pods().iter().map(|pod| pod.name.to_string()).collect()
    }

    /// This and the other changes to pods do not settle, so that several can meet in one pass.
    pub(crate) fn change(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        let mut pod = self.pod(name);
        change(&mut pod);
        self.tracker.observed.saw_pod(pod);
    }

    pub(crate) fn run(&mut self, name: &str) {
        self.change(name, |pod| {
            (pod.phase, pod.started, pod.ready, pod.node) = (Phase::Running, true, true, "n1".into())
        });
    }

    pub(crate) fn exit(&mut self, name: &str, code: i32) {
        let failed = Container { exit: Some(self.exit_with(code)), ..self.main() };
        let now = self.now;
        self.change(name, |pod| {
            pod.completed = (code == 0).then_some(now);
            pod.phase = if code == 0 { Phase::Succeeded } else { Phase::Failed };
            pod.trouble.get_or_insert_default().containers.extend((code != 0).then_some(failed));
        });
    }

    pub(crate) fn exit_with(&self, code: i32) -> Exit {
        Exit {
            code,
            reason: "Error".into(),
            message: "the log's end".into(),
            start: None,
            time: Some(self.now),
        }
    }

    pub(crate) fn main(&self) -> Container {
        let name = if self.spec.kind == Kind::JobSet { "node" } else { self.spec.kind.framework() };
        Container { name: name.into(), ..Container::default() }
    }

    pub(crate) fn report(&mut self, name: &str, containers: Vec<Container>) {
        self.change(name, |pod| pod.trouble.get_or_insert_default().containers = containers);
    }

    pub(crate) fn mark(&mut self, name: &str, kind: &str, status: &str, reason: &str) {
        let condition = PodCondition {
            kind: kind.into(),
            status: status.into(),
            reason: reason.into(),
            ..PodCondition::default()
        };
        self.change(name, |pod| pod.trouble.get_or_insert_default().conditions.push(condition));
    }

    pub(crate) fn delete(&mut self, name: &str) {
        let now = self.now;
        self.change(name, |pod| (pod.deletion, pod.interrupted) = (Some(now), !pod.is_finished()));
    }

    pub(crate) fn run_all(&mut self) {
        for name in self.pods() {
            if self.pod(&name).phase == Phase::Pending {
                self.run(&name);
            }
        }
        self.settle();
    }

    pub(crate) fn reap(&mut self) {
        for pod in self.tracker.observed.pods().to_vec().into_iter().filter(|pod| pod.deletion.is_some()) {
            self.tracker.observed.lost_pod(pod);
        }
        self.settle();
    }

    pub(crate) fn fail(&mut self, name: &str, code: i32) {
        self.exit(name, code);
        self.decide();
    }

    /// Settles, and lets the time pass for which a verdict waits for late reports.
    pub(crate) fn decide(&mut self) {
        self.settle();
        if self.status.tracking.as_ref().is_some_and(|tracking| tracking.awaiting_reports_since.is_some()) {
            self.wait(5);
        }
    }

    pub(crate) fn edit(&mut self, path: &str, value: impl Into<Value>) {
        self.spec = self.spec.clone().with(path, value);
        let generation = &mut self.spec.object["metadata"]["generation"];
        *generation = (generation.as_i64().unwrap_or(0) + 1).into();
        self.settle();
    }

    pub(crate) fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        self.settle();
    }

    /// The operator forgets the job, as when it starts. The pods stay known.
    pub(crate) fn restart_operator(&mut self) {
        self.tracker.lost_job();
    }

    pub(crate) fn seconds_to_wake(&self) -> Option<i64> {
        self.plan().requests.wake_at.map(|time| time.duration_since(self.now).as_secs())
    }

    /// The writes other than status since this was last asked.
    pub(crate) fn writes(&mut self) -> Vec<String> {
        self.log.drain(..).filter(|line| line != "status").collect()
    }

    pub(crate) fn conditions(&self) -> String {
        let entries = self
            .status
            .conditions
            .iter()
            .map(|entry| format!("{}{}", if entry.is_true() { "" } else { "!" }, entry.kind));
        entries.collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn state(&self) -> &str {
        self.status.state()
    }

    pub(crate) fn message(&self) -> &str {
        self.status.conditions.last().map_or("", |last| &last.message)
    }

    pub(crate) fn blocked(&self) -> &str {
        self.status.blocked.as_ref().map_or("", |blocked| &blocked.reason)
    }
}
