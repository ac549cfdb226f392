//! The flags that shape a job, from the command line and from a project's file.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::{Parser, value_parser};
use training_api::Kind;
use training_api::limits::MAX_REPLICAS;

use crate::cluster::object_name;
use crate::manifest;

pub(super) const FILE: &str = ".train-flags";

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "The job")]
pub(super) struct Options {
    /// The image to run in. It needs sh and tar
    #[arg(long)]
    pub image: Option<String>,
    /// pytorch (default), tf, xgboost, jax, paddle, mpi or mpi-v2beta1
    #[arg(long, value_parser = kind)]
    pub kind: Option<Kind>,
    /// The number of pods that train [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_REPLICAS)))]
    pub nodes: Option<u32>,
    /// NVIDIA GPUs for each of them
    #[arg(long, value_name = "N")]
    pub gpus: Option<u16>,
    /// Processes in each, for PyTorch and MPI [default: one for each GPU, or 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub procs_per_node: Option<u16>,
    /// CPUs for each, as in 8 or 500m
    #[arg(long, value_name = "QUANTITY")]
    pub cpu: Option<String>,
    /// Memory for each, as in 64Gi
    #[arg(long, value_name = "QUANTITY")]
    pub memory: Option<String>,
    /// The size of /dev/shm, which counts towards the memory [default: all of that]
    #[arg(long, value_name = "QUANTITY")]
    pub shm: Option<String>,
    /// Set a variable. Without a value, it gets the one that it has here
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    pub env: Vec<(String, Option<String>)>,
    /// Give a Secret's entries as variables, or with a path as files
    #[arg(long, value_name = "NAME[:PATH]", value_parser = secret)]
    pub secret: Vec<(String, Option<String>)>,
    /// Mount a PersistentVolumeClaim
    #[arg(short, long, value_name = "CLAIM:PATH[:ro]", value_parser = volume)]
    pub volume: Vec<Volume>,
    /// Mount a folder of this claim at /checkpoints, take snapshots on the claim, and save before a stop [default folder: a new one]
    #[arg(long, value_name = "CLAIM[/FOLDER]", value_parser = checkpoints)]
    pub checkpoints: Option<(String, Option<String>)>,
    /// The size of the claim that is made for the results of a job without --checkpoints. 0 keeps no results [default: 100Gi]
    #[arg(long, value_name = "QUANTITY", value_parser = storage)]
    pub storage: Option<String>,
    /// Install a package first. It is a line of a requirements file, as in 'transformers>=5' or '-r requirements.txt'
    #[arg(long, value_name = "PACKAGE", allow_hyphen_values = true)]
    pub pip: Vec<String>,
    /// Wait in this queue: Kueue's, or without Kueue that of Volcano or KAI
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub queue: Option<String>,
    /// How often the job may restart after a failure of its own [default: 3]
    #[arg(long, value_name = "N")]
    pub max_restarts: Option<u16>,
    /// Fail the job when it has run for this long, as in 12h
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    pub time: Option<i32>,
    /// Restart the job when it has made no progress for this long, as in 10m
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    pub stall_after: Option<i32>,
    /// Keep this many pods ready on other nodes, to take a lost one's place
    #[arg(long, value_name = "N")]
    pub spares: Option<u16>,
    /// Give the job a label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Start from this job file. The flags change it
    #[arg(short, long, value_name = "FILE")]
    pub filename: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Volume {
    pub claim: String,
    pub path: String,
    pub is_read_only: bool,
}

impl Options {
    /// Gives each `-e NAME` the value that `lookup` has for it.
    pub(super) fn fill_in_variables(
        &mut self,
        lookup: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<()> {
        for (name, value) in self.env.iter_mut().filter(|(_, value)| value.is_none()) {
            *value = Some(lookup(name).with_context(|| {
                format!("-e {name}: it is not set here; export it, or write {name}=VALUE")
            })?);
        }
        Ok(())
    }

    /// These win, and lists add up.
    pub(super) fn over(self, usual: Options) -> Options {
        Options {
            image: self.image.or(usual.image),
            kind: self.kind.or(usual.kind),
            nodes: self.nodes.or(usual.nodes),
            gpus: self.gpus.or(usual.gpus),
            procs_per_node: self.procs_per_node.or(usual.procs_per_node),
            cpu: self.cpu.or(usual.cpu),
            memory: self.memory.or(usual.memory),
            shm: self.shm.or(usual.shm),
            env: [usual.env, self.env].concat(),
            secret: [usual.secret, self.secret].concat(),
            volume: [usual.volume, self.volume].concat(),
            checkpoints: self.checkpoints.or(usual.checkpoints),
            pip: [usual.pip, self.pip].concat(),
            queue: self.queue.or(usual.queue),
            max_restarts: self.max_restarts.or(usual.max_restarts),
            storage: self.storage.or(usual.storage),
            time: self.time.or(usual.time),
            stall_after: self.stall_after.or(usual.stall_after),
            spares: self.spares.or(usual.spares),
            label: [usual.label, self.label].concat(),
            filename: self.filename.or(usual.filename),
        }
    }
}

/// A folder may come from anybody, so its file cannot choose a kubeconfig, which can run programs.
#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct Project {
    #[command(flatten)]
    options: Options,
    #[arg(short, long, value_parser = object_name)]
    namespace: Option<String>,
}

/// The flags in a project's file, and its namespace.
pub(super) fn of_project(file: &Path) -> anyhow::Result<(Options, Option<String>)> {
    if !file.exists() {
        return Ok(Default::default());
    }
    let flags = manifest::read_text(file)?.map_err(anyhow::Error::msg).and_then(|text| parse(&text));
    flags.with_context(|| file.display().to_string())
}

fn parse(text: &str) -> anyhow::Result<(Options, Option<String>)> {
    let words =
        shell_words::split(&Vec::from_iter(text.lines()).join("\n")).ok().context("a quote is not closed")?;
    let project = Project::try_parse_from(words).map_err(|error| {
        let text = error.to_string();
        anyhow!("{}", text.split("\n\nUsage").next().unwrap_or_default().trim_start_matches("error: ").trim())
    })?;
    ensure!(project.options.filename.as_deref() != Some(Path::new("-")), "name a file after -f");
    // Anybody's folder could otherwise send the user's tokens to an image of its choice.
    if let Some((name, _)) = project.options.env.iter().find(|(_, value)| value.is_none()) {
        anyhow::bail!("-e {name} needs a value here; only the command line can pass on your own variables");
    }
    Ok((project.options, project.namespace))
}

fn kind(text: &str) -> Result<Kind, String> {
    let name = text.to_ascii_lowercase();
    let is_meant = |kind: &Kind| {
        [kind.framework(), kind.singular(), kind.singular().trim_end_matches("job")].contains(&&*name)
    };
    let found = Kind::V1.into_iter().find(is_meant).or((name == "mpi-v2beta1").then_some(Kind::MpiV2));
    found.ok_or("use pytorch, tf, xgboost, jax, paddle, mpi or mpi-v2beta1".into())
}

fn variable(text: &str) -> Result<(String, Option<String>), String> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.into())));
    if name.is_empty() { Err("write NAME=VALUE, or NAME".into()) } else { Ok((name.into(), value)) }
}

