//! Delays that grow with each failure in a row.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// No delay of ours still grows after this many failures.
const MOST_GROWTH: u32 = 32;

#[derive(Clone, Copy)]
pub struct Delays(ExponentialBuilder);

impl Delays {
    pub const fn doubling(first: Duration, longest: Duration) -> Delays {
        Delays(ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times())
    }

    pub const fn tripling(first: Duration, longest: Duration) -> Delays {
        Delays(Delays::doubling(first, longest).0.with_factor(3.0))
    }

    /// The first delay for 0.
    pub fn after(self, earlier_failures: u32) -> Duration {
        self.0.build().nth(earlier_failures.min(MOST_GROWTH) as usize).unwrap_or_default()
    }
}
