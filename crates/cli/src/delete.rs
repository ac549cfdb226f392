//! `delete`: a job, with its pods and its code.

use std::process::ExitCode;

use crate::cluster::Target;
use crate::job::JobName;
use crate::terminal;

pub(crate) async fn run(name: &JobName, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let job = name.find(&cluster).await?;
    job.delete(&cluster).await?;
    terminal::print(&format!("{job} deleted\n"))?;
    Ok(ExitCode::SUCCESS)
}
