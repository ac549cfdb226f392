//! Which replies are worth another try, and when.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use training_api::retry::Delays;

const MAX_RETRIES: u32 = 3;
/// A longer wait is left to the caller, which then plans from fresh state.
const LONGEST_DELAY: Duration = Duration::from_secs(10);
const DELAYS: Delays = Delays::tripling(Duration::from_millis(100), LONGEST_DELAY);
/// No server asks for more, and no timer could hold any number.
const LONGEST_RETRY_AFTER_SECONDS: u64 = 3600;

/// The wait that a reply asks for, or zero.
pub(crate) fn retry_after(headers: &HeaderMap) -> Duration {
    let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(asked.unwrap_or(0).min(LONGEST_RETRY_AFTER_SECONDS))
}

pub(super) fn delay(status: StatusCode, headers: &HeaderMap, retries_made: u32) -> Option<Duration> {
    if !matches!(status.as_u16(), 429 | 503 | 504) || retries_made >= MAX_RETRIES {
        return None;
    }
    let delay = retry_after(headers).max(DELAYS.after(retries_made));
    (delay <= LONGEST_DELAY).then_some(delay)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overload_is_retried_briefly_and_as_the_server_asks() {
        for (code, retry_after, retries_made, millis) in [
            (429, None, 0, Some(100)),
            (503, None, 1, Some(300)),
            (504, None, 2, Some(900)),
            (429, None, 3, None),
            (429, Some("2"), 0, Some(2000)),
            (429, Some("0"), 1, Some(300)),
            (429, Some("soon"), 0, Some(100)),
            (429, Some("18446744073709551615"), 0, None),
            (500, Some("1"), 0, None),
            (409, None, 0, None),
            (201, None, 0, None),
        ] {
            let headers = retry_after.iter().map(|text| (RETRY_AFTER, text.parse().unwrap())).collect();
            let found = delay(StatusCode::from_u16(code).unwrap(), &headers, retries_made);
            assert_eq!(found.map(|delay| delay.as_millis()), millis, "{code} {retry_after:?} {retries_made}");
        }
    }
}
