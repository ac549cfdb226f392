//! Gathers the signs of progress, and examines the processes when the operator finds the whole job quiet.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::examination::{SAMPLES, examine};
use crate::stacks::Stacks;
use crate::{Progress, processes};

const TICK: Duration = Duration::from_secs(1);
const TRANSFER_INTERVAL: Duration = Duration::from_secs(3);
/// More than loggers and monitors read and write, and less than any save.
const TRANSFER_BYTES_A_SECOND: f64 = 64.0 * 1024.0;
/// A save may pause for this long between two files.
const LONGEST_PAUSE_IN_A_TRANSFER: Duration = Duration::from_secs(60);
/// A program that works in silence is interrupted less often once it has been seen to.
const LATER_SAMPLE_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct Watch {
    born: Instant,
    pub(crate) progress: Mutex<Progress>,
    pub(crate) stacks: Stacks,
}

impl Watch {
    pub(crate) fn start(hides_code: bool) -> std::io::Result<Arc<Watch>> {
        let watch =
            Arc::new(Watch { born: Instant::now(), progress: Mutex::default(), stacks: Stacks::default() });
        let shared = watch.clone();
        std::thread::Builder::new().name("watch".into()).spawn(move || shared.keep(hides_code))?;
        Ok(watch)
    }

    pub(crate) fn now(&self) -> Duration {
        self.born.elapsed()
    }

    fn keep(&self, hides_code: bool) {
        let mut samples = Vec::new();
        let (mut bytes_before, mut measured, mut last_transfer) = (0, Duration::ZERO, None);
        loop {
            std::thread::sleep(if samples.len() < SAMPLES { TICK } else { LATER_SAMPLE_INTERVAL });
            let now = self.now();
            if now >= measured + TRANSFER_INTERVAL {
                let bytes = processes::bytes_transferred();
                let rate = bytes.saturating_sub(bytes_before) as f64 / (now - measured).as_secs_f64();
                last_transfer = last_transfer.max((rate >= TRANSFER_BYTES_A_SECOND).then_some(now));
                (bytes_before, measured) = (bytes, now);
            }
            let Some(limit) = self.progress.lock().wants_examination(now) else {
                samples.clear();
                continue;
            };
            samples.push(self.stacks.sample());
            samples.drain(..samples.len().saturating_sub(SAMPLES));
            if samples.len() == SAMPLES {
                let pause = limit.clamp(2 * TRANSFER_INTERVAL, LONGEST_PAUSE_IN_A_TRANSFER);
                let is_transferring = last_transfer.is_some_and(|last| now < last + pause);
                self.progress.lock().examined(examine(&samples, is_transferring, hides_code), self.now());
            }
        }
    }
}
