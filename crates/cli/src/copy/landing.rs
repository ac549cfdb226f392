//! Writes what a pod sends to the disk. A pod may send anything, so nothing is written outside the target or through
//! a link, and no file takes another's place until it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use tar::EntryType;

use super::BUFFER_BYTES;

/// The files by which a submitted job keeps track of its code and its packages.
const BOOKKEEPING: [&str; 2] = [crate::submit::MANIFEST, ".training-packages"];

#[derive(Default)]
pub(super) struct Landed {
    pub files: usize,
    pub bytes: u64,
    /// With the reason.
    pub left_out: Vec<(PathBuf, &'static str)>,
}

/// `is_whole` is asked with the number of bytes that came.
fn write(from: &mut impl Read, path: &Path, is_whole: impl FnOnce(u64) -> bool) -> anyhow::Result<u64> {
    let partial = path.with_file_name(format!(".partial-{:016x}", fastrand::u64(..)));
    let attempt = || {
        let bytes =
            io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut File::create_new(&partial)?)?;
        ensure!(is_whole(bytes), "only a part of it came");
        Ok(fs::rename(&partial, path).map(|()| bytes)?)
    };
    attempt()
        .inspect_err(|_| _ = fs::remove_file(&partial))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn file(
    from: &mut impl Read,
    path: &Path,
    is_whole: impl FnOnce() -> bool,
) -> anyhow::Result<Landed> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(Landed { files: 1, bytes: write(from, path, |_| is_whole())?, left_out: Vec::new() })
}

/// The place of an archive's `name` below `root`, with the folders on the way made.
fn place(root: &Path, name: &Path) -> anyhow::Result<PathBuf> {
    let mut path = root.to_path_buf();
    for part in name.components().filter(|part| *part != Component::CurDir) {
        ensure!(
            matches!(part, Component::Normal(_)),
            "the pod sent {}, which is outside the target",
            name.display()
        );
        ensure!(
            path == root || !path.is_symlink(),
            "{} is a link, so nothing is written below it",
            path.display()
        );
        fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.display()))?;
        path.push(part);
    }
    Ok(path)
}

/// Only leading `..` are allowed, since a later one would go up from wherever another link leads.
fn stays_inside(link: &Path, target: &Path) -> bool {
    let parts = |path| Vec::from_iter(Path::components(path).filter(|part| *part != Component::CurDir));
    let (link, target) = (parts(link), parts(target));
    let ups = target.iter().take_while(|part| **part == Component::ParentDir).count();
    ups < link.len() && target[ups..].iter().all(|part| matches!(part, Component::Normal(_)))
}

pub(super) fn folder(from: &mut impl Read, root: &Path) -> anyhow::Result<Landed> {
    fs::create_dir_all(root).with_context(|| format!("cannot make {}", root.display()))?;
    let (mut archive, mut landed) = (tar::Archive::new(from), Landed::default());
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (name, target) =
            (entry.path()?.into_owned(), entry.link_name()?.unwrap_or_default().into_owned());
        let (path, size, mode) = (place(root, &name)?, entry.size(), entry.header().mode()?);
        match entry.header().entry_type() {
            _ if path == root || BOOKKEEPING.iter().any(|it| path == root.join(it)) => continue,
            EntryType::Directory => {
                fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.display()))?;
                continue;
            }
            EntryType::Regular | EntryType::GNUSparse => {
                landed.bytes += write(&mut entry, &path, |bytes| bytes == size)?;
                // Some disks have no modes.
                _ = fs::set_permissions(&path, Permissions::from_mode(mode & 0o755 | 0o600));
            }
            EntryType::Link => {
                let original = place(root, &target)?;
                ensure!(
                    original.symlink_metadata()?.is_file(),
                    "the pod sent {} as a copy of no file",
                    name.display()
                );
                landed.bytes += write(&mut File::open(original)?, &path, |_| true)?;
            }
            EntryType::Symlink if stays_inside(&name, &target) => {
                _ = fs::remove_file(&path);
                symlink(&target, &path).with_context(|| format!("cannot write {}", path.display()))?;
            }
            other => {
                let why =
                    if other.is_symlink() { "is a link out of the folder" } else { "is no ordinary file" };
                landed.left_out.push((name, why));
                continue;
            }
        }
        landed.files += 1;
    }
    io::copy(archive.into_inner(), &mut io::sink())?;
    Ok(landed)
}

#[cfg(test)]
mod tests {
    use EntryType::{Fifo, Link, Regular, Symlink};

    use super::*;

    /// The headers are written raw, since the library refuses such names.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for (kind, name, content) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            let data = if *kind == Regular { content.as_bytes() } else { &[] };
            header.set_link_name_literal(content).unwrap();
            header.set_entry_type(*kind);
            header.set_mode(0o4755);
            header.set_size(data.len() as u64);
            header.set_cksum();
            archive.append(&header, data).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn nothing_is_written_outside_the_target() {
        let home = tempfile::tempdir().unwrap();
        let (root, outside) = (home.path().join("target"), home.path().join("mine"));
        let absolute = outside.to_str().unwrap();
        fs::create_dir(&root).unwrap();
        fs::write(&outside, "mine").unwrap();
        symlink(home.path(), root.join("home")).unwrap();
        symlink(&outside, root.join("alias")).unwrap();
        for (entries, left_out) in [
            (&[(Regular, "../mine", "x")][..], None),
            (&[(Regular, absolute, "x")], None),
            (&[(Regular, "./home/mine", "x")], None),
            (&[(Link, "copy", "../mine")], None),
            (&[(Link, "copy", "alias")], None),
            (&[(Regular, "alias", "x")], Some(0)),
            (&[(Symlink, "up", ".."), (Regular, "up/mine", "x")], Some(1)),
            (
                &[
                    (Symlink, "a/b", ".."),
                    (Symlink, "c", "a/b/.."),
                    (Symlink, "d", absolute),
                    (Fifo, "e", ""),
                ],
                Some(3),
            ),
        ] {
            let landed = folder(&mut &archive(entries)[..], &root);
            assert_eq!(landed.ok().map(|it| it.left_out.len()), left_out, "{entries:?}");
            assert_eq!(fs::read_to_string(&outside).unwrap(), "mine");
            assert_eq!(fs::read_dir(home.path()).unwrap().count(), 2);
        }
    }

    #[test]
    fn links_inside_are_kept_and_a_broken_stream_spoils_no_earlier_copy() {
        let root = tempfile::tempdir().unwrap();
        let read = |name| fs::read_to_string(root.path().join(name)).unwrap();
        let first = archive(&[
            (Regular, "./a/model", "one"),
            (Symlink, "./b/last", "../a/model"),
            (Link, "c", "./a/model"),
        ]);
        assert_eq!(folder(&mut &first[..], root.path()).unwrap().files, 3);
        assert!(folder(&mut &archive(&[(Regular, "a/model", "two")])[..514], root.path()).is_err());
        assert_eq!([read("a/model"), read("b/last"), read("c")], ["one"; 3]);
        assert_eq!(fs::read_dir(root.path().join("a")).unwrap().count(), 1);
        assert_eq!(root.path().join("a/model").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
    }
}
