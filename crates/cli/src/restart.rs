//! `restart`: a new attempt of a running job.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{bail, ensure};
use jiff::Timestamp;
use training_api::{condition, label};

use crate::cluster::Target;
use crate::job::follow::Follower;
use crate::job::{Job, JobName};
use crate::terminal;

const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(crate) async fn run(name: &JobName, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let job = name.find(&cluster).await?;
    match job.status.state() {
        _ if job.is_told_to_suspend() => bail!("{job} is suspended; it starts with new pods when it resumes"),
        condition::SUSPENDED => bail!("{job} has no pods to restart; it waits in its queue"),
        end @ (condition::SUCCEEDED | condition::FAILED) => bail!("{job} has {end}; rerun it as a new job"),
        _ => ensure!(job.status.tracking.is_some(), "this operator has not started {job}"),
    }
    let request = |job: &Job| job.status.tracking.as_ref().map(|tracking| tracking.restart_request.clone());
    let last_request = request(&job);
    job.annotate(&cluster, serde_json::json!({label::RESTART: Timestamp::now()})).await?;

    let mut follower = Follower::of_job(&cluster, job);
    let is_late = !follower.until(LONGEST_WAIT, |job| request(job) != last_request).await?;
    let job = &follower.job;
    ensure!(!follower.is_over(), "{job} ended before it could restart");
    ensure!(!is_late, "the operator has not restarted {job} yet, and will when it can; status may say why");
    terminal::print(&format!("{job} restarts as attempt {}\n", job.status.attempt.unwrap_or(0)))?;
    Ok(ExitCode::SUCCESS)
}
