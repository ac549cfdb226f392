//! What runs inside job pods: two init containers that wait for peers, the part of `kubectl exec`
//! that `mpirun` uses to start its daemons, and the commands of the supervisor.
//!
//! A launcher runs one `kubectl` process per worker, so each command keeps to a single-threaded runtime.

mod deliver;
mod exec;
mod wait_dns;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// The name under which the binary stands in for kubectl.
const KUBECTL: &str = "kubectl";

/// Commands that the operator adds to job pods
#[derive(Debug, Parser)]
#[command(name = "agent", bin_name = "training-operator agent")]
enum Agent {
    /// Wait until a host name resolves
    WaitDns(wait_dns::Args),
    /// Install the exec agent for an MPI launcher, then wait until its workers run
    Deliver(deliver::Args),
    /// Copy the supervisor into a volume of the pod
    InstallSupervisor {
        #[arg(long, value_name = "FOLDER", default_value = training_api::supervision::HOME)]
        to: PathBuf,
    },
    /// Run a container's command under the supervisor
    Supervise(Box<training_supervisor::Args>),
    /// Print the stacks of the processes under this container's supervisor, as JSON
    Stacks,
    /// Print the steps and phases of the ranks under this container's supervisor, as JSON
    Steps,
    /// Do nothing until the container is stopped
    Idle,
    /// Print the addresses of a host
    LookUp { host: String },
}

/// The training operator's stand-in for kubectl; it only runs commands in pods
#[derive(Debug, Parser)]
#[command(name = KUBECTL)]
enum Kubectl {
    /// Run a command in a pod of this namespace, and exit as it does
    Exec(exec::Args),
}

/// Runs `PROGRAM agent COMMAND…`, or `kubectl exec …` when the program is named `kubectl`.
pub fn main(args: Vec<OsString>) -> ExitCode {
    let is_kubectl = args.first().is_some_and(|program| Path::new(program).ends_with(KUBECTL));
    let outcome = if is_kubectl {
        let Kubectl::Exec(args) = Kubectl::parse_from(args);
        block_on(exec::run(args))
    } else {
        match Agent::parse_from(args.into_iter().skip(1)) {
            Agent::WaitDns(args) => block_on(until_stopped(wait_dns::run(args))),
            Agent::Deliver(args) => block_on(until_stopped(deliver::run(args))),
            Agent::InstallSupervisor { to } => training_supervisor::install(&to).map(|()| ExitCode::SUCCESS),
            Agent::Supervise(args) => block_on(training_supervisor::supervise(*args)),
            Agent::Idle => block_on(until_stopped(std::future::pending())),
            Agent::Steps => training_supervisor::print_steps().map(|()| ExitCode::SUCCESS),
            Agent::Stacks => training_supervisor::print_stacks().map(|()| ExitCode::SUCCESS),
            Agent::LookUp { host } => {
                training_supervisor::print_addresses(&host).map(|()| ExitCode::SUCCESS).map_err(Into::into)
            }
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn block_on(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup in flight cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Process 1 of a container ignores signals that it does not handle, so without this a waiting pod
/// would keep its GPUs for its whole grace period.
async fn until_stopped(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        outcome = work => outcome.map(|()| ExitCode::SUCCESS),
        _ = terminate.recv() => Ok(ExitCode::from(143)),
        _ = interrupt.recv() => Ok(ExitCode::from(130)),
    }
}

/// Finds credentials as kubectl does: a kubeconfig if there is one, else the pod's service account.
async fn connect() -> anyhow::Result<kube::Client> {
    let config = kube::Config::infer().await.map_err(|error| {
        anyhow::anyhow!(
            "no credentials for the API server; the launcher pod needs its service account token, \
             so leave automountServiceAccountToken unset or true ({error})"
        )
    })?;
    kube::Client::try_from(config).context("cannot set up a client for the API server")
}

/// The API server's own words for a refusal, and the innermost cause of anything else.
fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.trim().to_owned(),
        other => format!("cannot talk to the API server: {}", root_cause(other)),
    }
}

fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_commands_that_the_operator_injects() {
        for line in [
            "agent wait-dns owl-master-0",
            "agent wait-dns owl-master-0 --max-tries 100",
            "agent deliver --to /opt/kube --hostfile /etc/mpi/hostfile --job owl",
            "agent deliver --to /opt/kube --hostfile /etc/mpi/hostfile --job owl --enough 2",
        ] {
            assert!(Agent::try_parse_from(line.split(' ')).is_ok(), "{line}");
        }
    }

    #[test]
    fn leaves_everything_after_the_separator_to_the_remote_command() {
        for flag in ["-c", "--container"] {
            let line = ["kubectl", "exec", "owl-worker-0", flag, "mpi", "--", "/bin/sh", "-c", "a -- 'b'"];
            let Kubectl::Exec(args) = Kubectl::try_parse_from(line).unwrap();
            assert_eq!(args.pod, "owl-worker-0");
            assert_eq!(args.container.as_deref(), Some("mpi"));
            assert_eq!(args.command, ["/bin/sh", "-c", "a -- 'b'"]);
        }
    }

    #[test]
    fn refuses_what_it_cannot_do() {
        for (line, complaint) in [
            ("kubectl get pods", "unrecognized subcommand 'get'"),
            ("kubectl exec owl-worker-0", "<COMMAND>"),
            ("kubectl exec -i owl-worker-0 -- cat", "unexpected argument '-i'"),
        ] {
            let error = Kubectl::try_parse_from(line.split(' ')).unwrap_err().to_string();
            assert!(error.contains(complaint), "{line}: {error}");
        }
    }
}
