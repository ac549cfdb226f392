//! `cp`: files from and to a job.

mod landing;
mod meter;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use futures::future::{Either, select};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::meter::Metered;
use crate::cluster::Target;
use crate::job::JobName;
use crate::job::files::{Site, with_sites};
use crate::job::replicas::{chosen, replicas};
use crate::job::results::PROJECT;
use crate::job::shell::{PODS_AT_ONCE, Running};
use crate::terminal::{self, BUSY, clean, count, paint, size};

const BUFFER_BYTES: usize = 256 << 10;
const LOOK: &str = r#"if [ -d "$1" ]; then echo folder; elif [ -e "$1" ]; then echo file; fi"#;
const MEASURE: &str = r#"if [ -d "$1" ]; then du -sk "$1/"; else du -skL "$1"; fi 2>/dev/null || true"#;
const SEND_FOLDER: &str = r#"cd "$1" && LC_ALL=C exec tar -cf - ."#;
const SEND_FILE: &str = r#"exec cat "$1""#;
/// A connection hangs if the command leaves its input unread. So after a failure it says so, and reads on.
const RECEIVE: &str =
    r#"mkdir -p "$1" && tar -x -o -f - -C "$1"; code=$?; [ $code = 0 ] || echo; cat >/dev/null; exit $code"#;
/// How GNU tar's complaints end if a job goes on writing meanwhile.
const CHANGED_MEANWHILE: [&str; 2] = ["file changed as we read it", "File removed before we read it"];

