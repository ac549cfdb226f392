//! `list`: jobs of all kinds in one table.

use std::process::ExitCode;

use anstyle::Style;
use futures::future::join_all;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;
use training_api::{Kind, brief_duration, condition};

use crate::cluster::{self, Cluster, Target, refusal_code};
use crate::job::Job;
use crate::terminal::{self, BAD, BOLD, BUSY, Format, PLAIN};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// List the jobs of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only jobs with these labels, as in team=vision
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Print the jobs themselves, as a List
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// The order of the jobs
    #[arg(long, value_name = "KEY", default_value = "name")]
    sort_by: Order,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Order {
    Name,
    /// The most time lost to stalls and failures first
    Lost,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let mut jobs = fetch(&cluster, args.all_namespaces, args.selector.as_deref().unwrap_or_default()).await?;
    jobs.sort_by_cached_key(|job| (job.object.namespace(), job.object.name_any(), job.kind));
    let now = Timestamp::now();
    if args.sort_by == Order::Lost {
        jobs.sort_by_key(|job| std::cmp::Reverse(job.seconds_lost(now)));
    }
    if let Some(format) = args.output {
        let items: Vec<_> = jobs.iter().map(|job| &job.object).collect();
        format.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
    } else if jobs.is_empty() {
        let place = if args.all_namespaces {
            "any namespace".into()
        } else {
            format!("namespace {}", cluster.namespace)
        };
        terminal::remark(&format!("No jobs in {}.\n", terminal::clean(&place)));
    } else {
        terminal::print(&table(&jobs, args.all_namespaces, now))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The jobs of every kind that is installed and that the user may list.
pub(crate) async fn fetch(
    cluster: &Cluster,
    is_everywhere: bool,
    selector: &str,
) -> anyhow::Result<Vec<Job>> {
    let namespace = (!is_everywhere).then_some(cluster.namespace.as_str());
    let parameters = ListParams::default().labels(selector);
    let list = async |kind| (kind, cluster::jobs(&cluster.client, kind, namespace).list(&parameters).await);
    let (mut jobs, mut forbidden, mut is_any_served) = (Vec::new(), None, false);
    for (kind, answer) in join_all(Kind::ALL.map(list)).await {
        match answer {
            Ok(objects) => {
                is_any_served = true;
                for object in objects {
                    jobs.push(Job::new(kind, object)?);
                }
            }
            Err(error) if refusal_code(&error) == Some(404) => {}
            Err(error) if refusal_code(&error) == Some(403) => forbidden = forbidden.or(Some(error)),
            Err(error) => return Err(error.into()),
        }
    }
    if !is_any_served {
        let no_kinds =
            || anyhow::anyhow!("this cluster has none of the job kinds; install the operator first");
        return Err(forbidden.map_or_else(no_kinds, Into::into));
    }
    Ok(jobs)
}

fn table(jobs: &[Job], with_namespace: bool, now: Timestamp) -> String {
    let skip = usize::from(!with_namespace);
    let row = |job: &Job| {
        let (style, state) = job.state();
        let row = [
            (PLAIN, job.object.namespace().unwrap_or_default()),
            (BOLD, job.object.name_any()),
            (PLAIN, job.kind.to_string()),
            (style, state.into()),
            (PLAIN, job.running()),
            (PLAIN, job.status.attempt.unwrap_or(0).to_string()),
            (PLAIN, job.restarts().iter().sum::<usize>().to_string()),
            (PLAIN, job.age(now)),
            (PLAIN, lost(job, now)),
            trouble(job),
            (PLAIN, job.status.progress.clone().unwrap_or_default()),
        ];
        row[skip..].to_vec()
    };
    let heading = [
        "NAMESPACE",
        "NAME",
        "KIND",
        "STATE",
        "RUNNING",
        "ATTEMPT",
        "RESTARTS",
        "AGE",
        "LOST",
        "CAUSE",
        "PROGRESS",
    ];
    terminal::table(&heading[skip..], jobs.iter().map(row).collect())
}

/// A plus marks a lower bound.
fn lost(job: &Job, now: Timestamp) -> String {
    let Some(spent) = &job.status.time_spent else { return "-".into() };
    brief_duration(spent.lost_seconds(now)) + if spent.lower_bound { "+" } else { "" }
}

/// Why the job is blocked or has failed, and its warnings.
fn trouble(job: &Job) -> (Style, String) {
    let cause = Some(cause(job)).filter(|cause| !cause.is_empty());
    let warnings = job.status.warnings.iter().map(|warning| warning.reason.clone());
    (if cause.is_some() { BAD } else { BUSY }, Vec::from_iter(cause.into_iter().chain(warnings)).join(","))
}

/// Why the job is blocked or has failed, in a word.
fn cause(job: &Job) -> String {
    match job.status.verdict() {
        Some(end) if end.kind != condition::FAILED => String::new(),
        // Upstream's reasons say no more than that the job failed.
        Some(end) => match job.status.failures.iter().rfind(|failure| !failure.survived) {
            Some(failure) if !failure.reason.is_empty() => failure.reason.clone(),
            _ => end.reason.clone(),
        },
        None => job.status.blocked.as_ref().map(|blocked| blocked.reason.clone()).unwrap_or_default(),
    }
}
