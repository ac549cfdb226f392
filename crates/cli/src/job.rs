//! A job in a cluster, found by the name that a person gives.

pub(crate) mod catalogue;
mod changes;
pub(crate) mod files;
pub(crate) mod follow;
mod helper;
pub(crate) mod job_sets;
pub(crate) mod ranks;
pub(crate) mod replicas;
pub(crate) mod results;
pub(crate) mod shell;
pub(crate) mod stacks;
pub(crate) mod suggestions;
pub(crate) mod supervisors;
pub(crate) mod usage;
pub(crate) mod view;

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use clap_complete::ArgValueCandidates;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions, TypeMeta};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use training_api::code::CodeVersions;
use training_api::jobset::Record;
use training_api::resources::Resource;
use training_api::{JobStatus, Kind, StepRun, label};
use training_plan::{Outline, RoleOutline, outline};

use crate::cluster::{self, Cluster, object_name, refusal_code};

/// The state of a job that no operator has looked at.
pub(crate) const UNSEEN: &str = "New";
const NO_KINDS: &str = "this cluster has none of the job kinds; install the operator first";

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub(crate) struct JobName {
    /// NAME, or KIND/NAME where jobs of two kinds share the name
    #[arg(value_name = "JOB", value_parser = kind_and_name, add = ArgValueCandidates::new(suggestions::job_names))]
    job: (Option<Kind>, String),
}

fn kind_and_name(text: &str) -> Result<(Option<Kind>, String), String> {
    let Some((kind, name)) = text.split_once('/') else { return Ok((None, object_name(text)?)) };
    // `kubectl create -o name` prints the group too.
    let kind = kind.split('.').next().unwrap_or(kind).to_lowercase();
    let is_job_set = ["jobset", "trainjob"].contains(&kind.trim_end_matches('s'));
    let kind = Kind::from_name(&kind).or(is_job_set.then_some(Kind::JobSet));
    let kinds = || format!("the kinds are {}, jobset, trainjob", Kind::V1.map(Kind::singular).join(", "));
    let kind = kind.ok_or_else(kinds)?;
    Ok((Some(kind), object_name(name)?))
}

impl JobName {
    pub(crate) fn parse(text: &str) -> Result<JobName, String> {
        kind_and_name(text).map(|job| JobName { job })
    }

    pub(crate) async fn find(&self, cluster: &Cluster) -> anyhow::Result<Job> {
        let (kind, name) = &self.job;
        let kinds = Kind::ALL.into_iter().filter(|each| kind.is_none_or(|kind| kind.name() == each.name()));
        let get = async |kind| {
            (kind, cluster::jobs(&cluster.client, kind, Some(&cluster.namespace)).get(name).await)
        };
        let (mut found, mut forbidden, mut is_anothers) = (Vec::new(), None, false);
        for (kind, answer) in join_all(kinds.map(get)).await {
            match answer {
                Ok(object) if kind != Kind::JobSet => found.push(Job::new(kind, object)?),
                Ok(object) if job_sets::names_us(&object.data["spec"]) => {
                    found.push(job_sets::with_record(cluster, object).await?)
                }
                Ok(_) => is_anothers = true,
                Err(error) if refusal_code(&error) == Some(404) => {}
                Err(error) if refusal_code(&error) == Some(403) => forbidden = Some(error),
                Err(error) => return Err(error.into()),
            }
        }
        if found.len() > 1 {
            let names: Vec<String> = found.iter().map(Job::to_string).collect();
            bail!("{} jobs have that name; say which: {}", names.len(), names.join(" or "));
        }
        if found.is_empty() && kind.is_none_or(|kind| kind == Kind::JobSet) {
            found.extend(job_sets::of_train_job(cluster, name).await?);
            ensure!(
                !is_anothers,
                "jobset/{name} is another controller's: its spec.managedBy is not {}",
                Kind::JobSet.manager()
            );
        }
        let missing = format!("no job {name} in namespace {}", cluster.namespace);
        match (found.pop(), forbidden) {
            (Some(job), _) => Ok(job),
            (None, Some(error)) => Err(error).context(format!("{missing} that you may read")),
            (None, None) => bail!(missing),
        }
    }
}

pub(crate) struct Job {
    pub kind: Kind,
    pub object: DynamicObject,
    pub status: JobStatus,
    pub outline: Outline,
    /// Where the status of a JobSet comes from.
    record: Option<Record>,
}

