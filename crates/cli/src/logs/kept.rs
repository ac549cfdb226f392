//! `logs --attempt`: what the operator kept of the pods that failed first.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use training_plan::kept_logs;

use super::{Args, COLOURS};
use crate::cluster::Cluster;
use crate::job::Job;
use crate::terminal::{self, clean_output, paint};

/// By [`kept_logs::key`].
pub(super) async fn read(cluster: &Cluster, job: &Job) -> anyhow::Result<BTreeMap<String, String>> {
    let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), &cluster.namespace);
    let map = kept_logs::config_map_name(&job.object.name_any(), &job.object.uid().unwrap_or_default());
    let kept = api.get_opt(&map).await.context("cannot read the kept logs")?;
    Ok(kept.and_then(|map| map.data).unwrap_or_default())
}

/// Returns false if the attempt is the present one and has no kept log, so that its pods should be read.
/// `in_pods` names the pods that still have the attempt's whole log.
pub(super) async fn print(
    cluster: &Cluster,
    job: &Job,
    attempt: i32,
    args: &Args,
    in_pods: &[&str],
) -> anyhow::Result<bool> {
    let (name, present) = (job.object.name_any(), job.status.attempt.unwrap_or(0));
    let mut kept = read(cluster, job).await?;
    let (mut text, mut attempts_kept) = (String::new(), Vec::new());
    for failure in kept_logs::failures(&job.status) {
        let Some(log) = kept.remove(&kept_logs::key(failure)) else { continue };
        let replica = failure.pod.strip_prefix(&format!("{name}-")).unwrap_or(&failure.pod);
        attempts_kept.push(format!("{replica} in attempt {}", failure.attempt));
        let names = [replica, replica.rsplit_once('-').map_or(replica, |(replica_type, _)| replica_type)];
        let is_chosen = |choice: &String| names.iter().any(|name| name.eq_ignore_ascii_case(choice));
        if failure.attempt == attempt
            && !in_pods.contains(&&*failure.pod)
            && (args.replica.is_empty() || args.replica.iter().any(is_chosen))
        {
            let lines: Vec<&str> = kept_logs::of_last_attempt(&log).lines().collect();
            let skipped = args.tail.map_or(0, |tail| lines.len().saturating_sub(tail as usize));
            let prefix = paint(COLOURS[0].on_default(), format!("{replica} |"));
            let parts = lines[skipped..].iter().flat_map(|line| terminal::states_of_line(line));
            text.extend(parts.map(|part| format!("{prefix} {}\n", clean_output(part))));
        }
    }
    if text.is_empty() && in_pods.is_empty() && attempt < present && args.tail != Some(0) {
        let others = if attempts_kept.is_empty() { "none".into() } else { attempts_kept.join(", ") };
        bail!(
            "{job} has no such log of attempt {attempt}; the operator keeps those of the latest {} first causes, \
             and has {others}",
            kept_logs::FAILURES
        );
    }
    terminal::print(&text)?;
    Ok(!text.is_empty() || attempt < present)
}
