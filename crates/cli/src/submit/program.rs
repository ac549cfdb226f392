//! From the words that a user typed to a container's command, with every argument kept as it is.

use std::path::{Component, Path};

use anyhow::ensure;
use training_api::Kind;

use super::IGNORE_FILE;
use super::folder::Folder;
use super::pod::escape;

/// The variable that holds the packages to install, one to a line.
pub(super) const PACKAGES: &str = "TRAINING_PACKAGES";
/// It installs once for each pod, however often the program restarts in place.
const INSTALL: &str = r#"set -e
mark="/tmp/.training-packages-$HOSTNAME"
if [ ! -e "$mark" ]; then
  printf '%s\n' "$TRAINING_PACKAGES" > .training-packages
  python3 -m pip install --quiet --disable-pip-version-check --requirement .training-packages
  touch "$mark" || true
fi
export PATH="$PATH:$HOME/.local/bin"
exec "$@""#;

/// The ranks get the variables that the launcher also has with this prefix, which are those of Secrets.
pub(super) const EXPORTED: &str = "TRAINING_EXPORTED_";
const MPIRUN_WITH_SECRETS: &str =
    r#"exec mpirun $(env | sed -n 's/^TRAINING_EXPORTED_\([A-Za-z0-9_]*\)=.*/-x \1/p') "$@""#;
const LAUNCHERS: [&str; 5] =
    ["torch.distributed", "accelerate", "deepspeed", "paddle.distributed", "horovod.runner"];

/// A program that is named by its full path on this machine has another in the pod.
pub(super) fn relative_to(folder: &Path, words: &[String]) -> Vec<String> {
    let (mut words, at) = (words.to_vec(), position_of_program(words));
    if let Some(inside) = words.get(at).and_then(|word| Path::new(word).strip_prefix(folder).ok()) {
        words[at] = format!("./{}", inside.display());
    }
    words
}

/// In `python -u train.py` and `python -m owl.train`, the script or the module. Otherwise the first word.
pub(super) fn position_of_program(words: &[String]) -> usize {
    let name = words.first().and_then(|word| word.rsplit('/').next()).unwrap_or_default();
    if !name
        .strip_prefix("python")
        .is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
    {
        return 0;
    }
    let mut at = 1;
    loop {
        match words.get(at).map(String::as_str) {
            None | Some("-c" | "-") => return 0,
            Some("-X" | "-W") => at += 2,
            Some(flag) if flag.starts_with('-') => at += 1,
            Some(_) => return at,
        }
    }
}

/// Whether the words start a Python that is to be one rank, and not a launcher of its own.
fn starts_one_python(words: &[String]) -> bool {
    let at = position_of_program(words);
    at > 0
        && !LAUNCHERS
            .iter()
            .any(|package| words[at] == *package || words[at].starts_with(&format!("{package}.")))
}

fn is_script(word: &str) -> bool {
    word.ends_with(".py")
}

pub(super) fn check_is_sent(words: &[String], folder: &Folder) -> anyhow::Result<()> {
    let is_file = |word: &&String| (is_script(word) || word.contains('/')) && !word.starts_with('/');
    let Some(word) = words.get(position_of_program(words)).filter(is_file) else { return Ok(()) };
    let path: std::path::PathBuf =
        Path::new(word).components().filter(|part| *part != Component::CurDir).collect();
    ensure!(path.exists(), "there is no {word} in this folder");
    ensure!(
        folder.files().any(|file| path.starts_with(file)),
        "{word} would not reach the job: it is outside this folder, or .gitignore or {IGNORE_FILE} leaves it out"
    );
    Ok(())
}

/// What the job needs of its command beyond the user's words.
pub(super) struct CommandNeeds<'a> {
    pub has_one_rank: bool,
    pub installs_packages: bool,
    /// The variables that `mpirun` must pass on, and whether those of Secrets too.
    pub exported: &'a [&'a str],
    pub exports_secrets: bool,
}

/// A Python script gets the kind's usual launcher, also after `python`. Anything else runs as it was typed.
pub(super) fn command(kind: Kind, mut words: &[String], needs: &CommandNeeds) -> Vec<String> {
    let is_bare = words.first().is_some_and(|first| is_script(first));
    let mpirun: &[&str] =
        if needs.exports_secrets { &["sh", "-c", MPIRUN_WITH_SECRETS, "mpirun"] } else { &["mpirun"] };
    let exports = needs.exported.iter().flat_map(|name| ["-x", name]);
    let python: &[&str] = if is_bare { &["python3", "-u"] } else { &[] };
    let mpirun = [mpirun, &Vec::from_iter(exports), python].concat();
    let launcher: &[&str] = match kind {
        _ if !is_bare && !starts_one_python(words) => &[],
        // Without the dashes it would take an argument such as --r for the start of one of its own.
        Kind::PyTorch if is_bare => &["torchrun", "--"],
        // The image may have no PyTorch at all.
        Kind::PyTorch if needs.has_one_rank => &[],
        Kind::PyTorch => &["torchrun", "--no-python", "--"],
        Kind::Paddle if is_script(&words[position_of_program(words)]) => {
            words = &words[position_of_program(words)..];
            &["python3", "-m", "paddle.distributed.launch"]
        }
        Kind::Mpi | Kind::MpiV2 => &mpirun,
        Kind::Paddle | Kind::TensorFlow | Kind::XGBoost | Kind::Jax | Kind::JobSet => python,
    };
    let through_launcher =
        |word: &String| if launcher.first() == Some(&"torchrun") { escape(word) } else { word.clone() };
    let install: &[&str] = if needs.installs_packages { &["sh", "-c", INSTALL, "install"] } else { &[] };
    let own = install.iter().chain(launcher).map(|word| word.to_string());
    own.chain(words.iter().map(through_launcher)).map(|word| escape(&word)).collect()
}
