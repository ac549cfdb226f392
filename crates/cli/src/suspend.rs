//! `suspend` and `resume`.

use std::process::ExitCode;

use crate::cluster::Target;
use crate::job::JobName;
use crate::terminal::{self, BUSY, clean, paint};

pub(crate) async fn run(name: &JobName, suspend: bool, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let job = name.find(&cluster).await?;
    if let Some(end) = job.status.verdict() {
        anyhow::bail!("{job} has {}, and a job that has ended stays so", end.kind);
    }
    if job.is_told_to_suspend() == suspend {
        terminal::print(&format!("{job} is {} suspended\n", if suspend { "already" } else { "not" }))?;
        return Ok(ExitCode::SUCCESS);
    }
    job.set_suspended(&cluster, suspend).await?;
    terminal::print(&format!("{job} {}\n", if suspend { "suspended" } else { "resumed" }))?;
    // Kueue leaves `suspend` alone where the operator makes the Workload.
    if let Some(queue) =
        job.queue().filter(|_| job.status.tracking.as_ref().is_none_or(|it| it.workload == 0))
    {
        terminal::remark(&format!(
            "{}: Kueue decides when a job of queue {} runs, and may undo this; set spec.active of its Workload instead\n",
            paint(BUSY, "warning"),
            clean(queue)
        ));
    }
    Ok(ExitCode::SUCCESS)
}
