//! The figures in a job's status that the counters of its namespace add up.

use jiff::Timestamp;
use prometheus::IntCounterVec;
use training_api::{Activity, GpuSeconds, JobStatus};

use super::Series;

const PARTS_OF_TRAINING: [&str; 2] = ["repeated", "saving"];
const KINDS_OF_STEPS: [&str; 2] = ["new", "repeated"];

/// In the order of [`Series::series_of_figures`].
pub(crate) type JobFigures = [u64; 19];

/// Absent until the operator has seen the job.
pub(crate) fn job_figures(status: &JobStatus, now: Timestamp) -> Option<JobFigures> {
    let spent = status.time_spent.as_ref()?;
    let steps = status.steps.as_ref().map_or([0; 2], |steps| [steps.done, steps.repeated]);
    let gpus = status.gpu_time_at(now).unwrap_or_default().seconds;
    let of_job =
        spent.totals(now).into_iter().chain([spent.repeated_seconds, spent.saving_seconds]).chain(steps);
    let mut figures = of_job.chain(gpus.uses()).chain(gpus.parts_of_training());
    Some(std::array::from_fn(|_| figures.next().and_then(|figure| figure.try_into().ok()).unwrap_or(0)))
}

impl Series {
    pub(super) fn series_of_figures(&self) -> impl Iterator<Item = (&IntCounterVec, &'static str)> {
        let activities = Activity::ALL.map(|activity| (&self.time_spent, activity.name()));
        (activities.into_iter())
            .chain(PARTS_OF_TRAINING.map(|part| (&self.training_time, part)))
            .chain(KINDS_OF_STEPS.map(|kind| (&self.steps, kind)))
            .chain(GpuSeconds::USES.map(|activity| (&self.gpu_time, activity)))
            .chain(GpuSeconds::PARTS_OF_TRAINING.map(|part| (&self.gpu_training_time, part)))
    }
}
