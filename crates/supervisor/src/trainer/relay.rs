//! Passes the program's posts on to Trainer's own server, which Trainer names in the pods of a TrainJob.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, Uri};
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{TOKEN, URL};
use crate::lookup;

const AUTHORITY: &str = "KUBEFLOW_TRAINER_SERVER_CA_CERT";
const TIME_FOR_A_POST: Duration = Duration::from_secs(10);

/// It holds only the latest post, so a slow server holds nothing up.
pub(super) struct Relay(watch::Sender<Bytes>);

struct Destination {
    url: Uri,
    /// The kubelet renews both files, so they are read for each post.
    token: PathBuf,
    authority: PathBuf,
}

impl Relay {
    pub(super) fn start_if_named() -> Option<Relay> {
        let url =
            std::env::var(URL).ok()?.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https"))?;
        let destination = Destination {
            url,
            token: std::env::var_os(TOKEN)?.into(),
            authority: std::env::var_os(AUTHORITY)?.into(),
        };
        let (sender, mut posts) = watch::channel(Bytes::new());
        tokio::spawn(async move {
            let mut has_complained = false;
            while posts.changed().await.is_ok() {
                let body = posts.borrow_and_update().clone();
                let sent =
                    timeout(TIME_FOR_A_POST, destination.post(body)).await.context("no answer").flatten();
                if let Some(error) = sent.err().filter(|_| !has_complained) {
                    crate::program::remark(&format!(
                        "cannot pass the program's progress on to Trainer: {error:#}"
                    ))
                    .await;
                    has_complained = true;
                }
            }
        });
        Some(Relay(sender))
    }

    pub(super) fn pass_on(&self, body: Bytes) {
        self.0.send_replace(body);
    }
}

impl Destination {
    async fn post(&self, body: Bytes) -> anyhow::Result<()> {
        let server = self.url.authority().context("its URL names no host")?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_file_iter(&self.authority)?.flatten());
        let config = rustls::ClientConfig::builder_with_provider(training_net::quick_crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let address = *lookup::addresses(server.host()).await.first().context("its name does not resolve")?;
        let stream = TcpStream::connect(SocketAddr::new(address, server.port_u16().unwrap_or(443))).await?;
        let name = ServerName::try_from(server.host().to_owned())?;
        let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await?;
        let (mut client, connection) = http1::handshake(TokioIo::new(stream)).await?;
        let request = Request::post(self.url.path())
            .header(HOST, server.as_str())
            .header(AUTHORIZATION, format!("Bearer {}", std::fs::read_to_string(&self.token)?.trim()))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(body))?;
        let asking = async move { client.send_request(request).await.map(|answer| answer.status()) };
        let status = tokio::join!(asking, connection).0?;
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }
}
