//! The supervisor's part in snapshots. The ranks take them, in `python/_training_hooks/snapshots`.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use training_api::supervision::{Evidence, Pulse};

const SETTINGS: &str = "TRAINING_SUPERVISOR_SNAPSHOTS";
const FOLDER: &str = "training-snapshots";
/// In the supervisor's home: the file that asks the ranks for a last snapshot, and the folder for their own notes.
const STOP_REQUEST: &str = "snapshot-and-stop";
const NOTES: &str = "snapshots";
const TROUBLE_CHARACTERS: usize = 600;
/// A program that has shown this much progress and has said nothing of snapshots has none.
const STEPS_WITHOUT_A_WORD: u32 = 3;
const OUTPUT_WITHOUT_A_WORD: Duration = Duration::from_secs(600);
const UNSUPPORTED: &str = "the program has no snapshots, because it trains neither with Hugging Face's Trainer nor with \
                           Lightning; a plain PyTorch loop gets them through training_supervisor.steps";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "snapshot-settings")]
pub(crate) struct Settings {
    /// Take snapshots, below this folder
    #[arg(long = "snapshots", value_name = "FOLDER")]
    path: Option<PathBuf>,
    /// The job that the snapshots belong to
    #[arg(long = "snapshots-of", value_name = "NAME", default_value = "job")]
    owner: String,
    /// This pod's name within its job
    #[arg(long = "snapshots-as", value_name = "NAME", default_value = "replica")]
    replica: String,
    /// The job has other pods, so ranks that all run in this one keep their snapshots apart
    #[arg(long)]
    may_train_alone: bool,
    /// The share of the training time that snapshots may block
    #[arg(long = "snapshot-percent", value_name = "PERCENT", default_value_t = 1)]
    percent: u32,
    /// A fixed interval in place of that budget
    #[arg(long = "snapshot-every", value_name = "SECONDS")]
    every: Option<u32>,
}

impl Settings {
    /// The job's own folder, if it takes snapshots.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        Some(self.path.as_ref()?.join(FOLDER).join(&self.owner))
    }

    /// The variable that tells the hooks.
    pub(crate) fn variable(&self) -> Option<(&'static str, String)> {
        let settings = serde_json::json!({
            "path": self.path.as_ref()?.to_str(),
            "folder": self.folder()?.to_str(),
            "owner": self.owner,
            "replica": self.replica,
            "mayTrainAlone": self.may_train_alone,
            "overheadPercent": self.percent,
            "everySeconds": self.every,
        });
        Some((SETTINGS, settings.to_string()))
    }
}

/// What the ranks of one attempt have said of their snapshots.
#[derive(Default)]
pub(crate) struct Snapshots {
    /// Absent if the job takes none.
    home: Option<PathBuf>,
    /// The pids of the ranks that have them on.
    takers: BTreeSet<i32>,
    has_heard: bool,
    trouble: Option<String>,
}

impl Snapshots {
    /// For new ranks, whose calls are counted from the start again.
    pub(crate) fn begin(settings: &Settings) -> Snapshots {
        let home = settings.path.as_ref().and_then(|_| crate::home().ok());
        if let Some(home) = &home {
            // The ranks report it if they cannot write there.
            let _ = fs::remove_file(home.join(STOP_REQUEST));
            let _ = fs::remove_file(home.join(NOTES).join("calls"));
            let _ = fs::create_dir(home.join(NOTES));
            let _ = fs::set_permissions(home.join(NOTES), Permissions::from_mode(0o777));
        }
        Snapshots { home, ..Snapshots::default() }
    }

    /// The trouble of a rank that has stood aside stays, since its peers then only say that they have ended.
    pub(crate) fn hear(&mut self, pid: i32, is_on: bool, trouble: Option<String>) {
        self.has_heard = true;
        let was_on = if is_on { !self.takers.insert(pid) } else { self.takers.remove(&pid) };
        if trouble.is_some() || (is_on && was_on) {
            let lead = if is_on { "" } else { "the program has no snapshots, because " };
            self.trouble = trouble.map(|why| format!("{lead}{why:.TROUBLE_CHARACTERS$}"));
        }
    }

    /// Asks for a last snapshot. Returns the ranks that will exit after it, which are none if it was not asked for.
    pub(crate) fn ask_to_stop(&self, is_alive: impl Fn(i32) -> bool) -> Vec<i32> {
        let takers = Vec::from_iter(self.takers.iter().copied().filter(|pid| is_alive(*pid)));
        let asks = |home: &&PathBuf| !takers.is_empty() && fs::write(home.join(STOP_REQUEST), "").is_ok();
        if self.home.as_ref().filter(asks).is_some() { takers } else { Vec::new() }
    }

    /// Whether a stop by signal loses no step that a snapshot could have kept.
    pub(crate) fn have_nothing_to_save(&self, steps: u32) -> bool {
        self.home.is_some() && self.trouble.is_none() && steps <= 1
    }

    pub(crate) fn trouble(&self, pulse: &Pulse) -> Option<String> {
        let has_trained = match (&pulse.steps, pulse.evidence) {
            (Some(steps), _) => steps.count > STEPS_WITHOUT_A_WORD && !steps.is_over,
            (None, Evidence::None) => false,
            (None, _) => {
                pulse.awaits.is_none() && Duration::from_millis(pulse.steady_millis) > OUTPUT_WITHOUT_A_WORD
            }
        };
        let is_unsupported = self.home.is_some() && !self.has_heard && has_trained;
        self.trouble.clone().or_else(|| is_unsupported.then(|| UNSUPPORTED.into()))
    }

    pub(crate) fn were_taken(&self) -> bool {
        self.has_heard
    }
}

/// The supervisors of all pods may try at once. The one whose rename succeeds does the work.
pub(crate) fn discard(folder: &Path) {
    let mut discarded = folder.as_os_str().to_owned();
    discarded.push(".discarded");
    if fs::rename(folder, &discarded).is_ok() {
        let _ = fs::remove_dir_all(discarded);
    }
}