impl std::fmt::Display for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind_name().to_lowercase(), self.object.name_any())
    }
}

impl Job {
    pub(crate) fn new(kind: Kind, object: DynamicObject) -> anyhow::Result<Job> {
        Job::with_record(kind, object, None)
    }

    fn with_record(kind: Kind, mut object: DynamicObject, record: Option<Record>) -> anyhow::Result<Job> {
        object.types = Some(TypeMeta { api_version: kind.api_version().into(), kind: kind.name().into() });
        object.metadata.managed_fields = None;
        let read = |object: &DynamicObject| training_api::Job::read(kind, &serde_json::to_string(object)?);
        // Such a job must not hide the others, and must still be shown and deleted.
        let mut stored = read(&object).or_else(|error| {
            let mut readable = object.clone();
            let message = format!("the operator leaves the job alone until its status is corrected: {error}");
            readable.data["status"] = json!({"blocked": {"reason": "UnreadableStatus", "message": message}});
            read(&readable).with_context(|| format!("cannot read {kind} {}", object.name_any()))
        })?;
        if let Some(status) = record.as_ref().and_then(|it| it.status.as_ref()) {
            (stored.status, object.data["record"]) = (status.clone(), json!(status));
        }
        Ok(Job { kind, outline: outline(kind, &stored), object, status: stored.status, record })
    }

    /// The kind that its user made.
    pub(crate) fn kind_name(&self) -> &'static str {
        self.train_job_uid().map_or(self.kind.name(), |_| Resource::TrainJob.kind())
    }

    /// The API and the UID of the object that its user made.
    fn origin(&self, cluster: &Cluster) -> (Api<DynamicObject>, Option<String>) {
        let (client, namespace) = (&cluster.client, Some(&*cluster.namespace));
        match self.train_job_uid() {
            Some(uid) => (job_sets::api(client, Resource::TrainJob, namespace), Some(uid.into())),
            None => (cluster::jobs(client, self.kind, namespace), self.object.uid()),
        }
    }

    /// With the UID, the patch cannot land on a new job of the same name.
    pub(crate) async fn set_suspended(&self, cluster: &Cluster, suspend: bool) -> kube::Result<()> {
        let ((api, uid), change) = (self.origin(cluster), json!({"suspend": suspend}));
        let spec = if self.kind == Kind::JobSet { change } else { json!({"runPolicy": change}) };
        let patch = Patch::Merge(json!({"metadata": {"uid": uid}, "spec": spec}));
        api.patch(&self.object.name_any(), &PatchParams::default(), &patch).await.map(drop)
    }

    pub(crate) fn spec(&self) -> &Value {
        &self.object.data["spec"]
    }

    pub(crate) fn is_told_to_suspend(&self) -> bool {
        self.spec()["runPolicy"]["suspend"] == true || self.spec()["suspend"] == true
    }

    pub(crate) fn code_versions(&self) -> CodeVersions {
        self.status.tracking.as_ref().and_then(|it| it.code.as_deref()).cloned().unwrap_or_default()
    }

    pub(crate) fn step_run(&self) -> Option<&StepRun> {
        self.status.tracking.as_ref()?.step_run.as_deref()
    }

    /// By the versions of the code.
    pub(crate) fn commits_of_updates(&self) -> BTreeMap<String, String> {
        let stored = self.object.annotations().get(label::CODE_COMMITS);
        stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// Of the code that runs, which is not that of the last update if that was taken back.
    pub(crate) fn commit(&self) -> Option<String> {
        match &*self.code_versions().running {
            "" => self.object.annotations().get(label::COMMIT).cloned(),
            version => self.commits_of_updates().remove(version),
        }
    }

    pub(crate) fn queue(&self) -> Option<&String> {
        self.object.labels().get(training_api::kueue::QUEUE)
    }

    pub(crate) fn state(&self) -> &'static str {
        if self.status.conditions.is_empty() { UNSEEN } else { self.status.state() }
    }

    /// The role with this replica-type label, and its place with the leaders first.
    pub(crate) fn role(&self, label: &str) -> Option<(usize, &RoleOutline)> {
        self.outline.roles.iter().enumerate().find(|(_, role)| role.label == label)
    }

    fn pod_selector(&self) -> String {
        format!(
            "{}={},{}={}",
            label::JOB_NAME,
            self.object.name_any(),
            label::OPERATOR_NAME,
            self.kind.operator_name()
        )
    }

    /// Pods of an earlier job of the same name have the same labels.
    fn owns(&self, pod: &Pod) -> bool {
        pod.owner_references().iter().any(|owner| Some(&owner.uid) == self.object.metadata.uid.as_ref())
    }

    /// With its UID, so that a new job of the same name is safe.
    pub(crate) async fn delete(&self, cluster: &Cluster) -> kube::Result<()> {
        let (api, uid) = self.origin(cluster);
        let this_one =
            DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        api.delete(&self.object.name_any(), &this_one).await.map(drop)
    }

    pub(crate) async fn annotate(&self, cluster: &Cluster, annotations: Value) -> kube::Result<()> {
        // With the UID, the patch cannot land on a new job of the same name.
        let patch = json!({"metadata": {"uid": self.object.uid(), "annotations": annotations}});
        let api = cluster::jobs(&cluster.client, self.kind, Some(&cluster.namespace));
        api.patch(&self.object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }

    /// For what the command line makes on a job's behalf, and goes with it.
    pub(crate) fn as_owner(&self) -> Value {
        let (kind, object) = (self.kind, &self.object);
        json!([{"apiVersion": kind.api_version(), "kind": kind.name(), "name": object.name_any(), "uid": object.uid()}])
    }

    pub(crate) async fn listed_pods(&self, cluster: &Cluster) -> anyhow::Result<Vec<Pod>> {
        let pods = self.pods(cluster).await?;
        pods.with_context(|| cluster.may_not_list_pods())
    }

    /// The pods among which this replica's is, if it has one. A large job's other pods are not read.
    pub(crate) async fn pods_near(&self, cluster: &Cluster, replica: &str) -> anyhow::Result<Vec<Pod>> {
        let replica = object_name(replica).map_err(|why| anyhow::anyhow!("that is no replica: {why}"))?;
        let api = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
        match api.get_opt(&format!("{}-{replica}", self.object.name_any())).await? {
            // The launcher of a job that was taken over has a generated name.
            None if self.kind == Kind::MpiV2 => self.listed_pods(cluster).await,
            pod => Ok(Vec::from_iter(pod.filter(|pod| self.owns(pod)))),
        }
    }

    /// Nothing if the user may not list pods.
    pub(crate) async fn pods(&self, cluster: &Cluster) -> anyhow::Result<Option<Vec<Pod>>> {
        let api = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
        match api.list(&ListParams::default().labels(&self.pod_selector())).await {
            Err(error) if refusal_code(&error) == Some(403) => Ok(None),
            pods => Ok(Some(pods?.into_iter().filter(|pod| self.owns(pod)).collect())),
        }
    }
}

