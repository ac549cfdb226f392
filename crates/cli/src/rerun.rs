//! `rerun`: the same job again, as a new one.

use std::process::ExitCode;

use kube::ResourceExt;
use serde_json::json;

use crate::cluster::{Target, object_name};
use crate::job::JobName;
use crate::submit::launch::{self, Launch};
use crate::terminal::{self, BUSY, paint};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
    /// The new job's name, in place of a fresh one
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// Print the job's name and return, without following it
    #[arg(short, long)]
    detach: bool,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let old = args.job.find(&cluster).await?;
    if old.status.verdict().is_none() && !old.is_told_to_suspend() {
        let text = "has not ended, and the new job will write to the same volumes";
        terminal::remark(&format!("{}: {old} {text}\n", paint(BUSY, "warning")));
    }
    let name =
        args.name.clone().unwrap_or_else(|| launch::fresh_name(launch::stem_of(&old.object.name_any())));
    let (kind, spec) = (old.kind, old.spec());
    let mut job = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": name}, "spec": spec});
    job["spec"]["runPolicy"]["suspend"] = false.into();
    launch::copy_marks(&json!(old.object), &mut job);
    Launch::new(kind, job, launch::code_of(&old, &cluster).await?).start(&cluster, args.detach).await
}
