//! Which files of the working folder go to the job, and their archive.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use flate2::Compression;
use flate2::write::GzEncoder;
use ignore::{Walk, WalkBuilder};
use sha1::{Digest, Sha1};

use super::secrets::Secrets;
use super::{IGNORE_FILE, MANIFEST, links, tracked};
use crate::terminal::{BUSY, count, paint, size};

const MAX_PACKED_BYTES: u64 = 4 << 20;
const MAX_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 10_000;
const NAMES_SHOWN: usize = 5;
/// They are left out in silence.
const NEVER_SENT: [&str; 3] = [".git", "__pycache__", MANIFEST];

enum Content {
    Folder,
    File { bytes: u64 },
    Link { target: PathBuf },
}

pub(crate) struct Folder {
    root: PathBuf,
    /// By their paths below the root.
    entries: BTreeMap<PathBuf, Content>,
    secrets_left_out: BTreeSet<PathBuf>,
    secrets_sent: BTreeSet<PathBuf>,
    links_left_out: BTreeSet<PathBuf>,
}

/// One over what Git does not ignore, and one over what it tracks.
fn walks(root: &Path) -> anyhow::Result<Vec<Walk>> {
    let builder = || {
        let mut walk = WalkBuilder::new(root);
        walk.standard_filters(false).add_custom_ignore_filename(IGNORE_FILE).sort_by_file_name(Ord::cmp);
        walk
    };
    // Outside a repository, the ignore file of a folder further up is not about this one.
    let is_in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let mut unignored = builder();
    unignored
        .git_ignore(true)
        .git_global(true)
        .git_exclude(true)
        .require_git(is_in_repository)
        .parents(is_in_repository);
    unignored.filter_entry(|entry| !NEVER_SENT.iter().any(|name| entry.file_name() == *name));
    let mut walks = vec![unignored.build()];
    if is_in_repository {
        let tracked = tracked::below(root)?;
        walks.push(builder().parents(true).filter_entry(move |entry| tracked.contains(entry.path())).build());
    }
    Ok(walks)
}

/// `mounts` are the paths at which the job has volumes of the user's.
pub(crate) fn read(root: &Path, mounts: &[PathBuf]) -> anyhow::Result<Folder> {
    let secrets = Secrets::new(root, &root.join(IGNORE_FILE))?;
    let mut folder = Folder {
        root: root.into(),
        entries: BTreeMap::new(),
        secrets_left_out: BTreeSet::new(),
        secrets_sent: BTreeSet::new(),
        links_left_out: BTreeSet::new(),
    };
    let mut links = BTreeSet::new();
    for entry in walks(root)?.into_iter().flat_map(|walk| walk.skip(1)) {
        let entry =
            entry.with_context(|| format!("cannot read the folder; {IGNORE_FILE} can leave a part out"))?;
        let (path, facts) = (entry.path().strip_prefix(root)?.to_path_buf(), entry.metadata()?);
        if secrets.looks_like_one(&path, facts.is_dir()) {
            if facts.is_dir() || !secrets.is_wanted(&path) {
                folder.secrets_left_out.extend((!facts.is_dir()).then_some(path));
                continue;
            }
            folder.secrets_sent.insert(path.clone());
        }
        if facts.is_symlink() {
            links.insert(path);
        } else if facts.is_dir() {
            folder.entries.insert(path, Content::Folder);
        } else if facts.is_file() {
            folder.entries.insert(path, Content::File { bytes: facts.len() });
        }
        if folder.entries.len() + links.len() > MAX_FILES {
            return Err(folder.too_many());
        }
    }
    for link in links {
        let is_sent = |path: &Path| path.as_os_str().is_empty() || folder.entries.contains_key(path);
        match links::target_in_pod(root, &link, mounts, is_sent)? {
            Some(target) => _ = folder.entries.insert(link, Content::Link { target }),
            None => _ = folder.links_left_out.insert(link),
        }
    }
    match folder.bytes() > MAX_BYTES {
        true => Err(folder.too_large()),
        false => Ok(folder),
    }
}

