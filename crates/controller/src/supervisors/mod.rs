//! The port at which the supervisors in job pods reach the leader. Any pod can, so everything is bounded.
//!
//! A connection puts its reports into the index, where they wake the job, and repeats the order of the job's last
//! pass.

mod identity;
mod key;
mod session;
mod strangers;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};
use training_plan::Listener;

use crate::context::Context;
use crate::slots::Slots;

/// Left to the webhook and to the requests to the API server.
const RESERVED_FILES: u64 = 900;
const BACKLOG: u32 = 4096;
const TOKEN_REVIEWS_AT_ONCE: usize = 32;
const LONGEST_RETRY: Duration = Duration::from_secs(60);

struct Port {
    context: Arc<Context>,
    tls: TlsAcceptor,
    review_slots: Slots,
    strangers: Arc<strangers::Strangers>,
    sessions: session::Sessions,
}

/// Jobs run without this port, so a failure to open it ends nothing.
pub(crate) async fn run(context: Arc<Context>) {
    let Some(config) = &context.config.supervisors else { return std::future::pending().await };
    let mut pause = Duration::from_secs(1);
    let (listener, key) = loop {
        let opening = async { anyhow::Ok((listen(config.port)?, key::load(&context.api, config).await?)) };
        match opening.await {
            Ok(open) => break open,
            Err(error) if pause < LONGEST_RETRY => {
                warn!(error = format!("{error:#}"), "no job can restart in place; will keep trying");
            }
            Err(_) => {}
        }
        sleep(pause).await;
        pause = (pause * 4).min(LONGEST_RETRY);
    };
    info!(port = config.port, "listening for supervisors");
    context.cluster.lock().listener = Some(Listener { certificate: key.certificate, since: context.now() });
    context.index.lock().wake_supervised();
    let port = Port {
        context: context.clone(),
        tls: key.tls,
        review_slots: Slots::new(TOKEN_REVIEWS_AT_ONCE),
        strangers: Arc::default(),
        sessions: session::Sessions::default(),
    };
    accept(listener, Arc::new(port)).await;
}

fn listen(port: u16) -> anyhow::Result<TcpListener> {
    let bind = |socket: std::io::Result<TcpSocket>, address: IpAddr| {
        let socket = socket?;
        socket.set_reuseaddr(true)?;
        socket.bind((address, port).into())?;
        socket.listen(BACKLOG)
    };
    bind(TcpSocket::new_v6(), Ipv6Addr::UNSPECIFIED.into())
        .or_else(|_| bind(TcpSocket::new_v4(), Ipv4Addr::UNSPECIFIED.into()))
        .with_context(|| format!("cannot listen on port {port}; choose another with --supervisor-port"))
}

/// How many connections there are files for, once the limit is as high as it may be.
fn room_for_connections() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |files| files.saturating_sub(RESERVED_FILES) as usize)
}

async fn accept(listener: TcpListener, port: Arc<Port>) {
    let room = room_for_connections();
    loop {
        // Those that wait meanwhile do so in the kernel's queue.
        while port.strangers.are_too_many() {
            if port.strangers.show_out_slowest() {
                port.context.metrics.supervisors_refused.inc();
                tokio::task::yield_now().await;
            } else {
                sleep(Duration::from_millis(10)).await;
            }
        }
        let (stream, peer) = training_net::accept(&listener).await;
        let has_room = port.sessions.count() + port.strangers.count() < room;
        match has_room.then(|| port.strangers.admit(peer.ip())).flatten() {
            Some(stranger) => port.context.spawn(session::serve(stream, port.clone(), stranger)),
            None => port.context.metrics.supervisors_refused.inc(),
        }
    }
}
