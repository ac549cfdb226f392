//! What a JobSet needs beyond the other kinds: its record, and the TrainJob that owns it.

use std::time::Duration;

use anyhow::bail;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use training_api::jobset::Record;
use training_api::resources::Resource;
use training_api::{Kind, jobset};

use super::Job;
use crate::cluster::{self, Cluster};

/// Trainer makes a TrainJob's JobSet at once, but a script may be quicker.
const LOOKS_FOR_JOB_SET: usize = 40;
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) fn api(client: &Client, resource: Resource, namespace: Option<&str>) -> Api<DynamicObject> {
    let facts = resource.facts();
    let gvk = GroupVersionKind::gvk(facts.group, facts.version, facts.kind);
    let resource = ApiResource::from_gvk_with_plural(&gvk, resource.plural(None));
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

pub(crate) fn names_us(spec: &Value) -> bool {
    spec["managedBy"] == Kind::JobSet.manager()
}

pub(super) fn record_name(job_set: &DynamicObject) -> String {
    Record::name_for(&job_set.name_any(), &job_set.uid().unwrap_or_default())
}

pub(super) async fn with_record(cluster: &Cluster, job_set: DynamicObject) -> anyhow::Result<Job> {
    let records = api(&cluster.client, Resource::Record, Some(&cluster.namespace));
    let record = records.get_opt(&record_name(&job_set)).await?;
    Job::with_record(Kind::JobSet, job_set, record.map(|it| Record::read(&json!(it))))
}

/// Only those that name this operator.
pub(super) async fn with_records(
    cluster: &Cluster,
    namespace: Option<&str>,
    mut job_sets: Vec<DynamicObject>,
) -> anyhow::Result<Vec<Job>> {
    job_sets.retain(|it| names_us(&it.data["spec"]));
    if job_sets.is_empty() {
        return Ok(Vec::new());
    }
    let selection = ListParams::default().labels(Resource::Record.facts().selector.unwrap_or_default());
    let records = api(&cluster.client, Resource::Record, namespace).list(&selection).await?;
    let mut records: std::collections::HashMap<_, _> =
        records.into_iter().map(|it| ((it.namespace(), it.name_any()), Record::read(&json!(it)))).collect();
    let job = |job_set: DynamicObject| {
        let record = records.remove(&(job_set.namespace(), record_name(&job_set)));
        Job::with_record(Kind::JobSet, job_set, record)
    };
    job_sets.into_iter().map(job).collect()
}

/// For a name that no job has. Absent if no TrainJob has it either.
pub(super) async fn of_train_job(cluster: &Cluster, name: &str) -> anyhow::Result<Option<Job>> {
    let train_jobs = api(&cluster.client, Resource::TrainJob, Some(&cluster.namespace));
    for _ in 0..LOOKS_FOR_JOB_SET {
        let Ok(train_job) = train_jobs.get(name).await else { return Ok(None) };
        match cluster::jobs(&cluster.client, Kind::JobSet, Some(&cluster.namespace)).get_opt(name).await? {
            Some(job_set) if names_us(&job_set.data["spec"]) => {
                return with_record(cluster, job_set).await.map(Some);
            }
            Some(_) => bail!(
                "trainjob/{name} runs under JobSet's own controller, since its runtime does not name this operator"
            ),
            None => {}
        }
        let mut conditions = train_job.data["status"]["conditions"].as_array().into_iter().flatten();
        if let Some(end) = conditions.find(|it| it["type"] != "Suspended" && it["status"] == "True") {
            bail!(
                "trainjob/{name} has ended, and its JobSet is gone: {}",
                end["message"].as_str().unwrap_or_default()
            );
        }
        tokio::time::sleep(PAUSE).await;
    }
    bail!("trainjob/{name} has no JobSet; see whether Trainer runs, and the TrainJob's Events")
}

impl Job {
    /// The UID of the TrainJob that owns it. Trainer would undo a suspension or a deletion of the JobSet itself.
    pub(crate) fn train_job_uid(&self) -> Option<&str> {
        let is_train_job =
            |kind: &str, version: &str| kind == "TrainJob" && version.starts_with(jobset::TRAINER_GROUP);
        let owner = self.object.owner_references().iter().find(|it| is_train_job(&it.kind, &it.api_version));
        owner.filter(|_| self.kind == Kind::JobSet).map(|owner| &*owner.uid)
    }
}
