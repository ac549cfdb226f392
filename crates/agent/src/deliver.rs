//! The MPI launcher's init container: installs this binary as `kubectl`, then holds `mpirun` back
//! until the workers can take an exec.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    core::PartialObjectMeta,
    runtime::watcher::{self, Event},
};
use tokio::time::{MissedTickBehavior, interval, sleep};
use training_api::label;

/// How often the hostfile is read again, since the job may be scaled during the wait.
const TICK: Duration = Duration::from_secs(1);
/// Keeps a list of hundreds of workers within an init container's memory.
const PAGE_SIZE: u32 = 100;
const NAMES_SHOWN: usize = 5;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The directory that gets `kubectl`
    #[arg(long, value_name = "DIRECTORY")]
    to: PathBuf,
    /// The MPI hostfile, which names the worker pods
    #[arg(long, value_name = "FILE")]
    hostfile: PathBuf,
    /// The MPIJob's name
    #[arg(long)]
    job: String,
    /// Start once this many workers run, in place of all
    #[arg(long, value_name = "WORKERS")]
    enough: Option<usize>,
}

pub(crate) async fn run(Args { to, hostfile, job, enough }: Args) -> anyhow::Result<()> {
    install(&to).with_context(|| format!("cannot install {} in {}", crate::KUBECTL, to.display()))?;
    let read_workers = || {
        let text =
            fs::read_to_string(&hostfile).with_context(|| format!("cannot read {}", hostfile.display()))?;
        anyhow::Ok(workers(&text, &job))
    };
    let mut wanted = read_workers()?;
    if wanted.is_empty() {
        println!("the job has no workers to wait for");
        return Ok(());
    }

    let pods: Api<PartialObjectMeta<Pod>> = Api::default_namespaced(crate::connect().await?);
    let selection = watcher::Config::default()
        .labels(&format!("{}={job},{}=mpijob-controller", label::JOB_NAME, label::OPERATOR_NAME))
        .fields("status.phase=Running")
        .page_size(PAGE_SIZE);
    let mut events = pin!(watcher::watcher(pods, selection));
    let mut running = RunningPods::default();
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut last_progress, mut last_trouble) = (String::new(), String::new());
    while running.missing(&wanted).len() > enough.map_or(0, |enough| wanted.len().saturating_sub(enough)) {
        tokio::select! {
            Some(event) = events.next() => match event {
                Ok(event) => running.observe(event),
                // A new RoleBinding takes a moment to count, so even a refusal is worth another try.
                Err(error) => {
                    say_once(&mut last_trouble, format!("cannot see the workers yet: {}", describe(&error)));
                    sleep(TICK).await;
                }
            },
            _ = ticks.tick() => {
                wanted = read_workers()?;
                let missing = running.missing(&wanted);
                if !missing.is_empty() {
                    say_once(&mut last_progress, progress(&missing, wanted.len()));
                }
            }
        }
    }
    println!("{} of {} workers run", wanted.len() - running.missing(&wanted).len(), wanted.len());
    Ok(())
}

/// Renames the copy into place, so that a restarted container never finds half a binary.
fn install(directory: &Path) -> std::io::Result<()> {
    let partial = directory.join(".kubectl.partial");
    fs::copy(std::env::current_exe()?, &partial)?;
    // The launcher's own container may run as another user.
    fs::set_permissions(&partial, fs::Permissions::from_mode(0o755))?;
    fs::rename(partial, directory.join(crate::KUBECTL))
}

/// The hosts other than the launcher, which is listed when it has GPUs and cannot wait for itself.
fn workers(hostfile: &str, job: &str) -> Vec<String> {
    let launcher = format!("{job}-launcher");
    let hosts = hostfile.lines().filter_map(|line| line.split_whitespace().next());
    hosts.filter(|host| !host.starts_with('#') && *host != launcher).map(str::to_owned).collect()
}

/// The job's pods that are in phase Running and not terminating.
#[derive(Default)]
struct RunningPods(HashSet<String>);

impl RunningPods {
    fn observe(&mut self, event: Event<PartialObjectMeta<Pod>>) {
        match event {
            Event::Init => self.0.clear(),
            Event::InitDone => {}
            Event::InitApply(pod) | Event::Apply(pod) if pod.metadata.deletion_timestamp.is_none() => {
                self.0.insert(pod.name_any());
            }
            Event::InitApply(pod) | Event::Apply(pod) | Event::Delete(pod) => {
                self.0.remove(&pod.name_any());
            }
        }
    }

    fn missing<'a>(&self, wanted: &'a [String]) -> Vec<&'a str> {
        wanted.iter().filter(|name| !self.0.contains(*name)).map(String::as_str).collect()
    }
}

fn progress(missing: &[&str], total: usize) -> String {
    let (shown, others) = missing.split_at(missing.len().min(NAMES_SHOWN));
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    format!("waiting for {} of {total} workers to run: {}{more}", missing.len(), shown.join(", "))
}

fn say_once(last: &mut String, line: String) {
    if *last != line {
        println!("{line}");
        *last = line;
    }
}

fn describe(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => crate::describe(cause),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

    use super::*;

    fn pod(name: &str) -> PartialObjectMeta<Pod> {
        let mut pod = PartialObjectMeta::<Pod>::default();
        pod.metadata.name = Some(name.into());
        pod
    }

    fn terminating(name: &str) -> PartialObjectMeta<Pod> {
        let mut pod = pod(name);
        pod.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        pod
    }

    #[test]
    fn reads_the_workers_of_a_hostfile() {
        let cases: [(&str, &[&str]); 4] = [
            ("", &[]),
            ("owl-launcher slots=8\n", &[]),
            ("owl-launcher slots=8\nowl-worker-0 slots=8\n", &["owl-worker-0"]),
            ("# note\n\n  owl-worker-0\r\nowl-worker-1 slots=1", &["owl-worker-0", "owl-worker-1"]),
        ];
        for (hostfile, expected) in cases {
            assert_eq!(workers(hostfile, "owl"), expected, "{hostfile:?}");
        }
    }

    #[test]
    fn counts_only_pods_that_still_run() {
        let cases: [(_, &[&str]); 6] = [
            (vec![], &["a", "b"]),
            (vec![Event::InitApply(pod("a")), Event::Apply(pod("b")), Event::Apply(pod("c"))], &[]),
            (vec![Event::InitApply(terminating("a")), Event::Apply(pod("b"))], &["a"]),
            (vec![Event::Apply(pod("a")), Event::Apply(terminating("a"))], &["a", "b"]),
            (vec![Event::Apply(pod("a")), Event::Delete(pod("a")), Event::Apply(pod("b"))], &["a"]),
            (vec![Event::Apply(pod("a")), Event::Init, Event::InitApply(pod("b"))], &["a"]),
        ];
        let wanted = ["a".to_owned(), "b".to_owned()];
        for (events, expected) in cases {
            let mut running = RunningPods::default();
            events.into_iter().for_each(|event| running.observe(event));
            assert_eq!(running.missing(&wanted), expected);
        }
    }

    #[test]
    fn names_the_first_few_missing_workers() {
        assert_eq!(progress(&["a"], 2), "waiting for 1 of 2 workers to run: a");
        assert_eq!(
            progress(&["a", "b", "c", "d", "e", "f", "g"], 300),
            "waiting for 7 of 300 workers to run: a, b, c, d, e and 2 more"
        );
    }
}
