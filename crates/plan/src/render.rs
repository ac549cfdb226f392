//! Shows what a job would get, from the builders that the controller uses.

use std::sync::Arc;

use serde_json::Value;
use training_api::Kind;

use crate::admission::with_defaults;
use crate::build::{Builder, Cluster, Presence, Settings, WantedObject};
use crate::dialect::{self, PolicyEntry, Reading};
use crate::review::Review;

/// Every object of a new job: those that its pods need, then the pods, then the Services. Each pod is built
/// when it is asked for.
pub fn render(
    kind: Kind,
    object: &Value,
    settings: &Settings,
) -> Result<impl Iterator<Item = Value> + use<>, Review> {
    let Reading { job, framework, review } =
        with_defaults(kind, object, settings, &mut Review::default()).1.reading;
    if !review.errors.is_empty() {
        return Err(review);
    }
    let cluster = Cluster { settings: Arc::new(settings.clone()), ..Cluster::default() };
    let builder = Arc::new(Builder::of_new_job(Arc::new(job), framework, cluster.settings.clone()));
    // An account and keys are wanted only before the pods exist, and a Role names only pods that do.
    let wanted = |presence| builder.other_objects(&cluster, false, &|_| presence);
    let accounts = wanted(Presence::Missing).into_iter().filter(|wanted| wanted.resource.is_only_created());
    let others = accounts.chain(wanted(Presence::Exists)).map(WantedObject::into_new);
    let (replicas, served, for_pods) =
        (Vec::from_iter(builder.job.replicas()), builder.served_replicas(), builder.clone());
    let pods = replicas.into_iter().map(move |replica| for_pods.pod(replica));
    Ok(others.chain(pods).chain(served.into_iter().map(move |replica| builder.service(replica))))
}

/// The run policy that [`render`] goes by, and why it leaves some defaults out.
pub fn rendered_policy(kind: Kind, object: &Value, settings: &Settings) -> (Vec<PolicyEntry>, Vec<String>) {
    let (job, applied) = with_defaults(kind, object, settings, &mut Review::default());
    (dialect::of(kind).describe_policy(kind, &job, &applied.kept), applied.skipped)
}
