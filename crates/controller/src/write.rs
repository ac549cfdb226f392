//! Sends one action, or one status, and says how it went.

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use training_api::{API_VERSION, Job, label};
use training_plan::{Action, Outcome, Refusal, RefusalCause, Resource, StatusChange, Verb};

use crate::api::{Api, ApiError, BRIEF, JSON, JobRef, METADATA_LIST, escape};
use crate::wire::Header;

pub(crate) struct Answer {
    pub(crate) outcome: Outcome,
    /// This request changed something, as opposed to finding it done.
    pub(crate) took_effect: bool,
}

#[derive(Deserialize)]
struct List<'a> {
    #[serde(borrow)]
    items: Option<Vec<Header<'a>>>,
}

pub(crate) fn refused(cause: RefusalCause, message: String) -> Outcome {
    Outcome::Refused(Refusal { cause, message })
}

fn classify(error: ApiError) -> Outcome {
    let cause = match error.code {
        403 if error.message.contains("quota") => RefusalCause::Quota,
        // A pod webhook that is down refuses with 500.
        500 if error.message.contains("webhook") => RefusalCause::Rejected,
        400 | 402..=407 | 410..=428 => RefusalCause::Rejected,
        _ => RefusalCause::Unknown,
    };
    refused(cause, error.message)
}

pub(crate) async fn perform(api: &Api, job: &JobRef, action: &Action) -> Answer {
    let collection = api.path(action.resource, job.kind, Some(&job.namespace));
    let object = || format!("{collection}/{}", escape(&action.name));
    let delete = |preconditions: Value, grace: Option<u32>| json!({"preconditions": preconditions, "gracePeriodSeconds": grace, "propagationPolicy": "Background"});
    let (method, uri, body) = match &action.verb {
        // The server drops unknown fields either way, and is quicker when it need not list them.
        Verb::Create(recipe) => {
            (Method::POST, format!("{collection}?fieldValidation=Ignore"), recipe.build())
        }
        Verb::Update(body) => (Method::PUT, object(), (**body).clone()),
        Verb::Delete { uid, version } => {
            (Method::DELETE, object(), delete(json!({"uid": uid, "resourceVersion": version}), None))
        }
        Verb::Stop { uid } => {
            (Method::PATCH, object(), json!({"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": 1}}))
        }
        Verb::ForceDelete { uid, node } => match is_node_lost(api, node).await {
            Ok(true) => (Method::DELETE, object(), delete(json!({"uid": uid}), Some(0))),
            Ok(false) => return Answer { outcome: Outcome::Postponed, took_effect: false },
            Err(error) => return Answer { outcome: classify(error), took_effect: false },
        },
    };
    let outcome = match api.send(method, &uri, BRIEF, body).await {
        Ok(_) => return Answer { outcome: Outcome::Done, took_effect: true },
        Err(error) if action.is_create() && error.reason == "AlreadyExists" => {
            whose_name(api, job, action, &collection).await.unwrap_or_else(classify)
        }
        // The object has changed or gone, and a watch will show how.
        Err(error) if !action.is_create() && matches!(error.code, 404 | 409) => Outcome::Done,
        Err(error) => classify(error),
    };
    Answer { outcome, took_effect: false }
}

/// A list stands in for a get, which upstream's role does not grant on every type.
async fn whose_name(api: &Api, job: &JobRef, action: &Action, collection: &str) -> Result<Outcome, ApiError> {
    if action.resource == Resource::ServiceAccount {
        return Ok(Outcome::Done);
    }
    let uri = format!("{collection}?fieldSelector={}", escape(&format!("metadata.name={}", action.name)));
    let bytes = api.get(&uri, METADATA_LIST).await?;
    let list: List = serde_json::from_slice(&bytes).map_err(ApiError::other)?;
    Ok(match list.items.into_iter().flatten().next() {
        // Ours, or gone: either it shows in the watch in a moment, or it is worth another try.
        None => Outcome::Postponed,
        Some(Header { metadata }) if metadata.is_controlled_by(&job.uid) => {
            match metadata.is_watched(action.resource) {
                true => Outcome::Postponed,
                false => refused(
                    RefusalCause::NameTaken,
                    "the existing one has lost the job's labels; delete it".into(),
                ),
            }
        }
        Some(holder) => {
            let owner = holder.metadata.describe_controller().unwrap_or_else(|| "no job".into());
            let message = format!(
                "the name is taken by an object that belongs to {owner}; delete that, or rename this job"
            );
            refused(RefusalCause::NameTaken, message)
        }
    })
}

async fn is_node_lost(api: &Api, node: &str) -> Result<bool, ApiError> {
    let bytes = match api.get(&format!("/api/v1/nodes/{}", escape(node)), JSON).await {
        Err(error) if error.code == 404 => return Ok(true),
        reply => reply?,
    };
    let node: Value = serde_json::from_slice(&bytes).map_err(ApiError::other)?;
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    Ok(!conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True"))
}

/// Stores a status over resource version `version`, and returns the job as stored.
pub(crate) async fn store(
    api: &Api,
    job: &JobRef,
    version: &str,
    change: &StatusChange,
) -> Result<Job, ApiError> {
    if !change.assumes_absent.is_empty() {
        confirm_absent(api, job, &change.assumes_absent).await?;
    }
    let uri =
        format!("{}/{}/status", api.path(Resource::Job, job.kind, Some(&job.namespace)), escape(&job.name));
    let body = json!({
        "apiVersion": API_VERSION,
        "kind": job.kind.name(),
        "metadata": {"name": job.name, "namespace": job.namespace, "uid": job.uid, "resourceVersion": version},
        "status": change.status,
    });
    let reply = api.send(Method::PUT, &format!("{uri}?fieldValidation=Ignore"), JSON, body).await?;
    serde_json::from_slice(&reply).map_err(ApiError::other)
}

/// Status may know of a pod that our watch has yet to show, when another operator wrote it.
async fn confirm_absent(api: &Api, job: &JobRef, names: &[String]) -> Result<(), ApiError> {
    let selector = escape(&format!("{}={},{}", label::JOB_NAME, job.name, label::OPERATOR_NAME));
    let uri = format!("{}?labelSelector={selector}", api.path(Resource::Pod, job.kind, Some(&job.namespace)));
    let bytes = api.get(&uri, METADATA_LIST).await?;
    let list: List = serde_json::from_slice(&bytes).map_err(ApiError::other)?;
    let mut pods = list.items.into_iter().flatten().map(|pod| pod.metadata);
    match pods.find(|pod| {
        pod.is_controlled_by(&job.uid)
            && pod.is_watched(Resource::Pod)
            && names.iter().any(|name| *name == pod.name)
    }) {
        Some(pod) => Err(ApiError {
            code: 409,
            message: format!("pod {} is not in the cache yet", pod.name),
            ..ApiError::default()
        }),
        None => Ok(()),
    }
}
