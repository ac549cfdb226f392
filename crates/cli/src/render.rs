//! `render`: the objects that the operator would create for a job.

use std::path::PathBuf;
use std::process::ExitCode;

use training_api::ServiceMode;
use training_plan::{GangScheduler, Settings};

use crate::cluster::Target;
use crate::manifest::{self, Severity};
use crate::policy;
use crate::terminal::{self, Format, clean};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// YAML documents, or one JSON List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    /// As the operator's flag
    #[arg(long, value_name = "NAME")]
    gang_scheduler_name: Option<String>,
    /// As the operator's flag
    #[arg(long, value_name = "IMAGE")]
    agent_image: Option<String>,
    /// As the operator's flag
    #[arg(long, value_name = "IMAGE", default_value = "training-operator")]
    supervisor_image: String,
    /// As the operator's flag
    #[arg(long, value_name = "MODE", default_value = "PerReplica")]
    default_service_mode: ServiceMode,
    /// As the operator's flag
    #[arg(long, value_name = "POLICY", default_value = "{}")]
    default_run_policy: String,
}

pub(crate) fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let checked = manifest::check(&args.paths)?;
    checked.remarks.iter().for_each(|remark| terminal::remark(&remark.display()));
    if checked.count(Severity::Error) > 0 {
        return Ok(ExitCode::FAILURE);
    }
    anyhow::ensure!(!checked.valid.is_empty(), "the input holds no training job");
    let settings = Settings {
        gang: args.gang_scheduler_name.as_deref().and_then(GangScheduler::from_flag),
        agent_image: args.agent_image.clone(),
        supervisor_image: Some(args.supervisor_image.clone()).filter(|image| !image.is_empty()),
        default_service_mode: args.default_service_mode,
        default_run_policy: training_plan::read_defaults(
            &args.default_run_policy,
            args.agent_image.is_some() || !args.supervisor_image.is_empty(),
        )
        .map_err(|error| anyhow::anyhow!("--default-run-policy: {error}"))?,
        ..Settings::default()
    };
    let mut jobs = Vec::new();
    for (kind, mut job) in checked.valid {
        let own = job["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
        let namespace = match (own, target.namespace.as_deref()) {
            (Some(own), Some(asked)) if own != asked => {
                anyhow::bail!("the job {} is in namespace {own}, not {asked}", job["metadata"]["name"])
            }
            (own, asked) => own.or(asked).unwrap_or("default").to_string(),
        };
        job["metadata"]["namespace"] = namespace.into();
        if job["spec"]["runPolicy"]["suspend"] == true {
            job["spec"]["runPolicy"]["suspend"] = false.into();
        }
        let made = training_plan::render(kind, &job, &settings);
        jobs.push(made.map_err(|review| anyhow::anyhow!(review.message()))?);
        let (entries, skipped) = training_plan::rendered_policy(kind, &job, &settings);
        for text in skipped.iter().map(|why| clean(why) + "\n").chain(policy::table(&entries)) {
            terminal::remark(&format!(
                "{}/{}:\n{text}",
                kind.singular(),
                clean(job["metadata"]["name"].as_str().unwrap_or_default())
            ));
        }
    }
    // Each object is built as it is printed: a TFJob's pods take memory in the square of their number.
    args.output.print_all(jobs.into_iter().flatten())?;
    Ok(ExitCode::SUCCESS)
}
