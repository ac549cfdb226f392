//! Shows what a job would get, from the builders that the controller uses.

use std::sync::Arc;

use serde_json::Value;
use training_api::{Job, Kind};

use crate::admission::{Review, examine};
use crate::build::{Builder, Wanted};
use crate::engine::{Roster, Slot, wanted_objects};
use crate::job::ValidJob;
use crate::{Cluster, Pod, Resource, Settings};

/// Every object of a new job: those that its pods need, then the pods, then the Services.
pub fn render(kind: Kind, object: &Value, settings: &Settings) -> Result<Vec<Value>, Review> {
    let (parsed, review) = examine(kind, object);
    let Some(valid) = ValidJob::new(&Arc::new(parsed), &review).filter(|_| review.errors.is_empty()) else {
        return Err(review);
    };
    let cluster = Cluster { settings: Arc::new(settings.clone()), ..Cluster::default() };
    let service_mode = valid.policy.ours.service_mode.unwrap_or(settings.default_service_mode);
    let builder =
        Builder { job: valid, settings: cluster.settings.clone(), service_mode, epoch: 0, attempt: 0 };
    let job = Job {
        metadata: serde_json::from_value(object["metadata"].clone()).unwrap_or_default(),
        ..Job::default()
    };

    // An account is wanted only before the pods exist, and a Role names only pods that do.
    let wanted = |slot| wanted_objects(&job, &cluster, &builder, &Roster::filled(&builder.job, slot));
    let accounts =
        wanted(Slot::Empty).into_iter().filter(|wanted| wanted.resource == Resource::ServiceAccount);
    let pending = Pod::default();
    let mut objects: Vec<Value> =
        accounts.chain(wanted(Slot::Live(&pending))).map(Wanted::into_new).collect();
    objects.extend(builder.job.seats().map(|seat| builder.pod(seat)));
    objects.extend(builder.service_seats().into_iter().map(|seat| builder.service(seat)));
    Ok(objects)
}
