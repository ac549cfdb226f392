//! From paths to text.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;

const MAX_MIB: u64 = 32;
const STANDARD_INPUT: &str = "-";

/// Replaces each folder by the manifests below it, in order of name.
pub(super) fn expand(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path != STANDARD_INPUT && path.is_dir() {
            walk(path, &mut files).with_context(|| format!("cannot read the folder {}", path.display()))?;
        } else {
            files.push(path.clone());
        }
    }
    Ok(files)
}

fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        // A link to a folder is no folder here, so links cannot lead in a circle.
        if entry.file_type()?.is_dir() {
            walk(&path, files)?;
        } else if ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
            && path.is_file()
        {
            files.push(path);
        }
    }
    Ok(())
}

pub(super) fn name(path: &Path) -> String {
    if path == STANDARD_INPUT { "(standard input)".into() } else { path.display().to_string() }
}

/// The outer error is the system's. The inner one says why the content is refused.
pub(crate) fn read(path: &Path) -> anyhow::Result<Result<String, String>> {
    let limit = MAX_MIB << 20;
    let mut bytes = Vec::new();
    let outcome = if path == STANDARD_INPUT {
        io::stdin().take(limit + 1).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
    };
    let size = outcome.with_context(|| format!("cannot read {}", name(path)))?;
    Ok(if size as u64 > limit { Err(format!("larger than {MAX_MIB} MiB; split it")) } else { decode(&bytes) })
}

/// UTF-8, or what a byte order mark says, as kubectl reads it.
pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err("neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8".into()),
    }
}
