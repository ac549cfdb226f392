//! One supervisor's connection.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::net::sockopt;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use training_api::supervision::{HEARTBEAT_SECONDS, Hello, MAX_MESSAGE_BYTES, Reply, Report, line};

use super::Port;
use super::identity::{Speaker, identify};
use super::strangers::Stranger;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_secs(HEARTBEAT_SECONDS);
/// A pod that does not acknowledge a heartbeat for this long is cut off. Linux alone would wait a quarter of an hour.
const UNACKNOWLEDGED_MILLIS: u32 = 20_000;
/// For a job that watches for silent nodes. The kernel probes an idle connection, and ends one that has been silent
/// this long.
const WATCHFUL_TIMEOUT: Duration = Duration::from_secs(7);
const PROBE_AFTER: Duration = Duration::from_secs(3);
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// Past a burst of this many, reports are read at this interval, and the rest wait in their sender.
const REPORT_BURST: u32 = 16;
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

type Connection = FramedRead<TlsStream<TcpStream>, LinesCodec>;

/// Why a connection ends.
enum Hangup {
    /// With the reason to send.
    Refusal(String),
    Closed,
    /// The other side's kernel has not answered for at least [`WATCHFUL_TIMEOUT`].
    TimedOut,
}

/// The way to end each pod's one connection, by the pod's UID.
#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<String, Arc<Notify>>>);

impl Sessions {
    pub(super) fn count(&self) -> usize {
        self.0.lock().len()
    }
}

pub(super) async fn serve(stream: TcpStream, port: Arc<Port>, stranger: Stranger) {
    let _ = stream.set_nodelay(true);
    let _ = sockopt::set_tcp_user_timeout(&stream, UNACKNOWLEDGED_MILLIS);
    let greeting = Box::pin(async {
        let stream = port.tls.accept(stream).await.ok()?;
        let mut lines =
            FramedRead::with_capacity(stream, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES), 256);
        let hello = receive::<Hello>(&mut lines).await;
        Some((lines, hello))
    });
    let greeted = stranger.until_shown_out(timeout(GREETING_TIMEOUT, greeting)).await;
    let Some(Ok(Some((mut lines, hello)))) = greeted else { return };
    let identifying = Box::pin(async { identify(&port, &hello?).await.map_err(Hangup::Refusal) });
    let ending = match timeout(GREETING_TIMEOUT, identifying).await.unwrap_or(Err(Hangup::Closed)) {
        Ok(speaker) => {
            drop(stranger);
            attend(&port, &speaker, &mut lines).await
        }
        Err(ending) => ending,
    };
    if let Hangup::Refusal(reason) = ending {
        port.context.metrics.supervisors_refused.inc();
        let _ = send(&mut lines, &Reply::Refusal(reason)).await;
    }
}

async fn receive<T: DeserializeOwned>(lines: &mut Connection) -> Result<T, Hangup> {
    match lines.next().await {
        Some(Ok(line)) => serde_json::from_str(&line).map_err(|error| {
            Hangup::Refusal(format!("the message is malformed: {:.200}", error.to_string()))
        }),
        Some(Err(LinesCodecError::MaxLineLengthExceeded)) => {
            Err(Hangup::Refusal(format!("a message may have at most {MAX_MESSAGE_BYTES} bytes")))
        }
        Some(Err(LinesCodecError::Io(error))) if is_from_silence(&error) => Err(Hangup::TimedOut),
        Some(Err(LinesCodecError::Io(_))) | None => Err(Hangup::Closed),
    }
}

/// When a connection times out, Linux reports the last word of a router, if there was one.
fn is_from_silence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable)
}

async fn send(lines: &mut Connection, reply: &Reply) -> Result<(), Hangup> {
    let sending = async {
        lines.get_mut().write_all(&line(reply)).await?;
        lines.get_mut().flush().await
    };
    timeout(HEARTBEAT, sending).await.ok().and_then(Result::ok).ok_or(Hangup::Closed)
}

/// A pod's new connection takes the place of its last one, which may have broken unnoticed.
async fn attend(port: &Port, speaker: &Speaker, lines: &mut Connection) -> Hangup {
    let (replaced, connected) = (Arc::new(Notify::new()), &port.context.metrics.supervisors_connected);
    if let Some(earlier) = port.sessions.0.lock().insert(speaker.pod_uid.clone(), replaced.clone()) {
        earlier.notify_one();
    }
    connected.set(port.sessions.count() as i64);
    let ending = tokio::select! {
        biased;
        () = replaced.notified() => return Hangup::Closed,
        Err(ending) = converse(port, speaker, lines) => ending,
    };
    port.sessions.0.lock().remove(&speaker.pod_uid);
    connected.set(port.sessions.count() as i64);
    let silence = if matches!(ending, Hangup::TimedOut) { WATCHFUL_TIMEOUT } else { Duration::ZERO };
    hear(port, speaker, None, port.context.now() - silence);
    ending
}

fn probe_for_silence(stream: &TcpStream) -> rustix::io::Result<()> {
    sockopt::set_tcp_keepidle(stream, PROBE_AFTER)?;
    sockopt::set_tcp_keepintvl(stream, PROBE_EVERY)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_user_timeout(stream, WATCHFUL_TIMEOUT.as_millis() as u32)
}

fn hear(port: &Port, Speaker { job, pod, pod_uid, .. }: &Speaker, report: Option<Report>, now: Timestamp) {
    if let Some(entry) = port.context.index.lock().get(job) {
        entry.observe(|observed| observed.heard_from(pod, pod_uid, report, now));
    }
}

async fn converse(
    port: &Port,
    speaker: &Speaker,
    lines: &mut Connection,
) -> Result<std::convert::Infallible, Hangup> {
    // A pod that was removed by force may live on, and must not hear of the attempt that has replaced it.
    let subscribe = || {
        let mut index = port.context.index.lock();
        let entry = index.get(&speaker.job).filter(|entry| speaker.is_in(entry)).ok_or(Hangup::Closed)?;
        Ok::<_, Hangup>((entry.subscribe_to_orders(), entry.node_silent_seconds().is_some()))
    };
    let (mut earned, mut is_probed) = (Instant::now(), false);
    loop {
        let (mut orders, is_watchful) = subscribe()?;
        if is_watchful && !is_probed {
            is_probed = probe_for_silence(lines.get_ref().get_ref().0).is_ok();
        }
        let order = orders.borrow_and_update().clone();
        if let Some(order) = order {
            send(lines, &Reply::Order(order)).await?;
        }
        let heartbeat = Instant::now() + HEARTBEAT;
        loop {
            let next_report = async {
                if earned > Instant::now() + REPORT_INTERVAL * REPORT_BURST {
                    sleep_until(earned - REPORT_INTERVAL * REPORT_BURST).await;
                }
                receive::<Report>(lines).await?.checked().map_err(Hangup::Refusal)
            };
            tokio::select! {
                report = next_report => {
                    let report = Report { abilities: speaker.abilities.clone(), ..report? };
                    hear(port, speaker, Some(report), port.context.now());
                }
                _ = orders.changed() => break,
                () = sleep_until(heartbeat) => break,
            }
            earned = earned.max(Instant::now()) + REPORT_INTERVAL;
        }
    }
}
