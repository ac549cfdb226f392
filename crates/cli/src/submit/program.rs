//! From the words that a user typed to a container's command, with every argument kept as it is.

use std::path::{Component, Path};

use anyhow::ensure;
use training_api::Kind;

use super::folder::{Folder, IGNORE_FILE};

/// The variable that holds the packages to install, one to a line.
pub(super) const PACKAGES: &str = "TRAINING_PACKAGES";
/// It installs once for each pod, however often the program restarts in place.
const INSTALL: &str = r#"set -e
if [ ! -e .training-packages.done ]; then
  printf '%s\n' "$TRAINING_PACKAGES" > .training-packages
  python3 -m pip install --quiet --disable-pip-version-check --requirement .training-packages
  : > .training-packages.done
fi
export PATH="$PATH:$HOME/.local/bin"
exec "$@""#;

/// Kubernetes and torchrun both fill in what follows a dollar sign, and both read two as one.
pub(super) fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

/// A program that is named by its full path on this machine has another in the pod.
pub(super) fn relative_to(folder: &Path, words: &[String]) -> Vec<String> {
    let mut words = words.to_vec();
    if let Some(inside) = words.first().and_then(|first| Path::new(first).strip_prefix(folder).ok()) {
        words[0] = format!("./{}", inside.display());
    }
    words
}

fn is_script(word: &str) -> bool {
    word.ends_with(".py")
}

pub(super) fn check_is_sent(words: &[String], folder: &Folder) -> anyhow::Result<()> {
    let is_file = |word: &&String| (is_script(word) || word.contains('/')) && !word.starts_with('/');
    let Some(word) = words.first().filter(is_file) else { return Ok(()) };
    let path: std::path::PathBuf =
        Path::new(word).components().filter(|part| *part != Component::CurDir).collect();
    ensure!(path.exists(), "there is no {word} in this folder");
    ensure!(
        folder.files().any(|file| path.starts_with(&file.path)),
        "{word} would not reach the job: it is outside this folder, or .gitignore or {IGNORE_FILE} leaves it out"
    );
    Ok(())
}

/// A Python script gets the kind's usual launcher. Anything else runs as it was typed.
pub(super) fn command(
    kind: Kind,
    words: &[String],
    exported: &[&str],
    installs_packages: bool,
) -> Vec<String> {
    let exports = exported.iter().flat_map(|name| ["-x", name]);
    let mpirun = Vec::from_iter(["mpirun"].into_iter().chain(exports).chain(["python3", "-u"]));
    let launcher: &[&str] = match kind {
        _ if !words.first().is_some_and(|first| is_script(first)) => &[],
        // Without the dashes it would take an argument such as --r for the start of one of its own.
        Kind::PyTorch => &["torchrun", "--"],
        Kind::Paddle => &["python3", "-m", "paddle.distributed.launch"],
        Kind::Mpi | Kind::MpiV2 => &mpirun,
        Kind::TensorFlow | Kind::XGBoost | Kind::Jax => &["python3", "-u"],
    };
    let through_launcher =
        |word: &String| if launcher.first() == Some(&"torchrun") { escape(word) } else { word.clone() };
    let install: &[&str] = if installs_packages { &["sh", "-c", INSTALL, "install"] } else { &[] };
    let own = install.iter().chain(launcher).map(|word| word.to_string());
    own.chain(words.iter().map(through_launcher)).map(|word| escape(&word)).collect()
}
