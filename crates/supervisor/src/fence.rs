//! Keeps an attempt on a node that was cut off from writing beside the next one.
//!
//! It can do harm only where it reaches the volume, and there it can also read a mark. Each attempt writes its number
//! into the job's mark, and a supervisor that finds a higher number than its own kills its program.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const READ_EVERY: Duration = Duration::from_millis(500);
/// An old attempt that reaches the volume has been killed by then. The supervisor's loop turns once a second.
const TIME_TO_NOTICE: Duration = Duration::from_secs(3);
/// A volume that has not answered for this long may hide a newer mark.
const BLIND_AFTER: Duration = Duration::from_secs(10);

/// The epoch and the attempt. Neither ever goes down.
pub(crate) type Turn = (i32, i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Current,
    Blind,
    Superseded,
}

#[derive(Clone)]
struct Knowledge {
    own: Turn,
    latest: Turn,
    read_at: Option<Instant>,
    trouble: Option<String>,
}

/// A thread does the reading, since a volume can hang.
pub(crate) struct Fence(Arc<Mutex<Knowledge>>);

impl Fence {
    /// Returns once an earlier attempt has had time to notice this one.
    pub(crate) async fn raise(folders: &[PathBuf], job_uid: &str, own: Turn) -> std::io::Result<Fence> {
        let marks =
            Vec::from_iter(folders.iter().map(|folder| folder.join(format!(".attempt-of-{job_uid}"))));
        let shared = Arc::new(Mutex::new(Knowledge { own, latest: own, read_at: None, trouble: None }));
        let fence = Fence(shared.clone());
        std::thread::Builder::new().name("fence".into()).spawn(move || {
            loop {
                let (own, asked_at) = (shared.lock().own, Instant::now());
                let latest = marks.iter().filter_map(|mark| read(mark)).max();
                let trouble = (latest < Some(own)).then(|| write_first(&marks, own).err()).flatten();
                let mut known = shared.lock();
                (known.latest, known.read_at, known.trouble) =
                    (latest.unwrap_or(own), Some(asked_at), trouble);
                drop(known);
                std::thread::sleep(READ_EVERY);
            }
        })?;
        let began = Instant::now();
        while fence.0.lock().read_at.is_none() && began.elapsed() < BLIND_AFTER {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        if own > (0, 0) {
            tokio::time::sleep(TIME_TO_NOTICE).await;
        }
        Ok(fence)
    }

    pub(crate) fn move_to(&self, own: Turn) {
        self.0.lock().own = own;
    }

    pub(crate) fn standing(&self) -> Standing {
        let known = self.0.lock();
        match known.read_at {
            _ if known.latest > known.own => Standing::Superseded,
            Some(time) if time.elapsed() < BLIND_AFTER => Standing::Current,
            _ => Standing::Blind,
        }
    }

    /// Why the mark could not be written.
    pub(crate) fn trouble(&self) -> Option<String> {
        self.0.lock().trouble.clone()
    }
}

fn read(mark: &Path) -> Option<Turn> {
    let text = fs::read_to_string(mark).ok()?;
    let (epoch, attempt) = text.strip_suffix('\n')?.split_once(' ')?;
    Some((epoch.parse().ok()?, attempt.parse().ok()?))
}

/// In place, since NFS shows other nodes a file's new content at once, and a folder's only after up to a minute.
fn write_first(marks: &[PathBuf], (epoch, attempt): Turn) -> Result<(), String> {
    let mut trouble = String::new();
    for mark in marks {
        // Other users' jobs need the folder too.
        if let Some(folder) = mark.parent().filter(|folder| fs::create_dir(folder).is_ok()) {
            let _ = fs::set_permissions(folder, Permissions::from_mode(0o1777));
        }
        match fs::write(mark, format!("{epoch} {attempt}\n")) {
            Ok(()) => return Ok(()),
            Err(error) => trouble = format!("cannot write {}: {error}", mark.display()),
        }
    }
    Err(trouble)
}
