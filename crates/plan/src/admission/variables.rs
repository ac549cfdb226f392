//! Measures the variables that a job's pods would get.

use crate::build::{Builder, EnvVar};
use crate::model::Replica;
use crate::review::Review;

/// A role's last replica has the longest index, and so the longest variables.
pub(super) fn check(builder: &Builder, review: &mut Review) {
    let job = &builder.job;
    let roles = job.roles.iter().enumerate();
    let last_replicas =
        roles.filter_map(|(role, it)| Some(Replica { role, index: it.replicas.checked_sub(1)? }));
    let variables = last_replicas.flat_map(|replica| builder.contents.env(builder, replica));
    if let Some((name, bytes)) =
        variables.filter_map(|it: EnvVar| it.oversized()).max_by_key(|(_, bytes)| *bytes)
    {
        let cure = match name {
            "TF_CONFIG" => "use fewer replicas, shorter names or spec.enableDynamicWorker",
            _ => "use fewer replicas, or shorter names and values",
        };
        let text =
            format!("{name} takes {bytes} bytes, and Linux starts no process with one over 128 KiB; {cure}");
        review.warn(job.map_path(), text);
    }
}
