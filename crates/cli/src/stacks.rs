//! `stacks`: where each rank of a running job is.

use std::process::ExitCode;

use anyhow::bail;
use training_api::supervision::{Frame, Stack};

use crate::cluster::Target;
use crate::job::replicas::{Replica, replicas};
use crate::job::stacks::{StackGroup, grouped};
use crate::job::{JobName, supervisors};
use crate::terminal::{self, BAD, BOLD, FAINT, clean, count, paint};

const NAMES_SHOWN: usize = 8;

#[derive(clap::Args)]
#[command(after_help = supervisors::NEEDS)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let job = args.job.find(&cluster).await?;
    let pods = job.listed_pods(&cluster).await?;
    let replicas = replicas(&job, &pods);
    if !replicas.iter().any(Replica::is_running) {
        bail!("{job} is {} and has no running pod", job.state());
    }
    let answers = supervisors::ask_all::<Vec<Stack>>(&cluster, &job, replicas, "stacks").await?;
    terminal::remark(&String::from_iter(answers.lines_of_trouble()));
    terminal::print(&screen(&grouped(&answers.given)))?;
    Ok(if answers.troubles.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(crate::TROUBLE) })
}

fn screen(groups: &[StackGroup]) -> String {
    let texts = groups.iter().map(|StackGroup { names, frames, condition }| {
        let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
        let more = Some(names.len().saturating_sub(NAMES_SHOWN)).filter(|more| *more > 0);
        let more = more.map(|more| format!(" and {}", count(more, "other"))).unwrap_or_default();
        let lines = frames.iter().map(|Frame { function, file, line }| {
            format!("  {} {}\n", clean(function), paint(FAINT, format!("{file}:{line}")))
        });
        let condition = condition.as_ref().map(|condition| format!("  {}\n", paint(BAD, condition)));
        String::from_iter([paint(BOLD, shown + &more) + "\n"].into_iter().chain(lines).chain(condition))
    });
    Vec::from_iter(texts).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_stacks_are_shown_once_and_the_odd_one_first() {
        let at = |rank, function: &str| Stack {
            rank: Some(rank),
            frames: vec![Frame { function: function.into(), file: "/a.py".into(), line: 7 }],
            ..Stack::default()
        };
        let pods = [
            ("w-0", Vec::from_iter((0..10).map(|rank| at(rank, "all_reduce")))),
            ("w-1", vec![at(10, "load\x1b")]),
            ("w-2", vec![Stack { pid: 9, state: 'T', ..Stack::default() }]),
        ];
        let pods = pods.map(|(name, stacks)| {
            (Replica { name: name.into(), replica_type: "w".into(), pod: None }, stacks)
        });
        let text = terminal::uncoloured(&screen(&grouped(&pods)));
        let start = "w-2 (pid 9)\n  stopped by a signal\n\nrank 10 (w-1)\n  load\\u{1b} /a.py:7\n\nrank 0 (w-0), rank 1";
        assert!(text.starts_with(start) && text.ends_with(" and 2 others\n  all_reduce /a.py:7\n"), "{text}");
    }
}
