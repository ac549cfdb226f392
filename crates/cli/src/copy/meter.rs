//! A stream to or from a pod, for a thread that blocks. It shows on standard error how far it has come.

use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;

use crate::terminal::{ERASE_LINE, size};

const ON_A_TERMINAL: Duration = Duration::from_millis(200);
const ELSEWHERE: Duration = Duration::from_secs(5);

pub(super) struct Metered<S> {
    stream: S,
    runtime: Handle,
    done: u64,
    total: Option<u64>,
    began: Instant,
    shown: Instant,
    is_on_terminal: bool,
}

impl<S> Metered<S> {
    pub(super) fn new(stream: S, total: Option<u64>) -> Metered<S> {
        let (now, is_on_terminal) = (Instant::now(), io::stderr().is_terminal());
        Metered { stream, runtime: Handle::current(), done: 0, total, began: now, shown: now, is_on_terminal }
    }

    fn count(&mut self, bytes: usize) {
        self.done += bytes as u64;
        if self.shown.elapsed() < if self.is_on_terminal { ON_A_TERMINAL } else { ELSEWHERE } {
            return;
        }
        self.shown = Instant::now();
        let of_all =
            self.total.map(|total| format!(" of {}", size(total.max(self.done)))).unwrap_or_default();
        let speed = size((self.done as f64 / self.began.elapsed().as_secs_f64()) as u64);
        let [start, end] = if self.is_on_terminal { [ERASE_LINE, ""] } else { ["", "\n"] };
        _ = write!(io::stderr(), "{start}{}{of_all}, {speed}/s{end}", size(self.done));
    }
}

impl<S> Drop for Metered<S> {
    fn drop(&mut self) {
        if self.is_on_terminal {
            _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}

impl<S: AsyncRead + Unpin> Read for Metered<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(self.stream.read(buffer)).inspect(|bytes| self.count(*bytes))
    }
}

impl<S: AsyncWrite + Unpin> Write for Metered<S> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.stream.write(buffer)).inspect(|bytes| self.count(*bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.runtime.block_on(self.stream.flush())
    }
}
