//! `usage`: the GPU hours of the jobs that exist, and where they went.

use std::process::ExitCode;

use jiff::Timestamp;

use crate::cluster::Target;
use crate::job::usage::{Accounts, Grouping, Usage, UsageView};
use crate::job::view::JobView;
use crate::job::{self, Scope};
use crate::terminal::{self, BOLD, FAINT, Format, PLAIN, paint};

const CAUSES_SHOWN: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    scope: Scope,
    /// What to add the jobs up by
    #[arg(long, value_name = "KEY", default_value = "namespace")]
    by: Grouping,
    /// Print the figures in GPU-seconds, with all causes
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let (jobs, now) = (job::list(&cluster, &args.scope).await?, Timestamp::now());
    let mut accounts = Accounts::by(args.by);
    jobs.iter().for_each(|job| accounts.add(&JobView::of(job, &[]), now));
    let view = accounts.into_view();
    match args.output {
        Some(format) => format.print(&view)?,
        None if view.groups.is_empty() => {
            terminal::remark(&format!("No job in {} has held a GPU.\n", args.scope.place(&cluster)))
        }
        None => terminal::print(&table(&view, args.by))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn hours(seconds: i64) -> String {
    let hours = seconds as f64 / 3600.0;
    format!("{hours:.*}", if hours < 10.0 { 2 } else { usize::from(hours < 100.0) })
}

fn table(view: &UsageView, by: Grouping) -> String {
    let row = |name: &str, usage: &Usage| {
        let share =
            |seconds: i64| format!("{:.0}%", seconds as f64 * 100.0 / usage.held_seconds.max(1) as f64);
        let mut causes = Vec::from_iter(&usage.lost_by_cause);
        causes.sort_by_key(|(_, seconds)| std::cmp::Reverse(**seconds));
        let causes = causes.iter().take(CAUSES_SHOWN).map(|(cause, it)| format!("{cause} {}", hours(**it)));
        let bound = if usage.lower_bound { "+" } else { "" };
        vec![
            (BOLD, if name.is_empty() { "-".into() } else { name.into() }),
            (PLAIN, usage.jobs.to_string()),
            (PLAIN, usage.gpus.to_string()),
            (PLAIN, hours(usage.held_seconds)),
            (PLAIN, format!("{} ({})", hours(usage.kept_seconds), share(usage.kept_seconds))),
            (PLAIN, hours(usage.overhead_seconds)),
            (PLAIN, format!("{}{bound} ({})", hours(usage.lost_seconds), share(usage.lost_seconds))),
            (PLAIN, Vec::from_iter(causes).join(", ")),
        ]
    };
    let total = (view.groups.len() > 1).then(|| row("total", &view.total));
    let rows = view.groups.iter().map(|group| row(&group.name, group)).chain(total);
    let key = format!("{by:?}").to_uppercase();
    let heading = [&*key, "JOBS", "GPUS NOW", "GPU HOURS", "KEPT", "OVERHEAD", "LOST", "LOST TO"];
    let note = view.total.lower_bound.then(|| {
        paint(FAINT, "A plus marks a lower bound, since the operator cannot see the steps of some jobs.")
            + "\n"
    });
    terminal::table(&heading, rows.collect()) + &note.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use training_api::{Kind, label};

    use super::*;
    use crate::job::Job;

    #[test]
    fn owners_are_added_up_with_the_present_activity() {
        let mut accounts = Accounts::by(Grouping::Owner);
        let mut add = |owner: Option<&str>, activity: &str, account: Value| {
            let metadata =
                json!({"annotations": owner.map(|it| json!({label::SUBMITTED_BY: it})).unwrap_or(json!({}))});
            let status = json!({"timeSpent": {"activity": activity}, "gpuTime": account});
            let object = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
            accounts
                .add(&JobView::of(&Job::new(Kind::Jax, object).unwrap(), &[]), Timestamp::constant(3600, 0));
        };
        let seconds = json!({"starting": 36_000, "recovering": 72_000, "repeated": 7200});
        add(
            Some("ada"),
            "Training",
            json!({"held": 512, "seconds": seconds, "lostByCause": {"NodeLost": 79_200}}),
        );
        add(Some("ada"), "Queued", json!({"held": 8}));
        add(None, "Stalled", json!({"held": 1, "presentCause": "Stalled"}));
        add(Some("bo"), "Training", Value::Null);
        let expected = "OWNER   JOBS   GPUS NOW   GPU HOURS   KEPT        OVERHEAD   LOST          LOST TO
ada     2      520        550         510 (93%)   10.0       30.0 (5%)     NodeLost 22.0, WaitingForPods 8.00
-       1      1          1.00        0.00 (0%)   0.00       1.00 (100%)   Stalled 1.00
total   3      521        551         510 (93%)   10.0       31.0 (6%)     NodeLost 22.0, WaitingForPods 8.00, Stalled 1.00
";
        assert_eq!(terminal::uncoloured(&table(&accounts.into_view(), Grouping::Owner)), expected);
    }
}
