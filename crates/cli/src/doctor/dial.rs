//! Dials the port for supervisors, as a job's pod would.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::facts::Seen;
use super::setup::Setup;

/// Only the leader listens, and the Service picks a replica by chance.
const TRIES: usize = 20;
const TIME_ALLOWED: Duration = Duration::from_secs(5);

/// Nothing outside a pod, from where a Service cannot be reached.
pub(super) async fn supervisor_port(setup: &Setup) -> Option<Seen<()>> {
    let port = setup.supervisor_port?;
    std::env::var_os("KUBERNETES_SERVICE_HOST")?;
    let host = setup.supervisor_host.clone().unwrap_or(format!("{}.{}.svc", setup.service, setup.namespace));
    let dialling = async {
        let mut outcome = Ok(());
        for _ in 0..TRIES {
            outcome = TcpStream::connect((&*host, port)).await.map(drop).map_err(|error| error.to_string());
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    };
    Some(timeout(TIME_ALLOWED, dialling).await.unwrap_or(Err(format!("no answer from {host}"))))
}
