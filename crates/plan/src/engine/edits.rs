//! Edits of the spec that pods which have started will never see.

use super::pass::Pass;
use super::replicas::ReplicaTable;
use crate::model::{Ending, Job, Role};
use crate::observed::Pod;

/// Stands for pods that ran several programs, or one that is not known. No spec has this hash.
const MIXED: u64 = 0;

/// The hash of what a pod runs. One from before that hash existed has only its template's.
fn hash_of(role: &Role, pod: &Pod) -> u64 {
    let has_present_template = pod.template_hash.is_none_or(|hash| hash == role.template_hash);
    pod.spec_hash.unwrap_or_else(|| if has_present_template { role.spec_hash() } else { MIXED })
}

pub(super) fn follow_running(pass: &mut Pass, replicas: &ReplicaTable) {
    let job = pass.job;
    let is_old = |(role, pod): &(usize, &Pod)| {
        let role = &job.roles[*role];
        // Most jobs are never edited, and the hash takes time.
        job.generation != 1 && pod.started && hash_of(role, pod) != role.spec_hash()
    };
    pass.state.unapplied_edit = replicas.live().find(is_old).map(|(_, pod)| {
        format!(
            "the spec was edited after pod {} started, and pods keep the old template until they are replaced; \
             the restart subcommand replaces them all",
            pod.name
        )
    });
}

/// Equal to the job's own hash unless a pod that started was made from another spec.
pub(super) fn hash_of_what_ran(pass: &Pass) -> u64 {
    let job = pass.job;
    let mut hashes = vec![None; job.roles.len()];
    let is_relevant = |pod: &&&Pod| pod.started && !pod.history.is_retired;
    for pod in pass.pods.iter().chain(&pass.departed).filter(is_relevant) {
        if let Some(replica) = job.wanted_replica(&pod.name) {
            let hash = hash_of(&job.roles[replica.role], pod);
            let shared = hashes[replica.role].get_or_insert(hash);
            *shared = if *shared == hash { hash } else { MIXED };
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

/// A finished job has its templates in memory only until a pass has seen their generation.
pub(super) fn follow_finished(pass: &mut Pass, ending: &Ending) {
    if pass.state.generation.is_some_and(|seen| seen != pass.job.generation) {
        let ran = ending.spec_hash.unwrap_or_else(|| hash_of_what_ran(pass));
        pass.state.unapplied_edit = compare_with_what_ran(pass.job, ran);
        pass.state.generation = Some(pass.job.generation);
        pass.must_record = true;
    }
}
