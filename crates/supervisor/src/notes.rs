//! What the hooks in the container's Python processes tell the supervisor.
//!
//! A note is one connection with one JSON object. Its sender waits until we have answered and closed it. `notes.py`
//! writes them, and `python/tests/notes.jsonl` holds one of each.

use std::fs::Permissions;
use std::io::{IoSlice, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::Deserialize;
use tokio::sync::mpsc;
use training_api::supervision::Quantity;

use crate::exception::ChainedException;

const SOCKET: &str = "notes";
const MAX_BYTES: u64 = 512 * 1024;

#[derive(Debug, Deserialize)]
pub(crate) struct Note {
    pub(crate) pid: i32,
    #[serde(flatten)]
    pub(crate) content: Content,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "note", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Content {
    /// The answer is the process's role for preloading, and the modules to preload, as words.
    Started,
    SetVariable {
        name: String,
        value: String,
    },
    /// For standard output or error. The answer carries a pipe, if the process is a rank and that inode is ours.
    WantsOwnPipe {
        inode: u64,
    },
    IsWarmParent,
    WasPreloaded {
        stand_in: i32,
    },
    Joining {
        rank: Option<i32>,
        size: Option<i32>,
    },
    Joined {
        rank: Option<i32>,
        size: Option<i32>,
    },
    CountsSteps,
    MadeOptimizer,
    /// The answer carries the process's sheet.
    Stepped,
    NotFinite {
        quantity: Quantity,
        step: u32,
    },
    FiniteAgain {
        quantity: Quantity,
    },
    Snapshots {
        is_on: bool,
        trouble: Option<String>,
    },
    /// An exception was not caught.
    Raised {
        exceptions: Vec<ChainedException>,
    },
    /// The process has called `sys.exit`, perhaps while it handled an exception.
    Exiting {
        exit_code: u8,
        exceptions: Vec<ChainedException>,
    },
    ShuttingDown,
    /// The program has ended through `sys.exit`, and an exit handler is about to wait for its peers.
    WaitsToExit,
    /// The program's handler is about to forward a signal. The answer is "had" if we have already sent it to that
    /// target.
    Forwarding {
        target: i32,
        signal: i32,
    },
    ChildEnded {
        child: i32,
        exit_code: u8,
        is_main_thread: bool,
    },
    StoodAside {
        hook: String,
        why: String,
    },
    /// From [`print_stacks`], which reads them from the connection.
    WantsStacks,
    /// From [`print_steps`].
    WantsSteps,
}

/// One thread reads all notes, which keeps them in order.
pub(crate) fn listen(home: &Path) -> std::io::Result<mpsc::Receiver<(Note, UnixStream)>> {
    let path = home.join(SOCKET);
    // The socket of the last run is still there when the kubelet restarts the container.
    let _ = std::fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    // The program must still reach the socket after it changes its user.
    std::fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    let (sender, receiver) = mpsc::channel(16);
    std::thread::Builder::new().name("notes".into()).spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut bytes = Vec::new();
            let _ = stream.set_read_timeout(Some(Duration::from_secs(1)));
            let _ = (&stream).take(MAX_BYTES).read_to_end(&mut bytes);
            if let Ok(note) = serde_json::from_slice(&bytes) {
                let _ = sender.blocking_send((note, stream));
            }
        }
    })?;
    Ok(receiver)
}

pub(crate) fn answer_with_file(sender: &UnixStream, file: BorrowedFd) -> std::io::Result<()> {
    let (descriptors, mut room) = ([file], [0; rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = SendAncillaryBuffer::new(&mut room);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(sender, &[IoSlice::new(b"file")], &mut attached, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// This and the next are for `kubectl exec`. They print as JSON what this container's supervisor finds.
pub fn print_stacks() -> anyhow::Result<()> {
    print_answer("wantsStacks")
}

pub fn print_steps() -> anyhow::Result<()> {
    print_answer("wantsSteps")
}

fn print_answer(note: &str) -> anyhow::Result<()> {
    let mut connection = UnixStream::connect(crate::home()?.join(SOCKET))?;
    write!(connection, r#"{{"pid":{},"note":"{note}"}}"#, std::process::id())?;
    connection.shutdown(std::net::Shutdown::Write)?;
    std::io::copy(&mut connection, &mut std::io::stdout())?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_note_of_the_hooks_is_understood() {
        for line in include_str!("../python/tests/notes.jsonl").lines() {
            assert!(serde_json::from_str::<Note>(line).is_ok_and(|note| note.pid == 7), "{line}");
        }
    }
}