impl Folder {
    /// Links count as files.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.entries.iter().filter(|(_, content)| !matches!(content, Content::Folder)).map(|(path, _)| path)
    }

    fn sizes(&self) -> impl Iterator<Item = (&PathBuf, u64)> {
        self.entries.iter().filter_map(|(path, it)| {
            if let Content::File { bytes } = it { Some((path, *bytes)) } else { None }
        })
    }

    fn bytes(&self) -> u64 {
        self.sizes().map(|(_, bytes)| bytes).sum()
    }

    /// A tar archive in gzip. The manifest comes last, so that a pod has it only once it has all the files.
    pub(crate) fn pack(&self) -> anyhow::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        let mut manifest = Vec::new();
        for (path, content) in &self.entries {
            let added = append(&mut archive, &self.root, path, content);
            manifest.extend(added.with_context(|| {
                format!("cannot read {}; {IGNORE_FILE} can leave it out", path.display())
            })?);
            if archive.get_ref().get_ref().len() as u64 > MAX_PACKED_BYTES {
                return Err(self.too_large());
            }
        }
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        header.set_size(manifest.len() as u64);
        archive.append_data(&mut header, MANIFEST, &manifest[..])?;
        let packed = archive.into_inner()?.finish()?;
        if packed.len() as u64 > MAX_PACKED_BYTES { Err(self.too_large()) } else { Ok(packed) }
    }

    fn too_large(&self) -> anyhow::Error {
        let mut files = Vec::from_iter(self.sizes());
        files.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        let largest = files
            .iter()
            .take(NAMES_SHOWN)
            .map(|(path, bytes)| format!("{} ({})", path.display(), size(*bytes)));
        anyhow!(
            "the folder holds {}, and a job takes {} MiB, or {} MiB once compressed. The largest files are {}. \
             List what the job does not need in {IGNORE_FILE}, and give it data with --volume",
            size(self.bytes()),
            MAX_BYTES >> 20,
            MAX_PACKED_BYTES >> 20,
            Vec::from_iter(largest).join(", "),
        )
    }

    fn too_many(&self) -> anyhow::Error {
        let mut counts = BTreeMap::<_, usize>::new();
        for path in self.entries.keys() {
            *counts.entry(path.iter().next().unwrap_or_default()).or_default() += 1;
        }
        let fullest = counts.into_iter().filter(|(_, count)| *count > 1).max_by_key(|(_, count)| *count);
        let place = fullest.map(|(name, count)| format!(", at least {count} of them in {}", name.display()));
        anyhow!(
            "the folder holds over {MAX_FILES} files{}. List what the job does not need in {IGNORE_FILE}",
            place.unwrap_or_default()
        )
    }

    pub(crate) fn summary(&self) -> String {
        let mut text = format!(
            "The job gets {} of this folder ({}).\n",
            count(self.files().count(), "file"),
            size(self.bytes())
        );
        for (paths, shown, before, after) in [
            (
                &self.secrets_left_out,
                NAMES_SHOWN,
                "Left out, since such files usually hold secrets",
                "Use --secret for those",
            ),
            (
                &self.links_left_out,
                NAMES_SHOWN,
                "Left out, since the targets of these links are not sent",
                "They would dangle",
            ),
            (
                &self.secrets_sent,
                usize::MAX,
                "Sent as .trainignore says, although such files usually hold secrets",
                "Whoever may read ConfigMaps can read them",
            ),
        ] {
            let mut names = Vec::from_iter(paths.iter().take(shown).map(|it| it.display().to_string()));
            names.extend((paths.len() > shown).then(|| format!("and {} more", paths.len() - shown)));
            if !names.is_empty() {
                text += &(paint(BUSY, format!("{before}: {}. {after}.", names.join(", "))) + "\n");
            }
        }
        text
    }
}

/// Returns its line of the manifest. A file's size is that of what was read, since a log may grow or be cut meanwhile.
fn append(
    archive: &mut tar::Builder<impl std::io::Write>,
    root: &Path,
    path: &Path,
    content: &Content,
) -> std::io::Result<Vec<u8>> {
    let (mut header, mut data) = (tar::Header::new_gnu(), Vec::new());
    header.set_metadata(&root.join(path).symlink_metadata()?);
    if let Content::File { .. } = content {
        header.set_entry_type(tar::EntryType::Regular);
        std::fs::File::open(root.join(path))?.take(MAX_BYTES).read_to_end(&mut data)?;
    }
    header.set_size(data.len() as u64);
    match content {
        Content::Link { target } => {
            archive.append_link(&mut header, path, target)?;
            data = target.as_os_str().as_encoded_bytes().into();
        }
        Content::Folder | Content::File { .. } => archive.append_data(&mut header, path, &data[..])?,
    }
    let name = path.as_os_str().as_encoded_bytes();
    if matches!(content, Content::Folder) || name.contains(&b'\n') {
        return Ok(Vec::new());
    }
    let sum = String::from_iter(Sha1::digest(&data).iter().map(|byte| format!("{byte:02x}")));
    Ok([format!("{sum} {:o} ", header.mode()? & 0o777).as_bytes(), name, b"\n"].concat())
}
