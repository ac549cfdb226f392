//! The names of jobs, for a shell that completes a command.

use std::time::Duration;

use clap_complete::CompletionCandidate;
use kube::ResourceExt;

use crate::cluster::{Target, object_name};

const LONGEST_WAIT: Duration = Duration::from_secs(3);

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

/// Empty if the cluster does not answer at once.
pub(crate) fn job_names() -> Vec<CompletionCandidate> {
    let words = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let jobs = crate::block_on(async {
        let fetch =
            async { super::list(&target_on_line(&words).connect().await?, &super::Scope::default()).await };
        tokio::time::timeout(LONGEST_WAIT, fetch).await?
    });
    jobs.unwrap_or_default().iter().map(|job| CompletionCandidate::new(job.object.name_any())).collect()
}
