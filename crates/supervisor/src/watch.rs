//! Gathers the signs of progress, and samples the ranks' stacks while there are none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use regex::bytes::Regex;
use training_api::supervision::Evidence;

use crate::examination::{SAMPLES, Sample, examine};
use crate::last_words::LastWords;
use crate::pattern::Matcher;
use crate::stacks::{Stacks, Subject};
use crate::steps::{StepClock, profile};
use crate::{Progress, processes};

const TICK: Duration = Duration::from_secs(1);
const TRANSFER_INTERVAL: Duration = Duration::from_secs(3);
/// The rate from which reads and writes count as a transfer. Loggers and monitors stay below it, and any save is above.
const TRANSFER_BYTES_A_SECOND: f64 = 64.0 * 1024.0;
/// A save may pause for this long between two files.
const LONGEST_PAUSE_IN_A_TRANSFER: Duration = Duration::from_secs(60);
/// The interval between samples once there are enough for an examination.
const LATER_SAMPLE_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct Watch {
    born: Instant,
    pattern: Option<Regex>,
    pub(crate) progress: Mutex<Progress>,
    pub(crate) last_words: Mutex<LastWords>,
    /// The ranks, as the process tree last had them.
    subjects: Mutex<Vec<Subject>>,
    pub(crate) steps: Mutex<StepClock>,
    stacks: Mutex<Stacks>,
}

/// What the watch's own thread remembers from one tick to the next.
#[derive(Default)]
struct Readings {
    /// The size of each rank's own log files, by its pid.
    bytes_logged: HashMap<i32, u64>,
    bytes_transferred: u64,
    transfers_measured: Duration,
    last_transfer: Option<Duration>,
    samples: Vec<(Duration, Vec<Sample>)>,
}

impl Watch {
    pub(crate) fn start(pattern: Option<Regex>, hides_code: bool) -> std::io::Result<Arc<Watch>> {
        let watch = Arc::new(Watch {
            born: Instant::now(),
            pattern,
            progress: Mutex::default(),
            last_words: Mutex::default(),
            subjects: Mutex::default(),
            steps: Mutex::default(),
            stacks: Mutex::default(),
        });
        let shared = watch.clone();
        std::thread::Builder::new().name("watch".into()).spawn(move || {
            let mut readings = Readings::default();
            loop {
                std::thread::sleep(TICK);
                shared.read_steps();
                shared.read_log_sizes(&mut readings);
                shared.profile_if_asked(hides_code);
                shared.measure_transfers(&mut readings);
                shared.sample_if_due(&mut readings, hides_code);
            }
        })?;
        Ok(watch)
    }

    pub(crate) fn now(&self) -> Duration {
        self.born.elapsed()
    }

    /// `is_resumed` says that the job has run before.
    pub(crate) fn begin_attempt(&self, is_resumed: bool) {
        self.subjects.lock().clear();
        *self.last_words.lock() = LastWords::default();
        self.progress.lock().begin(is_resumed, self.now());
        self.steps.lock().begin_run(false);
    }

    /// The program's own launcher or shell has started new ranks.
    pub(crate) fn begin_again(&self) {
        self.progress.lock().begin(true, self.now());
        self.last_words.lock().collective_timeout = None;
        self.steps.lock().begin_run(true);
    }

    /// The attempt has failed or is told to stop.
    pub(crate) fn end_attempt(&self) {
        self.progress.lock().end(self.now());
        let mut steps = self.steps.lock();
        steps.read_sheets();
        steps.end_run();
    }

    pub(crate) fn see_ranks(&self, subjects: Vec<Subject>) {
        self.steps.lock().see_ranks(&subjects);
        *self.subjects.lock() = subjects;
    }

    pub(crate) fn advance(&self, evidence: Evidence) {
        self.progress.lock().advance(evidence, self.now());
    }

