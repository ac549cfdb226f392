//! `stacks`: where each rank of a running job is.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::{Api, ResourceExt};
use tokio::io::AsyncReadExt;
use training_api::label;
use training_api::supervision::{Frame, HOME, Stack};

use crate::cluster::{self, Target, refusal_code};
use crate::job::JobName;
use crate::job::replicas::{Replica, main_container, replicas};
use crate::terminal::{self, BAD, BOLD, FAINT, clean, count, paint};

const PODS_AT_ONCE: usize = 32;
const TIME_FOR_A_POD: Duration = Duration::from_secs(20);
const MAX_BYTES: u64 = 16 << 20;
const NAMES_SHOWN: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "The job needs the supervisor, and you need the right to exec into its pods.")]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let job = args.job.find(&cluster).await?;
    let pods = job.pods(&cluster).await?;
    let pods =
        pods.with_context(|| format!("you may not list the pods of namespace {}", cluster.namespace))?;
    let mut replicas = replicas(&job, &pods);
    replicas.retain(Replica::is_running);
    if replicas.is_empty() {
        bail!("{job} is {} and has no running pod", job.state());
    }
    replicas.retain(|replica| {
        replica.pod.is_some_and(|pod| pod.annotations().contains_key(label::OPERATOR_CERTIFICATE))
    });
    if replicas.is_empty() {
        bail!("the pods of {job} have no supervisor; set runPolicy.supervisor to {{}}, and restart the job");
    }

    let api = Api::namespaced(cluster.streams.clone(), &cluster.namespace);
    let asking =
        replicas.iter().filter_map(|replica| Some((replica, replica.pod?, main_container(&job, replica)?)));
    let mut answers = stream::iter(asking)
        .map(async |(replica, pod, container)| {
            let answer = tokio::time::timeout(TIME_FOR_A_POD, ask(&api, &pod.name_any(), container)).await;
            (replica, answer.context("no answer in time").flatten())
        })
        .buffered(PODS_AT_ONCE);
    let (mut found, mut code) = (Vec::new(), ExitCode::SUCCESS);
    while let Some((replica, answer)) = answers.next().await {
        match answer {
            Ok(stacks) => found.extend(stacks.into_iter().map(|stack| (replica.name.as_str(), stack))),
            Err(error) if error.downcast_ref().is_some_and(is_forbidden) => {
                bail!(
                    "you may not exec into the pods of namespace {}; that takes get and create on pods/exec",
                    cluster.namespace
                )
            }
            Err(error) => {
                let why = clean(&cluster::explain(error.as_ref()));
                terminal::remark(&format!("{}: {why}\n", paint(BAD, &replica.name)));
                code = ExitCode::from(crate::TROUBLE);
            }
        }
    }
    terminal::print(&grouped(&found))?;
    Ok(code)
}

fn is_forbidden(error: &kube::Error) -> bool {
    use kube::client::UpgradeConnectionError::ProtocolSwitch;
    refusal_code(error) == Some(403)
        || matches!(error, kube::Error::UpgradeConnection(ProtocolSwitch(code)) if *code == 403)
}

async fn ask(api: &Api<Pod>, pod: &str, container: &str) -> anyhow::Result<Vec<Stack>> {
    let command = [&format!("{HOME}/supervisor"), "agent", "stacks"];
    let mut process =
        api.exec(pod, command, &AttachParams::default().container(container).stderr(false)).await?;
    let mut json = Vec::new();
    process.stdout().context("the command has no output")?.take(MAX_BYTES).read_to_end(&mut json).await?;
    let stacks = serde_json::from_slice(&json).ok();
    stacks.context("its supervisor gave no stacks; it may have just ended, or be from an earlier release")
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
