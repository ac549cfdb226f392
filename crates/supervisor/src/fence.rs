//! Keeps an attempt on a node that was cut off from writing beside the next one.
//!
//! It can do harm only where it reaches the volume, and there it can also read a mark. Each attempt writes its number
//! into the job's mark, and a supervisor that finds a higher number than its own kills its program.
//!
//! A pod may also be replaced within an attempt, if its kubelet was cut off before it could report the start. So each
//! replica has a claim as well, and a supervisor that finds another's token in its own gives way too.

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
pub(crate) type EpochAndAttempt = (i32, i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FenceState {
    Current,
    Blind,
    Superseded,
}

#[derive(Clone)]
struct Knowledge {
    own: EpochAndAttempt,
    latest: EpochAndAttempt,
    /// Another pod had claimed this replica before we did, and may still run.
    has_predecessor: bool,
    has_successor: bool,
    read_at: Option<Instant>,
    trouble: Option<String>,
}

/// A thread does the reading, since a volume can hang.
pub(crate) struct Fence(Arc<Mutex<Knowledge>>);

impl Fence {
    /// Returns once an earlier attempt, or an earlier pod of this replica, has had time to notice this one.
    pub(crate) async fn raise(
        folders: &[PathBuf],
        job_uid: &str,
        replica: &str,
        own: EpochAndAttempt,
    ) -> std::io::Result<Fence> {
        let files = |name: String| Vec::from_iter(folders.iter().map(|folder| folder.join(&name)));
        let (marks, claims) =
            (files(format!(".attempt-of-{job_uid}")), files(format!(".{replica}-of-{job_uid}")));
        let known = Knowledge {
            own,
            latest: own,
            has_predecessor: false,
            has_successor: false,
            read_at: None,
            trouble: None,
        };
        let shared = Arc::new(Mutex::new(known));
        let fence = Fence(shared.clone());
        std::thread::Builder::new()
            .name("fence".into())
            .spawn(move || keep_reading(&shared, &marks, &claims))?;
        let began = Instant::now();
        while fence.0.lock().read_at.is_none() && began.elapsed() < BLIND_AFTER {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        if own > (0, 0) || fence.0.lock().has_predecessor {
            tokio::time::sleep(TIME_TO_NOTICE).await;
        }
        Ok(fence)
    }

    pub(crate) fn move_to(&self, own: EpochAndAttempt) {
        self.0.lock().own = own;
    }

    pub(crate) fn standing(&self) -> FenceState {
        let known = self.0.lock();
        match known.read_at {
            _ if known.latest > known.own || known.has_successor => FenceState::Superseded,
            Some(time) if time.elapsed() < BLIND_AFTER => FenceState::Current,
            _ => FenceState::Blind,
        }
    }

    /// Why the mark could not be written.
    pub(crate) fn trouble(&self) -> Option<String> {
        self.0.lock().trouble.clone()
    }
}

fn keep_reading(shared: &Mutex<Knowledge>, marks: &[PathBuf], claims: &[PathBuf]) -> ! {
    let (token, mut claim) = (format!("{:032x}", fastrand::u128(..)), None);
    loop {
        let (own, asked_at) = (shared.lock().own, Instant::now());
        let latest = marks.iter().filter_map(|mark| read_turn(mark)).max();
        let trouble =
            (latest < Some(own)).then(|| write_first(marks, &format!("{} {}", own.0, own.1)).err()).flatten();
        // A pod of an old attempt that starts late must not displace the present one.
        let has_predecessor = claim.is_none() && claims.iter().any(|claim| claim.exists());
        if claim.is_none() && latest <= Some(own) {
            claim = write_first(claims, &token).ok();
        }
        let has_successor = claim.and_then(read_line).is_some_and(|found| found != token);
        let mut known = shared.lock();
        known.has_predecessor |= has_predecessor;
        known.has_successor |= has_successor;
        (known.latest, known.read_at, known.trouble) = (latest.unwrap_or(own), Some(asked_at), trouble);
        drop(known);
        std::thread::sleep(READ_EVERY);
    }
}

/// Nothing for a file that is being written.
fn read_line(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.strip_suffix('\n')?.into())
}

fn read_turn(mark: &Path) -> Option<EpochAndAttempt> {
    let line = read_line(mark)?;
    let (epoch, attempt) = line.split_once(' ')?;
    Some((epoch.parse().ok()?, attempt.parse().ok()?))
}

/// Writes to the first of the files that allows it, and returns that one. It writes in place and renames nothing, since
/// NFS shows other nodes a file's new content at once, and a folder's only after up to a minute.
fn write_first<'a>(files: &'a [PathBuf], line: &str) -> Result<&'a Path, String> {
    let mut trouble = String::new();
    for file in files {
        // Other users' jobs need the folder too.
        if let Some(folder) = file.parent().filter(|folder| fs::create_dir(folder).is_ok()) {
            let _ = fs::set_permissions(folder, Permissions::from_mode(0o1777));
        }
        match fs::write(file, format!("{line}\n")) {
            Ok(()) => return Ok(file),
            Err(error) => trouble = format!("cannot write {}: {error}", file.display()),
        }
    }
    Err(trouble)
}
