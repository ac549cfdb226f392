//! Looks for the job's `progressPattern` in one stream of output, without ever holding the program up.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;

use regex::bytes::Regex;

/// Of a line that arrives in several reads, only this much is matched.
const LINE_BYTES: usize = 4096;
const QUEUE_LENGTH: usize = 64;
/// The matching rests this many times as long as it has worked, so a slow pattern takes a tenth of a core at most.
const REST_FACTOR: u32 = 9;

pub(crate) struct Matcher(SyncSender<Vec<u8>>);

impl Matcher {
    pub(crate) fn start(pattern: Regex, on_match: impl Fn() + Send + 'static) -> std::io::Result<Matcher> {
        let (sender, queue) = sync_channel::<Vec<u8>>(QUEUE_LENGTH);
        let mut lines = LineMatcher { pattern, unfinished: Vec::new(), has_counted: false };
        std::thread::Builder::new().name("pattern".into()).spawn(move || {
            while let Ok(mut bytes) = queue.recv() {
                queue.try_iter().take(QUEUE_LENGTH).for_each(|more| bytes.extend(more));
                let began = Instant::now();
                if lines.have_match(&bytes) {
                    on_match();
                }
                std::thread::sleep(began.elapsed() * REST_FACTOR);
            }
        })?;
        Ok(Matcher(sender))
    }

    /// Returns false if the matching has fallen so far behind that it will not see these bytes.
    pub(crate) fn offer(&self, bytes: &[u8]) -> bool {
        self.0.try_send(bytes.into()).is_ok()
    }
}

struct LineMatcher {
    pattern: Regex,
    unfinished: Vec<u8>,
    /// The unfinished line has already matched, so the rest of it does not count as progress again.
    has_counted: bool,
}

impl LineMatcher {
    /// A carriage return ends a line too, since progress bars draw over theirs.
    fn have_match(&mut self, bytes: &[u8]) -> bool {
        let is_match = |line: &[u8]| !line.is_empty() && self.pattern.is_match(line);
        let mut parts = bytes.split(|byte| matches!(byte, b'\n' | b'\r'));
        self.unfinished
            .extend(parts.next().unwrap_or_default().iter().take(LINE_BYTES - self.unfinished.len()));
        let mut has_match = !self.has_counted && is_match(&self.unfinished);
        self.has_counted |= has_match;
        if let Some(last) = parts.next_back() {
            self.unfinished = last[..last.len().min(LINE_BYTES)].into();
            self.has_counted = is_match(&self.unfinished);
            has_match = has_match || self.has_counted || parts.any(is_match);
        }
        has_match
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_counts_once_however_it_is_cut_and_ended() {
        let mut lines = LineMatcher {
            pattern: Regex::new(r"^step \d+").unwrap(),
            unfinished: Vec::new(),
            has_counted: false,
        };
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
            assert_eq!(lines.have_match(bytes), is_progress, "{}", bytes.escape_ascii());
        }
    }
}
