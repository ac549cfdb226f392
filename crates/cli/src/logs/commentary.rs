//! What is said of a job between the lines of its logs, on standard error.

use std::time::{Duration, Instant};

use training_api::{condition, kueue};

use crate::job::{Job, UNSEEN};
use crate::terminal::{self, ACCENT, BUSY, FAINT, paint};

/// A working operator has seen a new job by then.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Commentary {
    /// For a job that was just submitted, it also tells of its recovery, its restarts and its progress.
    is_full: bool,
    began: Instant,
    standing: Vec<String>,
}

impl Commentary {
    pub(super) fn new(is_full: bool) -> Commentary {
        Commentary { is_full, began: Instant::now(), standing: Vec::new() }
    }

    /// Says each thing once, for as long as it stays true.
    pub(super) fn tell_what_changed(&mut self, job: &Job) {
        let mut lines = Vec::from_iter(self.obstacle(job).map(|text| paint(BUSY, format!("{job} {text}"))));
        lines.extend(job.status.warnings.iter().map(|warning| {
            let headline = warning.message.lines().next().unwrap_or_default();
            paint(BUSY, format!("{job} has the warning {}: {headline}", warning.reason))
        }));
        if self.is_full {
            lines.extend(news(job).into_iter().flatten());
        }
        for line in lines.iter().filter(|line| !self.standing.contains(line)) {
            terminal::remark(&format!("{line}\n"));
        }
        self.standing = lines;
    }

    fn obstacle(&self, job: &Job) -> Option<String> {
        match (&job.status.blocked, job.state()) {
            (Some(blocked), _) if blocked.reason == kueue::QUEUED => Some(format!("is {}", blocked.message)),
            (Some(blocked), _) => Some(format!("is blocked: {}: {}", blocked.reason, blocked.message)),
            (_, condition::SUSPENDED) => Some(
                job.queue().map_or("is suspended".into(), |queue| format!("is suspended, in queue {queue}")),
            ),
            (_, UNSEEN) if self.began.elapsed() >= PATIENCE => {
                Some("has not been seen by any operator; the doctor subcommand may say why".into())
            }
            _ => None,
        }
    }
}

fn news(job: &Job) -> [Option<String>; 4] {
    let status = &job.status;
    let was_held = status.conditions.iter().any(|entry| entry.kind == condition::SUSPENDED);
    let unqueued = job.queue().filter(|_| status.start_time.is_some() && !was_held);
    let recovery = match job.outline.restarts_in_place {
        true => Some("After a failure it restarts in place."),
        false => status
            .defaults
            .as_ref()
            .map(|_| "It cannot restart in place here; status --policy shows its policy."),
    };
    let failure = status.failures.last().map(|last| {
        let cause = Some(training_api::printed::gist(&last.message))
            .filter(|line| !line.is_empty())
            .unwrap_or(&last.reason);
        let what = match last.exit_code {
            _ if last.survived => "went on after a failure",
            None if last.reason != "Stalled" => "was interrupted",
            _ => "failed",
        };
        paint(BUSY, format!("Attempt {} {what} in pod {}: {cause}", last.attempt, last.pod))
    });
    [
        recovery.map(|text| paint(FAINT, text)),
        unqueued.map(|queue| {
            paint(BUSY, format!("Nothing queues this kind, so the job runs outside queue {queue}."))
        }),
        failure,
        status.progress.as_ref().map(|progress| paint(ACCENT, format!("Progress: {progress}"))),
    ]
}
