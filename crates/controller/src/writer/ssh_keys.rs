//! Makes a job's SSH keys. They go to the API server and are kept nowhere else.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

const ALGORITHM: &str = "ecdsa-sha2-nistp256";

/// The `stringData` of a Secret.
pub(super) fn generate() -> Result<Value, rcgen::Error> {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    // RFC 5656, section 3.1: three strings, each after its length.
    let parts = [ALGORITHM.as_bytes(), b"nistp256", pair.public_key_raw()];
    let blob = parts.map(|part| [&(part.len() as u32).to_be_bytes(), part].concat()).concat();
    let public = format!("{ALGORITHM} {}\n", BASE64_STANDARD.encode(blob));
    Ok(json!({"ssh-privatekey": pair.serialize_pem(), "ssh-publickey": public}))
}
