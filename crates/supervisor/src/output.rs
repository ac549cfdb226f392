//! Passes the program's output on, unchanged and at once, and shows it to the watch.
//!
//! Each stream has a thread of its own, so a log that is not read holds up the program as it would without us,
//! and nothing else.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::{pty, termios};

const BUFFER_BYTES: usize = 64 * 1024;

#[derive(Clone)]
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
    /// Each stream gets an observer of its own.
    pub(crate) fn relay<F: FnMut(&[u8]) + Send + 'static>(
        observer: impl Fn() -> io::Result<F>,
    ) -> io::Result<Output> {
        let copies = [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?];
        let mut logs = Vec::from(copies.map(File::from));
        // Two pipes would lose the order of what is written to one file.
        logs.dedup_by_key(|log| log.metadata().map(|file| (file.dev(), file.ino())).ok());
        let streams = logs.into_iter().map(|log| {
            let stream = Arc::new(Stream::like(&log)?);
            let (shared, observe) = (stream.clone(), observer()?);
            std::thread::Builder::new().name("output".into()).spawn(move || shared.copy(log, observe))?;
            Ok(stream)
        });
        Ok(Output { streams: streams.collect::<io::Result<_>>()? })
    }

    pub(crate) fn connect(&self, command: &mut Command) -> io::Result<()> {
        let end = |position: usize| self.streams[position].programs_end.try_clone();
        command.stdout(end(0)?).stderr(end(self.streams.len() - 1)?);
        Ok(())
    }

    /// Waits until all that was written has been passed on.
    pub(crate) async fn drained(&self) {
        let mut pause = Duration::from_millis(1);
        while self.streams.iter().any(|stream| stream.is_readable(0) || stream.is_busy.load(SeqCst)) {
            tokio::time::sleep(pause).await;
            pause = (pause * 9 / 8).min(Duration::from_millis(100));
        }
    }
}

impl Stream {
    /// Makes a pseudo-terminal if the container's log is a terminal, and otherwise a pipe.
    fn like(log: &File) -> io::Result<Stream> {
        let (our_end, programs_end) = if log.is_terminal() {
            let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
            let our_end = pty::openpt(flags)?;
            pty::unlockpt(&our_end)?;
            let programs_end = pty::ioctl_tiocgptpeer(&our_end, flags)?;
            let mut settings = termios::tcgetattr(log)?;
            // The container's own terminal translates line ends, so ours must not do it too.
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

    fn copy(&self, mut log: File, mut observe: impl FnMut(&[u8])) {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            if self.is_readable(-1) {
                self.is_busy.store(true, SeqCst);
                let length = (&self.our_end).read(&mut buffer).unwrap_or(0);
                observe(&buffer[..length]);
                write_or_drop(&mut log, &buffer[..length]);
                self.is_busy.store(false, SeqCst);
            }
        }
    }
}

fn write_or_drop(log: &mut File, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match log.write(bytes).map_err(|error| error.kind()) {
            Ok(written @ 1..) => bytes = &bytes[written..],
            // A terminal is also the program's input, and the program may have made that non-blocking.
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                _ = poll(&mut [PollFd::new(log, PollFlags::OUT)], -1)
            }
            // If the log cannot be written, drop the output and let training go on.
            _ => return,
        }
    }
}
