//! The API server's time. Deadlines compare the present with times that the API server stamped.

use std::sync::atomic::{AtomicI64, Ordering};

use http::HeaderMap;
use http::header::DATE;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

/// The `Date` header has whole seconds.
const RESOLUTION_MILLIS: i64 = 1000;

#[derive(Default)]
pub(super) struct Clock {
    /// How far the API server is ahead of this machine.
    offset_millis: AtomicI64,
}

impl Clock {
    pub(super) fn now(&self) -> Timestamp {
        let (now, offset) = (Timestamp::now(), self.offset_millis.load(Ordering::Relaxed));
        now.checked_add(SignedDuration::from_millis(offset)).unwrap_or(now)
    }

    /// `sent` is this machine's time at which the request left.
    pub(super) fn learn(&self, sent: Timestamp, reply: &HeaderMap) {
        let date = reply.get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        if let Some(date) = date {
            let [sent, date, received] = [sent, date, Timestamp::now()].map(Timestamp::as_millisecond);
            let offset = corrected(self.offset_millis.load(Ordering::Relaxed), sent, date, received);
            self.offset_millis.store(offset, Ordering::Relaxed);
        }
    }
}

/// The offset nearest to the last one that explains this reply, and none while the clocks roughly agree.
fn corrected(offset: i64, sent: i64, date: i64, received: i64) -> i64 {
    let (least, most) = (date - received, date + RESOLUTION_MILLIS - sent);
    let roughly_agree = (least - RESOLUTION_MILLIS..=most + RESOLUTION_MILLIS).contains(&0);
    if roughly_agree && offset == 0 { 0 } else { offset.max(least).min(most) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_difference_moves_the_clock() {
        for (offset, sent, date, received, expected) in [
            (0, 10_900, 10_000, 10_950, 0),
            (0, 10_000, 11_000, 10_100, 0),
            (0, 10_000, 40_000, 70_000, 0),
            (0, 10_000, 70_000, 10_100, 59_900),
            (59_900, 10_500, 70_000, 10_600, 59_900),
            (0, 70_000, 10_000, 70_100, -59_000),
            (59_900, 70_500, 70_000, 70_600, 500),
        ] {
            assert_eq!(corrected(offset, sent, date, received), expected, "{offset} {sent} {date}");
        }
    }

    #[test]
    fn the_date_header_sets_the_time() {
        let clock = Clock::default();
        let headers = HeaderMap::from_iter([(DATE, "Sat, 01 Jan 2000 00:00:00 GMT".parse().unwrap())]);
        clock.learn(Timestamp::now(), &headers);
        assert_eq!(clock.now().strftime("%Y-%m-%d").to_string(), "2000-01-01");
    }
}
