//! A bounded history of one rank's steps. When it is full, every other point goes, and later ones come half as often.

use training_api::supervision::HistoryPoint;

const MOST_POINTS: usize = 256;

#[derive(Default)]
pub(super) struct History {
    /// Each with the time at which its step ended, on the monotonic clock.
    points: Vec<(f64, HistoryPoint)>,
    offered: u64,
    halvings: u32,
}

impl History {
    pub(super) fn offer(&mut self, time: f64, point: HistoryPoint) {
        if self.offered.trailing_zeros() >= self.halvings {
            self.points.push((time, point));
        }
        self.offered += 1;
        if self.points.len() == MOST_POINTS {
            self.points = self.points.iter().step_by(2).cloned().collect();
            self.halvings += 1;
        }
    }

    pub(super) fn as_of(&self, now: f64) -> Vec<HistoryPoint> {
        let age = |time: f64| Some(((now - time) * 1e3) as u64);
        self.points.iter().map(|(time, point)| HistoryPoint { age_millis: age(*time), ..*point }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_is_covered_evenly_from_its_start() {
        let mut history = History::default();
        (0..100_000)
            .for_each(|step| history.offer(step.into(), HistoryPoint { step, ..HistoryPoint::default() }));
        let steps = Vec::from_iter(history.as_of(1e5).iter().map(|point| point.step));
        assert_eq!(history.as_of(1e5)[1].age_millis, Some(99_488_000));
        assert_eq!(steps, Vec::from_iter((0..100_000).step_by(512)));
    }
}
