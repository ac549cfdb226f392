//! Edits of the spec that pods which have started will never see.

use crate::engine::facts::Facts;
use crate::engine::migration::{UNKNOWN_SPEC, spec_hash_of};
use crate::engine::replicas::ReplicaTable;
use crate::model::Job;
use crate::observed::Pod;

pub(crate) fn unapplied_to_running_pods(facts: &Facts, replicas: &ReplicaTable) -> Option<String> {
    let job = facts.job;
    let is_old = |(role, pod): &(usize, &Pod)| {
        let role = &job.roles[*role];
        // Most jobs are never edited, and the hash takes time.
        job.generation != 1 && pod.started && spec_hash_of(role, pod) != role.spec_hash()
    };
    replicas.live().find(is_old).map(|(_, pod)| {
        format!(
            "the spec was edited after pod {} started, and pods keep the old template until they are replaced; \
             the restart subcommand replaces them all",
            pod.name
        )
    })
}

/// Equal to the job's own hash unless a pod that started was made from another spec.
pub(crate) fn hash_of_what_ran(facts: &Facts) -> u64 {
    let job = facts.job;
    let mut hashes = vec![None; job.roles.len()];
    let is_relevant = |pod: &&&Pod| pod.started && !pod.history.is_retired;
    for pod in facts.pods.iter().chain(&facts.departed).filter(is_relevant) {
        if let Some(replica) = job.wanted_replica(&pod.name) {
            let hash = spec_hash_of(&job.roles[replica.role], pod);
            let shared = hashes[replica.role].get_or_insert(hash);
            *shared = if *shared == hash { hash } else { UNKNOWN_SPEC };
        }
    }
    job.spec_hash_from(|role| hashes[role].unwrap_or_else(|| job.roles[role].spec_hash()))
}

pub(crate) fn compare_with_what_ran(job: &Job, ran: u64) -> Option<String> {
    (job.spec_hash() != ran).then(|| {
        "the spec was edited after the job started, so this outcome is that of an earlier spec; \
         delete the job and create it again to run this one"
            .into()
    })
}
