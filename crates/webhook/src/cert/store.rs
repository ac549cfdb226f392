//! The certificate that this replica serves: the last good one that the Secret held.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tracing::{info, warn};

use super::material::{Data, Material};
use crate::metrics::Metrics;
use crate::watch_one::Seen;
use crate::{CertSource, Config};

#[derive(Clone, Default)]
pub(crate) struct Store(watch::Sender<Option<Arc<Material>>>);

impl Store {
    pub(crate) fn current(&self) -> Option<Arc<Material>> {
        self.0.borrow().clone()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Option<Arc<Material>>> {
        self.0.subscribe()
    }

    pub(crate) async fn load_from(
        self,
        mut secret: watch::Receiver<Seen<Secret>>,
        config: Config,
        metrics: Metrics,
    ) {
        while secret.changed().await.is_ok() {
            let seen = secret.borrow_and_update().object();
            match seen.as_ref().and_then(|secret| secret.data.as_ref()) {
                Some(data) if self.current().is_some_and(|current| current.data == *data) => {}
                Some(data) => self.load(data, &config, &metrics),
                None if matches!(*secret.borrow(), Seen::Forbidden) => {}
                None => {
                    info!(secret = config.secret, "the Secret is missing or empty; waiting for a certificate")
                }
            }
        }
    }

    fn load(&self, data: &Data, config: &Config, metrics: &Metrics) {
        let (secret, host) = (&config.secret, super::host(config));
        let read = match config.cert_source {
            CertSource::Own(_) => Material::read_complete,
            CertSource::External => Material::read,
        };
        let material = match read(data, &host) {
            Ok(material) => material,
            Err(error) => {
                return warn!(secret, error = format!("{error:#}"), "the Secret holds no usable certificate");
            }
        };
        if !material.names_the_host {
            warn!(secret, host, "the API server will refuse this certificate: add the host to its DNS names");
        }
        metrics.expiry.with_label_values(&["serving"]).set(material.leaf_expiry.as_second());
        match &material.issuer {
            Some(issuer) => metrics.expiry.with_label_values(&["ca"]).set(issuer.expiry.as_second()),
            None => drop(metrics.expiry.remove_label_values(&["ca"])),
        }
        info!(secret, expiry = %material.leaf_expiry, "loaded the certificate");
        self.0.send_replace(Some(Arc::new(material)));
    }
}

impl ResolvesServerCert for Store {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().as_ref()?.served.clone())
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
