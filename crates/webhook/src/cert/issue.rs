//! Makes ECDSA P-256 keys and certificates.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};

/// How far another machine's clock may lag or lead ours.
pub(super) const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// Both in PEM.
pub(super) struct Pair {
    pub(super) certificate: String,
    pub(super) key: String,
}

pub(super) fn authority(now: Timestamp, expiry: Timestamp) -> anyhow::Result<Pair> {
    let mut params = params(&format!("training-operator-ca@{}", now.as_second()), Vec::new(), now, expiry)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    Ok(Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

pub(super) fn leaf(signer: &Pair, host: &str, now: Timestamp, expiry: Timestamp) -> anyhow::Result<Pair> {
    let issuer = Issuer::from_ca_cert_pem(&signer.certificate, KeyPair::from_pem(&signer.key)?)?;
    let mut params = params("training-operator", vec![host.into()], now, expiry)?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    Ok(Pair { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}

fn params(
    name: &str,
    hosts: Vec<String>,
    now: Timestamp,
    expiry: Timestamp,
) -> anyhow::Result<CertificateParams> {
    let date = |time: Timestamp| {
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(time.as_second().unsigned_abs())
    };
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = date(now) - CLOCK_SKEW;
    params.not_after = date(expiry);
    Ok(params)
}
