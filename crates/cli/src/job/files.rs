//! Reaches the files of a job's replicas, whether they run or not.

use tokio::signal::unix::{SignalKind, signal};

use super::Job;
use super::helper::{Helper, first_template};
use super::replicas::Replica;
use super::results::{PROJECT, Results};
use super::shell::Shell;
use crate::cluster::Cluster;

#[derive(Debug)]
pub(crate) struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// The way to one replica's files.
pub(crate) struct Site {
    pub replica: String,
    pub pod_name: String,
    pub shell: Shell,
    /// Whether the shell is in the replica's own pod. Any other pod has only what is on the claims.
    pub is_own: bool,
    /// As that other pod sees it.
    working_folder: Option<String>,
    is_submitted: bool,
}

impl Site {
    /// What the replica calls `path`, as the shell sees it. It never begins with a dash.
    pub(crate) fn locate(&self, path: &str) -> String {
        let in_project = path.strip_prefix(PROJECT).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        match (&self.working_folder, in_project.filter(|_| self.is_submitted)) {
            (Some(folder), Some(rest)) => format!("{folder}{rest}"),
            _ if path.starts_with('/') => path.into(),
            (folder, _) => format!("{}/{path}", folder.as_deref().unwrap_or(".")),
        }
    }
}

/// The sites of those `wanted` replicas that can be reached with no new pod. `spare` stands in for those that do
/// not run.
pub(crate) fn sites(cluster: &Cluster, job: &Job, wanted: &[Replica], spare: Option<&Shell>) -> Vec<Site> {
    let results = Results::of(job);
    let usual_folder = first_template(job).and_then(|(_, main)| main["workingDir"].as_str());
    let site = |replica: &Replica| {
        let (own, pod_name) = (Shell::of(cluster, job, replica), replica.pod_name(job));
        let on_claim = results.as_ref().map(|it| format!("{}/{pod_name}", it.path()));
        Some(Site {
            replica: replica.name.clone(),
            is_own: own.is_some(),
            working_folder: on_claim.or(usual_folder.map(String::from)).filter(|_| own.is_none()),
            is_submitted: results.is_some(),
            shell: own.or(spare.cloned())?,
            pod_name,
        })
    };
    wanted.iter().filter_map(site).collect()
}

/// Does `work` with a site for each `wanted` replica. If none of `all` runs, a helper pod serves meanwhile.
pub(crate) async fn with_sites<T>(
    cluster: &Cluster,
    job: &Job,
    [all, wanted]: [&[Replica<'_>]; 2],
    work: impl AsyncFnOnce(Vec<Site>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    // Pods that are about to be stopped would break off the work.
    let will_stay = job.status.verdict().is_none() && !job.is_told_to_suspend();
    let running = all.iter().find_map(|replica| Shell::of(cluster, job, replica));
    if running.is_some() && (will_stay || Results::of(job).is_none()) {
        return work(sites(cluster, job, wanted, running.as_ref())).await;
    }
    let absent =
        |it: &Replica| Replica { name: it.name.clone(), replica_type: it.replica_type.clone(), pod: None };
    let wanted = Vec::from_iter(wanted.iter().map(absent));
    let mut interrupts = signal(SignalKind::interrupt())?;
    let helper = Helper::create(cluster, job).await?;
    let outcome = tokio::select! {
        outcome = async { work(sites(cluster, job, &wanted, Some(&helper.started(cluster).await?))).await } => outcome,
        _ = interrupts.recv() => Err(Interrupted.into()),
    };
    helper.remove().await;
    outcome
}
