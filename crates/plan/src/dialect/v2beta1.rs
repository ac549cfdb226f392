//! `kubeflow.org/v2beta1`. Its spec and status have the shape of v1's, so this holds only its own words.

use crate::engine::{Limit, Verdict};
use crate::model::Reason;

/// The MPI Operator gives a failed job the reason of its launcher's batch Job, and scripts look for those.
pub(super) fn failure_reason(verdict: &Verdict) -> Option<&'static str> {
    match verdict {
        Verdict::DeadlinePassed(_) => Some("DeadlineExceeded"),
        Verdict::LimitReached(_) | Verdict::PodFailed { limit: Some(Limit::Backoff(_)), .. } => {
            Some("BackoffLimitExceeded")
        }
        Verdict::PodFailed { failure, .. } if failure.reason == Reason::Evicted => Some("MPIJobEvicted"),
        _ => None,
    }
}
