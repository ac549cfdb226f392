//! What becomes of a symbolic link, so that none dangles in the pod.
//!
//! A link that leads out of the folder is not followed: the folder may come from anybody, and the link may lead to
//! anything of the user's.

use std::path::{Component, Path, PathBuf};

use anyhow::bail;

use super::IGNORE_FILE;
use crate::job::results::PROJECT;

/// Where the link is to point in the pod, or nothing if its target will not be there.
pub(super) fn target_in_pod(
    root: &Path,
    link: &Path,
    mounts: &[PathBuf],
    is_sent: impl Fn(&Path) -> bool,
) -> anyhow::Result<Option<PathBuf>> {
    let (written, folder) = (root.join(link).read_link()?, link.parent().unwrap_or(link));
    let in_pod = without_dots(&Path::new(PROJECT).join(folder).join(&written));
    if mounts.iter().any(|mount| in_pod.starts_with(mount)) {
        return Ok(Some(written));
    }
    let Ok(real) = root.join(link).canonicalize() else { return Ok(None) };
    let Ok(inside) = real.strip_prefix(root.canonicalize()?) else {
        bail!(
            "the link {} leads outside this folder, to {}, and would dangle in the job. Put a copy in its place, \
             mount its target with --volume, or list it in {IGNORE_FILE}",
            link.display(),
            written.display()
        )
    };
    Ok(is_sent(inside).then(|| way(folder, inside)))
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => _ = plain.pop(),
            part => plain.push(part),
        }
        plain
    })
}

fn way(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
    let way: PathBuf =
        from.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect();
    if way.as_os_str().is_empty() { ".".into() } else { way }
}
