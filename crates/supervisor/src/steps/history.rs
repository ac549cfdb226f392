//! A bounded history of one rank's steps. When it is full, every other point goes, and later ones come half as often.

use training_api::supervision::HistoryPoint;

const MOST_POINTS: usize = 256;

#[derive(Default)]
pub(super) struct History {
    pub(super) points: Vec<HistoryPoint>,
    offered: u64,
    halvings: u32,
}

impl History {
    pub(super) fn offer(&mut self, point: HistoryPoint) {
        if self.offered.trailing_zeros() >= self.halvings {
            self.points.push(point);
        }
        self.offered += 1;
        if self.points.len() == MOST_POINTS {
            self.points = self.points.iter().step_by(2).cloned().collect();
            self.halvings += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_is_covered_evenly_from_its_start() {
        let mut history = History::default();
        (0..100_000).for_each(|step| history.offer(HistoryPoint { step, ..HistoryPoint::default() }));
        let steps = Vec::from_iter(history.points.iter().map(|point| point.step));
        assert_eq!(steps, Vec::from_iter((0..100_000).step_by(512)));
    }
}
