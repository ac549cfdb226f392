//! `delete`: jobs, with their pods and their code.

use std::process::ExitCode;

use anyhow::{Context, bail};
use clap_complete::ArgValueCandidates;
use kube::ResourceExt;
use kube::api::DeleteParams;
use training_api::label;

use crate::cluster::{Cluster, Target};
use crate::job::results::Results;
use crate::job::{JobName, suggestions};
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// NAME, or KIND/NAME where jobs of two kinds share the name
    #[arg(value_name = "JOB", required = true, value_parser = JobName::parse, add = ArgValueCandidates::new(suggestions::job_names))]
    jobs: Vec<JobName>,
    /// Also delete the claim that submit made for a job's results
    #[arg(long)]
    results: bool,
}

/// One job that cannot be deleted does not hold up the others.
pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let mut code = ExitCode::SUCCESS;
    for name in &args.jobs {
        if let Err(error) = delete(&cluster, name, args.results).await {
            code = crate::report(&error);
        }
    }
    Ok(code)
}

async fn delete(cluster: &Cluster, name: &JobName, with_results: bool) -> anyhow::Result<()> {
    let job = name.find(cluster).await?;
    job.delete(cluster).await?;
    terminal::print(&format!("{job} deleted\n"))?;
    match Results::of(&job) {
        Some(results) if results.has_own_claim() && with_results => {
            delete_claim(cluster, &results.claim).await?
        }
        Some(results) if results.has_own_claim() => terminal::remark(&format!(
            "Its results stay. To delete them: kubectl delete pvc {} -n {}\n",
            results.claim, cluster.namespace
        )),
        Some(results) => terminal::remark(&format!("Its results stay in {results}.\n")),
        None => {}
    }
    Ok(())
}

async fn delete_claim(cluster: &Cluster, name: &str) -> anyhow::Result<()> {
    let api = cluster.claims();
    let Some(claim) = api.get_opt(name).await? else { return Ok(()) };
    // The job's annotation may have been written by anybody.
    if !claim.labels().contains_key(label::RESULTS) {
        bail!("claim {name} was not made by submit, so it stays");
    }
    api.delete(name, &DeleteParams::default())
        .await
        .with_context(|| format!("cannot delete claim {name}"))?;
    Ok(terminal::print(&format!("persistentvolumeclaim/{name} deleted\n"))?)
}
