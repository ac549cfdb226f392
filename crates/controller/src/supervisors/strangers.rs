//! The connections that have yet to prove which pod they are. Those that stay silent must not keep supervisors out.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

const MAX_IN_ALL: usize = 512;
const MAX_OF_ONE_ADDRESS: usize = 32;
/// A supervisor sends its `Hello` well within this time, even when thousands connect at once.
const TIME_TO_GREET: Duration = Duration::from_secs(1);

struct Waiting {
    address: IpAddr,
    arrived: Instant,
    /// Absent once it has sent its `Hello`, since it then waits for us.
    dismissal: Option<CancellationToken>,
}

/// By the order of their arrival.
#[derive(Default)]
pub(super) struct Strangers(Mutex<BTreeMap<u64, Waiting>>);

/// Counts a connection among the strangers until it is dropped.
pub(super) struct Stranger {
    all: Arc<Strangers>,
    number: u64,
    dismissal: CancellationToken,
}

impl Strangers {
    pub(super) fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub(super) fn are_too_many(&self) -> bool {
        self.count() >= MAX_IN_ALL
    }

    pub(super) fn admit(self: &Arc<Self>, address: IpAddr) -> Option<Stranger> {
        let mut entries = self.0.lock();
        if entries.values().filter(|entry| entry.address == address).count() >= MAX_OF_ONE_ADDRESS {
            return None;
        }
        let (number, dismissal) =
            (entries.last_key_value().map_or(0, |(last, _)| last + 1), CancellationToken::new());
        entries
            .insert(number, Waiting { address, arrived: Instant::now(), dismissal: Some(dismissal.clone()) });
        Some(Stranger { all: self.clone(), number, dismissal })
    }

    /// Ends the connection that has been silent for longest, if it has had its time. Returns whether there was one.
    pub(super) fn show_out_slowest(&self) -> bool {
        let mut entries = self.0.lock();
        let mut overdue = entries.values_mut().take_while(|entry| entry.arrived.elapsed() >= TIME_TO_GREET);
        overdue.find_map(|entry| entry.dismissal.take()).inspect(CancellationToken::cancel).is_some()
    }
}

impl Stranger {
    /// Gives nothing if the connection has had to make room for another.
    pub(super) async fn until_shown_out<T>(&self, greeting: impl Future<Output = T>) -> Option<T> {
        let greeted = self.dismissal.run_until_cancelled(greeting).await;
        self.all.0.lock().entry(self.number).and_modify(|entry| entry.dismissal = None);
        greeted
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.number);
    }
}
