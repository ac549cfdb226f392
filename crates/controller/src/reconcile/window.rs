//! How many of one job's writes may be in flight.
//!
//! It starts small, since a quota or a webhook may refuse them all, and grows as TCP's does.

/// A job of four pods needs one round.
const FIRST: usize = 8;
/// More would mostly queue in the API server, ahead of the next job and of its own watches.
const WIDEST: usize = 16;

pub(super) struct Window {
    size: usize,
    successes: usize,
}

impl Default for Window {
    fn default() -> Window {
        Window { size: FIRST, successes: 0 }
    }
}

impl Window {
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn succeeded(&mut self) {
        self.successes += 1;
        if self.successes >= self.size {
            *self = Window { size: (self.size + 1).min(WIDEST), successes: 0 };
        }
    }

    pub(super) fn refused(&mut self) {
        *self = Window { size: (self.size / 2).max(1), successes: 0 };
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
            assert_eq!(window.size(), expected, "{refusals} refusals, then {successes} successes");
        }
    }
}
