//! Requests to the API server. Replies stay bytes, so each caller decodes only what it reads.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::StatusCause;
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use training_plan::Metadata;

use crate::client::{self, Bulk, ReplyBody, Streamed};
use crate::job::escape;

const JSON: &str = "application/json";
const JSON_OR_TEXT: &str = "application/json, */*";
/// The reply that costs the API server least. A refusal still comes as JSON.
const BRIEF: &str =
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Debug, Default, Deserialize, thiserror::Error)]
#[serde(default)]
#[error("{message}")]
pub(crate) struct ApiError {
    /// The HTTP status, or 0 when none came.
    pub(crate) code: u16,
    pub(crate) reason: String,
    pub(crate) message: String,
    details: Details,
    #[serde(skip)]
    pub(crate) retry_after: Duration,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Details {
    causes: Vec<StatusCause>,
}

/// How the ResourceQuota plugin begins its refusals. It gives them no reason or cause of their own.
const QUOTA_REFUSALS: [&str; 4] =
    ["exceeded quota", "failed quota", "status unknown for quota", "insufficient quota"];

impl ApiError {
    pub(crate) fn other(error: impl Into<anyhow::Error>) -> ApiError {
        ApiError { message: format!("{:#}", error.into()), ..ApiError::default() }
    }

    pub(crate) fn boxed(error: tower::BoxError) -> ApiError {
        ApiError::other(anyhow::Error::from_boxed(error))
    }

    pub(crate) fn outdated(message: &str) -> ApiError {
        ApiError { code: 409, message: message.into(), ..ApiError::default() }
    }

    /// Only what follows `pods "name" is forbidden: ` counts, since a name may hold any word.
    pub(crate) fn is_from_quota(&self) -> bool {
        let why = self.message.split_once(" is forbidden: ").filter(|_| self.reason == "Forbidden");
        why.is_some_and(|(_, why)| QUOTA_REFUSALS.iter().any(|start| why.starts_with(start)))
    }

    /// An admission webhook is down, or has denied the request with code 500.
    pub(crate) fn is_from_webhook(&self) -> bool {
        let mut causes = self.details.causes.iter().filter_map(|cause| cause.message.as_deref());
        self.code == 500
            && (causes.any(|it| it.starts_with("failed calling webhook"))
                || self.message.starts_with("admission webhook"))
    }

    pub(crate) fn is_namespace_terminating(&self) -> bool {
        self.details.causes.iter().any(|cause| cause.reason.as_deref() == Some("NamespaceTerminating"))
    }

    /// The object has changed or gone, and a watch will show how.
    pub(crate) fn is_outdated(&self) -> bool {
        matches!(self.code, 404 | 409)
    }
}

/// Any object, for its metadata.
#[derive(Deserialize)]
pub(crate) struct Header {
    pub(crate) metadata: Metadata,
}

#[derive(Deserialize)]
pub(crate) struct List<T> {
    pub(crate) metadata: Metadata,
    pub(crate) items: Option<Vec<T>>,
}

#[derive(Clone)]
pub(crate) struct Api(pub(crate) Bulk);

impl Api {
    /// The body of a successful reply, to be read as it comes.
    pub(crate) async fn stream(&self, uri: &str) -> Result<ReplyBody, ApiError> {
        let mut request = Api::request(Method::GET, uri, JSON_OR_TEXT, Vec::new())?;
        request.extensions_mut().insert(Streamed);
        self.send(request).await
    }

    fn request(method: Method, uri: &str, accept: &str, body: Vec<u8>) -> Result<Request<Body>, ApiError> {
        let content = match method {
            // A custom resource takes no strategic patch.
            Method::PATCH if uri.starts_with("/apis/kubeflow.org/") => "application/merge-patch+json",
            Method::PATCH => "application/strategic-merge-patch+json",
            _ => JSON,
        };
        let request = Request::builder().method(method).uri(uri);
        let request = request.header(ACCEPT, accept).header(CONTENT_TYPE, content);
        request.body(Body::from(body)).map_err(ApiError::other)
    }

    async fn send(&self, request: Request<Body>) -> Result<ReplyBody, ApiError> {
        let (head, body) = self.0.send(request).await.map_err(ApiError::boxed)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        // A proxy's refusal may be no JSON.
        let mut error: ApiError = serde_json::from_slice(&collect(body).await?).unwrap_or_default();
        (error.code, error.retry_after) = (head.status.as_u16(), client::retry_after(&head.headers));
        if error.message.is_empty() {
            error.message = head.status.to_string();
        }
        Err(error)
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, uri: &str) -> Result<T, ApiError> {
        let bytes =
            collect(self.send(Api::request(Method::GET, uri, JSON_OR_TEXT, Vec::new())?).await?).await?;
        serde_json::from_slice(&bytes).map_err(ApiError::other)
    }

    /// A list stands in for a get, which upstream's role does not grant on every type.
    pub(crate) async fn find<T: DeserializeOwned>(
        &self,
        collection: &str,
        name: &str,
    ) -> Result<Option<T>, ApiError> {
        let uri = format!("{collection}?fieldSelector=metadata.name%3D{}", escape(name));
        Ok(self.get::<List<T>>(&uri).await?.items.into_iter().flatten().next())
    }

    pub(crate) async fn write(
        &self,
        method: Method,
        path: &str,
        body: impl Serialize,
    ) -> Result<(), ApiError> {
        self.send_object(method, path, BRIEF, body).await.map(drop)
    }

    /// Like [`Api::write`], and returns the object as the server has it.
    pub(crate) async fn exchange<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: impl Serialize,
    ) -> Result<T, ApiError> {
        serde_json::from_slice(&self.send_object(method, path, JSON, body).await?).map_err(ApiError::other)
    }

    /// The server drops unknown fields either way, and is quicker when it need not list them.
    async fn send_object(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: impl Serialize,
    ) -> Result<Bytes, ApiError> {
        let bytes = serde_json::to_vec(&body).map_err(ApiError::other)?;
        drop(body);
        let separator = if path.contains('?') { '&' } else { '?' };
        collect(
            self.send(Api::request(
                method,
                &format!("{path}{separator}fieldValidation=Ignore"),
                accept,
                bytes,
            )?)
            .await?,
        )
        .await
    }
}

async fn collect(body: ReplyBody) -> Result<Bytes, ApiError> {
    Ok(body.collect().await.map_err(ApiError::boxed)?.to_bytes())
}