/// Which jobs a command is about.
#[derive(Default, clap::Args)]
pub(crate) struct Scope {
    /// The jobs of every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only jobs with these labels, as in team=vision
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
}

impl Scope {
    /// It follows "in".
    pub(crate) fn place(&self, cluster: &Cluster) -> String {
        match self.all_namespaces {
            true => "any namespace".into(),
            false => format!("namespace {}", crate::terminal::clean(&cluster.namespace)),
        }
    }
}

/// The jobs of every kind that is installed and that the user may list.
pub(crate) async fn list(cluster: &Cluster, scope: &Scope) -> anyhow::Result<Vec<Job>> {
    let namespace = (!scope.all_namespaces).then_some(cluster.namespace.as_str());
    let parameters = ListParams::default().labels(scope.selector.as_deref().unwrap_or_default());
    let list = async |kind| (kind, cluster::jobs(&cluster.client, kind, namespace).list(&parameters).await);
    let (mut jobs, mut forbidden, mut is_any_served) = (Vec::new(), None, false);
    for (kind, answer) in join_all(Kind::ALL.map(list)).await {
        match answer {
            Ok(objects) if kind == Kind::JobSet => {
                is_any_served = true;
                jobs.extend(job_sets::with_records(cluster, namespace, objects.items).await?);
            }
            Ok(objects) => {
                is_any_served = true;
                for object in objects {
                    jobs.push(Job::new(kind, object)?);
                }
            }
            Err(error) if refusal_code(&error) == Some(404) => {}
            Err(error) if refusal_code(&error) == Some(403) => forbidden = forbidden.or(Some(error)),
            Err(error) => return Err(error.into()),
        }
    }
    if !is_any_served {
        return Err(forbidden.map_or_else(|| anyhow::anyhow!(NO_KINDS), Into::into));
    }
    Ok(jobs)
}
