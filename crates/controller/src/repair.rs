//! Gives a pod back its labels and its owner.

use http::Method;
use serde_json::Value;
use training_api::resources::Resource;

use crate::api::{Api, ApiError, Header};
use crate::job::JobRef;

/// `kubectl delete --cascade=orphan` also takes owners away, and the watch of pods may show that before the
/// watch of jobs shows the deletion. A pod that got its owner back then would go with the job.
pub(crate) async fn repair_pod(api: &Api, job: &JobRef, pod: &str, patch: &Value) -> Result<(), ApiError> {
    let Header { metadata } = api.get(&job.key.path(Resource::Job, &job.key.name)).await?;
    if *metadata.uid != *job.uid || metadata.deletion_timestamp.is_some() {
        return Err(ApiError::outdated("the job is being deleted"));
    }
    api.write(Method::PATCH, &job.key.path(Resource::Pod, pod), patch).await
}
