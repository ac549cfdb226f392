//! Finds the lines in which a rank spends one phase of its steps, by sampling its stack.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use training_api::supervision::{Frame, Profile, StepPhase};

use super::Sheet;
use crate::examination::{is_in_library, line_of};
use crate::stacks::Subject;

const SAMPLES: u32 = 200;
/// The samples are spread over this many steps, within these bounds in seconds.
const STEPS_COVERED: f64 = 3.0;
const SECONDS_COVERED: (f64, f64) = (1.5, 60.0);
const LINES_KEPT: usize = 8;

pub(crate) struct ProfileTask {
    pub(super) rank: i32,
    pub(super) phase: StepPhase,
    pub(super) subject: Subject,
    pub(super) sheet: Arc<Sheet>,
    pub(super) seconds_per_step: f64,
}

/// Takes the tasks' samples in turns. `read_stack` gives a rank's frames, outermost first.
pub(crate) fn profile(tasks: &[ProfileTask], read_stack: impl Fn(&Subject) -> Vec<Frame>) -> Vec<Profile> {
    let longest_step = tasks.iter().map(|task| task.seconds_per_step).fold(0.0, f64::max);
    let seconds = (STEPS_COVERED * longest_step).clamp(SECONDS_COVERED.0, SECONDS_COVERED.1);
    let mut counts = vec![HashMap::<String, u32>::new(); tasks.len()];
    for _ in 0..SAMPLES {
        for (task, counts) in tasks.iter().zip(&mut counts).filter(|(task, _)| task.is_in_phase()) {
            let frames = read_stack(&task.subject);
            let own = frames.iter().rfind(|frame| !is_in_library(frame)).or(frames.last());
            own.inspect(|frame| *counts.entry(line_of(frame)).or_default() += 1);
        }
        // At even intervals, the samples could keep hitting the same moments of a step.
        std::thread::sleep(Duration::from_secs_f64(seconds / f64::from(SAMPLES) * (0.5 + fastrand::f64())));
    }
    let profiles = tasks.iter().zip(counts).map(|(task, counts)| {
        let mut lines =
            Vec::from_iter(counts.into_iter().map(|(line, count)| (line, count * 1000 / SAMPLES)));
        lines.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        lines.truncate(LINES_KEPT);
        Profile { rank: task.rank, phase: task.phase, lines }
    });
    profiles.collect()
}

impl ProfileTask {
    /// The rank knows only afterwards which phase the program's own code belonged to.
    fn is_in_phase(&self) -> bool {
        use StepPhase::*;
        match (self.phase, self.sheet.header().phase) {
            (GarbageCollection, _) | (Forward | Other, None) | (Forward, Some(Optimizer)) => true,
            (wanted, present) => Some(wanted) == present,
        }
    }
}
