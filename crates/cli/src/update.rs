//! `update`: new code for a submitted job. The operator restarts it, and takes the code back if it fails.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use flate2::read::GzDecoder;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use training_api::code::{APPLY_SCRIPT, CodeVersions, config_maps, staging_folder};
use training_api::supervision::HOME;
use training_api::{condition, label};

use crate::cluster::{Cluster, Target};
use crate::job::follow::Follower;
use crate::job::replicas::replicas;
use crate::job::results::PROJECT;
use crate::job::shell::{PODS_AT_ONCE, Shell};
use crate::job::{Job, JobName};
use crate::submit::code::{self, Code, UNPACK};
use crate::submit::{MANIFEST, folder, tracked};
use crate::terminal::{self, BAD, BUSY, count, paint};

const TAKEN_BACK: u8 = 1;
/// With no news from the operator, and no save under way.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const LONGEST_TRIAL: Duration = Duration::from_secs(120);
/// Older versions go, so that the pod's disk does not fill.
const STAGE: &str = r#"cd "$1" && rm -rf code && tar -x -o -f -; code=$?; cat >/dev/null; exit $code"#;

#[derive(clap::Args)]
#[command(
    after_help = "The exit code is 1 if the new code fails before its first step, and the earlier code is back."
)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
    /// Return once the code is sent, without waiting for its first step
    #[arg(short, long)]
    detach: bool,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let job = args.job.find(&cluster).await?;
    ensure!(job.status.verdict().is_none(), "{job} has {}; submit the folder as a new job", job.state());
    let known = job.code_versions();
    let running = code::archive_of(&job, &known.running, &cluster).await?;
    ensure!(!running.is_empty(), "{job} was not made by submit, so it has no folder to update");

    let here = std::env::current_dir().context("cannot find the working folder")?;
    let folder = folder::read(&here, &crate::submit::job::mounts(job.kind, &mut json!(job.object)))?;
    let archive = folder.pack()?;
    let changes = count_changes(&files_in(&running)?, &files_in(&archive)?)
        .with_context(|| format!("this folder has little in common with the code of {job}; run update in the folder that you submitted"))?;
    let is_pending = job.object.annotations().get(label::CODE).is_some_and(|asked| *asked != known.asked);
    if changes == 0 && !is_pending {
        terminal::print(&format!("{job} has this code already\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    terminal::remark(&format!("{}{} changed.\n", folder.summary(), count(changes, "file")));

    let mut new = Code::new(&job.object.name_any(), &archive);
    new.parts
        .iter_mut()
        .for_each(|part| part["metadata"]["labels"] = json!({label::CODE_OF: job.object.uid()}));
    remove_unused(&cluster, &job).await?;
    new.store(&cluster, &job).await.context("cannot store the code")?;
    if job.outline.restarts_in_place {
        let mut staged = vec![(new.version(), archive), (known.running.clone(), running)];
        if let Some(fallback) = &known.fallback {
            staged.push((fallback.clone(), code::archive_of(&job, fallback, &cluster).await?));
        }
        stage(&cluster, &job, &staged).await?;
    }
    let mut commits = job.commits_of_updates();
    commits.retain(|version, _| *version == known.running || Some(version) == known.fallback.as_ref());
    commits.extend(tracked::commit(&here).map(|commit| (new.version(), commit)));
    let annotations = json!({label::CODE: new.version(), label::CODE_COMMITS: json!(commits).to_string()});
    job.annotate(&cluster, annotations).await?;
    if args.detach || job.state() == condition::SUSPENDED {
        terminal::print(&format!("{job} has the new code for its next attempt\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    follow(Follower::of_job(&cluster, job), &new.version()).await
}

/// The mode and the content of each file, or the target of each link.
type Files = BTreeMap<PathBuf, (u32, Vec<u8>)>;

fn files_in(archive: &[u8]) -> anyhow::Result<Files> {
    let mut files = Files::new();
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let (path, mut content) =
            (entry.path()?.into_owned(), entry.link_name_bytes().unwrap_or_default().into_owned());
        entry.read_to_end(&mut content)?;
        if !entry.header().entry_type().is_dir() && path != *MANIFEST {
            files.insert(path, (entry.header().mode()?, content));
        }
    }
    Ok(files)
}

/// Nothing if most of the old files are missing, as they are in another folder.
fn count_changes(old: &Files, new: &Files) -> Option<usize> {
    let gone = old.keys().filter(|path| !new.contains_key(*path)).count();
    (gone * 2 <= old.len()).then(|| gone + new.iter().filter(|(path, it)| old.get(*path) != Some(it)).count())
}

async fn remove_unused(cluster: &Cluster, job: &Job) -> anyhow::Result<()> {
    let CodeVersions { running, fallback, .. } = job.code_versions();
    let needed = [Some(&running), fallback.as_ref(), job.object.annotations().get(label::CODE)];
    let needed = Vec::from_iter(needed.into_iter().flatten().filter_map(|it| config_maps(it)).flatten());
    let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), &cluster.namespace);
    let of_job =
        ListParams::default().labels(&format!("{}={}", label::CODE_OF, job.object.uid().unwrap_or_default()));
    for part in api.list_metadata(&of_job).await?.iter().filter(|it| !needed.contains(&it.name_any())) {
        api.delete(&part.name_any(), &DeleteParams::default()).await?;
    }
    Ok(())
}

/// Gives each running pod the versions that it may be told to run. The operator replaces a pod that lacks one.
async fn stage(cluster: &Cluster, job: &Job, versions: &[(String, Vec<u8>)]) -> anyhow::Result<()> {
    let (mut bundle, script) =
        (tar::Builder::new(Vec::new()), format!("set -- \"${{0%/*}}\" {PROJECT}\n{UNPACK}"));
    for (version, archive) in versions {
        for (name, content) in [("part-0", &archive[..]), (APPLY_SCRIPT, script.as_bytes())] {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(content.len() as u64);
            bundle.append_data(&mut header, format!("{}/{name}", staging_folder(version)), content)?;
        }
    }
    let (bundle, pods) = (bundle.into_inner()?, job.listed_pods(cluster).await?);
    let shells =
        replicas(job, &pods).into_iter().filter_map(|it| Some((Shell::of(cluster, job, &it)?, it.name)));
    let send = async |(shell, name): (Shell, String)| {
        let sent = tokio::time::timeout(LONGEST_SILENCE, shell.run(STAGE, &[HOME], &bundle)).await;
        if let Err(error) = sent.context("no answer in time").flatten() {
            let why = crate::cluster::explain(error.as_ref());
            terminal::remark(&(paint(BUSY, format!("{name} gets the code in a new pod: {why}")) + "\n"));
        }
    };
    stream::iter(shells).for_each_concurrent(PODS_AT_ONCE, send).await;
    Ok(())
}

async fn follow(mut follower: Follower, version: &str) -> anyhow::Result<ExitCode> {
    let is_saving = |job: &Job| job.status.tracking.as_ref().is_some_and(|it| it.saving.is_some());
    while follower.job.code_versions().asked != version {
        let job = &follower.job;
        ensure!(!follower.is_over(), "{job} ended before it could take the new code");
        let is_late =
            tokio::time::timeout(LONGEST_SILENCE, follower.changed()).await.ok().transpose()?.is_none();
        let job = &follower.job;
        ensure!(
            !is_late || is_saving(job),
            "the operator has not taken up the new code yet, and will when it can"
        );
    }
    let job = &follower.job;
    terminal::remark(&format!(
        "{job} restarts on the new code as attempt {}.\n",
        job.status.attempt.unwrap_or(0)
    ));
    let is_late = !follower.until(LONGEST_TRIAL, |job| job.code_versions().fallback.is_none()).await?;
    let (job, known) = (&follower.job, follower.job.code_versions());
    match known.taken_back {
        _ if known.asked != version => bail!("{job} has been sent other code meanwhile"),
        Some(why) => {
            terminal::print(&format!(
                "{job} {}\n",
                paint(BAD, format!("is back on its earlier code, since the new code failed: {why}"))
            ))?;
            return Ok(ExitCode::from(TAKEN_BACK));
        }
        None if follower.is_over() => return crate::wait::conclude(&follower),
        None if is_late => terminal::print(&format!(
            "{job} has made no step on the new code yet; status will say if it is taken back\n"
        ))?,
        None => terminal::print(&format!("{job} trains on the new code\n"))?,
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_counted_and_another_folder_is_told_apart() {
        let files = |text: &str| Files::from_iter(text.split(' ').map(|it| (it[..1].into(), (0, it.into()))));
        for (new, changes) in [("a1 b1 c1", Some(0)), ("a2 b1 d1", Some(3)), ("a1 x1 y1", None)] {
            assert_eq!(count_changes(&files("a1 b1 c1"), &files(new)), changes, "{new}");
        }
    }
}
