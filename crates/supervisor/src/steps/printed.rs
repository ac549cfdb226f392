//! The steps of a program without hooks, from the numbers that `progressPattern` captures in its output. It is pure.

use std::collections::VecDeque;

use super::sheet::Header;

/// The pace is that of this many lines.
const LINES_KEPT: usize = 20;

#[derive(Default)]
pub(super) struct PrintedSteps {
    /// Each is a step and its time.
    first: Option<(u32, f64)>,
    latest: VecDeque<(u32, f64)>,
    /// The least advance from one line to the next.
    stride: Option<u32>,
}

impl PrintedSteps {
    /// Several ranks may print each step. A number that is far lower than the last belongs to a new count.
    pub(super) fn add(&mut self, step: u32, now: f64) {
        match self.latest.back() {
            Some((last, _)) if step > *last => {
                self.stride = Some(self.stride.unwrap_or(u32::MAX).min(step - last))
            }
            Some((last, _)) if last - step <= self.stride.unwrap_or(1) => return,
            _ => *self = PrintedSteps { first: Some((step, now)), ..PrintedSteps::default() },
        }
        self.latest.push_back((step, now));
        self.latest.drain(..self.latest.len().saturating_sub(LINES_KEPT));
    }

    /// What a rank's sheet would say, the last step and the pace. It takes two lines to know where the count began.
    pub(super) fn reading(&self) -> Option<(Header, u32, f64)> {
        let ((first, first_step_at), stride) = self.first.zip(self.stride)?;
        let ((oldest, since), (done, last_step_at)) = (*self.latest.front()?, *self.latest.back()?);
        let (origin, pace) =
            (first.saturating_sub(stride), (last_step_at - since) / f64::from(done - oldest));
        let header = Header {
            count: done - origin,
            origin: Some(origin),
            first_step_at,
            last_step_at,
            unsaved_seconds: f64::from(done - origin - 1) * pace,
            ..Header::default()
        };
        Some((header, done, pace))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_origin_and_the_pace_follow_from_the_printed_numbers() {
        for (lines, expected) in [
            (&[60][..], None),
            (&[60, 60, 70, 60, 70, 80], Some((50, 80, 0.25))),
            (&[0, 1, 2], Some((0, 2, 1.0))),
            (&[98, 99, 100, 1, 2], Some((0, 2, 1.0))),
        ] {
            let mut printed = PrintedSteps::default();
            lines.iter().zip(0..).for_each(|(step, second)| printed.add(*step, f64::from(second)));
            let reading = printed.reading().map(|(header, done, pace)| (header.origin.unwrap(), done, pace));
            assert_eq!(reading, expected, "{lines:?}");
        }
    }
}
