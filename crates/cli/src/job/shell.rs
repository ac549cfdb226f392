//! Runs commands in a container, through `exec`.

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, AttachedProcess};
use kube::{Api, ResourceExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Job;
use super::replicas::{Replica, containers, main_container};
use crate::cluster::{Cluster, refusal_code};

pub(crate) const PODS_AT_ONCE: usize = 32;
const BUFFER_BYTES: usize = 256 << 10;
const COMPLAINT_BYTES: u64 = 4 << 10;

#[derive(Debug)]
pub(crate) struct MayNotExec;

impl std::fmt::Display for MayNotExec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "you may not exec into the pods of this namespace; that takes get and create on pods/exec")
    }
}

impl std::error::Error for MayNotExec {}

#[derive(Clone)]
pub(crate) struct Shell {
    api: Api<Pod>,
    pod: String,
    container: String,
}

/// A script that has started.
pub(crate) struct Running {
    pub input: Box<dyn AsyncWrite + Unpin + Send>,
    pub output: Box<dyn AsyncRead + Unpin + Send>,
    pub end: End,
}

pub(crate) struct End(AttachedProcess);

impl Shell {
    pub(super) fn new(cluster: &Cluster, pod: String, container: String) -> Shell {
        Shell { api: Api::namespaced(cluster.streams.clone(), &cluster.namespace), pod, container }
    }

    /// In the replica's main container, if that runs.
    pub(crate) fn of(cluster: &Cluster, job: &Job, replica: &Replica) -> Option<Shell> {
        let (pod, name) = (replica.pod.filter(|_| replica.is_running())?, main_container(job, replica)?);
        containers(pod).find(|it| it.name == name)?.state.as_ref()?.running.as_ref()?;
        Some(Shell::new(cluster, pod.name_any(), name.into()))
    }

    pub(crate) async fn attach(
        &self,
        command: &[&str],
        streams: AttachParams,
    ) -> anyhow::Result<AttachedProcess> {
        use kube::client::UpgradeConnectionError::ProtocolSwitch;
        let streams = streams
            .container(&self.container)
            .max_stdin_buf_size(BUFFER_BYTES)
            .max_stdout_buf_size(BUFFER_BYTES);
        match self.api.exec(&self.pod, command.iter().copied(), &streams).await {
            Err(kube::Error::UpgradeConnection(ProtocolSwitch(code))) if code == 403 => {
                Err(MayNotExec.into())
            }
            Err(error) if refusal_code(&error) == Some(403) => Err(MayNotExec.into()),
            process => process.with_context(|| format!("cannot run a command in pod {}", self.pod)),
        }
    }

    /// Users' text goes into `arguments`, and never into the script.
    pub(crate) async fn start(
        &self,
        script: &str,
        arguments: &[&str],
        has_input: bool,
    ) -> anyhow::Result<Running> {
        let command = [&["sh", "-c", script, "sh"], arguments].concat();
        let mut process = self.attach(&command, AttachParams::default().stdin(has_input)).await?;
        Ok(Running {
            input: process.stdin().map_or(Box::new(tokio::io::sink()), |it| Box::new(it) as _),
            output: Box::new(process.stdout().context("the command has no output")?),
            end: End(process),
        })
    }

    /// For a script with little output, which it returns. It must read all its input, or the connection hangs.
    pub(crate) async fn run(&self, script: &str, arguments: &[&str], input: &[u8]) -> anyhow::Result<String> {
        let Running { input: mut writer, mut output, mut end } =
            self.start(script, arguments, !input.is_empty()).await?;
        let mut text = Vec::new();
        let write = async {
            _ = writer.write_all(input).await.and(writer.shutdown().await);
            std::future::pending().await
        };
        let (read, ended) = tokio::select! {
            done = async { tokio::join!(output.read_to_end(&mut text), end.wait()) } => done,
            never = write => never,
        };
        ended.and(read.map_err(Into::into))?;
        Ok(String::from_utf8_lossy(&text).into())
    }
}

impl End {
    /// The error holds what the script printed on standard error. Its output must be read meanwhile.
    pub(crate) async fn wait(&mut self) -> anyhow::Result<()> {
        let (mut complaint, status) =
            (Vec::new(), self.0.take_status().context("the command has no status")?);
        if let Some(mut errors) = self.0.stderr() {
            (&mut errors).take(COMPLAINT_BYTES).read_to_end(&mut complaint).await?;
            tokio::io::copy(&mut errors, &mut tokio::io::sink()).await?;
        }
        match (exit_code(status.await)?, String::from_utf8_lossy(&complaint).trim()) {
            (0, _) => Ok(()),
            (code, "") => bail!("the command in the pod exited with {code}"),
            (_, complaint) => bail!("{complaint}"),
        }
    }
}

pub(crate) fn exit_code(status: Option<Status>) -> anyhow::Result<u8> {
    let status = status.context("the connection to the pod broke")?;
    let causes = status.details.and_then(|it| it.causes).unwrap_or_default();
    let code = causes.into_iter().find(|it| it.reason.as_deref() == Some("ExitCode"));
    let code = code.and_then(|it| it.message?.parse().ok());
    code.or((status.status.as_deref() == Some("Success")).then_some(0))
        .context(status.message.unwrap_or_default())
}
