//! The webhook's certificates. The Secret is the only state, so any leader can go on with a rotation.

mod issue;
mod material;
mod rotation;
mod rotator;
mod store;

pub(crate) use material::Material;
pub use rotation::Lifetimes;
pub(crate) use rotator::Rotator;
pub(crate) use store::Store;

/// The name under which the API server calls the webhook.
fn host(config: &crate::Config) -> String {
    format!("{}.{}.svc", config.service, config.namespace)
}

/// The process's cryptography. It offers P-384 last, whose key exchange takes ring as long as several requests do.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is the binary's one provider")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
    provider
}
