//! `submit`: from the working folder to a running job.

mod checkpoints;
pub(crate) mod code;
pub(crate) mod folder;
pub(crate) mod job;
pub(crate) mod launch;
mod links;
pub(crate) mod names;
mod options;
mod pod;
mod program;
mod recovery;
pub(crate) mod results;
mod secrets;
mod site;
pub(crate) mod storage;
pub(crate) mod successor;
pub(crate) mod tracked;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use training_api::{Kind, label};

use self::launch::{Keeping, Launch};
use self::options::Options;
use crate::cluster::{Target, object_name};
use crate::manifest::{self, Checked, Severity};
use crate::terminal::{self, FAINT, Format, count, paint};

const IGNORE_FILE: &str = ".trainignore";
/// In an archive and in a working folder, the list of the files that were sent. `unpack.sh` reads it.
pub(crate) const MANIFEST: &str = ".training-files";

#[derive(clap::Args)]
#[command(
    after_help = "The file .train-flags holds a project's usual flags, and .trainignore what not to send.\n\
                        The exit code is that of wait, or 130 after Ctrl-C, which leaves the job running."
)]
pub(crate) struct Args {
    /// A Python script or a command, and its arguments. Flags of submit come before it
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    program: Vec<String>,
    /// Run a Python module, with the arguments that follow, as python -m does
    #[arg(short, value_name = "MODULE", num_args = 1.., allow_hyphen_values = true, conflicts_with = "program")]
    module: Vec<String>,
    /// The job's name, in place of a fresh one
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// Print the job's name and return, without following it
    #[arg(short, long)]
    detach: bool,
    /// Create nothing, and list the files that would be sent
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, print the objects instead
    #[arg(short, long, value_name = "FORMAT", requires = "dry_run")]
    output: Option<Format>,
    #[command(flatten)]
    options: Options,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let (usual, usual_namespace) = options::of_project(Path::new(options::FILE))?;
    let mut options = args.options.clone().over(usual);
    let template = options.filename.as_deref().map(read_template).transpose()?;
    let of_template = template.as_ref().and_then(|(_, job)| job["metadata"]["namespace"].as_str());
    let namespace = target.namespace.clone().or(usual_namespace).or(of_template.map(String::from));
    options.fill_in_variables(|name| std::env::var(name).ok())?;
    let typed = match &args.module[..] {
        [] => args.program.clone(),
        module => [&["python3".into(), "-u".into(), "-m".into()], module].concat(),
    };
    let stem = typed
        .get(program::position_of_program(&typed))
        .and_then(|word| Path::new(word).file_stem()?.to_str());
    let stem = stem.or(template.as_ref().and_then(|(_, job)| job["metadata"]["name"].as_str()));
    let name = args.name.clone().unwrap_or_else(|| names::fresh_name(stem.unwrap_or_default()));
    // A name that the user chose may have been another job's.
    if let Some((_, folder @ None)) = options.checkpoints.as_mut().filter(|_| args.name.is_some()) {
        *folder = Some(format!("{name}-{}", names::suffix()));
    }

    let here = std::env::current_dir().context("cannot find the working folder")?;
    let words = program::relative_to(&here, &typed);
    let (kind, mut job) = job::build(&name, &options, &words, template)?;
    let folder = folder::read(&here, &job::mounts(kind, &mut job))?;
    program::check_is_sent(&words, &folder)?;
    if let Some(commit) = tracked::commit(&here) {
        job["metadata"]["annotations"][label::COMMIT] = commit.into();
    }
    let keeping = match (options.checkpoints, options.storage.as_deref()) {
        (_, Some("0")) => Keeping::Not("--storage is 0".into()),
        (Some((claim, _)), _) => Keeping::On(claim),
        (None, size) => Keeping::NewClaim(size.unwrap_or(storage::USUAL_SIZE).into()),
    };
    let mut launch = Launch::new(kind, job, &folder.pack()?, keeping);
    report(&manifest::check_object("the job", launch.job.clone()))?;
    terminal::remark(&folder.summary());

    match (args.dry_run, args.output) {
        (false, _) => {
            let cluster = Target { namespace, ..target.clone() }.connect().await?;
            if let Some(queue) = &options.queue {
                site::name_queue(&cluster, &mut launch.job, queue).await?;
            }
            site::meet_pod_security(&cluster, kind, &mut launch.job).await?;
            return launch.start(&cluster, args.detach).await;
        }
        (true, Some(format)) => format.print_all(launch.objects(namespace.as_deref()))?,
        (true, None) => {
            let line = |file: &std::path::PathBuf| terminal::clean(&file.to_string_lossy()) + "\n";
            terminal::print(&folder.files().map(line).collect::<String>())?;
            terminal::remark(&(paint(FAINT, "Nothing was created. -o yaml prints the job.") + "\n"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn report(checked: &Checked) -> anyhow::Result<()> {
    checked.remarks.iter().for_each(|remark| terminal::remark(&remark.display()));
    let errors = checked.count(Severity::Error);
    ensure!(errors == 0, "nothing was created, because of {} above", count(errors, "error"));
    Ok(())
}

fn read_template(path: &Path) -> anyhow::Result<(Kind, Value)> {
    let mut checked = manifest::check_template(path)?;
    checked.remarks.retain(|remark| remark.severity != Severity::Warning);
    report(&checked)?;
    if checked.valid.len() != 1 {
        bail!("{} holds {}, and a template is one", path.display(), count(checked.valid.len(), "job"));
    }
    if checked.valid[0].0 == Kind::JobSet {
        bail!("{} is a JobSet, which cannot be a template; apply it with kubectl", path.display());
    }
    if checked.others > 0 {
        terminal::remark(&format!(
            "Only the job is taken from {}.\n",
            terminal::clean(&path.to_string_lossy())
        ));
    }
    Ok(checked.valid.remove(0))
}
