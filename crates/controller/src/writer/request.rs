//! Sends one write and says how it went.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use http::Method;
use jiff::SignedDuration;
use serde_json::{Value, json};
use training_api::resources::Resource;
use training_plan::{
    Action, NameClash, Outcome, Refusal, RefusalCause, Verb, dissolving_options, resolve_name_clash,
};

use super::ssh_keys;
use crate::api::{Api, ApiError, Header};
use crate::job::JobRef;
use crate::nodes;
use crate::repair::repair_pod;

pub(super) struct Answer {
    pub(super) outcome: Outcome,
    /// This request changed something, as opposed to finding it done.
    pub(super) took_effect: bool,
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Answer {
        Answer { outcome, took_effect: false }
    }
}

fn refused(cause: RefusalCause, message: impl Into<String>) -> Outcome {
    Outcome::Refused(Refusal { cause, message: message.into(), retry_after: SignedDuration::ZERO })
}

fn classify(error: ApiError) -> Outcome {
    let cause = match error.code {
        _ if error.is_from_quota() => RefusalCause::Quota,
        _ if error.is_from_webhook() => RefusalCause::Rejected,
        400 | 402..=407 | 410..=428 => RefusalCause::Rejected,
        _ => RefusalCause::Unknown,
    };
    let retry_after = error.retry_after.try_into().unwrap_or_default();
    Outcome::Refused(Refusal { cause, message: error.message, retry_after })
}

pub(super) async fn perform(api: &Api, job: &JobRef, action: &Action) -> Answer {
    match AssertUnwindSafe(send(api, job, action)).catch_unwind().await {
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) => classify(error).into(),
        Err(_) => {
            let message = "the operator cannot build this object; please report this with its log";
            refused(RefusalCause::Rejected, message).into()
        }
    }
}

async fn send(api: &Api, job: &JobRef, action: &Action) -> Result<Answer, ApiError> {
    let path = match action.verb {
        Verb::Create(_) => job.key.collection(action.resource),
        _ => job.key.path(action.resource, &action.name),
    };
    let delete = |preconditions: Value, grace: Option<u32>| json!({"preconditions": preconditions, "gracePeriodSeconds": grace, "propagationPolicy": "Background"});
    let write = |method, body| api.write(method, &path, body);
    let reply = match &action.verb {
        Verb::Create(recipe) if action.resource == Resource::Secret => {
            let mut secret = recipe.build();
            secret["stringData"] = ssh_keys::generate().map_err(ApiError::other)?;
            write(Method::POST, secret).await
        }
        Verb::Dissolve => return Ok(Box::pin(dissolve(api, job, &path)).await?.into()),
        Verb::Create(recipe) => match write(Method::POST, recipe.build()).await {
            Err(error) if let Some(other) = recipe.build_after(&error.message) => {
                Box::pin(write(Method::POST, other)).await
            }
            reply => reply,
        },
        Verb::Update(body) => write(Method::PUT, (**body).clone()).await,
        Verb::UpdateStatus(body) => api.write(Method::PUT, &format!("{path}/status"), (**body).clone()).await,
        Verb::Repair(patch) => Box::pin(repair_pod(api, job, &action.name, patch)).await,
        Verb::Annotate(patch) | Verb::Label(patch) => write(Method::PATCH, (**patch).clone()).await,
        Verb::Stop { uid } => {
            write(Method::PATCH, json!({"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": 1}}))
                .await
        }
        Verb::Delete { uid, version } => {
            write(Method::DELETE, delete(json!({"uid": uid, "resourceVersion": version}), None)).await
        }
        Verb::ForceDelete { uid, node, is_cut_off } => match *is_cut_off || is_node_lost(api, node).await? {
            true => write(Method::DELETE, delete(json!({"uid": uid}), Some(0))).await,
            false => return Ok(Outcome::Postponed.into()),
        },
    };
    match (reply, &action.verb) {
        (Ok(()), _) => Ok(Answer { outcome: Outcome::Done, took_effect: true }),
        (Err(error), Verb::Create(_)) if error.reason == "AlreadyExists" => {
            Ok(Box::pin(look_at_name(api, job, action)).await?.into())
        }
        (Err(error), _) if !action.is_create() && error.is_outdated() => Ok(Outcome::Done.into()),
        (Err(error), _) => Err(error),
    }
}

async fn look_at_name(api: &Api, job: &JobRef, create: &Action) -> Result<Outcome, ApiError> {
    let resource = create.resource;
    // The operator may not read these, so it takes an existing one as it is.
    if resource.is_only_created() {
        return Ok(Outcome::Done);
    }
    let Some(Header { metadata }) = api.find(&job.key.collection(resource), &create.name).await? else {
        return Ok(Outcome::Postponed);
    };
    match resolve_name_clash(job.key.kind, &job.uid, create, &metadata) {
        NameClash::Settled(outcome) => Ok(outcome),
        NameClash::Adopt(patch) => {
            api.write(Method::PATCH, &job.key.path(resource, &create.name), patch).await?;
            Ok(Outcome::Postponed)
        }
    }
}

async fn dissolve(api: &Api, job: &JobRef, path: &str) -> Result<Outcome, ApiError> {
    let options = match api.get::<Header>(path).await {
        Err(error) if error.code == 404 => None,
        found => dissolving_options(&job.uid, &found?.metadata),
    };
    let Some(options) = options else { return Ok(Outcome::Done) };
    match api.write(Method::DELETE, path, options).await {
        Err(error) if !error.is_outdated() => Err(error),
        // The garbage collector removes the batch Job once it has taken the owner off its pods.
        _ => Ok(Outcome::Postponed),
    }
}

async fn is_node_lost(api: &Api, name: &str) -> Result<bool, ApiError> {
    match nodes::readiness::read(api, name).await {
        Err(error) if error.code == 404 => Ok(true),
        reply => Ok(!reply?.is_ready()),
    }
}
