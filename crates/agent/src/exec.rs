//! `kubectl exec` without a terminal or standard input, which is all that `kubexec.sh` asks for.

use std::{io::ErrorKind, process::ExitCode, time::Duration};

use anyhow::{Context, anyhow, bail};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Status};
use kube::{
    Api, ResourceExt,
    api::{AttachParams, AttachedProcess},
};
use tokio::io::{AsyncRead, AsyncWrite};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const BUFFER_BYTES: usize = 32 * 1024;
/// One worker that cannot be reached fails the whole of `mpirun`, so a hiccup is waited out.
const RETRY_DELAYS_MS: [u64; 5] = [100, 400, 1000, 2000, 4000];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    pub(crate) pod: String,
    /// The container to run in [default: the pod's default container, else its first]
    #[arg(short, long, value_name = "NAME")]
    pub(crate) container: Option<String>,
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<String>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let pods = Api::default_namespaced(crate::connect().await?);
    let code = async { relay_until_exit(start_with_retries(&pods, &args).await?).await };
    code.await.map(ExitCode::from).with_context(|| format!("exec in pod {}", args.pod))
}

async fn start_with_retries(pods: &Api<Pod>, args: &Args) -> anyhow::Result<AttachedProcess> {
    let mut delays = RETRY_DELAYS_MS.into_iter();
    loop {
        let error = match start(pods, args).await {
            Ok(process) => return Ok(process),
            Err(error) => error,
        };
        let Some(delay) = delays.next().filter(|_| may_pass(&error)) else {
            bail!(crate::describe(&error));
        };
        eprintln!("exec in pod {}: {}; trying again", args.pod, crate::describe(&error));
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
}

async fn start(pods: &Api<Pod>, args: &Args) -> kube::Result<AttachedProcess> {
    let container = match &args.container {
        Some(name) => Some(name.clone()),
        None => default_container(&pods.get(&args.pod).await?),
    };
    let params = AttachParams {
        container,
        max_stdout_buf_size: Some(BUFFER_BYTES),
        max_stderr_buf_size: Some(BUFFER_BYTES),
        ..AttachParams::default()
    };
    pods.exec(&args.pod, &args.command, &params).await
}

/// Whether the command surely did not start, and might on another try. A refusal counts because the
/// launcher's Role names its workers, and lags behind a scale-up.
fn may_pass(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => matches!(status.code, 403 | 500 | 502),
        other => crate::root_cause(other)
            .downcast_ref::<std::io::Error>()
            .is_some_and(|cause| cause.kind() == ErrorKind::ConnectionRefused),
    }
}

/// kubectl's choice. Istio sets the annotation when it puts its proxy first.
fn default_container(pod: &Pod) -> Option<String> {
    let containers = &pod.spec.as_ref()?.containers;
    let preferred = pod.annotations().get(DEFAULT_CONTAINER);
    let chosen = containers.iter().find(|container| Some(&container.name) == preferred);
    chosen.or(containers.first()).map(|container| container.name.clone())
}

/// Passes the output on as it comes, and returns the command's exit code.
async fn relay_until_exit(mut process: AttachedProcess) -> anyhow::Result<u8> {
    let status = process.take_status().context("the status channel is taken")?;
    tokio::try_join!(
        forward(process.stdout(), tokio::io::stdout()),
        forward(process.stderr(), tokio::io::stderr())
    )
    .context("cannot pass the command's output on")?;
    let lost = "the connection ended before the command did; the pod was probably deleted or its node lost";
    match (status.await, process.join().await) {
        (Some(status), _) => exit_code(&status),
        (None, Ok(())) => bail!(lost),
        (None, Err(error)) => bail!("{lost} ({error})"),
    }
}

async fn forward(
    from: Option<impl AsyncRead + Unpin>,
    mut to: impl AsyncWrite + Unpin,
) -> std::io::Result<()> {
    if let Some(mut from) = from {
        tokio::io::copy(&mut from, &mut to).await?;
    }
    Ok(())
}

fn exit_code(status: &Status) -> anyhow::Result<u8> {
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let mut causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
    causes
        .find(|cause| cause.reason.as_deref() == Some("ExitCode"))
        .and_then(|cause| cause.message.as_deref()?.parse().ok())
        .filter(|code| *code != 0)
        .ok_or_else(|| anyhow!("{}", status.message.as_deref().unwrap_or("it failed for no given reason")))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_failure_never_reads_as_success() {
        let exited = |code: &str| {
            let causes = json!([{"reason": "Other"}, {"reason": "ExitCode", "message": code}]);
            json!({"status": "Failure", "message": "non-zero exit code", "details": {"causes": causes}})
        };
        for (status, expected) in [
            (json!({"status": "Success"}), Ok(0)),
            (exited("3"), Ok(3)),
            (exited("255"), Ok(255)),
            (exited("256"), Err("non-zero exit code")),
            (exited("-1"), Err("non-zero exit code")),
            (exited("0"), Err("non-zero exit code")),
            (json!({"status": "Failure", "message": "no such file"}), Err("no such file")),
            (json!({}), Err("it failed for no given reason")),
        ] {
            let code = exit_code(&from_value(status.clone()).unwrap()).map_err(|error| error.to_string());
            assert_eq!(code, expected.map_err(str::to_owned), "{status}");
        }
    }

    #[test]
    fn chooses_the_container_as_kubectl_does() {
        for (annotations, expected) in [
            (json!({}), "proxy"),
            (json!({DEFAULT_CONTAINER: "mpi"}), "mpi"),
            (json!({DEFAULT_CONTAINER: "absent"}), "proxy"),
        ] {
            let containers = json!([{"name": "proxy"}, {"name": "mpi"}]);
            let pod = json!({"metadata": {"annotations": annotations}, "spec": {"containers": containers}});
            assert_eq!(default_container(&from_value(pod).unwrap()).as_deref(), Some(expected));
        }
    }

    #[test]
    fn tries_again_only_when_the_command_cannot_have_started() {
        let answer = |code| kube::Error::Api(Box::new(kube::core::Status { code, ..Default::default() }));
        let transport = |kind| kube::Error::Service(Box::new(std::io::Error::from(kind)));
        for (error, expected) in [
            (answer(403), true),
            (answer(500), true),
            (answer(400), false),
            (answer(404), false),
            (transport(ErrorKind::ConnectionRefused), true),
            (transport(ErrorKind::ConnectionReset), false),
        ] {
            assert_eq!(may_pass(&error), expected, "{error}");
        }
    }
}
