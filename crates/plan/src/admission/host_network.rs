//! Warns of what stops a job on the host's network.

use crate::model::Job;
use crate::review::Review;

pub(super) fn check(job: &Job, review: &mut Review) {
    let Some((name, default)) = job.description.port else { return };
    let roles = || job.roles.iter().filter(|role| role.replicas > 0 && job.needs_cluster_dns_on_host(role));
    if let Some(role) = roles().find(|role| role.pod.dns_policy == "Default") {
        let text = "the node's resolver knows no replica's name; remove it, or use ClusterFirstWithHostNet";
        review.warn(format!("{}.template.spec.dnsPolicy", job.path_of(role)), text);
    }
    if let Some(role) = roles().find(|role| job.port(role) == default) {
        let text = format!(
            "each pod takes its node's port {default}, so no two pods of any such jobs share a node; \
             to let them, give each job and replica type a port of its own named {name}"
        );
        review.warn(format!("{}.template.spec.hostNetwork", job.path_of(role)), text);
    }
}
