//! What the hooks in the container's Python processes tell the supervisor.
//!
//! A note is one connection with fields that end in a zero byte. Its sender waits until we close it.

use std::fs::Permissions;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use tokio::sync::mpsc;

use crate::ranks::Rank;

const SOCKET: &str = "notes";
const MAX_BYTES: u64 = 256 * 1024;

pub(crate) enum Note {
    RankStarted {
        pid: i32,
        rank: Rank,
    },
    Raised {
        pid: i32,
        is_command: bool,
        brief: String,
        whole: String,
    },
    /// From the process that has waited for it.
    Ended {
        pid: i32,
        exit_code: i32,
    },
    /// This process holds imported modules, and outlives the attempt.
    Warm {
        pid: i32,
    },
    Python {
        pid: i32,
    },
    /// From [`print_stacks`], which reads them from the connection.
    WantsStacks,
}

fn parse(text: &str) -> Option<Note> {
    let fields: Vec<&str> = text.split_terminator('\0').collect();
    let number = |position: usize| fields.get(position)?.parse::<i32>().ok();
    let pid = number(1)?;
    Some(match fields[..] {
        ["rank", ..] => {
            let rank = Rank {
                number: number(2)?,
                local_number: number(3)?,
                launcher_pid: number(4)?,
                is_fatal: number(5)? == 1,
            };
            Note::RankStarted { pid, rank }
        }
        ["raised", _, is_command, brief, whole] => {
            Note::Raised { pid, is_command: is_command == "1", brief: brief.into(), whole: whole.into() }
        }
        ["ended", ..] => Note::Ended { pid, exit_code: number(2).filter(|code| (0..=255).contains(code))? },
        ["warm", _] => Note::Warm { pid },
        ["python", _] => Note::Python { pid },
        ["stacks", _] => Note::WantsStacks,
        _ => return None,
    })
}

/// One thread reads them all, which keeps them in order.
pub(crate) fn listen(home: &Path) -> std::io::Result<mpsc::Receiver<(Note, UnixStream)>> {
    let path = home.join(SOCKET);
    // A container that the kubelet restarts finds its last one.
    let _ = std::fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    // The program may change its user.
    std::fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    let (sender, receiver) = mpsc::channel(16);
    std::thread::Builder::new().name("notes".into()).spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut bytes = Vec::new();
            let _ = stream.set_read_timeout(Some(Duration::from_secs(1)));
            let _ = (&stream).take(MAX_BYTES).read_to_end(&mut bytes);
            if let Some(note) = parse(&String::from_utf8_lossy(&bytes)) {
                let _ = sender.blocking_send((note, stream));
            }
        }
    })?;
    Ok(receiver)
}

/// For `kubectl exec`: prints as JSON what this container's supervisor finds.
pub fn print_stacks() -> anyhow::Result<()> {
    let mut connection = UnixStream::connect(crate::home()?.join(SOCKET))?;
    write!(connection, "stacks\0{}\0", std::process::id())?;
    connection.shutdown(std::net::Shutdown::Write)?;
    std::io::copy(&mut connection, &mut std::io::stdout())?;
    Ok(())
}