#[derive(clap::Args)]
#[command(
    after_help = "A PATH that is not absolute starts at the job's working folder, and JOB: is all of that.\n\
                        As with cp -r, a target that is a folder gets the source inside it."
)]
pub(crate) struct Args {
    /// JOB:PATH, or a file or folder here
    #[arg(value_parser = place, value_hint = clap::ValueHint::AnyPath)]
    source: Place,
    /// A path here, or JOB:PATH
    #[arg(id = "destination", value_name = "TARGET", value_parser = place, value_hint = clap::ValueHint::AnyPath)]
    destination: Place,
    /// Only these replicas or replica types [default: from the first that has the path, and to all]
    #[arg(short, long, value_delimiter = ',')]
    replica: Vec<String>,
    /// Fetch the path from every replica that has it, each into a folder of its name
    #[arg(long)]
    all_replicas: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Place {
    Here(PathBuf),
    InJob(JobName, String),
}

fn place(text: &str) -> Result<Place, String> {
    match text.split_once(':').filter(|_| !text.starts_with(['/', '.'])) {
        Some((job, path)) => {
            let job =
                JobName::parse(job).map_err(|why| format!("{why}; write ./ before a path with a colon"))?;
            Ok(Place::InJob(job, path.into()))
        }
        None => Ok(Place::Here(text.into())),
    }
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let (name, remote, local) = match (&args.source, &args.destination) {
        (Place::InJob(name, remote), Place::Here(local)) => (name, remote, local),
        (Place::Here(local), Place::InJob(name, remote)) => {
            local.metadata().with_context(|| format!("cannot read {}", local.display()))?;
            (name, remote, local)
        }
        _ => bail!("one of the two paths must be in a job, as in: cp owl:outputs ."),
    };
    let cluster = target.connect().await?;
    let job = name.find(&cluster).await?;
    let pods = job.listed_pods(&cluster).await?;
    let (all, wanted) = (replicas(&job, &pods), chosen(&job, &pods, &args.replica)?);
    // Elsewhere replicas mostly have the same files, on a volume that they share.
    let is_each_ones_own = !remote.starts_with('/') || Path::new(remote).starts_with(PROJECT);
    let is_for_one = !is_each_ones_own && !args.all_replicas && args.replica.is_empty();
    let work = async |mut sites: Vec<Site>| {
        if let Place::Here(_) = args.source {
            for site in sites.iter().take(if is_for_one { 1 } else { usize::MAX }) {
                send(site, local, remote)
                    .await
                    .with_context(|| format!("cannot copy to {}", site.replica))?;
            }
            return Ok(());
        }
        sites.sort_by_key(|site| !is_each_ones_own && !site.is_own);
        let found = look_for(&sites, remote).await?;
        ensure!(!found.is_empty(), "{job} has no {remote}, or none that outlived its pod");
        let whole = job.object.name_any();
        let name = Path::new(remote).file_name().map_or(Path::new(&whole), Path::new);
        for (site, is_folder) in found.iter().take(if args.all_replicas { usize::MAX } else { 1 }) {
            let path = match args.all_replicas {
                true => local.join(&site.replica).join(name),
                false if local.is_dir() || local.to_string_lossy().ends_with('/') => local.join(name),
                false => local.clone(),
            };
            fetch(site, remote, *is_folder, path)
                .await
                .with_context(|| format!("cannot copy from {}", site.replica))?;
        }
        if found.len() > 1 && is_each_ones_own && !args.all_replicas {
            let others = count(found.len() - 1, "other replica");
            terminal::remark(
                &(paint(BUSY, format!("That path is also in {others}. --all-replicas copies each.")) + "\n"),
            );
        }
        Ok(())
    };
    with_sites(&cluster, &job, [&all, &wanted], work).await?;
    Ok(ExitCode::SUCCESS)
}

/// The sites that have the path, and whether it is a folder there.
async fn look_for<'a>(sites: &'a [Site], path: &str) -> anyhow::Result<Vec<(&'a Site, bool)>> {
    let look = async |site: &'a Site| {
        let kind = site.shell.run(LOOK, &[&site.locate(path)], &[]).await?;
        anyhow::Ok((!kind.is_empty()).then_some((site, kind.starts_with("folder"))))
    };
    let found: Vec<_> = stream::iter(sites).map(look).buffered(PODS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

async fn fetch(site: &Site, remote: &str, is_folder: bool, local: PathBuf) -> anyhow::Result<()> {
    let source = site.locate(remote);
    let measured = site.shell.run(MEASURE, &[&source], &[]).await?;
    let total = measured.split_whitespace().next().and_then(|it| it.parse::<u64>().ok()).map(|kib| kib << 10);
    let Running { output, mut end, .. } =
        site.shell.start(if is_folder { SEND_FOLDER } else { SEND_FILE }, &[&source], false).await?;
    let (mut stream, path) = (Metered::new(output, total), local.clone());
    let (ended, outcome) = std::sync::mpsc::channel();
    let landing = tokio::task::spawn_blocking(move || match is_folder {
        true => landing::folder(&mut stream, &path),
        false => landing::file(&mut stream, &path, || outcome.recv().is_ok_and(|is_whole| is_whole)),
    });
    let mut sending = pin!(end.wait().inspect(|sent| _ = ended.send(sent.is_ok())));
    let (sent, landed) = match select(&mut sending, landing).await {
        Either::Left((sent, landing)) => (sent, landing.await?),
        // Nothing reads on after a failure here, so the command in the pod would never end.
        Either::Right((landed, _)) => {
            let landed = landed??;
            (sending.await, Ok(landed))
        }
    };
    match sent.map_err(|error| error.to_string()) {
        Err(text) if text.lines().all(|line| CHANGED_MEANWHILE.iter().any(|end| line.ends_with(end))) => {
            text.lines().for_each(|line| terminal::remark(&(paint(BUSY, line) + "\n")));
        }
        sent => sent.map_err(anyhow::Error::msg)?,
    }
    let landed = landed?;
    for (path, why) in &landed.left_out {
        terminal::remark(&(paint(BUSY, format!("Left out {}, which {why}.", path.display())) + "\n"));
    }
    let (files, place) = (count(landed.files, "file"), clean(&local.to_string_lossy()));
    Ok(terminal::print(&format!(
        "Copied {files} ({}) from {} to {place}\n",
        size(landed.bytes),
        site.replica
    ))?)
}

async fn send(site: &Site, local: &Path, remote: &str) -> anyhow::Result<()> {
    let (source, mut path) = (local.canonicalize()?, PathBuf::from(site.locate(remote)));
    let is_folder = site.shell.run(LOOK, &[&path.to_string_lossy()], &[]).await?.starts_with("folder");
    if is_folder || remote.is_empty() || remote.ends_with('/') {
        path.push(local.file_name().or(source.file_name()).context("name a file or a folder to copy")?);
    }
    let (folder, name) = path.parent().zip(path.file_name()).context("name a file or a folder to copy to")?;
    let Running { mut input, mut output, mut end } =
        site.shell.start(RECEIVE, &[&folder.to_string_lossy()], true).await?;
    let sizes = ignore::WalkBuilder::new(&source).standard_filters(false).build().flatten();
    let total = sizes.filter_map(|it| it.metadata().ok()).filter(|it| it.is_file()).map(|it| it.len()).sum();
    let (packer, mut packed) = tokio::io::duplex(BUFFER_BYTES);
    let (stream, name) = (Metered::new(packer, Some(total)), name.to_owned());
    let packing = tokio::task::spawn_blocking(move || {
        let mut archive = tar::Builder::new(std::io::BufWriter::with_capacity(BUFFER_BYTES, stream));
        archive.follow_symlinks(false);
        match source.is_dir() {
            true => archive.append_dir_all(name, source)?,
            false => archive.append_path_with_name(source, name)?,
        }
        archive.into_inner()?.flush()
    });
    let feed = async move {
        tokio::select! {
            _ = tokio::io::copy(&mut packed, &mut input) => {}
            _ = output.read_u8() => {}
        }
        _ = input.shutdown().await;
    };
    let (received, ()) = tokio::join!(end.wait(), feed);
    match packing.await? {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            return Err(error).with_context(|| format!("cannot read {}", local.display()));
        }
        _ => received?,
    }
    Ok(terminal::print(&format!("Copied {} to {}\n", size(total), site.replica))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_names_a_job_unless_the_path_is_plainly_local() {
        let in_job = |job, path: &str| Ok(Place::InJob(JobName::parse(job).unwrap(), path.into()));
        assert_eq!(place("owl:"), in_job("owl", ""));
        assert_eq!(place("pytorchjob/owl:/a:b"), in_job("pytorchjob/owl", "/a:b"));
        assert_eq!(place("./owl:a"), Ok(Place::Here("./owl:a".into())));
        assert!(place("runs/12:30").is_err_and(|error| error.contains("write ./")));
    }
}
