//! Keeps the program's output in files, line by line with its attempt and its rank. The volume may hang or be full,
//! so a thread does the writing, and what it cannot take is dropped.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use training_api::supervision::transcript::{Line, OWN_FOLDER, file_names};

use crate::Args;

/// The size of each of the two files. The supervisor's own folder is on the node's disk.
const FILE_BYTES: u64 = 16 << 20;
const OWN_FILE_BYTES: u64 = 2 << 20;
const MOST_WAITING_BYTES: usize = 4 << 20;
/// A longer line is kept in pieces.
const LINE_BYTES: usize = 64 << 10;
/// Lines gather for this long, so that a network volume gets few writes.
const PAUSE: Duration = Duration::from_millis(100);
const GAP: &str = "training-supervisor: some lines were not kept, since the volume was too slow or full\n";

#[derive(Clone)]
pub(crate) struct Transcript {
    lines: Sender<Vec<u8>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    attempt: AtomicI32,
    waiting_bytes: AtomicUsize,
    has_gap: AtomicBool,
}

impl Transcript {
    pub(crate) fn start(args: &Args, home: &Path) -> io::Result<Transcript> {
        let (folder, limit) = match &args.logs {
            Some(folder) => (folder.clone(), FILE_BYTES),
            None => (home.join(OWN_FOLDER), OWN_FILE_BYTES),
        };
        let files = file_names(&args.logs_as).map(|name| folder.join(name));
        let ((lines, queue), shared) = (channel::<Vec<u8>>(), Arc::<Shared>::default());
        let transcript = Transcript { lines, shared: shared.clone() };
        std::thread::Builder::new().name("transcript".into()).spawn(move || {
            while let Ok(mut bytes) = queue.recv() {
                queue.try_iter().for_each(|more| bytes.extend(more));
                let taken = bytes.len();
                if shared.has_gap.swap(false, SeqCst) {
                    bytes.extend((Line::start(shared.attempt.load(SeqCst), None) + GAP).as_bytes());
                }
                shared.has_gap.fetch_or(append(&files, limit, &bytes).is_err(), SeqCst);
                shared.waiting_bytes.fetch_sub(taken, SeqCst);
                std::thread::sleep(PAUSE);
            }
        })?;
        Ok(transcript)
    }

    pub(crate) fn begin_attempt(&self, attempt: i32) {
        self.shared.attempt.store(attempt, SeqCst);
    }

    /// Takes the finished lines out of `unkept`, or with `is_end` all of it.
    pub(crate) fn keep(&self, unkept: &mut Vec<u8>, rank: Option<i32>, is_end: bool) {
        let records = take_records(unkept, &Line::start(self.shared.attempt.load(SeqCst), rank), is_end);
        if self.shared.waiting_bytes.load(SeqCst) > MOST_WAITING_BYTES {
            self.shared.has_gap.store(true, SeqCst);
        } else if !records.is_empty() {
            self.shared.waiting_bytes.fetch_add(records.len(), SeqCst);
            let _ = self.lines.send(records);
        }
    }

    pub(crate) async fn written(&self) {
        while self.shared.waiting_bytes.load(SeqCst) > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Each state of a progress bar is a line, as in `logs`.
fn take_records(unkept: &mut Vec<u8>, start: &str, is_end: bool) -> Vec<u8> {
    let is_break = |byte: &u8| b"\n\r".contains(byte);
    // A carriage return at the end may be the first half of a line's end.
    let settled = unkept.strip_suffix(b"\r").unwrap_or(unkept);
    let finished = settled.iter().rposition(is_break).map_or(0, |at| at + 1);
    let length = if is_end || unkept.len() - finished > LINE_BYTES { unkept.len() } else { finished };
    let mut records = Vec::new();
    for line in unkept[..length].split_inclusive(|byte| *byte == b'\n') {
        let parts = line.split(is_break).filter(|part| !part.is_empty());
        for part in parts.chain((line == b"\n").then_some(&[][..])) {
            records.extend([start.as_bytes(), part, b"\n"].concat());
        }
    }
    unkept.drain(..length);
    records
}

/// The file is closed each time, which is when a network volume shows other nodes what was written.
fn append([old, present]: &[PathBuf; 2], limit: u64, bytes: &[u8]) -> io::Result<()> {
    match fs::metadata(present) {
        Ok(file) if file.len() >= limit => fs::rename(present, old)?,
        Ok(_) => {}
        Err(_) => present.parent().map_or(Ok(()), fs::create_dir_all)?,
    }
    File::options().create(true).append(true).open(present)?.write_all(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_kept_whole_however_they_arrive() {
        for size in 1..8 {
            let (mut unkept, mut records) = (Vec::new(), Vec::new());
            for piece in b"one\n\ntwo\r\n\r10%\r20%\nend".chunks(size) {
                unkept.extend(piece);
                records.extend(take_records(&mut unkept, "0 3 ", false));
            }
            records.extend(take_records(&mut unkept, "0 3 ", true));
            assert_eq!(
                String::from_utf8(records).unwrap(),
                "0 3 one\n0 3 \n0 3 two\n0 3 10%\n0 3 20%\n0 3 end\n"
            );
        }
    }
}
