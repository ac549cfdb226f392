//! What the Secret holds, read and checked.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use rcgen::KeyPair;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_parser::prelude::X509Certificate;

pub(super) type Data = BTreeMap<String, ByteString>;

/// Every CA that the API server should trust: two during a change of CA.
pub(super) const BUNDLE: &str = "ca.crt";
/// Upstream never turns ready if it finds a key other than RSA under its own name for this.
pub(super) const SIGNER_KEY: &str = "signer.key";
pub(super) const UPSTREAM_SIGNER_KEY: &str = "ca.key";
pub(super) const LEAF: &str = "tls.crt";
pub(super) const LEAF_KEY: &str = "tls.key";

/// A certificate that can be served, and the CAs stored beside it.
pub(crate) struct Material {
    pub(super) data: Data,
    pub(super) served: Arc<CertifiedKey>,
    pub(super) leaf_expiry: Timestamp,
    pub(super) names_the_host: bool,
    /// The CA that signed the leaf.
    pub(super) issuer: Option<Authority>,
    /// The CA whose key we have.
    pub(super) signer: Option<Authority>,
    pub(super) bundle_size: usize,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Authority {
    pub(super) pem: String,
    pub(super) expiry: Timestamp,
}

impl Material {
    pub(super) fn read(data: &Data, host: &str) -> anyhow::Result<Material> {
        let field = |key: &str| data.get(key).map_or(&[][..], |bytes| &bytes.0);
        let chain: Vec<_> = CertificateDer::pem_slice_iter(field(LEAF))
            .collect::<Result<_, _>>()
            .context("tls.crt is not PEM")?;
        let der = chain.first().context("tls.crt holds no certificate")?.clone();
        let key = PrivateKeyDer::from_pem_slice(field(LEAF_KEY)).context("tls.key holds no private key")?;
        let served =
            CertifiedKey::from_der(chain, key, &super::crypto()).context("tls.key does not fit tls.crt")?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&der).context("tls.crt is no certificate")?;
        let name = ServerName::try_from(host)?;

        let signer_key = str::from_utf8(field(SIGNER_KEY)).ok().and_then(|pem| KeyPair::from_pem(pem).ok());
        let mut material = Material {
            data: data.clone(),
            served: Arc::new(served),
            leaf_expiry: expiry(&leaf),
            names_the_host: ParsedCertificate::try_from(&der)
                .is_ok_and(|leaf| rustls::client::verify_server_name(&leaf, &name).is_ok()),
            issuer: None,
            signer: None,
            bundle_size: 0,
        };
        for pem in blocks(field(BUNDLE)) {
            material.bundle_size += 1;
            let Ok(der) = CertificateDer::from_pem_slice(pem.as_bytes()) else { continue };
            let Ok((_, ca)) = x509_parser::parse_x509_certificate(&der) else { continue };
            let authority = Authority { pem, expiry: expiry(&ca) };
            let public_key = ca.public_key();
            if signer_key
                .as_ref()
                .is_some_and(|key| key.public_key_raw() == &*public_key.subject_public_key.data)
            {
                material.signer = Some(authority.clone());
            }
            if leaf.verify_signature(Some(public_key)).is_ok() {
                material.issuer = Some(authority);
            }
        }
        Ok(material)
    }

    /// Reads material that also stands on its own: for our name, and signed by a CA beside it.
    pub(super) fn read_complete(data: &Data, host: &str) -> anyhow::Result<Material> {
        let material = Material::read(data, host)?;
        ensure!(material.names_the_host, "tls.crt is not for {host}");
        ensure!(material.issuer.is_some(), "no CA in ca.crt signed tls.crt");
        Ok(material)
    }

    /// Byte for byte what upstream would inject, so that the two never fight over `caBundle`.
    pub(crate) fn bundle(&self) -> Option<&ByteString> {
        self.data.get(BUNDLE)
    }
}

fn expiry(certificate: &X509Certificate) -> Timestamp {
    Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX)
}

fn blocks(bundle: &[u8]) -> impl Iterator<Item = String> {
    const END: &str = "-----END CERTIFICATE-----";
    let text = str::from_utf8(bundle).unwrap_or_default();
    text.split_inclusive(END).filter(|block| block.ends_with(END)).map(|block| format!("{}\n", block.trim()))
}
