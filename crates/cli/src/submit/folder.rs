//! Which files of the working folder go to the job, and their archive.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use flate2::Compression;
use flate2::write::GzEncoder;
use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::terminal::{BUSY, count, paint};

pub(super) const IGNORE_FILE: &str = ".trainignore";
const MAX_PACKED_BYTES: u64 = 4 << 20;
const MAX_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 10_000;
const NAMES_SHOWN: usize = 5;
/// They are left out in silence.
const NEVER_SENT: [&str; 2] = [".git", "__pycache__"];
const USUALLY_SECRET: &str = "\
    .env .env.* *.env !.env.example .envrc .netrc .pypirc .npmrc .pgpass .git-credentials .s3cfg .boto \
    .ssh .aws .azure .gnupg .kube .docker kubeconfig *.kubeconfig id_rsa* id_dsa* id_ecdsa* id_ed25519* \
    *.pem *.key *.p12 *.pfx credentials credentials.json kaggle.json *service-account*.json \
    secrets.json secrets.toml secrets.yaml secrets.yml";

pub(super) struct File {
    /// Below the folder.
    pub path: PathBuf,
    bytes: u64,
    is_folder: bool,
}

pub(super) struct Folder {
    root: PathBuf,
    entries: Vec<File>,
    secrets: Vec<PathBuf>,
}

/// A line such as `!tokenizer.key` in the folder's own ignore file overrules the guess.
fn secret_matcher(root: &Path) -> anyhow::Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(root);
    for pattern in USUALLY_SECRET.split_whitespace() {
        builder.add_line(None, pattern)?;
    }
    let own = Some(root.join(IGNORE_FILE)).filter(|file| file.exists());
    own.and_then(|file| builder.add(file)).map_or(Ok(()), Err)?;
    Ok(builder.build()?)
}

pub(super) fn read(root: &Path) -> anyhow::Result<Folder> {
    let is_secret = secret_matcher(root)?;
    let mut walk = WalkBuilder::new(root);
    walk.hidden(false).ignore(false).add_custom_ignore_filename(IGNORE_FILE);
    walk.sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| !NEVER_SENT.iter().any(|name| entry.file_name() == *name));
    // Outside a repository, the ignore file of a folder further up is not about this one.
    let is_in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    walk.require_git(is_in_repository).parents(is_in_repository);

    let mut folder = Folder { root: root.into(), entries: Vec::new(), secrets: Vec::new() };
    for entry in walk.build().skip(1) {
        let entry =
            entry.with_context(|| format!("cannot read the folder; {IGNORE_FILE} can leave a part out"))?;
        let (path, facts) = (entry.path().strip_prefix(root)?.to_path_buf(), entry.metadata()?);
        if is_secret.matched_path_or_any_parents(&path, facts.is_dir()).is_ignore() {
            if !facts.is_dir() {
                folder.secrets.push(path);
            }
        } else if facts.is_dir() || facts.is_file() || facts.is_symlink() {
            let bytes = if facts.is_file() { facts.len() } else { 0 };
            folder.entries.push(File { path, bytes, is_folder: facts.is_dir() });
        }
        if folder.entries.len() > MAX_FILES {
            return Err(folder.too_many());
        }
    }
    match folder.bytes() > MAX_BYTES {
        true => Err(folder.too_large()),
        false => Ok(folder),
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        _ => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}

impl Folder {
    pub(super) fn files(&self) -> impl Iterator<Item = &File> {
        self.entries.iter().filter(|entry| !entry.is_folder)
    }

    fn bytes(&self) -> u64 {
        self.files().map(|file| file.bytes).sum()
    }

    /// A tar archive in gzip. A link stays a link.
    pub(super) fn pack(&self) -> anyhow::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        archive.follow_symlinks(false);
        // BusyBox's tar cannot read the entry of a sparse file.
        archive.sparse(false);
        for File { path, .. } in &self.entries {
            let added = archive.append_path_with_name(self.root.join(path), path);
            added
                .with_context(|| format!("cannot read {}; {IGNORE_FILE} can leave it out", path.display()))?;
            if archive.get_ref().get_ref().len() as u64 > MAX_PACKED_BYTES {
                return Err(self.too_large());
            }
        }
        let packed = archive.into_inner()?.finish()?;
        if packed.len() as u64 > MAX_PACKED_BYTES { Err(self.too_large()) } else { Ok(packed) }
    }

    fn too_large(&self) -> anyhow::Error {
        let mut files = Vec::from_iter(self.files());
        files.sort_by_key(|file| std::cmp::Reverse(file.bytes));
        let largest =
            files.iter().take(NAMES_SHOWN).map(|it| format!("{} ({})", it.path.display(), size(it.bytes)));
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
        for entry in &self.entries {
            *counts.entry(entry.path.iter().next().unwrap_or_default()).or_default() += 1;
        }
        let fullest = counts.into_iter().filter(|(_, count)| *count > 1).max_by_key(|(_, count)| *count);
        let place = fullest.map(|(name, count)| format!(", at least {count} of them in {}", name.display()));
        anyhow!(
            "the folder holds over {MAX_FILES} files{}. List what the job does not need in {IGNORE_FILE}",
            place.unwrap_or_default()
        )
    }

    pub(super) fn summary(&self) -> String {
        let mut text = format!(
            "The job gets {} of this folder ({}).\n",
            count(self.files().count(), "file"),
            size(self.bytes())
        );
        if !self.secrets.is_empty() {
            let mut names =
                Vec::from_iter(self.secrets.iter().take(NAMES_SHOWN).map(|it| it.display().to_string()));
            names.extend(
                self.secrets.len().checked_sub(NAMES_SHOWN + 1).map(|more| format!("and {} more", more + 1)),
            );
            let note = format!(
                "Left out, since such files usually hold secrets: {}. Use --secret for those.",
                names.join(", ")
            );
            text += &(paint(BUSY, note) + "\n");
        }
        text
    }
}
