//! The token bucket behind `--kube-api-qps` and `--kube-api-burst`.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub per_second: NonZeroU32,
    pub burst: NonZeroU32,
}

pub(super) struct TokenBucket {
    interval: Duration,
    capacity: Duration,
    /// When the bucket is full again, given every token promised so far.
    full_at: Mutex<Instant>,
}

impl TokenBucket {
    pub(super) fn new(rate: Rate) -> TokenBucket {
        let interval = Duration::from_secs(1) / rate.per_second.get();
        TokenBucket { interval, capacity: interval * rate.burst.get(), full_at: Mutex::new(Instant::now()) }
    }

    pub(super) async fn take(&self) {
        let wait = self.reserve(Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    /// Promises a token, and says how long to wait for it.
    fn reserve(&self, now: Instant) -> Duration {
        let mut full_at = self.full_at.lock();
        *full_at = now.max(*full_at) + self.interval;
        (*full_at - now).saturating_sub(self.capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_idle_time_earns_no_more_than_one() {
        let bucket =
            TokenBucket::new(Rate { per_second: 10.try_into().unwrap(), burst: 3.try_into().unwrap() });
        let start = Instant::now();
        let waits = |at: Instant| [(); 5].map(|()| bucket.reserve(at).as_millis());
        assert_eq!(waits(start), [0, 0, 0, 100, 200]);
        assert_eq!(waits(start + Duration::from_millis(300)), [0, 100, 200, 300, 400]);
        assert_eq!(waits(start + Duration::from_secs(3600)), [0, 0, 0, 100, 200]);
    }
}
