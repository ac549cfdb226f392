//! Reads the files in which a supervisor keeps a replica's output, through `exec`.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use training_api::supervision::HOME;
use training_api::supervision::transcript::{Line, OWN_FOLDER, OWN_NAME, file_names};

use super::reader::MAX_LINE_BYTES;
use crate::job::files::Site;
use crate::job::shell::Running;

/// Takes the old file, the present one, the bytes of it that have been read, a pattern, and a number for `tail`. Prints the present one's
/// size, and then the new lines that match. A file that has shrunk has been moved to the old one's place.
const READ: &str = r#"command -v grep >/dev/null || { echo "the image has no grep" >&2; exit 1; }
size=0; [ ! -e "$2" ] || size=$(wc -c <"$2"); echo "$size"
{
  from=${3:-0}
  if [ -z "$3" ] || [ "$size" -lt "$from" ]; then tail -c "+$((from + 1))" "$1"; from=0; fi
  tail -c "+$((from + 1))" "$2" | head -c "$((size - from))"
} 2>/dev/null | LC_ALL=C grep -a -E "$4" | tail -n "$5""#;

pub(super) struct Selection<'a> {
    /// The job's log folder.
    pub folder: Option<&'a str>,
    pub attempt: Option<u16>,
    /// Empty for all lines.
    pub ranks: &'a [u32],
    /// What an earlier read has returned, to get only the lines since.
    pub from: Option<u64>,
    /// Only so many of the last lines.
    pub most: Option<usize>,
}

/// Returns where a later read should go on.
pub(super) async fn read(
    site: &Site,
    selection: &Selection<'_>,
    mut take: impl FnMut(Line) -> std::io::Result<()>,
) -> anyhow::Result<u64> {
    let [old, present] = match selection.folder {
        Some(folder) => file_names(&site.pod_name).map(|name| format!("{folder}/{name}")),
        None => file_names(OWN_NAME).map(|name| format!("{HOME}/{OWN_FOLDER}/{name}")),
    };
    let ranks = Vec::from_iter(selection.ranks.iter().map(u32::to_string)).join("|");
    let attempt = selection.attempt.map_or("[0-9]+".into(), |it| it.to_string());
    let pattern = format!("^{attempt} ({}) ", if ranks.is_empty() { "[-0-9]+" } else { &ranks });
    let from = selection.from.map(|bytes| bytes.to_string()).unwrap_or_default();
    let most = selection.most.map_or("+1".into(), |lines| lines.to_string());
    let Running { output, mut end, .. } =
        site.shell.start(READ, &[&old, &present, &from, &pattern, &most], false).await?;
    let (mut output, mut bytes, mut size) = (BufReader::new(output), Vec::new(), None);
    while (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await? > 0 {
        let text = String::from_utf8_lossy(&bytes);
        if size.is_none() {
            size = Some(text.trim().parse()?);
        } else if let Some(line) = Line::read(text.trim_end_matches('\n')) {
            take(line)?;
        }
        bytes.clear();
    }
    end.wait().await?;
    Ok(size.unwrap_or(0))
}
