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

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is the binary's one provider")]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
