//! The key that the operator shows to supervisors. Pods trust this one certificate, so the webhook's CA may
//! change, come from elsewhere or not exist.

use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use k8s_openapi::api::core::v1::Secret;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio_rustls::TlsAcceptor;
use training_api::resources::Resource;
use training_api::supervision::AUDIENCE;

use crate::api::Api;
use crate::context::PortConfig;

pub(super) struct Key {
    pub(super) tls: TlsAcceptor,
    /// DER in base64.
    pub(super) certificate: Arc<str>,
}

/// Makes one if the Secret is missing.
pub(super) async fn load(
    api: &Api,
    PortConfig { namespace, secret, .. }: &PortConfig,
) -> anyhow::Result<Key> {
    let collection = Resource::Secret.collection(Some(namespace));
    let path = format!("{collection}/{secret}");
    let stored = match api.get::<Secret>(&path).await {
        Err(error) if error.code == 404 => {
            // It does not expire, since a pod may run for any time.
            let new = rcgen::generate_simple_self_signed([AUDIENCE.to_string()])?;
            let data = json!({"tls.crt": new.cert.pem(), "tls.key": new.signing_key.serialize_pem()});
            let body = json!({"metadata": {"name": secret}, "type": "kubernetes.io/tls", "stringData": data});
            match api.write(Method::POST, &collection, body).await {
                Err(error) if error.code != 409 => Err(error),
                _ => api.get(&path).await,
            }
        }
        stored => stored,
    };
    let stored = stored.with_context(|| format!("cannot read or create the Secret {namespace}/{secret}"))?;
    read(&stored).with_context(|| format!("the Secret {namespace}/{secret} holds no usable key; delete it"))
}

fn read(secret: &Secret) -> anyhow::Result<Key> {
    let field = |name: &str| secret.data.as_ref().and_then(|data| data.get(name)).map_or(&[][..], |it| &it.0);
    let certificate = CertificateDer::from_pem_slice(field("tls.crt"))?;
    let encoded = BASE64_STANDARD.encode(&certificate);
    let mut config = rustls::ServerConfig::builder_with_provider(training_net::quick_crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], PrivateKeyDer::from_pem_slice(field("tls.key"))?)?;
    config.send_tls13_tickets = 0;
    Ok(Key { tls: Arc::new(config).into(), certificate: encoded.into() })
}
