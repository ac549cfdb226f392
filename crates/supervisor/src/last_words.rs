//! The end of an attempt's output, for the failures of which no hook tells.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use regex::bytes::Regex;
use training_api::printed::{self, Printed};

const BYTES_KEPT: usize = 32 * 1024;

/// The watchdog of PyTorch's NCCL backend prints the first on a rank whose collective has timed out, and aborts that
/// rank a while later. All other ranks then print the second.
static WATCHDOG: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"(?-u)(Watchdog caught collective operation timeout[ -~]{0,300})|Observed flight recorder dump signal";
    Regex::new(words).expect("the pattern is valid")
});

#[derive(Default)]
pub(crate) struct LastWords {
    bytes: VecDeque<u8>,
    /// What the watchdog said of a collective in this pod.
    pub(crate) collective_timeout: Option<String>,
}

impl LastWords {
    /// Returns whether NCCL's watchdog has spoken.
    pub(crate) fn add(&mut self, bytes: &[u8]) -> bool {
        self.bytes.extend(&bytes[bytes.len().saturating_sub(BYTES_KEPT)..]);
        self.bytes.drain(..self.bytes.len().saturating_sub(BYTES_KEPT));
        if !WATCHDOG.is_match(bytes) {
            return false;
        }
        let timeout = WATCHDOG.captures_iter(bytes).find_map(|found| found.get(1));
        self.collective_timeout = self
            .collective_timeout
            .take()
            .or(timeout.map(|it| String::from_utf8_lossy(it.as_bytes()).into()));
        true
    }

    /// A rank's exit code from torchrun's footer, or else 1 if the rank has printed a traceback.
    pub(crate) fn exit_code_of(&mut self, rank: i32) -> Option<i32> {
        let (text, rank) = (printed::uncoloured(&self.text()), rank.to_string());
        let printed = Printed::read(&text);
        let blamed = printed
            .root_cause
            .filter(|(blamed, _)| *blamed == rank)
            .and_then(|(_, code)| code.parse::<i16>().ok());
        let blamed = blamed.map(i32::from).map(|code| if code < 0 { 128 - code } else { code });
        blamed.or(printed.traceback(Some(&rank)).map(|_| 1))
    }

    pub(crate) fn text(&mut self) -> String {
        String::from_utf8_lossy(self.bytes.make_contiguous()).into()
    }
}

/// A hash of the text's last line, without the digits that would make two like failures differ. It is never 0.
pub(crate) fn signature(text: &str) -> u32 {
    let last = text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    last.replace(|it: char| it.is_ascii_digit(), "").hash(&mut hasher);
    hasher.finish() as u32 | 1
}
