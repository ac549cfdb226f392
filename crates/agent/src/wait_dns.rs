//! Holds a Worker back until its Master's name resolves, which happens once that pod is ready.

use std::time::Duration;

use anyhow::bail;
use tokio::time::{Instant, sleep};

/// What one of `--max-tries` is worth. Upstream sleeps this long after a miss, so a limit that was
/// chosen for upstream lasts as long here, although we look more often.
const TRY: Duration = Duration::from_secs(2);
const REPORT_EVERY: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    host: String,
    /// Give up after this many tries of two seconds each [default: never]
    #[arg(long, value_name = "N")]
    max_tries: Option<u32>,
}

pub(crate) async fn run(Args { host, max_tries }: Args) -> anyhow::Result<()> {
    let start = Instant::now();
    let mut next_report = Duration::ZERO;
    loop {
        let cause = match resolve(&host).await {
            Ok(address) => {
                println!("{host} is at {address}, after {:.1} s", start.elapsed().as_secs_f32());
                return Ok(());
            }
            Err(cause) => cause,
        };
        let waited = start.elapsed();
        if max_tries.is_some_and(|tries| waited >= TRY * tries) {
            bail!(
                "{host} did not resolve in {} s ({cause}). Check that its pod is ready, or raise the \
                 operator's --pytorch-init-container-max-tries",
                waited.as_secs()
            );
        }
        if waited >= next_report {
            println!("waiting for {host}, whose name resolves once its pod is ready ({cause})");
            next_report = waited + REPORT_EVERY;
        }
        sleep(pause(waited)).await;
    }
}

async fn resolve(host: &str) -> std::io::Result<std::net::IpAddr> {
    let mut addresses = tokio::net::lookup_host((host, 0)).await?;
    addresses.next().map(|address| address.ip()).ok_or_else(|| std::io::Error::other("it has no address"))
}

/// A tenth of the wait so far: quick when the Master is, and easy on the cluster's DNS when a
/// thousand Workers wait for an image to be pulled.
fn pause(waited: Duration) -> Duration {
    (waited / 10).clamp(Duration::from_millis(200), TRY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looks_less_often_the_longer_it_waits() {
        for (waited, expected) in [(0, 200), (2, 200), (5, 500), (20, 2000), (86_400, 2000)] {
            assert_eq!(pause(Duration::from_secs(waited)), Duration::from_millis(expected));
        }
    }

    #[tokio::test]
    async fn looks_once_even_with_no_tries() {
        run(Args { host: "localhost".into(), max_tries: Some(0) }).await.unwrap();
    }

    #[tokio::test]
    async fn gives_up_naming_the_flag() {
        // The resolver refuses a name with a NUL in it without asking any server.
        let error = run(Args { host: "owl\0".into(), max_tries: Some(0) }).await.unwrap_err().to_string();
        assert!(error.contains("did not resolve"), "{error}");
        assert!(error.contains("--pytorch-init-container-max-tries"), "{error}");
    }
}
