//! Admission rules of PyTorchJob.

use training_api::limits::MAX_REPLICAS;
use training_api::options::{ElasticPolicy, PyTorchOptions};

use super::{INIT_CONTAINER, range};
use crate::framework::{check_injected_container, check_leader, check_name_fits};
use crate::model::Job;
use crate::review::Review;

pub(super) fn check(options: &PyTorchOptions, job: &Job, review: &mut Review) {
    check_leader(job, "Master", false, review);
    if let (Some(_), Some(worker)) = (job.role("Master"), job.role("Worker")) {
        check_injected_container(job, worker, INIT_CONTAINER, review);
    }
    if let Some(text) = options.nproc_per_node.as_deref() {
        let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
        let is_number = !digits.is_empty() && digits.bytes().all(|c| c.is_ascii_digit());
        if text.is_empty() || (is_number && (text.starts_with('-') || digits.bytes().all(|c| c == b'0'))) {
            review.invalid("spec.nprocPerNode", text, "use auto, cpu, gpu or a number of at least 1");
        } else if !is_number && !["auto", "cpu", "gpu"].contains(&text) {
            review.warn(
                "spec.nprocPerNode",
                format!("torchrun may not know {text:?}; use auto, cpu, gpu or a number"),
            );
        }
    }
    let Some(elastic) = &options.elastic_policy else { return };
    if let Some(count) = elastic.n_proc_per_node {
        let path = "spec.elasticPolicy.nProcPerNode";
        review.warn(path, "is deprecated; use spec.nprocPerNode");
        review.at_least(path, Some(count), 1);
        if options.nproc_per_node.as_ref().is_some_and(|newer| *newer != count.to_string()) {
            review.forbidden(path, "it differs from spec.nprocPerNode; remove it");
        }
    }
    check_size(elastic, job, review);
    check_rendezvous(elastic, job, review);
}

fn check_size(elastic: &ElasticPolicy, job: &Job, review: &mut Review) {
    review.at_least("spec.elasticPolicy.minReplicas", elastic.min_replicas, 1);
    review.at_least("spec.elasticPolicy.maxReplicas", elastic.max_replicas, 1);
    let Some(worker) = job.role("Worker") else {
        review.required(format!("{}[Worker]", job.map_path()), "an elastic job needs Workers");
        return;
    };
    let replicas_path = format!("{}.replicas", job.path_of(worker));
    if job.role("Master").is_some() {
        review.warn(
            "spec.elasticPolicy",
            "the Master takes part in the rendezvous and alone decides the outcome; remove it",
        );
        if worker.declared == 0 {
            review.forbidden(&replicas_path, "an elastic job needs at least 1 Worker").only_for_admission();
        }
    }
    if let Some(most) = elastic.max_replicas.filter(|most| *most > 0) {
        if most.unsigned_abs() > MAX_REPLICAS {
            let detail = format!("a job may have at most {MAX_REPLICAS} replicas");
            review.invalid("spec.elasticPolicy.maxReplicas", most, detail).only_for_admission();
        }
        // A stored job runs well until it grows that far.
        let errors_before = review.errors.len();
        check_name_fits(job, worker, most, review);
        review.errors[errors_before..].iter_mut().for_each(|error| error.only_for_admission());
    }
    let (least, most) = range(elastic, worker.replicas);
    if least > most {
        review.invalid(
            "spec.elasticPolicy.minReplicas",
            least,
            format!("must not be above maxReplicas, {most}"),
        );
    } else if !(least..=most).contains(&worker.replicas.into()) {
        review.warn(replicas_path, format!("is outside the elastic range, {least} to {most}"));
    }
    if least == most && elastic.metrics.as_ref().is_some_and(|metrics| !metrics.is_empty()) {
        review.warn("spec.elasticPolicy.metrics", "nothing can scale while minReplicas equals maxReplicas");
    }
}

fn check_rendezvous(elastic: &ElasticPolicy, job: &Job, review: &mut Review) {
    review.at_least("spec.elasticPolicy.maxRestarts", elastic.max_restarts, 0);
    if let Some(port) = elastic.rdzv_port.filter(|port| !(1..=65535).contains(port)) {
        review.invalid("spec.elasticPolicy.rdzvPort", port, "must be from 1 to 65535");
    }
    for (position, entry) in elastic.rdzv_conf.iter().flatten().enumerate() {
        if entry.key.as_deref().unwrap_or_default().is_empty() {
            review.invalid(
                format!("spec.elasticPolicy.rdzvConf[{position}].key"),
                "",
                "every entry needs a key",
            );
        }
    }
    let path = "spec.elasticPolicy.rdzvBackend";
    match elastic.rdzv_backend.as_deref() {
        Some("etcd" | "etcd-v2") if elastic.rdzv_host.is_none() => {
            review.warn(path, "nothing runs etcd on Worker 0; set spec.elasticPolicy.rdzvHost");
        }
        None | Some("c10d" | "etcd" | "etcd-v2") => {}
        Some(other) => {
            review.warn(path, format!("torchrun may not know {other:?}; use c10d, etcd or etcd-v2"))
        }
    }
    if elastic.rdzv_id.is_some() && elastic.rdzv_host.is_some() && job.policy.on_failure().is_some() {
        let text = "torchrun closes this rendezvous at a failure, so no restart can join it; remove it, and each \
                    attempt gets its own";
        review.warn("spec.elasticPolicy.rdzvId", text);
    }
    if elastic.standalone == Some(true) && job.total_replicas() > 1 {
        review
            .warn("spec.elasticPolicy.standalone", "each pod trains on its own; remove it to train together");
    }
}