    /// A function to call with the bytes of one stream of the program's output.
    pub(crate) fn observer(self: &Arc<Watch>) -> std::io::Result<impl FnMut(&[u8]) + use<>> {
        let (watch, of_matcher) = (self.clone(), self.clone());
        let on_match = move |step: Option<u32>| {
            step.inspect(|step| of_matcher.steps.lock().printed_step(*step));
            of_matcher.advance(Evidence::Steps);
        };
        let matcher = self.pattern.clone().map(|pattern| Matcher::start(pattern, on_match)).transpose()?;
        Ok(move |bytes: &[u8]| {
            if watch.last_words.lock().add(bytes) {
                watch.progress.lock().ranks_are_failing(watch.now());
            }
            // Output that the matcher had to skip counts as progress, since a false alarm costs more than a late one.
            if !bytes.is_empty() && !matcher.as_ref().is_some_and(|matcher| matcher.offer(bytes)) {
                watch.advance(Evidence::Output);
            }
        })
    }

    pub(crate) fn sample(&self) -> Vec<Sample> {
        let subjects = self.subjects.lock().clone();
        let mut samples = self.stacks.lock().sample(&subjects);
        let steps = self.steps.lock();
        samples
            .iter_mut()
            .for_each(|sample| sample.steps = steps.count_of(sample.stack.pid).or(sample.steps));
        samples
    }

    pub(crate) fn read_steps(&self) {
        let has_advanced = self.steps.lock().read_sheets();
        if has_advanced {
            self.advance(Evidence::Steps);
        }
    }

    fn read_log_sizes(&self, readings: &mut Readings) {
        let subjects = if self.pattern.is_none() { self.subjects.lock().clone() } else { Vec::new() };
        let sizes = subjects.iter().map(|subject| (subject.pid, processes::bytes_logged(subject.pid)));
        let before = std::mem::replace(&mut readings.bytes_logged, sizes.collect());
        if readings.bytes_logged.iter().any(|(pid, size)| *size != before.get(pid).copied().unwrap_or(0)) {
            self.advance(Evidence::Output);
        }
    }

    /// With `hides_code`, the profiles name no lines.
    pub(crate) fn profile_if_asked(self: &Arc<Watch>, hides_code: bool) {
        let Some((order, tasks)) = self.steps.lock().take_profile_tasks() else { return };
        let watch = self.clone();
        // Without a thread there is no answer, and so no warning.
        let _ = std::thread::Builder::new().name("profile".into()).spawn(move || {
            let profiles = profile(&tasks, |subject| {
                let sample =
                    (!hides_code).then(|| watch.stacks.lock().sample(std::slice::from_ref(subject)).pop());
                sample.flatten().map(|sample| sample.stack.frames).unwrap_or_default()
            });
            watch.steps.lock().profiled(&order, profiles);
        });
    }

    fn measure_transfers(&self, readings: &mut Readings) {
        let now = self.now();
        if now >= readings.transfers_measured + TRANSFER_INTERVAL {
            let bytes: u64 =
                processes::descendants().iter().flat_map(|it| processes::bytes_transferred(it.pid)).sum();
            let seconds = (now - readings.transfers_measured).as_secs_f64();
            if bytes.saturating_sub(readings.bytes_transferred) as f64 >= TRANSFER_BYTES_A_SECOND * seconds {
                readings.last_transfer = Some(now);
            }
            (readings.bytes_transferred, readings.transfers_measured) = (bytes, now);
        }
    }

    fn sample_if_due(&self, Readings { samples, last_transfer, .. }: &mut Readings, hides_code: bool) {
        let now = self.now();
        let Some(since) = self.progress.lock().wants_samples_since(now) else { return samples.clear() };
        samples.retain(|(taken, _)| *taken >= since);
        if samples.get(SAMPLES - 1).is_none_or(|(taken, _)| now >= *taken + LATER_SAMPLE_INTERVAL) {
            samples.push((now, self.sample()));
            samples.drain(..samples.len().saturating_sub(SAMPLES));
        }
        if samples.len() == SAMPLES {
            let pause =
                (now - since).clamp(2 * TRANSFER_INTERVAL, LONGEST_PAUSE_IN_A_TRANSFER + TRANSFER_INTERVAL);
            let is_transferring = last_transfer.is_some_and(|last| now + TRANSFER_INTERVAL < last + pause);
            let samples = Vec::from_iter(samples.iter().map(|(_, sample)| &sample[..]));
            self.progress.lock().examined(examine(&samples, is_transferring, hides_code), self.now());
        }
    }
}
