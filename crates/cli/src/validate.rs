//! `validate`: the cluster's verdicts, without a cluster.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::manifest::{self, Severity};
use crate::terminal::{self, BAD, Format, GOOD, count, paint};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Exit with 1 on warnings too
    #[arg(long)]
    warnings_as_errors: bool,
    /// Print the errors and warnings as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let checked = manifest::check(&args.paths)?;
    let (errors, warnings) = (checked.count(Severity::Error), checked.count(Severity::Warning));
    let passes = errors == 0 && (warnings == 0 || !args.warnings_as_errors);
    if let Some(format) = args.output {
        format.print(&checked.remarks)?;
    } else {
        let mut text: String = checked.remarks.iter().map(manifest::Remark::display).collect();
        let mut jobs = count(checked.valid.len() + checked.invalid, "job");
        if checked.runtimes > 0 {
            jobs += &format!(" and {}", count(checked.runtimes, "runtime"));
        }
        let summary = format!("{jobs} checked: {}, {}", count(errors, "error"), count(warnings, "warning"));
        text += &paint(if passes { GOOD } else { BAD }, summary);
        if checked.others > 0 {
            text += &format!(" ({} skipped)", count(checked.others, "other object"));
        }
        terminal::print(&(text + "\n"))?;
    }
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
