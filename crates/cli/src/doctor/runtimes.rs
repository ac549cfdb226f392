//! Trainer's runtimes and the JobSets that name this operator.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use training_api::Kind;
use training_api::jobset::{TRAINER_GROUP, TRAINER_VERSION};

use super::facts::{Claimant, Seen};
use crate::cluster::{self, explain, refusal_code};
use crate::job::job_sets::names_us;
use crate::manifest::{self, Severity};

async fn list(api: Api<DynamicObject>) -> Seen<Vec<DynamicObject>> {
    match api.list(&ListParams::default()).await {
        Err(error) if refusal_code(&error) == Some(404) => Ok(Vec::new()),
        found => found.map(|list| list.items).map_err(|error| explain(&error)),
    }
}

pub(super) async fn claimants(client: &Client) -> Seen<Vec<Claimant>> {
    let mut found = Vec::new();
    for kind in ["ClusterTrainingRuntime", "TrainingRuntime"] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(TRAINER_GROUP, TRAINER_VERSION, kind));
        for runtime in list(Api::all_with(client.clone(), &resource)).await? {
            if names_us(&runtime.data["spec"]["template"]["spec"]) {
                let object =
                    json!({"apiVersion": resource.api_version, "kind": kind, "spec": runtime.data["spec"]});
                let mut remarks = manifest::check_object(kind, object).remarks.into_iter();
                let fault = remarks
                    .find(|it| it.severity == Severity::Error)
                    .map(|it| format!("{}: {}", it.field, it.message));
                found.push(Claimant {
                    name: format!("{kind} {}", runtime.name_any()),
                    namespace: runtime.namespace(),
                    fault,
                });
            }
        }
    }
    let job_sets = list(cluster::jobs(client, Kind::JobSet, None)).await?.into_iter();
    let waiting =
        job_sets.filter(|it| names_us(&it.data["spec"]) && it.data["status"]["terminalState"].is_null());
    found.extend(waiting.map(|it| Claimant {
        name: format!("JobSet {}", it.name_any()),
        namespace: it.namespace(),
        fault: None,
    }));
    Ok(found)
}
