//! Passes the program's output on, unchanged and at once, and shows it to the watch.
//!
//! Each stream has a thread of its own, so a log that is not read holds up the program as it would without us,
//! and nothing else. A rank that shares its pod with others gets streams of its own, by which its lines are known.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::{pty, termios};

use crate::transcript::Transcript;

const BUFFER_BYTES: usize = 64 * 1024;

type Observer = Box<dyn FnMut(&[u8]) + Send>;

#[derive(Clone)]
pub(crate) struct Output {
    /// What the command writes to: standard output, and standard error unless it is the same file.
    programs_ends: Rc<[OwnedFd]>,
    streams: Arc<Mutex<Vec<Arc<Stream>>>>,
    new_observer: Rc<dyn Fn() -> io::Result<Observer>>,
    pub(crate) transcript: Transcript,
}

struct Stream {
    our_end: File,
    log: File,
    /// The process that it was made for. The command's own streams have none.
    owner: Option<i32>,
    /// The rank whose lines it carries, and the start of a line that has yet to end.
    unkept: Mutex<(Option<i32>, Vec<u8>)>,
    /// Some bytes have been read and not yet written.
    is_busy: AtomicBool,
}

impl Output {
    /// Each stream gets an observer of its own.
    pub(crate) fn relay<F: FnMut(&[u8]) + Send + 'static>(
        observer: impl Fn() -> io::Result<F> + 'static,
        transcript: Transcript,
    ) -> io::Result<Output> {
        let copies = [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?];
        let mut logs = Vec::from(copies.map(File::from));
        // Two pipes would lose the order of what is written to one file.
        logs.dedup_by_key(|log| log.metadata().map(|file| (file.dev(), file.ino())).ok());
        let new_observer = Rc::new(move || Ok(Box::new(observer()?) as Observer));
        let mut output =
            Output { programs_ends: Rc::new([]), streams: Arc::default(), new_observer, transcript };
        output.programs_ends =
            logs.into_iter().map(|log| output.open(log, None)).collect::<io::Result<_>>()?;
        Ok(output)
    }

    /// Returns the end to write to. The stream lasts until that is closed.
    fn open(&self, log: File, owner: Option<i32>) -> io::Result<OwnedFd> {
        let (our_end, programs_end) = pair_like(&log)?;
        let stream =
            Stream { our_end: our_end.into(), log, owner, unkept: Mutex::default(), is_busy: false.into() };
        let (stream, observe) = (Arc::new(stream), (self.new_observer)()?);
        let (copied, streams, transcript) = (stream.clone(), self.streams.clone(), self.transcript.clone());
        // The lock keeps a stream that ends at once from being removed before it is added.
        let mut known = self.streams.lock();
        std::thread::Builder::new().name("output".into()).spawn(move || {
            copied.copy(observe, &transcript);
            streams.lock().retain(|it| !Arc::ptr_eq(it, &copied));
        })?;
        known.push(stream);
        Ok(programs_end)
    }

    /// A pipe for `pid` alone, in place of the one with this inode. Nothing if that does not lead to us.
    pub(crate) fn split_off(&self, inode: u64, pid: i32) -> Option<OwnedFd> {
        let is_meant = |it: &&Arc<Stream>| {
            it.our_end.metadata().is_ok_and(|it| it.ino() == inode && it.file_type().is_fifo())
        };
        let log = self.streams.lock().iter().find(is_meant)?.log.try_clone().ok()?;
        self.open(log, Some(pid)).ok()
    }

    /// Each rank comes with its pid and that of its seat. The command's streams are those of the one rank that has
    /// none of its own, if there is just one.
    pub(crate) fn name_ranks(&self, ranks: &[([i32; 2], Option<i32>)]) {
        let streams = self.streams.lock();
        let owns = |pids: &[i32; 2], stream: &Stream| stream.owner.is_some_and(|owner| pids.contains(&owner));
        for stream in streams.iter() {
            let is_writer = |(pids, _): &&([i32; 2], _)| match stream.owner {
                Some(_) => owns(pids, stream),
                None => !streams.iter().any(|other| owns(pids, other)),
            };
            match Vec::from_iter(ranks.iter().filter(is_writer))[..] {
                // The last words of a rank that has ended may still be in its pipe.
                [] if stream.owner.is_some() || ranks.is_empty() => {}
                [(_, number)] => stream.unkept.lock().0 = *number,
                _ => stream.unkept.lock().0 = None,
            }
        }
    }

    pub(crate) fn connect(&self, command: &mut Command) -> io::Result<()> {
        let end = |position: usize| self.programs_ends[position].try_clone();
        command.stdout(end(0)?).stderr(end(self.programs_ends.len() - 1)?);
        Ok(())
    }

    /// Waits until all that was written has been passed on.
    pub(crate) async fn drained(&self) {
        let mut pause = Duration::from_millis(1);
        while self.streams.lock().iter().any(|stream| stream.is_readable(0) || stream.is_busy.load(SeqCst)) {
            tokio::time::sleep(pause).await;
            pause = (pause * 9 / 8).min(Duration::from_millis(100));
        }
    }

    /// Keeps the lines that the attempt has left unfinished.
    pub(crate) fn end_attempt(&self) {
        for stream in self.streams.lock().iter() {
            let (rank, bytes) = &mut *stream.unkept.lock();
            self.transcript.keep(bytes, rank.take(), true);
        }
    }
}

/// Our end and the program's of a pseudo-terminal if the container's log is a terminal, and otherwise of a pipe.
fn pair_like(log: &File) -> io::Result<(OwnedFd, OwnedFd)> {
    if !log.is_terminal() {
        return Ok(rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?);
    }
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let our_end = pty::openpt(flags)?;
    pty::unlockpt(&our_end)?;
    let programs_end = pty::ioctl_tiocgptpeer(&our_end, flags)?;
    let mut settings = termios::tcgetattr(log)?;
    // The container's own terminal translates line ends, so ours must not do it too.
    settings.output_modes.remove(termios::OutputModes::OPOST);
    termios::tcsetattr(&programs_end, termios::OptionalActions::Now, &settings)?;
    termios::tcsetwinsize(&programs_end, termios::tcgetwinsize(log)?)?;
    Ok((our_end, programs_end))
}

impl Stream {
    fn is_readable(&self, wait_millis: i32) -> bool {
        poll(&mut [PollFd::new(&self.our_end, PollFlags::IN)], wait_millis).is_ok_and(|ready| ready > 0)
    }

    /// Returns when the last writer has closed its end.
    fn copy(&self, mut observe: Observer, transcript: &Transcript) {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            if !self.is_readable(-1) {
                continue;
            }
            self.is_busy.store(true, SeqCst);
            let read = (&self.our_end).read(&mut buffer).ok();
            let (bytes, has_ended) = (&buffer[..read.unwrap_or(0)], read == Some(0));
            observe(bytes);
            {
                let (rank, unkept) = &mut *self.unkept.lock();
                unkept.extend(bytes);
                transcript.keep(unkept, *rank, has_ended);
            }
            write_or_drop(&self.log, bytes);
            self.is_busy.store(false, SeqCst);
            if has_ended {
                return;
            }
        }
    }
}

fn write_or_drop(mut log: &File, mut bytes: &[u8]) {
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
