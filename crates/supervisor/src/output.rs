//! Passes the program's output on, unchanged and at once, and notices the progress in it.
//!
//! Each stream has a thread of its own, so a log that is not read holds up the program as it would without us,
//! and nothing else.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use regex::bytes::Regex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::{pty, termios};
use training_api::supervision::Evidence;

const BUFFER_BYTES: usize = 64 * 1024;
/// A pattern sees this much of a line that comes in parts.
const LINE_BYTES: usize = 4096;

pub(crate) struct Output {
    /// Standard output, and standard error unless it is the same file.
    streams: Vec<Arc<Stream>>,
}

struct Stream {
    programs_end: OwnedFd,
    our_end: File,
    /// Some bytes have been read and not yet written.
    is_busy: AtomicBool,
}

impl Output {
    pub(crate) fn relay(
        pattern: Option<Regex>,
        on_progress: impl Fn(Evidence) + Clone + Send + 'static,
    ) -> io::Result<Output> {
        let copies = [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?];
        let mut logs = Vec::from(copies.map(File::from));
        // Two pipes would lose the order of what is written to one file.
        logs.dedup_by_key(|log| log.metadata().map(|file| (file.dev(), file.ino())).ok());
        let streams = logs.into_iter().map(|log| {
            let stream = Arc::new(Stream::like(&log)?);
            let (shared, on_progress) = (stream.clone(), on_progress.clone());
            let lines = Lines { pattern: pattern.clone(), unfinished: Vec::new(), has_counted: false };
            std::thread::Builder::new()
                .name("output".into())
                .spawn(move || shared.copy(log, lines, on_progress))?;
            Ok(stream)
        });
        Ok(Output { streams: streams.collect::<io::Result<_>>()? })
    }

    pub(crate) fn connect(&self, command: &mut Command) -> io::Result<()> {
        let end = |position: usize| self.streams[position].programs_end.try_clone();
        command.stdout(end(0)?).stderr(end(self.streams.len() - 1)?);
        Ok(())
    }

    /// Waits until all that was written has been passed on, but no longer than `limit`.
    pub(crate) fn drained(&self, limit: Duration) -> impl Future<Output = ()> + use<> {
        let streams = self.streams.clone();
        async move {
            let emptied = async {
                while streams.iter().any(|stream| stream.is_readable(0) || stream.is_busy.load(SeqCst)) {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            };
            let _ = tokio::time::timeout(limit, emptied).await;
        }
    }
}

impl Stream {
    /// A program that was given a terminal still has one.
    fn like(log: &File) -> io::Result<Stream> {
        let (our_end, programs_end) = if log.is_terminal() {
            let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
            let our_end = pty::openpt(flags)?;
            pty::unlockpt(&our_end)?;
            let programs_end = pty::ioctl_tiocgptpeer(&our_end, flags)?;
            let mut settings = termios::tcgetattr(log)?;
            // The real terminal does that.
            settings.output_modes.remove(termios::OutputModes::OPOST);
            termios::tcsetattr(&programs_end, termios::OptionalActions::Now, &settings)?;
            termios::tcsetwinsize(&programs_end, termios::tcgetwinsize(log)?)?;
            (our_end, programs_end)
        } else {
            rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?
        };
        Ok(Stream { programs_end, our_end: our_end.into(), is_busy: AtomicBool::new(false) })
    }

    fn is_readable(&self, wait_millis: i32) -> bool {
        poll(&mut [PollFd::new(&self.our_end, PollFlags::IN)], wait_millis).is_ok_and(|ready| ready > 0)
    }

    fn copy(&self, mut log: File, mut lines: Lines, on_progress: impl Fn(Evidence)) {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            if self.is_readable(-1) {
                self.is_busy.store(true, SeqCst);
                let length = (&self.our_end).read(&mut buffer).unwrap_or(0);
                // Training goes on without a log.
                let _ = log.write_all(&buffer[..length]);
                lines.evidence_in(&buffer[..length]).into_iter().for_each(&on_progress);
                self.is_busy.store(false, SeqCst);
            }
        }
    }
}

struct Lines {
    pattern: Option<Regex>,
    unfinished: Vec<u8>,
    /// The unfinished line has matched, and its end is no further progress.
    has_counted: bool,
}

impl Lines {
    /// A carriage return ends a line too, since progress bars draw over theirs.
    fn evidence_in(&mut self, bytes: &[u8]) -> Option<Evidence> {
        let Some(pattern) = &self.pattern else { return (!bytes.is_empty()).then_some(Evidence::Output) };
        let is_match = |line: &[u8]| !line.is_empty() && pattern.is_match(line);
        let mut parts = bytes.split(|byte| matches!(byte, b'\n' | b'\r'));
        self.unfinished.extend(parts.next()?.iter().take(LINE_BYTES - self.unfinished.len()));
        let mut has_match = !self.has_counted && is_match(&self.unfinished);
        self.has_counted |= has_match;
        if let Some(last) = parts.next_back() {
            self.unfinished = last[..last.len().min(LINE_BYTES)].into();
            self.has_counted = is_match(&self.unfinished);
            has_match = has_match || self.has_counted || parts.any(is_match);
        }
        has_match.then_some(Evidence::Steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_counts_once_however_it_is_cut_and_ended() {
        let mut lines =
            Lines { pattern: Regex::new(r"^step \d+").ok(), unfinished: Vec::new(), has_counted: false };
        for (bytes, is_progress) in [
            (&b"loading\nst"[..], false),
            (b"ep 1", true),
            (b"0 done\n", false),
            (b"no step 2\n\xff\n", false),
            (b"a\nstep 3\nb\n", true),
            (b"\rstep 4", true),
            (b"\rstep 5", true),
            (b"\nwarning", false),
            (&[b'x'; 3 * LINE_BYTES], false),
            (b"\nstep 6\n", true),
        ] {
            assert_eq!(lines.evidence_in(bytes).is_some(), is_progress, "{}", bytes.escape_ascii());
        }
    }
}
