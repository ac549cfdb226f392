//! How many slots one job may hold or wait for, in each lane.
//!
//! It starts small, since a quota or a webhook may refuse every write, and grows as TCP's window does.

use training_plan::Lane;

/// A job of four pods needs one round.
const FIRST: usize = 8;
/// More would mostly queue in the API server, ahead of the next job and of its own watches.
const WIDEST: usize = 16;

pub(crate) struct Window {
    size: usize,
    successes: usize,
    awaited: [usize; 2],
    held: [usize; 2],
}

impl Default for Window {
    fn default() -> Window {
        Window { size: FIRST, successes: 0, awaited: [0; 2], held: [0; 2] }
    }
}

impl Window {
    /// How many more slots to ask for. They count as awaited from now on.
    pub(crate) fn admit(&mut self, lane: Lane, unsent: usize) -> usize {
        let (awaited, held) = (&mut self.awaited[lane as usize], self.held[lane as usize]);
        let more = unsent.min(self.size.saturating_sub(held)).saturating_sub(*awaited);
        *awaited += more;
        more
    }

    pub(crate) fn got_slot(&mut self, lane: Lane) {
        self.awaited[lane as usize] -= 1;
        self.held[lane as usize] += 1;
    }

    pub(crate) fn freed_slot(&mut self, lane: Lane) {
        self.held[lane as usize] -= 1;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.awaited == [0; 2] && self.held == [0; 2]
    }

    pub(crate) fn succeeded(&mut self) {
        self.successes += 1;
        if self.successes >= self.size {
            (self.size, self.successes) = ((self.size + 1).min(WIDEST), 0);
        }
    }

    pub(crate) fn refused(&mut self) {
        (self.size, self.successes) = ((self.size / 2).max(1), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_by_one_each_round_and_halves_at_each_refusal() {
        for (refusals, successes, expected) in [
            (0, 7, 8),
            (0, 8, 9),
            (0, 91, 15),
            (0, 1000, 16),
            (1, 0, 4),
            (100, 0, 1),
            (100, 1, 2),
            (100, 28, 8),
        ] {
            let mut window = Window::default();
            (0..refusals).for_each(|_| window.refused());
            (0..successes).for_each(|_| window.succeeded());
            assert_eq!(
                window.admit(Lane::Other, 1000),
                expected,
                "{refusals} refusals, then {successes} successes"
            );
        }
    }

    #[test]
    fn creates_that_hang_leave_room_for_deletes() {
        let mut window = Window::default();
        assert_eq!([3, 3, 100].map(|unsent| window.admit(Lane::Other, unsent)), [3, 0, 5]);
        (0..8).for_each(|_| window.got_slot(Lane::Other));
        assert_eq!(Lane::BOTH.map(|lane| window.admit(lane, 100)), [8, 0]);
    }
}
