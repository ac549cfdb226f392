//! Looks names up in a process of its own. The C library loads the image's resolver modules, which were built for
//! another one and may crash.

use std::io::Read;
use std::net::{IpAddr, ToSocketAddrs};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use training_api::supervision::Newcomer;

/// A pod's name may resolve only once it is ready, and it may be ready only once its peers run. So the wait has a
/// limit.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The child process that does one lookup.
pub fn print_addresses(host: &str) -> std::io::Result<()> {
    (host, 0).to_socket_addrs()?.for_each(|address| println!("{}", address.ip()));
    Ok(())
}

pub(crate) async fn addresses(host: &str) -> Vec<IpAddr> {
    if let Ok(address) = host.trim_matches(['[', ']']).parse() {
        return vec![address];
    }
    let mut command = Command::new("/proc/self/exe");
    command
        .args(["agent", "look-up", "--", host])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    // The supervisor reaps it with its other children.
    let Some(mut output) = command.spawn().ok().and_then(|child| child.stdout) else { return Vec::new() };
    let reading = tokio::task::spawn_blocking(move || {
        let mut text = String::new();
        let _ = output.read_to_string(&mut text);
        text.lines().flat_map(str::parse).collect()
    });
    reading.await.unwrap_or_default()
}

/// A program that looked a peer up too early would keep the address of the pod that it replaced.
pub(crate) async fn await_newcomers(newcomers: Vec<Newcomer>) {
    let all_resolve = async {
        let mut pause = Duration::from_millis(50);
        for Newcomer { name, address } in &newcomers {
            while !addresses(name).await.contains(address) {
                sleep(pause).await;
                pause = (pause * 5 / 4).min(Duration::from_secs(1));
            }
        }
    };
    let _ = timeout(LONGEST_WAIT, all_resolve).await;
}