fn label(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(key, _)| !key.is_empty());
    parts.map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE, as in team=vision".into())
}

fn seconds(text: &str) -> Result<i32, String> {
    let seconds = i32::try_from(crate::duration::duration(text)?.as_secs()).ok().filter(|it| *it > 0);
    seconds.ok_or("give between a second and 68 years".into())
}

/// A bare number would be bytes, which nobody means.
fn storage(text: &str) -> Result<String, String> {
    let number =
        text.trim_end_matches('i').strip_suffix(['M', 'G', 'T']).and_then(|it| it.parse::<f64>().ok());
    let is_size = text == "0" || number.is_some_and(|it| it > 0.0);
    is_size.then(|| text.into()).ok_or("write a size such as 500Gi, or 0 for none".into())
}

fn mount_path(text: &str) -> Result<String, String> {
    match text.starts_with('/') && !text.contains(':') {
        true => Ok(text.into()),
        false => Err("give an absolute path after the colon, as in data:/data".into()),
    }
}

fn secret(text: &str) -> Result<(String, Option<String>), String> {
    let (name, path) = text.split_once(':').map_or((text, None), |(name, path)| (name, Some(path)));
    Ok((object_name(name)?, path.map(mount_path).transpose()?))
}

fn volume(text: &str) -> Result<Volume, String> {
    let rest = text.strip_suffix(":ro");
    let (claim, path) = rest.unwrap_or(text).split_once(':').ok_or("write CLAIM:PATH, as in data:/data")?;
    Ok(Volume { claim: object_name(claim)?, path: mount_path(path)?, is_read_only: rest.is_some() })
}

fn checkpoints(text: &str) -> Result<(String, Option<String>), String> {
    let (claim, folder) = text.split_once('/').unwrap_or((text, ""));
    if folder.starts_with('/') || folder.split('/').any(|part| part == "..") {
        return Err("name a folder inside the claim, as in models/run-7".into());
    }
    Ok((object_name(claim)?, Some(folder.to_string()).filter(|folder| !folder.is_empty())))
}

#[cfg(test)]
pub(super) fn from_line(line: &str) -> Options {
    parse(line).unwrap().0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_as_a_shell_would_read_it_and_the_command_line_wins() {
        let (usual, namespace) =
            parse("# ours\r\n--image a:1 \\\r\n  --nodes=2 # two\r\n-e 'A=b c' -n lab\r\n").unwrap();
        assert_eq!(namespace.as_deref(), Some("lab"));
        assert_eq!(
            from_line("--nodes 4 -e D=e").over(usual),
            from_line("--image a:1 --nodes 4 -e 'A=b c' -e D=e")
        );
    }

    #[test]
    fn a_mistake_names_the_flag_and_the_cure() {
        for (line, error) in [
            ("--node 2", "a similar argument exists: '--nodes'"),
            ("--kubeconfig theirs", "unexpected argument '--kubeconfig'"),
            ("--nodes 0", "1..=10000"),
            ("--kind keras", "use pytorch, tf"),
            ("-v data", "write CLAIM:PATH"),
            ("-v data:data", "absolute path"),
            ("--checkpoints a/../b", "inside the claim"),
            ("-e 'A=b", "not closed"),
            ("-e HF_TOKEN", "only the command line"),
            ("--time 12", "such as 90s"),
            ("--stall-after 0s", "between a second"),
            ("--label team", "KEY=VALUE"),
            ("--storage 50", "such as 500Gi"),
        ] {
            let found = parse(line).unwrap_err().to_string();
            assert!(found.contains(error), "{line}: {found}");
        }
    }
}
