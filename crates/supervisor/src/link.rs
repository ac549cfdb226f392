//! The connection to the operator. Either side may restart at any moment, so every connection starts from nothing.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::StreamExt;
use rustls::pki_types::ServerName;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::codec::{FramedRead, LinesCodec};
use training_api::retry::Delays;
use training_api::supervision::*;

use crate::{Args, lookup};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(HEARTBEAT_SECONDS * 5 / 2);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Only the leader listens, so behind a Service some tries fail even when all is well.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Once the operator has been away for long, the pauses grow with that time, up to this.
const PAUSE_IN_AN_OUTAGE: Duration = Duration::from_secs(4);
const ADDRESS_LIFETIME: Duration = Duration::from_secs(30);

/// A report, and the moment from which its ages are counted.
pub(crate) type Dated = (Report, Instant);

#[derive(Debug, thiserror::Error)]
#[error("it refused this pod: {0}")]
struct Rejection(String);

pub(crate) struct Link {
    args: Arc<Args>,
    reports: watch::Receiver<Dated>,
    /// Carries each order from the operator, and the reason whenever a connection ends.
    orders: mpsc::Sender<Result<Order, String>>,
    addresses: (Vec<IpAddr>, Instant),
    last_order: Instant,
}

impl Link {
    pub(crate) fn new(
        args: Arc<Args>,
        reports: watch::Receiver<Dated>,
        orders: mpsc::Sender<Result<Order, String>>,
    ) -> Link {
        Link { args, reports, orders, addresses: (Vec::new(), Instant::now()), last_order: Instant::now() }
    }

    pub(crate) async fn keep_up(mut self) {
        let mut failures: u32 = 0;
        loop {
            let began = Instant::now();
            let Err(error) = self.converse().await;
            let _ = self.orders.send(Err(format!("{error:#}"))).await;
            let longest = (self.last_order.elapsed() / 30).clamp(LONGEST_PAUSE, PAUSE_IN_AN_OUTAGE);
            let was_led = self.last_order > began;
            failures =
                if was_led && began.elapsed() > LONGEST_PAUSE { 0 } else { failures.saturating_add(1) };
            // An operator that has refused a report would refuse it again.
            let pause = match was_led && error.is::<Rejection>() {
                true => PAUSE_IN_AN_OUTAGE,
                false => Delays::doubling(FIRST_PAUSE, longest).after(failures),
            };
            sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    fn read_identity(&self, file: &str) -> anyhow::Result<String> {
        let path = self.args.identity.join(file);
        let text =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(text.trim().into())
    }

    /// The certificate is read each time, since the kubelet replaces it when the operator's changes.
    async fn connect(&mut self) -> anyhow::Result<TlsStream<TcpStream>> {
        let certificate = BASE64_STANDARD.decode(self.read_identity(CERTIFICATE_FILE)?)?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.into()).context("the operator has given this pod no certificate")?;
        let config = rustls::ClientConfig::builder_with_provider(training_net::quick_crypto())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();

        let (host, port) =
            self.args.operator.rsplit_once(':').context("the operator's address has no port")?;
        if self.addresses.0.is_empty() || self.addresses.1.elapsed() > ADDRESS_LIFETIME {
            let found = lookup::addresses(host).await;
            // The Service keeps its address while DNS is down.
            self.addresses =
                (if found.is_empty() { self.addresses.0.clone() } else { found }, Instant::now());
        }
        let address =
            fastrand::choice(&self.addresses.0).with_context(|| format!("{host} does not resolve"))?;
        let dialling = timeout(CONNECT_TIMEOUT, TcpStream::connect(SocketAddr::new(*address, port.parse()?)));
        let stream = dialling.await.context("no answer")??;
        stream.set_nodelay(true)?;
        let handshake = TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(AUDIENCE)?, stream);
        Ok(timeout(HANDSHAKE_TIMEOUT, handshake).await.context("no answer")??)
    }

    async fn converse(&mut self) -> anyhow::Result<std::convert::Infallible> {
        let mut stream =
            FramedRead::new(self.connect().await?, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
        let (kind, job) = (self.args.kind.clone(), self.args.job.clone());
        let (token, abilities) =
            (self.read_identity(TOKEN_FILE)?, vec![Ability::HarmlessStacks, Ability::UpdatesCode]);
        let mut message = line(&Hello { token, kind, job, version: VERSION, abilities });
        let mut deadline = tokio::time::Instant::now() + LONGEST_SILENCE;
        self.reports.mark_changed();
        loop {
            let sending = async {
                stream.get_mut().write_all(&std::mem::take(&mut message)).await?;
                stream.get_mut().flush().await
            };
            timeout_at(deadline, sending).await.context("it takes no reports")??;
            tokio::select! {
                changed = self.reports.changed() => {
                    changed?;
                    let (mut report, taken) = self.reports.borrow_and_update().clone();
                    let since = taken.elapsed().as_millis().try_into().unwrap_or(u32::MAX);
                    report.failure_age_millis = report.failure_age_millis.saturating_add(since);
                    report.ages().for_each(|age| *age += u64::from(since));
                    message = report.into_line();
                }
                reply = timeout_at(deadline, stream.next()) => {
                    let reply = reply.context("it has gone silent")?.context("it closed the connection")??;
                    deadline = tokio::time::Instant::now() + LONGEST_SILENCE;
                    match serde_json::from_str(&reply) {
                        Ok(Reply::Order(order)) => {
                            self.last_order = Instant::now();
                            self.orders.send(Ok(order)).await?;
                        }
                        Ok(Reply::Refusal(reason)) => bail!(Rejection(reason)),
                        // A newer operator may send messages that we do not know.
                        Err(_) => {}
                    }
                }
            }
        }
    }
}
