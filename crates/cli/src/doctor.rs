//! `doctor`: `gather` reads an installation into `Facts`, and `diagnose` judges them without I/O.

mod diagnose;
mod dial;
mod dry_run;
mod facts;
mod gather;
mod kueue;
mod needs;
mod runtimes;
pub(crate) mod setup;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use self::diagnose::{Finding, Level, Shell};
use crate::cluster::{Target, object_name};
use crate::duration::duration;
use crate::terminal::{self, ACCENT, BAD, BOLD, BUSY, FAINT, Format, GOOD, clean, count, paint};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Check only the operator with this Deployment
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    deployment: Option<String>,
    /// Keep checking for this long until there is no problem, as in 60s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
    /// Print the findings as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let shell = Shell::new(target);
    let began = Instant::now();
    let findings = loop {
        let facts = gather::gather(&cluster, target.namespace.as_deref(), args.deployment.as_deref()).await?;
        let findings = diagnose::diagnose(&facts, &shell);
        if number(&findings, Level::Problem) == 0 || began.elapsed() >= args.wait.unwrap_or_default() {
            break findings;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    match args.output {
        Some(format) => format.print(&findings)?,
        None => terminal::print(&report(&findings))?,
    }
    Ok(if number(&findings, Level::Problem) == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn number(findings: &[Finding], level: Level) -> usize {
    findings.iter().filter(|finding| finding.level == level).count()
}

fn report(findings: &[Finding]) -> String {
    let mut text = String::new();
    for group in findings.chunk_by(|a, b| a.subject == b.subject) {
        text += &format!("{}\n", paint(BOLD, &group[0].subject));
        for finding in group {
            let level = match finding.level {
                Level::Ok => paint(GOOD, "ok     "),
                Level::Skipped => paint(FAINT, "skipped"),
                Level::Warning => paint(BUSY, "warning"),
                Level::Problem => paint(BAD, "problem"),
            };
            text += &format!("  {level}  {:<14}  {}\n", finding.check, clean(&finding.message));
            for (label, command) in [("cure:", &finding.cure), ("look:", &finding.look)] {
                if let Some(command) = command {
                    text += &format!("{label:>25}  {}\n", paint(ACCENT, command));
                }
            }
        }
        text.push('\n');
    }
    let [problems, warnings, skipped] =
        [Level::Problem, Level::Warning, Level::Skipped].map(|level| number(findings, level));
    let mut summary = format!("{}, {}", count(problems, "problem"), count(warnings, "warning"));
    if skipped > 0 {
        summary += &format!(", {} skipped", count(skipped, "check"));
    }
    text + &paint(if problems == 0 { GOOD } else { BAD }, summary) + "\n"
}
