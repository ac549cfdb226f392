//! `list`: jobs of all kinds in one table.

use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use training_api::brief_duration;

use crate::cluster::{Cluster, Target, explain};
use crate::job::view::JobView;
use crate::job::{self, Job, Scope};
use crate::terminal::{self, BAD, BOLD, BUSY, Format, PLAIN, paint, span};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    scope: Scope,
    /// Print the jobs themselves, as a List
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Keep the table up to date
    #[arg(short, long, conflicts_with = "output")]
    watch: bool,
    /// The order of the jobs
    #[arg(long, value_name = "KEY", default_value = "name")]
    sort_by: SortKey,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum SortKey {
    Name,
    /// The most time lost to stalls, failures and repeated steps first
    Lost,
}

async fn sorted_jobs(cluster: &Cluster, args: &Args) -> anyhow::Result<Vec<Job>> {
    let mut jobs = job::list(cluster, &args.scope).await?;
    jobs.sort_by_cached_key(|job| (job.object.namespace(), job.object.name_any(), job.kind));
    let now = Timestamp::now();
    if args.sort_by == SortKey::Lost {
        jobs.sort_by_key(|job| {
            std::cmp::Reverse(job.status.time_spent.as_ref().map(|spent| spent.lost_seconds(now)))
        });
    }
    Ok(jobs)
}

/// Into a pipe, it prints the table whenever more than the clock has changed. It outlasts an outage.
async fn watch(cluster: &Cluster, args: &Args, mut jobs: Vec<Job>) -> anyhow::Result<ExitCode> {
    let (mut shown, mut trouble) = (String::new(), String::new());
    loop {
        let draw = |now| table(&jobs, args.scope.all_namespaces, now) + &trouble;
        if terminal::is_interactive() {
            terminal::steer(terminal::CLEAR_SCREEN)?;
            terminal::print(&draw(Timestamp::now()))?;
        } else if std::mem::replace(&mut shown, draw(Timestamp::UNIX_EPOCH)) != shown {
            terminal::print(&(draw(Timestamp::now()) + "\n"))?;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
        match sorted_jobs(cluster, args).await {
            Ok(latest) => (jobs, trouble) = (latest, String::new()),
            Err(error) => {
                trouble = paint(BUSY, format!("This may be out of date: {}", explain(error.as_ref()))) + "\n"
            }
        }
    }
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let (jobs, now) = (sorted_jobs(&cluster, args).await?, Timestamp::now());
    if args.watch {
        return watch(&cluster, args, jobs).await;
    }
    if let Some(format) = args.output {
        let items: Vec<_> = jobs.iter().map(|job| &job.object).collect();
        format.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
    } else if jobs.is_empty() {
        terminal::remark(&format!("No jobs in {}.\n", args.scope.place(&cluster)));
    } else {
        terminal::print(&table(&jobs, args.scope.all_namespaces, now))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn table(jobs: &[Job], with_namespace: bool, now: Timestamp) -> String {
    let skip = usize::from(!with_namespace);
    let row = |job: &Job| {
        let view = JobView::of(job, &[]);
        let row = [
            (PLAIN, view.namespace.clone()),
            (BOLD, view.name.clone()),
            (PLAIN, view.kind.into()),
            (view.tone.style(), view.state.into()),
            (PLAIN, format!("{}/{}", view.running, view.wanted)),
            (PLAIN, view.attempt.to_string()),
            (PLAIN, (view.restarts + view.container_restarts).to_string()),
            (PLAIN, view.created.map(|created| span(created, now)).unwrap_or_default()),
            (PLAIN, lost(&view, now)),
            (PLAIN, gpus(&view)),
            (if view.cause.is_some() { BAD } else { BUSY }, view.trouble_words().join(",")),
            (PLAIN, view.progress.unwrap_or_default()),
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
        "GPUS",
        "CAUSE",
        "PROGRESS",
    ];
    terminal::table(&heading[skip..], jobs.iter().map(row).collect())
}

/// A plus marks a lower bound.
fn lost(view: &JobView, now: Timestamp) -> String {
    let Some(spent) = &view.time_spent else { return "-".into() };
    brief_duration(spent.lost_seconds(now)) + if spent.lower_bound { "+" } else { "" }
}

/// Those that it holds, out of those that its replicas ask for.
fn gpus(view: &JobView) -> String {
    match (view.held_gpus(), view.wanted_gpus) {
        (0, 0) => "-".into(),
        (held, wanted) => format!("{held}/{wanted}"),
    }
}
