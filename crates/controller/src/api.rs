//! Raw requests to the API server. Replies stay bytes, so each caller decodes only what it reads.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::{Deserialize, Serialize};
use training_api::Kind;
use training_plan::{Resource, Settings};

use crate::client::{Bulk, ReplyBody};
use crate::wire;

pub(crate) const JSON: &str = "application/json";
/// For a reply that nobody reads: the one that costs the API server least.
pub(crate) const BRIEF: &str =
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub(crate) const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Debug, Default, Deserialize, thiserror::Error)]
#[serde(default)]
#[error("{message}")]
pub(crate) struct ApiError {
    /// The HTTP status, or 0 when none came.
    pub(crate) code: u16,
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl ApiError {
    pub(crate) fn other(error: impl Into<anyhow::Error>) -> ApiError {
        ApiError { message: format!("{:#}", error.into()), ..ApiError::default() }
    }

    pub(crate) fn boxed(error: tower::BoxError) -> ApiError {
        ApiError::other(anyhow::Error::from_boxed(error))
    }
}

/// What a request about a job needs to know of it.
#[derive(Clone, Debug)]
pub(crate) struct JobRef {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
}

#[derive(Clone)]
pub(crate) struct Api {
    client: Arc<Bulk>,
    settings: Arc<Settings>,
}

impl Api {
    pub(crate) fn new(client: Bulk, settings: Arc<Settings>) -> Api {
        Api { client: Arc::new(client), settings }
    }

    /// The path of a collection. `kind` matters only for jobs.
    pub(crate) fn path(&self, resource: Resource, kind: Kind, namespace: Option<&str>) -> String {
        let version = resource.api_version(&self.settings);
        let root = if version.contains('/') { "apis" } else { "api" };
        let singular =
            if resource == Resource::Job { kind.name() } else { resource.kind() }.to_ascii_lowercase();
        match namespace {
            Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{singular}s"),
            None => format!("/{root}/{version}/{singular}s"),
        }
    }

    /// The body of a successful reply, unread.
    pub(crate) async fn open(
        &self,
        method: Method,
        uri: &str,
        accept: &str,
        body: Vec<u8>,
    ) -> Result<ReplyBody, ApiError> {
        let content = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let request =
            Request::builder().method(method).uri(uri).header(ACCEPT, accept).header(CONTENT_TYPE, content);
        let request = request.body(Body::from(body)).map_err(ApiError::other)?;
        let reply = self.client.send(request).await.map_err(ApiError::boxed)?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply.into_body());
        }
        let mut error = collect(reply.into_body()).await.ok().and_then(wire::refusal).unwrap_or_default();
        error.code = status.as_u16();
        if error.message.is_empty() {
            error.message = status.to_string();
        }
        Err(error)
    }

    pub(crate) async fn get(&self, uri: &str, accept: &str) -> Result<Bytes, ApiError> {
        collect(self.open(Method::GET, uri, accept, Vec::new()).await?).await
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        uri: &str,
        accept: &str,
        body: impl Serialize,
    ) -> Result<Bytes, ApiError> {
        let bytes = serde_json::to_vec(&body).map_err(ApiError::other)?;
        drop(body);
        collect(self.open(method, uri, accept, bytes).await?).await
    }
}

async fn collect(body: ReplyBody) -> Result<Bytes, ApiError> {
    Ok(body.collect().await.map_err(ApiError::boxed)?.to_bytes())
}

/// Escapes text for a path segment or a query value.
pub(crate) fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
