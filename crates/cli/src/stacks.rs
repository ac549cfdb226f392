//! `stacks`: where each rank of a running job is.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::bail;
use training_api::supervision::{Frame, Stack};

use crate::cluster::Target;
use crate::job::replicas::{Replica, replicas};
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
    terminal::remark(&answers.troubles.concat());
    let found = answers
        .given
        .iter()
        .flat_map(|(replica, stacks)| stacks.iter().map(|it| (&*replica.name, it.clone())));
    terminal::print(&grouped(&Vec::from_iter(found)))?;
    Ok(if answers.troubles.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(crate::TROUBLE) })
}

/// The smallest group comes first, since a hang is usually where few ranks are.
fn grouped(found: &[(&str, Stack)]) -> String {
    let mut groups = BTreeMap::<(&[Frame], String), Vec<String>>::new();
    for (pod, stack) in found {
        let name = match stack.rank {
            Some(rank) => format!("rank {rank} ({pod})"),
            None => format!("{pod} (pid {})", stack.pid),
        };
        let condition = if stack.frames.is_empty() { stack.condition() } else { String::new() };
        groups.entry((&stack.frames, condition)).or_default().push(name);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, names)| names.len());
    let texts = groups.iter().map(|((frames, condition), names)| {
        let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
        let more = Some(names.len().saturating_sub(NAMES_SHOWN)).filter(|more| *more > 0);
        let more = more.map(|more| format!(" and {}", count(more, "other"))).unwrap_or_default();
        let lines = frames.iter().map(|Frame { function, file, line }| {
            format!("  {} {}\n", clean(function), paint(FAINT, format!("{file}:{line}")))
        });
        let condition = (!condition.is_empty()).then(|| format!("  {}\n", paint(BAD, condition)));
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
        let mut found = Vec::from_iter((0..10).map(|rank| ("w-0", at(rank, "all_reduce"))));
        found.push(("w-1", at(10, "load\x1b")));
        found.push(("w-2", Stack { pid: 9, state: 'T', ..Stack::default() }));
        let text = terminal::uncoloured(&grouped(&found));
        let start = "w-2 (pid 9)\n  stopped by a signal\n\nrank 10 (w-1)\n  load\\u{1b} /a.py:7\n\nrank 0 (w-0), rank 1";
        assert!(text.starts_with(start) && text.ends_with(" and 2 others\n  all_reduce /a.py:7\n"), "{text}");
    }
}
