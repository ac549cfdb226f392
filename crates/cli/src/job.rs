//! A job in a cluster, found by the name that a person gives.

mod changes;
pub(crate) mod follow;
pub(crate) mod replicas;

use anstyle::Style;
use anyhow::{Context, bail};
use clap_complete::ArgValueCandidates;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, DynamicObject, ListParams, Preconditions, TypeMeta};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use training_api::{GROUP, JobStatus, Kind, condition, label};
use training_plan::{Outline, RoleOutline, outline};

use crate::cluster::{self, Cluster, object_name, refusal_code};
use crate::completion::job_names;
use crate::terminal::{ACCENT, BAD, BUSY, FAINT, GOOD, span};

/// The state of a job that no operator has looked at.
pub(crate) const UNSEEN: &str = "New";

#[derive(Default, clap::Args)]
pub(crate) struct JobName {
    /// NAME, or KIND/NAME where jobs of two kinds share the name
    #[arg(value_name = "JOB", value_parser = kind_and_name, add = ArgValueCandidates::new(job_names))]
    job: (Option<Kind>, String),
}

fn kind_and_name(text: &str) -> Result<(Option<Kind>, String), String> {
    let Some((kind, name)) = text.split_once('/') else { return Ok((None, object_name(text)?)) };
    // `kubectl create -o name` prints the group too.
    let kind = Kind::from_name(kind.strip_suffix(&format!(".{GROUP}")).unwrap_or(kind));
    let kind = kind.ok_or_else(|| format!("the kinds are {}", Kind::V1.map(Kind::singular).join(", ")))?;
    Ok((Some(kind), object_name(name)?))
}

impl JobName {
    pub(crate) async fn find(&self, cluster: &Cluster) -> anyhow::Result<Job> {
        let (kind, name) = &self.job;
        let kinds = Kind::ALL.into_iter().filter(|each| kind.is_none_or(|kind| kind.name() == each.name()));
        let get = async |kind| {
            (kind, cluster::jobs(&cluster.client, kind, Some(&cluster.namespace)).get(name).await)
        };
        let (mut found, mut forbidden) = (Vec::new(), None);
        for (kind, answer) in join_all(kinds.map(get)).await {
            match answer {
                Ok(object) => found.push(Job::new(kind, object)?),
                Err(error) if refusal_code(&error) == Some(404) => {}
                Err(error) if refusal_code(&error) == Some(403) => forbidden = Some(error),
                Err(error) => return Err(error.into()),
            }
        }
        if found.len() > 1 {
            let names: Vec<String> = found.iter().map(Job::to_string).collect();
            bail!("{} jobs have that name; say which: {}", names.len(), names.join(" or "));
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
}

impl std::fmt::Display for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind.singular(), self.object.name_any())
    }
}

impl Job {
    pub(crate) fn new(kind: Kind, mut object: DynamicObject) -> anyhow::Result<Job> {
        object.types = Some(TypeMeta { api_version: kind.api_version().into(), kind: kind.name().into() });
        object.metadata.managed_fields = None;
        let read = |object: &DynamicObject| {
            serde_json::from_str::<training_api::Job>(&serde_json::to_string(object)?)
        };
        // Such a job must not hide the others, and must still be shown and deleted.
        let stored = read(&object).or_else(|error| {
            let mut readable = object.clone();
            let message = format!("the operator leaves the job alone until its status is corrected: {error}");
            readable.data["status"] = json!({"blocked": {"reason": "UnreadableStatus", "message": message}});
            read(&readable).with_context(|| format!("cannot read {kind} {}", object.name_any()))
        })?;
        Ok(Job { kind, outline: outline(kind, &stored), object, status: stored.status })
    }

    pub(crate) fn spec(&self) -> &Value {
        &self.object.data["spec"]
    }

    pub(crate) fn is_told_to_suspend(&self) -> bool {
        self.spec()["runPolicy"]["suspend"] == true
    }

    pub(crate) fn queue(&self) -> Option<&String> {
        self.object.labels().get(training_api::kueue::QUEUE)
    }

    pub(crate) fn state(&self) -> (Style, &'static str) {
        match self.status.state() {
            _ if self.status.conditions.is_empty() => (BUSY, UNSEEN),
            state @ condition::SUCCEEDED => (ACCENT, state),
            state @ condition::FAILED => (BAD, state),
            state @ condition::RUNNING => (GOOD, state),
            state @ condition::SUSPENDED => (FAINT, state),
            state => (BUSY, state),
        }
    }

    pub(crate) fn age(&self, now: Timestamp) -> String {
        self.object.creation_timestamp().map(|created| span(created.0, now)).unwrap_or_default()
    }

    /// The role with this replica-type label, and its place with the leaders first.
    pub(crate) fn role(&self, label: &str) -> Option<(usize, &RoleOutline)> {
        self.outline.roles.iter().enumerate().find(|(_, role)| role.label == label)
    }

    /// Those that spent the backoff limit, and those of the present pods' containers.
    pub(crate) fn restarts(&self) -> [usize; 2] {
        [self.status.restarts.unwrap_or(0), self.status.container_restarts].map(|count| count.max(0) as usize)
    }

    /// Running pods out of those wanted, as in `3/4`.
    pub(crate) fn running(&self) -> String {
        let active: i64 = self.status.replica_statuses.values().map(|counts| i64::from(counts.active)).sum();
        format!("{active}/{}", self.outline.roles.iter().map(|role| u64::from(role.replicas)).sum::<u64>())
    }

    pub(crate) fn seconds_lost(&self, now: Timestamp) -> Option<i64> {
        self.status.time_spent.as_ref().map(|spent| spent.lost_seconds(now))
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
        let this_one = DeleteParams::background()
            .preconditions(Preconditions { uid: self.object.uid(), resource_version: None });
        let api = cluster::jobs(&cluster.client, self.kind, Some(&cluster.namespace));
        api.delete(&self.object.name_any(), &this_one).await.map(drop)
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
