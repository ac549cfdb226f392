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
    /// `on_match` gets the number that the pattern's first group has captured in the latest finished line, if any.
    pub(crate) fn start(
        pattern: Regex,
        on_match: impl Fn(Option<u32>) + Send + 'static,
    ) -> std::io::Result<Matcher> {
        let (sender, queue) = sync_channel::<Vec<u8>>(QUEUE_LENGTH);
        let mut lines = LineMatcher { pattern, unfinished: Vec::new(), has_counted: false };
        std::thread::Builder::new().name("pattern".into()).spawn(move || {
            while let Ok(mut bytes) = queue.recv() {
                queue.try_iter().take(QUEUE_LENGTH).for_each(|more| bytes.extend(more));
                let began = Instant::now();
                let step = lines.latest_step(&bytes);
                if lines.have_match(&bytes) || step.is_some() {
                    on_match(step);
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
    /// An unfinished line does not count, since its number may be cut short.
    fn latest_step(&self, bytes: &[u8]) -> Option<u32> {
        if self.pattern.captures_len() < 2 {
            return None;
        }
        let text = [&self.unfinished, bytes].concat();
        text.rsplit(|byte| matches!(byte, b'\n' | b'\r')).skip(1).find_map(|line| {
            let number = self.pattern.captures(&line[..line.len().min(LINE_BYTES)])?.get(1)?;
            std::str::from_utf8(number.as_bytes()).ok()?.trim().parse().ok()
        })
    }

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
    fn the_first_group_gives_the_step_if_it_is_a_number() {
        for (pattern, unfinished, bytes, step) in [
            (r"step (\d+)", "step 1", "0\nnoise\nstep 1", Some(10)),
            (r"step (\d+)", "", "step 1\rstep 2\r", Some(2)),
            (r"step (\d+)", "", "step 99999999999\n", None),
            (r"(step|iter) \d+", "", "step 1\n", None),
            (r"step \d+", "", "step 1\n", None),
        ] {
            let lines = LineMatcher {
                pattern: Regex::new(pattern).unwrap(),
                unfinished: unfinished.into(),
                has_counted: false,
            };
            assert_eq!(lines.latest_step(bytes.as_bytes()), step, "{pattern} in {bytes:?}");
        }
    }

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
