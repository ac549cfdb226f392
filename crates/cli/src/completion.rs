//! Shell completion. The shell asks this program at each Tab, so that it can offer the names of jobs.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::env::Shells;
use clap_complete::{CompleteEnv, CompletionCandidate, Shell, engine};
use kube::ResourceExt;

use crate::args::Cli;
use crate::cluster::{Target, object_name};
use crate::{list, terminal};

/// The shell sets it when it asks.
pub const VARIABLE: &str = "TRAINING_OPERATOR_COMPLETE";
/// The name under which kubectl looks for a plugin's completer.
pub const FOR_KUBECTL: &str = "kubectl_complete-train";
const LONGEST_WAIT: Duration = Duration::from_secs(3);

pub(crate) fn print_script(shell: Shell, program: &str) -> anyhow::Result<ExitCode> {
    let (shells, mut script) = (Shells::builtins(), Vec::new());
    let completer = shells.completer(&shell.to_string()).context("that shell has no completion")?;
    completer.write_registration(
        VARIABLE,
        program,
        program,
        &std::env::current_exe()?.to_string_lossy(),
        &mut script,
    )?;
    terminal::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// Ends the process if a shell is asking.
pub(crate) fn answer_shell() {
    CompleteEnv::with_factory(Cli::command).var(VARIABLE).complete();
}

pub(crate) fn answer_kubectl(args: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let last = args.len().saturating_sub(1);
    let candidates = engine::complete(&mut Cli::command(), args, last, None).unwrap_or_default();
    let lines =
        candidates.iter().map(|candidate| terminal::clean(&candidate.get_value().to_string_lossy()) + "\n");
    terminal::print(&(lines.collect::<String>() + ":0\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// The line is not complete yet, so the parser would refuse it.
fn target_on_line(words: &[String]) -> Target {
    let value = |flags: &[&str]| {
        let apart = words.windows(2).filter(|pair| flags.contains(&&*pair[0])).map(|pair| &*pair[1]);
        let joined =
            words.iter().filter_map(|word| word.split_once('=')).filter(|(flag, _)| flags.contains(flag));
        apart.chain(joined.map(|(_, value)| value)).last().map(String::from)
    };
    Target {
        namespace: value(&["-n", "--namespace"]).and_then(|name| object_name(&name).ok()),
        context: value(&["--context"]),
        kubeconfig: value(&["--kubeconfig"]).map(Into::into),
    }
}

/// None where the cluster does not answer at once.
pub(crate) fn job_names() -> Vec<CompletionCandidate> {
    let words = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let jobs = crate::block_on(async {
        let fetch = async { list::fetch(&target_on_line(&words).connect().await?, false, "").await };
        tokio::time::timeout(LONGEST_WAIT, fetch).await?
    });
    jobs.unwrap_or_default().iter().map(|job| CompletionCandidate::new(job.object.name_any())).collect()
}
